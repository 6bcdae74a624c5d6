//! The pcapng format: sections, each of blocks that describe an interface or hold a packet.
//!
//! Only three options are read. All others, and all other blocks, are skipped undecoded, so that
//! nothing in them can cost a packet.

use super::input::Input;
use super::{ByteOrder, LATEST_TIME, Packet, SECOND, Stop};

/// The type of a section's header, which is the same in either byte order.
pub const MAGIC: [u8; 4] = [0x0a, 0x0d, 0x0d, 0x0a];
const SECTION: u32 = u32::from_be_bytes(MAGIC);
const INTERFACE: u32 = 1;
const OBSOLETE_PACKET: u32 = 2;
const SIMPLE_PACKET: u32 = 3;
const ENHANCED_PACKET: u32 = 6;

/// A block's type and its length come before the body, and the length again after it.
const EMPTY_BLOCK: usize = 12;
const MAX_INTERFACES: usize = 1 << 16;

pub struct PcapNg {
    order: ByteOrder,
    /// Those of the current section.
    interfaces: Vec<Interface>,
    /// The last packet's time, which a simple packet shares for want of its own.
    time: u64,
}

struct Interface {
    link_type: u32,
    /// Zero for none.
    snap_length: u32,
    ticks_per_second: u128,
    offset_seconds: i64,
}

impl PcapNg {
    pub fn open(input: &mut Input) -> Option<Self> {
        let mut format = Self { order: ByteOrder::Little, interfaces: Vec::new(), time: 0 };
        format.read(input).is_ok().then_some(format)
    }

    /// Reads one block, which may be a packet.
    pub fn read<'a>(&mut self, input: &'a mut Input) -> Result<Option<Packet<'a>>, Stop> {
        let kind = self.read_block(input)?;
        let block = input.record();
        let body = &block[8..block.len() - 4];
        match kind {
            SECTION => match body.get(4..6).map(|major| self.order.number(major)) {
                Some(1) => self.interfaces.clear(),
                _ => return Err(input.damaged("a section of an unknown version")),
            },
            INTERFACE if self.interfaces.len() == MAX_INTERFACES => {
                return Err(input.damaged(format_args!("over {MAX_INTERFACES} interfaces")));
            }
            INTERFACE => {
                let interface = Interface::parse(self.order, body);
                self.interfaces.push(interface.ok_or_else(|| input.damaged("impossible length"))?);
            }
            OBSOLETE_PACKET | SIMPLE_PACKET | ENHANCED_PACKET => {
                let packet = self.packet(kind, body).ok_or_else(|| {
                    input.damaged("a packet with an impossible length or interface")
                })?;
                self.time = packet.time;
                return Ok(Some(packet));
            }
            _ => {}
        }
        Ok(None)
    }

    /// Makes the next block the input's record, and returns its type.
    fn read_block(&mut self, input: &mut Input) -> Result<u32, Stop> {
        const BYTE_ORDER_MAGIC: u64 = 0x1a2b_3c4d;
        /// The most that a packet's block is believed to hold besides the packet.
        const BLOCK_OVERHEAD: u32 = 4096;

        let start = input.begin(EMPTY_BLOCK)?;
        if start.starts_with(&MAGIC) {
            let is_right = |order: &ByteOrder| order.number(&start[8..]) == BYTE_ORDER_MAGIC;
            let Some(order) = ByteOrder::BOTH.into_iter().find(is_right) else {
                return Err(input.damaged("a section of an unknown byte order"));
            };
            self.order = order;
        }
        let [kind, length] = self.order.words(start).unwrap_or_default();
        let block = input.complete(length as usize, |start| match self.order.words(start) {
            Some([ENHANCED_PACKET, _, _, _, _, kept]) => {
                length.saturating_sub(kept) <= BLOCK_OVERHEAD
            }
            _ => true,
        })?;
        if self.order.words(&block[block.len() - 4..]) != Some([length]) {
            return Err(input.damaged("impossible length"));
        }
        Ok(kind)
    }

    fn packet<'a>(&self, kind: u32, body: &'a [u8]) -> Option<Packet<'a>> {
        const FLAGS: u64 = 2;

        let order = self.order;
        let (interface, ticks, kept, original, rest) = if kind == SIMPLE_PACKET {
            let ([original], limit) = (order.words(body)?, self.interfaces.first()?.snap_length);
            let kept = if limit == 0 { original } else { original.min(limit) };
            (0, None, kept, original, &body[4..])
        } else {
            let [word, high, low, kept, original] = order.words(body)?;
            let interface =
                if kind == OBSOLETE_PACKET { order.number(&body[..2]) as u32 } else { word };
            (interface, Some(u64::from(high) << 32 | u64::from(low)), kept, original, &body[20..])
        };
        let described = self.interfaces.get(interface as usize)?;
        let options = rest.get((kept as usize).next_multiple_of(4)..).unwrap_or_default();
        Some(Packet {
            time: ticks.map_or(self.time, |ticks| described.time(ticks)),
            link_type: described.link_type,
            interface,
            is_outgoing: match option(order, options, FLAGS, 4).map(|flags| flags & 3) {
                Some(1) => Some(false),
                Some(2) => Some(true),
                _ => None,
            },
            order,
            data: rest.get(..kept as usize)?,
            is_cut: kept < original,
        })
    }
}

impl Interface {
    fn parse(order: ByteOrder, body: &[u8]) -> Option<Self> {
        const RESOLUTION: u64 = 9;
        const OFFSET: u64 = 14;
        const MICROSECONDS: u32 = 6;

        let ([_, snap_length], options) = (order.words(body)?, &body[8..]);
        let resolution = option(order, options, RESOLUTION, 1).map_or(MICROSECONDS, |r| r as u32);
        let base: u128 = if resolution & 0x80 == 0 { 10 } else { 2 };
        Some(Self {
            link_type: order.number(&body[..2]) as u32,
            snap_length,
            ticks_per_second: base.saturating_pow(resolution & 0x7f),
            offset_seconds: option(order, options, OFFSET, 8).unwrap_or(0).cast_signed(),
        })
    }

    fn time(&self, ticks: u64) -> u64 {
        let time = (u128::from(ticks) * u128::from(SECOND) / self.ticks_per_second).cast_signed();
        let offset = i128::from(self.offset_seconds) * i128::from(SECOND);
        (time + offset).clamp(0, LATEST_TIME.into()) as u64
    }
}

/// The number in the first option that has this code and this size.
fn option(order: ByteOrder, mut options: &[u8], code: u64, size: usize) -> Option<u64> {
    const END: u64 = 0;
    loop {
        let (header, rest) = options.split_first_chunk::<4>()?;
        let length = order.number(&header[2..]) as usize;
        match order.number(&header[..2]) {
            END => return None,
            own if (own, length) == (code, size) => return Some(order.number(rest.get(..size)?)),
            _ => options = rest.get(length.next_multiple_of(4)..)?,
        }
    }
}
