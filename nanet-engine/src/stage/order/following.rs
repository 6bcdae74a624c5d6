//! Following: a source falls with others, though its own keys do not show that a new run has begun.

use std::iter;

use super::state::{Core, Order};
use super::store::Arrivals;
use super::track::{Fall, Track};
use super::{Context, Id, Keyed, Part, Position, Source, Sources};

/// A fall by more rare keys than this is no small slip.
const FAR: Position = 1024;
/// A source with more packets than this in a run would hardly begin the next above them all.
const FEW_PACKETS: u64 = 8;

impl Order {
    /// When all that were sending have fallen, those that have just woken near their keys fall too.
    /// The part `newest` is the last that has been placed.
    #[cold]
    pub fn bring_along<K: Keyed>(&mut self, newest: Id, core: &mut Core<K>, cx: &mut Context) {
        let (members, grace) = (self.members(&core.sources), core.rules.grace);
        let Track { fall: Some(fall), behind_since: Some(fell), latest, count: 1.., .. } =
            core.sources.all[self.run.fallen].track
        else {
            return;
        };
        let since = fell.saturating_sub(grace);
        let is_sending = |track: &Track| track.is_awaited() && track.is_sending(since);
        let follows = |track: &Track| {
            track.woke > since.max(self.run.began.saturating_add(grace))
                && (track.latest - fall.latest).abs() <= (track.latest - latest).abs()
        };
        let tracks = core.sources.all[members.clone()].iter().map(|source| &source.track);
        let mut sending = tracks.filter(|track| is_sending(track));
        if self.run.woke_at <= since
            || !(sending.by_ref().take(self.tally.fallen).all(follows) && sending.next().is_none())
        {
            return;
        }
        for index in members {
            let Track { latest, woke, .. } = core.sources.all[index].track;
            if is_sending(&core.sources.all[index].track) {
                let number = core.next_track();
                self.run.parked_at = self.run.parked_at.max(woke);
                self.change(index, core, |track| {
                    track.start_afresh(number);
                    (track.fall, track.behind_since) = (Some(Fall::at(latest, true)), Some(woke));
                });
            }
        }

        // What they have sent since they woke leaves the order.
        let has_fallen = |part: &Part, sources: &Sources| {
            let track = &sources.all[part.source()].track;
            track.count == 0 && track.behind_since.is_some_and(|since| since <= part.since)
        };
        let mut next = Some(newest);
        while let Some(id) = next.filter(|&id| cx.store[id].since > since) {
            next = Arrivals::before(id, &cx.store);
            if let Some(node) =
                cx.store.waits_at(id).filter(|_| has_fallen(&cx.store[id], &core.sources))
            {
                self.park_some(node, has_fallen, core, cx);
            }
        }
    }

    /// A source whose latest packet has a rare key in common with one that has fallen, falls with it.
    #[inline(always)]
    pub fn align<K: Keyed>(&mut self, newest: Id, core: &mut Core<K>, cx: &mut Context) {
        if !(K::HAS_SPANS && core.rules.has_rare_keys && self.tally.fallen > 0) {
            return;
        }
        for index in self.members(&core.sources) {
            let Track { packet, behind_since, count, lowest, .. } = core.sources.all[index].track;
            // One faulty source must take no other with it. So alone it has to have just leapt far,
            // in runs too short for the other to show a fall, and not wildly beyond the other's keys.
            let covered = packet[1] - packet[0].min(lowest);
            let depths = FAR..if count > 1 { FAR * covered } else { Position::MAX };
            let counts = |track: &Track, fall: Fall| {
                let has_leapt = fall.count <= 2 && depths.contains(&(track.latest - fall.lowest));
                self.tally.fallen > 1 || has_leapt && count <= FEW_PACKETS
            };
            let mut fallen =
                core.sources.all.iter().filter(|Source { track, .. }| {
                    track.fall.is_some_and(|fall| counts(track, fall))
                });
            let mut parts = iter::successors(Some(newest), |&id| Arrivals::before(id, &cx.store));
            if behind_since.is_none()
                && fallen.any(|other| packet.iter().any(|key| other.track.packet.contains(key)))
                && let Some(id) = parts.find(|&id| cx.store[id].source() == index)
                && let Some(node) =
                    cx.store.waits_at(id).filter(|_| cx.store[id].last() == packet[1])
            {
                let (mut fall, since) = (Fall::at(packet[0], false), cx.store[id].since);
                fall.add(cx.store[id].position, packet[1]);
                self.run.parked_at = self.run.parked_at.max(since);
                self.change(index, core, |track| {
                    (track.fall, track.behind_since) = (Some(fall), Some(since))
                });
                self.park_some(node, |part, _| part.source() == index, core, cx);
            }
        }
    }

    fn park_some<K: Keyed>(
        &mut self,
        node: Id,
        chosen: impl Fn(&Part, &Sources) -> bool,
        core: &mut Core<K>,
        cx: &mut Context,
    ) {
        self.take_out(node, chosen, core, cx);
        while let Some(id) = core.parts.pop() {
            core.set_aside(id, cx);
        }
    }
}
