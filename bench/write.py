"""Times nanet-write beside the ways to pack and store frames from Python. See scripts/bench-write.

Every contender starts with the same frames in memory. For nanet-write that is a full ring: it is
stopped while a replay fills that, and timed from when it goes on until it has closed its file.
"""

import argparse
import os
import signal
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

# Before the two libraries load, as both would otherwise share a frame among all cores.
os.environ["OMP_NUM_THREADS"] = "1"

import bitshuffle
import h5py
import hdf5plugin
import numpy as np

RECIPE = Path(__file__).parents[1] / "recipes/jungfrau.toml"
PACKING = "bitshuffle.compress_lz4, with no file"
PLUGIN = "h5py with hdf5plugin"
USER_TIME = "nanet-write, 1 worker, by its user time alone"


def user_seconds(pid: int) -> float:
    ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11]
    return int(ticks) / os.sysconf("SC_CLK_TCK")


def nanet_write(binaries: Path, frames: int, *options: str) -> tuple[float, float]:
    """The seconds that it takes to store a full ring, by the clock and in user time."""
    card, pipe = binaries / "nanet-emu", subprocess.PIPE
    run = "run", f"--config={RECIPE}", "--channel=pcap:run.pcapng", "--wait-clients=2", "-qq"
    write = binaries / "nanet-write", "out", f"--memory={3 * frames}M", *options
    with subprocess.Popen([card, *run], stdout=subprocess.DEVNULL) as replay:
        while not Path("device").exists():
            assert replay.poll() is None, "the card did not start"
            time.sleep(0.01)
        with subprocess.Popen(write, stdout=pipe, stderr=pipe, text=True) as writer:
            assert writer.stdout and writer.stderr and "ready" in writer.stderr.readline()
            time.sleep(0.2)
            writer.send_signal(signal.SIGSTOP)
            # This second client starts the replay, and leaves when that has ended.
            subprocess.run([card, "recv", "--tap"], stdout=subprocess.DEVNULL, check=True)
            start, used = time.perf_counter(), user_seconds(writer.pid)
            writer.send_signal(signal.SIGCONT)
            assert f"{frames} frames" in writer.stdout.readline()
            return time.perf_counter() - start, user_seconds(writer.pid) - used


def with_h5py(frames: np.ndarray, is_direct: bool) -> None:
    with h5py.File("out", "w") as file:
        options = {"chunks": (1, *frames.shape[1:]), **hdf5plugin.Bitshuffle()}
        data = file.create_dataset("data", frames.shape, frames.dtype, **options)
        for row, frame in enumerate(frames):
            if is_direct:
                header = frame.nbytes.to_bytes(8, "big") + (8192).to_bytes(4, "big")
                chunk = header + bitshuffle.compress_lz4(frame).data
                data.id.write_direct_chunk((row, 0, 0), chunk)
            else:
                data[row] = frame


def pack_only(frames: np.ndarray) -> None:
    for frame in frames:
        bitshuffle.compress_lz4(frame)


def write_only(chunk: bytes, count: int) -> None:
    with open("out", "wb", buffering=0) as file:
        for _ in range(count):
            file.write(chunk)


def compare(binaries: Path, count: int, rounds: int) -> None:
    generate = "gen", "--format=jungfrau", f"--count={count}", "--out=run.pcapng"
    subprocess.run([binaries / "nanet-emu", *generate], check=True, stdout=subprocess.DEVNULL)
    nanet_write(binaries, count)
    with h5py.File("out") as file:
        frames, stored = file["entry/data/data"][:], file["entry/data/data"].id
        ours, chunk = stored.get_storage_size(), stored.read_direct_chunk((0, 0, 0))[1]
    theirs = sum(bitshuffle.compress_lz4(frame).size for frame in frames)

    peers: dict[str, Callable[[], None]] = {
        PLUGIN: lambda: with_h5py(frames, is_direct=False),
        "h5py, with bitshuffle's chunks written directly": lambda: with_h5py(frames, True),
        PACKING: lambda: pack_only(frames),
        "write(2) of the packed bytes, with no packing": lambda: write_only(chunk, count),
    }
    seconds: dict[str, list[float]] = {}
    for _ in range(rounds):
        for name, work in peers.items():
            Path("out").unlink(missing_ok=True)
            start = time.perf_counter()
            work()
            seconds.setdefault(name, []).append(time.perf_counter() - start)
        for workers in sorted({1, min(8, len(os.sched_getaffinity(0)))}):
            Path("out").unlink()
            clock, user = nanet_write(binaries, count, f"--workers={workers}")
            name = f"nanet-write, {workers} worker{'s' * (workers > 1)}"
            seconds.setdefault(name, []).append(clock)
            if workers == 1:
                seconds.setdefault(USER_TIME, []).append(user)

    print(
        f"{count} frames of 2 MiB; medians of {rounds} rounds; ratios are taken within each round"
    )
    print(
        f"packed to {ours / frames.nbytes:.1%}, and by bitshuffle to {theirs / frames.nbytes:.1%}"
    )
    print("\n| | GB/s | To h5py with hdf5plugin | To bitshuffle |\n|---|--:|--:|--:|")
    for name, times in seconds.items():
        ratios = (statistics.median(np.divide(seconds[peer], times)) for peer in (PLUGIN, PACKING))
        rate = frames.nbytes / statistics.median(times) / 1e9
        print(f"| {name} | {rate:.2f} | {' | '.join(f'{ratio:.2f}' for ratio in ratios)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binaries", type=Path, help="the folder of nanet-emu and nanet-write")
    parser.add_argument("--folder", help="where to write [default: the temporary folder]")
    parser.add_argument("--frames", type=int, default=256)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    binaries = arguments.binaries.resolve()
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        os.chdir(folder)
        os.environ["NANET_DEVICE"] = "device"
        compare(binaries, arguments.frames, arguments.rounds)


if __name__ == "__main__":
    main()
