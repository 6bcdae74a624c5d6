//! The connection to a card. Every call that waits for the card releases the GIL.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use clop::{ClopConfig, Gpu, TransmitConfig};
use pyo3::prelude::*;

use crate::error::raise;
use crate::gpu;
use crate::own_memory::Piece;
use crate::ring::Ring;
use crate::transmit::Transmitter;

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Config {
    buffers: Option<usize>,
    size: Option<usize>,
    timeout: u64,
    max_records: Option<usize>,
    align: usize,
    huge_pages: bool,
    spin: u64,
    channels: Vec<u16>,
    sender_address: Option<IpAddr>,
    sender_port: Option<u16>,
    match_bits: Option<(u32, u64, u64)>,
    tap: bool,
    details: bool,
}

impl From<Config> for ClopConfig {
    fn from(asked: Config) -> Self {
        let mut config = Self::default()
            .timeout(Duration::from_nanos(asked.timeout))
            .align(asked.align)
            .huge_pages(asked.huge_pages)
            .spin(Duration::from_nanos(asked.spin))
            .details(asked.details)
            .tap(asked.tap);
        config = asked.buffers.into_iter().fold(config, Self::buffers);
        config = asked.size.into_iter().fold(config, Self::size);
        if let Some(records) = asked.max_records {
            config = config.max_records(records);
        }
        if let Some(address) = asked.sender_address {
            config = config.sender_address(address);
        }
        if let Some(port) = asked.sender_port {
            config = config.sender_port(port);
        }
        if let Some((offset, bits, ignore)) = asked.match_bits {
            config = config.match_bits(offset, bits, ignore);
        }
        asked.channels.into_iter().fold(config, Self::channel)
    }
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
        config: Config,
        memory: Option<Vec<Piece>>,
    ) -> PyResult<Ring> {
        let register = || match memory {
            None => self.0.register(config.into()),
            Some(memory) => self.0.register_in(config.into(), memory),
        };
        py.detach(register).map(Ring::from).map_err(raise)
    }

    fn register_gpu(
        &self,
        py: Python<'_>,
        config: Config,
        ordinal: u32,
        memory: Option<gpu::Arrays>,
    ) -> PyResult<Ring> {
        let register = || gpu::register(&self.0, config.into(), ordinal, memory);
        py.detach(register).map(Ring::from).map_err(raise)
    }

    fn register_all(&self, py: Python<'_>, config: Config, gpu: Option<u32>) -> PyResult<Ring> {
        let register = || match gpu {
            None => self.0.register_all(config.into()).map(Ring::from),
            Some(gpu) => self.0.register_all_gpu(config.into(), &Gpu::open(gpu)?).map(Ring::from),
        };
        py.detach(register).map_err(raise)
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
