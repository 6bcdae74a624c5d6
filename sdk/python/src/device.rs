//! The connection to a card. Every call that waits for the card releases the GIL.

use std::path::PathBuf;
use std::time::Duration;

use clop::{ClopConfig, TransmitConfig};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::error::raise;
use crate::foreign::{self, Arrays, Piece};
use crate::ring::Ring;
use crate::transmit::Transmitter;

/// The options that were given, from `_options.checked`.
fn clop_config(options: &Bound<'_, PyDict>) -> PyResult<ClopConfig> {
    options.iter().try_fold(ClopConfig::default(), |config, (name, value)| {
        Ok(match &*name.extract::<String>()? {
            "buffers" => config.buffers(value.extract()?),
            "size" => config.size(value.extract()?),
            "timeout" => config.timeout(Duration::from_nanos(value.extract()?)),
            "max_records" => config.max_records(value.extract()?),
            "align" => config.align(value.extract()?),
            "huge_pages" => config.huge_pages(value.extract()?),
            "spin" => config.spin(Duration::from_nanos(value.extract()?)),
            "channels" => value.extract::<Vec<_>>()?.into_iter().fold(config, ClopConfig::channel),
            "sender_address" => config.sender_address(value.extract()?),
            "sender_port" => config.sender_port(value.extract()?),
            "match_bits" => {
                let (offset, bits, ignore) = value.extract()?;
                config.match_bits(offset, bits, ignore)
            }
            "tap" => config.tap(value.extract()?),
            "raw" => config.raw(value.extract()?),
            "details" => config.details(value.extract()?),
            other => return Err(PyTypeError::new_err(format!("a CLOP has no option {other}"))),
        })
    })
}

#[pyclass(frozen, module = "clop._native")]
pub(crate) struct Device(clop::Device);

#[pymethods]
impl Device {
    #[new]
    fn new(py: Python<'_>, path: Option<PathBuf>) -> PyResult<Self> {
        let open = || path.map_or_else(clop::Device::open_default, clop::Device::open);
        py.detach(open).map(Self).map_err(raise)
    }

    fn channels(&self) -> u16 {
        self.0.channels()
    }

    fn start(&self, py: Python<'_>) -> PyResult<()> {
        py.detach(|| self.0.start()).map_err(raise)
    }

    fn stats_json(&self, py: Python<'_>) -> PyResult<String> {
        py.detach(|| self.0.stats_json()).map_err(raise)
    }

    fn register(
        &self,
        py: Python<'_>,
        config: &Bound<'_, PyDict>,
        memory: Option<Vec<Piece>>,
    ) -> PyResult<Ring> {
        let config = clop_config(config)?;
        let register = || match memory {
            None => self.0.register(config),
            Some(memory) => self.0.register_in(config, memory),
        };
        py.detach(register).map(Ring::from).map_err(raise)
    }

    fn register_gpu(
        &self,
        py: Python<'_>,
        config: &Bound<'_, PyDict>,
        ordinal: u32,
        memory: Option<Arrays>,
    ) -> PyResult<Ring> {
        let config = clop_config(config)?;
        let register = || foreign::register_gpu(&self.0, config, ordinal, memory);
        py.detach(register).map(Ring::from).map_err(raise)
    }

    fn transmitter(
        &self,
        py: Python<'_>,
        channel: u16,
        slots: usize,
        max_payload: usize,
    ) -> PyResult<Transmitter> {
        let config = TransmitConfig::new(channel).slots(slots).max_payload(max_payload);
        py.detach(|| self.0.transmitter(config)).map(Transmitter::from).map_err(raise)
    }
}
