//! One `nanet-write` after another stores a stream, as arrays and as hits. Its files are read back.

use std::net::UdpSocket;
use std::path::{Path, PathBuf};

use fastrand::Rng;
use nanet_testbed::process::Process;
use rustix::process::Signal;

use super::figures::{Figures, HANDOVERS, STORED};
use super::setup::{Role, Setup};
use crate::harness::{NANET_EMU, Place, ProcessExt, spawn, until};

/// Both channels get the numbers 0, 1, 2 and so on. Each is its own offset, and its own time.
pub const ARRAYS: [&str; 2] =
    ["assemble:at=u64be@0*8,bytes=4096,sources=1,hold=24h,memory=1M", "array:type=u64be"];
pub const HITS: &str =
    "hits:size=8,time=u64be@0,slice=300,overlap=20,sources=1,ordered=true,hold=24h,memory=1M";
const DATASETS: [&str; 2] = ["/entry/data/data", "/entry/data_2/time"];
/// Fewer than a frame's, so that no frame is complete before an earlier one has begun.
const BURST: u64 = 500;

pub struct Files {
    device: PathBuf,
    sockets: [UdpSocket; 2],
    /// The present writer, and its folder.
    writer: (Process, Place),
    sent: u64,
    /// How many numbers the files so far had, in each dataset.
    stored: [u64; 2],
}

impl Files {
    pub fn open(setup: &Setup) -> Self {
        let device = setup.card.device();
        let sockets = [Role::Arrays, Role::Hits].map(|role| setup.socket_to(role));
        Self { writer: start_writer(&device), device, sockets, sent: 0, stored: [0; 2] }
    }

    /// The writer leaves under traffic, and the next takes over.
    pub fn round(&mut self, random: &mut Rng, figures: &Figures) {
        (0..4).for_each(|_| self.send(random));
        let next = start_writer(&self.device);
        self.writer.0.signal(Signal::TERM);
        until("the writer has closed its file", || {
            self.send(random);
            self.writer.0.stdout().contains("run.h5")
        });
        figures.add(STORED, self.verify());
        figures.add(HANDOVERS, 1);
        self.writer = next;
        (0..4).for_each(|_| self.send(random));
    }

    /// After the card's stop, the files have had every number.
    pub fn finish(mut self) {
        self.verify();
        assert_eq!(self.stored, [self.sent.next_multiple_of(512), self.sent]);
    }

    /// The pieces of the array go in any order, and so do the hits of a datagram.
    fn send(&mut self, random: &mut Rng) {
        let mut numbers = Vec::from_iter((self.sent..self.sent + BURST).map(u64::to_be_bytes));
        let mut pieces = Vec::from_iter(numbers.chunks(random.usize(50..400)));
        random.shuffle(&mut pieces);
        pieces.iter().for_each(|piece| _ = self.sockets[0].send(piece.as_flattened()).unwrap());
        random.shuffle(&mut numbers);
        self.sockets[1].send(numbers.as_flattened()).unwrap();
        self.sent += BURST;
    }

    /// The file must go on where the last one ended. Returns how many numbers it has.
    fn verify(&mut self) -> u64 {
        let ((writer, folder), before) = (&mut self.writer, self.stored.iter().sum::<u64>());
        writer.wait().succeeded();
        for (dataset, next) in DATASETS.iter().zip(&mut self.stored) {
            folder.tool(&format!("h5dump -d {dataset} -b LE -o dump run.h5")).succeeded();
            for number in folder.read("dump").as_chunks().0 {
                // The last frame ends in a hole.
                let expected = if *next < self.sent { *next } else { 0 };
                assert_eq!(u64::from_le_bytes(*number), expected, "in {dataset}");
                *next += 1;
            }
        }
        self.stored.iter().sum::<u64>() - before
    }
}

/// `cargo test` does not build it, since it is another package's.
pub fn program() -> PathBuf {
    Path::new(NANET_EMU).with_file_name("nanet-write")
}

fn start_writer(device: &Path) -> (Process, Place) {
    let (folder, [arrays, hits]) =
        (Place::new(), [Role::Arrays, Role::Hits].map(|role| role as u16));
    let line = format!(
        "nanet-write run.h5 --channel {arrays} --channel {hits} --compress gzip --memory 16M"
    );
    let writer = spawn(folder.command(&line).env("NANET_DEVICE", device));
    writer.await_log("ready for the instrument");
    (writer, folder)
}
