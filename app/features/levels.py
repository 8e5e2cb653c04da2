"""Which spellings in a column of text are one level: `DE` and `de`, or `Yes` and `true`, but not two ids."""

import re
from collections.abc import Collection, Mapping
from typing import Literal

from app.tables.parsing.types import ID_NAME
from app.tables.parsing.values import BOOLEANS

Matching = Literal["exact", "caseless", "yes_no"]

MAX_OTHER_ANSWERS = 2  # beside yes and no, such as "maybe" and "not asked"
_ANSWER_SETS = ({"yes", "no", "y", "n"}, {"true", "false", "t", "f"})
# Case that no word has, as in aB3x or AB3x. PayPal and eBay are words.
_TOKEN = re.compile(r"[a-z]\d*[A-Z](?![a-z]{2})|[A-Z][A-Z\d]+[a-z]")


def choose_matching(name: str, spellings: Collection[str]) -> Matching:
    if ID_NAME.search(name) or _are_tokens(spellings) or _is_alphabet(spellings):
        return "exact"
    return "yes_no" if _are_answers({text.casefold() for text in spellings}) else "caseless"


def level_key(text: str, matching: Matching) -> str:
    """Equal for all spellings of one level."""
    if matching == "exact":
        return text
    key = text.casefold()
    return str(BOOLEANS[key]) if matching == "yes_no" and key in BOOLEANS else key


def group_spellings(rows: Mapping[str, int], matching: Matching) -> list[list[str]]:
    """Each level's spellings, the commonest first. `rows` counts each spelling."""
    groups: dict[str, list[str]] = {}
    for text in rows:
        groups.setdefault(level_key(text, matching), []).append(text)
    return [sorted(group, key=lambda text: -rows[text]) for group in groups.values()]


def _are_tokens(spellings: Collection[str]) -> bool:
    """Most random ids show their mixed case. Only a tenth of the shortest do, which takes many to tell."""
    tokens = sum(bool(_TOKEN.search(text)) for text in spellings)
    return tokens > len(spellings) * (0.1 if len(spellings) >= 20 else 0.6)


def _is_alphabet(spellings: Collection[str]) -> bool:
    """Ten letters that each come in both cases are no slips."""
    return sum(len(text) == 1 and text.islower() and text.upper() in spellings for text in spellings) >= 10


def _are_answers(keys: set[str]) -> bool:
    answers, others = keys & BOOLEANS.keys(), keys - BOOLEANS.keys()
    has_both = len({BOOLEANS[answer] for answer in answers}) == 2
    # Beside Y and N, a lone T is a third code.
    has_lone_letter = any([len(word) for word in answers & words] == [1] for words in _ANSWER_SETS)
    if has_lone_letter and len(answers) > 2:
        return False
    return not others or (has_both and len(others) <= MAX_OTHER_ANSWERS)
