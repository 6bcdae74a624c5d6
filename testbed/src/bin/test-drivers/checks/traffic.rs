//! Traffic that must arrive whole: to the card, from it, and to the guest's kernel beside it.

use std::net::UdpSocket;
use std::thread;

use anyhow::{Context, Result, ensure};
use nanet_testbed::guest::protocol::Request;
use nanet_testbed::{pattern, shell, wait};

use crate::card::Card;
use crate::rig::{GUEST, HOST, PORT, STANDARD_MTU, full_payload};
use crate::sender::{FLOWS, flow_of};

/// The payload of the shortest Ethernet frame.
pub const SMALLEST: usize = 18;
pub const FULL: usize = full_payload(STANDARD_MTU);

/// Orders in which a datagram's three fragments are sent.
pub const ORDERS: [[usize; 3]; 5] = [[0, 1, 2], [0, 2, 1], [2, 1, 0], [1, 2, 0], [0, 1, 2]];
const HOSTS_PORT: u16 = 7;

/// Sends `rounds` datagrams on each flow, and expects each of them once, intact and in order.
///
/// No more are under way than a NIC's ring holds, so that a slow guest has no excuse for loss.
pub fn deliver(card: &Card, size: usize, rounds: usize) -> Result<()> {
    let window = if size <= FULL { 4 } else { 1 };
    for first in (0..rounds).step_by(window) {
        let mut sent = Vec::new();
        for _ in first..rounds.min(first + window) {
            sent.extend(card.rig.sender.send_round(size)?);
        }
        let mut arrived = card.receive(sent.len(), wait::TIMEOUT)?;
        let (got, of) = (arrived.len(), sent.len());
        ensure!(got == of, "{got} of {of} datagrams of {size} bytes arrived, in round {first}");
        // The sort is stable, so it keeps the order within each flow.
        for numbers in [&mut sent, &mut arrived] {
            numbers.sort_by_key(|&number| flow_of(number));
        }
        ensure!(arrived == sent, "sent {sent:?}, but {arrived:?} arrived");
    }
    Ok(())
}

/// Shows that every flow still gets through.
pub fn probe(card: &Card) -> Result<()> {
    deliver(card, FULL, 2)
}

/// Pings the guest with full frames, while datagrams of that size go to the card.
pub fn beside_pings(card: &Card, mtu: usize) -> Result<()> {
    const PINGS: usize = 8;
    let (size, seconds) = (full_payload(mtu), wait::TIMEOUT.as_secs());
    // Each ping waits for its answer, whose bytes it compares with those that it sent.
    let line =
        format!("for _ in $(seq {PINGS}); do ping -c 1 -W {seconds} -s {size} {GUEST}; done");
    let pings = thread::scope(|scope| {
        let pings = scope.spawn(|| shell::run(&line));
        deliver(card, size, 4)?;
        pings.join().ok().context("the pinging thread panicked")?
    })?;
    ensure!(!pings.contains("wrong data") && !pings.contains("truncated"), "{pings}");
    Ok(())
}

/// Sends fragmented datagrams to the card and to a socket of the guest in turn, all under one IP
/// id, and then a fragmented ping.
pub fn beside_the_hosts_fragments(card: &Card) -> Result<()> {
    let rig = card.rig;
    rig.guest.ask::<()>(&Request::Listen(HOSTS_PORT))?;
    for order in ORDERS {
        let number = rig.sender.send_fragments(PORT, order)?;
        ensure!(card.receive(1, wait::TIMEOUT)? == [number], "the card's were lost: {order:?}");
        let number = rig.sender.send_fragments(HOSTS_PORT, order)?;
        let heard: Option<u32> = rig.guest.ask(&Request::Hear)?;
        ensure!(heard == Some(number), "the host's were damaged: {order:?}");
    }
    shell::run(&format!("ping -c 1 -W {} -s 4000 {GUEST}", wait::TIMEOUT.as_secs())).map(drop)
}

/// Has an application send `batches` of datagrams through the card, and checks them on the host.
pub fn transmit(card: &Card, size: usize, batches: usize) -> Result<()> {
    // Few enough for the default socket buffer, even as jumbo frames.
    let count = if size <= FULL { 2 * FLOWS as u32 } else { 4 };
    let socket = UdpSocket::bind((HOST, 0))?;
    socket.set_read_timeout(Some(wait::TIMEOUT))?;
    // The card waits only 200 ms for a neighbour. Answering a ping makes the guest look it up.
    card.rig.await_link()?;
    let mut buffer = vec![0; size + 1];
    for _ in 0..batches {
        card.rig.guest.ask::<()>(&Request::Transmit { to: socket.local_addr()?, count, size })?;
        for number in 0..count {
            let (length, from) = (socket.recv_from(&mut buffer))
                .with_context(|| format!("{number} of {count} of {size} bytes left the guest"))?;
            ensure!(from.ip() == GUEST, "a datagram came from {from}");
            let is_intact = buffer[..length] == pattern::payload(number, size);
            ensure!(is_intact, "datagram {number} of {size} bytes is damaged or out of order");
        }
    }
    Ok(())
}
