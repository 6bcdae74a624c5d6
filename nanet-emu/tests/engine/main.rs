//! The engine on a virtual clock.
#![allow(clippy::unwrap_used)]

mod rig;
