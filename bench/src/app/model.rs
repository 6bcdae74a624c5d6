//! The queue behind a card that costs the host nothing. It is arithmetic, and reads no clock.

use std::collections::{HashMap, VecDeque};

use super::timeline::Timeline;

/// A place in a ring, with the times of what it holds.
#[derive(Clone, Copy)]
struct Slot {
    taken: u64,
    released: u64,
    fullness: f64,
}

/// Gives each buffer the times that it would have had, from its closing and the work on it.
/// Removes those for which the ring would have had no room, and returns their records.
pub fn queue(Timeline { clops, passages }: &mut Timeline) -> u64 {
    // When each worker is free again, and the latest lap of each ring.
    let (mut free_at, mut laps) = (HashMap::new(), vec![VecDeque::<Slot>::new(); clops.len()]);
    let mut lost = 0;
    passages.retain_mut(|buffer| {
        let (clop, lap) = (&clops[buffer.clop], &mut laps[buffer.clop]);
        let free = |&worker: &u64| (free_at.get(&worker).copied().unwrap_or(0), worker);
        let (free, worker) = clop.workers.iter().map(free).min().unwrap_or_default();
        let taken = buffer.closed.max(free);
        let (released, fullness) = (taken + buffer.work.to_release, buffer.fullness);

        // While half of the ring waits to be taken, the card fills a buffer past its timeout.
        let halfway = lap.iter().nth_back(clop.buffers.div_ceil(2));
        let is_behind = halfway.is_some_and(|slot| slot.taken > buffer.written);
        let is_free = |slot: &mut Slot| slot.released <= buffer.written;
        if let Some(last) =
            lap.back_mut().filter(|last| is_behind && last.fullness + fullness <= 1.0)
        {
            (last.released, last.fullness) =
                (last.released.max(released), last.fullness + fullness);
        } else if lap.len() < clop.buffers || lap.pop_front_if(is_free).is_some() {
            lap.push_back(Slot { taken, released, fullness });
        } else {
            lost += buffer.records;
            return false;
        }
        (buffer.taken, buffer.released) = (taken, released);
        buffer.answered = buffer.work.to_answer.map(|work| taken + work);
        free_at.insert(worker, taken + buffer.work.total);
        true
    });
    lost
}

#[cfg(test)]
mod tests {
    use super::super::timeline::{Clop, Passage, Work};
    use super::*;

    /// Buffers of one record, which close as it arrives.
    fn ring(buffers: usize, workers: u64, work: u64, times: impl Iterator<Item = u64>) -> Timeline {
        let work = Work { to_release: work, to_answer: Some(1), total: work };
        let one = Passage { records: 1, fullness: 1.0, work, ..Passage::default() };
        let passage = |at| Passage { arrived: at, written: at, closed: at, ..one };
        let clop = Clop { buffers, timeout: 0, workers: (0..workers).collect() };
        Timeline { clops: vec![clop], passages: times.map(passage).collect() }
    }

    #[test]
    fn a_backlog_grows_by_what_the_workers_lack() {
        for (workers, work, last) in [(1, 10, 10), (1, 12, 12 + 2 * 99), (3, 30, 30), (2, 22, 120)]
        {
            let mut timeline = ring(100, workers, work, (0..100).map(|turn| 10 * turn));
            assert_eq!(queue(&mut timeline), 0);
            let Passage { taken, answered, .. } = timeline.passages[99];
            assert_eq!((timeline.passages[99].latency(), answered), (last, Some(taken + 1)));
        }
    }

    #[test]
    fn a_full_ring_loses_the_excess() {
        // The worker has begun 250 when the last comes, and 3 more wait in the ring.
        assert_eq!(queue(&mut ring(4, 1, 40, (0..1000).map(|turn| 10 * turn))), 1000 - 253);
        assert_eq!(queue(&mut ring(4, 1, 1, [5; 7].into_iter())), 3);
    }

    #[test]
    fn in_a_stall_the_second_half_of_the_ring_fills_to_the_brim() {
        let mut timeline = ring(8, 1, 1 << 20, 0..100);
        timeline.passages.iter_mut().for_each(|buffer| buffer.fullness = 0.125);
        // One is held and four wait, so the last three take eight each.
        assert_eq!(queue(&mut timeline), 100 - 5 - 3 * 8);
    }

    #[test]
    fn work_after_the_release_delays_only_the_next_buffer() {
        let mut timeline = ring(1, 1, 50, [0, 10].into_iter());
        timeline.passages.iter_mut().for_each(|buffer| buffer.work.to_release = 5);
        assert_eq!(queue(&mut timeline), 0);
        assert_eq!(timeline.passages[1].steps(), [0, 0, 40, 5]);
    }

    /// Pollaczek and Khinchine: at a load of 0.8, M/D/1 waits twice its service time on average.
    #[test]
    fn random_arrivals_wait_as_queueing_theory_says() {
        let (mut random, mut time) = (fastrand::Rng::with_seed(1), 0.0);
        let arrivals = (0..400_000).map(|_| {
            time -= 1250.0 * (1.0 - random.f64()).ln();
            time as u64
        });
        let mut timeline = ring(1 << 16, 1, 1000, arrivals);
        queue(&mut timeline);
        let waited: u64 = timeline.passages.iter().map(|buffer| buffer.steps()[2]).sum();
        assert!((1900..2100).contains(&(waited / 400_000)), "{waited}");
    }
}
