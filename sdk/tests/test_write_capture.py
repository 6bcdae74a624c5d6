"""`clop.testing.write_capture`, judged by tshark."""

import pytest
from rig import run

from clop.testing import Datagram, run_stages, write_capture

TRAFFIC = [
    b"",
    Datagram(b"odd", at=1_000_000_007, sender=("10.0.0.7", 1), destination=("239.1.2.3", 65535)),
    Datagram(bytes(range(256)) * 40, at=5, sender=("fd00::7", 2), destination=("fd00::8", 3)),
    Datagram(b"\xff" * 65507, at=2_000_000_000),
]


@pytest.mark.parametrize("name", ["run.pcapng", "run.pcapng.gz"])
def test_tshark_and_the_card_read_it(tmp_path, name):
    write_capture(tmp_path / name, iter(TRAFFIC))
    fields = "frame.time_epoch ip.src ipv6.src udp.srcport ip.dst ipv6.dst udp.dstport"
    fields += " ip.checksum.status udp.checksum.status udp.payload"
    options = ["-oip.check_checksum:TRUE", "-oudp.check_checksum:TRUE", "-Tfields"]
    printed = run("tshark", "-nr", tmp_path / name, *options, *(f"-e{f}" for f in fields.split()))
    payloads = [b"", *(datagram.payload for datagram in TRAFFIC[1:])]
    heads = [
        "0.000000000 192.0.2.1 5000 192.0.2.2 58913 1 1",
        "1.000000007 10.0.0.7 1 239.1.2.3 65535 1 1",
        "1.000000007 fd00::7 2 fd00::8 3 1",
        "2.000000000 192.0.2.1 5000 192.0.2.2 58913 1 1",
    ]
    assert [line.split() for line in printed.decode().splitlines()] == [
        f"{head} {payload.hex()}".split() for head, payload in zip(heads, payloads, strict=True)
    ]
    assert run_stages("pass", tmp_path / name).data == payloads


def test_bad_input_leaves_the_old_file_alone_and_good_input_keeps_it(tmp_path):
    path = tmp_path / "run.pcapng"
    path.write_text("old")
    with pytest.raises(ValueError, match="UDP takes 65507"):
        write_capture(path, [bytes(65508)])
    with pytest.raises(ValueError, match="the same IP version"):
        write_capture(path, [Datagram(b"", sender=("fd00::7", 1))])
    with pytest.raises(FileNotFoundError):
        write_capture(tmp_path / "no/run.pcapng", [])
    assert path.read_text() == "old"
    write_capture(path, [])
    assert (tmp_path / "run.pcapng.~1~").read_text() == "old"
    assert run("tshark", "-r", path) == b""
