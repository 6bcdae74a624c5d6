//! Several applications at once, and those that break the rules.

use std::fs::File;
use std::io::Write;
use std::os::fd::OwnedFd;
use std::time::Duration;

use clop::{ClopConfig, Device};
use clop_abi::VERSION;
use clop_abi::control::{self, Filter, Registration, Reply, Request};
use clop_abi::layout::Geometry;
use rustix::fs::{FallocateFlags, fallocate, ftruncate};
use rustix::io::Errno;
use rustix::net::{self, SendFlags, SocketAddrUnix};
use rustix::process::Signal;

use crate::harness::{Card, eventually, nanet_emu, roomy, take};

/// A client that speaks the protocol by hand.
struct Raw(OwnedFd);

impl Raw {
    fn connect(card: &Card) -> Self {
        let socket = control::socket().unwrap();
        net::connect(&socket, &SocketAddrUnix::new(card.path("device")).unwrap()).unwrap();
        Self(socket)
    }

    fn greeted(card: &Card) -> Self {
        let raw = Self::connect(card);
        assert!(matches!(raw.ask(&Request::Hello { version: VERSION }).0, Reply::Welcome { .. }));
        raw
    }

    fn ask(&self, request: &Request) -> (Reply, Vec<OwnedFd>) {
        control::send(&self.0, request, &[]).unwrap();
        control::receive(&self.0).unwrap()
    }

    /// The memory on offer for a tap on everything.
    fn offer(&self) -> File {
        let geometry = Geometry { buffers: 2, size: 64, max_records: 1, align: 1 };
        let filter = Filter { tap: true, ..Filter::default() };
        let request =
            Request::Register(Registration { geometry, timeout: 0, huge_pages: false, filter });
        self.ask(&request).1.remove(0).into()
    }

    #[track_caller]
    fn is_refused(&self, request: &Request, cause: &str) {
        let (reply, _) = self.ask(request);
        assert!(matches!(&reply, Reply::Refused(why) if why.contains(cause)), "{reply:?}");
    }
}

#[test]
fn the_earliest_registration_gets_the_record_until_its_owner_dies() {
    let (mut card, socket) = Card::on_loopback("");
    let first = card.recv(nanet_emu("recv --timeout 1h"));
    let mut second = card.register(roomy());
    socket.send(b"for the first").unwrap();
    card.until("it arrives", |ledger| ledger.records.pending == 1);

    first.signal(Signal::KILL);
    card.until("its CLOP goes", |ledger| ledger.clops.len() == 1);
    socket.send(b"for the second").unwrap();
    assert_eq!(take(&mut second, 1), [b"for the second"]);
    let ledger = card.stop();
    assert_eq!((ledger.records.dropped["abandoned"], ledger.lost()), (1, 1));
}

#[test]
fn a_late_tap_watches_without_disturbing_and_matches_split_a_channel() {
    let (mut card, socket) = Card::on_loopback("");
    let stranger = card.socket_to(0);
    let mut by_sender = card.register(roomy().sender_port(stranger.local_addr().unwrap().port()));
    let mut by_bits = card.register(roomy().match_bits(1, u64::from(b'b') << 56, u64::MAX >> 8));
    let mut rest = card.register(roomy());
    let mut tap = nanet_emu("recv --tap --from 127.0.0.1 --match 0:61 --out tapped");
    tap.current_dir(&card.folder);
    let mut tap = card.recv(tap);

    for (from, payload) in [(&socket, "ab"), (&stranger, "ab!"), (&socket, "a"), (&socket, "xb")] {
        from.send(payload.as_bytes()).unwrap();
    }
    assert_eq!(take(&mut by_sender, 1), [b"ab!"]);
    assert_eq!(take(&mut by_bits, 2), [b"ab", b"xb"]);
    assert_eq!(take(&mut rest, 1), [b"a"]);
    assert_eq!(card.stop().records.delivered, 4);
    tap.wait().succeeded();
    assert_eq!(std::fs::read(card.path("tapped")).unwrap(), b"abab!a");
}

#[test]
fn shared_memory_is_sealed_and_scribbling_on_it_harms_nobody_else() {
    let (mut card, socket) = Card::on_loopback("");
    let raw = Raw::greeted(&card);
    let mut memory = raw.offer();
    let size = memory.metadata().unwrap().len();
    memory.write_all(&vec![0xa5; size as usize]).unwrap();
    assert_eq!(raw.ask(&Request::Attach { address: 1 << 20 }).0, Reply::Done);

    assert_eq!([0, 2 * size].map(|size| ftruncate(&memory, size)), [Err(Errno::PERM); 2]);
    let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
    assert_eq!(fallocate(&memory, punch, 0, size), Err(Errno::PERM));

    let mut good = card.register(roomy());
    socket.send(b"good").unwrap();
    assert_eq!(take(&mut good, 1), [b"good"]);
    let ledger = card.stop();
    assert_eq!((ledger.clops[0].dropped["no_buffer"], ledger.lost()), (1, 0));
}

#[test]
fn requests_out_of_turn_or_for_anothers_ring_are_refused() {
    let (card, _) = Card::on_loopback("");
    let _others = card.register(roomy());
    let raw = Raw::greeted(&card);
    raw.is_refused(&Request::Deregister { id: 0 }, "no ring 0");
    raw.is_refused(&Request::Attach { address: 0 }, "out of turn");
    for address in [1, u64::MAX - 4095] {
        raw.offer();
        raw.is_refused(&Request::Attach { address }, "no CLOP can start at");
    }
    assert_eq!(card.ledger().clops.len(), 1);
}

#[test]
fn nonsense_or_another_version_ends_that_connection_alone() {
    let (card, _) = Card::on_loopback("");
    let _silent = Raw::connect(&card);
    Raw::connect(&card).is_refused(&Request::Hello { version: VERSION + 1 }, "of the same release");
    for nonsense in [&b"{\"register\":"[..], &[0xff; 10], &[b' '; 5000]] {
        let raw = Raw::greeted(&card);
        net::send(&raw.0, nonsense, SendFlags::empty()).unwrap();
        assert!(matches!(control::receive(&raw.0), Ok((Reply::Refused(_), _))));
        assert!(control::receive::<Reply>(&raw.0).is_err());
    }
    assert_eq!(card.open().channels(), 1);
}

#[test]
fn limits_are_refused_with_their_numbers_and_free_up_again() {
    let (card, _) = Card::on_loopback("");
    let device = card.open();
    for (config, cause) in [
        (ClopConfig::new(0, 64), "0 buffers in a CLOP: ask for 1 to 65536"),
        (ClopConfig::new(1, usize::MAX), "bytes in a buffer"),
        (ClopConfig::new(1, 64).align(3), "a power of two"),
        (ClopConfig::new(1, 64).channel(1), "no channel 1"),
        (ClopConfig::new(65536, 1 << 30), "half of this machine's memory"),
    ] {
        let refusal = device.register(config.timeout(Duration::ZERO)).unwrap_err().to_string();
        assert!(refusal.contains(cause), "{refusal}");
    }

    let open = || Device::open(card.path("device"));
    let crowd: Vec<_> = (1..64).map(|_| eventually("a seat is free", || open().ok())).collect();
    assert!(open().unwrap_err().to_string().contains("limit of 64 clients"));
    drop(crowd);
    eventually("a seat is free", || open().ok());
}
