//! Reading M2EGP events.

use clop_ffi::{Failure, Result, SizeTagged};
use na62::{Time, m2egp};

/// An M2EGP event, as the `na62-rich` stage emits it.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct clop_na62_event {
    struct_size: usize,
    /// Its bytes, padding included. Where events lie back to back, the next starts this far on.
    length: usize,
    coarse: u32,
    fine: u8,
    /// How many of `hits` there are.
    hit_count: u8,
    hits_by_board: [u8; 4],
    /// The tubes' ids, 512 x board + channel, by rising board.
    hits: [u16; 255],
}

impl SizeTagged for clop_na62_event {}
// It has no padding, which a field that is added later could hide in.
const _: () = assert!(size_of::<clop_na62_event>() == 2 * size_of::<usize>() + 520);

pub(crate) fn parse(record: &[u8]) -> Result<clop_na62_event> {
    let event = m2egp::Event::parse(record).map_err(|cause| {
        Failure::argument(format!("no M2EGP event: {cause}\nhelp: use `--stage na62-rich`"))
    })?;
    let (Time { coarse, fine }, mut hits) = (event.time(), [0; m2egp::MAX_HITS]);
    hits.iter_mut().zip(event.hits()).for_each(|(place, id)| *place = id);
    Ok(clop_na62_event {
        struct_size: size_of::<clop_na62_event>(),
        length: event.bytes().len(),
        coarse,
        fine,
        hit_count: event.hits().len() as u8,
        hits_by_board: event.hits_by_board(),
        hits,
    })
}
