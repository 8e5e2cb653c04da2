"""A version in readable form, with the features that matter most."""

from functools import lru_cache

from app.core.terms import Explanation
from app.registry.storage.files import Files
from app.scoring.predictor import Predictor
from app.scoring.reasons import importances


@lru_cache(maxsize=16)
def explanation_of(file: str, files: Files) -> Explanation:
    predictor = files.load(file, Predictor)
    return {"importances": importances(predictor), **predictor.explanation()}
