//! Gets the best that an interface and the kernel will grant, and explains a refusal.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixDatagram;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use nanet_ebpf::{Frames, Mode, Steering};

use super::xsk::{Binding, Memory, Xsk, XskTx};
use super::{Attachment, XskQueue, memory};
use crate::config::{Config, XdpMode};
use crate::engine::PortMap;
use crate::error::{Context, Error, Result, note};
use crate::host::netlink::{Interface, Netlink, no_such_interface};
use crate::host::syscall;
use crate::link::health::{Granted, XdpSensor};

/// The kernel frees a dead card's program, queues and locked memory some 20 ms after it has gone.
const PREDECESSOR: Duration = Duration::from_millis(500);

/// All that comes of attaching to an interface.
pub struct Opened {
    pub attachment: Attachment,
    pub queues: Vec<XskQueue>,
    pub sender: Option<XskTx>,
    pub sensor: XdpSensor,
}

impl Attachment {
    /// Attaches to an interface and binds all its queues. Nothing is steered yet.
    pub fn open(config: &Config, name: &str) -> Result<Opened> {
        let mut netlink = Netlink::open().cannot("open a netlink socket")?;
        let interface = find(&mut netlink, name)?;
        let (mut steering, mode, frames) = attach(&interface, config.xdp_mode)?;
        // Again, for the program's id.
        let interface = find(&mut netlink, name)?;
        // Only now, since some drivers change their queue count when a program is attached.
        let queues = syscall::receive_queues(&netlink, name).unwrap_or(interface.max_queues).max(1);
        let memory = memory::plan(config, &interface, queues)?;

        let mut bindings = bindings(mode, frames, memory::holds_mtu(memory, &interface));
        let (mut sockets, mut sender) = (Vec::new(), None);
        for queue in 0..queues {
            let (socket, tx) = bind(&interface, queue, memory, &mut bindings).map_err(|cause| {
                match cause.raw_os_error() {
                    Some(libc::ENOBUFS) => {
                        memory::cannot_lock(&interface, memory.bytes() * queues as usize)
                    }
                    _ => explain(&format!("bind queue {queue} of"), &interface, &cause),
                }
            })?;
            steering
                .bind_queue(queue, socket.as_fd())
                .cannot(format!("use queue {queue} of {name}"))?;
            sockets.push(socket);
            sender = sender.or(tx);
        }
        let max_mtu =
            if bindings[0].multi_buffer { u32::MAX } else { memory::mtu_of_one_piece(memory) };
        let socket = sockets[0].as_fd().try_clone_to_owned().cannot("duplicate a socket")?;
        let sensor = XdpSensor::new(interface.clone(), Granted { queues, max_mtu }, socket);

        let mode = match (mode, sockets.iter().all(Xsk::is_zero_copy)) {
            (Mode::Native, true) => "native-zero-copy",
            (Mode::Native, false) => "native-copy",
            (Mode::Generic, _) => "generic-copy",
        };
        let channels =
            config.numbered().filter(|(_, channel)| channel.spec.interface() == Some(name));
        let ports: Vec<_> = channels
            .flat_map(|(number, channel)| {
                channel.spec.ports().into_iter().map(move |port| (port, number))
            })
            .collect();
        let map = Arc::new(PortMap::new(ports.iter().copied()));
        let attachment =
            Self { steering, interface, ports, mode, queues: sockets.len(), stranded: 0 };
        let channels = attachment.channels();
        let queues = sockets.into_iter().map(|socket| XskQueue {
            socket,
            ports: Arc::clone(&map),
            channels,
        });
        Ok(Opened { attachment, queues: queues.collect(), sender, sensor })
    }
}

fn find(netlink: &mut Netlink, name: &str) -> Result<Interface> {
    let interface = netlink.interface(name).map_err(|_| no_such_interface(name))?;
    if !interface.is_ethernet {
        return Err(
            Error::new(format!("{name} is not an Ethernet interface")).help("use a udp channel")
        );
    }
    Ok(interface)
}

