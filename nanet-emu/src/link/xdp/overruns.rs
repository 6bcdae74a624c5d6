//! Counts the times that a zero-copy NIC was left without frames. There are two signs of that.
//!
//! The kernel counts each attempt to take a frame from an empty fill ring. Alone that is no proof:
//! a NIC with a large ring of its own can hold every frame, and ask for more. So it counts only
//! while half of the frames or more wait in the receive ring.
//!
//! mlx5 takes 64 frames at a time or none, and the kernel does not count an attempt that finds
//! fewer (`xp_can_alloc`). So it is an overrun too if nearly all frames wait.

use std::mem;

pub struct Overruns {
    pub count: u64,
    /// How many waiting frames are half of them, and how many are nearly all.
    half: u32,
    nearly_all: u32,
    pub is_behind: bool,
    /// Whether the present backlog has been counted.
    is_counted: bool,
    /// The kernel's count when last read.
    empty_attempts: u64,
}

impl Overruns {
    /// For a socket with this many frames, and a receive ring of this size.
    pub fn new(frames: u32, ring: u32) -> Self {
        let (half, nearly_all) = (frames.min(ring) / 2, frames - (frames / 4).clamp(64, 128));
        Self { count: 0, half, nearly_all, is_behind: false, is_counted: false, empty_attempts: 0 }
    }

    /// Follows the backlog after a batch, and says whether it shows an overrun. It asks for the
    /// kernel's count, which takes a system call, only when a backlog begins or ends.
    #[inline]
    pub fn after_batch(
        &mut self,
        is_full: bool,
        waiting: u32,
        empty_attempts: impl FnOnce() -> Option<u64>,
    ) -> bool {
        let has_turned = self.is_behind != is_full && (self.is_behind || waiting >= self.half);
        let is_overrun = self.judge(waiting, has_turned.then(empty_attempts).flatten());
        self.is_behind ^= has_turned;
        self.is_counted &= is_full;
        is_overrun
    }

    /// The same at any other time, so that a backlog that never ends is seen.
    pub fn look(&mut self, waiting: u32, empty_attempts: impl FnOnce() -> Option<u64>) -> bool {
        self.is_behind |= waiting >= self.half;
        self.judge(waiting, self.is_behind.then(empty_attempts).flatten())
    }

    fn judge(&mut self, waiting: u32, empty_attempts: Option<u64>) -> bool {
        let ran_dry =
            empty_attempts.is_some_and(|now| mem::replace(&mut self.empty_attempts, now) != now);
        let is_overrun = ran_dry || waiting > self.nearly_all;
        self.count += u64::from(is_overrun && !mem::replace(&mut self.is_counted, true));
        is_overrun
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Drains each backlog in batches, from a NIC whose empty attempts grow by `attempts` with it.
    fn count(mut overruns: Overruns, attempts: u64, backlogs: &[u32]) -> u64 {
        for (&backlog, round) in backlogs.iter().zip(1..) {
            for waiting in (0..=backlog).rev().step_by(64).chain([0]) {
                overruns.after_batch(waiting > 32, waiting, || Some(round * attempts));
            }
        }
        overruns.count
    }

    #[test]
    fn a_nic_that_takes_frames_by_the_64_overruns_with_some_left() {
        for frames in [224, 448, 16_128] {
            let backlogs = [frames - 63, frames / 2, frames - 1];
            assert_eq!(count(Overruns::new(frames, 16_384), 0, &backlogs), 2, "{frames}");
        }
    }

    #[test]
    fn a_dry_fill_ring_counts_only_during_a_backlog() {
        assert_eq!(count(Overruns::new(4096, 4096), 1, &[2000, 2100, 100, 4096]), 2);
    }

    #[test]
    fn a_full_receive_ring_is_no_overrun_while_the_nic_has_its_reserve() {
        assert_eq!(count(Overruns::new(512 + 4608, 512), 0, &[512]), 0);
    }
}
