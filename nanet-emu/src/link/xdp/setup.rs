//! Takes an interface in the fastest mode that works, in two steps.
//!
//! Attaching a program resets many NICs for seconds, so [`Prepared::new`] does all else first.
//! That includes binding the queues. A driver must find frames in the fill ring when it comes up
//! again, or it stays deaf. And a queue that the attach adds must not be bound in zero-copy, since
//! the detach removes it under its socket, which crashes the kernel.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixDatagram;
use std::{fs, io, mem};

use log::{debug, warn};
use nanet_ebpf::xsk::Memory;
use nanet_ebpf::{Frames, Hook, MAX_QUEUES, Steering};
use nanet_sys::ethtool::Ethtool;
use nanet_sys::netlink::{Interface, Netlink};
use nanet_sys::socket::hold_promiscuous;

use super::bind::{Binder, Bound, Refusal, is_final, refusal, retry_while_taken};
use super::claims::Claims;
use super::destinations::Destinations;
use super::memory;
use super::mode::{IfAsked, Mode, Obstacle, shell_word, single_buffer_mtu};
use super::nic::{Nic, receive_queues};
use crate::config::{Config, PollMode, ThreadPlan, XdpMode};
use crate::error::{Context, Error, Result, cannot};
use crate::link::health::HostView;

/// An interface with the program loaded and its queues bound, and nothing attached.
pub struct Prepared {
    pub nic: Nic,
    pub claims: Claims,
    pub netlink: Netlink,
    pub steering: Steering,
    pub destinations: Destinations,
    /// Keeps the interface promiscuous for as long as it is open.
    pub promiscuous: Option<OwnedFd>,
    /// The mode of `sockets`, and then the slower ones that are allowed.
    modes: &'static [Mode],
    pub sockets: Vec<Bound>,
    memory: Memory,
    memory_warning: Option<Error>,
    /// Why the next faster mode was refused.
    pub reason: Option<Error>,
}

/// An interface with the program on it. Nothing is steered yet.
pub struct Attached {
    /// First, so that on a drop the program is detached before its sockets close.
    pub hook: OwnedFd,
    pub prepared: Prepared,
    /// The interface as it is after the attach, with the program's id.
    pub interface: Interface,
    /// How many receive queues the interface has, whether or not a channel takes them.
    pub queues: u32,
    /// The largest MTU whose frames reach every socket, if there is such a limit.
    pub max_mtu: Option<u32>,
    pub is_stamped: bool,
}

impl Prepared {
    pub fn new(config: &Config, plans: &[ThreadPlan], name: &str) -> Result<Self> {
        memory::check_frames(config)?;
        let mut netlink = Netlink::open().cannot("open a netlink socket")?;
        let nic = find_unused(&mut netlink, name)?;
        debug!("{nic:?}");
        let claims = Claims::on(name, config, plans);
        let modes = Mode::allowed_by(config.xdp_mode);
        check_queues(&nic, &claims, nic.queues + nic.added_queues)?;

        let (steering, destinations) = load(config, &nic)?;
        let mut destinations = Destinations::new(destinations, &claims).map_err(|cause| {
            cannot(format!("join the multicast groups of {name}"), &cause)
                .help("an interface takes at most 4,096 pairs of group and source")
        })?;
        destinations
            .follow(&nic.interface, &mut HostView::new(&mut netlink))
            .cannot("give the XDP program the host's addresses")?;
        let promiscuous = (claims.wants_promiscuous())
            .then(|| hold_promiscuous(nic.interface.index))
            .transpose()
            .map_err(|cause| refusal(&format!("make {name} promiscuous"), name, &cause))?;
        let mut prepared = Self {
            nic,
            claims,
            netlink,
            steering,
            destinations,
            promiscuous,
            modes,
            sockets: Vec::new(),
            memory: Memory::default(),
            memory_warning: None,
            reason: None,
        };
        prepared.bind_fastest(config)?;
        Ok(prepared)
    }

    /// Attaches the program. If the driver refuses, it binds again for a slower mode.
    pub fn attach(mut self, config: &Config) -> Result<Attached> {
        let hook = loop {
            match self.attach_program() {
                Ok(hook) => break hook,
                Err(refusal) => {
                    // Zero-copy and copy share the hook.
                    let refused = self.modes[0].hook();
                    let skipped = self.modes.iter().take_while(|mode| mode.hook() == refused);
                    self.fall_back(skipped.count(), refusal)?;
                    self.bind_fastest(config)?;
                }
            }
        };
        let (mode, name) = (self.modes[0], self.nic.name().to_owned());
        let interface = self.netlink.interface_at(self.nic.interface.index);
        let interface = interface.cannot(format!("find {name} again"))?;
        let queues = receive_queues(&self.netlink, &interface);
        check_queues(&self.nic, &self.claims, queues)?;
        self.bind_added(config, queues)?;
        self.describe_queues(config)
            .cannot(format!("give the XDP program the queues of {name}"))?;

        let is_stamped = self.steering.is_stamped(mode.hook());
        if config.nic_timestamps {
            self.start_timestamps(is_stamped);
        }
        if config.poll == PollMode::Busy {
            warn_of_interrupts(&name);
        }
        self.memory_warning.iter().for_each(|warning| warn!("{warning}"));
        // A driver that passes no pieces drops a longer frame, or refuses the MTU.
        let is_single = self.nic.support.is_some_and(|support| !support.multi_buffer);
        let of_driver =
            (mode != Mode::Generic && is_single).then(|| single_buffer_mtu(&self.nic.driver));
        let max_mtu = self.sockets.iter().filter_map(|bound| bound.max_mtu).chain(of_driver).min();
        Ok(Attached { hook, prepared: self, interface, queues, max_mtu, is_stamped })
    }

