//! A well-behaved client, which shows that the card keeps working during a fault.

use std::net::UdpSocket;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread;
use std::time::Duration;

use clop::{ClopConfig, Ring};
use nanet_traffic::pattern;

use crate::harness::{Card, SetOnDrop, next, until};

/// Datagrams in flight at once. The socket and the CLOP have room for them, so any loss is a fault.
const WINDOW: u64 = 32;

/// A good client, which sends to its own channel and compares every byte that comes back.
#[derive(Default)]
pub struct GoodClient {
    verified: AtomicU64,
    is_stopped: AtomicBool,
}

impl GoodClient {
    /// Runs the client on `channel`, to which `socket` sends, while `work` runs. Returns how many
    /// records it verified.
    pub fn during(card: &Card, channel: u16, socket: &UdpSocket, work: impl FnOnce(&Self)) -> u64 {
        let config = ClopConfig::new(2 * WINDOW as usize, 8 << 10).channel(channel);
        let (good_client, ring) = (Self::default(), card.register(config));
        thread::scope(|scope| {
            scope.spawn(|| good_client.watch(socket, ring));
            let _stop = SetOnDrop(&good_client.is_stopped);
            work(&good_client);
            good_client.await_progress();
        });
        good_client.verified.into_inner()
    }

    /// Waits until records that are sent from now on have been verified.
    pub fn await_progress(&self) {
        let wanted = self.verified.load(Relaxed) + 2 * WINDOW;
        until("the good client is served", || {
            assert!(!self.is_stopped.load(Relaxed), "the good client has failed");
            self.verified.load(Relaxed) >= wanted
        });
    }

    fn watch(&self, socket: &UdpSocket, mut ring: Ring) {
        let _stop = SetOnDrop(&self.is_stopped);
        let payload = |sequence: u64| {
            let mut payload = vec![0; (sequence * 37 % 1473) as usize];
            pattern::write(&mut payload, sequence, 0);
            payload
        };
        let mut verified = 0;
        while !self.is_stopped.load(Relaxed) {
            let end = verified + WINDOW;
            (verified..end).for_each(|sequence| _ = socket.send(&payload(sequence)).unwrap());
            while verified < end {
                for record in next(&mut ring).records() {
                    assert!(record == payload(verified), "record {verified} is lost or damaged");
                    verified += 1;
                }
            }
            self.verified.store(verified, Relaxed);
            thread::sleep(Duration::from_millis(1));
        }
        assert_eq!((ring.totals().records, ring.totals().lost), (verified, 0));
    }
}