fn attach(interface: &Interface, wanted: XdpMode) -> Result<(Steering, Mode, Frames)> {
    let modes: &[Mode] = match wanted {
        XdpMode::Auto => &[Mode::Native, Mode::Generic],
        XdpMode::Native => &[Mode::Native],
        XdpMode::Generic => &[Mode::Generic],
    };
    // With no descriptor to spare, a load may fail with EINVAL, which would blame the kernel.
    UnixDatagram::unbound().cannot(format!("attach the XDP program to {}", interface.name))?;
    let mut refusal = io::Error::from(io::ErrorKind::Unsupported);
    let attempts =
        modes.iter().flat_map(|&mode| [(mode, Frames::MultiBuffer), (mode, Frames::SingleBuffer)]);
    for (mode, frames) in attempts {
        let attached = Steering::load(frames).and_then(|mut steering| {
            patiently(|| steering.attach(interface.index, mode)).map(|()| steering)
        });
        match attached {
            Ok(steering) => {
                if mode == Mode::Generic {
                    note!(
                        "warning: {} runs generic XDP, which is slower, and merges or drops what a \
                         local sender or GRO has bundled\nhelp: use a driver with native XDP, or \
                         turn segmentation offload and GRO off",
                        interface.name
                    );
                }
                return Ok((steering, mode, frames));
            }
            Err(cause) => refusal = cause,
        }
        if is_final(&refusal) {
            break;
        }
    }
    Err(explain("attach the XDP program to", interface, &refusal))
}

/// What to try, best first. Zero-copy in one piece beats a copy, unless it would lose jumbo frames.
fn bindings(mode: Mode, frames: Frames, holds_mtu: bool) -> Vec<Binding> {
    let all = [(true, true), (true, false), (false, true), (false, false)];
    (all.into_iter().map(|(zero_copy, multi_buffer)| Binding { zero_copy, multi_buffer }))
        .filter(|binding| {
            !binding.zero_copy || (mode == Mode::Native && (binding.multi_buffer || holds_mtu))
        })
        .filter(|binding| !binding.multi_buffer || frames == Frames::MultiBuffer)
        .collect()
}

/// Binds one queue, striking from `bindings` those that are refused.
fn bind(
    interface: &Interface,
    queue: u32,
    memory: Memory,
    bindings: &mut Vec<Binding>,
) -> io::Result<(Xsk, Option<XskTx>)> {
    loop {
        match patiently(|| Xsk::bind(&interface.name, queue, memory, bindings[0])) {
            Err(cause) if bindings.len() > 1 && !is_final(&cause) => bindings.remove(0),
            outcome => return outcome,
        };
    }
}

fn patiently<T>(mut attempt: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    let start = Instant::now();
    loop {
        match attempt() {
            Err(cause) if is_taken(&cause) && start.elapsed() < PREDECESSOR => {
                thread::sleep(Duration::from_millis(5));
            }
            outcome => return outcome,
        }
    }
}

fn is_taken(cause: &io::Error) -> bool {
    matches!(cause.raw_os_error(), Some(libc::EBUSY | libc::EEXIST | libc::ENOBUFS))
}

/// Whether asking for less would be refused too.
fn is_final(cause: &io::Error) -> bool {
    let is_exhausted = matches!(cause.raw_os_error(), Some(libc::EMFILE | libc::ENFILE));
    is_taken(cause) || is_exhausted || cause.kind() == io::ErrorKind::PermissionDenied
}

fn explain(action: &str, interface: &Interface, cause: &io::Error) -> Error {
    let name = &interface.name;
    let failed = |cause: &str| Error::new(format!("cannot {action} {name}: {cause}"));
    if is_taken(cause) {
        failed("another card or XDP program is using it").help(format!(
            "stop that one (`ip link show {name}` gives its id), or add these ports to it"
        ))
    } else if cause.kind() == io::ErrorKind::PermissionDenied {
        failed("this process lacks the privilege").help(
            "run it with sudo, or grant CAP_NET_ADMIN, CAP_NET_RAW, CAP_BPF and CAP_PERFMON; \
             a udp channel needs none",
        )
    } else {
        failed(&cause.to_string())
            .help("an xdp channel needs Linux 5.9 with AF_XDP; try `--xdp-mode generic`, or a udp channel")
    }
}
