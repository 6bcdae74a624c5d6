//! One application's connection, served by a control thread of its own.
//!
//! Nothing that it sends is trusted. However the connection ends, its rings go with it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use clop_abi::bell::Doorbell;
use clop_abi::control::{self, Registration, Reply, Request};
use clop_abi::layout::{Layout, PAGE};
use clop_abi::send_queue::{Consumer, Shape};
use clop_abi::{VERSION, memory};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::net::sockopt::{self, Timeout};

use super::hub::Hub;
use super::quota::Share;
use crate::error::{Context, Error, Result};
use crate::poll::PollThread;
use crate::rdma::{Clop, PageTable};
use crate::router::Route;
use crate::transmit::SendQueue;

/// How long a client may take to say hello, or to make room for a reply.
const PATIENCE: Duration = Duration::from_secs(5);
/// Half the card's, so that one application cannot take them all.
const MAX_RINGS: usize = 512;

pub struct Client<'a> {
    socket: BorrowedFd<'a>,
    hub: &'a Hub,
    pid: u32,
    rings: BTreeMap<u32, Ring<'a>>,
    started: Option<Share>,
}

/// Something of the client's that a poll thread is working with. Dropping it takes it back.
struct Ring<'a> {
    id: u32,
    thread: &'a PollThread,
    _shares: [Share; 2],
}

impl Drop for Ring<'_> {
    fn drop(&mut self) {
        let id = self.id;
        // It comes back here to be unmapped, which is too slow for a poll thread.
        drop(
            self.thread.call(move |station| {
                (station.engine.router.remove(id), station.transmit.remove(id))
            }),
        );
    }
}

impl<'a> Client<'a> {
    /// Serves the client until it leaves or breaks the protocol.
    pub fn serve(socket: BorrowedFd<'a>, hub: &'a Hub) -> io::Result<()> {
        let pid =
            nix::sys::socket::getsockopt(&socket, nix::sys::socket::sockopt::PeerCredentials)?
                .pid();
        let mut client =
            Self { socket, hub, pid: pid as u32, rings: BTreeMap::new(), started: None };
        client.greet()?;
        loop {
            let request = client.receive()?;
            if let Err(refusal) = client.answer(request) {
                client.send(&Reply::Refused(refusal.to_string()), &[])?;
            }
        }
    }

    fn greet(&mut self) -> io::Result<()> {
        sockopt::set_socket_timeout(self.socket, Timeout::Send, Some(PATIENCE))?;
        sockopt::set_socket_timeout(self.socket, Timeout::Recv, Some(PATIENCE))?;
        match self.receive()? {
            Request::Hello { version: VERSION } => {}
            Request::Hello { version } => {
                return Err(self.dismiss(format!(
                    "the library speaks version {version} of the protocol, and the card {VERSION}\n\
                     help: use a clop library and a nanet-emu of the same release"
                )));
            }
            _ => return Err(self.dismiss("a connection must begin with hello".into())),
        }
        sockopt::set_socket_timeout(self.socket, Timeout::Recv, None)?;
        self.send(&Reply::Welcome { channels: self.hub.channel_count() }, &[])
    }

    fn answer(&mut self, request: Request) -> Result<()> {
        match request {
            Request::Register(registration) => self.register(registration)?,
            Request::Transmit { channel, shape } => self.open_send_queue(channel, shape)?,
            Request::Deregister { id } => {
                self.rings
                    .remove(&id)
                    .ok_or_else(|| Error::new(format!("this application has no ring {id}")))?;
            }
            Request::Start if self.started.is_some() => {}
            Request::Start => self.started = self.hub.start()?,
            Request::Stats => return self.send_ledger(),
            Request::Hello { .. } | Request::Attach { .. } => {
                return Err(Error::new("that request is out of turn"));
            }
        }
        self.send(&Reply::Done, &[]).cannot("answer")
    }

