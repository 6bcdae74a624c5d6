//! Each receiver, as something that yields the sending times of the datagrams that reach it.

use std::net::UdpSocket;
use std::time::Duration;

use anyhow::Result;
use clop::{Poll, Ring};
use nanet_traffic::pattern;

use crate::bare::{self, BareXdp, HEADERS};

/// How long a poll may wait, so that its caller can give up in the end.
const POLL_TIMEOUT: Duration = Duration::from_millis(20);

pub trait Probe: Send {
    /// Polls once, and calls `arrived` with the sending time of each datagram found.
    fn poll(&mut self, arrived: &mut dyn FnMut(u64)) -> Result<()>;
}

fn announce(payload: &[u8], arrived: &mut dyn FnMut(u64)) {
    pattern::header(payload).into_iter().for_each(|(_, sent_at)| arrived(sent_at));
}

pub struct CardProbe(pub Ring);

impl Probe for CardProbe {
    fn poll(&mut self, arrived: &mut dyn FnMut(u64)) -> Result<()> {
        if let Poll::Ready(buffer) = self.0.wait_for(POLL_TIMEOUT)? {
            announce(buffer.data(), arrived);
        }
        Ok(())
    }
}

impl Probe for BareXdp {
    fn poll(&mut self, arrived: &mut dyn FnMut(u64)) -> Result<()> {
        self.socket
            .receive(|packets| packets.for_each(|(frame, _)| announce(&frame[HEADERS..], arrived)));
        Ok(())
    }
}

pub struct SocketProbe(UdpSocket);

impl SocketProbe {
    pub fn open(blocking: bool) -> Result<Self> {
        let socket = bare::socket()?;
        socket.set_nonblocking(!blocking)?;
        socket.set_read_timeout(Some(POLL_TIMEOUT))?;
        Ok(Self(socket))
    }
}

impl Probe for SocketProbe {
    fn poll(&mut self, arrived: &mut dyn FnMut(u64)) -> Result<()> {
        let mut payload = [0; 128];
        if let Ok(length) = self.0.recv(&mut payload) {
            announce(&payload[..length], arrived);
        }
        Ok(())
    }
}
