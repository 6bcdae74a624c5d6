//! The card's side of the control socket.
//!
//! Each client has a control thread of its own, so one that stalls, or maps a gigabyte, holds up
//! nobody else. The threads are few, and asleep nearly all the time.

mod application;
mod client;
mod device;
mod quota;
mod ring_ids;
mod shared;
mod shortage;
mod welcome;

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Weak};
use std::thread;

use clop_abi::control::{self, Reply};
use log::debug;
use nanet_sys::listener::{Server, await_connection, back_off};
use rustix::net::{self, RecvFlags, Shutdown, SocketFlags};

use self::application::ClientSlots;
use self::client::Client;
pub use self::device::Device;
pub use self::shared::SharedState;
use crate::error::{Error, Result};

/// Serves the device until the server is dropped, and then hangs up on every client.
pub fn serve(device: Device, shared: Arc<SharedState>) -> Result<Server<Device>> {
    Server::spawn("nanet-accept", device, move |device| accept(device, &shared))
}

fn accept(device: &Device, shared: &SharedState) {
    thread::scope(|scope| {
        let (mut slots, mut spare) = (ClientSlots::new(), None);
        let mut connected: Vec<Weak<OwnedFd>> = Vec::new();
        loop {
            spare = spare.or_else(|| device.as_fd().try_clone_to_owned().ok());
            if !await_connection(device) {
                break;
            }
            let socket = match net::accept_with(device, SocketFlags::CLOEXEC) {
                Ok(socket) => Arc::new(socket),
                Err(errno) => {
                    // The spare descriptor is freed to tell the client, which would otherwise hang.
                    spare = None;
                    refuse_next(device, &shared.shortages.explain("take another client", errno));
                    continue;
                }
            };
            let served = slots.take(&socket, &shared.shortages).and_then(|slot| {
                let socket = Arc::clone(&socket);
                // However the connection ends, that concerns this client alone.
                let serve = move || {
                    let pid = slot.application.pid;
                    debug!("process {pid} has connected");
                    let Err(cause) = Client::serve(socket.as_fd(), &slot, shared);
                    debug!("process {pid} has disconnected: {cause}");
                };
                let thread = thread::Builder::new().name("nanet-client".into());
                thread.spawn_scoped(scope, serve).map_err(|cause| {
                    let error = format!("the card cannot start a thread for a client: {cause}");
                    let error = Error::new(error).with_errno(cause.raw_os_error());
                    shared.shortages.log(error.help("raise its `ulimit -u` or `ulimit -v`"))
                })
            });
            if let Err(refusal) = served {
                dismiss(socket.as_fd(), &refusal);
            }
            connected.retain(|socket| socket.strong_count() > 0);
            connected.push(Arc::downgrade(&socket));
        }
        for socket in connected.iter().filter_map(Weak::upgrade) {
            let _ = net::shutdown(&*socket, Shutdown::Both);
        }
    });
}

fn refuse_next(device: &Device, why: &Error) {
    match net::accept_with(device, SocketFlags::CLOEXEC) {
        Ok(socket) => dismiss(socket.as_fd(), why),
        Err(_) => back_off(),
    }
}

/// Tells a client why its connection ends.
fn dismiss(socket: BorrowedFd<'_>, why: &Error) {
    // Closing on an unread request would reset the connection before the client has read why.
    let _ = net::shutdown(socket, Shutdown::Read);
    let _ = net::recv(socket, &mut [0; 1], RecvFlags::DONTWAIT);
    let _ = control::send(socket, &Reply::Refused(why.to_string()), &[]);
}
