//! Lets a stage keep the memory of a list of borrowed things from one batch to the next.

/// An empty vector in the memory of `used`, whose items differ only in their lifetimes.
#[inline]
pub fn recycle<Old, New>(mut used: Vec<Old>) -> Vec<New> {
    used.clear();
    // The standard library collects in place. The tests of allocation would show if it stopped.
    used.into_iter().filter_map(|_| None).collect()
}
