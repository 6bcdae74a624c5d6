//! Clients that misuse the control socket.

use std::io::{self, ErrorKind};
use std::iter;
use std::os::fd::AsFd;

use clop_abi::control::{self, MAX_MESSAGE, Reply, Request};
use clop_abi::syscall::refuse_descriptors;
use fastrand::Rng;
use rustix::io::ioctl_fionbio;

use super::target::{STEPS, Target};
use crate::harness::{Card, eventually};
use crate::raw::Raw;

/// Cut-off, oversized and random messages, at each step. None is obeyed, or goes unanswered.
pub fn garble(target: &Target<'_>, random: &mut Rng) {
    let whole = serde_json::to_vec(&target.clop()).unwrap();
    let padded = |length| [whole.clone(), vec![b' '; length - whole.len()]].concat();
    let mut nonsense = vec![
        vec![],
        padded(MAX_MESSAGE + 1),
        padded(100_000),
        b"[".repeat(MAX_MESSAGE),
        format!("\"{}\"", "\\u0001".repeat(680)).into(),
        whole.repeat(2),
    ];
    for _ in 0..10 {
        nonsense.push(whole[..random.usize(1..whole.len())].into());
        let length = random.usize(1..MAX_MESSAGE);
        nonsense.push(iter::repeat_with(|| random.u8(..)).take(length).collect());
    }
    for (message, step) in nonsense.iter().flat_map(|message| STEPS.map(|step| (message, step))) {
        match target.client_at(step, &target.clop()).exchange(message) {
            Some((reply, _)) => assert!(matches!(reply, Reply::Refused(_)), "{reply:?}"),
            // The card cannot tell an empty message from a hang-up.
            None => assert!(message.is_empty()),
        }
    }

    // One byte is changed. The result may be a valid request, so any reply will do.
    for _ in 0..100 {
        let mut message = whole.clone();
        message[random.usize(..whole.len())] = random.choice(*b"019-e.\"{}[],: x\0").unwrap();
        assert!(Raw::after_hello(target.card).exchange(&message).is_some());
    }
}

/// Sends descriptors, which the card must close. A kernel that can refuse them must do so.
pub fn attach_descriptors(target: &Target<'_>, _: &mut Rng) {
    let (mut reader, writer) = io::pipe().unwrap();
    let is_refusable = refuse_descriptors(control::socket().unwrap());
    let raw = Raw::after_hello(target.card);
    let rings = [target.clop(), target.send_queue()].map(|request| raw.attach(&request));
    for socket in [rings[0].doorbell.as_fd(), rings[1].doorbell.as_fd(), raw.0.as_fd()] {
        let sent = control::send(socket, &Request::Start, &[writer.as_fd(); 2]);
        let expected = if is_refusable { Err(ErrorKind::PermissionDenied) } else { Ok(()) };
        assert_eq!(sent.map_err(|cause| cause.kind()), expected);
    }
    target.good_client.await_progress();

    drop((raw, rings, writer));
    ioctl_fionbio(&reader, true).unwrap();
    eventually("the pipe is closed", || io::Read::read(&mut reader, &mut [0]).ok());
}

pub fn never_read_replies(target: &Target<'_>, _: &mut Rng) {
    target.await_progress_despite(|| vec![ask_without_reading(target.card)]);
}

/// A client that has asked for the ledger until its socket was full, or 1,000 times.
pub fn ask_without_reading(card: &Card) -> Raw {
    let raw = Raw::after_hello(card);
    ioctl_fionbio(&raw.0, true).unwrap();
    let _ = (0..1000).try_for_each(|_| control::send(&raw.0, &Request::Stats, &[]));
    raw
}
