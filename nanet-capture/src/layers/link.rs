//! Link headers. Their numbers are tcpdump.org's `LINKTYPE_` values.

use nanet_engine::counters::Unreadable;

use super::{ETHERNET, Layer, Skip, Step, Unwrapper, ether_type_at, skip, split};
use crate::copies::Place;
use crate::file::ByteOrder;

const NULL: u32 = 0;
const EN10MB: u32 = 1;
pub const PPP: u32 = 9;
/// Raw IP, as old systems numbered it.
const OLD_RAW: u32 = 12;
const OLD_BSD_RAW: u32 = 14;
const PPP_HDLC: u32 = 50;
const RAW: u32 = 101;
const CISCO_HDLC: u32 = 104;
const LOOP: u32 = 108;
const LINUX_SLL: u32 = 113;
const PPI: u32 = 192;
const ERF: u32 = 197;
const IPV4: u32 = 228;
const IPV6: u32 = 229;
const NFLOG: u32 = 239;
const NETANALYZER: u32 = 240;
const NETANALYZER_TRANSPARENT: u32 = 241;
const IPOIB: u32 = 242;
const PKTAP: u32 = 258;
const ETHERNET_MPACKET: u32 = 274;
const LINUX_SLL2: u32 = 276;

impl Unwrapper {
    pub(super) fn link<'a>(&mut self, link_type: u32, bytes: &'a [u8]) -> Step<'a> {
        let unknown = Err(Skip::Unreadable(Unreadable::UnknownLinkType, link_type));
        match link_type {
            EN10MB => ether_type_at(12, bytes),
            RAW | IPV4 | IPV6 | OLD_RAW | OLD_BSD_RAW => Ok((Layer::Ip, bytes)),
            NULL | LOOP => Ok((Layer::Ip, skip(4, bytes)?)),
            LINUX_SLL => {
                // The direction, and the kind of interface. It does not say which one.
                self.place = Some(Place::new((self.interface, split::<4>(bytes)?.0)));
                ether_type_at(14, bytes)
            }
            LINUX_SLL2 => {
                let (header, rest) = split::<20>(bytes)?;
                // The interface's index and kind, and the direction.
                self.place = Some(Place::new((self.interface, &header[4..11])));
                Ok((ether_type_at(0, header)?.0, rest))
            }
            PKTAP => {
                let header = split::<40>(bytes)?.0;
                // The interface's name, and the direction.
                self.place = Some(Place::new((self.interface, &header[12..36], header[36] & 3)));
                prefixed(&header[..4], &header[8..12], bytes)
            }
            PPI => split::<8>(bytes).and_then(|(own, _)| prefixed(&own[2..4], &own[4..], bytes)),
            NETANALYZER => Ok((ETHERNET, skip(4, bytes)?)),
            NETANALYZER_TRANSPARENT => Ok((ETHERNET, skip(4 + 8, bytes)?)),
            // Any other end of the preamble marks a piece of a preempted frame.
            ETHERNET_MPACKET => match split::<8>(bytes)? {
                ([.., 0xd5], frame) => Ok((ETHERNET, frame)),
                _ => unknown,
            },
            IPOIB => Ok((ether_type_at(40, bytes)?.0, skip(44, bytes)?)),
            ERF => erf(bytes)?.map_or(unknown, Ok),
            NFLOG => nflog(self.order, bytes),
            CISCO_HDLC => ether_type_at(2, bytes),
            PPP | PPP_HDLC => ppp(bytes),
            _ => unknown,
        }
    }
}

/// What follows a header that gives its own length and the next link type.
fn prefixed<'a>(length: &[u8], link_type: &[u8], bytes: &'a [u8]) -> Step<'a> {
    match [length, link_type].map(|field| ByteOrder::Little.number(field)) {
        [0..8, _] => Err(Skip::Short),
        [length, link_type] => Ok((Layer::Link(link_type as u32), skip(length as usize, bytes)?)),
    }
}

/// The record of an Endace capture card, if its type is Ethernet or IP.
fn erf(bytes: &[u8]) -> Result<Option<(Layer, &[u8])>, Skip> {
    const MORE_HEADERS: u8 = 0x80;

    let (header, mut rest) = split::<16>(bytes)?;
    let mut last_type = header[8];
    while last_type & MORE_HEADERS != 0 {
        let (extension, after) = split::<8>(rest)?;
        (last_type, rest) = (extension[0], after);
    }
    Ok(match header[8] & !MORE_HEADERS {
        2 | 11 | 16 | 20 => Some((ETHERNET, skip(2, rest)?)),
        22 | 23 => Some((Layer::Ip, rest)),
        _ => None,
    })
}

/// A message of netfilter's log, in which the packet is one attribute.
fn nflog(order: ByteOrder, bytes: &[u8]) -> Step<'_> {
    const PAYLOAD: u64 = 9;

    let mut attributes = skip(4, bytes)?;
    loop {
        let (header, rest) = split::<4>(attributes)?;
        if order.number(&header[2..]) == PAYLOAD {
            return Ok((Layer::Ip, rest));
        }
        let length = order.number(&header[..2]) as usize;
        attributes = skip(length.max(header.len()).next_multiple_of(4), attributes)?;
    }
}

/// The address and control bytes may be left out, and so may a protocol's leading zero.
fn ppp(bytes: &[u8]) -> Step<'_> {
    match bytes.strip_prefix(&[0xff, 0x03]).unwrap_or(bytes) {
        [0x21 | 0x57, rest @ ..] | [0, 0x21 | 0x57, rest @ ..] => Ok((Layer::Ip, rest)),
        // The protocols that set the link up.
        [0x80 | 0x82 | 0xc0 | 0xc2, _, ..] => Err(Skip::NotUdp),
        [] | [_] => Err(Skip::Short),
        _ => Err(Skip::Unreadable(Unreadable::UnknownLinkType, PPP)),
    }
}
