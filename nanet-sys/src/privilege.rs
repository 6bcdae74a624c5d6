//! Giving privilege up: the card's own, and that of the command which it starts.
//!
//! Linux keeps credentials for each thread, and a new thread inherits them. These calls change the
//! calling thread alone, so they come before the card starts any other.

use std::ffi::CString;
use std::process::{Child, Command};
use std::thread::JoinHandle;
use std::{env, io};

use nix::unistd::{Group, User, setfsgid, setfsuid};
use rustix::process::{Gid, Uid, geteuid};
use rustix::thread::{self as credentials, CapabilitySet, CapabilitySets};

use super::thread::{self, on_own_thread};
use crate::error::{Context, Error, Result};

/// Whether this thread has all of `wanted`.
pub fn has(wanted: CapabilitySet) -> bool {
    credentials::capabilities(None).is_ok_and(|held| held.effective.contains(wanted))
}

/// Drops every capability, for good.
pub fn drop_capabilities() -> io::Result<()> {
    let none = CapabilitySet::empty();
    // Or root would get them all back by running a program.
    credentials::set_no_new_privs(true)?;
    let sets = CapabilitySets { effective: none, permitted: none, inheritable: none };
    Ok(credentials::set_capabilities(None, sets)?)
}

/// As whom a thread opens files. Root cannot enter other users' as itself, once it has no
/// capabilities. Without `CAP_SETUID` and `CAP_SETGID` this changes nothing.
#[derive(Clone, Copy, Debug, Default)]
pub struct FileUser {
    pub uid: Option<u32>,
    pub gid: Option<u32>,
}

impl FileUser {
    /// Does `work` as this user. Threads that it starts stay so.
    pub fn run<T: Send>(self, work: impl FnOnce() -> T + Send) -> T {
        on_own_thread(|| {
            if let Some(gid) = self.gid {
                setfsgid(gid.into());
            }
            if let Some(uid) = self.uid {
                setfsuid(uid.into());
            }
            work()
        })
    }
}

/// Starts a thread that has no capabilities, whatever the caller has.
pub fn spawn_thread(
    name: &str,
    user: FileUser,
    work: impl FnOnce() + Send + 'static,
) -> Result<JoinHandle<()>> {
    user.run(|| {
        drop_capabilities().cannot("drop capabilities")?;
        thread::spawn(name, work)
    })
}

/// A group, by name or number.
pub fn group(name: &str) -> Result<u32> {
    let named = Group::from_name(name).cannot(format!("look up the group {name}"))?;
    (named.map(|group| group.gid.as_raw()).or_else(|| name.parse().ok())).ok_or_else(|| {
        Error::new(format!("there is no group {name}")).help("`id -Gn USER` lists a user's groups")
    })
}

/// The user who ran `sudo`.
#[derive(Clone, Copy, Debug)]
pub struct Invoker {
    pub uid: u32,
    gid: u32,
}

impl Invoker {
    pub fn find() -> Option<Self> {
        let number = |name| env::var(name).ok()?.parse().ok().filter(|&id| id != u32::MAX);
        let invoker = Self { uid: number("SUDO_UID")?, gid: number("SUDO_GID")? };
        (geteuid().is_root() && invoker.uid != 0).then_some(invoker)
    }

    /// Becomes the user, groups and all: a trigger may need one of them for its GPU.
    fn assume(self, command: &mut Command) -> io::Result<()> {
        let (uid, gid) = (Uid::from_raw(self.uid), Gid::from_raw(self.gid));
        let mut groups = vec![gid];
        if let Some(user) = User::from_uid(self.uid.into())? {
            let listed = nix::unistd::getgrouplist(&CString::new(&*user.name)?, self.gid.into())?;
            groups = listed.into_iter().map(|group| Gid::from_raw(group.as_raw())).collect();
            command.env("HOME", &user.dir).env("USER", &user.name).env("LOGNAME", &user.name);
        }
        credentials::set_thread_groups(&groups)?;
        credentials::set_thread_res_gid(gid, gid, gid)?;
        Ok(credentials::set_thread_res_uid(uid, uid, uid)?)
    }
}

/// Starts a command, as `invoker` if there is one, and without capabilities lent to the card.
pub fn spawn(command: &mut Command, invoker: Option<Invoker>) -> io::Result<Child> {
    let as_user = || {
        invoker.map_or(Ok(()), |invoker| invoker.assume(command))?;
        credentials::clear_ambient_capability_set()?;
        command.spawn()
    };
    let child = on_own_thread(as_user);
    if let Some(Invoker { uid, .. }) = invoker {
        // With the same real user, the card can still signal its command once CAP_KILL is gone.
        credentials::set_thread_res_uid(Uid::from_raw(uid), Uid::ROOT, Uid::ROOT)?;
    }
    child
}
