//! Real detectors' frames, sent to a promiscuous NIC just as they were captured.

use std::collections::HashMap;
use std::fs;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use etherparse::{LaxSlicedPacket, TransportSlice};
use itertools::Itertools;
use nanet_testbed::guest::TAP;
use nanet_testbed::guest::protocol::{Arrivals, Request};
use nanet_testbed::wait;
use nix::ifaddrs::getifaddrs;
use nix::sys::socket::{AddressFamily, MsgFlags, SockFlag, SockType, sendto, socket};
use pcap_file::pcap::PcapReader;
use pcap_file::pcapng::{Block, PcapNgReader};

use super::modes;
use crate::card::Card;
use crate::matrix::Mode;
use crate::rig::{JUMBO_MTU, Rig, STANDARD_MTU};

const ETHERNET_HEADER: usize = 14;

/// A row of the manifest, with the frames of its file.
pub struct Capture {
    file: PathBuf,
    ports: Vec<u16>,
    datagrams: usize,
    sha256: String,
    frames: Vec<Vec<u8>>,
}

/// The captures that the folder's manifest marks as fit for a live wire.
pub fn load(folder: &Path) -> Result<Vec<Capture>> {
    let path = folder.join("MANIFEST.tsv");
    let manifest =
        fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
    let mut lines = manifest.lines().map(|line| line.split('\t'));
    let header = lines.next().context("the manifest is empty")?;
    let mut captures = Vec::new();
    for line in lines {
        let row: HashMap<_, _> = header.clone().zip(line).collect();
        let field = |name| row.get(name).with_context(|| format!("the manifest lacks `{name}`"));
        if *field("live")? == "yes" {
            let file = folder.join(field("file")?);
            captures.push(Capture {
                frames: frames(&file).with_context(|| format!("cannot read {}", file.display()))?,
                ports: field("ports")?.split(',').map(str::parse).collect::<Result<_, _>>()?,
                datagrams: field("datagrams")?.parse()?,
                sha256: field("payload_sha256")?.to_string(),
                file,
            });
        }
    }
    Ok(captures)
}

fn frames(file: &Path) -> Result<Vec<Vec<u8>>> {
    let (bytes, mut frames) = (fs::read(file)?, Vec::new());
    if let Ok(mut reader) = PcapReader::new(&bytes[..]) {
        while let Some(packet) = reader.next_packet() {
            frames.push(packet?.data().to_vec());
        }
    } else {
        let mut reader = PcapNgReader::new(&bytes[..])?;
        while let Some(block) = reader.next_block() {
            if let (Block::EnhancedPacket(packet), _) = block? {
                frames.push(packet.data.to_vec());
            }
        }
    }
    Ok(frames)
}

/// The captures of standard frames arrive in zero-copy, and the others in any mode at a jumbo MTU.
pub fn check(rig: &Rig, captures: &[Capture]) -> Result<()> {
    let (standard, jumbo): (Vec<_>, Vec<_>) = captures.iter().partition(|capture| {
        capture.frames.iter().all(|frame| frame.len() <= STANDARD_MTU + ETHERNET_HEADER)
    });
    for (mtu, captures) in [(STANDARD_MTU, standard), (JUMBO_MTU, jumbo)] {
        ensure!(!captures.is_empty(), "the manifest has no live capture for an MTU of {mtu}");
        let ports = captures.iter().flat_map(|capture| &capture.ports).unique().join(",");
        rig.set_mtu(mtu)?;
        let command = format!("nanet-emu run --promiscuous --channel xdp:eth0:{ports}");
        let card = Card::start(rig, &command)?;
        card.step("mode", |card| match mtu {
            STANDARD_MTU => modes::reported_mode(card, Mode::Auto),
            _ => modes::truthful_mode(card, Mode::Auto),
        })?;
        for capture in captures {
            card.step(&capture.file.display().to_string(), |card| replay(card, capture))?;
        }
        card.step("stop", |card| card.stop(0))?;
    }
    Ok(())
}

/// Each datagram is awaited before the next is sent, since a capture's senders may be on different
/// queues, between which no order holds.
fn replay(card: &Card, capture: &Capture) -> Result<()> {
    let tap = getifaddrs()?
        .filter(|entry| entry.interface_name == TAP)
        .find_map(|entry| entry.address?.as_link_addr().copied())
        .context("the tap device has gone")?;
    let wire = socket(AddressFamily::Packet, SockType::Raw, SockFlag::SOCK_CLOEXEC, None)?;
    card.register()?;
    let mut arrived = 0;
    for frame in capture.frames.iter().filter(|frame| is_for(&capture.ports, frame)) {
        sendto(wire.as_raw_fd(), frame, &tap, MsgFlags::empty())?;
        let arrivals: Arrivals = card.rig.guest.ask(&Request::Receive(1, wait::TIMEOUT))?;
        ensure!(arrivals.count() == 1, "datagram {arrived} made {} records", arrivals.count());
        arrived += 1;
    }
    ensure!(arrived == capture.datagrams, "{arrived} of {} arrived", capture.datagrams);
    let digest: String = card.rig.guest.ask(&Request::Digest)?;
    ensure!(digest == capture.sha256, "the SHA-256 is {digest}, not {}", capture.sha256);
    Ok(())
}

fn is_for(ports: &[u16], frame: &[u8]) -> bool {
    let transport = LaxSlicedPacket::from_ethernet(frame).ok().and_then(|packet| packet.transport);
    matches!(transport, Some(TransportSlice::Udp(udp)) if ports.contains(&udp.destination_port()))
}
