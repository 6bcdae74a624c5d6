//! How each receiver is started, and asked for its totals.

use std::path::Path;
use std::process::Command;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use nanet_engine::counters::Ledger;
use nanet_testbed::process::Process;
use nanet_traffic::{Payload, pattern};

use super::search::Reading;
use crate::bare::FRAMES;
use crate::process::{Card, Piped, cpu_time, myself};
use crate::testbed::{PORT, Testbed};

const BACKLOG_FRAMES: u32 = 262_144;
/// A SPEAD-64-48 header with the four items that every packet needs.
const SPEAD_HEADER: usize = 40;
/// Python runs once for each heap, so large heaps keep it from limiting spead2.
const PACKETS_IN_HEAP: u64 = 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Peer {
    Card,
    /// The sender finishes its checksums, which on veth it otherwise leaves to an offload.
    CardChecksums,
    /// The same traffic, which the card does not check.
    CardChecksumsUnchecked,
    CardRecording,
    CardUdp,
    CardUdpGro,
    XdpDrop,
    XdpCopy,
    Recvmmsg,
    RecvmmsgGro,
    RecvmmsgGroCopy,
    Dpdk,
    Spead2,
    Spead2Gro,
}

/// How the traffic comes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Load {
    /// While the receiver runs, with its defaults.
    Stream,
    /// While the receiver is stopped. The sender's core is then free for all but the polling.
    Backlog,
}

impl Peer {
    pub const OF_STREAMS: [Self; 8] = [
        Self::XdpDrop,
        Self::XdpCopy,
        Self::Card,
        Self::Dpdk,
        Self::Recvmmsg,
        Self::RecvmmsgGro,
        Self::Spead2,
        Self::Spead2Gro,
    ];

    /// DPDK's rings are too small for a backlog, and it does not tell work from empty polls.
    pub const OF_BACKLOGS: [Self; 13] = [
        Self::XdpDrop,
        Self::XdpCopy,
        Self::Card,
        Self::CardChecksums,
        Self::CardChecksumsUnchecked,
        Self::CardRecording,
        Self::CardUdp,
        Self::CardUdpGro,
        Self::Recvmmsg,
        Self::RecvmmsgGro,
        Self::RecvmmsgGroCopy,
        Self::Spead2,
        Self::Spead2Gro,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Card => "nanet-emu",
            Self::CardChecksums => "nanet-emu-checked",
            Self::CardChecksumsUnchecked => "nanet-emu-unchecked",
            Self::CardRecording => "nanet-emu-record",
            Self::CardUdp => "nanet-emu-udp",
            Self::CardUdpGro => "nanet-emu-udp-gro",
            Self::XdpDrop => "af_xdp-drop",
            Self::XdpCopy => "af_xdp-memcpy",
            Self::Recvmmsg => "recvmmsg",
            Self::RecvmmsgGro => "recvmmsg-gro",
            Self::RecvmmsgGroCopy => "recvmmsg-gro-memcpy",
            Self::Dpdk => "dpdk",
            Self::Spead2 => "spead2",
            Self::Spead2Gro => "spead2-gro",
        }
    }

    pub fn takes(self, size: usize) -> bool {
        match self {
            // Its af_xdp driver takes no frames in several pieces.
            Self::Dpdk => size <= 1472,
            // A backlog of larger ones would overrun the recorder.
            Self::CardRecording => size <= 256,
            Self::Spead2 | Self::Spead2Gro => size > SPEAD_HEADER,
            _ => true,
        }
    }

    /// Tries out a peer that is not ours, and says how to get it.
    pub fn check(self, testbed: &Testbed, python: &Path) -> Result<()> {
        let remedy = match self {
            Self::Dpdk => "install dpdk-dev, librte-net-af-xdp23 and librte-mempool-ring23",
            Self::Spead2 | Self::Spead2Gro => {
                "`pip install spead2`, and name that Python with --python"
            }
            _ => return Ok(()),
        };
        self.start(testbed, 64, Load::Stream, python).map(drop).map_err(|error| {
            anyhow::anyhow!("{}; {remedy}", format!("{error:#}").lines().last().unwrap_or_default())
        })
    }

    pub fn start<'a>(
        self,
        testbed: &'a Testbed,
        size: usize,
        load: Load,
        python: &Path,
    ) -> Result<Running<'a>> {
        let interface = testbed.interface(size);
        let frames = if load == Load::Stream { FRAMES } else { BACKLOG_FRAMES }.to_string();
        let (xdp, udp) =
            (format!("xdp:{interface}:{PORT}"), format!("udp:{}", testbed.target(size)));
        let for_backlog = |channel: &str, options: &[&str]| {
            testbed.beside_receiver(|| Card::start(channel, options, testbed.cpus.receiver))
        };
        let card = match self {
            Self::Card if load == Load::Stream => Some(testbed.card(size, "adaptive")?),
            Self::Card | Self::CardChecksums => Some(for_backlog(&xdp, &["--frames", &frames])?),
            Self::CardChecksumsUnchecked => {
                Some(for_backlog(&xdp, &["--frames", &frames, "--accept-bad-checksums"])?)
            }
            Self::CardRecording => {
                Some(for_backlog(&xdp, &["--frames", &frames, "--record", "/dev/null"])?)
            }
            Self::CardUdp => Some(for_backlog(&udp, &[])?),
            Self::CardUdpGro => Some(for_backlog(&udp, &["--udp-gro"])?),
            _ => None,
        };
        let mut command = myself()?;
        command.arg("receive");
        match self {
            Self::Card
            | Self::CardChecksums
            | Self::CardChecksumsUnchecked
            | Self::CardRecording
            | Self::CardUdp
            | Self::CardUdpGro => command.arg("consumer").args(card.as_ref().map(Card::path)),
            Self::XdpDrop => command.args(["xdp-drop", interface, &frames]),
            Self::XdpCopy => command.args(["xdp-copy", interface, &frames]),
            Self::Recvmmsg => command.args(["recvmmsg", &size.to_string()]),
            Self::RecvmmsgGro => command.args(["recvmmsg-gro", &size.to_string()]),
            Self::RecvmmsgGroCopy => command.args(["recvmmsg-gro-copy", &size.to_string()]),
            Self::Dpdk => {
                // It does not wait for the previous receiver's queue to be freed.
                thread::sleep(Duration::from_millis(100));
                command = testpmd(interface, testbed.cpus.receiver);
                &mut command
            }
            Self::Spead2 | Self::Spead2Gro => {
                let numbers = [PORT.into(), size, (size - SPEAD_HEADER) * PACKETS_IN_HEAP as usize];
                command = Command::new(python);
                command
                    .args(["-c", include_str!("spead2_receiver.py")])
                    .args(numbers.map(|n| n.to_string()))
            }
        };
        let receiver = match (load, &card) {
            (Load::Backlog, Some(_)) => testbed.beside_receiver(|| Piped::spawn(&mut command))?,
            _ => testbed.as_receiver(|| Piped::spawn(&mut command))?,
        };
        let mut running = Running { peer: self, receiver, card, testbed, size, trials: 0 };
        if self.merges() {
            testbed.set_gro(size, true)?;
        }
        if self.has_checksums() {
            testbed.set_checksum_offload(size, false)?;
        }
        // Its first answer shows that it is ready.
        running.read()?;
        Ok(running)
    }

    /// Whether it runs with GRO on.
    pub fn merges(self) -> bool {
        matches!(
            self,
            Self::CardUdpGro | Self::RecvmmsgGro | Self::RecvmmsgGroCopy | Self::Spead2Gro
        )
    }

    fn has_checksums(self) -> bool {
        matches!(self, Self::CardChecksums | Self::CardChecksumsUnchecked)
    }

    pub fn uses_af_xdp(self) -> bool {
        self.has_checksums()
            || matches!(
                self,
                Self::Card | Self::CardRecording | Self::XdpDrop | Self::XdpCopy | Self::Dpdk
            )
    }
}

