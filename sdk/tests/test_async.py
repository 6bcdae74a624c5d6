"""`async for` over a ring."""

import asyncio
import os

import pytest
from rig import PAYLOADS

import clop


async def read(ring, into):
    async for buffer in ring:
        into.append(bytes(buffer.data))


def test_a_replay_through_one_buffer_lets_other_tasks_run(replay):
    async def main():
        got, turns = [], set()
        task = asyncio.create_task(read(clop.Device().register(1, 8192), got))
        while not task.done():
            turns.add(len(got))
            await asyncio.sleep(0)
        await task
        assert b"".join(got) == PAYLOADS and len(turns) >= len(got)

    asyncio.run(main())


def test_the_descriptor_wakes_it_and_cancelling_loses_nothing(card, monkeypatch):
    monkeypatch.setattr("clop._ring._SIGNAL_CHECK_NS", 10**12)

    async def main():
        ring, got = card.device().register(max_records=1), []
        before = os.listdir("/proc/self/fd")
        for payload in b"one", b"two":
            task = asyncio.create_task(read(ring, got))
            await asyncio.sleep(0)
            card.send(payload)
            task.cancel()
            await asyncio.wait([task])
        assert os.listdir("/proc/self/fd") == before
        task = asyncio.create_task(read(ring, got))
        while len(got) < 2:
            await asyncio.sleep(0)
        await asyncio.sleep(0.01)
        card.send(b"three")
        card.end()
        await asyncio.wait_for(task, 30)
        assert got == [b"one", b"two", b"three"]

    asyncio.run(main())


@pytest.mark.parametrize("error", [clop.CardGoneError, ValueError])
def test_a_dead_card_or_a_closed_ring_ends_the_loop(card, error):
    async def main():
        ring = card.device().register()
        asyncio.get_running_loop().call_soon(ring.close if error is ValueError else card.kill)
        with pytest.raises(error):
            await read(ring, [])

    asyncio.run(main())
