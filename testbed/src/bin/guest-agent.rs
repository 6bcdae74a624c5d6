//! A guest's first process. It serves the host's requests, and is the card's application there.

use std::collections::HashMap;
use std::net::{SocketAddr, UdpSocket};
use std::process::Child;
use std::time::{Duration, Instant};
use std::{fs, io};

use anyhow::{Context, Result, bail, ensure};
use clop::{ClopConfig, Device, Poll, Ring, TransmitConfig};
use nanet_testbed::guest::protocol::{Arrivals, Progress, Reply, Request};
use nanet_testbed::shell::{self, Exit};
use nanet_testbed::{pattern, wait};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

fn main() -> Result<()> {
    let mut agent = Agent::default();
    // The first reply is to no request, and tells the host that the guest has booted.
    println!("{}", json!(Reply::Ok(Value::Null)));
    for line in io::stdin().lines() {
        let reply: Reply =
            agent.serve(serde_json::from_str(&line?)?).map_err(|error| format!("{error:#}"));
        println!("{}", serde_json::to_string(&reply)?);
    }
    Ok(())
}

#[derive(Default)]
struct Agent {
    /// The background processes by id, each with the file that takes its output.
    processes: HashMap<u32, (Child, NamedTempFile)>,
    ring: Option<Ring>,
    digest: Sha256,
    socket: Option<UdpSocket>,
}

impl Agent {
    fn serve(&mut self, request: Request) -> Result<Value> {
        Ok(match request {
            Request::Run(line) => json!(shell::attempt(&line)?),
            Request::Spawn(line) => json!(self.spawn(&line)?),
            Request::Inspect(id) => json!(self.inspect(id)?),
            Request::Signal(id, signal) => json!(self.signal(id, signal)?),
            Request::Read(path) => json!(fs::read_to_string(&path).context(path)?),
            Request::Ledger => serde_json::from_str(&Device::open_default()?.stats_json()?)?,
            Request::Register => json!(self.register()?),
            Request::Receive(count, timeout) => json!(self.receive(count, timeout)?),
            Request::Digest => json!(format!("{:x}", self.digest.clone().finalize())),
            Request::Listen(port) => json!(self.listen(port)?),
            Request::Hear => json!(self.hear()?),
            Request::Transmit { to, count, size } => json!(transmit(to, count, size)?),
        })
    }

    fn spawn(&mut self, line: &str) -> Result<u32> {
        let log = NamedTempFile::new()?;
        let child = shell::command(&format!("exec {line}")).stdout(log.reopen()?).spawn()?;
        let id = child.id();
        self.processes.insert(id, (child, log));
        Ok(id)
    }

    fn inspect(&mut self, id: u32) -> Result<Progress> {
        let (child, log) = self.processes.get_mut(&id).context("no such process")?;
        let status = child.try_wait()?;
        let output = String::from_utf8_lossy(&fs::read(log)?).into();
        let code = status.and_then(|status| status.code());
        Ok(Progress { has_ended: status.is_some(), exit: Exit { code, output } })
    }

    fn signal(&mut self, id: u32, signal: i32) -> Result<()> {
        let (child, _) = self.processes.get_mut(&id).context("no such process")?;
        if child.try_wait()?.is_none() {
            let signal = Signal::from_named_raw(signal).context("no such signal")?;
            kill_process(Pid::from_child(child), signal)?;
        }
        Ok(())
    }

    fn register(&mut self) -> Result<()> {
        (self.ring, self.digest) = (None, Sha256::new());
        // A slow guest may close a buffer for each record, and nobody reads between requests.
        let config = ClopConfig::new(1024, 9 << 10).timeout(Duration::from_millis(1));
        self.ring = Some(Device::open_default()?.register(config.details(true))?);
        Ok(())
    }

    fn listen(&mut self, port: u16) -> Result<()> {
        self.socket = None;
        let socket = self.socket.insert(UdpSocket::bind(("0.0.0.0", port))?);
        Ok(socket.set_read_timeout(Some(wait::TIMEOUT))?)
    }

    fn hear(&self) -> Result<Option<u32>> {
        let (socket, mut buffer) = (self.socket.as_ref().context("no socket")?, vec![0; 1 << 16]);
        let length = socket.recv(&mut buffer).context("nothing reached the guest's socket")?;
        Ok(pattern::verify(&buffer[..length]))
    }

    fn receive(&mut self, count: usize, timeout: Duration) -> Result<Arrivals> {
        let ring = self.ring.as_mut().context("no CLOP is registered")?;
        let (mut arrivals, start) = (Arrivals::default(), Instant::now());
        while arrivals.count() < count {
            let buffer = match ring.wait_for(timeout.saturating_sub(start.elapsed()))? {
                Poll::Ready(buffer) => buffer,
                Poll::Pending => break,
                Poll::End => bail!("the card has ended the stream"),
            };
            let details = buffer.details().unwrap_or_default();
            arrivals.queue_waits.extend(details.iter().filter_map(clop::Detail::queue_wait));
            for record in buffer.records() {
                if let Some(number) = pattern::verify(record) {
                    arrivals.intact.push(number);
                } else {
                    arrivals.others.push(record.len());
                    self.digest.update(record);
                }
            }
        }
        Ok(arrivals)
    }
}

fn transmit(to: SocketAddr, count: u32, size: usize) -> Result<()> {
    let config = TransmitConfig::new(0).slots(count as usize).max_payload(size);
    let mut transmitter = Device::open_default()?.transmitter(config)?;
    for number in 0..count {
        transmitter.send(to, &pattern::payload(number, size))?;
    }
    ensure!(transmitter.flush(wait::TIMEOUT)?, "the card did not take what was queued");
    let dropped = transmitter.totals().dropped;
    ensure!(dropped == 0, "the card dropped {dropped} of {count} datagrams of {size} bytes");
    Ok(())
}
