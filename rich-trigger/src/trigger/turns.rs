//! A lock that is granted in the order of sequence numbers.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

pub struct Turns<T> {
    /// Whose turn it is, and what they take turns at.
    state: Mutex<(u64, T)>,
    passed: Condvar,
}

/// Dropping it passes the turn on, used or not, so a worker that fails holds nobody up.
pub struct Turn<'a, T> {
    turns: &'a Turns<T>,
    sequence: u64,
}

impl<T> Turns<T> {
    pub fn new(value: T) -> Self {
        Self { state: Mutex::new((0, value)), passed: Condvar::new() }
    }

    /// Every number from 0 up must be claimed, once.
    pub fn claim(&self, sequence: u64) -> Turn<'_, T> {
        Turn { turns: self, sequence }
    }

    pub fn into_inner(self) -> T {
        self.state.into_inner().unwrap_or_else(PoisonError::into_inner).1
    }
}

impl<T> Turn<'_, T> {
    /// Waits until all earlier turns have passed.
    pub fn take<R>(self, work: impl FnOnce(&mut T) -> R) -> R {
        work(&mut self.wait().1)
    }

    fn wait(&self) -> MutexGuard<'_, (u64, T)> {
        let state = self.turns.state.lock().unwrap_or_else(PoisonError::into_inner);
        let state = self.turns.passed.wait_while(state, |(next, _)| *next != self.sequence);
        state.unwrap_or_else(PoisonError::into_inner)
    }
}

impl<T> Drop for Turn<'_, T> {
    fn drop(&mut self) {
        self.wait().0 += 1;
        self.turns.passed.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    #[test]
    fn turns_come_in_order_and_an_unused_one_holds_nobody_up() {
        let turns = Turns::new(Vec::new());
        thread::scope(|scope| {
            for sequence in (0..8).rev() {
                let turn = turns.claim(sequence);
                scope.spawn(move || (sequence != 3).then(|| turn.take(|seen| seen.push(sequence))));
            }
        });
        assert_eq!(turns.into_inner(), [0, 1, 2, 4, 5, 6, 7]);
    }
}
