"""nanet-write while it runs: a reader beside it, signals, a kill, a full disk and a full ring."""

import json
import os
import resource
import signal
import time

import h5py
import numpy as np
import pytest
from conftest import free_address
from detector import (
    ASSEMBLE,
    STAGES,
    WRITER,
    Sender,
    images,
    on_a_small_disk,
    ready,
    replay,
    traffic,
    write,
)
from rig import CARD, attempt, run, until


def rows(path):
    with h5py.File(path, swmr=True) as file:
        return len(file["entry/data/arrival"])


def checked_keys(path):
    """The keys of a file that opens in the ordinary way, and whose frames are as they were sent."""
    with h5py.File(path) as file:
        table = file["entry/data"]
        keys = table["key"][: len(table["arrival"])]
        assert np.array_equal(table["data"][: len(keys)].ravel(), images(keys).ravel())
        return keys.tolist()


@pytest.fixture
def sender(start_live):
    return Sender(start_live(*STAGES).address)


def test_a_second_process_reads_each_frame_while_the_file_grows(sender, tmp_path):
    with ready(tmp_path, WRITER, "a.h5", "--memory=8M") as writer:
        with h5py.File(tmp_path / "a.h5", swmr=True) as file:
            arrival, data = file["entry/data/arrival"], file["entry/data/data"]
            # The last of these fills a chunk of `arrival` that was written in part before.
            for start, end in (0, 1), (1, 30), (30, 600):
                sender.send(range(start, end))
                until(lambda end=end: arrival.refresh() or len(arrival) == end)
                data.refresh()
                assert np.array_equal(data[start:], images(range(start, end)))
            assert abs(arrival[-1] / 1e9 - time.time()) < 60
            second = attempt(WRITER, "a.h5", cwd=tmp_path, status=1)
            assert "reading or writing it" in second.stderr
            writer.send_signal(signal.SIGTERM)
            assert writer.wait() == 0
        assert checked_keys(tmp_path / "a.h5") == list(range(600))


def test_records_of_varying_length_take_their_place_in_the_file_once(live, tmp_path):
    with ready(tmp_path, WRITER, "a.h5", "--memory=8M") as writer:
        sizes = set()
        for count in range(1, 5):
            live.send(bytes([count]) * count)
            until(lambda count=count: rows(tmp_path / "a.h5") == count)
            sizes.add((tmp_path / "a.h5").stat().st_size)
        writer.send_signal(signal.SIGINT)
        assert writer.wait() == 0 and max(sizes) - min(sizes) < 64 << 10
    with h5py.File(tmp_path / "a.h5") as file:
        assert file["entry/data/data"][:].tolist() == [1, 2, 2, 3, 3, 3, 4, 4, 4, 4]


def test_a_kill_under_traffic_costs_nothing_that_was_flushed(sender, tmp_path):
    with ready(tmp_path, WRITER, "a.h5", "--memory=8M") as writer:
        sender.send(range(300))
        until(lambda: rows(tmp_path / "a.h5") == 300)
        sender.send(range(300, 400))
        writer.kill()
    assert rows(tmp_path / "a.h5") >= 300
    run("h5clear", "-s", "--increment", tmp_path / "a.h5")
    keys = checked_keys(tmp_path / "a.h5")
    assert len(keys) >= 300 and keys == list(range(len(keys)))


def test_ctrl_c_keeps_the_frame_that_the_card_still_holds(tmp_path):
    address = free_address()
    card = CARD, "run", "--device=device", "--channel=udp:{}:{}".format(*address)
    stages = f"{ASSEMBLE},hold=100s", STAGES[1]
    with ready(tmp_path, *card, *stages, "--", WRITER, "a.h5", "--memory=8M") as process:
        sender = Sender(address)
        sender.send(range(5))
        sender.send([5], slots=1)
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait() == 0, (tmp_path / "log").read_text()
    with h5py.File(tmp_path / "a.h5") as file:
        assert file["entry/data/missing"][:].tolist() == [0, 0, 0, 0, 0, 3]
        assert json.loads(file["entry/card/ledger"][()])["datagrams"]["received"] == 21


def test_the_death_of_the_card_leaves_a_closed_file(start_live, tmp_path):
    card = start_live(*STAGES)
    with ready(tmp_path, WRITER, "a.h5", "--memory=8M") as writer:
        Sender(card.address).send(range(5))
        until(lambda: rows(tmp_path / "a.h5") == 5)
        card.process.kill()
        assert writer.wait() == 1
    assert checked_keys(tmp_path / "a.h5") == list(range(5))


