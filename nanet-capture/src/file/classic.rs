//! The pcap format: a header, and then a record for each packet.

use super::input::Input;
use super::{ByteOrder, Packet, SECOND, Stop};

const FILE_HEADER: usize = 24;

pub struct Classic {
    order: ByteOrder,
    /// The nanoseconds in one unit of a time's fraction.
    tick: u64,
    record_header: usize,
    link_type: u32,
}

impl Classic {
    pub fn open(input: &mut Input) -> Option<Self> {
        let header = input.begin(FILE_HEADER).ok()?;
        ByteOrder::BOTH.into_iter().find_map(|order| {
            let [magic, _, _, _, _, link_type] = order.words(header)?;
            let (tick, record_header) = match magic {
                0xa1b2_c3d4 => (1000, 16),
                0xa1b2_3c4d => (1, 16),
                // What Wireshark calls "modified tcpdump", which some routers write.
                0xa1b2_cd34 => (1000, 24),
                _ => return None,
            };
            // The upper half of the link type tells of a frame check sequence.
            Some(Self { order, tick, record_header, link_type: link_type & 0xffff })
        })
    }

    pub fn read<'a>(&self, input: &'a mut Input) -> Result<Packet<'a>, Stop> {
        let [seconds, fraction, kept, original] =
            self.order.words(input.begin(self.record_header)?).unwrap_or_default();
        let record = input.complete(self.record_header + kept as usize, |_| kept <= original)?;
        Ok(Packet {
            time: u64::from(seconds) * SECOND + u64::from(fraction) * self.tick,
            link_type: self.link_type,
            interface: 0,
            is_outgoing: None,
            order: self.order,
            data: &record[self.record_header..],
            is_cut: kept < original,
        })
    }
}
