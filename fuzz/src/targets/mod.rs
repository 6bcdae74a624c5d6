mod array;
mod capture;
mod configuration;
mod control;
mod expression;
mod formats;
mod frame;
mod hits;
mod inspect;
mod keyed_stages;
mod na62_stages;
mod offsets;
mod options;
mod reassembly;
mod strip_lz4;
mod trigger_files;

use crate::{Target, traffic};

/// All of them.
pub const TARGETS: &[Target] = &[
    Target::new("frame", frame::check, frame::seed, 1),
    // 256 open datagrams, 16 remembered ones, and their lists of pieces.
    Target::new("reassembly", reassembly::check, reassembly::seed, 22),
    Target::new("control", control::check, control::seed, 2),
    Target::new("formats", formats::check, formats::seed, 1),
    Target::new("reorder", keyed_stages::reorder, traffic::seed, 48),
    Target::new("sort", keyed_stages::sort, traffic::seed, 48),
    Target::new("merge", keyed_stages::merge, traffic::seed, 48),
    Target::new("assemble", keyed_stages::assemble, traffic::seed, 48),
    Target::new("offsets", offsets::check, traffic::seed, 48),
    Target::new("array", array::check, traffic::seed, 48),
    Target::new("hits", hits::check, traffic::seed, 48),
    Target::new("na62-mep", na62_stages::mep, traffic::seed, 16),
    Target::new("na62-rich", na62_stages::rich, traffic::seed, 16),
    Target::new("strip-lz4", strip_lz4::check, strip_lz4::seed, 16),
    // The reader's buffer, and all that reassembly may hold.
    Target::new("capture", capture::check, capture::seed, 32),
    Target::new("options", options::check, options::seed, 16),
    Target::new("expression", expression::check, expression::seed, 1),
    Target::new("inspect", inspect::check, inspect::seed, 128),
    Target::new("configuration", configuration::check, configuration::seed, 4),
    Target::new("pmt-map", trigger_files::check_map, trigger_files::seed_map, 2),
    Target::new("events", trigger_files::check_events, trigger_files::seed_events, 1),
];
