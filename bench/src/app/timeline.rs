//! What the application did with each buffer, from the journal that its library keeps.
//!
//! A *worker* is a thread that releases buffers. Its time counts for the buffer that it releases
//! next. After a release it counts for that buffer, until the worker takes or waits for another.

use std::collections::{BTreeSet, HashMap};

use clop::journal::{Entry, Kind};

/// One buffer's way. All times are nanoseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Passage {
    /// Its place in [`Timeline::clops`].
    pub clop: usize,
    pub records: u64,
    /// The share of a buffer that it fills.
    pub fullness: f64,
    /// When its first record came to the card, and out of the stages.
    pub arrived: u64,
    pub written: u64,
    pub closed: u64,
    pub taken: u64,
    pub released: u64,
    pub answered: Option<u64>,
    pub worker: u64,
    pub work: Work,
}

/// A worker's time on a buffer.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Work {
    pub to_release: u64,
    pub to_answer: Option<u64>,
    pub total: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Clop {
    pub buffers: usize,
    pub timeout: u64,
    pub workers: BTreeSet<u64>,
}

#[derive(Default)]
pub struct Timeline {
    pub clops: Vec<Clop>,
    /// The buffers that were released, in the order of closing.
    pub passages: Vec<Passage>,
}

pub const STEPS: [&str; 4] = ["stages", "filling", "waiting", "held"];

impl Passage {
    /// The time in each of the [`STEPS`].
    pub fn steps(&self) -> [u64; 4] {
        let times = [self.arrived, self.written, self.closed, self.taken, self.released];
        std::array::from_fn(|step| times[step + 1].saturating_sub(times[step]))
    }

    pub fn latency(&self) -> u64 {
        self.released.saturating_sub(self.arrived)
    }
}

/// A thread, as of its latest entry.
#[derive(Default)]
struct Thread {
    /// Its clock then, unless it began to wait.
    busy_since: Option<u64>,
    /// Its work towards the next release.
    work: u64,
    /// The buffer that it has released, if it has not taken or waited for another since.
    finishing: Option<usize>,
}

impl Timeline {
    /// With `has_own_cores`, the time that a thread has waited for a CPU is no work.
    pub fn new(
        journal: impl Iterator<Item = Entry>,
        has_stages: bool,
        has_own_cores: bool,
    ) -> Self {
        let (mut clops, mut passages) = (Vec::<Clop>::new(), Vec::<Passage>::new());
        let (mut numbers, mut held, mut latest) = (HashMap::new(), HashMap::new(), HashMap::new());
        let mut threads = HashMap::<u64, Thread>::new();
        for entry in journal {
            let thread = threads.entry(entry.thread).or_default();
            let clock = entry.time.saturating_sub(if has_own_cores { entry.delay } else { 0 });
            let elapsed = thread.busy_since.replace(clock).map(|since| clock.saturating_sub(since));
            match thread.finishing.filter(|_| entry.kind != Kind::Released) {
                Some(buffer) => passages[buffer].work.total += elapsed.unwrap_or(0),
                None => thread.work += elapsed.unwrap_or(0),
            }
            match entry.kind {
                Kind::Registered => {
                    numbers.insert(entry.clop, clops.len());
                    let (buffers, timeout) = (entry.buffers as usize, entry.timeout);
                    clops.push(Clop { buffers, timeout, workers: BTreeSet::new() });
                    *thread = Thread::default();
                }
                Kind::Idle => (thread.busy_since, thread.finishing) = (None, None),
                Kind::Took => {
                    let Some(&clop) = numbers.get(&entry.clop) else { continue };
                    held.insert((entry.clop, entry.sequence), (passages.len(), entry.thread));
                    latest.insert((entry.thread, entry.closed_at), passages.len());
                    let stages = if has_stages { time_in_stages(&entry, &clops[clop]) } else { 0 };
                    passages.push(Passage {
                        clop,
                        records: entry.records,
                        fullness: entry.fullness as f64 / 1e6,
                        arrived: entry.first_arrival,
                        written: (entry.first_arrival + stages).min(entry.closed_at),
                        closed: entry.closed_at,
                        taken: entry.time,
                        ..Passage::default()
                    });
                    thread.finishing = None;
                }
                Kind::Released => {
                    let Some((buffer, taker)) = held.remove(&(entry.clop, entry.sequence)) else {
                        continue;
                    };
                    let passage = &mut passages[buffer];
                    // A thread that is handed its buffers waits for them where we cannot see it.
                    let hold = entry.time.saturating_sub(passage.taken);
                    let work = std::mem::take(&mut thread.work);
                    let is_first = taker != entry.thread && elapsed.is_none();
                    let work = if is_first { hold } else { work.min(hold) };
                    (passage.work.to_release, passage.work.total) = (work, work);
                    (passage.released, passage.worker) = (entry.time, entry.thread);
                    clops[passage.clop].workers.insert(entry.thread);
                    thread.finishing = Some(buffer);
                }
                Kind::Answered => {
                    if let Some(buffer) = latest.remove(&(entry.thread, entry.closed_at)) {
                        let Passage { answered, work, .. } = &mut passages[buffer];
                        (*answered, work.to_answer) =
                            (Some(entry.time), Some(work.total + thread.work));
                    }
                }
            }
        }
        passages.retain(|passage| passage.released > 0);
        passages.sort_by_key(|passage| passage.closed);
        Self { clops, passages }
    }

