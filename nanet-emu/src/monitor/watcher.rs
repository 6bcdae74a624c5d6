//! A thread that checks the live links, and reports changes to the poll threads and the log.

use std::os::fd::AsFd;
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{io, mem};

use clop::binding::lock;
use clop_abi::doorbell::Doorbell;
use log::warn;
use nanet_engine::channels::ChannelSet;
use nanet_sys::netlink::{LinkEvents, Netlink};
use nanet_sys::poll_set::PollSet;

use crate::error::{Context, Result};
use crate::link::health::{Health, HostView, LinkMonitor};
use crate::poll::DataPath;

/// The longest time between checks. The kernel announces neither a new queue nor a detached program.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// The least time between two checks, on a host whose other interfaces come and go.
const MIN_CHECK_INTERVAL: Duration = Duration::from_millis(10);

/// A watcher with its sockets open, and no thread yet.
pub struct Watcher {
    netlink: Netlink,
    events: LinkEvents,
    links: Vec<Link>,
}

struct Link {
    monitor: Box<dyn LinkMonitor>,
    health: Health,
    is_unreadable: bool,
}

/// A running watcher. Dropping it ends the thread, by closing its doorbell.
pub struct Watch(Mutex<Option<(Doorbell, JoinHandle<()>)>>);

impl Watcher {
    pub fn open() -> io::Result<Self> {
        Ok(Self { netlink: Netlink::open()?, events: LinkEvents::subscribe()?, links: Vec::new() })
    }

    /// Checks every link once, and starts the thread.
    pub fn spawn(
        mut self,
        monitors: Vec<(ChannelSet, Box<dyn LinkMonitor>)>,
        data_path: Arc<DataPath>,
    ) -> Result<Watch> {
        self.links.extend(monitors.into_iter().map(|(channels, monitor)| Link {
            monitor,
            health: Health::new(channels),
            is_unreadable: false,
        }));
        self.check(&data_path)?;
        let (bell, quit) = Doorbell::pair().cannot("make a doorbell")?;
        let thread = nanet_sys::thread::spawn("nanet-watch", move || self.run(&data_path, &quit))?;
        Ok(Watch(Mutex::new(Some((bell, thread)))))
    }

    fn run(mut self, data_path: &DataPath, quit: &Doorbell) {
        let mut set = PollSet::default();
        set.add([self.events.as_fd(), quit.as_fd()].into_iter());
        loop {
            set.wait(CHECK_INTERVAL);
            self.events.clear();
            // One last check, so that what happened just before a stop is in the final ledger.
            let is_last = !quit.clear();
            // An error means that a poll thread has died, which `Card::stop` reports.
            if self.check(data_path).is_err() || is_last {
                return;
            }
            thread::sleep(MIN_CHECK_INTERVAL);
        }
    }

    fn check(&mut self, data_path: &DataPath) -> Result<()> {
        let mut host = HostView::new(&mut self.netlink);
        for link in &mut self.links {
            let reading = link.monitor.read(&mut host);
            let was_unreadable = mem::replace(&mut link.is_unreadable, reading.is_err());
            match reading {
                Ok(reading) if reading != link.health.reading => {
                    let lines = link.health.update(reading);
                    data_path.apply_link_state(&link.health)?;
                    lines.iter().for_each(|(level, line)| log::log!(*level, "{line}"));
                }
                Err(cause) if !was_unreadable => {
                    warn!("cannot tell how {} is doing: {cause}", link.health.name());
                }
                _ => {}
            }
        }
        // A monitor holds its link's socket open.
        self.links.retain(|link| !link.health.has_failed());
        Ok(())
    }
}

impl Watch {
    /// Checks every link a last time, and ends the thread.
    pub fn finish(&self) {
        if let Some((bell, thread)) = lock(&self.0).take() {
            drop(bell);
            let _ = thread.join();
        }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.finish();
    }
}
