//! The baselines: a bare AF_XDP socket, and a bare UDP socket.

use std::net::{Ipv4Addr, UdpSocket};
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::Result;
use nanet_ebpf::xsk::{Binding, Memory, Xsk};
use nanet_ebpf::{Frames, Hook, Steering};
use nanet_sys::netlink::Netlink;

use crate::testbed::PORT;

/// The bytes of the Ethernet, IPv4 and UDP headers. The baselines skip them; the card checks them.
pub const HEADERS: usize = 42;

/// The card's default.
pub const FRAMES: u32 = 16384;

/// An AF_XDP socket with the card's own program and as many frames, so that they differ only in
/// what is done with a frame.
pub struct BareXdp {
    _hook: OwnedFd,
    pub socket: Xsk,
}

impl BareXdp {
    pub fn open(name: &str, frames: u32) -> Result<Self> {
        let interface = Netlink::open()?.interface(name)?;
        let is_jumbo = interface.mtu > 1500;
        let (mut steering, mut destinations) = Steering::load(None)?;
        let hook = steering.attach(interface.index, Hook::Native, Frames::MultiBuffer)?;
        let memory =
            Memory { frames, frame_size: if is_jumbo { 4096 } else { 2048 }, ..Memory::default() };
        let binding = Binding { multi_buffer: is_jumbo, ..Binding::default() };

        // The kernel frees the previous receiver's queue a little after it has gone.
        let start = Instant::now();
        let (socket, _) = loop {
            match Xsk::bind(name, 0, memory, binding) {
                Err(cause)
                    if cause.kind() == io::ErrorKind::ResourceBusy
                        && start.elapsed().as_secs() < 2 =>
                {
                    thread::sleep(Duration::from_millis(5));
                }
                outcome => break outcome?,
            }
        };
        steering.maps.set_socket(0, socket.as_fd())?;
        steering.maps.set_queue(0, 1, None)?;
        destinations.set_wildcards(1, 0)?;
        steering.maps.set_port(PORT, 1)?;
        Ok(Self { _hook: hook, socket })
    }
}

/// A UDP socket whose buffer holds at least as many datagrams as the AF_XDP sockets do.
pub fn socket() -> Result<UdpSocket> {
    let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, PORT))?;
    rustix::net::sockopt::set_socket_recv_buffer_size_force(&socket, 64 << 20)?;
    Ok(socket)
}
