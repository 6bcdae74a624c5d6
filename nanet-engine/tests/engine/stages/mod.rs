//! Each stage against a plain model.

mod advice;
mod ahead;
mod allocation;
mod any_input;
mod array;
mod assemble;
mod columns;
mod fields;
mod hits;
mod lengths;
mod lz4;
mod memory;
mod mep;
mod merge;
mod offsets;
mod one_fault;
mod progress;
mod reference;
mod reorder;
mod rich;
mod rising;
mod short_runs;
mod sort;
