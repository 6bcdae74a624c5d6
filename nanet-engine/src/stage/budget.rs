//! The memory from which the stages take more.

use std::fmt;
use std::ops::Range;
use std::sync::atomic::AtomicUsize;

/// The memory by which all stages together may grow. The default is none.
#[doc(hidden)]
pub struct Budget {
    pub(super) left: AtomicUsize,
    pub(super) populate: Box<dyn Fn(Range<usize>) + Send + Sync>,
}

impl Budget {
    /// `populate` is told of addresses that will soon be written. It must not block.
    pub fn new(bytes: usize, populate: impl Fn(Range<usize>) + Send + Sync + 'static) -> Self {
        Self { left: bytes.into(), populate: Box::new(populate) }
    }
}

impl fmt::Debug for Budget {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.left.fmt(formatter)
    }
}

impl Default for Budget {
    fn default() -> Self {
        Self::new(0, |_| {})
    }
}
