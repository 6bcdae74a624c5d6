"""spead2 writes the packets, and reads them beside the card."""

import numpy as np
import spead2
import spead2.recv
import spead2.send
from rig import Datagram
from traffic import SENDER, arrays, disorder, lose, play, with_and_without_faults

HEAPS, SHAPE, TIMESTAMP, VISIBILITIES = 20, (2048, 4, 2), 0x1600, 0x1800
PACKET_SIZE = spead2.send.StreamConfig().max_packet_size


def send() -> list[Datagram]:
    """A start, descriptors, the data heaps and an end."""
    items = spead2.send.ItemGroup(flavour=spead2.Flavour(4, 64, 48, 0))
    timestamp = items.add_item(TIMESTAMP, "timestamp", "", (), format=[("u", 48)])
    visibilities = items.add_item(VISIBILITIES, "visibilities", "", SHAPE, dtype="<i4")
    heaps = [items.get_start(), items.get_heap(descriptors="all", data="none")]
    rng = np.random.default_rng(0)
    for n in range(HEAPS):
        timestamp.value, visibilities.value = 4096 * n, rng.integers(1, 1 << 31, SHAPE, np.int32)
        heaps.append(items.get_heap())
    heaps.append(items.get_end())
    packets = [
        packet
        for counter, heap in enumerate(heaps, 1)
        for packet in spead2.send.PacketGenerator(heap, counter, PACKET_SIZE)
    ]
    return [Datagram(20 * n, SENDER, 7148, packet) for n, packet in enumerate(packets)]


def receive(datagrams: list[Datagram]) -> tuple[dict, dict]:
    """By heap counter: the values of each whole data heap, and the ranges of each other one."""
    ring = spead2.recv.RingStreamConfig(
        heaps=2 * HEAPS, contiguous_only=False, incomplete_keep_payload_ranges=True
    )
    config = spead2.recv.StreamConfig(max_heaps=2 * HEAPS, allow_out_of_order=True)
    stream = spead2.recv.Stream(spead2.ThreadPool(), config, ring)
    stream.add_buffer_reader(b"".join(datagram.payload for datagram in datagrams))
    items, whole, partial = spead2.ItemGroup(), {}, {}
    for heap in stream:
        if isinstance(heap, spead2.recv.IncompleteHeap):
            partial[heap.cnt] = heap.payload_ranges
        elif values := items.update(heap):
            whole[heap.cnt] = values["timestamp"].value, values["visibilities"].value
    return whole, partial


@with_and_without_faults
def test_heaps_and_holes_are_those_of_spead2(seed, tmp_path):
    sent = send()
    # The descriptors and the end are spared, since spead2 needs them.
    arrived = sent[:2] + lose(sent[2:-1], seed) + sent[-1:]
    (truth, _), (whole, partial) = receive(sent), receive(arrived)
    assert whole and bool(partial) == (seed is not None)

    frames = play("spead", disorder(arrived, seed, 2000), tmp_path).frames()
    assert [frame.key for frame in frames] == sorted(whole | partial) == sorted(truth)
    for frame in frames:
        pointers, payload = arrays.spead_heap(frame, pointers=2)
        assert (frame.missing == 0) == (frame.key in whole)
        if frame.key in whole:
            timestamp, visibilities = whole[frame.key]
            assert pointers.tolist() == [1 << 63 | TIMESTAMP << 48 | timestamp, VISIBILITIES << 48]
            assert np.array_equal(payload.view("<i4").reshape(SHAPE), visibilities)
        else:
            expected = np.zeros_like(payload)
            for start, end in partial[frame.key]:
                expected[start:end] = truth[frame.key][1].view(np.uint8).ravel()[start:end]
            assert np.array_equal(payload, expected)


@with_and_without_faults
def test_payloads_and_holes_of_any_size_are_those_of_spead2(seed, tmp_path):
    rng, sent = np.random.default_rng(0), []
    items = spead2.send.ItemGroup(flavour=spead2.Flavour(4, 64, 48, 0))
    item = items.add_item(VISIBILITIES, "bytes", "", (None,), format=[("u", 8)])
    values = {n: rng.integers(1, 256, rng.integers(10, 50_000), np.uint8) for n in range(1, 41)}
    for counter, item.value in values.items():
        heap = items.get_heap(descriptors="none")
        sent += spead2.send.PacketGenerator(heap, counter, int(rng.integers(500, 9000)))
    arrived = lose([Datagram(20 * n, SENDER, 7148, own) for n, own in enumerate(sent)], seed)
    _, partial = receive(arrived)
    assert bool(partial) == (seed is not None)

    frames = play("spead-payloads", disorder(arrived, seed, 2000), tmp_path).frames()
    assert {frame.key for frame in frames if frame.missing} == set(partial)
    assert {frame.key for frame in frames} == {int.from_bytes(d.payload[10:16]) for d in arrived}
    for frame in frames:
        expected = np.zeros_like(values[frame.key])
        for start, end in partial.get(frame.key, [(0, None)]):
            expected[start:end] = values[frame.key][start:end]
        assert np.array_equal(frame.array, expected)
        assert np.array_equal(frame.present, expected > 0)
