//! How each receiver is started, and asked for its totals.

use std::path::Path;
use std::process::Command;
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, Result};
use nanet_engine::counters::Ledger;
use nanet_testbed::process::Process;
use nanet_traffic::{Generator, Outcome, Payload, pattern};
use tempfile::TempDir;

use super::image::{BACKLOG, SLOTS};
use super::receivers::Kind;
use super::search::{Reading, Subject};
use crate::bare::FRAMES;
use crate::plan::Plan;
use crate::process::{Card, Piped, cpu_time, myself};
use crate::testbed::{Offload, PORT, Testbed};

/// A SPEAD-64-48 header with the four items that every packet needs.
pub const SPEAD_HEADER: usize = 40;
/// Python runs once for each heap, so large heaps keep it from limiting spead2.
const PACKETS_IN_HEAP: u64 = 1024;

#[derive(Clone, Copy, PartialEq)]
pub struct Peer {
    pub name: &'static str,
    pub program: Program,
    /// The card that the program reads from, if any, and its options.
    pub card: Option<(Link, &'static [&'static str])>,
    pub offload: Offload,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Program {
    Own(Kind),
    Dpdk,
    Spead2,
    Spead2Chunks,
    Writer,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Link {
    Xdp,
    Udp,
}

/// Where a receiver runs, and with how many AF_XDP frames.
#[derive(Clone, Copy)]
pub struct Setting {
    /// Whether the card has only its poll thread on the receiver's core.
    pub is_apart: bool,
    pub frames: u32,
}

impl Setting {
    pub const DEFAULT: Self = Self { is_apart: false, frames: FRAMES };
}

impl Peer {
    pub const fn new(name: &'static str, program: Program) -> Self {
        Self { name, program, card: None, offload: Offload::Default }
    }

    pub const fn own(name: &'static str, kind: Kind) -> Self {
        Self::new(name, Program::Own(kind))
    }

    /// The card, with an application that does not read.
    pub const fn card(name: &'static str, link: Link, options: &'static [&'static str]) -> Self {
        Self { card: Some((link, options)), ..Self::own(name, Kind::Consumer) }
    }

    pub const fn with(self, offload: Offload) -> Self {
        Self { offload, ..self }
    }

    /// Tries out a program that may be missing, and notes how to get it.
    pub fn is_at_hand(self, testbed: &Testbed, plan: &Plan) -> bool {
        let remedy = match self.program {
            Program::Own(_) => return true,
            Program::Dpdk => "install dpdk-dev, librte-net-af-xdp23 and librte-mempool-ring23",
            Program::Spead2 => "name a Python that has spead2 with --python",
            Program::Spead2Chunks => "name a Python that has spead2, Numba and SciPy with --python",
            Program::Writer => "build it beside nanet-bench",
        };
        let started = self.start(testbed, 64, Setting::DEFAULT, &plan.python);
        plan.or_skip(self.name, remedy, started).is_some()
    }

    pub fn start<'a>(
        self,
        testbed: &'a Testbed,
        size: usize,
        Setting { is_apart, frames }: Setting,
        python: &Path,
    ) -> Result<Running<'a>> {
        let (interface, frames, cpus) = (testbed.interface(size), frames.to_string(), testbed.cpus);
        let cpu = if is_apart && self.card.is_some() { cpus.sender } else { cpus.receiver };
        let card = self.card.map(|(link, options)| {
            let (channel, memory) = match link {
                Link::Xdp => (format!("xdp:{interface}:{PORT}"), &["--frames", &frames][..]),
                Link::Udp => (format!("udp:{}", testbed.target(size)), &[][..]),
            };
            testbed.receiving(cpu, || Card::start(&channel, &[options, memory].concat(), cpus))
        });
        let (card, folder) = (card.transpose()?, tempfile::tempdir()?);
        let spead2 = |mode: &str, packets: u64| {
            let numbers =
                [PORT.into(), size as u64, packets, u64::from(self.offload == Offload::Gro)];
            let mut command = Command::new(python);
            command.args(["-c", include_str!("spead2_receiver.py"), mode]);
            command.args(numbers.map(|number| number.to_string()));
            command
        };
        let mut command = match self.program {
            Program::Own(kind) => {
                let mut command = myself()?;
                command.args(["receive", &kind.to_string(), interface, &frames, &size.to_string()]);
                command
            }
            Program::Dpdk => testpmd(interface, cpu),
            Program::Spead2 => spead2("heaps", PACKETS_IN_HEAP),
            Program::Spead2Chunks => spead2("chunks", SLOTS),
            Program::Writer => {
                let mut command = Command::new(env::current_exe()?.with_file_name("nanet-write"));
                command.arg(folder.path().join("{n}.h5")).arg(format!("--frames={BACKLOG}"));
                command
            }
        };
        command.envs(card.iter().map(|card| (clop_abi::device::VARIABLE, card.path())));
        let receiver = testbed.receiving(cpu, || Piped::spawn(&mut command))?;
        let mut running = Running { peer: self, receiver, card, testbed, size, _folder: folder };
        testbed.set_offload(size, self.offload, true)?;
        match self.program {
            Program::Writer => (running.receiver.process)
                .await_while_running("nanet-write", |own| Ok(own.stderr().contains("ready")))?,
            // Its first answer shows that it is ready.
            _ => _ = running.read()?,
        }
        Ok(running)
    }
}

