"""spead2 writes the packets, and reads them beside the card."""

import numpy as np
import pytest
import spead2
import spead2.recv
import spead2.send
from rig import SENDER, Datagram
from traffic import disorder, lose, play, with_and_without_faults

HEAPS, SHAPE, TIMESTAMP, VISIBILITIES = 20, (2048, 4, 2), 0x1600, 0x1800
PACKET_SIZE = spead2.send.StreamConfig().max_packet_size


def send() -> list[Datagram]:
    """With spead2's defaults: a start, the data heaps, the first with descriptors, and an end."""
    items, rng = spead2.send.ItemGroup(), np.random.default_rng(0)
    timestamp = items.add_item(TIMESTAMP, "timestamp", "", (), format=[("u", 40)])
    visibilities = items.add_item(VISIBILITIES, "visibilities", "", SHAPE, dtype="<i4")
    heaps = [items.get_start()]
    for n in range(HEAPS):
        timestamp.value = 4096 * (n + 1)
        visibilities.value = rng.integers(1, 1 << 31, SHAPE, np.int32)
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
        heaps=64, contiguous_only=False, incomplete_keep_payload_ranges=True
    )
    config = spead2.recv.StreamConfig(max_heaps=64, allow_out_of_order=True)
    stream = spead2.recv.Stream(spead2.ThreadPool(), config, ring)
    stream.add_buffer_reader(b"".join(datagram.payload for datagram in datagrams))
    items, whole, partial = spead2.ItemGroup(), {}, {}
    for heap in stream:
        if isinstance(heap, spead2.recv.IncompleteHeap):
            partial[heap.cnt] = heap.payload_ranges
        elif values := items.update(heap):
            whole[heap.cnt] = values["timestamp"].value, values["visibilities"].value
    return whole, partial


def with_loss(seed: int | None) -> tuple[list[Datagram], dict, dict, dict]:
    """What arrives, the values that were sent, and what spead2 receives."""
    sent = send()
    # The heap with the descriptors and the end are spared, since spead2 needs them.
    arrived = sent[:50] + lose(sent[50:-1], seed) + sent[-1:]
    (truth, _), (whole, partial) = receive(sent), receive(arrived)
    assert len(truth) == HEAPS and 2 in whole and bool(partial) == (seed is not None)
    return disorder(arrived, seed, 2000), truth, whole, partial


@with_and_without_faults
def test_arrays_and_holes_are_those_of_spead2(seed, tmp_path):
    arrived, truth, whole, partial = with_loss(seed)
    arrays = play("spead-array", arrived, tmp_path).arrays()
    assert [array.frame.key for array in arrays] == sorted(truth)
    for array in arrays:
        key, came = array.frame.key, np.zeros(65536, bool)
        for start, end in partial.get(key, [(0, None)]):
            came[start:end] = True
        timestamp, visibilities = truth[key]
        assert np.array_equal(array.frame.present, came) and came.all() == (key in whole)
        assert np.array_equal(array.values, visibilities * array.valid)
        assert array.columns == {"timestamp": timestamp if came[0] else None}


@with_and_without_faults
def test_the_item_pointers_lead_to_the_values_of_spead2(seed, tmp_path):
    arrived, _, whole, _ = with_loss(seed)
    heaps = {array.frame.key: array for array in play("spead", arrived, tmp_path).arrays()}
    assert list(heaps) == list(range(1, HEAPS + 3))
    for key, (timestamp, visibilities) in whole.items():
        pointers = [pointer for pointer in heaps[key].columns.values() if pointer is not None]
        items = {pointer >> 40: pointer % (1 << 40) for pointer in pointers}
        assert len(pointers) == (4 if key == 2 else 2) and items[1 << 23 | TIMESTAMP] == timestamp
        assert heaps[key].values[items[VISIBILITIES] :].tobytes() == visibilities.tobytes()


@pytest.mark.parametrize("address_bits", [40, 48])
@with_and_without_faults
def test_payloads_and_holes_of_any_size_are_those_of_spead2(seed, address_bits, tmp_path):
    rng, sent = np.random.default_rng(0), []
    items = spead2.send.ItemGroup(flavour=spead2.Flavour(4, 64, address_bits, 0))
    item = items.add_item(VISIBILITIES, "bytes", "", (None,), format=[("u", 8)])
    values = {n: rng.integers(1, 256, rng.integers(10, 50_000), np.uint8) for n in range(1, 41)}
    values[41] = rng.integers(1, 256, 3 << 20, np.uint8)
    for counter, item.value in values.items():
        heap = items.get_heap(descriptors="none")
        sent += spead2.send.PacketGenerator(heap, counter, int(rng.integers(500, 9000)))
    arrived = lose([Datagram(20 * n, SENDER, 7148, own) for n, own in enumerate(sent)], seed)
    _, partial = receive(arrived)
    assert bool(partial) == (seed is not None)

    frames = play("spead", disorder(arrived, seed, 2000), tmp_path).frames()
    assert {frame.key for frame in frames if frame.missing} == set(partial)
    assert {frame.key for frame in frames} == {int.from_bytes(d.payload[11:16]) for d in arrived}
    for frame in frames:
        expected = np.zeros_like(values[frame.key])
        for start, end in partial.get(frame.key, [(0, None)]):
            expected[start:end] = values[frame.key][start:end]
        assert np.array_equal(frame.array, expected)
        assert np.array_equal(frame.present, expected > 0)
