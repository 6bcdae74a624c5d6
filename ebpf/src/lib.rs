//! The XDP program that steers detector UDP into AF_XDP sockets, and its loader.
//!
//! This crate serves `nanet-emu` alone, and is no public API.

mod link;

use std::error::Error;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::{io, iter};

use aya::Ebpf;
use aya::maps::{Array, Map, MapData, PerCpuArray, XskMap};
use aya::programs::{TestRun, TestRunOptions, Xdp};

static OBJECT: &[u8] = aya::include_bytes_aligned!(concat!(env!("OUT_DIR"), "/steer.o"));

/// Where in the receive path the program runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// In the driver.
    Native,
    /// After the kernel has built a socket buffer. Works everywhere, but is slower.
    Generic,
}

/// Which frames the program accepts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Frames {
    /// Also those in several pieces, as jumbo frames are. Needs Linux 5.18.
    MultiBuffer,
    /// Only those that fit a page.
    SingleBuffer,
}

impl Frames {
    fn program(self) -> &'static str {
        match self {
            Self::MultiBuffer => "steer",
            Self::SingleBuffer => "steer_single",
        }
    }
}

/// The program and its maps, for one interface. It is detached when dropped, or the process dies.
pub struct Steering {
    object: Ebpf,
    frames: Frames,
    channel_of_port: Array<MapData, u32>,
    redirects: PerCpuArray<MapData, u64>,
    fragmented: PerCpuArray<MapData, u64>,
    unserved: PerCpuArray<MapData, u64>,
    sockets: XskMap<MapData>,
    link: Option<OwnedFd>,
}

impl Steering {
    /// Loads the program into the kernel. It steers nothing yet.
    pub fn load(frames: Frames) -> io::Result<Self> {
        let mut object = Ebpf::load(OBJECT).map_err(root_cause)?;
        let program = object.program_mut(frames.program()).ok_or(io::ErrorKind::NotFound)?;
        <&mut Xdp>::try_from(program).and_then(Xdp::load).map_err(root_cause)?;
        Ok(Self {
            channel_of_port: take_map(&mut object, "channel_of_port")?,
            redirects: take_map(&mut object, "redirects")?,
            fragmented: take_map(&mut object, "fragmented")?,
            unserved: take_map(&mut object, "unserved")?,
            sockets: take_map(&mut object, "sockets")?,
            object,
            frames,
            link: None,
        })
    }

    /// Attaches it to an interface, never in place of another program.
    pub fn attach(&mut self, interface_index: u32, mode: Mode) -> io::Result<()> {
        let program = self.program()?.fd().map_err(root_cause)?.as_fd();
        self.link = Some(link::create(program, interface_index, mode)?);
        Ok(())
    }

    /// Hands over what keeps it attached. Dropping that detaches it, and the counters stay readable.
    pub fn take_hook(&mut self) -> Option<OwnedFd> {
        self.link.take()
    }

    /// Steers a UDP destination port, and counts it for `channel`, which is below 64.
    pub fn steer(&mut self, port: u16, channel: u16) -> io::Result<()> {
        self.channel_of_port.set(port.into(), u32::from(channel) + 1, 0).map_err(root_cause)
    }

    /// Gives a receive queue its AF_XDP socket.
    pub fn bind_queue(&mut self, queue: u32, socket: BorrowedFd<'_>) -> io::Result<()> {
        self.sockets.set(queue, socket, 0).map_err(root_cause)
    }

    /// How many frames it has redirected for `channel`.
    pub fn redirects(&self, channel: u16) -> io::Result<u64> {
        total(&self.redirects, channel)
    }

    /// How many fragmented datagrams for `channel` it has left to the kernel.
    pub fn fragmented(&self, channel: u16) -> io::Result<u64> {
        total(&self.fragmented, channel)
    }

    /// How many datagrams for `channel` it has left to the kernel since their queue has no socket.
    pub fn unserved(&self, channel: u16) -> io::Result<u64> {
        total(&self.unserved, channel)
    }

    /// Has the kernel run it on one frame, as if from queue 0. True if it would be redirected.
    pub fn test_run(&self, frame: &[u8]) -> io::Result<bool> {
        const XDP_REDIRECT: u32 = 4;
        let options = TestRunOptions { data_in: Some(frame), ..TestRunOptions::new() };
        Ok(self.program()?.test_run(options).map_err(root_cause)?.return_value == XDP_REDIRECT)
    }

    fn program(&self) -> io::Result<&Xdp> {
        let program = self.object.program(self.frames.program()).ok_or(io::ErrorKind::NotFound)?;
        program.try_into().map_err(root_cause)
    }
}

fn total(counters: &PerCpuArray<MapData, u64>, channel: u16) -> io::Result<u64> {
    Ok(counters.get(&channel.into(), 0).map_err(root_cause)?.iter().sum())
}

fn take_map<M: TryFrom<Map, Error: Error + 'static>>(
    object: &mut Ebpf,
    name: &str,
) -> io::Result<M> {
    object.take_map(name).ok_or(io::ErrorKind::NotFound)?.try_into().map_err(root_cause)
}

/// The system's own error under aya's layers, so that callers can tell the causes apart.
fn root_cause(error: impl Error + 'static) -> io::Error {
    iter::successors(Some(&error as &dyn Error), |&error| error.source())
        .find_map(|error| error.downcast_ref::<io::Error>()?.raw_os_error())
        .map_or_else(|| io::Error::other(error.to_string()), io::Error::from_raw_os_error)
}
