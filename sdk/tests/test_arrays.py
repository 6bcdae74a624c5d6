"""Typed arrays, against NumPy: from Python and C, and in the files of `recv`."""

import json
from pathlib import Path

import numpy as np
import pytest
from rig import (
    CARD,
    SANITIZE,
    build,
    channel,
    numbered,
    run,
    under_card,
)

import clop

SIZE = 100


class Digitiser:
    """Three frames of 12-bit samples, whose packets end within samples. The second loses one."""

    def __init__(self, folder: Path, layout: str) -> None:
        samples = np.random.default_rng(0).integers(-2048, 2048, (3, 5, 11, 7), np.int16)
        bits = (samples[..., None] >> np.arange(11, -1, -1) & 1).astype(np.uint8)
        packed = np.packbits(bits.reshape(3, -1), axis=1)
        payloads = [
            bytes([key, slot, 10 * key]) + packed[key, slot * SIZE :][:SIZE].tobytes()
            for key in range(3)
            for slot in range(6)
            if (key, slot) != (1, 1)
        ]
        came = np.ones(bits.shape, bool)
        came[1].reshape(-1)[8 * SIZE : 16 * SIZE] = False
        self.samples, self.valid = (own.transpose(0, 2, 3, 1) for own in (samples, came.all(-1)))
        self.options = [
            channel(folder, numbered(payloads)),
            f"--stage=assemble:key=u8@0,{layout},skip=3,take=length-3,column.time=u8@2",
            "--stage=array:type=i12be,shape=5x11x7,axes=1x2x0",
        ]


@pytest.fixture(params=[f"slot=u8@1,slots=6,size={SIZE}", f"at=u8@1*{SIZE},bytes=578"])
def digitiser(request, tmp_path):
    return Digitiser(tmp_path, request.param)


def test_python_has_a_typed_view_and_knows_which_elements_came(digitiser, start_card):
    start_card(*digitiser.options)
    device, keys = clop.Device(), []
    format = device.format()
    assert (format.dtype, format.shape, format.columns) == (np.int16, (11, 7, 5), ("time",))
    for buffer in device.register():
        for record in buffer.records():
            array = clop.Array(format, record)
            key, valid = array.frame.key, array.valid
            assert array.values.ctypes.data == record.ctypes.data
            assert np.array_equal(valid, digitiser.valid[key])
            assert np.array_equal(array.values[valid], digitiser.samples[key][valid])
            assert array.columns == {"time": 10 * key}
            keys.append(key)
    assert keys == [0, 1, 2] and not digitiser.valid.all()


def test_recv_writes_the_type_and_shape_of_the_ledger(digitiser, tmp_path):
    card = under_card("--ledger=ledger", *digitiser.options)
    files = "--out=data.npy", "--mask=mask.npy", "--keys=keys.npy", "--records=rows"
    run(*card, CARD, "recv", *files, cwd=tmp_path)
    data, mask, keys = (np.load(tmp_path / f"{name}.npy") for name in ("data", "mask", "keys"))
    stage = json.loads((tmp_path / "ledger").read_text())["stages"][-1]
    assert (data.dtype, data.shape) == (stage["dtype"], (3, *stage["shape"]))
    assert np.array_equal(data[digitiser.valid], digitiser.samples[digitiser.valid])
    assert keys.tolist() == [0, 1, 2] and mask.all(axis=1).tolist() == [True, False, True]
    rows = map(json.loads, (tmp_path / "rows").read_text().splitlines())
    assert [row["columns"]["time"] for row in rows] == [0, 10, 20]


def test_plain_records_are_typed_even_if_they_look_like_frames(tmp_path):
    record = bytes(20) + b"\x18\0AO"
    card = under_card(channel(tmp_path, numbered([record] * 2)), "--stage=array:type=f32le")
    run(*card, CARD, "recv", "--out=data.npy", cwd=tmp_path)
    assert np.array_equal(np.load(tmp_path / "data.npy"), [np.frombuffer(record, "<f4")] * 2)


def test_channels_of_different_formats_are_asked_one_by_one(start_card, tmp_path):
    spec = channel(tmp_path, []).removeprefix("--channel=")
    config = "".join(f'[[channel]]\nspec = "{spec}:{port}"\n' for port in (1, 2))
    config += '[[chain]]\nchannels = [1]\nstages = ["array:type=i8,shape=-1x2"]\n'
    (tmp_path / "card.toml").write_text(config)
    start_card(f"--config={tmp_path}/card.toml")
    device = clop.Device()
    assert [device.format([number]).shape for number in (0, 1)] == [(None,), (None, 2)]
    assert clop.Array(device.format([1]), b"\1\2\3\xff").values.tolist() == [[1, 2], [3, -1]]
    for channels, cause in ((), "different formats"), ([2], "no channel 2"):
        with pytest.raises(clop.RefusedError, match=cause):
            device.format(channels)


def test_c(start_card, tmp_path):
    start_card(
        channel(tmp_path, numbered([bytes.fromhex("072a 001002 003004 005fff")])),
        "--stage=assemble:key=u8@0,slot=0,slots=1,size=9,skip=2,column.no=u8@99,column.time=u8@1",
        "--stage=array:type=u12be,shape=2x3,axes=1x0",
    )
    run(build(Path(__file__).with_name("arrays.c"), tmp_path, *SANITIZE))
