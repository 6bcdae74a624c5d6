//! A buffer's event, as a dictionary.

use pyo3::prelude::*;

#[derive(IntoPyObject)]
pub(crate) struct Event {
    clop: usize,
    sequence: u64,
    index: usize,
    address: usize,
    bytes: usize,
    records: usize,
    reason: String,
    first_arrival: u64,
    last_arrival: u64,
    closed_at: u64,
    lost: u64,
    strays: usize,
    restarts: usize,
}

impl From<clop::Event> for Event {
    fn from(event: clop::Event) -> Self {
        Self {
            clop: event.clop,
            sequence: event.sequence,
            index: event.index,
            address: event.address,
            bytes: event.bytes,
            records: event.records,
            reason: event.reason.to_string(),
            first_arrival: event.first_arrival,
            last_arrival: event.last_arrival,
            closed_at: event.closed_at,
            lost: event.lost,
            strays: event.strays,
            restarts: event.restarts,
        }
    }
}
