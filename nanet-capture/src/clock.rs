//! Mends a capture's times, so that a replay keeps its pace where the capturing host's clock did not.
//!
//! A time that jumps is judged by the next one of the same interface. If that is back on the old
//! track, the time was a stray, and goes halfway between its neighbours. Otherwise a jump forwards
//! is a pause, and a jump backwards is a step of the clock, which is added to all later times.
//!
//! The clock sees every packet of the file, so all channels that read one file agree on the time.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::file::{CaptureFile, LATEST_TIME, Packet, Stop};

/// Less than this is the ordinary disorder of a NIC's queues. A step of 100 ms must count, and
/// shows as less by the interval between two packets.
const JUMP_NS: u64 = 50_000_000;
/// dumpcap saves each interface in batches, so one may lag behind another.
pub const MAX_LAG_NS: u64 = 2_000_000_000;
/// How far to look for an interface's next packet.
const MAX_AHEAD: usize = 256;
const MAX_AHEAD_BYTES: usize = 1 << 20;

/// What was wrong with a packet's time, and by how many nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mended {
    Stray(u64),
    StepBack(u64),
}

/// A capture file, read with mended times.
pub struct TimedFile {
    file: CaptureFile,
    pub clock: Clock,
    /// Packets read ahead to judge a jump, each with its data.
    ahead: VecDeque<(Packet<'static>, Vec<u8>)>,
    /// What ended the file, after those packets.
    stop: Option<Stop>,
}

impl TimedFile {
    pub fn new(file: CaptureFile) -> Self {
        Self { file, clock: Clock::default(), ahead: VecDeque::new(), stop: None }
    }

    /// Goes on in another file, on the same clock, after this one has ended.
    pub fn continue_in(&mut self, next: CaptureFile) {
        self.file = next;
    }

    /// Gives `consume` the next packet, unless the file's next record is something else.
    pub fn read(&mut self, consume: impl FnOnce(Packet<'_>, Option<Mended>)) -> Result<(), Stop> {
        let Self { file, clock, ahead, stop } = self;
        let Some((packet, data)) = ahead.pop_front() else {
            stop.take().map_or(Ok(()), Err)?;
            return file.read(|packet| {
                if clock.jumps(packet.interface, packet.time) {
                    return ahead.push_back(keep(packet));
                }
                let (time, mended) = clock.mend(packet.interface, packet.time, None);
                consume(Packet { time, ..packet }, mended);
            });
        };
        let jumps = clock.jumps(packet.interface, packet.time);
        let next = if jumps { self.next_time_of(packet.interface) } else { None };
        let (time, mended) = self.clock.mend(packet.interface, packet.time, next);
        consume(Packet { time, data: &data, ..packet }, mended);
        Ok(())
    }

    fn next_time_of(&mut self, interface: u32) -> Option<u64> {
        let mut bytes = 0;
        for index in 0..MAX_AHEAD {
            while index == self.ahead.len() && self.stop.is_none() {
                self.stop = self.file.read(|packet| self.ahead.push_back(keep(packet))).err();
            }
            let (packet, data) = self.ahead.get(index)?;
            bytes += data.len();
            if packet.interface == interface {
                return Some(packet.time);
            } else if bytes > MAX_AHEAD_BYTES {
                break;
            }
        }
        None
    }
}

fn keep(packet: Packet<'_>) -> (Packet<'static>, Vec<u8>) {
    (Packet { data: &[], ..packet }, packet.data.into())
}

#[derive(Default)]
pub struct Clock {
    /// Whether each interface is read as a stream of its own, and so may lag by any time.
    pub keeps_interfaces_apart: bool,
    tracks: FxHashMap<u32, Track>,
    /// The latest mended time.
    now: u64,
    /// The offset of the interface that stepped last.
    offset: u64,
}

/// The times of one interface.
struct Track {
    /// The latest mended time, and how far that was after the one before.
    latest: u64,
    interval: u64,
    /// What the steps so far add to a saved time.
    offset: u64,
}

impl Clock {
    fn jumps(&self, interface: u32, saved: u64) -> bool {
        let track = self.tracks.get(&interface);
        track.is_some_and(|track| add(saved, track.offset).abs_diff(track.latest) >= JUMP_NS)
    }

    /// The time for a packet saved at `saved`. After a jump, `next` is the interface's next time.
    fn mend(&mut self, interface: u32, saved: u64, next: Option<u64>) -> (u64, Option<Mended>) {
        let first = Track { latest: 0, interval: u64::MAX, offset: self.offset };
        let track = self.tracks.entry(interface).or_insert(first);
        // A quiet interface may not show a step that another has shown.
        let distance = |offset| add(saved, offset).abs_diff(self.now);
        if distance(self.offset) < distance(track.offset) {
            track.offset = self.offset;
        }
        let (time, next) = (add(saved, track.offset), next.map(|next| add(next, track.offset)));
        let lags = !self.keeps_interfaces_apart && time + MAX_LAG_NS < self.now;

        let (time, mended) = match next {
            Some(next) if is_stray(track.latest, time, next) => {
                let between = track.latest.midpoint(next).max(track.latest);
                (between, Some(Mended::Stray(time.abs_diff(between))))
            }
            _ if lags || time + JUMP_NS <= track.latest => {
                // The shorter of the intervals around the step, in case the other is a pause.
                let interval = next.map_or(0, |next| next.saturating_sub(time)).min(track.interval);
                let step = add(self.now, interval) - time;
                track.offset = add(track.offset, step);
                self.offset = track.offset;
                (time + step, Some(Mended::StepBack(step)))
            }
            _ => (time, None),
        };
        if time > track.latest {
            (track.interval, track.latest) = (time - track.latest, time);
        }
        self.now = self.now.max(time);
        (time, mended)
    }
}

/// Whether `time` is the odd one of the three: its neighbours are closer to each other than to it.
fn is_stray(before: u64, time: u64, after: u64) -> bool {
    let [from_before, from_after] = [before, after].map(|neighbour| time.abs_diff(neighbour));
    from_before >= JUMP_NS && after.abs_diff(before) < from_before.min(from_after)
}

fn add(time: u64, offset: u64) -> u64 {
    time.saturating_add(offset).min(LATEST_TIME)
}
