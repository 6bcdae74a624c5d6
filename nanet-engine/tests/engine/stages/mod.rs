//! Each stage against a plain model.

mod allocation;
mod any_input;
mod assemble;
mod fields;
mod lengths;
mod lz4;
mod mep;
mod merge;
mod offsets;
mod one_fault;
mod reorder;
mod rich;
mod rising;
mod short_runs;
mod sort;
