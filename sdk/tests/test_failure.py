"""An application learns why its stream has failed, in each language."""

import struct
import subprocess

import pytest
from rig import DATAGRAMS, ROOT, build, build_rust, run, write_capture

import clop

CAUSE = "a link failed: the capture {} is damaged: "


@pytest.fixture
def cause(start_card, tmp_path):
    """Starts a card on a capture whose third packet has an impossible length."""
    capture = write_capture(tmp_path / "run.pcap", DATAGRAMS[:2])
    with capture.open("ab") as file:
        file.write(struct.pack("<4I", 1, 9, 0x7F7F7F7C, 0x7F7F7F7C) + bytes(1 << 20))
    start_card(f"--channel=pcap:{capture}")
    return CAUSE.format(capture)


def test_python(cause):
    with pytest.raises(clop.LinkFailedError) as raised:
        for _ in clop.Device().register(4, 4096):
            pass
    assert cause in str(raised.value) and "\nhelp: " in str(raised.value)


def test_c(cause, tmp_path):
    program = build(ROOT / "lib-clop/c/examples/receive.c", tmp_path)
    assert cause in subprocess.run([program], capture_output=True).stderr.decode()


def test_rust(cause, tmp_path):
    program = build_rust(ROOT / "sdk/tests/failure.rs", tmp_path)
    assert cause in run(program).decode()
