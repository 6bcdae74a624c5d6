//! The ring, the send queue and their wake-ups, under every interleaving. Run by `scripts/test`.
#![cfg(clop_loom)]
#![allow(unsafe_code, clippy::unwrap_used)]

use clop_abi::doorbell::WakeupFlag;
use clop_abi::ring::{Cursor, Event, Reason, Slot, Taken};
use clop_abi::send_cursor::{Counts, SendCursor};
use loom::cell::UnsafeCell;
use loom::sync::Arc;
use loom::thread;

/// Two buffers, whose contents loom watches for data races.
#[derive(Default)]
struct Ring {
    slots: [Slot; 2],
    data: [UnsafeCell<u64>; 2],
    wakeup: WakeupFlag,
}

impl Ring {
    fn fill(&self, card: &mut Cursor) {
        let sequence = card.sequence();
        // SAFETY: loom fails the test if this races.
        self.data[card.index() as usize].with_mut(|data| unsafe { *data = sequence + 100 });
        let event = Event {
            bytes: 8,
            records: 1,
            reason: Reason::Full,
            first_arrival: 0,
            last_arrival: 0,
            closed_at: sequence + 200,
            lost: 0,
            strays: 0,
            restarts: 0,
        };
        card.publish(&self.slots, &event);
    }

    fn read_and_release(&self, (taken, event): (Taken, Event)) {
        let held = taken.cursor();
        // SAFETY: loom fails the test if this races.
        let data = self.data[held.index() as usize].with(|data| unsafe { *data });
        assert_eq!((data, event.closed_at), (held.sequence() + 100, held.sequence() + 200));
        taken.release(&self.slots);
    }
}

fn spawn<S: 'static, T: 'static>(
    shared: &Arc<S>,
    side: impl FnOnce(&S) -> T + 'static,
) -> thread::JoinHandle<T> {
    let shared = Arc::clone(shared);
    thread::spawn(move || side(&shared))
}

#[test]
fn buffers_change_hands_without_a_race_across_a_lap() {
    loom::model(|| {
        let ring = Arc::new(Ring::default());
        let card = spawn(&ring, |ring| {
            let mut card = Cursor::default();
            for _ in 0..3 {
                if card.is_free(&ring.slots) {
                    ring.fill(&mut card);
                }
            }
        });
        let mut application = Cursor::default();
        for _ in 0..3 {
            if let Some(taken) = application.take(&ring.slots) {
                ring.read_and_release(taken);
            }
        }
        card.join().unwrap();
    });
}

#[test]
fn buffers_may_be_released_in_any_order_from_any_thread() {
    loom::model(|| {
        let ring = Arc::new(Ring::default());
        let (mut card, mut application) = (Cursor::default(), Cursor::default());
        ring.fill(&mut card);
        ring.fill(&mut card);
        let readers = [(); 2].map(|()| {
            let taken = application.take(&ring.slots).unwrap();
            spawn(&ring, move |ring| ring.read_and_release(taken))
        });
        for _ in 0..2 {
            if card.is_free(&ring.slots) {
                ring.fill(&mut card);
            }
        }
        readers.into_iter().for_each(|reader| reader.join().unwrap());
        assert_eq!(card.is_free(&ring.slots), card.sequence() < 4);
    });
}

#[test]
fn an_application_going_to_sleep_sees_the_buffer_or_is_woken() {
    loom::model(|| {
        let ring = Arc::new(Ring::default());
        let card = spawn(&ring, |ring| {
            ring.fill(&mut Cursor::default());
            ring.wakeup.take()
        });
        ring.wakeup.arm();
        let seen = Cursor::default().closed_at(&ring.slots).is_some();
        let woken = card.join().unwrap();
        assert!(seen || woken);
    });
}

#[test]
fn a_replay_going_to_sleep_sees_the_release_or_is_woken() {
    loom::model(|| {
        let ring = Arc::new(Ring::default());
        let mut card = Cursor::default();
        ring.fill(&mut card);
        ring.fill(&mut card);
        let application = spawn(&ring, |ring| {
            ring.read_and_release(Cursor::default().take(&ring.slots).unwrap());
            ring.wakeup.take()
        });
        ring.wakeup.arm();
        let seen = card.is_free(&ring.slots);
        let woken = application.join().unwrap();
        assert!(seen || woken);
    });
}

/// A send queue of two slots.
#[derive(Default)]
struct Queue {
    counts: Counts,
    data: [UnsafeCell<u64>; 2],
    wakeup: WakeupFlag,
}

impl Queue {
    fn push(&self, application: &mut SendCursor, value: u64) -> bool {
        let is_free = application.is_free(&self.counts);
        if is_free {
            // SAFETY: loom fails the test if this races.
            self.data[application.index()].with_mut(|data| unsafe { *data = value });
            application.publish(&self.counts);
        }
        is_free
    }

    fn pop(&self, card: &mut SendCursor) -> Option<u64> {
        (card.waiting(&self.counts) > 0).then(|| {
            // SAFETY: loom fails the test if this races.
            let value = self.data[card.index()].with(|data| unsafe { *data });
            card.release(&self.counts, 0);
            value
        })
    }
}

#[test]
fn datagrams_change_hands_in_order_and_without_a_race_across_a_lap() {
    loom::model(|| {
        let queue = Arc::new(Queue::default());
        let application = spawn(&queue, |queue| {
            let mut cursor = SendCursor::new(2);
            (1..=3).filter(|&value| queue.push(&mut cursor, value)).collect::<Vec<_>>()
        });
        let mut card = SendCursor::new(2);
        let mut taken: Vec<_> = (0..3).filter_map(|_| queue.pop(&mut card)).collect();
        let sent = application.join().unwrap();
        taken.extend(std::iter::from_fn(|| queue.pop(&mut card)));
        assert_eq!(taken, sent);
    });
}

#[test]
fn a_card_going_to_sleep_sees_the_datagram_or_is_woken() {
    loom::model(|| {
        let queue = Arc::new(Queue::default());
        let application =
            spawn(&queue, |queue| queue.push(&mut SendCursor::new(2), 1) && queue.wakeup.take());
        queue.wakeup.arm();
        let seen = SendCursor::new(2).waiting(&queue.counts) > 0;
        let woken = application.join().unwrap();
        assert!(seen || woken);
    });
}
