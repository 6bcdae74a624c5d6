//! Takes the link headers, tags and tunnels off a captured packet, down to its UDP.
//!
//! Each step reads one header and names the layer that follows. Live links do none of this.

mod link;
mod tunnel;

use nanet_engine::counters::Unreadable;
use nanet_engine::protocol::{self, Fragment, IPV4, IPV6, Udp};

use super::copies::Place;
use super::file::{ByteOrder, Packet};

/// What the next bytes are.
#[derive(Clone, Copy)]
pub enum Layer {
    /// A header of one of tcpdump.org's `LINKTYPE_` values.
    Link(u32),
    /// What follows an EtherType.
    EtherType(u16),
    /// An IP packet of either version.
    Ip,
    /// What follows an IP header.
    IpProtocol(u8),
    Gre,
}

const ETHERNET: Layer = Layer::Link(1);

pub enum Content<'a> {
    Udp(Udp<'a>),
    /// A fragment of a UDP datagram.
    Fragment(Fragment<'a>),
    /// A fragment of a tunnel's own packet.
    TunnelFragment(Fragment<'a>),
}

/// Why a packet has no [`Content`].
pub enum Skip {
    /// It is something that holds no datagram, such as ARP or TCP.
    NotUdp,
    /// It ends inside its headers.
    Short,
    /// With the number that was not understood.
    Unreadable(Unreadable, u32),
}

/// The next layer and its bytes.
type Step<'a> = Result<(Layer, &'a [u8]), Skip>;

/// Unwraps one packet, and keeps what its headers say about the capture.
pub struct Unwrapper {
    order: ByteOrder,
    interface: u32,
    /// Known only if the capture records the packet's direction.
    pub place: Option<Place>,
    /// Whether the snap length or a mirroring switch cut the packet.
    pub is_cut: bool,
}

impl Unwrapper {
    pub fn new(packet: &Packet<'_>) -> Self {
        let &Packet { order, interface, is_cut, is_outgoing, .. } = packet;
        let place = is_outgoing.map(|is_outgoing| Place::new((interface, is_outgoing)));
        Self { order, interface, place, is_cut }
    }

    /// Every header takes bytes, so this ends however deep they are nested.
    pub fn content<'a>(
        &mut self,
        mut layer: Layer,
        mut bytes: &'a [u8],
    ) -> Result<Content<'a>, Skip> {
        loop {
            (layer, bytes) = match layer {
                Layer::Link(link_type) => self.link(link_type, bytes)?,
                Layer::Ip => {
                    let is_ipv6 = bytes.first().is_some_and(|first| first >> 4 == 6);
                    (Layer::EtherType(if is_ipv6 { IPV6 } else { IPV4 }), bytes)
                }
                Layer::EtherType(ip @ (IPV4 | IPV6)) => match protocol::network(ip, bytes) {
                    protocol::Packet::Udp(udp) => return Ok(Content::Udp(udp)),
                    protocol::Packet::Fragment(piece) if piece.protocol == protocol::UDP => {
                        return Ok(Content::Fragment(piece));
                    }
                    protocol::Packet::Fragment(piece) => {
                        return tunnel::of(piece.protocol).map(|_| Content::TunnelFragment(piece));
                    }
                    protocol::Packet::Ip { protocol, payload } => {
                        (Layer::IpProtocol(protocol), payload)
                    }
                    protocol::Packet::Other => {
                        return Err(Skip::Unreadable(Unreadable::BadHeader, ip.into()));
                    }
                    protocol::Packet::Short => return Err(Skip::Short),
                },
                Layer::EtherType(ether_type) => tunnel::tag(ether_type, bytes)?,
                Layer::IpProtocol(protocol) => (tunnel::of(protocol)?, bytes),
                Layer::Gre => self.gre(bytes)?,
            };
        }
    }
}

/// A header of `N` bytes, and the rest.
fn split<const N: usize>(bytes: &[u8]) -> Result<(&[u8; N], &[u8]), Skip> {
    bytes.split_first_chunk().ok_or(Skip::Short)
}

fn skip(length: usize, bytes: &[u8]) -> Result<&[u8], Skip> {
    bytes.get(length..).ok_or(Skip::Short)
}

/// What follows the EtherType that starts `at` bytes in.
fn ether_type_at(at: usize, bytes: &[u8]) -> Step<'_> {
    let (&ether_type, rest) = split(skip(at, bytes)?)?;
    Ok((Layer::EtherType(u16::from_be_bytes(ether_type)), rest))
}
