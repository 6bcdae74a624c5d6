//! The card's side of the control socket.
//!
//! Each client has a control thread of its own, so one that stalls, or maps a gigabyte, holds up
//! nobody else. The threads are few, and asleep nearly all the time.

mod client;
mod device;
mod hub;
mod quota;

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Weak};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use clop_abi::control::{self, Reply};
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, Shutdown, SocketFlags};

use self::client::Client;
pub use self::device::{Access, Device};
pub use self::hub::Hub;
use crate::error::{Context, Result};

/// Serves the device until it is dropped, and then hangs up on every client.
pub struct Driver {
    device: Arc<Device>,
    acceptor: Option<JoinHandle<()>>,
}

impl Driver {
    pub fn spawn(device: Device, hub: Arc<Hub>) -> Result<Self> {
        let device = Arc::new(device);
        let listener = Arc::clone(&device);
        let acceptor = thread::Builder::new().name("nanet-accept".into());
        let acceptor =
            acceptor.spawn(move || accept(&listener, &hub)).cannot("start the driver")?;
        Ok(Self { device, acceptor: Some(acceptor) })
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        // This makes a waiting accept fail with EINVAL.
        let _ = net::shutdown(&*self.device, Shutdown::Both);
        let _ = self.acceptor.take().map(JoinHandle::join);
    }
}

fn accept(device: &Device, hub: &Hub) {
    thread::scope(|scope| {
        let mut connected: Vec<Weak<OwnedFd>> = Vec::new();
        loop {
            let socket = match net::accept_with(device, SocketFlags::CLOEXEC) {
                Ok(socket) => Arc::new(socket),
                Err(Errno::INVAL) => break,
                // Out of descriptors or memory. The client waits in the queue until that passes.
                Err(_) => {
                    thread::sleep(Duration::from_millis(50));
                    continue;
                }
            };
            let Some(seat) = hub.clients.take(1) else {
                let limit = hub.clients.limit();
                dismiss(
                    socket.as_fd(),
                    format!("the card has its limit of {limit} clients\nhelp: close one"),
                );
                continue;
            };
            connected.retain(|socket| socket.strong_count() > 0);
            connected.push(Arc::downgrade(&socket));
            // If no thread can be had, the socket closes, which the client sees.
            let _ =
                thread::Builder::new().name("nanet-client".into()).spawn_scoped(scope, move || {
                    // Leaving is an error like any other, and concerns that client alone.
                    let _ = Client::serve(socket.as_fd(), hub);
                    drop(seat);
                });
        }
        for socket in connected.iter().filter_map(Weak::upgrade) {
            let _ = net::shutdown(&*socket, Shutdown::Both);
        }
    });
}

/// Sends a last word.
fn dismiss(socket: BorrowedFd<'_>, why: String) {
    // Closing on an unread request would reset the connection before the client has read why.
    let _ = net::shutdown(socket, Shutdown::Read);
    let _ = net::recv(socket, &mut [0; 1], RecvFlags::DONTWAIT);
    let _ = control::send(socket, &Reply::Refused(why), &[]);
}
