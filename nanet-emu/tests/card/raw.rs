//! A client without the library: it sends any message, and can write anywhere in its rings.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::SeqCst;

use clop_abi::VERSION;
use clop_abi::control::{self, Filter, Registration, Reply, Request};
use clop_abi::doorbell::Doorbell;
use clop_abi::layout::Geometry;
use nanet_testbed::process::Process;
use rustix::net::sockopt::{self, Timeout};
use rustix::net::{self, SendFlags, SocketAddrUnix};

use crate::harness::{Card, TIMEOUT, spawn};
use crate::sys::{Mapping, connect_before_exec};

// Byte offsets in a CLOP's memory, and in a send queue's, as version 1 has them.
pub const APPLICATION_BELL: usize = 64;
pub const RECORDS: usize = 200;
pub const SLOTS: usize = 256;
pub const QUEUED: usize = 64;
pub const DONE: usize = 128;
pub const ENVELOPE: usize = 256;

pub const HELLO: Request = Request::Hello { version: VERSION };
pub const ATTACH: Request = Request::Attach { address: 1 << 20 };
pub const SMALL: Geometry = Geometry { buffers: 2, size: 64, max_records: 1, align: 1 };

/// A tap on one channel, whose buffers close at once.
pub fn tap(channel: u16, geometry: Geometry) -> Request {
    let filter = Filter { channels: vec![channel], tap: true, ..Filter::default() };
    let (timeout, huge_pages, details) = (0, false, false);
    Request::Register(Registration { geometry, timeout, huge_pages, filter, details })
}

pub struct Raw(pub OwnedFd);

impl Raw {
    fn unconnected() -> Self {
        let socket = control::socket().unwrap();
        sockopt::set_socket_timeout(&socket, Timeout::Recv, Some(TIMEOUT)).unwrap();
        Self(socket)
    }

    pub fn connect(card: &Card) -> Self {
        let raw = Self::unconnected();
        net::connect(&raw.0, &SocketAddrUnix::new(card.device()).unwrap()).unwrap();
        raw
    }

    pub fn after_hello(card: &Card) -> Self {
        let raw = Self::connect(card);
        raw.hello();
        raw
    }

    /// Connections that a child process makes, so that the card attributes them to it. Returns
    /// that process too.
    pub fn from_another_process(card: &Card, count: usize) -> (Process, Vec<Self>) {
        let clients: Vec<_> = (0..count).map(|_| Self::unconnected()).collect();
        let sockets = clients.iter().map(|raw| raw.0.try_clone().unwrap()).collect();
        let mut opener = card.place.command("sleep 600");
        connect_before_exec(&mut opener, sockets, &card.device());
        let opener = spawn(&mut opener);
        clients.iter().for_each(Self::hello);
        (opener, clients)
    }

    fn hello(&self) {
        let (reply, _) = self.ask(&HELLO);
        assert!(matches!(reply, Reply::Welcome { .. }), "{reply:?}");
    }

    pub fn ask(&self, request: &Request) -> (Reply, Vec<OwnedFd>) {
        self.exchange(&serde_json::to_vec(request).unwrap()).expect("the card has hung up")
    }

    /// The answer to any bytes, or `None` if the card hangs up.
    pub fn exchange(&self, message: &[u8]) -> Option<(Reply, Vec<OwnedFd>)> {
        // A card that has hung up may have said why.
        let _ = net::send(&self.0, message, SendFlags::NOSIGNAL);
        self.receive()
    }

    pub fn receive(&self) -> Option<(Reply, Vec<OwnedFd>)> {
        use io::ErrorKind::{ConnectionReset, UnexpectedEof};
        match control::receive(&self.0) {
            Err(cause) if matches!(cause.kind(), UnexpectedEof | ConnectionReset) => None,
            answer => Some(answer.unwrap()),
        }
    }

    pub fn offer(&self, request: &Request) -> Shared {
        Shared::new(self.ask(request))
    }

    pub fn attach(&self, request: &Request) -> Shared {
        let shared = self.offer(request);
        assert_eq!(self.ask(&ATTACH).0, Reply::Done);
        shared
    }

    #[track_caller]
    pub fn assert_refused(&self, request: &Request, cause: &str) {
        let (reply, _) = self.ask(request);
        assert!(matches!(&reply, Reply::Refused(why) if why.contains(cause)), "{reply:?}");
    }

    /// The same for a refusal that comes unasked.
    #[track_caller]
    pub fn assert_dismissed(&self, cause: &str) {
        assert!(matches!(self.receive(), Some((Reply::Refused(why), _)) if why.contains(cause)));
    }
}

/// The mapped memory and the doorbell of a ring that the card has offered.
pub struct Shared {
    pub id: u32,
    pub file: File,
    pub doorbell: Doorbell,
    pub length: usize,
    pub memory: Mapping,
}

impl Shared {
    pub fn new((reply, descriptors): (Reply, Vec<OwnedFd>)) -> Self {
        let Reply::Offer { id } = reply else { panic!("no offer: {reply:?}") };
        let [memory, doorbell] = descriptors.try_into().unwrap();
        let file = File::from(memory);
        let length = file.metadata().unwrap().len() as usize;
        Self { id, memory: Mapping::new(&file, length), file, doorbell: doorbell.into(), length }
    }

    pub fn bytes(&self) -> Vec<u8> {
        let mut bytes = vec![0; self.length];
        self.file.read_exact_at(&mut bytes, 0).unwrap();
        bytes
    }

    /// Sets the words from `offset` on. The last is filled up with zeros.
    pub fn write(&self, offset: usize, bytes: &[u8]) {
        for (at, chunk) in (offset..).step_by(8).zip(bytes.chunks(8)) {
            let mut word = [0; 8];
            word[..chunk.len()].copy_from_slice(chunk);
            self.set(at, u64::from_ne_bytes(word));
        }
    }

    pub fn get(&self, offset: usize) -> u64 {
        self.memory.words()[offset / 8].load(SeqCst)
    }

    pub fn set(&self, offset: usize, value: u64) {
        self.memory.words()[offset / 8].store(value, SeqCst);
    }
}
