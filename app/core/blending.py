"""A weighted mean of several models' values or log-probabilities, with weights chosen on development rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from app.core.arrays import Floats, softmax
from app.core.contract import Model
from app.core.metrics.predictions import Predictions
from app.core.terms import Explanation, Terms

ROUNDS = 12
BAGS = 8
MIN_WEIGHT = 0.06
MIN_PROBABILITY = 1e-12  # so that one member that is sure cannot overrule all the others


@dataclass(frozen=True, eq=False)
class BlendModel(Model, tag="blend"):
    names: tuple[str, ...]
    weights: tuple[float, ...]
    members: tuple[Model, ...]

    def predict(self, x: Floats) -> Floats:
        return mix(self.weights, [member.predict(x) for member in self.members])

    def explain(self, terms: Terms) -> Explanation:
        members = [
            {"algorithm": name, "weight": weight, "text": member.explain(terms)["text"]}
            for name, weight, member in zip(self.names, self.weights, self.members, strict=True)
        ]
        return {
            "members": members,
            "text": "A weighted mean of " + ", ".join(f"{m['algorithm']} ({m['weight']:.0%})" for m in members) + ".",
        }


def mix(weights: Sequence[float], outputs: Sequence[Floats]) -> Floats:
    total = weights[0] * _raw(outputs[0])
    for weight, output in zip(weights[1:], outputs[1:], strict=True):
        total += weight * _raw(output)
    return _served(total)


def blend_weights(members: Sequence[Predictions], rng: np.random.Generator) -> Floats:
    """Greedy selection with replacement (Caruana et al.), averaged over resamples so that luck counts for less."""
    weights, raws = np.zeros(len(members)), [_raw(member.output) for member in members]
    for _ in range(BAGS):
        judge = replace(members[0], weights=members[0].weights * rng.exponential(size=len(members[0].y)))
        total = np.zeros_like(judge.output)
        for count in range(1, ROUNDS + 1):
            best = int(np.argmin([replace(judge, output=_served((total + raw) / count)).loss() for raw in raws]))
            total += raws[best]
            weights[best] += 1
    weights[weights < min(MIN_WEIGHT * weights.sum(), weights.max())] = 0.0
    weights /= weights.sum()
    return weights


def _raw(output: Floats) -> Floats:
    return output if output.shape[1] == 1 else np.log(output + MIN_PROBABILITY)


def _served(raw: Floats) -> Floats:
    return raw if raw.shape[1] == 1 else softmax(raw)
