"""What nanet-write puts in its files, as h5py, hdf5plugin, h5dump and nexusformat read them."""

import json
import struct

import h5py
import hdf5plugin
import numpy as np
import pytest
from detector import ASSEMBLE, SHAPE, STAGES, image, images, payloads, replay, traffic, write
from nexusformat.nexus import nxload
from PIL import Image
from rig import CARD, DATAGRAMS, DOC, PORT, SENDER, Datagram, numbered, run, under_card

UNKNOWN = 2**64 - 1


def table(path, name="data"):
    with h5py.File(path) as file:
        return {key: dataset[()] for key, dataset in file["entry"][name].items()}


def frames_of(ragged):
    return [
        ragged["data"][at:][:n] for at, n in zip(ragged["offset"], ragged["length"], strict=True)
    ]


@pytest.mark.parametrize("how", ["bitshuffle", "gzip", "none"])
@pytest.mark.parametrize("dtype", ["u1", "i1", "<u2", ">i2", "<u4", ">f4", "<i8", "<f8"])
def test_every_type_reads_back(how, dtype, tmp_path):
    # Whole blocks, a short one, and five samples that make no byte of a plane.
    dtype, count = np.dtype(dtype), 3 * 8192 // np.dtype(dtype).itemsize + 45
    noise = np.random.default_rng(0).bytes(count * dtype.itemsize)
    records = [noise, bytes(len(noise)), np.arange(count).astype(dtype).tobytes()]
    order = {"<": "le", "=": "le", ">": "be", "|": ""}[dtype.byteorder]
    stage = f"--stage=array:type={dtype.kind}{8 * dtype.itemsize}{order},shape={count}"
    write(tmp_path, replay(tmp_path, numbered(records), stage), "a.h5", f"--compress={how}")
    data = table(tmp_path / "a.h5")["data"]
    assert data.dtype == dtype.newbyteorder("<")
    assert [row.astype(dtype).tobytes() for row in data] == records


@pytest.mark.parametrize("count", [1, 7, 8, 4096, 4104])
def test_bitshuffle_at_the_edges_of_a_block(count, tmp_path):
    samples = np.arange(1, count + 1, dtype="<u2")
    card = replay(
        tmp_path, numbered([samples.tobytes()]), f"--stage=array:type=u16le,shape={count}"
    )
    # With a plug-in at hand, the library would have it rewrite the filter's parameters.
    write(tmp_path, card, "a.h5", HDF5_PLUGIN_PATH=hdf5plugin.PLUGIN_PATH)
    assert np.array_equal(table(tmp_path / "a.h5")["data"], [samples])


def test_frames_with_holes_gaps_and_columns(tmp_path):
    keys = [key for key in range(10, 1500) if key not in (13, 14)]
    sent = traffic(keys)
    del sent[4 * 5 + 2]
    stages = [f"{ASSEMBLE},column.twice=u64le@0*2,column.key=u64le@0+1", STAGES[1]]
    done = write(tmp_path, replay(tmp_path, sent, *stages), "run_{n}.h5", "--workers=3")
    assert done.stdout.startswith("run_1.h5: 1488 frames (1 incomplete, 2 missing, 0 strays)")

    got, expected = table(tmp_path / "run_1.h5"), images(keys)
    expected[5, 16:24] = 0
    assert np.array_equal(got["data"], expected)
    assert got["key"].tolist() == keys
    assert np.array_equal([got["twice"], got["key_"]], [got["key"] * 2, got["key"] + 1])
    assert np.argwhere(~got["present"]).tolist() == [[5, 2]]
    assert np.array_equal(got["missing"], np.sum(~got["present"], axis=1))
    assert got["missing_before"].tolist() == [0, 0, 0, 2] + [0] * 1484
    assert got["arrival"].tolist() == [n * 10_000_000 for n in range(len(keys))]
    assert set(got["sender"]) == {b"10.0.0.1:5000"} and not got["is_lost"].any()

    with h5py.File(tmp_path / "run_1.h5") as file:
        data, card = file["entry/data/data"], file["entry/card"]
        assert data.chunks == (1, *SHAPE) and list(data._filters) == ["32008"]
        assert data.id.get_storage_size() < 0.5 * expected.nbytes
        assert card["version"][()].decode() == run(CARD, "--version").decode().split()[1]
        ledger = json.loads(card["ledger"][()])
        assert ledger["datagrams"]["received"] == len(sent)
        assert ledger["stages"][0]["counters"]["missing_slots"] == 1
        (tmp_path / "card.toml").write_bytes(card["configuration"][()])
    write(tmp_path, under_card("--config=card.toml"), "run_{n}.h5")
    assert np.array_equal(table(tmp_path / "run_2.h5")["data"], expected)


def test_a_column_whose_leader_was_lost_is_not_known(tmp_path):
    leader = Datagram(10_000, SENDER, PORT, struct.pack("<QII", 1, 99, 1234))
    stage = f"{ASSEMBLE},leader=u32le@8==99,column.time=u32le@12"
    write(tmp_path, replay(tmp_path, [leader, *traffic([0, 1])], stage), "a.h5")
    assert table(tmp_path / "a.h5")["time"].tolist() == [UNKNOWN, 1234]