    /// The nanoseconds of work in all, and for each worker of the CLOP whose workers have the most.
    pub fn work(&self) -> (u64, u64) {
        let mut work = HashMap::<u64, u64>::new();
        self.passages.iter().for_each(|own| *work.entry(own.worker).or_default() += own.work.total);
        let mean = |Clop { workers, .. }: &Clop| {
            let all: u64 = workers.iter().filter_map(|worker| work.get(worker)).sum();
            all.checked_div(workers.len() as u64)
        };
        (work.values().sum(), self.clops.iter().filter_map(mean).max().unwrap_or(0))
    }

    pub fn workers(&self) -> usize {
        BTreeSet::from_iter(self.clops.iter().flat_map(|clop| &clop.workers)).len()
    }
}

/// The card does not say when a buffer's first record left the stages. A timeout runs from then.
/// In a buffer that has filled first, the last record's time in the stages stands in.
fn time_in_stages(buffer: &Entry, clop: &Clop) -> u64 {
    match buffer.has_timed_out {
        0 => buffer.closed_at.saturating_sub(buffer.last_arrival),
        _ => buffer.closed_at.saturating_sub(clop.timeout).saturating_sub(buffer.first_arrival),
    }
}

#[cfg(test)]
mod tests {
    use Kind::{Answered, Idle, Registered, Released, Took};

    use super::*;

    /// Each step is a thread, what it does, to which buffer, when, and its delay so far.
    fn timeline(steps: &[(u64, Kind, u64, u64, u64)], has_own_cores: bool) -> Timeline {
        let entries = steps.iter().map(|&(thread, kind, sequence, time, delay)| Entry {
            kind,
            thread,
            time,
            delay,
            sequence,
            closed_at: sequence,
            ..Entry::default()
        });
        let registration = Entry { kind: Registered, ..Entry::default() };
        Timeline::new([registration].into_iter().chain(entries), false, has_own_cores)
    }

    fn works(timeline: &Timeline) -> Vec<(u64, Option<u64>, u64)> {
        let works = timeline.passages.iter().map(|passage| passage.work);
        works.map(|work| (work.to_release, work.to_answer, work.total)).collect()
    }

    #[test]
    fn work_after_a_release_counts_and_waiting_for_a_buffer_or_a_cpu_does_not() {
        let steps = [
            (1, Took, 0, 100, 0),
            (1, Answered, 0, 104, 0),
            (1, Released, 0, 110, 0),
            (1, Idle, 0, 130, 0),
            (1, Took, 1, 500, 7),
            (1, Released, 1, 560, 57),
            (1, Answered, 1, 565, 57),
            (1, Took, 2, 566, 57),
        ];
        assert_eq!(works(&timeline(&steps, true)), [(10, Some(4), 30), (10, Some(15), 16)]);
        assert_eq!(works(&timeline(&steps, false))[1], (60, Some(65), 66));
    }

    #[test]
    fn a_pools_own_queue_is_no_work_and_its_threads_are_the_workers() {
        let taken = (0..4).map(|buffer| (1, Took, buffer, 100, 0));
        let released = [(2, 0, 110), (3, 1, 110), (2, 2, 120), (3, 3, 120)]
            .map(|(thread, buffer, time)| (thread, Released, buffer, time, 0));
        let later = [(1, Took, 4, 900, 0), (2, Released, 4, 910, 0)];
        let timeline = timeline(&Vec::from_iter(taken.chain(released).chain(later)), true);
        assert_eq!(works(&timeline), [(10, None, 10); 5]);
        assert_eq!((timeline.workers(), timeline.work()), (2, (50, 25)));
    }
}
