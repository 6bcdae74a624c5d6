"""Testing a stage in one call: datagrams and time in, records and counters out."""

from collections.abc import Iterable
from dataclasses import dataclass
from os import PathLike
from typing import Any

from .._arguments import BytesLike
from ._card import Card, Ledger
from ._datagram import Datagram, Record


@dataclass(frozen=True)
class Outcome:
    """What `run_stages` gives."""

    records: list[Record]
    """What came out of the last stage, in order."""
    ledger: Ledger
    """Its `stages` have each stage's counters, in the chain's order."""

    @property
    def data(self) -> list[bytes]:
        """The bytes of each record."""
        return [record.data for record in self.records]


def run_stages(
    stages: str | Iterable[str],
    traffic: str | PathLike[str] | Iterable[Datagram | BytesLike],
    **options: Any,
) -> Outcome:
    """Plays `traffic` through `stages`, and ends the stream at its last datagram.

    A stage in C is `plugin:path=FILE`. The `options` are those of `Card`. To move the clock in
    steps, start a `Card` with `keep_records`.
    """
    with Card(stages=stages, keep_records=True, **options) as card:
        card.play(traffic)
        card.end()
        return Outcome(card.records(), card.ledger())
