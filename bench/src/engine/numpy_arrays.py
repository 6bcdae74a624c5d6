"""NumPy's ways to do the work of `array`, into memory that they have used before, and of `hits`.

Each line of input names the work, rows, columns and seconds. The answer is the mean time of the
fastest way, in microseconds.
"""

import sys
import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

Ways = Iterator[Callable[[], object]]


def swap(rows: int, columns: int) -> Ways:
    sent = np.ones((rows, columns), ">u2")
    yield partial(np.copyto, np.ones((rows, columns), np.uint16), sent)
    yield partial(sent.byteswap, inplace=True)


def unpack(rows: int, columns: int) -> Ways:
    """Three bytes hold two samples of 12 bits."""
    pairs = rows * columns // 2
    sent, out = np.ones(3 * pairs + 1, np.uint8), np.ones(2 * pairs, np.uint16)

    def by_samples() -> None:
        np.bitwise_and(np.ndarray(pairs, "<u2", sent, 0, (3,)), 0xFFF, out=out[::2])
        np.right_shift(np.ndarray(pairs, "<u2", sent, 1, (3,)), 4, out=out[1::2])

    def by_pairs(block: int, spare: np.ndarray) -> None:
        words, wide = np.ndarray(pairs, "<u4", sent, 0, (3,)), out.view(np.uint32)
        for at in range(0, pairs, block):
            own = wide[at : at + block]
            np.copyto(own, words[at : at + block])
            np.left_shift(own, 4, out=spare)
            spare &= 0xFFF0000
            own &= 0xFFF
            own |= spare

    yield by_samples
    for block in pairs, pairs // 8:
        yield partial(by_pairs, block, np.ones(block, np.uint32))


def turn(rows: int, columns: int) -> Ways:
    sent, out = np.ones((rows, columns), np.uint16), np.ones((columns, rows), np.uint16)

    def by_bands(band: int) -> None:
        for at in range(0, rows, band):
            out[:, at : at + band] = sent[at : at + band].T

    for band in 8, 16, 32, 128, rows:
        yield partial(by_bands, band)


def slice_of(boards: int, each: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The hits of a millisecond, gathered by board, with their times and sources as columns."""
    random = np.random.default_rng(1)
    times = np.sort(random.integers(10**6, size=(boards, each), dtype=np.uint64))
    times = random.permuted(times.reshape(-1, 100), axis=1).ravel()
    return np.zeros(len(times), "V12"), times, np.arange(boards, dtype=np.uint16).repeat(each)


def argsort(boards: int, each: int) -> Ways:
    columns = slice_of(boards, each)

    def in_order(stable: bool) -> object:
        order = np.argsort(columns[1], kind="stable" if stable else "quicksort")
        return [column.take(order) for column in columns]

    yield from (partial(in_order, stable) for stable in (False, True))


def sort_packed(boards: int, each: int) -> Ways:
    """With each hit's index in the low bits of its time, NumPy sorts with vector instructions."""
    hits, times, sources = slice_of(boards, each)
    indices = np.arange(len(times), dtype=np.uint64)

    def in_order() -> object:
        keys = times << 22 | indices
        keys.sort()
        order = (keys & 2**22 - 1).view(np.int64)
        return hits.take(order), keys >> 22, sources.take(order)

    yield in_order


def mean_time(way: Callable[[], object], seconds: float) -> float:
    way()
    start, count = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < seconds or count == 0:
        way()
        count += 1
    return elapsed / count


print("ready", flush=True)
for line in sys.stdin:
    work, rows, columns, seconds = line.split()
    works = {own.__name__: own for own in (swap, unpack, turn, argsort, sort_packed)}
    ways = works[work](int(rows), int(columns))
    print("best", 1e6 * min(mean_time(way, float(seconds)) for way in ways), flush=True)
