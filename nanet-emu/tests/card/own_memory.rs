//! CLOPs in the application's own memory, from Rust. sdk/tests covers waiting on them.

use std::sync::Arc;
use std::thread;

use clop::{ClopConfig, Error};

use crate::harness::{Card, next};

/// Its bytes lie inside it, and its `Arc` tells whether it lives.
struct Piece([u8; 100], #[expect(dead_code)] Arc<()>);

impl AsMut<[u8]> for Piece {
    fn as_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}

#[test]
fn owned_memory_is_filled_in_turn_and_lives_as_long_as_a_buffer() {
    let ((card, socket), alive) = (Card::on_loopback(""), Arc::new(()));
    let memory: Vec<_> = (0..3).map(|_| Piece([0; 100], Arc::clone(&alive))).collect();
    let addresses: Vec<_> = memory.iter().map(|piece| piece.0.as_ptr().addr()).collect();
    let mut ring = card.open().register_in(ClopConfig::new(3, 100), memory).unwrap();
    let mut deliver = |payload: &[u8]| {
        socket.send(payload).unwrap();
        next(&mut ring)
    };
    for round in 0..10 {
        let buffer = deliver(&[round; 100]);
        assert_eq!(buffer.event().address, addresses[usize::from(round) % 3]);
        assert_eq!(buffer.records().collect::<Vec<_>>(), [[round; 100]]);
    }

    let last = deliver(b"last");
    drop((ring, card));
    assert_eq!((last.data(), Arc::strong_count(&alive)), (&b"last"[..], 4));
    thread::spawn(|| drop(last)).join().unwrap();
    assert_eq!(Arc::strong_count(&alive), 1);
}

#[test]
fn a_refused_registration_gives_its_memory_up() {
    let ((card, _), alive) = (Card::on_loopback(""), Arc::new(()));
    for config in [ClopConfig::new(1, 101), ClopConfig::new(1, 100).channel(9)] {
        let refusal = card.open().register_in(config, vec![Piece([0; 100], Arc::clone(&alive))]);
        assert!(matches!(refusal, Err(Error::Refused(_))), "{refusal:?}");
        assert_eq!(Arc::strong_count(&alive), 1);
    }
}
