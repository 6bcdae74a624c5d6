"""Tables of hits, as pyarrow and h5py read them, against a plain sort of what was sent."""

import json

import h5py
import numpy as np
import pyarrow.parquet
import pytest
from detector import STAGES, on_a_small_disk, replay, traffic, write
from rig import PORT, Datagram

HIT = np.dtype(
    [("fine", "<u4"), ("pixel", ">u2"), ("charge", "u1"), ("flags", "u1"), ("id", "<u8")]
)
STAGE = "--stage=hits:skip=8,size=16,time=u32le@0,base=u64le@0,slice=5000,overlap=700"
FIELDS = "pixel=u16be@4", "gain=u8@7[2:5]", "fine=u32le@0", "id=u64le@8", "net=u8@6-100"
OPTIONS = [f"--field={field}" for field in FIELDS]


class Boards:
    """Three boards, of which each sends 80 hits in no order for every 1,000 ticks."""

    def __init__(self, rounds, run=0):
        random = np.random.default_rng(run)
        shape = rounds, 3, 80
        hits = np.frombuffer(random.bytes(16 * np.prod(shape)), HIT).reshape(shape).copy()
        # No two hits of a datagram have one time, so there is one right order.
        hits["fine"] = random.permuted(np.broadcast_to(np.arange(80) * 12, shape), axis=2)
        base = 10**6 + 1000 * np.arange(rounds, dtype="<u8")
        self.sent = [
            Datagram(
                run * 10**8 + 1000 * n + board,
                (f"10.0.0.{1 + board}", 5000),
                PORT,
                base[n].tobytes() + hits[n, board].tobytes(),
            )
            for n in range(rounds)
            for board in range(3)
        ]
        time = (base[:, None, None] + hits["fine"]).ravel()
        source = np.broadcast_to(np.arange(3, dtype="u2")[:, None], shape).ravel()
        order = np.lexsort((source, time))
        self.hits = hits = hits.ravel()[order]
        self.columns = {
            "time": time[order],
            "source": source[order],
            "pixel": hits["pixel"].astype("u2"),
            "gain": hits["flags"] >> 2 & 7,
            "fine": hits["fine"],
            "id": hits["id"],
            "net": hits["charge"].astype("i8") - 100,
        }


def read(path, strays=False):
    if path.suffix == ".parquet":
        table = pyarrow.parquet.read_table(path.with_suffix(".strays.parquet") if strays else path)
        return {name: table[name].to_numpy() for name in table.column_names}
    with h5py.File(path) as file:
        group = file["entry/strays" if strays else "entry/data"]
        return {name: own[:] for name, own in group.items() if isinstance(own, h5py.Dataset)}


def assert_same(got, expected):
    assert {name: own.dtype for name, own in got.items()} == {
        name: own.dtype for name, own in expected.items()
    }
    for name in expected:
        assert np.array_equal(got[name], expected[name]), name


both_formats = pytest.mark.parametrize("name", ["a.h5", "a.parquet"])


@both_formats
def test_the_table_is_the_sorted_capture_without_the_overlap(name, tmp_path):
    boards = Boards(2500)
    done = write(tmp_path, replay(tmp_path, boards.sent, STAGE), name, *OPTIONS)
    assert done.stdout.startswith(f"{name}: 600000 hits in 500 slices (0 incomplete, 0 strays)")
    assert_same(read(tmp_path / name), boards.columns)

    senders = [f"10.0.0.{n}:5000" for n in (1, 2, 3)]
    if name == "a.parquet":
        footer = pyarrow.parquet.read_metadata(tmp_path / name)
        assert footer.num_row_groups > 1
        assert [own["sender"] for own in json.loads(footer.metadata[b"nanet.sources"])] == senders
        assert json.loads(footer.metadata[b"nanet.ledger"])["datagrams"]["received"] == 7500
    else:
        with h5py.File(tmp_path / name) as file:
            table = file["entry/data"]
            assert table["sources/sender"].asstr()[:].tolist() == senders
            assert table["sources/source"][:].tolist() == [0, 1, 2]
            assert table["slices/start"][:].tolist() == list(range(10**6, 3_500_000, 5000))
            assert set(table["slices/hits"]) == {1200}