def test_nexusformat_and_h5dump_find_the_frames(tmp_path):
    card = replay(tmp_path, traffic(range(3)), *STAGES)
    write(tmp_path, card, "a.h5")
    root = nxload(tmp_path / "a.h5")
    assert root.entry.nxclass == "NXentry" and root.entry.start_time <= root.entry.end_time
    assert np.array_equal(root.plottable_data.nxsignal.nxdata, images(range(3)))
    assert b"FILTER_ID 32008" in run("h5dump", "-pH", tmp_path / "a.h5")

    write(tmp_path, card, "b.h5", "--compress=gzip")
    run("h5dump", "-d", "/entry/data/data", "-b", "LE", "-o", "raw", "b.h5", cwd=tmp_path)
    assert (tmp_path / "raw").read_bytes() == images(range(3)).tobytes()


def test_without_a_type_a_frame_is_slots_of_bytes(tmp_path):
    write(tmp_path, replay(tmp_path, traffic([7]), ASSEMBLE), "a.h5")
    assert np.array_equal(table(tmp_path / "a.h5")["data"], image(7).view("u1").reshape(1, 4, -1))


@pytest.mark.parametrize("how", ["bitshuffle", "gzip", "none"])
def test_plain_records_of_any_length_are_kept(how, tmp_path):
    write(tmp_path, replay(tmp_path, DATAGRAMS), "a.h5", f"--compress={how}")
    got = table(tmp_path / "a.h5")
    assert [frame.tobytes() for frame in frames_of(got)] == [sent.payload for sent in DATAGRAMS]


def test_frames_of_varying_length_keep_their_type_and_holes(tmp_path):
    events = [np.arange(2 * n, dtype="<i2").reshape(n, 2) for n in (5, 70_000, 30)]
    sent = [
        struct.pack(">3I", key, at, event.nbytes) + event.tobytes()[at : at + 1000]
        for key, event in enumerate(events)
        for at in range(0, event.nbytes, 1000)
        if (key, at) != (1, 2000)
    ]
    stages = "assemble:key=u32be@0,at=u32be@4,bytes=u32be@8,skip=12", "array:type=i16le,shape=-1x2"
    write(tmp_path, replay(tmp_path, numbered(sent), *(f"--stage={own}" for own in stages)), "a.h5")
    got = table(tmp_path / "a.h5")
    events[1][500:750] = 0
    assert [frame.tolist() for frame in frames_of(got)] == [event.tolist() for event in events]
    assert (got["holes"].tolist(), got["missing"].tolist()) == ([[1, 2000, 3000]], [0, 1000, 0])


def test_a_channel_of_another_shape_has_a_group_of_its_own(tmp_path):
    sent = [own for n in range(3) for own in traffic(range(5 + n), run=0, port=PORT + n)]
    replay(tmp_path, sent)
    assemble = ASSEMBLE.removeprefix("--stage=")
    (tmp_path / "card.toml").write_text(
        "version = 1\n"
        + "".join(
            f"[[channel]]\nspec = 'pcap:run.pcap:{PORT + n}'\n"
            f"[[chain]]\nchannels = [{n}]\n"
            f"stages = ['{assemble}', 'array:type=u16le,shape={shape}']\n"
            for n, shape in enumerate(["32x64", "2048", "32x64"])
        )
    )
    card = under_card("--config=card.toml")
    write(tmp_path, card, "a.h5")
    first, second = table(tmp_path / "a.h5"), table(tmp_path / "a.h5", "data_2")
    assert np.array_equal(first["data"][first["channel"] == 0], images(range(5)))
    assert np.array_equal(first["data"][first["channel"] == 2], images(range(7)))
    assert np.array_equal(second["data"], images(range(6)).reshape(6, -1))
    refusal = write(tmp_path, card, "b.h5", "--stream=ipc://socket", status=1)
    assert "help: pick some with --channel" in refusal.stderr


def test_each_run_has_a_file_and_strays_a_group(tmp_path):
    first = [*range(100, 150), 9_000_000, *range(150, 400)]
    again = traffic(range(3), run=1, sender=("10.0.0.1", 5001))
    card = replay(tmp_path, [*traffic(first), *again, *traffic(range(2), run=2)], *STAGES)
    card.insert(2, "--allow-loss")
    (tmp_path / "run_7.h5").write_text("old")
    write(tmp_path, card, "run_{n}.h5")
    assert (tmp_path / "run_7.h5").read_text() == "old"
    runs = [table(tmp_path / f"run_{n}.h5") for n in (8, 9, 10)]
    for number, keys in enumerate([range(100, 400), range(3), range(2)]):
        assert np.array_equal(runs[number]["data"], images(keys, number))
    assert runs[1]["starts_run"].tolist() == [True, False, False]
    strays = table(tmp_path / "run_8.h5", "strays")
    assert strays["key"].tolist() == [9_000_000]
    assert np.array_equal(strays["data"], images([9_000_000]))


