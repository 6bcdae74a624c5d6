"""The `card` fixture. pytest finds it once this package is installed."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import pytest

from .._native import Error
from ._card import Card


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "card(**options): the clop.testing.Card of the card fixture")


@pytest.fixture
def card(request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch) -> Iterator[Card]:
    """A clop.testing.Card for this test, which is also the default device of `clop.Device()`.

    `@pytest.mark.card(...)` gives its options; a test's own override its class's and module's.
    A test that fails shows the card's ledger.
    """
    options: dict[str, Any] = {}
    for marker in request.node.iter_markers("card"):
        if marker.args:
            raise TypeError("the card marker takes keywords, such as stages=[...]")
        options = marker.kwargs | options
    with Card(**options) as started:
        monkeypatch.setenv("NANET_DEVICE", str(started.path))
        yield started
        with suppress(Error):  # The test may have killed it.
            request.node.add_report_section("teardown", "ledger", str(started.ledger()))
