"""GPU CLOPs from Python, on the stand-in for the driver: their order, and every failure."""

import faulthandler
import gc
import os
import select
import sys
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import cuda
import numpy as np
import pytest
from rig import DATAGRAMS, WAIT_TIMEOUT, take, until

import clop

# How long something that must not happen is waited for.
QUIET_PERIOD = 0.05
GpuRing = clop.Ring[clop.GpuBuffer]


@pytest.fixture(autouse=True)
def nothing_leaks(request):
    gc.collect()
    before = cuda.resources()
    yield
    cuda.fail("", 0)
    gc.collect()
    # A faulted context frees nothing.
    assert cuda.resources() == before or request.function is test_a_kernel_faults


def one_record_each(buffers: int = 2, **options: Any) -> GpuRing:
    return clop.Device().register_gpu(buffers, 64, max_records=1, **options)


def expect_nothing(ring: GpuRing) -> None:
    with pytest.raises(TimeoutError):
        ring.wait(QUIET_PERIOD)


@pytest.mark.parametrize(
    "allocate",
    [
        lambda: None,
        lambda: cuda.Array(4, 2, 1024, strides=(8192, 4096, 4)),
        lambda: (cuda.Array(2048) for _ in range(4)),
    ],
    ids=["the library's", "rows", "pieces"],
)
def test_every_record_and_row_arrives(replay, allocate):
    received = []
    with clop.Device().register_gpu(4, 8192, memory=allocate()) as ring:
        for buffer in ring:
            assert not hasattr(buffer, "data")
            data, table = cuda.read(buffer), cuda.read(buffer.gpu_side_table)
            assert table.tobytes() == buffer.side_table.tobytes()
            received += [data[at : at + length].tobytes() for at, length in table[:, :2]]
    assert received == [sent.payload for sent in DATAGRAMS]


def test_host_and_gpu_rings_side_by_side(replay):
    device = clop.Device()
    rings = [device.register(4, 8192, channels=[0]), device.register_gpu(4, 8192, channels=[1])]
    received = [b"", b""]
    while found := clop.wait_any(rings, WAIT_TIMEOUT):
        position, buffer = found
        with buffer:
            received[position] += (cuda.read(buffer) if position else buffer.data).tobytes()
    assert received == [b"".join(sent.payload for sent in DATAGRAMS[n::2]) for n in (0, 1)]


def test_the_event_waits_for_the_copy(live):
    with one_record_each() as ring:
        with cuda.held_copies():
            live.send(b"late")
            cuda.until_waiting(1)
            assert not select.select([ring], [], [], QUIET_PERIOD)[0]
            expect_nothing(ring)
        assert select.select([ring], [], [], WAIT_TIMEOUT)[0]
        assert cuda.read(ring.wait(0)).tobytes() == b"late"


@pytest.mark.parametrize("way", ["argument", "ring's stream", "forgotten", "protocol"])
def test_a_buffer_is_spared_until_its_stream_has_caught_up(live, way):
    stream = cuda.Stream()
    with one_record_each(1, stream=stream if way in ("ring's stream", "forgotten") else 2) as ring:
        live.send(b"old")
        buffer = take(ring)
        view = SimpleNamespace(__cuda_array_interface__=buffer.__cuda_array_interface__)
        with cuda.held_stream(stream.ptr):
            if way == "argument":
                buffer.release(SimpleNamespace(cuda_stream=stream.ptr))
            elif way == "protocol":
                buffer.release(SimpleNamespace(__cuda_stream__=lambda: (0, stream.ptr)))
            elif way == "ring's stream":
                buffer.release()
            del buffer
            live.send(b"new")
            cuda.until_waiting(1)
            expect_nothing(ring)
            assert cuda.read(view).tobytes() == b"old"
        assert cuda.read(take(ring)).tobytes() == b"new"


def test_a_loop_releases_after_the_default_stream(live):
    with one_record_each() as ring:
        buffers = iter(ring)
        with cuda.held_stream(0):
            for payload in (b"first", b"second"):
                live.send(payload)
                next(buffers)
            live.send(b"third")
            cuda.until_waiting(1)
            expect_nothing(ring)
        assert cuda.read(next(buffers)).tobytes() == b"third"


def pretend(monkeypatch: pytest.MonkeyPatch, library: str, stream: cuda.Stream) -> None:
    """Makes `stream` the current one of a stand-in for PyTorch or CuPy."""
    torch = SimpleNamespace(
        is_initialized=lambda: True,
        current_stream=lambda gpu: SimpleNamespace(cuda_stream=stream.ptr),
    )
    cupy = SimpleNamespace(get_current_stream=lambda gpu: stream)
    module = SimpleNamespace(cuda=torch if library == "torch" else cupy)
    monkeypatch.setitem(sys.modules, library, module)


