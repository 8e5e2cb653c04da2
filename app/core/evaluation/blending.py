"""A weighted mean of several models' predictions, with weights chosen on development rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from app.core.arrays import Floats
from app.core.contract import Model
from app.core.evaluation.predictions import Predictions
from app.core.terms import Explanation, Terms

ROUNDS = 12
BAGS = 8
LEAST_WEIGHT = 0.06


@dataclass(frozen=True, eq=False)
class BlendModel(Model):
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
    total = weights[0] * outputs[0]
    for weight, output in zip(weights[1:], outputs[1:], strict=True):
        total += weight * output
    return total if total.shape[1] == 1 else np.minimum(total, 1.0)


def blend_weights(members: Sequence[Predictions], rng: np.random.Generator) -> Floats:
    """Greedy selection with replacement (Caruana et al.), averaged over resamples so that luck counts for less."""
    weights = np.zeros(len(members))
    for _ in range(BAGS):
        judge = replace(members[0], weights=members[0].weights * rng.exponential(size=len(members[0].y)))
        total = np.zeros_like(judge.output)
        for count in range(1, ROUNDS + 1):
            best = int(np.argmin([replace(judge, output=(total + member.output) / count).loss() for member in members]))
            total += members[best].output
            weights[best] += 1
    weights[weights < min(LEAST_WEIGHT * weights.sum(), weights.max())] = 0.0
    weights /= weights.sum()
    return weights