def test_the_channels_of_two_poll_threads_share_a_file(start_card, tmp_path):
    addresses = free_address(), free_address()
    stages = [stage.removeprefix("--stage=") for stage in STAGES]
    (tmp_path / "card.toml").write_text(
        "version = 1\n"
        + "".join(
            f"[[channel]]\nspec = 'udp:{host}:{port}'\nthread = {n}\n"
            f"[[chain]]\nchannels = [{n}]\nstages = {stages}\n"
            for n, (host, port) in enumerate(addresses)
        )
    )
    start_card(f"--config={tmp_path}/card.toml", "--poll=block")
    with ready(tmp_path, WRITER, "a.h5", "--memory=8M", "--idle-exit=2s") as writer:
        senders = [Sender(address) for address in addresses]
        for key in range(50):
            senders[0].send([key])
            senders[1].send([1000 + key])
        assert writer.wait() == 0
    assert sorted(checked_keys(tmp_path / "a.h5")) == [*range(50), *range(1000, 1050)]


@pytest.mark.parametrize("options", [[], ["--idle-exit=100ms"]])
def test_it_does_not_leave_while_a_stage_holds_a_frame(options, sender, tmp_path):
    with ready(tmp_path, WRITER, "a.h5", "--memory=8M", *options) as writer:
        sender.send(range(5))
        sender.send([5], slots=1)
        if not options:
            writer.send_signal(signal.SIGINT)
        assert writer.wait() == 0
    with h5py.File(tmp_path / "a.h5") as file:
        assert file["entry/data/missing"][:].tolist() == [0] * 5 + [3]


def test_a_full_ring_fails_the_run_and_its_frames_get_their_rows(sender, tmp_path):
    with ready(tmp_path, WRITER, "a.h5", "--memory=512k", "--fill-gaps") as writer:
        writer.send_signal(signal.SIGSTOP)
        sender.send(range(200))
        until(lambda: json.loads(run(CARD, "stats", "--json"))["records"]["emitted"] == 200)
        writer.send_signal(signal.SIGCONT)
        until(lambda: rows(tmp_path / "a.h5") > 0)
        sender.send([200])
        until(lambda: rows(tmp_path / "a.h5") == 201)
        writer.send_signal(signal.SIGINT)
        assert writer.wait() == 3
    with h5py.File(tmp_path / "a.h5") as file:
        table, is_lost = file["entry/data"], file["entry/data/is_lost"][:]
        assert f"error: {is_lost.sum()} frames found no room" in (tmp_path / "log").read_text()
        assert table["key"][:].tolist() == list(range(201))
        assert np.array_equal(table["data"][:][~is_lost], images(np.flatnonzero(~is_lost)))


@pytest.mark.parametrize("how", ["bitshuffle", "none"])
def test_a_full_disk_fails_the_run_and_leaves_a_closed_file(how, tmp_path):
    card = on_a_small_disk(tmp_path, replay(tmp_path, traffic(range(3000)), *STAGES))
    done = write(tmp_path, card, "disk/a.h5", f"--compress={how}", status=1)
    assert "error: cannot write disk/a.h5: No space left on device" in done.stderr
    keys = checked_keys(tmp_path / "a.h5")
    assert keys == list(range(len(keys))) and f"a.h5: {len(keys)} frames" in done.stdout
    assert (tmp_path / "a.h5").stat().st_size > 4 << 20


def test_a_write_that_fails_inside_the_library_leaves_the_file_as_a_kill_does(sender, tmp_path):
    with ready(tmp_path, WRITER, "a.h5", "--memory=8M") as writer:
        sender.send(range(20))
        until(lambda: rows(tmp_path / "a.h5") == 20)
        limit = (tmp_path / "a.h5").stat().st_size + 20_000
        resource.prlimit(writer.pid, resource.RLIMIT_FSIZE, (limit, limit))
        sender.send(range(20, 100))
        assert writer.wait() == 1
    assert "h5clear -s --increment a.h5" in (tmp_path / "log").read_text()
    run("h5clear", "-s", "--increment", tmp_path / "a.h5")
    assert checked_keys(tmp_path / "a.h5")[:20] == list(range(20))
