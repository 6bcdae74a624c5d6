//! All the results of one run. Their JSON form is a contract: fields are only ever added.

use serde::Serialize;

use super::arrays::ArrayRow;
use super::host::Host;
use super::rows::{CapacityRow, EngineRow, Latency, LongRun, Target, Throughput};
use super::trigger::{ChainRow, RingsRow};
use super::workers::WorkersRow;
use crate::effort::Effort;

#[derive(Default, Serialize)]
pub struct Report {
    pub host: Host,
    /// The far host, under `--peer`.
    pub peer: Option<Host>,
    pub(super) rounds: u32,
    pub(super) quick: bool,
    /// What could not be measured, and why.
    pub skipped: Vec<String>,
    pub throughput: Vec<Throughput>,
    pub capacity: Vec<CapacityRow>,
    pub latency: Vec<Latency>,
    /// The share of a core that an idle `adaptive` card takes.
    pub idle_cpu: Option<f64>,
    pub engine: Vec<EngineRow>,
    pub long_run: Option<LongRun>,
    pub arrays: Vec<ArrayRow>,
    pub rings: Vec<RingsRow>,
    pub chain: Vec<ChainRow>,
    pub workers: Vec<WorkersRow>,
    pub(super) targets: Vec<Target>,
}

impl Report {
    pub fn new(Effort { rounds, quick }: Effort) -> Self {
        Self { host: Host::here(), rounds, quick, ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        let rows = self.throughput.len()
            + self.capacity.len()
            + self.latency.len()
            + self.engine.len()
            + self.arrays.len()
            + self.rings.len()
            + self.chain.len()
            + self.workers.len();
        rows == 0 && self.idle_cpu.is_none() && self.long_run.is_none()
    }
}
