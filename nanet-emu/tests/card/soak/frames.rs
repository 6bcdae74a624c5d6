//! A detector whose modules share one socket, and the stages that make frames of what it sends.

use std::collections::VecDeque;
use std::net::UdpSocket;

use clop::Ring;
use fastrand::Rng;
use nanet_traffic::pattern;

use super::figures::{FILTERED, FRAMES, HOLES};
use super::setup::{Role, Setup};
use crate::harness::{eventually, next};
use crate::network::ring_for_bursts;

/// The header is a kind, a module, a slot, the module's sequence number and the frame's number.
/// Both numbers wrap. The holds never end, so the outcome does not depend on the machine's pace.
pub const STAGES: [&str; 3] = [
    "filter:keep=u8@0==1",
    "reorder:key=u16be@3,stream=u8@1,window=16,hold=24h,memory=1M",
    "assemble:key=u16be@5,stream=u8@1,slot=u8@2,slots=16,size=1024,skip=7,\
     sources=4,ordered=true,hold=24h,memory=2M",
];
const MODULES: u64 = 4;
const SLOTS_EACH: u64 = 4;
/// A frame then takes over half a buffer, and so is drafted in the CLOP.
const SIZE: usize = 1024;
/// Far more frames than the stages hold back.
const IN_FLIGHT: usize = 24;

pub struct Frames<'a> {
    setup: &'a Setup,
    socket: UdpSocket,
    ring: Ring,
    frames: u64,
    /// The array and the mask of each frame that has yet to come.
    awaited: VecDeque<Vec<u8>>,
    sent: u64,
}

impl<'a> Frames<'a> {
    pub fn open(setup: &'a Setup) -> Self {
        let config = ring_for_bursts(Role::Frames as u16).buffers(128).size(20 << 10);
        let (socket, ring) = (setup.socket_to(Role::Frames), setup.card.register(config));
        Self { setup, socket, ring, frames: 0, awaited: VecDeque::new(), sent: 0 }
    }

    pub fn round(&mut self, random: &mut Rng) {
        (0..8).for_each(|_| self.send_frame(random, 2));
        self.read_until(IN_FLIGHT);
    }

    /// Whole frames push the others out. Returns how many datagrams were sent in all.
    pub fn finish(mut self) -> u64 {
        (0..IN_FLIGHT).for_each(|_| self.send_frame(&mut Rng::with_seed(0), 0));
        self.read_until(0);
        let ledger = eventually("all has come", || {
            Some(self.setup.ledger())
                .filter(|ledger| ledger.channels[Role::Frames as usize].accepted == self.sent)
        });
        let [.., filter, reorder, assemble] = &ledger.stages[..] else { panic!("{ledger}") };
        assert_eq!(filter.counters["filtered"], self.setup.figures.get(FILTERED), "{ledger}");
        assert_eq!(assemble.counters["missing_slots"], self.setup.figures.get(HOLES), "{ledger}");
        for stage in [filter, reorder, assemble] {
            assert_eq!((stage.held, stage.dropped.values().sum::<u64>()), (0, 0), "{ledger}");
        }
        self.sent
    }

    /// Sends its datagrams in any order, with a heartbeat among them, and some percent left out.
    fn send_frame(&mut self, random: &mut Rng, percent_lost: u8) {
        let (mut datagrams, mut array, mut mask) = (vec![vec![0]], Vec::new(), 0_u64);
        for slot in 0..MODULES * SLOTS_EACH {
            let mut payload = [0; SIZE];
            if random.u8(..100) >= percent_lost {
                pattern::write(&mut payload, self.frames, slot);
                let sequence = self.frames * SLOTS_EACH + slot % SLOTS_EACH;
                let numbers = [sequence, self.frames].map(|number| (number as u16).to_be_bytes());
                let head = [1, (slot / SLOTS_EACH) as u8, slot as u8];
                datagrams.push([&head, numbers.as_flattened(), &payload].concat());
                mask |= 1 << slot;
            } else {
                self.setup.figures.add(HOLES, 1);
            }
            array.extend(payload);
        }
        random.shuffle(&mut datagrams);
        datagrams.iter().for_each(|datagram| _ = self.socket.send(datagram).unwrap());
        self.setup.figures.add(FILTERED, 1);
        self.sent += datagrams.len() as u64;
        self.frames += 1;
        self.awaited.push_back([&array, &mask.to_le_bytes()[..]].concat());
    }

    fn read_until(&mut self, awaited: usize) {
        while self.awaited.len() > awaited {
            for record in next(&mut self.ring).records() {
                let number = self.setup.figures.get(FRAMES);
                let expected = self.awaited.pop_front().expect("a frame too many");
                assert!(record.starts_with(&expected), "frame {number} is lost or damaged");
                self.setup.figures.add(FRAMES, 1);
            }
        }
    }
}
