//! Each stage against a plain model, in a real engine on a virtual clock.
#![allow(clippy::unwrap_used)]

mod allocation;
mod any_input;
mod card;
mod lz4;
mod mep;
mod merge;
mod plugin;
mod reorder;
mod rich;
#[allow(dead_code)]
#[path = "../engine/rig.rs"]
mod rig;
mod rising;
mod short_runs;
mod sort;