def test_sources_that_restart_together_share_the_next_file(tmp_path):
    senders = [(f"10.0.0.{n}", 5000) for n in (1, 2, 3)]
    sent = [own for n in range(3) for sender in senders for own in traffic(range(20), n, sender)]
    done = write(tmp_path, replay(tmp_path, sent, f"{ASSEMBLE},each=source", STAGES[1]), "a.h5")
    names = [line.partition(":")[0] for line in done.stdout.splitlines()]
    assert names == ["a.h5", "a_2.h5", "a_3.h5"]
    for number, got in enumerate(table(tmp_path / name) for name in names):
        assert len(got["key"]) == 60 and np.array_equal(got["data"], images(got["key"], number))


def test_files_of_n_frames_and_rows_for_gaps(tmp_path):
    keys = [0, 5, 10, 25, 30, 40]
    card = replay(tmp_path, traffic(keys), f"{ASSEMBLE},step=5", STAGES[1])
    write(tmp_path, card, "{n:02}.h5", "--frames=3", "--fill-gaps")
    names = sorted(tmp_path.glob("*.h5"))
    assert [name.name for name in names] == ["01.h5", "02.h5", "03.h5"]
    got = {key: np.concatenate([table(name)[key] for name in names]) for key in table(names[0])}
    came = np.isin(range(0, 45, 5), keys)
    assert got["key"].tolist() == list(range(0, 45, 5))
    assert np.array_equal(got["data"][came], images(keys)) and not got["data"][~came].any()
    assert np.array_equal(got["is_lost"], ~came) and np.array_equal(got["missing"], 4 * ~came)
    assert np.array_equal(got["present"].any(axis=1), came) and not got["missing_before"].any()
    received = 0
    for name in names:
        with h5py.File(name) as file:
            received += json.loads(file["entry/card/ledger"][()])["datagrams"]["received"]
    assert received == 4 * len(keys)


def test_a_gap_over_the_wrap_has_no_made_up_keys_and_a_huge_one_no_rows(tmp_path):
    keys = [2**20 - 2, 1, *range(100_002, 100_300)]
    card = replay(tmp_path, traffic(keys), f"{ASSEMBLE},wrap={2**20}", STAGES[1])
    assert "gets no rows" in write(tmp_path, card, "a.h5", "--fill-gaps").stderr
    got = table(tmp_path / "a.h5")
    assert got["key"].tolist() == [keys[0], UNKNOWN, UNKNOWN, *keys[1:]]
    assert got["missing_before"][:5].tolist() == [0, 0, 0, 0, 100_000]


def test_an_old_file_is_kept_and_a_refused_start_touches_nothing(tmp_path):
    card, old = replay(tmp_path, traffic([1]), *STAGES), tmp_path / "a.h5"
    old.write_text("old")
    for refused in (
        "--stream=nonsense://",
        "--stream=ipc://run.pcap",
        "--preview=a.h5",
        "--channel=9",
    ):
        assert "help: " in write(tmp_path, card, "a.h5", refused, status=1).stderr
        assert sorted(path.name for path in tmp_path.glob("[ar]*")) == ["a.h5", "run.pcap"]
    for name in "-", "/dev/null", "no/folder.h5":
        assert "help: " in write(tmp_path, card, name, status=1).stderr
    write(tmp_path, card, "a.h5")
    write(tmp_path, card, "a.h5", "--overwrite")
    assert [path.read_text() for path in tmp_path.glob("*~")] == ["old"]
    assert table(old)["key"].tolist() == [1]


def test_the_preview_is_the_last_frame_without_its_hot_pixel(tmp_path):
    ramp = np.tile(np.arange(-32, 32, dtype="<i2"), (32, 1))
    ramp[3, 3] = 30_000
    last = [Datagram(10_000, SENDER, PORT, payload) for payload in payloads(1, ramp)]
    stages = ASSEMBLE, "--stage=array:type=i16le,shape=32x64"
    write(tmp_path, replay(tmp_path, traffic([0]) + last, *stages), "a.h5", "--preview=a.png")
    expected = np.clip(np.round((ramp + 32.0) * 255 / 63), 0, 255)
    assert np.array_equal(Image.open(tmp_path / "a.png"), expected)


def test_the_simulated_detector_fits_its_recipe(tmp_path):
    run(CARD, "gen", "--format=jungfrau", "--count=3", "--out=run.pcapng", cwd=tmp_path)
    card = under_card(f"--config={DOC}/recipes/jungfrau.toml", "--channel=pcap:run.pcapng")
    write(tmp_path, card, "a.h5")
    got = table(tmp_path / "a.h5")
    assert got["data"].shape == (3, 1024, 1024) and got["key"].tolist() == [1, 2, 3]
    assert got["present"].all() and got["data"].min() > 0