@pytest.mark.parametrize("way", ["dlpack", "column", "torch", "cupy", "record_stream"])
@pytest.mark.parametrize("slow", [0, 1])
def test_a_loop_spares_a_buffer_for_every_stream_that_took_it(live, way, slow):
    streams = [cuda.Stream(), cuda.Stream()]
    with one_record_each() as ring, ExitStack() as holding:
        holding.enter_context(cuda.held_stream(streams[slow].ptr))
        buffers = iter(ring)
        live.send(b"old")
        buffer = next(buffers)
        view = SimpleNamespace(__cuda_array_interface__=buffer.__cuda_array_interface__)
        for stream in streams:
            if way in ("dlpack", "column"):
                cuda.from_dlpack(buffer if way == "dlpack" else buffer.gpu_lengths, stream.ptr)
            elif way == "record_stream":
                buffer.record_stream(stream)
            else:
                with pytest.MonkeyPatch.context() as patch:
                    pretend(patch, way, stream)
                    cuda.read(buffer)
        live.send(b"next")
        next(buffers)
        live.send(b"new")
        until(lambda: cuda.driver.cuda_double_waiters() or cuda.read(view)[0] != ord("o"))
        expect_nothing(ring)
        assert cuda.read(view).tobytes() == b"old"
        holding.close()
        assert cuda.read(take(ring)).tobytes() == b"new"


def test_dlpack_and_the_array_interface_describe_the_same_memory(live):
    with clop.Device().register_gpu(1, 64, gpu=1, max_records=2, timeout=None) as ring:
        live.send(b"abc")
        live.send(b"defgh")
        buffer = take(ring)
        table = buffer.gpu_side_table.__cuda_array_interface__["data"][0]
        assert cuda.read(buffer.gpu_side_table)[:, :2].tolist() == [[0, 3], [3, 5]]
        for array, *expected in [
            (buffer, buffer.event.address, (8,), (1,), "|u1"),
            (buffer.gpu_side_table, table, (2, 10), (40, 4), "<u4"),
            (buffer.gpu_offsets, table, (2,), (40,), "<i4"),
            (buffer.gpu_lengths, table + 4, (2,), (40,), "<i4"),
        ]:
            interface = SimpleNamespace(__array_interface__=array.__cuda_array_interface__)
            for seen in cuda.from_dlpack(array), np.asarray(interface):
                found = [seen.ctypes.data, seen.shape, seen.strides, seen.dtype.str]
                del seen  # A failure must not print it.
                assert found == expected
            assert array.__dlpack_device__() == (2, 1)
        for options in {"copy": True}, {"dl_device": (1, 0)}:
            with pytest.raises(BufferError):
                buffer.__dlpack__(**options)


@pytest.mark.parametrize(
    "derive",
    [lambda buffer: buffer.gpu_side_table, lambda buffer: buffer.__dlpack__(), cuda.from_dlpack],
    ids=["side table", "capsule", "tensor"],
)
def test_an_array_keeps_its_buffer_held(live, derive):
    with one_record_each(1) as ring:
        live.send(b"old")
        kept = [derive(take(ring))]
        live.send(b"lost")
        until(lambda: ring.totals().lost + ring.totals().records == 2)
        assert ring.totals().lost == 1
        kept.clear()
        live.send(b"new")
        assert cuda.read(take(ring)).tobytes() == b"new"


@pytest.mark.parametrize("last", ["ring", "buffer"])
def test_other_threads_run_while_a_drop_waits_for_the_gpu(live, last):
    stream, owners = cuda.Stream(), {"ring": one_record_each()}
    live.send(b"in use")
    owners["buffer"] = take(owners["ring"])
    with ThreadPoolExecutor() as pool, cuda.held_stream(stream.ptr):
        owners["buffer"].release(stream)
        owners = {last: owners[last]}
        # A drop that kept the GIL would also keep pytest's own timeout from running.
        faulthandler.dump_traceback_later(WAIT_TIMEOUT, exit=True, file=sys.__stderr__)
        dropping = pool.submit(owners.clear)
        cuda.until_waiting(1)
        faulthandler.cancel_dump_traceback_later()
        assert not dropping.done()


def test_a_rings_whole_life_leaves_a_graph_capture_alone(live):
    capturing = cuda.Stream()
    with cuda.graph_capture(capturing.ptr), one_record_each(1) as ring:
        for payload in b"first", b"second":
            live.send(payload)
            take(ring).release()


def test_the_double_spoils_a_capture_as_the_driver_would():
    capturing = cuda.Stream()
    with (
        pytest.raises(AssertionError, match="spoilt"),
        cuda.graph_capture(capturing.ptr),
        ThreadPoolExecutor() as pool,
    ):
        assert pool.submit(cuda.call, "cuStreamSynchronize", None).exception()


