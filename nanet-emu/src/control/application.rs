//! The processes behind the connections, and their limits.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Weak};

use nix::sys::socket::getsockopt;
use nix::sys::socket::sockopt::PeerCredentials;
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use super::quota::{Quota, Share};
use super::shortage::ShortageLog;
use crate::config::MAX_CLIENTS;
use crate::error::{Context, Error, Result};

// One process may take only a part of the card, so that one which leaks keeps nobody else out.
const MAX_CLIENTS_EACH: usize = 64;
const MAX_RINGS_EACH: usize = 512;

pub struct Application {
    /// 0 in a pid namespace that the card cannot see into. Each connection then stands alone.
    pub pid: u32,
    pidfd: Option<OwnedFd>,
    connections: Quota,
    rings: Quota,
}

impl Application {
    fn new(pid: i32, shortages: &ShortageLog) -> Result<Self> {
        let pidfd = match Pid::from_raw(pid).map(|pid| pidfd_open(pid, PidfdFlags::empty())) {
            Some(Ok(pidfd)) => Some(pidfd),
            // An old kernel, or a sandbox.
            None | Some(Err(Errno::NOSYS | Errno::PERM | Errno::ACCESS)) => None,
            Some(Err(errno)) => return Err(shortages.explain("watch the application", errno)),
        };
        let (connections, rings) = (Quota::new(MAX_CLIENTS_EACH), Quota::new(MAX_RINGS_EACH));
        Ok(Self { pid: pid as u32, pidfd, connections, rings })
    }

    /// Readable once the process has exited. A forked child may keep its sockets open after that.
    pub fn exit(&self) -> Option<BorrowedFd<'_>> {
        self.pidfd.as_ref().map(AsFd::as_fd)
    }

    pub fn admit_ring(&self) -> Result<Share> {
        self.rings.take(1).ok_or_else(|| {
            Error::new(format!("an application can have at most {MAX_RINGS_EACH} rings"))
                .help("deregister some")
        })
    }
}

/// One connection's share of the limits, which is given back when this is dropped.
pub struct ClientSlot {
    pub application: Arc<Application>,
    _shares: [Share; 2],
}

pub struct ClientSlots {
    all: Quota,
    applications: Vec<Weak<Application>>,
}

impl ClientSlots {
    pub fn new() -> Self {
        Self { all: Quota::new(MAX_CLIENTS), applications: Vec::new() }
    }

    pub fn take(&mut self, socket: impl AsFd, shortages: &ShortageLog) -> Result<ClientSlot> {
        let of_all = self.all.take(1).ok_or_else(|| {
            Error::new(format!("the card has its limit of {MAX_CLIENTS} clients")).help("close one")
        })?;
        let pid = getsockopt(&socket, PeerCredentials).cannot("tell who is connecting")?.pid();
        let application = self.application(pid, shortages)?;
        let of_its_own = application.connections.take(1).ok_or_else(|| {
            Error::new(format!("this process has its limit of {MAX_CLIENTS_EACH} clients"))
                .help("close one: a single device can register all its CLOPs")
        })?;
        Ok(ClientSlot { application, _shares: [of_all, of_its_own] })
    }

    fn application(&mut self, pid: i32, shortages: &ShortageLog) -> Result<Arc<Application>> {
        self.applications.retain(|application| application.strong_count() > 0);
        let mut known = self.applications.iter().filter_map(Weak::upgrade);
        if let Some(application) = known.find(|known| pid != 0 && known.pid == pid as u32) {
            return Ok(application);
        }
        let application = Arc::new(Application::new(pid, shortages)?);
        self.applications.push(Arc::downgrade(&application));
        Ok(application)
    }
}
