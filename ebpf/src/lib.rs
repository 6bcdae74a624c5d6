//! The XDP program that steers detector UDP into AF_XDP sockets, and its loader.
//!
//! This crate serves `nanet-emu` alone, and is no public API.

mod destinations;
mod error;
mod maps;
mod stamped;
mod sys;
pub mod xsk;

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use aya::programs::{TestRun, TestRunOptions, Xdp};
use aya::{Ebpf, EbpfLoader};

pub use self::destinations::Destinations;
use self::error::root_cause;
pub use self::maps::{Counters, MAX_QUEUES, Maps};

static OBJECT: &[u8] = aya::include_bytes_aligned!(concat!(env!("OUT_DIR"), "/steer.o"));
const TIMED: &str = "timed_";

/// Where in the receive path the program runs. The values are the kernel's `XDP_FLAGS`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hook {
    /// In the driver.
    Native = 1 << 2,
    /// After the kernel has built a socket buffer. Works everywhere, but is slower.
    Generic = 1 << 1,
}

/// Which frames the program accepts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Frames {
    /// Also those in several pieces, as jumbo frames are. Needs Linux 5.18.
    MultiBuffer,
    /// Only those that fit a page.
    SingleBuffer,
}

/// The program in the kernel, in each variant that the kernel takes, and their common maps.
pub struct Steering {
    /// The maps start empty, so nothing is steered.
    pub maps: Maps,
    object: Ebpf,
    /// The variants that put the NIC's timestamp before each frame, if they were asked for.
    stamped: Vec<(Frames, OwnedFd)>,
    /// Why the kernel refused those variants, if it did.
    stamp_refusal: Option<io::Error>,
    /// What the names of its variants start with.
    prefix: &'static str,
}

impl Steering {
    /// Loads the program. With an interface's index, it also loads the variants for that NIC's
    /// timestamps, and keeps a refusal of those for [`Self::stamp_refusal`]. Every destination is
    /// foreign at first.
    pub fn load(stamped_for: Option<u32>) -> io::Result<(Self, Destinations)> {
        Self::load_variants(stamped_for, "")
    }

    /// Like [`Self::load`], with variants that put `CLOCK_MONOTONIC` before each frame, and before
    /// the NIC's timestamp if there is one.
    pub fn load_timed(stamped_for: Option<u32>) -> io::Result<(Self, Destinations)> {
        Self::load_variants(stamped_for, TIMED)
    }

    /// Whether it came from [`Self::load_timed`].
    pub fn is_timed(&self) -> bool {
        self.prefix == TIMED
    }

    fn load_variants(
        stamped_for: Option<u32>,
        prefix: &'static str,
    ) -> io::Result<(Self, Destinations)> {
        // `Ebpf::load` would parse the kernel's BTF a second time, which is a third of a start.
        let mut object = EbpfLoader::new().load(OBJECT).map_err(root_cause)?;
        let mut load = |frames| {
            let program =
                object.program_mut(&name(prefix, frames)).ok_or(io::ErrorKind::NotFound)?;
            <&mut Xdp>::try_from(program).and_then(Xdp::load).map_err(root_cause)
        };
        load(Frames::SingleBuffer)?;
        match load(Frames::MultiBuffer) {
            // An older kernel does not know the flag.
            Err(cause) if cause.kind() == io::ErrorKind::InvalidInput => {}
            outcome => outcome?,
        }

        let name = format!("{prefix}steer_stamped");
        let stamped = stamped_for.into_iter().flat_map(|index| {
            [Frames::MultiBuffer, Frames::SingleBuffer].map(|frames| {
                let has_frags = frames == Frames::MultiBuffer;
                Ok((frames, stamped::load(OBJECT, &name, &object, index, has_frags)?))
            })
        });
        let (stamped, stamp_refusal) = match stamped.collect() {
            Ok(stamped) => (stamped, None),
            Err(cause) => (Vec::new(), Some(cause)),
        };
        let (maps, destinations) = (Maps::take(&mut object)?, Destinations::take(&mut object)?);
        Ok((Self { maps, object, stamped, stamp_refusal, prefix }, destinations))
    }

    /// Why the kernel refused the variants for timestamps, if it did.
    pub fn stamp_refusal(&self) -> Option<&io::Error> {
        self.stamp_refusal.as_ref()
    }

    /// Whether the eight bytes before each frame that is redirected at `hook` hold its timestamp.
    pub fn is_stamped(&self, hook: Hook) -> bool {
        hook == Hook::Native && !self.stamped.is_empty()
    }

    /// The variant for `hook` and `frames`, unless the kernel has refused it.
    pub fn program(&self, hook: Hook, frames: Frames) -> Option<BorrowedFd<'_>> {
        if self.is_stamped(hook) {
            let variant = self.stamped.iter().find(|(own, _)| *own == frames);
            return variant.map(|(_, program)| program.as_fd());
        }
        Some(self.plain(frames).ok()?.fd().ok()?.as_fd())
    }

    /// Attaches a variant to an interface, never in place of another program. It comes off when
    /// the descriptor is closed, or the process dies.
    pub fn attach(&self, interface_index: u32, hook: Hook, frames: Frames) -> io::Result<OwnedFd> {
        let program = self.program(hook, frames).ok_or(io::ErrorKind::Unsupported)?;
        sys::create_link(program, interface_index, hook as u32)
    }

    /// Runs the program on one frame, as if from queue 0. True if it would be redirected.
    pub fn test_run(&self, frames: Frames, frame: &[u8]) -> io::Result<bool> {
        const XDP_REDIRECT: u32 = 4;
        let options = TestRunOptions { data_in: Some(frame), ..TestRunOptions::new() };
        Ok(self.plain(frames)?.test_run(options).map_err(root_cause)?.return_value == XDP_REDIRECT)
    }

    fn plain(&self, frames: Frames) -> io::Result<&Xdp> {
        let program =
            self.object.program(&name(self.prefix, frames)).ok_or(io::ErrorKind::NotFound)?;
        program.try_into().map_err(root_cause)
    }
}

fn name(prefix: &str, frames: Frames) -> String {
    match frames {
        Frames::MultiBuffer => format!("{prefix}steer"),
        Frames::SingleBuffer => format!("{prefix}steer_single"),
    }
}