@both_formats
def test_without_fields_the_bytes_are_kept_and_each_run_has_a_file(name, tmp_path):
    runs = Boards(200), Boards(100, run=1)
    write(tmp_path, replay(tmp_path, runs[0].sent + runs[1].sent, STAGE), "{n}" + name)
    for number, boards in enumerate(runs, 1):
        got = read(tmp_path / f"{number}{name}")
        assert b"".join(map(bytes, got["hit"])) == boards.hits.tobytes()
        assert np.array_equal(got["time"], boards.columns["time"])


@both_formats
@pytest.mark.parametrize("at", [300, -1])
def test_a_wild_hit_is_kept_apart(name, at, tmp_path):
    boards, wild = Boards(3000), np.array([(4_000_000_000, 1, 2, 3, 77)], HIT)
    first = boards.sent[at]
    boards.sent[at] = Datagram(first.microseconds, first.sender, PORT, first.payload + bytes(wild))
    write(tmp_path, replay(tmp_path, boards.sent, STAGE, "--allow-loss"), name, *OPTIONS)
    assert_same(read(tmp_path / name), boards.columns)
    assert read(tmp_path / name, strays=True)["id"].tolist() == [77]
    write(tmp_path, replay(tmp_path, Boards(20).sent, STAGE), name)
    assert not (tmp_path / "a.strays.parquet").exists()
    assert (tmp_path / "a.strays.parquet.~1~").exists() == (name == "a.parquet")


def test_a_run_without_the_first_board_has_a_file_too(tmp_path):
    # It joins the first run late, so that the slices name two senders, and misses the third.
    runs = [Boards(100, run).sent for run in range(3)]
    del runs[0][:60:3], runs[2][::3]
    write(tmp_path, replay(tmp_path, runs[0] + runs[1] + runs[2], STAGE), "{n}.h5")
    counts = [len(read(tmp_path / f"{n}.h5")["time"]) for n in (1, 2, 3)]
    assert counts == [280 * 80, 300 * 80, 200 * 80]


@both_formats
def test_a_full_disk_leaves_a_table_that_opens(name, tmp_path):
    boards = Boards(2500)
    card = on_a_small_disk(tmp_path, replay(tmp_path, boards.sent, STAGE))
    done = write(tmp_path, card, f"disk/{name}", "--compress=none", *OPTIONS, status=1)
    assert "No space left on device" in done.stderr
    got = read(tmp_path / name)
    count = len(got["time"])
    assert count > 1000 and f" {count} hits" in done.stdout
    assert_same(got, {name: own[:count] for name, own in boards.columns.items()})


def test_a_value_that_cannot_be_worked_out_is_marked_and_counted(tmp_path):
    boards = Boards(20)
    done = write(tmp_path, replay(tmp_path, boards.sent, STAGE), "a.h5", "--field=r=8/u8@7[0:1]")
    is_odd = boards.hits["flags"] % 2 == 1
    assert f"warning: {np.sum(~is_odd)} values of --field" in done.stderr
    assert np.array_equal(read(tmp_path / "a.h5")["r"], np.where(is_odd, 8, -(2**63)))


@pytest.mark.parametrize(
    ("stages", "options", "cause"),
    [
        ([STAGE], ["a.h5", "--field=x=u16le@15"], "reads beyond a hit, which has 16 bytes"),
        ([STAGE], ["a.h5", "--field=x=u8@0", "--field=x=u8@1"], "two fields are named `x`"),
        ([STAGE], ["a.h5", "--fill-gaps"], "are for frames"),
        ([STAGE], ["a.parquet", "--compress=gzip"], "packed with zstd"),
        ([STAGE, STAGES[1]], ["a.h5"], "array of a slice of hits"),
        (STAGES, ["a.parquet"], "are for hits"),
    ],
)
def test_what_makes_no_sense_is_refused(stages, options, cause, tmp_path):
    done = write(tmp_path, replay(tmp_path, traffic([0]), *stages), *options, status=1)
    assert cause in done.stderr and not list(tmp_path.glob("a.*"))
