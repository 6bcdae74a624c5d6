//! The ring and its wake-up, under every interleaving. Run by `scripts/test`.
#![cfg(clop_loom)]
#![allow(unsafe_code, clippy::unwrap_used)]

use clop_abi::bell::Bell;
use clop_abi::ring::{Cursor, Event, Reason, Slot};
use loom::cell::UnsafeCell;
use loom::sync::Arc;
use loom::thread;

/// Two buffers, whose contents loom watches for data races.
#[derive(Default)]
struct Ring {
    slots: [Slot; 2],
    data: [UnsafeCell<u64>; 2],
    bell: Bell,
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
        };
        card.publish(&self.slots, &event);
    }

    fn read_and_release(&self, (held, event): (Cursor, Event)) {
        // SAFETY: loom fails the test if this races.
        let data = self.data[held.index() as usize].with(|data| unsafe { *data });
        assert_eq!((data, event.closed_at), (held.sequence() + 100, held.sequence() + 200));
        held.release(&self.slots);
    }
}

fn spawn<T: 'static>(
    ring: &Arc<Ring>,
    side: impl FnOnce(&Ring) -> T + 'static,
) -> thread::JoinHandle<T> {
    let ring = Arc::clone(ring);
    thread::spawn(move || side(&ring))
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
            ring.bell.claim()
        });
        ring.bell.arm();
        let seen = Cursor::default().closed_at(&ring.slots).is_some();
        let rung = card.join().unwrap();
        assert!(seen || rung);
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
            ring.bell.claim()
        });
        ring.bell.arm();
        let seen = card.is_free(&ring.slots);
        let rung = application.join().unwrap();
        assert!(seen || rung);
    });
}
