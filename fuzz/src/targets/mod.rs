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

use crate::Target;

/// All of them.
pub const TARGETS: &[Target] = &[
    frame::TARGET,
    reassembly::TARGET,
    control::TARGET,
    formats::TARGET,
    keyed_stages::REORDER,
    keyed_stages::SORT,
    keyed_stages::MERGE,
    keyed_stages::ASSEMBLE,
    offsets::TARGET,
    array::TARGET,
    hits::TARGET,
    na62_stages::MEP,
    na62_stages::RICH,
    strip_lz4::TARGET,
    capture::TARGET,
    options::TARGET,
    expression::TARGET,
    inspect::TARGET,
    configuration::TARGET,
    trigger_files::MAP,
    trigger_files::EVENTS,
];