    /// Binds the queues that are there now, in the first of `modes` that allows it.
    fn bind_fastest(&mut self, config: &Config) -> Result<()> {
        while let Err(refusal) = self.bind(config) {
            self.fall_back(1, refusal)?;
        }
        Ok(())
    }

    fn bind(&mut self, config: &Config) -> Result<(), Refusal> {
        let Self { nic, claims, .. } = self;
        let mode = self.modes[0];
        let is_optional = self.modes.len() > 1;
        let is_worth_asking = |known: &Obstacle| match known.if_asked {
            IfAsked::RefusedWithReason => true,
            IfAsked::RefusedWithErrno | IfAsked::GrantedButMute => !is_optional,
            IfAsked::GrantedButDeaf => false,
        };
        if let Some(obstacle) = mode.obstacle(nic).filter(|known| !is_worth_asking(known)) {
            return Err(Refusal::Mode(obstacle.into()));
        }
        let in_all = claims.taken(0..nic.queues + nic.added_queues).len();
        let (memory, warning) =
            memory::plan(config, nic, mode, in_all).map_err(|error| Refusal::Mode(error.into()))?;
        let binder = Binder { config, nic, claims };
        let sockets = binder.bind(&claims.taken(0..nic.queues), mode, memory);
        self.sockets = sockets.map_err(|refusal| self.add_known_cause(refusal))?;
        (self.memory, self.memory_warning) = (memory, warning);
        Ok(())
    }

    /// Drops the first `count` of `modes` after a refusal. The error is for having none left.
    fn fall_back(&mut self, count: usize, refusal: Refusal) -> Result<()> {
        self.sockets.clear();
        let refused = mem::take(&mut self.modes);
        self.modes = &refused[count..];
        match refusal {
            Refusal::Mode(reason) if !self.modes.is_empty() => {
                debug!("{} cannot run as {}: {reason}", self.nic.name(), refused[0]);
                self.reason = Some(reason);
                Ok(())
            }
            Refusal::Mode(reason) if refused[0] != Mode::Generic => {
                let reason =
                    reason.within(format!("{} cannot run as {}", self.nic.name(), refused[0]));
                Err(reason.or_help("`--xdp-mode auto` takes the fastest mode that works"))
            }
            Refusal::Mode(reason) if reason.has_help() => Err(reason),
            refusal => Err(refusal.into()),
        }
    }

    fn attach_program(&mut self) -> Result<OwnedFd, Refusal> {
        let (hook, index) = (self.modes[0].hook(), self.nic.interface.index);
        let attach = |frames| retry_while_taken(|| self.steering.attach(index, hook, frames));
        let cause = match attach(Frames::MultiBuffer) {
            Err(cause) if !is_final(&cause) => attach(Frames::SingleBuffer),
            outcome => outcome,
        };
        cause.map_err(|mut cause| {
            let errno = cause.raw_os_error();
            if hook == Hook::Native
                && !is_final(&cause)
                && let Some(program) = self.steering.program(hook, Frames::SingleBuffer)
                && let Some(reason) = self.netlink.why_native_xdp_is_refused(index, program)
            {
                cause = io::Error::other(reason);
            }
            let name = self.nic.name();
            let refusal = refusal(&format!("attach the XDP program to {name}"), name, &cause);
            match self.add_known_cause(refusal) {
                Refusal::Mode(error) => Refusal::Mode(error.with_errno(errno)),
                is_final => is_final,
            }
        })
    }

    /// Adds what is known about the driver to the kernel's refusal, which is often a bare errno.
    fn add_known_cause(&self, refusal: Refusal) -> Refusal {
        match (refusal, self.modes[0].obstacle(&self.nic)) {
            (Refusal::Mode(refused), Some(mut known)) => {
                known.cause = format!("{} ({refused})", known.cause);
                Refusal::Mode(Error::from(known).with_errno(refused.raw_os_error()))
            }
            (refusal, _) => refusal,
        }
    }

    /// Binds the queues that the attach has added, never in zero-copy.
    fn bind_added(&mut self, config: &Config, queues: u32) -> Result<()> {
        let Self { nic, claims, .. } = self;
        let (mode, added) = (self.modes[0], claims.taken(nic.queues..queues));
        let binder = Binder { config, nic, claims };
        self.sockets.extend(binder.bind(&added, mode.max(Mode::Copy), self.memory)?);
        if mode == Mode::ZeroCopy && !added.is_empty() {
            let cause = format!(
                "{} adds queues for XDP, and zero-copy on those would crash the kernel",
                nic.driver
            );
            let (name, all) = (shell_word(nic.name()), nic.interface.max_queues);
            let command = format!("`ethtool -L {name} combined {all}` leaves it none to add");
            self.reason = Some(Error::new(cause).help(command));
        }
        Ok(())
    }

