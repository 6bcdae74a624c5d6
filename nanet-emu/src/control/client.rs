//! One application's connection, served by a control thread of its own.
//!
//! Nothing that it sends is trusted. However the connection ends, its rings go with it.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use clop_abi::control::{self, MAX_MESSAGE, Registration, Reply, Request, SAME_RELEASE};
use clop_abi::doorbell::Doorbell;
use clop_abi::layout::{Layout, PAGE};
use clop_abi::send_queue::{Consumer, Shape};
use clop_abi::{VERSION, memory, syscall};
use log::debug;
use nanet_engine::channels::ChannelSet;
use nanet_engine::rdma::{Clop, PageTable};
use nanet_engine::router::Route;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::sockopt::{self, Timeout};
use rustix::net::{self, Shutdown};

use super::application::{Application, ClientSlot};
use super::quota::Share;
use super::ring_ids::RingId;
use super::shared::SharedState;
use crate::error::{Context, Error, Result};
use crate::poll::{PollHandle, PollThread, SendQueue};

/// How long a client may take to say hello, or to make room for a reply.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Client<'a> {
    socket: BorrowedFd<'a>,
    shared: &'a SharedState,
    application: &'a Application,
    rings: BTreeMap<u32, Ring<'a>>,
    started: Option<Share>,
}

/// A CLOP or a send queue that a poll thread serves. Dropping this takes it away from the thread.
struct Ring<'a> {
    id: RingId<'a>,
    channels: ChannelSet,
    thread: &'a PollHandle,
    is_send_queue: bool,
    _shares: [Share; 3],
}

impl Drop for Ring<'_> {
    fn drop(&mut self) {
        let id = self.id.value;
        // What was queued is still sent, for as long as that gets any further.
        let mut waiting = if self.is_send_queue { u64::MAX } else { 0 };
        while waiting > 0 {
            let left = self.thread.call(move |own| own.transmit.drain(own.engine.now(), id));
            waiting = left.ok().filter(|&left| left < waiting).unwrap_or(0);
        }
        // The ring is returned to be unmapped here, which is too slow for a poll thread.
        drop(self.thread.call(move |PollThread { engine, transmit, .. }| {
            (engine.router.remove(engine.now(), id), transmit.remove(id))
        }));
    }
}

impl<'a> Client<'a> {
    /// Serves the client until it leaves or breaks the protocol.
    pub fn serve(
        socket: BorrowedFd<'a>,
        slot: &'a ClientSlot,
        shared: &'a SharedState,
    ) -> io::Result<Infallible> {
        let application = &slot.application;
        let mut client =
            Self { socket, shared, application, rings: BTreeMap::new(), started: None };
        client.greet()?;
        loop {
            if let Err(refusal) = client.receive(None)?.and_then(|request| client.answer(request)) {
                debug!("process {} was refused: {refusal}", application.pid);
                client.send(&Reply::Refused(refusal.to_string()), &[])?;
            }
        }
    }

    fn greet(&mut self) -> io::Result<()> {
        sockopt::set_socket_timeout(self.socket, Timeout::Send, Some(HANDSHAKE_TIMEOUT))?;
        // Unread replies pin ledgers and descriptors, so there is room for few.
        sockopt::set_socket_send_buffer_size(self.socket, MAX_MESSAGE)?;
        let refusal = match self.receive(Some(HANDSHAKE_TIMEOUT))? {
            Ok(Request::Hello { version: VERSION }) => {
                return self.send(&self.shared.welcome, &[]);
            }
            Ok(Request::Hello { version }) => {
                format!(
                    "the library speaks version {version} of the protocol, and the card {VERSION}"
                )
            }
            _ => "a connection must begin with hello".into(),
        };
        Err(self.dismiss(Error::new(refusal).help(SAME_RELEASE)))
    }

