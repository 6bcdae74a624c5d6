//! Four boards, which gather events for a frame's time and then send them.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::time::Duration;

use super::Event;
use crate::{BOARDS, RICH, mep, mgp};

/// What the boards send.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// A board sends the events that hit it, or a packet without any.
    Mgp,
    /// A board sends a fragment of every event, whose payload is its hits' 16-bit ids.
    Mep,
}

/// A UDP payload, and when to send it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Packet {
    /// Nanoseconds since the first burst began.
    pub at: u64,
    /// From 0 to 3.
    pub board: u8,
    /// The payload.
    pub bytes: Vec<u8>,
}

/// How the boards pack and send.
#[derive(Clone, Debug)]
pub struct Readout {
    format: Format,
    frame: u64,
    skew: [u64; BOARDS],
    max_payload: usize,
}

impl Readout {
    /// Frames of 100 us, no skew, and packets that fit an MTU of 1500 under IPv4 or IPv6.
    pub fn new(format: Format) -> Self {
        Self { format, frame: 100_000, skew: [0; BOARDS], max_payload: 1452 }
    }

    /// How long the boards gather: at least 1 us. A burst's end also ends a frame.
    #[must_use]
    pub fn frame(self, length: Duration) -> Self {
        Self { frame: nanoseconds(length).max(1000), ..self }
    }

    /// Delays each board's packets.
    #[must_use]
    pub fn skew(self, delays: [Duration; BOARDS]) -> Self {
        Self { skew: delays.map(nanoseconds), ..self }
    }

    /// The longest packet, up to 65,507 bytes. A fragment that is longer goes alone.
    #[must_use]
    pub fn max_payload(self, bytes: usize) -> Self {
        Self { max_payload: bytes.min(65_507), ..self }
    }

    /// The packets for a beam's events, in the order of sending. They end when the events do.
    pub fn packets<I: IntoIterator<Item = Event>>(
        &self,
        events: I,
    ) -> impl Iterator<Item = Packet> + use<I> {
        let (readout, mut events) = (self.clone(), events.into_iter().peekable());
        let mut boards: [Board; BOARDS] = std::array::from_fn(|number| Board {
            number: number as u8,
            counter: 0,
            ready: VecDeque::new(),
        });
        let mut clock = 0_u64;
        std::iter::from_fn(move || {
            loop {
                let next = boards.iter_mut().filter(|board| !board.ready.is_empty());
                let next = next.max_by_key(|board| Reverse((board.ready[0].at, board.number)));
                // No later frame sends before the clock.
                if events.peek().is_none() || next.as_ref().is_some_and(|b| b.ready[0].at <= clock)
                {
                    return next?.ready.pop_front();
                }
                clock = clock.saturating_add(readout.frame);
                let mut frame: Vec<Event> = Vec::new();
                while let Some(event) = events.next_if(|event| event.at <= clock) {
                    let burst_ends_at = event.last_of_burst.then_some(event.at);
                    frame.push(event);
                    if let Some(at) = burst_ends_at {
                        clock = at;
                        break;
                    }
                }
                boards.iter_mut().for_each(|board| board.send(&readout, clock, &frame));
            }
        })
    }
}

struct Board {
    number: u8,
    counter: u8,
    ready: VecDeque<Packet>,
}

impl Board {
    fn send(&mut self, readout: &Readout, clock: u64, mut frame: &[Event]) {
        let at = clock.saturating_add(readout.skew[usize::from(self.number)]);
        let mut owes_a_packet = readout.format == Format::Mgp;
        while std::mem::take(&mut owes_a_packet) || !frame.is_empty() {
            let bytes = match readout.format {
                Format::Mgp => self.mgp(readout.max_payload, &mut frame),
                Format::Mep => self.mep(readout.max_payload, &mut frame),
            };
            self.ready.push_back(Packet { at, board: self.number, bytes });
        }
    }

    /// Packs from the front of `frame`, as much as fits.
    fn mgp(&mut self, limit: usize, frame: &mut &[Event]) -> Vec<u8> {
        let mut writer = mgp::Writer::new(self.number, self.counter);
        self.counter = self.counter.wrapping_add(1);
        let mut channels = Vec::new();
        while let [event, rest @ ..] = frame {
            channels.clear();
            channels.extend(event.channels(self.number));
            if !channels.is_empty() {
                let length = writer.bytes().len();
                let fits = length + mgp::fragment_length(channels.len()) <= limit;
                let added =
                    (fits || length == mgp::HEADER) && writer.push(event.time, &channels).is_ok();
                if !added && length > mgp::HEADER {
                    break;
                }
            }
            *frame = rest;
        }
        writer.bytes().to_vec()
    }

    fn mep(&self, limit: usize, frame: &mut &[Event]) -> Vec<u8> {
        let mut writer = mep::Writer::new(RICH, self.number, frame[0].number);
        let first_id = u16::from(self.number) * crate::CHANNELS_PER_BOARD;
        while let [event, rest @ ..] = frame {
            let ids = event.channels(self.number).map(|channel| first_id + channel);
            let payload: Vec<_> = ids.flat_map(u16::to_le_bytes).collect();
            let length = writer.bytes().len();
            let fits = length + mep::HEADER + payload.len() <= limit;
            let added = (fits || length == mep::HEADER)
                && writer.push(event.time.coarse, event.last_of_burst, &payload).is_ok();
            if !added && length > mep::HEADER {
                break;
            }
            *frame = rest;
        }
        writer.bytes().to_vec()
    }
}

fn nanoseconds(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}
