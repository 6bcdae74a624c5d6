//! The control socket, shared by a device and its rings.

use std::io::{self, ErrorKind};
use std::mem;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering, fence};

use clop_abi::control::{self, Reply, Request};
use clop_abi::doorbell::Doorbell;
use clop_abi::fork::ForkDetector;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::SocketAddrUnix;

use crate::Error;
use crate::sync::{lock, try_lock};

#[derive(Debug)]
pub(crate) struct Connection {
    socket: Mutex<ControlSocket>,
    wants_start: AtomicBool,
    fork: ForkDetector,
}

/// The socket, locked by one caller from a request until its reply.
#[derive(Debug)]
pub(crate) struct ControlSocket {
    descriptor: OwnedFd,
    /// Whether the request of [`Connection::start_soon`] has been sent.
    has_started: bool,
    /// Replies that nobody waits for. They must be read before that of any other request.
    unread: u32,
}

impl Connection {
    pub(crate) fn open(path: &Path) -> io::Result<Self> {
        let descriptor = control::socket()?;
        let address = SocketAddrUnix::new(path)?;
        rustix::io::retry_on_intr(|| rustix::net::connect(&descriptor, &address))?;
        Ok(Self {
            socket: Mutex::new(ControlSocket { descriptor, has_started: false, unread: 0 }),
            wants_start: AtomicBool::new(false),
            fork: ForkDetector::for_this_process(),
        })
    }

    /// Runs `talk` with the socket to itself.
    pub(crate) fn exchange<T>(
        &self,
        talk: impl FnOnce(&mut ControlSocket) -> Result<T, Error>,
    ) -> Result<T, Error> {
        refuse_in_child(self.fork)?;
        let outcome = talk(&mut lock(&self.socket));
        self.send_start_if_wanted();
        outcome
    }

    pub(crate) fn request(&self, request: &Request) -> Result<(Reply, Vec<OwnedFd>), Error> {
        self.exchange(|socket| socket.request(request))
    }

    /// Lets a replay start. It waits neither for the card nor for another thread's exchange, which
    /// then sends the request when it is over. It fails only in a forked child.
    #[inline]
    pub(crate) fn start_soon(&self) -> Result<(), Error> {
        self.check_process()?;
        if !self.wants_start.load(Ordering::Relaxed) {
            self.wants_start.store(true, Ordering::Relaxed);
            self.send_start_if_wanted();
        }
        Ok(())
    }

    fn send_start_if_wanted(&self) {
        // Either the thread that set the flag finds the lock free, or its holder finds the flag.
        fence(Ordering::SeqCst);
        if self.wants_start.load(Ordering::Relaxed)
            && let Some(mut socket) = try_lock(&self.socket)
            && !socket.has_started
            // If the card has gone, the next wait finds that out.
            && control::send(&socket.descriptor, &Request::Start, &[]).is_ok()
        {
            (socket.has_started, socket.unread) = (true, socket.unread + 1);
        }
    }

    /// Why a ring's stream has failed. `None` also if the card has gone, or does not answer
    /// soon: this is part of a wait, which a stopped card must not hold up.
    pub(crate) fn failure(&self, id: u32) -> Option<String> {
        self.check_process().ok()?;
        let reply = try_lock(&self.socket)?.request_briefly(&Request::Failure { id });
        self.send_start_if_wanted();
        if let Reply::Failure(why) = reply? { why } else { None }
    }

    pub(crate) fn finish(&self, mut ids: impl Iterator<Item = u32>) -> Result<(), Error> {
        ids.try_for_each(|id| self.request(&Request::Finish { id }).map(drop))
    }

    /// Removes a ring, unless the card is dead or the ring is a parent process's.
    pub(crate) fn deregister(&self, id: u32) {
        let _ = self.request(&Request::Deregister { id });
    }

    #[inline]
    pub(crate) fn check_process(&self) -> Result<(), Error> {
        refuse_in_child(self.fork)
    }
}

/// A forked child has its parent's sockets and rings, but not its threads, and only a copy of its
/// positions. It would hang, or take the parent's buffers, slots and replies.
#[inline]
pub(crate) fn refuse_in_child(fork: ForkDetector) -> Result<(), Error> {
    const INHERITED: &str = "this handle belongs to the parent process\n\
                             help: a forked child must open the device anew";
    if fork.is_child() { Err(Error::Refused(INHERITED.into())) } else { Ok(()) }
}

impl ControlSocket {
    fn request(&mut self, request: &Request) -> Result<(Reply, Vec<OwnedFd>), Error> {
        for _ in 0..mem::take(&mut self.unread) {
            let _ = control::receive::<Reply>(&self.descriptor);
        }
        let answer = match control::send(&self.descriptor, request, &[]) {
            // A card that has hung up may have left a reply that says why.
            Err(cause) if cause.kind() != ErrorKind::BrokenPipe => Err(cause),
            _ => control::receive(&self.descriptor),
        };
        match answer {
            Ok((Reply::Refused(why), _)) => Err(Error::Refused(why)),
            Ok(answer) => Ok(answer),
            Err(cause) => Err(match cause.kind() {
                ErrorKind::UnexpectedEof | ErrorKind::BrokenPipe | ErrorKind::ConnectionReset => {
                    Error::CardGone
                }
                _ => Error::Io(cause),
            }),
        }
    }

    fn request_briefly(&mut self, request: &Request) -> Option<Reply> {
        while self.unread > 0 {
            self.read_within_a_second()?;
        }
        control::send(&self.descriptor, request, &[]).ok()?;
        self.unread += 1;
        self.read_within_a_second()
    }

    fn read_within_a_second(&mut self) -> Option<Reply> {
        let descriptors = &mut [PollFd::new(&self.descriptor, PollFlags::IN)];
        poll(descriptors, Some(&Timespec { tv_sec: 1, tv_nsec: 0 })).ok().filter(|&n| n > 0)?;
        self.unread -= 1;
        control::receive(&self.descriptor).ok().map(|(reply, _)| reply)
    }

    /// Requests shared memory, has `map` map it and give its address, and tells the card to start.
    pub(crate) fn attach<T>(
        &mut self,
        request: &Request,
        map: impl FnOnce(OwnedFd, Doorbell) -> Result<(T, u64), Error>,
    ) -> Result<(T, u32), Error> {
        let (Reply::Offer { id }, descriptors) = self.request(request)? else {
            return Err(unexpected());
        };
        let mapped = match <[OwnedFd; 2]>::try_from(descriptors) {
            Ok([memory, doorbell]) => map(memory, doorbell.into()),
            Err(_) => Err(no_descriptors().into()),
        };
        match mapped {
            Ok((mapped, address)) => {
                self.request(&Request::Attach { address }).map(|_| (mapped, id))
            }
            Err(cause) => self.request(&Request::Deregister { id }).and(Err(cause)),
        }
    }
}

/// The kernel drops the descriptors of a message that this process has no room for.
pub(crate) fn no_descriptors() -> io::Error {
    io::Error::other("out of descriptors: raise `ulimit -n`")
}

pub(crate) fn unexpected() -> Error {
    io::Error::new(ErrorKind::InvalidData, "the device does not answer as a card does").into()
}