    fn answer(&mut self, request: Request) -> Result<()> {
        let no_ring = |id| Error::new(format!("this application has no ring {id}"));
        match request {
            Request::Register(registration) => self.register(registration)?,
            Request::Transmit { channel, shape } => self.open_send_queue(channel, shape)?,
            Request::Deregister { id } => {
                self.rings.remove(&id).ok_or_else(|| no_ring(id))?;
            }
            Request::Finish { id } => {
                let thread = self.rings.get(&id).ok_or_else(|| no_ring(id))?.thread;
                thread.call(move |PollThread { engine, .. }| {
                    engine.router.finish(engine.now(), id)
                })?;
            }
            Request::Failure { id } => {
                let &Ring { channels, thread, .. } =
                    self.rings.get(&id).ok_or_else(|| no_ring(id))?;
                let why = thread.call(move |thread| thread.failure(channels))?;
                let reply = Reply::Failure(why.as_ref().map(Error::to_string));
                return self.send(&reply, &[]).cannot("answer");
            }
            Request::Start if self.started.is_some() => {}
            Request::Start => self.started = self.shared.start()?,
            Request::Stats => return self.send_ledger(),
            Request::Hello { .. } | Request::Attach { .. } => {
                return Err(Error::new("that request is out of turn"));
            }
        }
        self.send(&Reply::Done, &[]).cannot("answer")
    }

    fn register(&mut self, registration: Registration) -> Result<()> {
        let Registration { geometry, timeout, huge_pages, filter, details } = registration;
        let layout = Layout::with_details(geometry, details).map_err(Error::new)?;
        let (channels, thread) = self.shared.locate(&filter.channels)?;
        let ring = self.admit(channels, thread, layout.total_bytes())?;
        let id = ring.id.value;
        let shortages = &self.shared.shortages;
        let no_memory = |cause: io::Error| match Errno::from_io_error(&cause) {
            // The last two come from a kernel that has no such pages at all.
            Some(Errno::NOMEM | Errno::FAULT | Errno::INVAL | Errno::NODEV) if huge_pages => {
                let pages = layout.total_bytes().div_ceil(2 << 20);
                let error = format!("the card cannot get {pages} huge pages for the CLOP: {cause}");
                let error = Error::new(error).with_errno(cause.raw_os_error());
                shortages.log(error.help("raise `sysctl vm.nr_hugepages`, or do without"))
            }
            _ => shortages.explain("make the CLOP's memory", cause),
        };

        let memfd = memory::create(layout.total_bytes(), huge_pages).map_err(no_memory)?;
        let region = Clop::prepare(&memfd, layout).map_err(no_memory)?;
        let Some((address, doorbell)) = self.offer(id, &memfd)? else { return Ok(()) };
        // After the seal, so that the client cannot punch holes in the memory afterwards.
        region.prefault().map_err(no_memory)?;
        let pages = PageTable::new(id, address, 0..(layout.data_bytes() / PAGE) as u32)
            .ok_or_else(|| Error::new(format!("no CLOP can start at address {address:#x}")))?;

        let clop = Clop::new(region, pages, doorbell, timeout);
        let route = Route::new(clop, filter, channels, self.application.pid);
        thread.call(|PollThread { engine, .. }| engine.router.add(engine.now(), route))?;
        debug!(
            "process {} has CLOP {id} on channels {channels}: {geometry:?}",
            self.application.pid
        );
        self.rings.insert(id, ring);
        Ok(())
    }

    fn open_send_queue(&mut self, channel: u16, shape: Shape) -> Result<()> {
        let bytes = shape.total_bytes().map_err(Error::new)?;
        let (channels, thread) = self.shared.locate(&[channel])?;
        let mut ring = self.admit(channels, thread, bytes)?;
        ring.is_send_queue = true;
        let id = ring.id.value;

        let no_memory =
            |cause| self.shared.shortages.explain("make the send queue's memory", cause);
        let memfd = memory::create(bytes, false).map_err(no_memory)?;
        let consumer = Consumer::map(&memfd, shape).map_err(no_memory)?;
        let Some((_, doorbell)) = self.offer(id, &memfd)? else { return Ok(()) };
        consumer.prefault().map_err(no_memory)?;

        let queue = SendQueue { id, channel, consumer, doorbell: Some(doorbell) };
        thread.call(|thread| thread.transmit.add(queue))?;
        debug!("process {} has send queue {id} on channel {channel}", self.application.pid);
        self.rings.insert(id, ring);
        Ok(())
    }

