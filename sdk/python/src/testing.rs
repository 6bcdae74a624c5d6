//! The card inside a test. Every call that waits for its poll thread releases the GIL.

use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use clop_testing::{CardConfig, Datagram, Emitted};
use nanet_capture::CaptureWriter;
use nanet_output::Policy;
use pyo3::exceptions::PyOSError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;

use crate::error::RefusedError;

type Address = (IpAddr, u16);
/// Payload, time, channel, sender, destination and NIC time.
type PlainDatagram<Bytes> = (Bytes, u64, u16, Address, Address, u64);

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Config {
    file: Option<PathBuf>,
    channels: Option<usize>,
    stages: Vec<String>,
    faults: Vec<String>,
    profile: Option<String>,
    replay: bool,
    keep_records: bool,
}

impl From<Config> for CardConfig {
    fn from(asked: Config) -> Self {
        let mut config = Self::new().replay(asked.replay).keep_records(asked.keep_records);
        config = asked.file.into_iter().fold(config, Self::file);
        config = asked.channels.into_iter().fold(config, Self::channels);
        config = asked.stages.into_iter().fold(config, Self::stage);
        config = asked.faults.into_iter().fold(config, Self::fault);
        asked.profile.into_iter().fold(config, Self::profile)
    }
}

#[derive(IntoPyObject)]
struct Record {
    data: Vec<u8>,
    at: u64,
    arrival: u64,
    channel: u16,
    sender: (String, u16),
    destination: (String, u16),
    nic_time: u64,
    missing_before: u32,
    starts_run: bool,
    is_stray: bool,
}

impl From<Emitted> for Record {
    fn from(Emitted { data, at, meta, .. }: Emitted) -> Self {
        let [sender, destination] = [meta.sender, meta.destination]
            .map(SocketAddr::from)
            .map(|place| (place.ip().to_string(), place.port()));
        Self {
            data,
            at,
            arrival: meta.arrival,
            channel: meta.channel,
            sender,
            destination,
            nic_time: meta.nic_time,
            missing_before: meta.missing_before,
            starts_run: meta.starts_run,
            is_stray: meta.is_stray,
        }
    }
}

#[pyclass(frozen, module = "clop._native")]
pub(crate) struct Card(clop_testing::Card);

#[pymethods]
impl Card {
    #[new]
    fn new(py: Python<'_>, config: Config) -> PyResult<Self> {
        py.detach(|| clop_testing::Card::start(config.into())).map(Self).map_err(raise)
    }

    fn path(&self) -> &Path {
        self.0.path()
    }

    fn play(&self, py: Python<'_>, datagrams: Vec<PlainDatagram<PyBackedBytes>>) -> PyResult<()> {
        let datagrams = datagrams.iter().map(|(payload, at, channel, from, to, nic_time)| {
            let datagram = Datagram::new(&payload[..]).at(*at).channel(*channel);
            datagram.sender(*from).destination(*to).nic_time(*nic_time)
        });
        py.detach(|| self.0.play(datagrams)).map_err(raise)
    }

    fn play_capture(
        &self,
        py: Python<'_>,
        path: PathBuf,
        channel: u16,
        ports: Vec<u16>,
    ) -> PyResult<()> {
        py.detach(|| self.0.play_capture(path, channel, &ports)).map_err(raise)
    }

    fn advance(&self, py: Python<'_>, nanoseconds: u64) -> PyResult<()> {
        py.detach(|| self.0.advance(Duration::from_nanos(nanoseconds))).map_err(raise)
    }

    fn now(&self, py: Python<'_>) -> PyResult<u64> {
        py.detach(|| self.0.now()).map_err(raise)
    }

    fn end(&self, py: Python<'_>) -> PyResult<()> {
        py.detach(|| self.0.end()).map_err(raise)
    }

    fn fail(&self, py: Python<'_>, channel: u16) -> PyResult<()> {
        py.detach(|| self.0.fail(channel)).map_err(raise)
    }

    fn kill(&self, py: Python<'_>) {
        py.detach(|| self.0.kill());
    }

    /// As JSON, as a table, and the total of its losses.
    fn ledger(&self, py: Python<'_>) -> PyResult<(String, String, u64)> {
        let ledger = py.detach(|| self.0.ledger()).map_err(raise)?;
        Ok((ledger.json().to_string(), ledger.to_string(), ledger.lost()))
    }

    fn transmitted(&self, py: Python<'_>) -> Vec<PlainDatagram<Vec<u8>>> {
        let plain = |sent: Datagram| {
            let [from, to] = [sent.sender, sent.destination].map(|own| (own.ip(), own.port()));
            (sent.payload, sent.at, sent.channel, from, to, sent.nic_time)
        };
        py.detach(|| self.0.transmitted()).into_iter().map(plain).collect()
    }

    fn records(&self) -> PyResult<Vec<Record>> {
        Ok(self.0.records().map_err(raise)?.into_iter().map(Record::from).collect())
    }
}

#[pyfunction]
pub(crate) fn write_capture(
    py: Python<'_>,
    path: PathBuf,
    datagrams: Vec<PlainDatagram<PyBackedBytes>>,
) -> PyResult<()> {
    py.detach(|| {
        let mut writer = CaptureWriter::create(&path, Policy::new(false)).map_err(raise)?;
        for (payload, at, _, from, to, _) in &datagrams {
            writer.write(*at, (*from).into(), (*to).into(), payload)?;
        }
        Ok(writer.finish()?)
    })
}

fn raise(error: clop_testing::Error) -> PyErr {
    match error.raw_os_error() {
        Some(errno) => PyOSError::new_err((errno, error.to_string())),
        None => RefusedError::new_err(error.to_string()),
    }
}
