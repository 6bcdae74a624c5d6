//! The trigger: workers take whole buffers from one ring, and their answers leave in its order.

mod answers;
mod damage;
mod outbox;
mod processor;
mod report;
mod steps;
mod trace;

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;
use clop::{Ring, Workers};

use self::answers::Answers;
pub use self::answers::Verdict;
pub use self::damage::Damage;
pub use self::outbox::Outbox;
pub use self::processor::{OnCpu, OnGpu, Processor};
pub use self::report::{Percentiles, Report};
pub use self::trace::Trace;

/// How long reading goes on after a signal, so that a card that got the same signal can flush.
const LINGER: Duration = Duration::from_millis(100);

/// Answers until the stream ends or `stop` is set. Each worker has `depth` of the `processors`.
/// The report is valid even after an error.
pub fn run<P: Processor>(
    mut ring: Ring<P::Buffer>,
    processors: &mut [P],
    depth: usize,
    mut outbox: Outbox<'_>,
    stop: &AtomicBool,
) -> (Report, Result<()>) {
    let stopping_since = OnceLock::new();
    let has_lingered = || {
        stop.load(Ordering::Relaxed) && stopping_since.get_or_init(Instant::now).elapsed() >= LINGER
    };
    let mut outputs: Vec<_> = processors.iter_mut().map(|own| (own, Answers::default())).collect();
    let outcome = Workers::new(&mut outputs).finish_when(&has_lingered).map_pipelined(
        &mut ring,
        depth,
        |buffer, (processor, answers)| processor.start(buffer, answers),
        |(processor, answers)| {
            processor.finish(answers)?;
            answers.computed_at = clop::now();
            Ok(())
        },
        |(_, answers)| outbox.send(answers),
    );
    let meter = ring.meter();
    drop(ring);
    (outbox.close(meter.totals()), outcome)
}
