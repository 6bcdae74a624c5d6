//! CLOPs in the application's own memory, from Rust. lib-clop/tests covers waiting on them.
#![allow(clippy::unwrap_used)]

use std::net::UdpSocket;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use clop::{Buffer, ClopConfig, Device, Error, Poll, Ring};

const PATIENCE: Duration = Duration::from_secs(20);

struct Card {
    process: Child,
    device: Device,
    sender: UdpSocket,
    _folder: tempfile::TempDir,
}

impl Card {
    fn start() -> Self {
        let bind = || UdpSocket::bind("127.0.0.1:0").unwrap();
        let (sender, folder) = (bind(), tempfile::tempdir().unwrap());
        let (address, path) = (bind().local_addr().unwrap(), folder.path().join("device"));
        let mut process = Command::new(env!("CARGO_BIN_EXE_nanet-emu"))
            .args(["run", "--duration=60s", &format!("--channel=udp:{address}"), "--device"])
            .arg(&path)
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        while !path.exists() && process.try_wait().unwrap().is_none() {
            thread::sleep(Duration::from_millis(5));
        }
        sender.connect(address).unwrap();
        Self { process, device: Device::open(path).unwrap(), sender, _folder: folder }
    }

    fn deliver(&self, ring: &mut Ring, payload: &[u8]) -> Buffer {
        self.sender.send(payload).unwrap();
        match ring.wait_for(PATIENCE).unwrap() {
            Poll::Ready(buffer) => buffer,
            other => panic!("{other:?}"),
        }
    }
}

impl Drop for Card {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

/// Its bytes lie inside it, and its `Arc` tells whether it lives.
struct Piece([u8; 100], #[expect(dead_code)] Arc<()>);

impl AsMut<[u8]> for Piece {
    fn as_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}

#[test]
fn owned_memory_is_filled_in_turn_and_lives_as_long_as_a_buffer() {
    let (card, alive) = (Card::start(), Arc::new(()));
    let memory: Vec<_> = (0..3).map(|_| Piece([0; 100], Arc::clone(&alive))).collect();
    let addresses: Vec<_> = memory.iter().map(|piece| piece.0.as_ptr().addr()).collect();
    let mut ring = card.device.register_in(ClopConfig::new(3, 100), memory).unwrap();
    for round in 0..10 {
        let buffer = card.deliver(&mut ring, &[round; 100]);
        assert_eq!(buffer.event().address, addresses[usize::from(round) % 3]);
        assert_eq!(buffer.records().collect::<Vec<_>>(), [[round; 100]]);
    }

    let last = card.deliver(&mut ring, b"last");
    drop((ring, card));
    assert_eq!((last.data(), Arc::strong_count(&alive)), (&b"last"[..], 4));
    thread::spawn(|| drop(last)).join().unwrap();
    assert_eq!(Arc::strong_count(&alive), 1);
}

#[test]
fn a_refused_registration_gives_its_memory_up() {
    let (card, alive) = (Card::start(), Arc::new(()));
    for config in [ClopConfig::new(1, 101), ClopConfig::new(1, 100).channel(9)] {
        let refusal = card.device.register_in(config, vec![Piece([0; 100], Arc::clone(&alive))]);
        assert!(matches!(refusal, Err(Error::Refused(_))), "{refusal:?}");
        assert_eq!(Arc::strong_count(&alive), 1);
    }
}