    fn describe_queues(&mut self, config: &Config) -> io::Result<()> {
        let maps = &mut self.steering.maps;
        for queue in 0..self.nic.interface.max_queues.clamp(self.nic.queues, MAX_QUEUES) {
            maps.set_queue(queue, self.claims.channels_of(queue).bits(), None)?;
        }
        for Bound { queue, socket, max_frame, mode, .. } in &self.sockets {
            maps.set_queue(*queue, self.claims.channels_of(*queue).bits(), *max_frame)?;
            if *mode == Mode::Generic && config.xdp_mode != XdpMode::Generic {
                maps.pass_bundles(*queue)?;
            }
            maps.set_socket(*queue, socket.as_fd())?;
        }
        Ok(())
    }

    fn start_timestamps(&self, is_stamped: bool) {
        let Self { nic, netlink, steering, .. } = self;
        let lack = match steering.stamp_refusal() {
            _ if is_stamped => Ethtool::new(netlink, nic.name())
                .timestamp_all_frames()
                .err()
                .map(|cause| format!("{} does not stamp every frame: {cause}", nic.driver)),
            _ if self.modes[0] == Mode::Generic => Some("generic XDP has none".into()),
            Some(cause) => Some(format!("the kernel refuses the program for them: {cause}")),
            None => Some(format!(
                "{} gives XDP none, or this kernel is older than Linux 6.7",
                nic.driver
            )),
        };
        if let Some(lack) = lack {
            warn!("records from {} will have no NIC timestamps: {lack}", nic.name());
        }
    }
}

/// Busy polling keeps the NIC's interrupts off only if the interface may defer them.
fn warn_of_interrupts(name: &str) {
    let folder = format!("/sys/class/net/{name}");
    let is_off = |file| fs::read(format!("{folder}/{file}")).is_ok_and(|value| value == b"0\n");
    if is_off("napi_defer_hard_irqs") || is_off("gro_flush_timeout") {
        warn!(
            "{name} does not defer its interrupts, so they compete with busy polling\n\
             help: as root, `cd {}; echo 2 >napi_defer_hard_irqs; echo 200000 >gro_flush_timeout`",
            shell_word(&folder)
        );
    }
}

/// Finds an Ethernet interface that has no XDP program.
fn find_unused(netlink: &mut Netlink, name: &str) -> Result<Nic> {
    // A dead card's program must be gone before the queues are counted, as it may have added some.
    let vacant = retry_while_taken(|| match netlink.interface(name) {
        Ok(Interface { xdp_program: 1.., .. }) => Err(io::Error::from_raw_os_error(libc::EBUSY)),
        _ => Ok(()),
    });
    vacant.map_err(|cause| refusal(&format!("attach the XDP program to {name}"), name, &cause))?;
    let nic = Nic::read(netlink, name)?;
    if !nic.interface.is_ethernet {
        return Err(
            Error::new(format!("{name} is not an Ethernet interface")).help("use a udp channel")
        );
    }
    Ok(nic)
}

/// Refuses a channel's queue that is not among the first `count`.
fn check_queues(nic: &Nic, claims: &Claims, count: u32) -> Result<()> {
    let name = nic.name();
    match claims.named_queues().range(count..).next() {
        Some(queue) => Err(Error::new(format!(
            "{name} has no queue {queue}: its {count} in use are numbered from 0"
        ))
        .help(format!("name those, or add queues with `ethtool -L {name}`"))),
        None if count > MAX_QUEUES => {
            Err(Error::new(format!("{name} has {count} queues, and the card takes {MAX_QUEUES}"))
                .help(format!("lower that with `ethtool -L {name}`")))
        }
        None => Ok(()),
    }
}

fn load(config: &Config, nic: &Nic) -> Result<(Steering, nanet_ebpf::Destinations)> {
    let action = format!("attach the XDP program to {}", nic.name());
    // With no descriptor to spare, a load may fail with EINVAL, which would blame the kernel.
    UnixDatagram::unbound().cannot(&action)?;
    let has_timestamps = nic.support.is_some_and(|support| support.timestamps);
    let stamped_for = (config.nic_timestamps && has_timestamps).then_some(nic.interface.index);
    if config.queue_times {
        match Steering::load_timed(stamped_for) {
            Ok(loaded) => return Ok(loaded),
            Err(cause) => warn!(
                "records from {} will have no queue times: the kernel refuses the program for \
                 them: {cause}\nhelp: it needs bpf_xdp_adjust_meta; a udp channel does not",
                nic.name()
            ),
        }
    }
    Ok(Steering::load(stamped_for).map_err(|cause| refusal(&action, nic.name(), &cause))?)
}
