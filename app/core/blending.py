"""A blend: the weighted mean of several models' values or, for classes, of their log-probabilities.

The weights come from Caruana's ensemble selection on development rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from app.core.arrays import Floats, softmax
from app.core.contract import Model
from app.core.metrics.predictions import Predictions
from app.core.terms import Explanation, Vocabulary

SELECTION_ROUNDS = 12  # more give finer weights, and each costs one loss for every member
BAGS = 8  # more give steadier weights, and each repeats the whole selection
MIN_WEIGHT = 0.1  # a lighter member is dropped, which saves its final fit and its share of every prediction
MIN_PROBABILITY = 1e-12  # so that one member that is certain cannot overrule all the others


@dataclass(frozen=True, eq=False)
class BlendModel(Model, tag="blend"):
    names: tuple[str, ...]
    weights: tuple[float, ...]
    members: tuple[Model, ...]

    def predict(self, x: Floats) -> Floats:
        return blend_outputs(self.weights, [member.predict(x) for member in self.members])

    def explain(self, terms: Vocabulary) -> Explanation:
        members = [
            {"algorithm": name, "weight": weight, "text": member.explain(terms)["text"]}
            for name, weight, member in zip(self.names, self.weights, self.members, strict=True)
        ]
        parts = ", ".join(f"{member['algorithm']} ({member['weight']:.0%})" for member in members)
        return {"members": members, "text": f"A weighted mean of {parts}."}


def blend_outputs(weights: Sequence[float], outputs: Sequence[Floats]) -> Floats:
    """The blend's output from its members'. Each is shaped (rows, classes), or (rows, 1) for regression."""
    total = weights[0] * _link(outputs[0])
    for weight, output in zip(weights[1:], outputs[1:], strict=True):
        total += weight * _link(output)
    return _inverse_link(total)


def blend_weights(members: Sequence[Predictions], rng: np.random.Generator) -> Floats:
    """A weight for each member, from their predictions for the same rows. The weights add up to 1.

    Each round adds the member that gives the mean so far its lowest loss, and a member can be added again.
    The selection is bagged over Bayesian bootstrap weights for the rows, so that luck counts for less.
    """
    scores = [_link(member.output) for member in members]
    counts = np.zeros(len(members))
    for _ in range(BAGS):
        bag = replace(members[0], weights=members[0].weights * rng.exponential(size=len(members[0].y)))
        total = np.zeros_like(bag.output)
        for size in range(1, SELECTION_ROUNDS + 1):
            losses = [replace(bag, output=_inverse_link((total + score) / size)).loss() for score in scores]
            best = int(np.argmin(losses))
            total += scores[best]
            counts[best] += 1
    counts[counts < min(MIN_WEIGHT * counts.sum(), counts.max())] = 0.0
    weights: Floats = counts / counts.sum()
    return weights


def _link(output: Floats) -> Floats:
    """The scale on which outputs are averaged: values as they are, and probabilities as logarithms."""
    return output if output.shape[1] == 1 else np.log(output + MIN_PROBABILITY)


def _inverse_link(scores: Floats) -> Floats:
    return scores if scores.shape[1] == 1 else softmax(scores)
