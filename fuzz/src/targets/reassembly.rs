//! Fragments of a few honest datagrams, among lying ones and floods.

use etherparse::UdpHeader;
use fastrand::Rng;
use nanet_engine::protocol::reassembly::Reassembly;
use nanet_engine::protocol::{Addresses, Fragment, UDP};

use crate::input::{Choices, noise};

const SECOND: u64 = 1_000_000_000;
/// Each flood opens this many datagrams, so three push an honest one out.
const FLOOD: usize = 100;

pub fn seed(rng: &mut Rng) -> Vec<u8> {
    noise(rng, 300)
}

/// A datagram, and which of its 8-byte blocks have been sent since it was last joined.
struct Honest {
    bytes: Vec<u8>,
    sent: Vec<bool>,
}

impl Honest {
    fn new(id: u8, length: u16) -> Self {
        let mut bytes: Vec<_> = (0..length).map(|at| (at % 251) as u8 ^ id).collect();
        // With a right checksum, they may come in any order and under one id.
        let Addresses { source, destination, .. } = addresses(1);
        let [source, destination] = [source, destination].map(u128::to_be_bytes);
        let header = UdpHeader { source_port: 1, destination_port: 7, length, checksum: 0 };
        let checksum = header.calc_checksum_ipv6_raw(source, destination, &bytes[8..]).unwrap();
        bytes[..8].copy_from_slice(&UdpHeader { checksum, ..header }.to_bytes());
        Self { sent: vec![false; bytes.len().div_ceil(8)], bytes }
    }
}

fn addresses(source: u128) -> Addresses {
    Addresses { source, destination: 9, is_ipv4: false }
}

fn fragment(source: u128, id: u32, offset: usize, data: &[u8], is_last: bool) -> Fragment<'_> {
    let (addresses, length) = (addresses(source), data.len());
    Fragment { addresses, ipv4_header: &[], protocol: UDP, id, offset, is_last, length, data }
}

pub fn check(input: &[u8]) {
    let (mut choices, mut reassembly) = (Choices::new(input), Reassembly::default());
    let mut honest = [0, 1, 2].map(|id| Honest::new(id, choices.one_of(&[9, 24, 61, 300, 2000])));
    let mut lies: Vec<(u32, usize, Vec<u8>)> = Vec::new();
    // Most runs have no flood, which takes a hundred times as long as all the rest.
    let most_flooded = FLOOD * choices.below(64).saturating_sub(59);
    let (mut now, mut flooded, mut lost, mut fragments) = (0, 0, 0, 0);

    while !choices.is_spent() {
        // Until then, nothing has given cause to give up an honest datagram.
        let is_calm = now <= SECOND && flooded <= 2 * FLOOD;
        match choices.below(16) {
            0..10 => {
                let id = choices.below(honest.len());
                let Honest { bytes, sent } = &mut honest[id];
                let first = choices.below(sent.len());
                let end = first + 1 + choices.below(sent.len() - first);
                let data = &bytes[8 * first..bytes.len().min(8 * end)];
                let piece = fragment(1, id as u32, 8 * first, data, end == sent.len());
                sent[first..end].fill(true);
                let is_whole = !sent.contains(&false);
                match reassembly.add(now, &piece, |_| lost += 1) {
                    Some(udp) => {
                        assert!(is_whole, "joined with a hole");
                        assert_eq!(udp.payload(&[]).unwrap().whole(), Some(&bytes[8..]));
                        sent.fill(false);
                    }
                    None => assert!(!(is_whole && is_calm), "complete, and not joined"),
                }
            }
            10..14 => {
                let (id, offset) =
                    (choices.below(3) as u32, choices.one_of(&[0, 8, 16, 24, 65528]));
                let data: Vec<u8> = (0..choices.below(25)).map(|_| choices.any()).collect();
                let mut piece = fragment(2, id, offset, &data, choices.any());
                piece.length += choices.one_of(&[0, 0, 0, 0, 1, 8, 60_000]);
                lies.push((id, offset, data.clone()));
                let udp = reassembly.add(now, &piece, |_| lost += 1);
                let payload = udp.and_then(|udp| udp.payload(&[])?.whole()).unwrap_or_default();
                for (at, byte) in (8_usize..).zip(payload) {
                    let had_it = |(own, offset, data): &(u32, usize, Vec<u8>)| {
                        *own == id
                            && at.checked_sub(*offset).and_then(|at| data.get(at)) == Some(byte)
                    };
                    assert!(lies.iter().any(had_it), "byte {at} was in no fragment");
                }
            }
            14 if flooded < most_flooded => {
                let offset = choices.one_of(&[0, 8, 800, 65520]);
                for id in flooded..flooded + FLOOD {
                    let piece = fragment(3, id as u32, offset, &[0; 8], false);
                    assert!(reassembly.add(now, &piece, |_| lost += 1).is_none());
                }
                flooded += FLOOD;
            }
            _ => now += choices.one_of(&[1, SECOND / 100, SECOND / 2]),
        }
        fragments += 1;
    }
    reassembly.finish(|_| lost += 1);
    assert!((flooded..=flooded + fragments).contains(&lost), "{lost} counted as lost");
}
