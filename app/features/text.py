"""Free text and dirty names. A text is a level if it repeats in training, and always has a score from its n-grams."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import pairwise
from typing import Self
from zlib import crc32

import numpy as np

from app.core.arrays import Floats
from app.core.learnt.text import BUCKETS, TextScores
from app.features.encoders import CategoryEncoder, Encoder, Output
from app.tables.parsing.values import to_text
from app.tables.profile import Value
from app.tables.table import Series

MAX_CHARACTERS = 2000  # the rest of a text is not read
MAX_SPELT_WORDS = 12  # a longer text goes by its words alone, which say nearly as much in a fifth of the time
MAX_LEVELS = 5000
MIN_LEVEL_ROWS = 3
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # Thai, Japanese and Chinese, where each character is a word
_MARKS = "\u0300-\u036f\u0900-\u0dff"  # accents, and the scripts of India with their vowel signs
_WORD = re.compile(rf"(?:[^\W\d_{_UNSPACED}]|[{_MARKS}]){{1,30}}|\d{{1,30}}|[@$€£%!?{_UNSPACED}]")

# A cell is one float, so it packs the level's code above 36 bits of scores. Those are one score, or else the two
# likeliest classes, each as 7 bits of its number and 11 of its lead over the third.
_SCORES = 2.0**36
_MAX_SCORE = 64
_LEADS = 2048


@dataclass(frozen=True, eq=False)
class TextEncoder(Encoder, tag="text_encoder"):
    levels: CategoryEncoder = field(kw_only=True)
    targets: tuple[str, ...] = ("",)  # with over two classes, their names
    scores: TextScores | None = None  # until they are learnt

    type = "text"
    DRIFT_BINS = "levels"
    SCALE = "levels"

    @classmethod
    def fit(cls, series: Series) -> Self:
        """It keeps only the texts that repeat, so the model holds no one row's words."""
        counts = np.bincount(series.values[~np.isnan(series.values)].astype(np.intp), minlength=len(series.texts))
        common = np.argsort(-counts, kind="stable")[:MAX_LEVELS]
        is_level = np.isin(series.values, common[counts[common] >= MIN_LEVEL_ROWS])
        return cls(series.column.name, levels=CategoryEncoder.fit(series._replace(values=series.values[is_level])))

    @property
    def outputs(self) -> list[Output]:
        scores = [Output(f"{self.name} (text score{target and ' for '}{target})") for target in self.targets]
        return [*self.levels.outputs, *scores]

    def cell(self, value: Value | None) -> float:
        code = self.levels.cell(value)
        if self.scores is None or value is None or math.isnan(code):
            return code * _SCORES
        scores = self.scores.of(n_grams(to_text(value)))
        if len(scores) == 1:
            share = min(max(scores[0] / _MAX_SCORE, -0.49), 0.49) + 0.5
            return code * _SCORES + round(share * _SCORES)
        ranked = sorted(range(len(scores)), key=lambda label: -scores[label])
        leads = [min(round((scores[label] - scores[ranked[2]]) * _LEADS / 2), _LEADS - 1) for label in ranked[:2]]
        return code * _SCORES + ((ranked[0] * _LEADS + leads[0]) << 18 | ranked[1] * _LEADS + leads[1])

    def transform(self, cells: Floats) -> Sequence[Floats]:
        codes, packed = np.divmod(cells, _SCORES)
        if len(self.targets) == 1:
            return [codes, (packed / _SCORES - 0.5) * _MAX_SCORE]
        pairs = (np.divmod(part, _LEADS) for part in np.divmod(packed, 1 << 18))
        scores = sum((label == np.arange(len(self.targets))[:, None]) * lead for label, lead in pairs)
        return [codes, *(np.asarray(scores) * 2 / _LEADS)]

    def cells(self, series: Series) -> Floats:
        return series.map(self.cell)

    def grid(self, seen: Floats, typical: float) -> Floats:
        """The commonest levels, each with the score of its own text."""
        codes = self.levels.grid(seen // _SCORES, typical // _SCORES).astype(np.intp).tolist()
        return np.array(
            [self.cell(self.levels.levels[code]) for code in codes if code != self.levels.unseen] or [typical]
        )

    def axis_value(self, cell: float, grid: Floats) -> str | None:
        return self.levels.axis_value(cell // _SCORES, grid // _SCORES)

    def watched(self, cells: Floats) -> tuple[Encoder, Floats]:
        return self.levels, cells // _SCORES


def n_grams(text: str) -> list[int]:
    """The buckets of its words and pairs of words, and for a short text, of each run of three or four letters."""
    words = _WORD.findall(text[:MAX_CHARACTERS].casefold())
    hashes = list(map(_hash, words))
    buckets = hashes + [(first * 31_337 + second + 1) % BUCKETS for first, second in pairwise(hashes)]
    if len(words) <= MAX_SPELT_WORDS:
        for word in words:
            buckets += _letter_runs(word)
    return buckets


@lru_cache(1 << 15)
def _hash(word: str) -> int:
    return crc32(word.encode()) % BUCKETS


@lru_cache(1 << 14)
def _letter_runs(word: str) -> tuple[int, ...]:
    padded = f"<{word}>"
    runs = (padded[start : start + size] for size in (3, 4) for start in range(len(padded) - size + 1))
    return tuple(crc32(run.encode(), 1) % BUCKETS for run in runs)
