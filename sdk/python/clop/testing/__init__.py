"""A card inside a test: the real engine and the real rings, on a clock that the test moves.

    with Card(stages=["reorder:hold=5ms"]) as card, card.device() as device:
        ring = device.register(timeout=0.001)
        card.send(b"\\0\\0\\0\\1")
        card.advance(0.010)
        buffer = ring.wait(1.0)

Under pytest, a test that takes the argument `card` gets one. `run_stages` tests a stage alone.
"""

from ._capture import write_capture
from ._card import Card, Ledger
from ._datagram import Datagram, Record
from ._harness import Outcome, run_stages

__all__ = ["Card", "Datagram", "Ledger", "Outcome", "Record", "run_stages", "write_capture"]
