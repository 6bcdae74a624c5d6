//! A card's description.

use clop_ffi::{Failure, Result, SizeTagged, Text, unless_zero};
use clop_testing::CardConfig;

/// Flag: wait as a replay does, for the application's first wait and for free buffers. Nothing is
/// then lost, and calls return with the rest of their work queued.
pub const CLOP_CARD_REPLAY: u64 = 1;
/// Flag: keep what the stages emit for clop_card_take_record, in place of routing it to CLOPs.
pub const CLOP_CARD_KEEP_RECORDS: u64 = 2;

/// A card. Only `struct_size` is needed.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct clop_card_config<'a> {
    struct_size: usize,
    /// Default: those of `file`, or 1.
    channels: usize,
    /// `stage_count` stages, each written as for --stage.
    pub(crate) stages: *const Text<'a>,
    pub(crate) stage_count: usize,
    /// `fault_count` faults, each written as for --fault.
    pub(crate) faults: *const Text<'a>,
    pub(crate) fault_count: usize,
    /// A real card whose limits to keep to, as for --profile.
    profile: Text<'a>,
    /// A configuration file, to take the channel count, stages, faults and profile from.
    file: Text<'a>,
    /// CLOP_CARD_REPLAY and CLOP_CARD_KEEP_RECORDS.
    flags: u64,
}

impl SizeTagged for clop_card_config<'_> {}

impl clop_card_config<'_> {
    /// `stages` and `faults` are what those fields point at.
    pub(crate) fn describe(&self, stages: &[Text], faults: &[Text]) -> Result<CardConfig> {
        if self.flags & !(CLOP_CARD_REPLAY | CLOP_CARD_KEEP_RECORDS) != 0 {
            return Err(Failure::argument("`flags` has an unknown bit: use those of this header"));
        }
        let mut config = CardConfig::new()
            .replay(self.flags & CLOP_CARD_REPLAY != 0)
            .keep_records(self.flags & CLOP_CARD_KEEP_RECORDS != 0);
        config = unless_zero(config, self.channels, CardConfig::channels);
        config = strings(stages, "stages")?.into_iter().fold(config, CardConfig::stage);
        config = strings(faults, "faults")?.into_iter().fold(config, CardConfig::fault);
        config = self.profile.string().into_iter().fold(config, CardConfig::profile);
        Ok(self.file.path().into_iter().fold(config, CardConfig::file))
    }
}

fn strings(texts: &[Text], name: &str) -> Result<Vec<String>> {
    let strings: Option<_> = texts.iter().map(|text| text.string().map(String::from)).collect();
    strings.ok_or_else(|| Failure::argument(format!("`{name}` holds a null: lower its count")))
}
