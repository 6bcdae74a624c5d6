"""Receives SPEAD heaps with spead2. For every line on stdin, it prints its packet count."""

import os
import socket
import sys
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
import spead2
import spead2.recv

SO_RCVBUFFORCE = 33
UDP_GRO = 104
HEADER = 40
HEAPS = 64
CHUNKS = 4


def heaps(packets: int, size: int) -> tuple[Any, Callable[[], None]]:
    """A stream, and an application that reads nothing."""
    pool = spead2.MemoryPool(0, packets * size, HEAPS + 8, HEAPS + 8)
    stream = spead2.recv.Stream(
        spead2.ThreadPool(1),
        spead2.recv.StreamConfig(memory_allocator=pool),
        spead2.recv.RingStreamConfig(heaps=HEAPS, contiguous_only=False),
    )

    def drain() -> None:
        for _heap in stream:
            pass

    return stream, drain


def chunks(packets: int, size: int) -> tuple[Any, Callable[[], None]]:
    """A stream with a frame in each chunk, and an application that prints each one's digest."""
    import numba
    import scipy
    from spead2.numba import intp_to_voidptr
    from spead2.recv.numba import chunk_place_data

    def place(pointer: Any, _size: int) -> None:
        heap = numba.carray(pointer, 1)[0]
        heap.chunk_id = numba.carray(intp_to_voidptr(heap["items"]), 1, np.int64)[0]
        heap.heap_index = heap.heap_offset = 0

    def digest(slots: Any) -> Any:
        total = np.uint64(0)
        for slot in slots:
            total *= np.uint64(31)
            for word in range(len(slot)):
                total += slot[word]
        return total

    types = numba.types
    placer = numba.cfunc(types.void(types.CPointer(chunk_place_data), types.uintp))(place)
    reader = numba.njit("uint64(uint64[:, ::1])", nogil=True)(digest)
    callback = scipy.LowLevelCallable(placer.ctypes, signature="void (void *, size_t)")
    ready = spead2.recv.ChunkRingbuffer(CHUNKS)
    stream = spead2.recv.ChunkRingStream(
        spead2.ThreadPool(1),
        spead2.recv.StreamConfig(memcpy=spead2.MEMCPY_NONTEMPORAL),
        spead2.recv.ChunkStreamConfig(items=[spead2.HEAP_CNT_ID], max_chunks=1, place=callback),
        ready,
        spead2.recv.ChunkRingbuffer(CHUNKS),
    )
    for _ in range(CHUNKS):
        data = np.ones((packets, size // 8), np.uint64)
        stream.add_free_chunk(spead2.recv.Chunk(present=np.zeros(1, np.uint8), data=data))

    def read() -> None:
        for chunk in ready:
            os.write(1, b"frame: %016x\n" % reader(chunk.data))
            stream.add_free_chunk(chunk)

    return stream, read


def main(mode: str, port: int, packet_size: int, packets: int, wants_gro: int) -> None:
    stream, application = {"heaps": heaps, "chunks": chunks}[mode](packets, packet_size - HEADER)
    receiver = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    receiver.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 64 << 20)
    receiver.bind(("0.0.0.0", port))
    stream.add_udp_reader(receiver, max_size=packet_size)
    if wants_gro and not receiver.getsockopt(socket.SOL_UDP, UDP_GRO):
        sys.exit("this spead2 has no GRO, for which pip needs `--no-binary spead2`")

    threading.Thread(target=application, daemon=True).start()
    for _query in sys.stdin:
        print("totals:", stream.stats["packets"], flush=True)
    os._exit(0)


if __name__ == "__main__":
    main(sys.argv[1], *(int(argument) for argument in sys.argv[2:]))
