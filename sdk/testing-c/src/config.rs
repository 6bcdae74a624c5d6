//! A card's description.

use std::ffi::{OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use clop_ffi::pointer::{self, SizeTagged};
use clop_ffi::status::{Failure, Result};
use clop_testing::CardConfig;

/// Flag: wait as a replay does, for the application's first wait and for free buffers. Nothing is
/// then lost, and calls return with the rest of their work queued.
pub const CLOP_CARD_REPLAY: u64 = 1;
/// Flag: keep what the stages emit for clop_card_take_record, in place of routing it to CLOPs.
pub const CLOP_CARD_KEEP_RECORDS: u64 = 2;

/// A card. Only `struct_size` is needed.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct clop_card_config {
    struct_size: usize,
    /// Default: those of `file`, or 1.
    channels: usize,
    /// `stage_count` stages, each written as for --stage.
    stages: *const *const c_char,
    stage_count: usize,
    /// `fault_count` faults, each written as for --fault.
    faults: *const *const c_char,
    fault_count: usize,
    /// A real card whose limits to keep to, as for --profile.
    profile: *const c_char,
    /// A configuration file, to take the channel count, stages, faults and profile from.
    file: *const c_char,
    /// CLOP_CARD_REPLAY and CLOP_CARD_KEEP_RECORDS.
    flags: u64,
}

// SAFETY: numbers and pointers of one width, after the tag.
unsafe impl SizeTagged for clop_card_config {}

impl clop_card_config {
    pub(crate) unsafe fn describe(&self) -> Result<CardConfig> {
        if self.flags & !(CLOP_CARD_REPLAY | CLOP_CARD_KEEP_RECORDS) != 0 {
            return Err(Failure::argument("`flags` has an unknown bit: use those of this header"));
        }
        let mut config = CardConfig::new()
            .replay(self.flags & CLOP_CARD_REPLAY != 0)
            .keep_records(self.flags & CLOP_CARD_KEEP_RECORDS != 0);
        if self.channels != 0 {
            config = config.channels(self.channels);
        }
        // SAFETY: the crate's rule.
        let (stages, faults, profile, file) = unsafe {
            let stages = texts(self.stages, self.stage_count, "stages")?;
            let faults = texts(self.faults, self.fault_count, "faults")?;
            (stages, faults, pointer::text(self.profile), path(self.file))
        };
        config = stages.into_iter().fold(config, CardConfig::stage);
        config = faults.into_iter().fold(config, CardConfig::fault);
        config =
            profile.iter().map(|name| name.to_string_lossy()).fold(config, CardConfig::profile);
        Ok(file.into_iter().fold(config, CardConfig::file))
    }
}

pub(crate) unsafe fn path<'a>(start: *const c_char) -> Option<&'a Path> {
    // SAFETY: the crate's rule.
    unsafe { pointer::text(start) }.map(|path| OsStr::from_bytes(path.to_bytes()).as_ref())
}

unsafe fn texts(first: *const *const c_char, count: usize, name: &str) -> Result<Vec<String>> {
    let read = |&start: &*const c_char| {
        // SAFETY: the crate's rule.
        let text = unsafe { pointer::text(start) }.map(|text| text.to_string_lossy().into_owned());
        text.ok_or_else(|| Failure::argument(format!("`{name}` holds a null: lower its count")))
    };
    // SAFETY: the crate's rule.
    unsafe { pointer::array(first, count, name) }?.iter().map(read).collect()
}