/// testpmd drops what it receives unread. libxdp wants a BPF file system, which gets a mount
/// namespace of its own, as do DPDK's files under /run.
fn testpmd(interface: &str, cpu: usize) -> Command {
    const SCRIPT: &str =
        r#"mount -t bpf bpf /sys/fs/bpf && mount -t tmpfs tmpfs /run && exec stdbuf -oL "$@""#;
    // It does not wait for the previous receiver's queue to be freed.
    thread::sleep(Duration::from_millis(100));
    let arguments = format!(
        "dpdk-testpmd --no-pci --no-huge -m 128 --no-shconf --no-telemetry \
         --lcores 0@{cpu},1@{cpu} --vdev net_af_xdp0,iface={interface} -- -i -a \
         --forward-mode=rxonly --burst=64 --total-num-mbufs=16384 --disable-link-check"
    );
    let mut command = Command::new("unshare");
    command.args(["--mount", "sh", "-c", SCRIPT, "sh"]).args(arguments.split(' '));
    command
}

/// Makes `packet` the one with this `sequence` number, among heaps of so many `packets`.
pub fn write_spead_header(packet: &mut [u8], sequence: u64, packets: u64) {
    let length = (packet.len() - SPEAD_HEADER) as u64;
    let item = |id: u64, value: u64| 1 << 63 | id << 48 | value;
    let words = [
        0x5304_0206_0000_0004,
        item(1, 1 + sequence / packets),
        item(2, packets * length),
        item(3, sequence % packets * length),
        item(4, length),
    ];
    packet[..SPEAD_HEADER].copy_from_slice(words.map(u64::to_be_bytes).as_flattened());
}

pub struct Running<'a> {
    pub peer: Peer,
    pub receiver: Piped,
    card: Option<Card>,
    pub testbed: &'a Testbed,
    pub size: usize,
    _folder: TempDir,
}

impl Running<'_> {
    /// What the generator must send it, in the next trial.
    pub fn payload(&self) -> Box<Payload> {
        if self.peer.program != Program::Spead2 {
            return Box::new(pattern::write);
        }
        // By the microsecond, so that no two trials share a heap.
        let first = clop::now() / 1000 * PACKETS_IN_HEAP;
        Box::new(move |packet, sequence, now| {
            write_spead_header(packet, first + sequence, PACKETS_IN_HEAP);
            pattern::write(&mut packet[SPEAD_HEADER..], sequence, now);
        })
    }

    /// The process that reads from the kernel.
    pub fn poller(&self) -> &Process {
        self.card.as_ref().map_or(&self.receiver.process, |card| &card.process)
    }

    /// The card's ledger, if this is the card.
    pub fn ledger(&self) -> Result<Option<Ledger>> {
        self.card.as_ref().map(Card::ledger).transpose()
    }
}

impl Subject for Running<'_> {
    fn send(&mut self, rate: Option<u64>, duration: Duration) -> Result<Outcome> {
        let (testbed, payload) = (self.testbed, self.payload());
        let generator = Generator::new(testbed.target(self.size), self.size, 1 << 32);
        let generator = Generator { rate, duration, ..generator };
        testbed.as_sender(|| Ok(generator.run_with(&false.into(), &*payload)?))
    }

    fn read(&mut self) -> Result<Reading> {
        let is_dpdk = self.peer.program == Program::Dpdk;
        self.receiver.write_line(if is_dpdk { "show port stats 0" } else { "" })?;
        let answer = self.receiver.read_after(if is_dpdk { "RX-packets:" } else { "totals:" })?;
        let mut numbers = answer.split_whitespace().map(|word| word.parse::<u64>().ok());
        let received =
            numbers.next().flatten().with_context(|| format!("no count in `{answer}`"))?;
        let (mut busy, mut cpu) = (numbers.next().flatten(), cpu_time(&self.receiver.process));
        if let Some(card) = &self.card {
            let polling = busy_time(&card.ledger()?);
            (busy, cpu) = (busy.map(|consumer| consumer + polling), cpu + cpu_time(&card.process));
        }
        Ok(Reading { received, busy, cpu: Some(cpu) })
    }
}

pub fn busy_time(ledger: &Ledger) -> u64 {
    ledger.threads.iter().map(|thread| thread.busy_ns).sum()
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        // If this fails, the next receiver's start does, and says why.
        let _ = self.testbed.set_offload(self.size, self.peer.offload, false);
        if self.peer.program == Program::Dpdk {
            let _ = self.testbed.detach_program(self.size);
        }
    }
}