/// testpmd drops what it receives unread. libxdp wants a BPF file system, which gets a mount
/// namespace of its own, as do DPDK's files under /run.
fn testpmd(interface: &str, cpu: usize) -> Command {
    const SCRIPT: &str =
        r#"mount -t bpf bpf /sys/fs/bpf && mount -t tmpfs tmpfs /run && exec stdbuf -oL "$@""#;
    let mut command = Command::new("unshare");
    command.args(["--mount", "sh", "-c", SCRIPT, "sh", "dpdk-testpmd"]);
    command.args("--no-pci --no-huge -m 128 --no-shconf --no-telemetry".split(' '));
    command.args([
        "--lcores",
        &format!("0@{cpu},1@{cpu}"),
        "--vdev",
        &format!("net_af_xdp0,iface={interface}"),
    ]);
    command.args(
        "-- -i -a --forward-mode=rxonly --burst=64 --total-num-mbufs=16384 --disable-link-check"
            .split(' '),
    );
    command
}

pub struct Running<'a> {
    peer: Peer,
    receiver: Piped,
    card: Option<Card>,
    testbed: &'a Testbed,
    size: usize,
    trials: u64,
}

impl Running<'_> {
    /// What the generator must send it, in the next trial.
    pub fn payload(&mut self) -> Box<Payload> {
        self.trials += 1;
        let first_heap = self.trials << 24;
        match self.peer {
            Peer::Spead2 | Peer::Spead2Gro => Box::new(move |packet, sequence, now| {
                let (header, body) = packet.split_at_mut(SPEAD_HEADER);
                let (heap, index, length) =
                    (sequence / PACKETS_IN_HEAP, sequence % PACKETS_IN_HEAP, body.len() as u64);
                let item = |id: u64, value: u64| 1 << 63 | id << 48 | value;
                let words = [
                    0x5304_0206_0000_0004,
                    item(1, first_heap + heap),
                    item(2, PACKETS_IN_HEAP * length),
                    item(3, index * length),
                    item(4, length),
                ];
                header.copy_from_slice(words.map(u64::to_be_bytes).as_flattened());
                pattern::write(body, sequence, now);
            }),
            _ => Box::new(pattern::write),
        }
    }

    /// The process that reads from the kernel.
    pub fn poller(&self) -> &Process {
        self.card.as_ref().map_or(&self.receiver.process, |card| &card.process)
    }

    /// The card's ledger, if this is the card.
    pub fn ledger(&self) -> Result<Option<Ledger>> {
        self.card.as_ref().map(Card::ledger).transpose()
    }

    pub fn read(&mut self) -> Result<Reading> {
        let is_dpdk = self.peer == Peer::Dpdk;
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
        if self.peer.merges() {
            let _ = self.testbed.set_gro(self.size, false);
        } else if self.peer.has_checksums() {
            let _ = self.testbed.set_checksum_offload(self.size, true);
        } else if self.peer == Peer::Dpdk {
            let _ = self.testbed.detach_program(self.size);
        }
    }
}
