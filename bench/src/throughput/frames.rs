//! A lab's whole path: a backlog of a detector's datagrams, put into frames that are read or stored.

use anyhow::{Result, ensure};

use super::capacity::send_backlog;
use super::image::{self, BACKLOG, HEADER, SLOT, SLOTS};
use super::peers::{Link, Peer, Program, Running, SPEAD_HEADER, Setting, write_spead_header};
use super::receivers::Kind;
use crate::plan::Plan;
use crate::report::{FramesRow, median};
use crate::testbed::Offload::Gro;
use crate::testbed::Testbed;

const STAGES: &[&str] = &[
    "--stage=assemble:key=u64le@0,slot=u16le@34*128+u32le@12,slots=256,skip=48,size=8192",
    "--stage=array:type=u16le,shape=1024x1024",
];
const APART: Peer = card("nanet-emu-apart", Program::Own(Kind::FrameReader));
const PEERS: [Peer; 7] = [
    Peer { name: "nanet-emu", ..APART },
    APART,
    Peer::own("recvmmsg-gro", Kind::RecvmmsgFrame).with(Gro),
    Peer::own("recvmmsg-gro-ring", Kind::RecvmmsgFrames).with(Gro),
    Peer::new("spead2-chunks", Program::Spead2Chunks),
    Peer::new("spead2-chunks-gro", Program::Spead2Chunks).with(Gro),
    card("nanet-write", Program::Writer),
];

const fn card(name: &'static str, program: Program) -> Peer {
    Peer { program, ..Peer::card(name, Link::Xdp, STAGES) }
}

pub fn run(testbed: &Testbed, plan: &Plan) -> Result<Vec<FramesRow>> {
    let label = |peer: &Peer| format!("{}, a detector's frames", peer.name);
    let peers = PEERS.into_iter().filter(|peer| plan.wants(&label(peer)));
    let peers = peers.filter(|peer| peer.is_at_hand(testbed, plan));
    let rounds = plan.interleave("frames", peers, label, |&peer| {
        let header = if peer.program == Program::Spead2Chunks { SPEAD_HEADER } else { HEADER };
        let setting = Setting { is_apart: peer == APART, ..Setting::DEFAULT };
        let mut running = peer.start(testbed, header + SLOT, setting, &plan.python)?;
        // The first two fault in whatever memory the receiver had not touched yet.
        let (unmeasured, measured) = if plan.quick { (0, 2) } else { (2, 8) };
        let mut seconds = (0..unmeasured + measured).map(|number| drain(&mut running, number));
        seconds.by_ref().take(unmeasured as usize).try_for_each(|outcome| outcome.map(drop))?;
        let bits = measured * BACKLOG * SLOTS * SLOT as u64 * 8;
        Ok(bits as f64 / 1e9 / seconds.sum::<Result<f64>>()?)
    })?;
    let row = |(peer, rounds): (Peer, Vec<_>)| FramesRow {
        receiver: peer.name,
        gbit_per_s: median(&rounds, |&rate| rate),
        rounds,
    };
    Ok(rounds.into_iter().map(row).collect())
}

/// Sends backlog `number`. Returns the seconds until its last frame has been read, or stored.
fn drain(running: &mut Running<'_>, number: u64) -> Result<f64> {
    let (program, frames) = (running.peer.program, number * BACKLOG..(number + 1) * BACKLOG);
    // spead2 lets a chunk go only when the next one begins, so it is sent one datagram ahead.
    let is_spead = program == Program::Spead2Chunks;
    let [first, end] =
        [frames.start, frames.end].map(|at| at * SLOTS + u64::from(is_spead && at > 0));
    let expected = match program {
        Program::Writer => vec![format!("{BACKLOG} frames (0 incomplete, 0 missing, 0 strays)")],
        _ => {
            frames.map(|frame| format!("{:016x}", image::expected_digest(frame * SLOTS))).collect()
        }
    };
    let payload = move |packet: &mut [u8], sequence, _| {
        image::write(packet, first + sequence);
        if is_spead {
            write_spead_header(packet, first + sequence, SLOTS);
        }
    };
    // On the sender's core, which is idle by then.
    running.testbed.as_sender(|| {
        let start = send_backlog(running, end - first, &payload)?;
        for expected in expected {
            let said = running.receiver.read_after(": ")?;
            ensure!(said.starts_with(&expected), "its frames are `{said}`, not `{expected}`");
        }
        Ok(start.elapsed().as_secs_f64())
    })
}
