//! The far end of the wire: four boards and the L0 processor, on one thread and one clock.

use std::net::{SocketAddr, UdpSocket};
use std::{io, mem, thread};

use anyhow::{Context, Result};
use na62::mtp::{self, Primitive};
use na62::sim::{Event, Format, Packet, Readout};
use nanet_traffic::connect;

/// How long L0 listens after the last packet or answer, in nanoseconds.
const LINGER: u64 = 500_000_000;

/// This thread never sleeps, so an iteration that takes this many nanoseconds was preempted.
const STALL: u64 = 500_000;

pub struct Detector {
    boards: Vec<UdpSocket>,
    l0: UdpSocket,
    /// Made beforehand, since simulating an event takes about as long as answering it.
    pub packets: Vec<Packet>,
    /// When each packet's system call began.
    pub sent_at: Vec<u64>,
    /// In the order of arrival, each with the time at which its system call ended.
    pub answers: Vec<(Primitive, u64)>,
    /// Nanoseconds for which the machine stalled this thread.
    pub stalled: u64,
}

impl Detector {
    pub fn new(card: SocketAddr, events: impl Iterator<Item = Event>) -> Result<Self> {
        let boards = (0..na62::BOARDS).map(|_| connect(card)).collect::<io::Result<Vec<_>>>()?;
        let l0 = UdpSocket::bind((boards[0].local_addr()?.ip(), 0))?;
        l0.set_nonblocking(true)?;
        let packets = Readout::new(Format::Mgp).packets(events).collect();
        Ok(Self { boards, l0, packets, sent_at: Vec::new(), answers: Vec::new(), stalled: 0 })
    }

    pub fn l0_address(&self) -> io::Result<SocketAddr> {
        self.l0.local_addr()
    }

    /// Sends each packet at its time, and takes in the answers to that many `events`.
    pub fn run(&mut self, events: usize) -> Result<()> {
        // Written once beforehand, or page faults would hold up the boards and L0.
        self.sent_at.resize(self.packets.len(), u64::MAX);
        self.answers.resize(events, (Primitive { id: 0, time: na62::Time::default() }, u64::MAX));
        self.sent_at.clear();
        self.answers.clear();
        let (start, mut payload) = (clop::now(), [0; 1500]);
        let (mut last_activity, mut last_iteration) = (start, start);
        loop {
            // Answers first: when the boards are behind time, there is no other moment for them.
            let has_received = self.listen(&mut payload)?;
            let (now, sent) = (clop::now(), self.sent_at.len());
            let iteration = now - mem::replace(&mut last_iteration, now);
            self.stalled += if iteration > STALL { iteration } else { 0 };
            match self.packets.get(sent) {
                Some(next) if start + next.at <= now => {
                    self.send_frame(next.at).context("a board cannot send")?;
                    last_activity = now;
                }
                _ if has_received => last_activity = now,
                None if self.answers.len() >= events || now - last_activity > LINGER => {
                    return Ok(());
                }
                _ => thread::yield_now(),
            }
        }
    }

    /// Sends the packets that are due `at` one time.
    fn send_frame(&mut self, at: u64) -> io::Result<()> {
        for packet in self.packets[self.sent_at.len()..].iter().take_while(|next| next.at == at) {
            self.sent_at.push(clop::now());
            self.boards[usize::from(packet.board)].send(&packet.bytes)?;
        }
        Ok(())
    }

    /// Takes one packet of answers, if there is one.
    fn listen(&mut self, payload: &mut [u8]) -> Result<bool> {
        let length = match self.l0.recv(payload) {
            Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => return Ok(false),
            length => length.context("L0 cannot receive")?,
        };
        let now = clop::now();
        let packet = mtp::Packet::parse(&payload[..length]).context("an answer is not MTP")?;
        self.answers.extend(packet.primitives().map(|primitive| (primitive, now)));
        Ok(true)
    }
}