    fn admit(
        &self,
        channels: ChannelSet,
        thread: &'a PollHandle,
        bytes: usize,
    ) -> Result<Ring<'a>> {
        let of_its_own = self.application.admit_ring()?;
        let (id, [of_all, memory]) = self.shared.admit(bytes)?;
        let _shares = [of_its_own, of_all, memory];
        Ok(Ring { id, channels, thread, is_send_queue: false, _shares })
    }

    /// Lets the client map `memfd`, and seals it. Returns its address there and our end of the
    /// doorbell, or `None` if the client withdrew.
    fn offer(&self, id: u32, memfd: &OwnedFd) -> Result<Option<(u64, Doorbell)>> {
        let failed = |cause| self.shared.shortages.explain("offer a ring", cause);
        let (ours, theirs) = Doorbell::pair().map_err(failed)?;
        syscall::refuse_descriptors(&ours);
        self.send(&Reply::Offer { id }, &[memfd.as_fd(), theirs.as_fd()]).map_err(failed)?;
        drop(theirs);
        match self.receive(None).cannot("hear back")?? {
            Request::Attach { address } => {
                memory::seal(memfd).cannot("seal the shared memory")?;
                Ok(Some((address, ours)))
            }
            Request::Deregister { .. } => Ok(None),
            _ => Err(Error::new("an offer must be attached or deregistered")),
        }
    }

    fn send_ledger(&self) -> Result<()> {
        let json =
            serde_json::to_vec_pretty(&self.shared.ledger.read()?).cannot("write the ledger")?;
        let send = || {
            let mut file = File::from(memfd_create("ledger", MemfdFlags::CLOEXEC)?);
            file.write_all(&json)?;
            file.rewind()?;
            self.send(&Reply::Ledger, &[file.as_fd()])
        };
        send().map_err(|cause| self.shared.shortages.explain("send the ledger", cause))
    }

    /// The next request. The inner error is an unknown request, as a newer library may send.
    fn receive(&self, timeout: Option<Duration>) -> io::Result<Result<Request>> {
        self.await_request(timeout)?;
        match control::receive(self.socket) {
            Ok((request, _descriptors)) => Ok(Ok(request)),
            Err(cause) if cause.kind() == io::ErrorKind::Unsupported => Ok(Err(Error::new(cause))),
            Err(cause) if cause.kind() == io::ErrorKind::InvalidData => {
                let error = Error::new(format!("the card cannot read that message: {cause}"));
                Err(self.dismiss(error.help("let only the clop library write to the device")))
            }
            Err(cause) => Err(cause),
        }
    }

    fn await_request(&self, timeout: Option<Duration>) -> io::Result<()> {
        let exit = self.application.exit();
        let mut watched = [self.socket, exit.unwrap_or(self.socket)]
            .map(|descriptor| PollFd::from_borrowed_fd(descriptor, PollFlags::IN));
        let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
        if retry_on_intr(|| poll(&mut watched, timeout.as_ref()))? == 0 {
            let error = Error::new("the card has waited too long for a hello");
            return Err(self.dismiss(error.help("open the device again, and do not pause in that")));
        }
        if exit.is_some() && !watched[1].revents().is_empty() {
            let error = Error::new("the process that opened this device has exited");
            return Err(self.dismiss(error.help("a forked child opens the device anew")));
        }
        Ok(())
    }

    fn send(&self, reply: &Reply, descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
        let sent = control::send(self.socket, reply, descriptors);
        if sent.as_ref().is_err_and(|cause| cause.kind() == io::ErrorKind::WouldBlock) {
            // The client reads no replies, so it cannot be told why either.
            net::shutdown(self.socket, Shutdown::Both)?;
        }
        sent
    }

    /// Tells the client why its connection ends here.
    fn dismiss(&self, why: Error) -> io::Error {
        super::dismiss(self.socket, &why);
        io::ErrorKind::InvalidData.into()
    }
}
