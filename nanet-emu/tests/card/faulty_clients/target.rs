//! The card that the faulty clients connect to.

use std::net::UdpSocket;
use std::time::{Duration, Instant};
use std::{fs, thread};

use clop_abi::control::{Reply, Request};
use clop_abi::send_queue::Shape;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::ioctl_fionread;

use crate::good_client::GoodClient;
use crate::harness::{Card, TIMEOUT, eventually, until};
use crate::raw::{self, Raw};

/// A live card, and the one channel that the faulty clients use.
pub struct Target<'a> {
    pub(super) card: &'a Card,
    pub(super) channel: u16,
    /// Sends to that channel.
    socket: &'a UdpSocket,
    pub(super) good_client: &'a GoodClient,
}

impl<'a> Target<'a> {
    pub fn new(card: &'a Card, channel: u16, socket: &'a UdpSocket, good: &'a GoodClient) -> Self {
        let network = |of: String| fs::read_link(format!("/proc/{of}/ns/net")).unwrap();
        assert_ne!(
            network(card.process.id().to_string()),
            network("self".into()),
            "a scribbled send queue names any address, so the card needs a namespace of its own"
        );
        Self { card, channel, socket, good_client: good }
    }

    pub(super) fn clop(&self) -> Request {
        raw::tap(self.channel, raw::SMALL)
    }

    pub(super) fn send_queue(&self) -> Request {
        Request::Transmit { channel: self.channel, shape: Shape { slots: 16, max_payload: 1472 } }
    }

    /// A client that has gone this many of [`STEPS`] into registering `ring`.
    pub(super) fn client_at(&self, step: usize, ring: &Request) -> Raw {
        let raw = Raw::connect(self.card);
        for request in &[&raw::HELLO, ring, &raw::ATTACH][..step] {
            let (reply, _) = raw.ask(request);
            assert!(!matches!(reply, Reply::Refused(_)), "{request:?}: {reply:?}");
        }
        raw
    }

    /// The good client must be served while the card is stuck with the clients that `stall` makes.
    /// The card cuts those off in time, so a round in which it did proves nothing, and is repeated.
    pub(super) fn await_progress_despite(&self, stall: impl Fn() -> Vec<Raw>) {
        until("the good client is served before the bad ones are cut off", || {
            let stalled = stall();
            let unread = || stalled.iter().map(|raw| ioctl_fionread(&raw.0).unwrap()).sum::<u64>();
            eventually("the card has no more to say to them", || {
                let before = unread();
                self.good_client.await_progress();
                (unread() == before).then_some(())
            });
            let mut ends: Vec<_> =
                stalled.iter().map(|raw| PollFd::new(&raw.0, PollFlags::RDHUP)).collect();
            poll(&mut ends, Some(&Timespec::default())) == Ok(0)
        });
    }

    pub(super) fn feed(&self, bytes: usize) {
        self.socket.send(&vec![0xbd; bytes]).unwrap();
    }

    pub(super) fn feed_until(&self, what: &str, holds: impl Fn() -> bool) {
        let start = Instant::now();
        while !holds() {
            assert!(start.elapsed() < TIMEOUT, "it never happened: {what}");
            self.feed(8);
            thread::sleep(Duration::from_micros(100));
        }
    }
}

/// How many requests a client has made: none, its hello, its registration, and its attach.
pub const STEPS: [usize; 4] = [0, 1, 2, 3];
