//! The dimensions and structures that the host shares with `kernels/records.cu`.

use std::ops::Range;

use na62::Time;
use na62::m2egp::HEADER;
use zerocopy::FromBytes;

use crate::find::{Found, MAX_RINGS, Ring};

/// Threads in a block. A block takes one record.
pub const THREADS: u32 = 32;
/// 32-bit words in a row of a side table. The first two are its record's offset and length.
pub const ROW_WORDS: usize = size_of::<clop::Row>() / 4;
pub const FINDING_BYTES: usize = size_of::<Finding>();

/// The kernel's result for one event. There is one for each offset at which an event can start, so
/// that blocks need not coordinate their writes.
#[derive(FromBytes)]
#[repr(C)]
struct Finding {
    length: u32,
    coarse: u32,
    fine: u32,
    unknown_hits: u32,
    count: u32,
    rings: [[f32; 3]; MAX_RINGS],
}

/// Reads the findings of one record's events, stepping by each event's length.
pub fn events(findings: &[u8], mut rest: Range<usize>) -> impl Iterator<Item = Option<Found>> {
    std::iter::from_fn(move || {
        let place = (!rest.is_empty()).then_some(rest.start / HEADER * FINDING_BYTES)?;
        let (finding, _) = Finding::read_from_prefix(findings.get(place..)?).ok()?;
        rest.start += if finding.length == 0 { rest.len() } else { finding.length as usize };
        let rings = finding.rings.into_iter().take(finding.count as usize);
        Some((finding.length != 0).then(|| Found {
            time: Time { coarse: finding.coarse, fine: finding.fine as u8 },
            unknown_hits: finding.unknown_hits as usize,
            rings: rings.map(|[x, y, radius]| Ring { x, y, radius }).collect(),
        }))
    })
}
