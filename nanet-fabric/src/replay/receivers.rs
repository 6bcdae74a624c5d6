//! Writes what arrives, and measures how long it took.

use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use nanet_capture::CaptureWriter;
use nanet_output::overwrites;

use super::Replay;
use crate::model::Delivery;
use crate::topology::Node;
use crate::units::{NANOSECOND, Time};

/// In the name of the output, it stands for each receiver's own.
const HOST: &str = "{host}";

pub struct Datagram {
    pub from: SocketAddr,
    pub to: SocketAddr,
    pub payload: Vec<u8>,
}

/// What one host has received. The times are nanoseconds from a packet's sending to its arrival.
#[derive(Clone, Copy, Debug)]
pub struct Received {
    /// The destination of its first packet.
    pub address: SocketAddr,
    pub packets: u64,
    pub fastest: u64,
    pub slowest: u64,
}

impl Received {
    /// The most by which the network can have parted two packets that were sent together.
    pub fn skew(&self) -> u64 {
        self.slowest - self.fastest
    }

    /// Twice the skew, as the card itself advises, and never nothing.
    pub fn hold(&self) -> u64 {
        (2 * self.skew()).max(1000)
    }
}

pub(super) struct Receivers<'a> {
    replay: &'a Replay<'a>,
    /// A file for each host. One that they all share has the first place.
    files: Vec<Option<(PathBuf, CaptureWriter)>>,
    is_shared: bool,
    /// The capture's time at the model's time 0.
    epoch: u64,
    pub hosts: Vec<Option<Received>>,
    pub last_arrival: Time,
}

impl<'a> Receivers<'a> {
    pub fn new(replay: &'a Replay<'a>, epoch: u64) -> Result<Self> {
        let hosts = vec![None; replay.network.hosts];
        let files = hosts.iter().map(|_| None).collect();
        let is_shared = replay.output.is_some_and(|name| !name.contains(HOST));
        let mut receivers = Self { replay, files, is_shared, epoch, hosts, last_arrival: 0 };
        if is_shared {
            receivers.file(0)?;
        }
        Ok(receivers)
    }

    pub fn receive(
        &mut self,
        Delivery { host, sent_at, at, cargo }: Delivery<'_, Datagram>,
    ) -> Result<()> {
        let (time, transit) = (self.epoch + at / NANOSECOND, (at - sent_at) / NANOSECOND);
        let first = Received { address: cargo.to, packets: 0, fastest: transit, slowest: transit };
        let received = self.hosts[host].get_or_insert(first);
        received.packets += 1;
        received.fastest = received.fastest.min(transit);
        received.slowest = received.slowest.max(transit);
        self.last_arrival = at;
        let Some((path, file)) = self.file(if self.is_shared { 0 } else { host })? else {
            return Ok(());
        };
        file.write(time, cargo.from, cargo.to, &cargo.payload)
            .map_err(|cause| cannot_write(path, &cause))
    }

    pub fn finish(&mut self) -> Result<()> {
        let mut files = self.files.iter_mut().flatten();
        files.try_for_each(|(path, file)| file.finish().map_err(|cause| cannot_write(path, &cause)))
    }

    fn file(&mut self, host: Node) -> Result<Option<&mut (PathBuf, CaptureWriter)>> {
        if let (None, Some(output)) = (&self.files[host], self.replay.output) {
            // A host's name must not lead into another folder.
            let name = self.replay.network.names[host].replace('%', "%25").replace('/', "%2F");
            let name = name.strip_prefix('.').map_or(name.clone(), |rest| format!("%2E{rest}"));
            let path = PathBuf::from(output.replace(HOST, &name));
            check_apart(self.replay.input, &path)?;
            let file = CaptureWriter::claim(&path, self.replay.policy, 1, None)?;
            self.files[host] = Some((path, file));
        }
        Ok(self.files[host].as_mut())
    }
}

/// Refuses to write over a file that is being read.
pub fn check_apart(input: &Path, output: &Path) -> Result<()> {
    ensure!(
        !overwrites(output, input),
        "writing {} would destroy an input\nhelp: name another file",
        output.display()
    );
    Ok(())
}

/// No longer an `io::Error`, so that a closed pipe is not taken for the report's.
fn cannot_write(path: &Path, cause: &io::Error) -> anyhow::Error {
    anyhow!("cannot write {}: {cause}\nhelp: make room, or name another file", path.display())
}
