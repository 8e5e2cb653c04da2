"""A made-up log of card payments, with three kinds of fraud that show in history more than in the row.

No real person is behind it. Its dates are fixed and past, so the examples get the same history on any day.
"""

import csv
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from app.core.arrays import Floats
from app.features.numeric_dates import DAY

START = np.datetime64("2025-01-06T00:00:00")
DAYS = 56
HOUR = 3600
CARDS = 500
TERMINALS = 200
GOOD_PAYMENTS = 12_000
STOLEN_CARDS = 40
TESTED_CARDS = 20
COMPROMISED_TERMINALS = 10
COUNTRIES = ("DE", "FR", "GB", "US", "BR")
MERCHANT_TYPES = ("groceries", "fuel", "restaurants", "travel", "electronics")

# Nothing in this row is unusual. But the log ends with a thief's tests of its card, a few minutes earlier.
SUSPICIOUS_PAYMENT = {
    "paid_at": "2025-03-03T09:12:00Z",
    "card_id": "card-042",
    "terminal_id": "term-104",
    "amount": 94.0,
    "country": "DE",
    "merchant_type": "electronics",
    "card_present": False,
}
_LAST_TESTED_CARD = 42
_LAST_TEST_START = DAYS * DAY + 9 * HOUR


class _Payment(NamedTuple):
    seconds: float
    card: int
    terminal: int
    amount: float
    is_present: bool
    is_fraud: bool


def write_payments(path: Path) -> None:
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["payment_id", *SUSPICIOUS_PAYMENT, "fraud"])
        for number, payment in enumerate(sorted(_simulate(np.random.default_rng(0)))):
            country, merchant_type = divmod(payment.terminal, len(MERCHANT_TYPES))
            writer.writerow(
                [
                    f"p-{number:06}",
                    f"{START + int(payment.seconds)}Z",
                    f"card-{payment.card:03}",
                    f"term-{payment.terminal:03}",
                    f"{payment.amount:.2f}",
                    COUNTRIES[country % len(COUNTRIES)],
                    MERCHANT_TYPES[merchant_type],
                    "true" if payment.is_present else "false",
                    int(payment.is_fraud),
                ]
            )


def _simulate(rng: np.random.Generator) -> Iterator[_Payment]:
    usual_amounts = rng.lognormal(3.2, 1, CARDS)
    yield from _everyday_payments(rng, usual_amounts)
    other_cards = np.delete(np.arange(CARDS), _LAST_TESTED_CARD)
    victims: list[int] = rng.choice(other_cards, STOLEN_CARDS + TESTED_CARDS, replace=False).tolist()
    for card in victims[:STOLEN_CARDS]:
        yield from _spending_spree(rng, card, rng.uniform(0, (DAYS - 1) * DAY), usual_amounts[card])
    for card in victims[STOLEN_CARDS:]:
        start = rng.uniform(0, (DAYS - 1) * DAY)
        yield from _card_tests(rng, card, start)
        yield from _spending_spree(rng, card, start + HOUR / 6, usual_amounts[card])
    yield from _card_tests(rng, _LAST_TESTED_CARD, _LAST_TEST_START)


def _everyday_payments(rng: np.random.Generator, usual_amounts: Floats) -> Iterator[_Payment]:
    """Good ones, but for most of those at a terminal in the three weeks that it is compromised."""
    rows = GOOD_PAYMENTS
    seconds = rng.integers(DAYS, size=rows) * DAY + rng.normal(14, 5, rows) % 24 * HOUR
    cards = rng.integers(CARDS, size=rows)
    terminals = rng.integers(TERMINALS, size=rows)
    compromised_at = np.full(TERMINALS, np.inf)
    compromised_at[:COMPROMISED_TERMINALS] = np.linspace(0, (DAYS - 14) * DAY, COMPROMISED_TERMINALS)
    age = seconds - compromised_at[terminals]
    is_fraud = (age > 0) & (age < 21 * DAY) & (rng.random(rows) < 0.9)
    amounts = usual_amounts[cards] * rng.lognormal(0, 0.5, rows)
    return map(_Payment, seconds, cards, terminals, amounts, rng.random(rows) < 0.6, is_fraud)


def _spending_spree(rng: np.random.Generator, card: int, start: float, usual_amount: float) -> Iterator[_Payment]:
    """A thief spends a few times what the card's owner does, at several terminals within an hour or two."""
    for seconds in start + rng.exponential(HOUR / 3, rng.integers(2, 6)).cumsum():
        amount = usual_amount * rng.lognormal(1.3, 0.5)
        yield _Payment(seconds, card, int(rng.integers(TERMINALS)), amount, rng.random() < 0.3, is_fraud=True)


def _card_tests(rng: np.random.Generator, card: int, start: float) -> Iterator[_Payment]:
    """A thief tries whether a number works, with small online payments within ten minutes."""
    terminal = int(rng.integers(TERMINALS))
    for seconds in start + rng.uniform(0, HOUR / 6, rng.integers(3, 7)):
        yield _Payment(seconds, card, terminal, rng.uniform(1, 5), is_present=False, is_fraud=True)
