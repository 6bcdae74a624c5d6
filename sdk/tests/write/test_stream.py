"""`--stream`, as pyzmq and cbor2 read it. hdf5plugin's filter unpacks the frames."""

import io
import re
import signal
import socket

import cbor2
import h5py
import numpy as np
import pytest
import zmq
from detector import STAGES, WRITER, Sender, images, ready, replay, traffic, write
from hdf5plugin import Bitshuffle
from rig import CARD, run


def pixels(message):
    array = message["data"]["default"]
    shape, samples = array.value
    assert (array.tag, samples.tag) == (40, 69)
    if isinstance(samples.value, bytes):
        return np.frombuffer(samples.value, "<u2").reshape(shape)
    assert (samples.value.tag, *samples.value.value[:2]) == (56500, "bslz4", 2)
    memory = io.BytesIO()
    with h5py.File(memory, "w") as file:
        frame = file.create_dataset("frame", shape, "<u2", chunks=tuple(shape), **Bitshuffle())
        frame.id.write_direct_chunk((0, 0), samples.value.value[2])
    with h5py.File(memory) as file:
        return file["frame"][:]


def receive(reader):
    assert reader.poll(60_000), "nothing came"
    message = reader.recv()
    # DECTRIS's own parser insists on this mark, and on `type` as the first field.
    assert message[:3] == b"\xd9\xd9\xf7" and message[4:9] == b"\x64type"
    return cbor2.loads(message)


@pytest.fixture
def reader():
    with zmq.Context() as context, context.socket(zmq.PULL) as reader:
        yield reader


@pytest.mark.parametrize("how", ["bitshuffle", "gzip"])
def test_each_file_is_a_series(how, reader, start_live, tmp_path):
    address = start_live(*STAGES).address
    options = "--memory=8M", "--frames=3", f"--compress={how}", "--stream=127.0.0.1:*"
    with ready(tmp_path, WRITER, "{n}.h5", *options) as writer:
        [port] = re.findall(r"streaming on tcp://127.0.0.1:(\d+)", (tmp_path / "log").read_text())
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.2", int(port)))
        reader.connect(f"tcp://127.0.0.1:{port}")
        Sender(address).send(range(10, 15))
        messages = [receive(reader) for _ in range(8)]
        writer.send_signal(signal.SIGINT)
        messages.append(receive(reader))
        assert writer.wait() == 0
    assert "streamed 5 frames\n" in (tmp_path / "log").read_text()

    assert "".join(own["type"][0] for own in messages) == "siiiesiie"
    assert [own["series_id"] for own in messages] == [1] * 5 + [2] * 4
    assert len({own["series_unique_id"] for own in messages}) == 2
    start = [messages[0][f"image_{name}"] for name in ("dtype", "size_x", "size_y")]
    assert start == ["uint16", 64, 32] and messages[5]["user_data"]["file"] == "2.h5"
    frames = [own for own in messages if own["type"] == "image"]
    assert [own["image_id"] for own in frames] == [0, 1, 2, 0, 1]
    assert [own["user_data"]["key"] for own in frames] == list(range(10, 15))
    assert np.array_equal([pixels(own) for own in frames], images(range(10, 15)))


def test_without_a_reader_the_file_is_whole_and_the_frames_are_counted(tmp_path):
    card = replay(tmp_path, traffic(range(50)), *STAGES)
    done = write(tmp_path, card, "a.h5", "--stream=127.0.0.1:*")
    assert "streamed 0 frames, and left out 50" in done.stderr
    with h5py.File(tmp_path / "a.h5") as file:
        assert np.array_equal(file["entry/data/data"], images(range(50)))


def test_a_reader_that_stalls_costs_neither_frames_nor_endless_memory(reader, tmp_path):
    """700 MiB go by. The writer may keep its ring of 16 MiB, and its queue of 256."""
    reader.rcvhwm = 1
    reader.connect(f"ipc://{tmp_path}/s")
    script = f"""{CARD} gen --size 32k --count {350 * 64} --out - | {CARD} run --device=device \
        --channel=pcap:- --stage=assemble:key=u64be@0/64,slot=u64be@0%64,slots=64,size=32768 -- \
        /usr/bin/time -f peak=%M {WRITER} a.h5 --memory=8M --compress=none --stream=ipc://s 2>&1"""
    log = run("sh", "-c", script, cwd=tmp_path).decode()
    with h5py.File(tmp_path / "a.h5") as file:
        assert file["entry/data/key"][:].tolist() == list(range(350))
    (tmp_path / "a.h5").unlink()
    sent, left_out = map(int, re.findall(r"streamed (\d+) frames, and left out (\d+)", log)[0])
    assert 0 < sent < 20 and sent + left_out == 350
    assert int(re.findall(r"peak=(\d+)", log)[0]) < 400 << 10
