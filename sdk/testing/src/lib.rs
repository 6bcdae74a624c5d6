//! A `nanet-emu` card inside a unit test.
//!
//! A [`Card`] is the real engine, device and rings in the test's own process, on a clock that the
//! test moves. It needs no root, network, sleep or `nanet-emu` command, and builds with a Rust
//! compiler alone.
//!
//! ```
//! use std::time::Duration;
//!
//! use clop::{ClopConfig, Poll};
//! use clop_testing::{Card, CardConfig};
//!
//! let card = Card::start(CardConfig::new().stage("strip:bytes=2"))?;
//! let mut ring = card.device()?.register(ClopConfig::default())?;
//! card.send(b"..hits")?;
//!
//! card.advance(Duration::from_micros(349))?;
//! assert!(matches!(ring.try_wait()?, Poll::Pending));
//! card.advance(Duration::from_micros(1))?;
//! assert!(matches!(ring.try_wait()?, Poll::Ready(buffer) if buffer.data() == b"hits"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! [`run_stages`] tests a stage without an application. For one of your own, give the
//! configuration a [catalog](CardConfig::catalog) that has it.
//!
//! ```
//! use clop_testing::{CardConfig, run_stages};
//!
//! let datagrams = [[0, 0, 0, 1], [0, 0, 0, 3], [0, 0, 0, 2], [0, 0, 0, 2]];
//! let outcome = run_stages(CardConfig::new().stage("reorder"), datagrams)?;
//! assert_eq!(outcome.data(), [[0, 0, 0, 1], [0, 0, 0, 2], [0, 0, 0, 3]]);
//! assert_eq!(outcome.ledger["stages"][0]["dropped"]["duplicate"], 1);
//! # Ok::<(), clop_testing::Error>(())
//! ```

#[doc(inline)]
pub use nanet_emu::card::testing::{
    Card, CardConfig, Datagram, Emitted, Ledger, Outcome, run_stages,
};
pub use nanet_emu::{Error, stage};
