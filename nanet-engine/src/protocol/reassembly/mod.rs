//! Joins IP fragments: those of a capture, and those that the XDP program redirects.
//!
//! Many FPGAs never change the IP id, so after a loss the fragments under one id can be of two
//! datagrams. Those of one datagram come one after another, so what is wrong is always the oldest:
//!
//! - A fragment that contradicts another supersedes it, and all that came before it.
//! - Fragments out of order are joined only if the UDP checksum is right or, without one, if the
//!   sender does not repeat its id. Otherwise the oldest is given up, and the others wait on.
//!
//! A mirror port can show a fragment twice, the second time after its datagram is complete. The
//! last [`MAX_JOINED`] complete datagrams are kept, to tell such a repeat from a real loss.

mod history;
mod partial;

use std::collections::VecDeque;

use self::history::{History, IdUse};
use self::partial::Partial;
use super::{Addresses, Checksum, Fragment, UDP, Udp};

/// The oldest of more is abandoned, which bounds the memory to 20 MiB.
const MAX_OPEN: usize = 256;
const MAX_JOINED: usize = 16;
/// Far below Linux's 30 s: a fast sender reuses its 16-bit ids within seconds, and the pieces of
/// two datagrams must not be joined. `steer.c` has the same.
const TIMEOUT_NS: u64 = 1_000_000_000;
/// For the same reason, the most other fragments that may come between two of one datagram.
const MAX_DISTANCE: u64 = 8192;
const MAX_LENGTH: usize = u16::MAX as usize;

/// A datagram that could not be joined.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Abandoned {
    /// Known only from the first fragment of a UDP datagram.
    pub port: Option<u16>,
    pub flaw: Flaw,
}

/// Why a datagram could not be joined.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    /// A fragment never came, or may have been another datagram's.
    Incomplete,
    /// A fragment was shorter than its header said.
    Cut,
    /// A fragment had an impossible length.
    Inconsistent,
    /// Each fragment repeats one of a datagram that has just been joined. Either the capture shows
    /// it twice, or it is the remainder of another datagram with the same id and bytes.
    Repeated,
}

/// What the fragments of one datagram share: addresses, protocol and id.
type Key = (Addresses, u8, u32);

/// The default is for a capture, and takes memory as it needs it.
#[derive(Default)]
pub struct Reassembly {
    /// Oldest first, as is `joined`.
    open: VecDeque<Partial>,
    joined: VecDeque<Partial>,
    spare: Vec<Partial>,
    history: History,
    fragments: u64,
    is_live: bool,
}

impl Reassembly {
    /// One that never allocates. It leaves the checksum of fragments in order to the engine.
    pub fn for_live_link() -> Self {
        Self {
            open: VecDeque::with_capacity(MAX_OPEN),
            joined: VecDeque::with_capacity(1),
            spare: (0..=MAX_OPEN).map(|_| Partial::with_room()).collect(),
            history: History::with_room(),
            fragments: 0,
            is_live: true,
        }
    }

