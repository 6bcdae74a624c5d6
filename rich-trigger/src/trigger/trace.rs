//! Each buffer's way from the wire to its answer, for a trace.

use std::collections::VecDeque;

use serde_json::json;

use super::steps::Steps;
use crate::perfetto::{self, Slice};

/// How many of the latest packets are kept, of the late ones and again of the others. So a long
/// run takes bounded memory, and its good packets do not push the late ones out.
const KEPT: usize = 10_000;

/// One packet of answers.
#[derive(Default)]
pub(super) struct Passage {
    /// Counts the buffers from 0, in the order of taking.
    pub buffer: u64,
    pub events: u64,
    pub late_events: u64,
    /// The coarse times of its first and last events.
    pub coarse_times: [u32; 2],
    /// Those of its slowest event.
    pub steps: Steps,
    /// When the card sent it.
    pub sent_at: u64,
}

/// It stays in memory during the run, since writing would delay the answers.
pub struct Trace {
    late: VecDeque<Passage>,
    in_time: VecDeque<Passage>,
}

impl Default for Trace {
    fn default() -> Self {
        Self { late: VecDeque::with_capacity(KEPT), in_time: VecDeque::with_capacity(KEPT) }
    }
}

impl Trace {
    pub(super) fn add(&mut self, passage: Passage) {
        let kept = if passage.late_events > 0 { &mut self.late } else { &mut self.in_time };
        if kept.len() == KEPT {
            kept.pop_front();
        }
        kept.push_back(passage);
    }

    pub fn json(&self) -> String {
        let slices = self.late.iter().chain(&self.in_time).map(|passage| {
            let &Passage { buffer, events, late_events, coarse_times, steps, sent_at } = passage;
            let facts = json!({
                "buffer": buffer, "events": events, "late_events": late_events,
                "first_coarse_time": coarse_times[0], "last_coarse_time": coarse_times[1],
                "longest_step": steps.longest(),
            });
            // Counted back from the end, which also joins a replay's two clocks.
            let start = sent_at.saturating_sub(steps.total());
            Slice { is_late: late_events > 0, start, steps: steps.named(), facts }
        });
        perfetto::trace("rich-trigger", slices)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_early_late_packet_outlasts_any_number_of_good_ones() {
        let mut trace = Trace::default();
        for buffer in 0..3 * KEPT as u64 {
            trace.add(Passage { buffer, late_events: (buffer == 5).into(), ..Passage::default() });
        }
        let buffers = |kept: &VecDeque<Passage>| Vec::from_iter(kept.iter().map(|own| own.buffer));
        assert_eq!(buffers(&trace.late), [5]);
        assert_eq!(buffers(&trace.in_time), Vec::from_iter(2 * KEPT as u64..3 * KEPT as u64));
    }
}
