//! What the host asks of the agent in a guest. Each request and each reply is a line of JSON.

use std::net::SocketAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// A request, documented with the value in its reply.
#[derive(Debug, Deserialize, Serialize)]
pub enum Request {
    /// Runs a command line to its end: an [`Exit`](crate::shell::Exit).
    Run(String),
    /// Starts a command in the background: its process id.
    Spawn(String),
    /// Asks after a process that was spawned: its [`Progress`].
    Inspect(u32),
    /// Sends a signal, by its number, to a process that was spawned.
    Signal(u32, i32),
    /// Reads a file: its text.
    Read(String),
    /// Asks the card for its ledger: that JSON.
    Ledger,
    /// Registers a CLOP with the card, in place of the last one.
    Register,
    /// Takes records from the CLOP until it has this many, or the time is up: [`Arrivals`].
    Receive(usize, Duration),
    /// The SHA-256, in hex, of the CLOP's records so far that were not numbered payloads.
    Digest,
    /// Binds an ordinary socket of the guest to this port, in place of the last one.
    Listen(u16),
    /// Waits for a datagram on that socket: its number, if it is an intact payload.
    Hear,
    /// Sends numbered payloads through the card, and waits until it has taken them.
    Transmit {
        /// The destination.
        to: SocketAddr,
        /// The payloads are numbered from 0 up to this.
        count: u32,
        /// The bytes in each.
        size: usize,
    },
}

/// A request's value, or why it failed.
pub type Reply = Result<serde_json::Value, String>;

/// The state of a background process.
#[derive(Debug, Deserialize, Serialize)]
pub struct Progress {
    /// Whether it has ended.
    pub has_ended: bool,
    /// Its exit status, if it has one, and its output so far.
    pub exit: crate::shell::Exit,
}

/// Records taken from the CLOP.
#[derive(Debug, Default, Deserialize, Serialize)]
pub struct Arrivals {
    /// The numbers of the [intact payloads](crate::pattern), in order of arrival.
    pub intact: Vec<u32>,
    /// The lengths of all other records.
    pub others: Vec<usize>,
    /// Each record's wait in its link's queue, where the card has measured that.
    pub queue_waits: Vec<Duration>,
}

impl Arrivals {
    /// How many records there were.
    pub fn count(&self) -> usize {
        self.intact.len() + self.others.len()
    }
}