    /// Adds a fragment of a UDP datagram, and returns the datagram if that completes it.
    pub fn add(
        &mut self,
        now: u64,
        fragment: &Fragment<'_>,
        mut abandon: impl FnMut(Abandoned),
    ) -> Option<Udp<'_>> {
        let udp = Udp::new(fragment.addresses, self.join(now, fragment, &mut abandon)?);
        if udp.is_none() {
            abandon(Abandoned { port: None, flaw: Flaw::Inconsistent });
        }
        udp
    }

    /// Adds a fragment of any protocol, and returns the IP payload if that completes it.
    pub fn join(
        &mut self,
        now: u64,
        fragment: &Fragment<'_>,
        mut abandon: impl FnMut(Abandoned),
    ) -> Option<&[u8]> {
        self.fragments += 1;
        // Live, `now` is when the card got round to it, and the XDP program has kept the time.
        self.expire(if self.is_live { 0 } else { now }, &mut abandon);
        let key = (fragment.addresses, fragment.protocol, fragment.id);
        let place = self.place_of(key, &mut abandon);
        let open = &mut self.open[place];
        let pause = now.saturating_sub(open.latest.0);
        open.latest = (now, self.fragments);
        // A sender that starts with its last fragment differs from one that has lost a first only
        // in where it pauses, which a capture shows.
        if open.doubt.take().is_some_and(|earlier| pause / 4 > earlier) && !self.is_live {
            open.shed(1, false);
        }
        if let count @ 1.. = open.superseded_by(fragment) {
            open.shed(count, false).into_iter().for_each(&mut abandon);
            self.history.note(key, false);
        }
        let is_repeat = self.joined.iter().any(|joined| {
            let is_recent = now.saturating_sub(joined.latest.0) <= TIMEOUT_NS;
            joined.key == key && is_recent && joined.contains(fragment)
        });
        open.add(fragment, is_repeat);

        let bytes = open.whole()?;
        if open.is_flawed() {
            self.abandon(place, abandon);
            return None;
        }
        let id_use = self.history.id_use(key);
        let udp = Udp::new(key.0, bytes).filter(|_| key.1 == UDP);
        let payload = udp.as_ref().and_then(|udp| udp.payload(&[]));
        let is_in_order = open.is_in_order();
        let checksum = match udp.as_ref().zip(payload) {
            Some((udp, payload)) if !(self.is_live && is_in_order) => udp.checksum(payload),
            _ => Checksum::Absent,
        };
        let fills_it =
            udp.is_none_or(|udp| payload.is_some_and(|own| own.length() == udp.rest.len()));
        let is_one_datagram = match (checksum, id_use) {
            (Checksum::Right, _) => true,
            // Tools leave wrong checksums in good captures, but then in all datagrams.
            (Checksum::Wrong, IdUse::Repeated { had_right_checksum: true }) => false,
            (_, IdUse::Repeated { .. }) => is_in_order && fills_it,
            (Checksum::Wrong, _) => is_in_order,
            (Checksum::Absent, IdUse::Unknown) => !open.starts_again(),
            (Checksum::Absent, IdUse::Fresh) => true,
        };
        self.history.note(key, checksum == Checksum::Right);
        if !is_one_datagram {
            let may_be_next = !is_in_order && id_use != IdUse::Fresh;
            open.shed(1, may_be_next).into_iter().for_each(abandon);
            open.doubt = (may_be_next && open.count() == 1).then_some(pause);
            return None;
        }
        // The XDP program leaves a late repeat to the kernel.
        if self.is_live || self.joined.len() == MAX_JOINED {
            self.spare.extend(self.joined.pop_front());
        }
        self.joined.push_back(self.open.remove(place)?);
        self.joined.back()?.whole()
    }

    /// Abandons the datagrams that have waited too long by `now`.
    pub fn expire(&mut self, now: u64, mut abandon: impl FnMut(Abandoned)) {
        let fragments = self.fragments;
        let is_stale = |&Partial { latest: (time, number), .. }: &Partial| {
            now.saturating_sub(time) > TIMEOUT_NS || fragments - number > MAX_DISTANCE
        };
        while let Some(place) = self.open.iter().position(is_stale) {
            self.abandon(place, &mut abandon);
        }
    }

    /// Abandons every incomplete datagram.
    pub fn finish(&mut self, mut abandon: impl FnMut(Abandoned)) {
        while !self.open.is_empty() {
            self.abandon(0, &mut abandon);
        }
    }

    fn place_of(&mut self, key: Key, abandon: impl FnMut(Abandoned)) -> usize {
        self.open.iter().rposition(|open| open.key == key).unwrap_or_else(|| {
            if self.open.len() == MAX_OPEN {
                self.abandon(0, abandon);
            }
            self.open.push_back(self.spare.pop().unwrap_or_default().reused_for(key));
            self.open.len() - 1
        })
    }

    fn abandon(&mut self, place: usize, abandon: impl FnMut(Abandoned)) {
        let Some(mut open) = self.open.remove(place) else { return };
        open.shed(open.count(), false).into_iter().for_each(abandon);
        self.history.note(open.key, false);
        self.spare.push(open);
    }
}
