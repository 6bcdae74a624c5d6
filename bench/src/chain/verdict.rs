//! L0's check of the trigger's answers against the simulated events.

use std::collections::HashMap;

use anyhow::Result;
use na62::mgp;
use na62::sim::Event;
use rich_trigger::find::Algorithm;
use rich_trigger::map::TubeMap;
use rich_trigger::score::TOLERANCE;
use rich_trigger::trigger::Verdict;

use super::detector::Detector;
use crate::report::Samples;

/// In nanoseconds.
const BUDGET: u64 = 1_000_000;

#[derive(Default)]
pub struct Verdicts {
    /// With the latency of each right answer, from the first fragment's send.
    pub events: Samples,
    /// Events a second, as the boards in fact sent them.
    pub rate: f64,
    /// The share of that time for which the machine stalled the boards' and L0's thread.
    pub stalled_share: f64,
    /// Events whose answer is the one that their true hits give.
    pub right: u64,
    /// Those of them inside the budget.
    pub in_time: u64,
    /// Answers that are incorrect, repeated, or for no event.
    pub wrong: u64,
    /// Answers that came after a later event's.
    pub out_of_order: u64,
    /// Right answers that have the true number of rings.
    pub true_count: u64,
    /// Right answers whose radius is a true ring's.
    pub true_radius: u64,
    /// The most events that had hits in any one packet.
    fullest_packet: u64,
}

impl Verdicts {
    /// Without an `algorithm`, the right answer is "no rings".
    pub(super) fn judge(
        events: impl Iterator<Item = Event>,
        detector: &Detector,
        algorithm: Option<Algorithm>,
    ) -> Result<Self> {
        // No two events of a burst share a tick. In reverse, so that the first of each stays.
        let (mut sent_at, mut fullest_packet) = (HashMap::new(), 0);
        for (packet, &at) in detector.packets.iter().zip(&detector.sent_at).rev() {
            let packet = mgp::Packet::parse(&packet.bytes)?;
            fullest_packet = fullest_packet.max(packet.fragments().count() as u64);
            sent_at.extend(packet.fragments().map(|fragment| (fragment.time(), at)));
        }
        let answers = &detector.answers;
        let by_time: HashMap<_, _> =
            answers.iter().rev().map(|a| (a.0.time, (a.0.id, a.1))).collect();
        let sending = detector.sent_at.last().zip(detector.sent_at.first()).map(|(b, a)| b - a);
        let sending = sending.unwrap_or_default() as f64;
        let disorder = answers.array_windows().filter(|[a, b]| a.0.time > b.0.time);

        let mut verdicts = Self {
            events: Samples { sent: sent_at.len() as u64, ..Samples::default() },
            rate: sent_at.len() as f64 * 1e9 / sending,
            stalled_share: detector.stalled as f64 / sending,
            wrong: answers.len() as u64,
            out_of_order: disorder.count() as u64,
            fullest_packet,
            ..Self::default()
        };
        let map = TubeMap::generated();
        for event in events {
            let Some(&(id, heard_at)) = by_time.get(&event.time) else { continue };
            let hits = map.locate(event.hits.iter().copied()).hits;
            let expected = Verdict::of(&algorithm.map(|how| how.rings(&hits)).unwrap_or_default());
            if id == expected.id() {
                verdicts.add_right(&event, expected, heard_at - sent_at[&event.time])?;
            }
        }
        Ok(verdicts)
    }

    /// Whether the card's `losses` can account for every bad answer. Each loss spoils at most the
    /// events of one packet.
    pub fn is_explained(&self, losses: u64) -> bool {
        let spoilt = (self.events.sent - self.right).max(self.wrong);
        self.out_of_order == 0 && spoilt <= losses * self.fullest_packet
    }

    /// Whether 80% of the right answers have the true number of rings, and 80% a true radius.
    /// Fewer than 100 answers are too few to judge, and pass.
    pub fn agrees_with_the_truth(&self) -> bool {
        self.right < 100 || 100 * self.true_count.min(self.true_radius) >= 80 * self.right
    }

    fn add_right(&mut self, truth: &Event, verdict: Verdict, latency: u64) -> Result<()> {
        let is_near = |radius: f32| (radius - f32::from(verdict.radius)).abs() <= TOLERANCE;
        self.right += 1;
        self.wrong -= 1;
        self.in_time += u64::from(latency <= BUDGET);
        self.true_count += u64::from(truth.rings.len() == usize::from(verdict.rings));
        self.true_radius += u64::from(truth.rings.iter().any(|ring| is_near(ring.radius)));
        Ok(self.events.histogram.record(latency)?)
    }
}
