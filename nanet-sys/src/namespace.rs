//! Network namespaces, and a veth pair between two of them.
//!
//! The namespaces have no name and no route out. Only descriptors hold them, so they vanish with
//! the process, however it ends.

use std::fs::File;
use std::net::Ipv4Addr;
use std::os::fd::{AsFd, AsRawFd};
use std::process::{self, Command};
use std::time::{Duration, Instant};
use std::{env, io, thread};

use nix::sched::{CloneFlags, unshare};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::error::{Context, Error, Result};
use crate::netlink::Netlink;
use crate::thread::on_own_thread;

pub struct Namespace(File);

impl Namespace {
    pub fn new() -> Result<Self> {
        let namespace = on_own_thread(|| {
            unshare(CloneFlags::CLONE_NEWNET)?;
            File::open("/proc/thread-self/ns/net")
        });
        namespace.map(Self).cannot("make a network namespace")
    }

    /// Moves this thread into the namespace. The threads and processes that it starts inherit it.
    pub fn enter(&self) -> Result<()> {
        move_into_link_name_space(self.0.as_fd(), Some(LinkNameSpaceType::Network))
            .cannot("enter a network namespace")
    }

    /// Runs `work` in the namespace, on a new thread.
    pub fn run<T: Send>(&self, work: impl FnOnce() -> T + Send) -> Result<T> {
        on_own_thread(|| self.enter().map(|()| work()))
    }

    /// The path that names the namespace in `ip link set IFACE netns PATH`.
    pub fn path(&self) -> String {
        format!("/proc/{}/fd/{}", process::id(), self.0.as_raw_fd())
    }

    /// Runs a command such as `ip link set lo up` in the namespace, and returns its output.
    /// No shell is involved: `line` is split at white space.
    pub fn tool(&self, line: &str) -> Result<String> {
        let mut command = command(line, &env::var("PATH").unwrap_or_default());
        let output = self.run(|| command.output())?.cannot(format!("run `{line}`"))?;
        if !output.status.success() {
            let said = String::from_utf8_lossy(&output.stderr);
            return Err(Error::new(format!("`{line}` failed: {}", said.trim())));
        }
        Ok(String::from_utf8_lossy(&output.stdout).into())
    }
}

/// A program and its arguments, with `path` and the administrator's folders for its `PATH`.
pub fn command(line: &str, path: &str) -> Command {
    let (mut words, path) = (line.split_whitespace(), format!("{path}:/usr/sbin:/sbin"));
    let name = words.next().unwrap_or_default();
    // To search a `PATH` that is not ours, `Command` would fork, which is slow in a large process.
    let found = env::split_paths(&path).map(|folder| folder.join(name)).find(|own| own.is_file());
    let mut command = Command::new(found.unwrap_or(name.into()));
    command.args(words).env("PATH", path);
    command
}

/// Creates a veth pair, and waits until it carries traffic. Each end is given as its namespace, its
/// name and its address in a /24. `options` are those of `ip link add`, and apply to both ends.
pub fn add_veth(ends: [(&Namespace, &str, Ipv4Addr); 2], options: &str) -> Result<()> {
    let [(near, name, _), (far, peer, _)] = ends;
    let far = far.path();
    near.tool(&format!(
        "ip link add {name} {options} type veth peer name {peer} {options} netns {far}"
    ))?;
    for (namespace, interface, address) in ends {
        namespace.tool(&format!("ip address add {address}/24 dev {interface}"))?;
        namespace.tool(&format!("ip link set {interface} up"))?;
    }
    for (namespace, interface, _) in ends {
        namespace.run(|| await_carrier(interface))?.cannot("bring a veth up")?;
    }
    Ok(())
}

/// An interface drops what is sent to it until the kernel has noticed its carrier.
fn await_carrier(interface: &str) -> io::Result<()> {
    let (mut netlink, start) = (Netlink::open()?, Instant::now());
    while !netlink.interface(interface)?.is_running {
        if start.elapsed() > Duration::from_secs(5) {
            return Err(io::ErrorKind::TimedOut.into());
        }
        thread::sleep(Duration::from_millis(5));
    }
    Ok(())
}
