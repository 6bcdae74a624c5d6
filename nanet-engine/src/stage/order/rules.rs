//! The settings of the rules of order, and the options that give them.

use std::time::Duration;

use super::{Position, Wrap};
use crate::error::Result;
use crate::stage::Options;
use crate::units::nanoseconds;

pub const GRACE: Duration = Duration::from_millis(50);
/// In nanoseconds.
pub const PATIENCE: u64 = 1_000_000_000;
/// The marks move this many times in a grace.
pub const TICKS: usize = 4;
pub const MAX_WINDOW: Position = 1 << 16;
pub const ANY_PARTS: u32 = u32::MAX;

#[derive(Clone, Copy)]
pub struct Rules {
    pub wrap: Wrap,
    /// By how much the key rises from one record to the next, if keys can be missing.
    pub step: Option<i128>,
    /// How many records a source sends for one key and slot.
    pub parts: u32,
    /// How far beyond a key the parts that go out with it may be.
    pub reach: Position,
    /// The most keys that may wait.
    pub window: usize,
    /// Whether each source sends its keys in order.
    pub is_ordered: bool,
    /// Whether keys are so fine that two sources with the same one are in the same run.
    pub has_rare_keys: bool,
    /// Whether the rules apply to each source alone.
    pub is_each: bool,
    /// In nanoseconds.
    pub grace: u64,
    pub patience: u64,
    pub tick: u64,
    /// Whether they are a `hold`, which counts from a key's first record.
    pub is_fixed: bool,
    pub(super) names_jump: bool,
}

impl Rules {
    /// Reads `hold`. By default the patience outwaits the stages before this one.
    pub fn read(options: &mut Options, wrap: Wrap, grace: Duration) -> Result<Self> {
        let hold = options.duration("hold")?.map(nanoseconds);
        let patience = PATIENCE.saturating_add(options.chain_hold);
        Ok(Self::new(wrap, hold, nanoseconds(grace), patience))
    }

    /// Reads `hold`, for a stage that always has one.
    pub fn read_fixed(options: &mut Options, wrap: Wrap, own: Duration) -> Result<Self> {
        let default = nanoseconds(own).saturating_add(options.chain_hold);
        let hold = options.duration("hold")?.map_or(default, nanoseconds);
        Ok(Self::new(wrap, Some(hold), hold, hold))
    }

    fn new(wrap: Wrap, hold: Option<u64>, grace: u64, patience: u64) -> Self {
        let (grace, patience) = (hold.unwrap_or(grace), hold.unwrap_or(patience));
        Self {
            wrap,
            step: None,
            parts: 1,
            reach: 0,
            window: usize::MAX,
            is_ordered: false,
            has_rare_keys: false,
            is_each: false,
            grace,
            patience,
            tick: grace.div_ceil(TICKS as u64).max(1),
            is_fixed: hold.is_some(),
            names_jump: false,
        }
    }

    /// Reads `step`.
    pub fn read_step(&mut self, options: &mut Options, default: i128) -> Result<()> {
        let step = options.within("step", 0..=self.wrap.range / 4)?.unwrap_or(default);
        self.step = (step > 0).then_some(step);
        Ok(())
    }

    /// Stored configurations may name `jump`.
    pub fn ignore_jump(&mut self, options: &mut Options) {
        self.names_jump = options.remove("jump");
    }

    /// How long a record waits while its source goes on sending, for the next stage to outwait.
    pub(super) fn usual_wait(&self) -> u64 {
        if self.is_each && !self.is_fixed { self.grace + self.tick } else { self.patience }
    }

    /// Whether keys go out as the marks tick. A `hold` ends before a mark could pass.
    #[inline]
    pub(super) fn has_ticks(&self) -> bool {
        !self.is_ordered && !self.is_fixed
    }

    /// The end of the tick that `time` is in.
    pub(super) fn end_of_tick(&self, time: u64) -> u64 {
        (time / self.tick).saturating_add(1).saturating_mul(self.tick)
    }
}
