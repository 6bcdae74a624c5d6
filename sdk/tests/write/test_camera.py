"""Aravis's fake camera, live over a veth, into HDF5 by the recipe alone.

The camera's image follows from its block id, which starts at the same number every time. So it is
run twice: for Aravis's own receiver, and for the card.
"""

import contextlib
import os
import signal
import subprocess
from pathlib import Path

import h5py
import numpy as np
import pytest
from detector import WRITER, ready, running
from rig import DOC, run, started, under_card, until

CAMERA, HOST, PORT = "198.18.0.2", "198.18.0.1", 50001
CLIENT = "/usr/bin/python3", Path(__file__).with_name("aravis_client.py"), CAMERA
RECIPE = DOC / "recipes/gige-vision.toml"
IS_ROOT = os.geteuid() == 0


@pytest.fixture
def ends(tmp_path):
    """The words that run a command on the host and on the camera: namespaces with no way out."""
    user = [] if IS_ROOT else ["--user", "--preserve-credentials"]
    hold = "--net", "sh", "-c", "echo made >&2; exec sleep 300"
    first = "unshare", *([] if IS_ROOT else ["--map-root-user"]), *hold
    with running(tmp_path, *first, says="made") as one:
        host = ["nsenter", f"--target={one.pid}", *user, "--net"]
        with running(tmp_path, *host, "unshare", *hold, says="made") as other:
            camera = ["nsenter", f"--target={other.pid}", *user, "--net"]
            run(*host, *f"ip link add wire type veth peer name wire netns {other.pid}".split())
            for end, address in (host, HOST), (camera, CAMERA):
                run(*end, "ip", "address", "add", f"{address}/24", "dev", "wire")
                run(*end, "ip", "link", "set", "wire", "up")
            yield host, camera


@contextlib.contextmanager
def fake_camera(end):
    with started(*end, "arv-fake-gv-camera-0.8", "-i", CAMERA):
        until(lambda: b":3956" in run(*end, "ss", "-uan"))
        yield


def test_the_images_equal_those_of_aravis(ends, tmp_path):
    (host, camera), theirs = ends, tmp_path / "theirs"
    theirs.mkdir()
    with fake_camera(camera):
        run(*host, *CLIENT, "receive", theirs)
    # Aravis leaves out an image of which it has lost a packet.
    expected = {int(path.name): np.fromfile(path, np.uint8) for path in theirs.iterdir()}
    assert len({image.tobytes() for image in expected.values()}) == len(expected) >= 10

    channel = f"xdp:wire:{PORT}" if IS_ROOT else f"udp:{HOST}:{PORT}"
    card = under_card(f"--config={RECIPE}", f"--channel={channel}")
    with fake_camera(camera), ready(tmp_path, *host, *card, WRITER, "a.h5") as process:
        point = [*host, *CLIENT, "point", HOST, str(PORT)]
        file = h5py.File(tmp_path / "a.h5", swmr=True)
        with file, subprocess.Popen(point, stdin=subprocess.PIPE):
            # This outlasts the heartbeat's timeout of 3 s, and the wrap of the block ids.
            arrival = file["entry/data/arrival"]
            until(lambda: arrival.refresh() or len(arrival) > 150)
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait() == 0, (tmp_path / "log").read_text()

    with h5py.File(tmp_path / "a.h5") as file:
        table = file["entry/data"]
        assert table["data"].shape[1:] == (512, 512) and not table["missing"][:].any()
        block_ids = (table["key"][:] + 1).tolist()
        assert block_ids == [(block_ids[0] - 1 + n) % 65535 + 1 for n in range(len(block_ids))]
        assert 1 in block_ids and np.all(np.diff(table["time"][:].astype(np.int64)) > 0)
        for block_id, image in expected.items():
            assert np.array_equal(table["data"][block_ids.index(block_id)].ravel(), image)
