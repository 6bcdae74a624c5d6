//! The module `clop._native`: the Rust API in plain values. The package in `clop/` is what
//! applications see, and `clop/_native.pyi` describes this module to it.

mod detached;
mod device;
mod error;
mod event;
mod foreign;
mod gpu;
mod look_back;
mod merged;
mod na62;
mod ring;
mod simulator;
mod testing;
mod transmit;

use pyo3::prelude::*;

#[pymodule(name = "_native")]
mod native {
    #[pymodule_export]
    use super::{
        device::Device,
        error::{
            CardGoneError, Error, GpuError, LinkFailedError, NoGpuError, OpenError, QueueFullError,
            RefusedError,
        },
        gpu::GpuHeld,
        look_back::LookBack,
        merged::read_merged,
        na62::{read_m2egp, read_mtp, write_mtp},
        now,
        ring::{Held, Ring, wait_any},
        simulator::{simulate, tube_positions},
        testing::{Card, write_capture},
        transmit::Transmitter,
    };

    #[pymodule_init]
    fn init(module: &pyo3::Bound<'_, pyo3::types::PyModule>) -> pyo3::PyResult<()> {
        super::error::add_attributes(module.py())
    }
}

/// The clock of a live card: CLOCK_MONOTONIC, in nanoseconds.
#[pyfunction]
fn now() -> u64 {
    clop::now()
}
