//! The link of a card inside a test: datagrams come from the test, and go back to it.

mod datagram;
mod egress;

pub use self::datagram::Datagram;
pub use self::egress::Outbox;
