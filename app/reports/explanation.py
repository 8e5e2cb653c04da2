"""A version in readable form, with the features that matter most."""

from functools import lru_cache

from app.core.terms import Explanation
from app.registry.storage.files import Files
from app.scoring.predictor import Predictor
from app.scoring.reasons import importances


@lru_cache(maxsize=16)
def explanation_of(file: str, files: Files) -> Explanation:
    predictor = files.load(file, Predictor)
    explanation = {"importances": importances(predictor), **predictor.explanation()}
    if not predictor.history:
        return explanation
    descriptions = {feature.name: feature.description for feature in predictor.history.features}
    text = explanation["text"]
    legend = "\n".join(f"{name}: {words}" for name, words in descriptions.items() if name in text)
    return explanation | {"descriptions": descriptions, "text": f"{text}\n\n{legend}".rstrip()}
