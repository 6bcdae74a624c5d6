//! Injected faults, a stage that puts right what it can, and a tap beside the CLOP.

use std::net::UdpSocket;

use clop::Ring;
use fastrand::Rng;
use nanet_traffic::pattern::Verifier;

use super::figures::INJECTED;
use super::setup::{PORT, Role, Setup};
use crate::harness::{eventually, next};
use crate::network::payload;

/// Far more than the stage and the faults hold back.
const IN_FLIGHT: u64 = 128;
const SIZE: usize = 1000;

pub struct Faulty<'a> {
    setup: &'a Setup,
    socket: UdpSocket,
    sent: u64,
    readers: [Reader; 2],
}

struct Reader {
    ring: Ring,
    verifier: Verifier,
}

impl Reader {
    /// Each record must be intact and in order, and tell of the gap before it.
    fn read_until(&mut self, is_enough: impl Fn(&Verifier) -> bool) {
        while !is_enough(&self.verifier) {
            let (buffer, verifier) = (next(&mut self.ring), &mut self.verifier);
            for (row, record) in buffer.side_table().iter().zip(buffer.records()) {
                let missing = verifier.missing;
                verifier.check(row.sender(), record);
                let Verifier { corrupt, out_of_order, .. } = *verifier;
                assert_eq!((corrupt, out_of_order, record.len()), (0, 0, SIZE), "{verifier}");
                // The stage cannot know what came before the first that it sees.
                if verifier.intact > 1 {
                    assert_eq!(u64::from(row.missing_before()), verifier.missing - missing);
                }
            }
        }
    }
}

impl<'a> Faulty<'a> {
    pub fn open(setup: &'a Setup) -> Self {
        let reader = |tap| Reader { ring: setup.ring(Role::Faulty, tap), verifier: <_>::default() };
        let socket = setup.bench(Role::Faulty).detector_socket();
        Self { setup, socket, sent: 0, readers: [false, true].map(reader) }
    }

    pub fn round(&mut self, random: &mut Rng) {
        for _ in 0..random.u8(50..100) {
            let to = (self.setup.bench(Role::Faulty).wire.card.ipv4, PORT);
            self.socket.send_to(&payload(SIZE, self.sent), to).unwrap();
            self.sent += 1;
        }
        let wanted = self.sent.saturating_sub(IN_FLIGHT);
        self.read_until(|seen| seen.intact + seen.missing >= wanted);
    }

    /// What is missing is exactly what was dropped on purpose, and every copy was caught.
    pub fn finish(mut self) {
        let (ledger, stage) = eventually("nothing is held back", || {
            let ledger = self.setup.ledger();
            let stage = ledger.stages.iter().find(|stage| stage.name == "reorder")?.clone();
            let (channel, faults) = (&ledger.channels[Role::Faulty as usize], ledger.faults[0]);
            let has_all = channel.received == self.sent
                && stage.received == self.sent + faults.duplicated - faults.dropped;
            (has_all && stage.held == 0).then_some((ledger, stage))
        });
        let faults = ledger.faults[0];
        assert_eq!(stage.emitted + faults.dropped, self.sent, "{ledger}");
        assert_eq!(stage.dropped.values().sum::<u64>(), faults.duplicated, "{ledger}");
        self.read_until(|seen| seen.intact == stage.emitted);

        let kinds = [faults.dropped, faults.duplicated, faults.reordered];
        assert!(!kinds.contains(&0), "{faults:?}");
        self.setup.figures.add(INJECTED, kinds.iter().sum());
    }

    fn read_until(&mut self, is_enough: impl Fn(&Verifier) -> bool) {
        let before = self.readers[0].verifier.intact;
        self.readers.iter_mut().for_each(|reader| reader.read_until(&is_enough));
        self.setup.figures.verified(self.readers[0].verifier.intact - before, SIZE);
    }
}
