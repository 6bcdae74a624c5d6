//! A udp channel sends through its own socket.

use std::net::SocketAddr;

use nanet_engine::counters::SendLoss;
use rustix::io::Errno;
use rustix::net::{self, SendFlags};
use socket2::Socket;

use crate::link::egress::{Egress, Unsent};

pub struct SocketEgress(pub Socket);

impl Egress for SocketEgress {
    fn send(&mut self, _: u64, _: u16, to: SocketAddr, data: &[u8]) -> Result<(), Unsent> {
        net::sendto(&self.0, data, SendFlags::DONTWAIT, &to).map(drop).map_err(
            |errno| match errno {
                Errno::AGAIN | Errno::INTR => Unsent::Later,
                Errno::MSGSIZE => SendLoss::TooLarge.into(),
                Errno::AFNOSUPPORT | Errno::ADDRNOTAVAIL => SendLoss::NoAddress.into(),
                Errno::NETUNREACH | Errno::HOSTUNREACH | Errno::INVAL => SendLoss::NoRoute.into(),
                _ => SendLoss::LinkDropped.into(),
            },
        )
    }
}
