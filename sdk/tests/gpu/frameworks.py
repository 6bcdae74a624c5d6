"""GPU CLOPs with the real CuPy or PyTorch: `frameworks.py cupy|torch`, on a loopback card."""

import socket
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import clop

WAIT_TIMEOUT = 30
SIZE = 64
# GPU clock cycles: some 20 ms, which is far longer than a lap of the ring takes.
DELAY = 30_000_000


class Torch:
    def __init__(self) -> None:
        import torch

        self.torch, self.stream = torch, torch.cuda.Stream()
        self.takers = [torch.from_dlpack, lambda array: torch.as_tensor(array, device="cuda")]

    def on_side_stream(self) -> Any:
        return self.torch.cuda.stream(self.stream)

    def copy_slowly(self, array: Any) -> Any:
        self.torch.cuda._sleep(DELAY)
        return array.clone()

    def to_list(self, array: Any) -> Any:
        self.torch.cuda.synchronize()
        return array.tolist()

    def zeros(self, rows: int) -> Any:
        return self.torch.zeros((rows, SIZE), dtype=self.torch.uint8, device="cuda")

    @contextmanager
    def capture(self, array: Any) -> Iterator[None]:
        array += 1  # Loads the kernel, which must not happen during the capture.
        with self.torch.cuda.graph(self.torch.cuda.CUDAGraph()):
            array += 1
            yield


class CuPy:
    def __init__(self) -> None:
        import cupy

        self.cupy, self.stream = cupy, cupy.cuda.Stream(non_blocking=True)
        self.takers = [cupy.from_dlpack, cupy.asarray]
        body = f"for (long long end = clock64() + {DELAY}; clock64() < end;);"
        self.delay = cupy.RawKernel(f'extern "C" __global__ void delay() {{ {body} }}', "delay")

    def on_side_stream(self) -> Any:
        return self.stream

    def copy_slowly(self, array: Any) -> Any:
        self.delay((1,), (1,), ())
        return array.copy()

    def to_list(self, array: Any) -> Any:
        self.cupy.cuda.Device().synchronize()
        return array.tolist()

    def zeros(self, rows: int) -> Any:
        return self.cupy.zeros((rows, SIZE), self.cupy.uint8)

    @contextmanager
    def capture(self, array: Any) -> Iterator[None]:
        array += 1  # Compiles the kernel, which must not happen during the capture.
        with self.stream:
            self.stream.begin_capture(self.cupy.cuda.runtime.streamCaptureModeGlobal)
            try:
                array += 1
                yield
            finally:
                self.stream.end_capture()


def send(payload: bytes) -> None:
    port = int(clop.Device().stats()["channels"][0]["spec"].rpartition(":")[2])
    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        sender.sendto(payload, ("127.0.0.1", port))


def take(ring: "clop.Ring[clop.GpuBuffer]") -> clop.GpuBuffer:
    buffer = ring.wait(WAIT_TIMEOUT)
    assert buffer is not None
    return buffer


def records_and_columns_arrive(library: Any) -> None:
    with clop.Device().register_gpu(2, SIZE, max_records=2, timeout=None) as ring:
        send(b"abc")
        send(b"defgh")
        with take(ring) as buffer:
            for taker in library.takers:
                arrays = buffer, buffer.gpu_offsets, buffer.gpu_lengths
                found = [library.to_list(taker(array)) for array in arrays]
                assert found == [list(b"abcdefgh"), [0, 3], [3, 5]], found


def a_loop_on_a_side_stream_reads_no_overwritten_buffer(library: Any) -> None:
    for taker in library.takers:
        copies = []
        with clop.Device().register_gpu(2, SIZE) as ring:
            send(bytes(SIZE))
            for number, buffer in zip(range(1, 21), ring, strict=False):
                with library.on_side_stream():
                    copies.append(library.copy_slowly(taker(buffer)))
                send(bytes([number]) * SIZE)
        found = [library.to_list(copy) for copy in copies]
        assert found == [[number] * SIZE for number in range(20)], [row[0] for row in found]


def own_memory_is_filled(library: Any) -> None:
    memory = library.zeros(2)
    with clop.Device().register_gpu(2, SIZE, memory=memory) as ring:
        send(b"own")
        with take(ring):
            assert bytes(library.to_list(memory)[0][:3]) == b"own"


def a_graph_capture_survives_traffic(library: Any) -> None:
    with clop.Device().register_gpu(2, SIZE) as ring, library.capture(library.zeros(1)):
        for _ in range(6):
            send(bytes(SIZE))
            take(ring).release()


CASES: list[Callable[[Any], None]] = [
    records_and_columns_arrive,
    a_loop_on_a_side_stream_reads_no_overwritten_buffer,
    own_memory_is_filled,
    a_graph_capture_survives_traffic,
]


def main() -> int:
    library, failures = {"cupy": CuPy, "torch": Torch}[sys.argv[1]](), 0
    for case in CASES:
        try:
            case(library)
            print(case.__name__, "... ok", flush=True)
        except Exception:
            print(case.__name__, "... FAILED", flush=True)
            traceback.print_exc()
            failures += 1
    return min(failures, 1)


if __name__ == "__main__":
    sys.exit(main())