def test_a_release_after_a_capturing_stream_is_refused_and_spoils_nothing(live):
    capturing = cuda.Stream()
    with one_record_each(1) as ring, cuda.graph_capture(capturing.ptr):
        live.send(b"old")
        with pytest.raises(clop.GpuError, match="is capturing a graph"):
            take(ring).release(capturing)
        live.send(b"new")
        with pytest.raises(clop.GpuError, match="release buffer 0"):
            take(ring)


@pytest.mark.parametrize(("spin", "sleeps"), [(0, True), (0.001, True), (None, False)])
def test_the_copy_thread_spins_as_the_ring_does(live, spin, sleeps):
    def is_asleep() -> bool:
        stats = [path.read_text() for path in Path("/proc/self/task").glob("*/stat")]
        return any("(clop-copy) S" in stat for stat in stats)

    with one_record_each(spin=spin) as ring:
        live.send(b"x")
        take(ring).release()
        if sleeps:
            until(is_asleep)
        else:
            until(lambda: not is_asleep())
            time.sleep(QUIET_PERIOD)
            assert not is_asleep()
        live.process.kill()
        with pytest.raises(clop.CardGoneError):
            take(ring)


def test_deregistering_waits_for_the_copy_in_flight(live):
    memory = cuda.Array(2, 16)
    ring = one_record_each(memory=memory)
    live.send(b"kept")
    kept = take(ring)  # So that freeing the memory, which also waits, is no part of closing.
    with ThreadPoolExecutor() as pool, cuda.held_copies():
        live.send(b"last")
        cuda.until_waiting(1)
        closing = pool.submit(ring.close)
        until(lambda: not clop.Device().stats()["clops"])
        assert not cuda.finishes(closing, QUIET_PERIOD)
    assert cuda.read(memory)[1].tobytes().startswith(b"last")
    assert cuda.read(kept).tobytes() == b"kept"


def test_registering_waits_for_work_on_own_memory(live):
    stream = cuda.Stream()
    memory = cuda.Array(2, 16, stream=stream.ptr)
    with ThreadPoolExecutor() as pool, one_record_each() as other, cuda.held_stream(stream.ptr):
        live.send(b"work for the stream")
        take(other).release(stream)
        registering = pool.submit(one_record_each, memory=memory)
        cuda.until_waiting(1)
        assert not registering.done()
    registering.result().close()


def test_memory_is_freed_only_after_the_last_stream(live):
    stream, ring = cuda.Stream(), one_record_each()
    with ThreadPoolExecutor() as pool, cuda.held_stream(stream.ptr):
        live.send(b"in use")
        take(ring).release(stream)
        closing = pool.submit(ring.close)
        until(lambda: cuda.driver.cuda_double_waiters() or closing.done())
        assert not cuda.finishes(closing, QUIET_PERIOD)


def test_an_array_keeps_its_memory(live):
    memory = cuda.Array(2, 16)
    alive = weakref.ref(memory)
    with one_record_each(memory=memory) as ring:
        del memory
        live.send(b"12345")
        with take(ring) as buffer:
            table = buffer.gpu_side_table
        with pytest.raises(ValueError, match="released"):
            cuda.read(buffer)
    del buffer
    assert alive() is not None
    assert cuda.read(table)[0, 1] == 5
    del table
    clop.now()  # Entering the library lets it give up its references.
    assert alive() is None


@pytest.mark.parametrize("ended", [False, True])
def test_a_forked_child_leaves_the_driver_alone(live, ended):
    with one_record_each() as ring:
        live.send(b"kept")
        buffer = take(ring)
        if ended:  # With the library's thread gone, the child holds the last reference.
            live.process.terminate()
            assert ring.wait(WAIT_TIMEOUT) is None
            until(lambda: select.select([ring], [], [], 0)[0])
        if (child := os.fork()) == 0:
            del buffer
            ring.close()
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
        assert cuda.read(buffer).tobytes() == b"kept"


def test_a_dead_card_is_not_blamed_on_the_gpu(live):
    with one_record_each() as ring:
        live.send(b"kept")
        buffer = take(ring)
        live.process.kill()
        with pytest.raises(clop.CardGoneError):
            take(ring)
    assert cuda.read(buffer).tobytes() == b"kept"


