//! The ids of rings. They rise, and after a wrap skip those still in use, so that no ring can be
//! mistaken for another.

use std::collections::BTreeSet;
use std::sync::Mutex;

use clop::binding::lock;

#[derive(Default)]
pub struct RingIds(Mutex<State>);

#[derive(Default)]
struct State {
    next: u32,
    in_use: BTreeSet<u32>,
}

/// An id, which is free again when dropped.
pub struct RingId<'a> {
    pub value: u32,
    from: &'a RingIds,
}

impl RingIds {
    pub fn take(&self) -> RingId<'_> {
        let mut state = lock(&self.0);
        loop {
            let id = state.next;
            state.next = id.wrapping_add(1);
            if state.in_use.insert(id) {
                return RingId { value: id, from: self };
            }
        }
    }
}

impl Drop for RingId<'_> {
    fn drop(&mut self) {
        lock(&self.from.0).in_use.remove(&self.value);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrap_passes_over_the_ids_in_use() {
        let ids = RingIds::default();
        let [_zero, one, _two] = [(); 3].map(|()| ids.take());
        drop(one);
        lock(&ids.0).next = u32::MAX;
        assert_eq!([(); 3].map(|()| ids.take().value), [u32::MAX, 1, 3]);
    }
}
