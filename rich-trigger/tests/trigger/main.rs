//! The trigger: its ring finders against the truth, and its two commands as users run them.
#![allow(clippy::unwrap_used)]

mod command;
mod finding;
mod gpu;
mod maps;
mod rings;
mod run;
