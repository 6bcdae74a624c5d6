"""Traffic with faults in it, and what a recipe makes of it."""

import json
import os
import random
import runpy
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import pytest
from rig import CARD, DOC, ROOT, Datagram, run, under_card, write_capture

import clop

arrays = SimpleNamespace(**runpy.run_path(str(ROOT / "recipes/arrays.py")))
with_and_without_faults = pytest.mark.parametrize("seed", [None, 1, 2, 3])


def lose(datagrams: list[Datagram], seed: int | None, share: float = 0.02) -> list[Datagram]:
    if seed is None:
        return datagrams
    lost = set(random.Random(seed).sample(range(len(datagrams)), int(share * len(datagrams)) + 1))
    return [datagram for n, datagram in enumerate(datagrams) if n not in lost]


def disorder(datagrams: list[Datagram], seed: int | None, microseconds: int) -> list[Datagram]:
    """Delays each datagram by up to `microseconds`, repeats some, and adds one of no format."""
    if seed is None:
        return datagrams
    rng = random.Random(seed)
    repeats = rng.sample(datagrams, len(datagrams) // 50 + 1)
    foreign = replace(datagrams[0], sender=("10.0.0.99", 9), payload=b"hello world\n")
    delayed = [
        replace(datagram, microseconds=datagram.microseconds + rng.randrange(microseconds))
        for datagram in datagrams + repeats
    ]
    return sorted([foreign, *delayed], key=lambda datagram: datagram.microseconds)


def tshark(capture: Path, keep: str, *fields: str) -> list[list[str]]:
    options = [word for field in fields for word in ("-e", field)]
    printed = run("tshark", "-n", "-r", capture, "-Y", keep, "-T", "fields", *options)
    return [line.split("\t") for line in printed.decode().splitlines()]


def real_path(name: str) -> Path:
    if not os.environ.get("NANET_CAPTURES"):
        pytest.skip("NANET_CAPTURES names no folder of real captures")
    return Path(os.environ["NANET_CAPTURES"], name).resolve()


@cache
def real_capture(name: str, port: int) -> tuple[Path, list[Datagram]]:
    """One of the real captures, and its datagrams to `port` as tshark reads them."""
    path = real_path(name)
    fields = "frame.time_relative", "ip.src", "udp.srcport", "udp.payload"
    return path, [
        Datagram(round(float(time) * 1e6), (address, int(source)), port, bytes.fromhex(payload))
        for time, address, source, payload in tshark(path, f"!icmp && udp.dstport=={port}", *fields)
    ]


@dataclass
class Outcome:
    records: list[bytes]
    missing_before: list[int]
    stages: list[dict[str, Any]]
    """Their entries in the ledger."""

    def frames(self) -> list[clop.Frame]:
        return [clop.Frame(record) for record in self.records]

    def arrays(self) -> list[clop.Array]:
        format = clop.Format.of_stage(self.stages[-1])
        return [clop.Array(format, record) for record in self.records]

    def counter(self, name: str) -> int:
        return sum(stage["counters"].get(name, 0) for stage in self.stages)


def play(recipe: str, traffic: Path | Iterable[Datagram], folder: Path) -> Outcome:
    """Replays through a recipe as it is installed. The card must exit with status 0, having
    trimmed nothing, and dropped nothing but duplicates.
    """
    if not isinstance(traffic, Path):
        traffic = write_capture(folder / "traffic.pcap", traffic)
    config = DOC / f"recipes/{recipe}.toml"
    card = under_card(f"--config={config}", f"--channel=pcap:{traffic}", "--ledger=ledger")
    receiver = "recv", "--buffers=4", "--size=4096k", "--out=-", "--events=events", "--records=rows"
    data = run(*card, CARD, *receiver, cwd=folder)

    def lines(name: str) -> list[dict[str, int]]:
        return [json.loads(line) for line in (folder / name).read_text().splitlines()]

    starts, rows = [0], lines("rows")
    for event in lines("events"):
        assert event["lost"] == 0
        starts.append(starts[-1] + event["bytes"])
    records = [memoryview(data)[starts[r["sequence"]] + r["offset"] :][: r["length"]] for r in rows]
    ledger = json.loads((folder / "ledger").read_text())
    stages = ledger["stages"]
    parts = ledger["datagrams"], *stages, ledger["records"]
    dropped = {reason: n for part in parts for reason, n in part["dropped"].items() if n}
    assert set(dropped) <= {"duplicate"}, dropped
    for name in "trimmed", "strays":
        assert not any(stage["counters"].get(name) for stage in stages), stages
    return Outcome(list(map(bytes, records)), [row["missing_before"] for row in rows], stages)
