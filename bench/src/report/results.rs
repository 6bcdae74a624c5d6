//! All the results of one run. Programs read their JSON form, so a field keeps its name.

use serde::Serialize;

use super::host::Host;
use super::rows::{ArrayRow, CapacityRow, EngineRow, FramesRow, Latency, Throughput, WorkersRow};
use super::trigger::{ChainRow, RingsRow};

#[derive(Default, Serialize)]
pub struct Report {
    pub host: Host,
    /// The far host, under `--peer`.
    pub peer: Option<Host>,
    pub rounds: u32,
    pub quick: bool,
    /// What could not be measured, and why.
    pub skipped: Vec<String>,
    pub throughput: Vec<Throughput>,
    pub capacity: Vec<CapacityRow>,
    pub frames: Vec<FramesRow>,
    pub latency: Vec<Latency>,
    /// The share of a core that an idle `adaptive` card takes.
    pub idle_cpu: Option<f64>,
    pub engine: Vec<EngineRow>,
    pub arrays: Vec<ArrayRow>,
    pub rings: Vec<RingsRow>,
    pub chain: Vec<ChainRow>,
    pub workers: Vec<WorkersRow>,
}