    fn register(&mut self, registration: Registration) -> Result<()> {
        let Registration { geometry, timeout, huge_pages, filter } = registration;
        let layout = Layout::new(geometry).map_err(Error::new)?;
        let (channels, thread) = self.hub.locate(&filter.channels)?;
        let ring = self.admit(thread, layout.total_bytes())?;
        let no_memory = |cause: io::Error| {
            let error = Error::new(format!("cannot make the CLOP's memory: {cause}"));
            let pages = layout.total_bytes().div_ceil(2 << 20);
            match huge_pages {
                true => error.help(format!(
                    "it needs {pages} free huge pages: raise `sysctl vm.nr_hugepages`"
                )),
                false => error.help("free some memory, or raise the card's `ulimit -n`"),
            }
        };

        let memfd = memory::create(layout.total_bytes(), huge_pages).map_err(no_memory)?;
        let region = Clop::prepare(&memfd, layout).map_err(no_memory)?;
        let Some((address, doorbell)) = self.offer(ring.id, &memfd)? else { return Ok(()) };
        // After the seal, so that no hole can be left.
        region.prefault().map_err(no_memory)?;
        let pages = PageTable::new(ring.id, address, 0..(layout.data_bytes() / PAGE) as u32)
            .ok_or_else(|| Error::new(format!("no CLOP can start at address {address:#x}")))?;

        let clop = Clop::new(region, pages, doorbell, timeout);
        let route = Route { clop, filter, channels, pid: self.pid };
        thread.call(|station| station.engine.router.add(route))?;
        self.rings.insert(ring.id, ring);
        Ok(())
    }

    fn open_send_queue(&mut self, channel: u16, shape: Shape) -> Result<()> {
        let bytes = shape.total_bytes().map_err(Error::new)?;
        let (_, thread) = self.hub.locate(&[channel])?;
        let ring = self.admit(thread, bytes)?;

        let memfd = memory::create(bytes, false).cannot("make the send queue's memory")?;
        let consumer = Consumer::map(&memfd, shape).cannot("map the send queue")?;
        let Some((_, doorbell)) = self.offer(ring.id, &memfd)? else { return Ok(()) };
        consumer.prefault().cannot("fill in the send queue's memory")?;

        let queue = SendQueue { id: ring.id, channel, consumer, doorbell: Some(doorbell) };
        thread.call(|station| station.transmit.add(queue))?;
        self.rings.insert(ring.id, ring);
        Ok(())
    }

    fn admit(&self, thread: &'a PollThread, bytes: usize) -> Result<Ring<'a>> {
        if self.rings.len() >= MAX_RINGS {
            let error = format!("an application can have at most {MAX_RINGS} rings");
            return Err(Error::new(error).help("deregister some"));
        }
        let (id, _shares) = self.hub.admit(bytes)?;
        Ok(Ring { id, thread, _shares })
    }

    /// Lets the client map `memfd`, and seals it. Returns its address there and our end of the
    /// doorbell, or `None` if the client withdrew.
    fn offer(&self, id: u32, memfd: &OwnedFd) -> Result<Option<(u64, Doorbell)>> {
        let (ours, theirs) = Doorbell::pair().cannot("make a doorbell")?;
        self.send(&Reply::Offer { id }, &[memfd.as_fd(), theirs.as_fd()]).cannot("answer")?;
        match self.receive().cannot("hear back")? {
            Request::Attach { address } => {
                memory::seal(memfd).cannot("seal the shared memory")?;
                Ok(Some((address, ours)))
            }
            Request::Deregister { .. } => Ok(None),
            _ => Err(Error::new("an offer must be attached or deregistered")),
        }
    }

    fn send_ledger(&self) -> Result<()> {
        let json = serde_json::to_vec_pretty(&self.hub.ledger()?).cannot("write the ledger")?;
        let send = || {
            let mut file = File::from(memfd_create("ledger", MemfdFlags::CLOEXEC)?);
            file.write_all(&json)?;
            file.rewind()?;
            self.send(&Reply::Ledger, &[file.as_fd()])
        };
        send().cannot("send the ledger")
    }

    fn receive(&self) -> io::Result<Request> {
        match control::receive(self.socket) {
            Ok((request, _descriptors)) => Ok(request),
            Err(cause) if cause.kind() == io::ErrorKind::InvalidData => {
                Err(self.dismiss("the card cannot read that message".into()))
            }
            Err(cause) => Err(cause),
        }
    }

    fn send(&self, reply: &Reply, descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
        control::send(self.socket, reply, descriptors)
    }

    /// Tells the client why its connection ends here.
    fn dismiss(&self, why: String) -> io::Error {
        super::dismiss(self.socket, why);
        io::ErrorKind::InvalidData.into()
    }
}
