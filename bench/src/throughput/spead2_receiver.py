"""Receives SPEAD heaps with spead2. For every line on stdin, it prints its packet count."""

import os
import socket
import sys
import threading

import spead2
import spead2.recv

SO_RCVBUFFORCE = 33
HEAPS = 64


def drain(stream: spead2.recv.Stream) -> None:
    for _heap in stream:
        pass


def main(port: int, packet_size: int, heap_size: int) -> None:
    pool = spead2.MemoryPool(0, heap_size, HEAPS + 8, HEAPS + 8)
    stream = spead2.recv.Stream(
        spead2.ThreadPool(1),
        spead2.recv.StreamConfig(memory_allocator=pool),
        spead2.recv.RingStreamConfig(heaps=HEAPS, contiguous_only=False),
    )
    receiver = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    receiver.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 64 << 20)
    receiver.bind(("0.0.0.0", port))
    stream.add_udp_reader(receiver, max_size=packet_size)

    threading.Thread(target=drain, args=(stream,), daemon=True).start()
    for _query in sys.stdin:
        print("totals:", stream.stats["packets"], flush=True)
    os._exit(0)


if __name__ == "__main__":
    main(*(int(argument) for argument in sys.argv[1:]))