@pytest.mark.parametrize(
    ("symbol", "skip", "error"),
    [
        ("cuInit", 0, clop.NoGpuError),
        ("cuDeviceGetCount", 0, clop.NoGpuError),
        ("cuDeviceGet", 0, clop.NoGpuError),
        ("cuDevicePrimaryCtxRetain", 0, clop.NoGpuError),
        *[("cuCtxPushCurrent_v2", skip, clop.GpuError) for skip in range(4)],
        ("cuPointerGetAttributes", 1, clop.GpuError),
        ("cuMemAlloc_v2", 0, clop.GpuError),
        ("cuStreamCreate", 0, clop.GpuError),
        ("cuEventCreate", 1, clop.GpuError),
        ("cuCtxSynchronize", 0, clop.GpuError),
        ("cuMemHostRegister_v2", 0, clop.GpuError),
    ],
)
def test_a_failed_registration_leaves_nothing(live, symbol, skip, error):
    device, memory = clop.Device(), cuda.Array(2, 16)
    cuda.fail(symbol, cuda.OUT_OF_MEMORY, skip)
    with pytest.raises(
        error, match=f"{symbol.removesuffix('_v2')} answered .*OUT_OF_MEMORY.*\nhelp"
    ):
        device.register_gpu(2, 64, memory=memory)
    assert not device.stats()["clops"]
    device.register_gpu(2, 64, memory=memory).close()


@pytest.mark.parametrize(
    ("symbol", "skip"),
    [
        ("cuCtxPushCurrent_v2", 1),
        ("cuThreadExchangeStreamCaptureMode", 2),
        ("cuEventSynchronize", 1),
        ("cuMemcpyHtoDAsync_v2", 2),
        ("cuMemcpyHtoDAsync_v2", 3),
        ("cuStreamSynchronize", 1),
    ],
)
def test_a_failed_copy_ends_the_ring_after_the_good_ones(live, symbol, skip):
    with one_record_each(4) as ring:
        cuda.fail(symbol, cuda.ILLEGAL_ADDRESS, skip)
        for payload in (b"good", b"bad", b"never"):
            live.send(payload)
        good = take(ring)
        for _ in range(2):
            with pytest.raises(clop.GpuError, match=r"copy buffer 1 to GPU 0: .*ILLEGAL_ADDRESS"):
                take(ring)
        assert select.select([ring], [], [], WAIT_TIMEOUT)[0]
        assert cuda.read(good).tobytes() == b"good"


def test_a_kernel_faults(live):
    with one_record_each() as ring:
        cuda.fail("*", cuda.ILLEGAL_ADDRESS)
        live.send(b"never")
        with pytest.raises(clop.GpuError, match="help: a kernel of this process has failed"):
            take(ring)
    del ring
    gc.collect()
    cuda.fail("", 0)
    # Its shared ring is still page-locked, so this one must not be mapped in the same place.
    one_record_each().close()


def test_a_failed_release_overwrites_nothing(live):
    memory = cuda.Array(1, 16)
    with one_record_each(1, memory=memory) as ring:
        live.send(b"old")
        with pytest.raises(clop.GpuError, match=r"release buffer 0 .*INVALID_HANDLE"):
            take(ring).release(0xBAD0)
        live.send(b"new")
        with pytest.raises(clop.GpuError, match="release buffer 0"):
            take(ring)
    assert cuda.read(memory).tobytes().startswith(b"old")


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        (lambda: {"gpu": 2}, clop.NoGpuError, "this process sees 2"),
        (lambda: {"gpu": -1}, ValueError, "gpu cannot be"),
        (lambda: {"stream": "default"}, TypeError, "stream cannot be"),
        (lambda: {"align": 3}, clop.RefusedError, "power of two"),
        (lambda: {"channels": [9]}, clop.RefusedError, "channel"),
        (lambda: {"memory": np.zeros((2, 64))}, TypeError, "__cuda_array_interface__"),
        (lambda: {"memory": cuda.Array(32)}, ValueError, "a row to each"),
        (lambda: {"memory": cuda.Array(3, 16)}, clop.RefusedError, "one for each"),
        (lambda: {"memory": cuda.Array(2, 15)}, clop.RefusedError, "only 60 bytes"),
        (lambda: {"memory": [cuda.Array(16)] * 2}, clop.RefusedError, "overlap"),
        (lambda: {"memory": cuda.Array(2, 16, gpu=1)}, clop.RefusedError, "is on GPU 1"),
        (lambda: {"memory": cuda.Array(2, 16, strides=(4, 8))}, ValueError, "strided"),
        (lambda: {"memory": cuda.Array(2, 16, data=(8, True))}, ValueError, "read-only"),
        (lambda: {"memory": cuda.Array(2, 16, data=(8, False))}, clop.RefusedError, "not in dev"),
    ],
)
def test_misuse(live, options, error, words):
    with pytest.raises(error, match=words):
        one_record_each(**options())


def test_the_second_gpu(live):
    with one_record_each(gpu=1, memory=cuda.Array(2, 16, gpu=1)) as ring:
        live.send(b"there")
        assert cuda.read(take(ring)).tobytes() == b"there"
