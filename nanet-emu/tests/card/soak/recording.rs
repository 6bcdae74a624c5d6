//! The card records all its channels into a rotated set. Its parts are read as they are closed.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use etherparse::{SlicedPacket, TransportSlice};
use nanet_traffic::pattern::Verifier;
use pcap_file::pcapng::{Block, PcapNgReader};

use super::figures::{PARTS, RECORDED};
use super::setup::{Role, Setup};
use crate::harness::eventually;

pub const NAME: &str = "run.pcapng.zst";
pub const PART_BYTES: u64 = 1 << 20;
pub const KEPT_BYTES: u64 = 8 << 20;

pub struct Recording<'a> {
    setup: &'a Setup,
    /// The number of the part that was read last.
    number: u64,
}

impl<'a> Recording<'a> {
    pub fn new(setup: &'a Setup) -> Self {
        Self { setup, number: 0 }
    }

    pub fn round(&mut self) {
        let (number, part) = eventually("another part is closed", || {
            let (number, path) = self.parts().into_iter().nth(1)?;
            // The card may have deleted it by now.
            (number > self.number).then(|| Some((number, fs::read(path).ok()?)))?
        });
        self.setup.figures.add(PARTS, number - self.number);
        self.number = number;
        self.setup.figures.add(RECORDED, verify(&part));
    }

    /// The parts, newest first. They must be numbered without a gap, and be within their bounds.
    fn parts(&self) -> Vec<(u64, PathBuf)> {
        let place = &self.setup.card.place;
        let part = |name: &String| {
            let number = name.strip_prefix("run.part")?.split('.').next()?;
            Some((number.parse::<u64>().unwrap(), place.path(name)))
        };
        let mut parts: Vec<_> = place.names().iter().filter_map(part).collect();
        parts.sort_by(|one, other| other.cmp(one));
        assert!(parts.windows(2).all(|pair| pair[0].0 == pair[1].0 + 1), "{parts:?}");
        // In this order, what is measured was all there at once.
        let sizes: Vec<_> =
            parts.iter().filter_map(|own| Some(own.1.metadata().ok()?.len())).collect();
        assert!(sizes.iter().all(|&size| size <= PART_BYTES), "{sizes:?}");
        assert!(sizes.iter().sum::<u64>() <= KEPT_BYTES, "{sizes:?}");
        parts
    }
}

/// Reads a part to its end, and says how many datagrams of the good channels it has verified.
fn verify(part: &[u8]) -> u64 {
    let plain = zstd::decode_all(part).unwrap();
    let (mut reader, mut verifier) = (PcapNgReader::new(&plain[..]).unwrap(), Verifier::default());
    while let Some(block) = reader.next_block() {
        if let (Block::EnhancedPacket(packet), _) = block.unwrap()
            && [Role::Good as u32, Role::GoodClient as u32].contains(&packet.interface_id)
            && let Some(TransportSlice::Udp(udp)) =
                SlicedPacket::from_ethernet(&packet.data).unwrap().transport
            // Shorter ones cannot be verified.
            && udp.payload().len() >= 16
        {
            let flow = SocketAddr::from((Ipv4Addr::from(packet.interface_id), udp.source_port()));
            verifier.check(flow, udp.payload());
        }
    }
    // There are gaps where the recorder fell behind, which the ledger counts.
    assert_eq!((verifier.corrupt, verifier.out_of_order), (0, 0), "{verifier}");
    verifier.intact
}
