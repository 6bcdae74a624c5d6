//! A channel, as the operator declares it.

use std::collections::{BTreeSet, HashSet};
use std::fmt::{self, Display};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use nanet_engine::counters::Link;
use nanet_engine::units;
use nanet_sys::output::is_dash;
use nanet_sys::socket::socket_address;

use crate::error::{Error, Result};

/// Each port of an xdp channel takes a side socket.
const MAX_PORTS: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Spec {
    Xdp {
        interface: String,
        /// Rising. Without any, every queue.
        queues: Vec<u32>,
        ports: Vec<u16>,
    },
    Udp {
        address: SocketAddr,
    },
    /// Without ports, every UDP datagram in the file.
    Pcap {
        file: PathBuf,
        /// Only this interface of a pcapng file, which in a recording is one channel.
        only: Option<u32>,
        ports: Vec<u16>,
    },
}

impl Spec {
    pub fn link(&self) -> Link {
        match self {
            Self::Xdp { .. } => Link::Xdp,
            Self::Udp { .. } => Link::Udp,
            Self::Pcap { .. } => Link::Pcap,
        }
    }

    pub fn interface(&self) -> Option<&str> {
        if let Self::Xdp { interface, .. } = self { Some(interface) } else { None }
    }

    /// The queues that it names.
    pub fn queues(&self) -> &[u32] {
        if let Self::Xdp { queues, .. } = self { queues } else { &[] }
    }

    pub fn takes_queue(&self, queue: u32) -> bool {
        self.queues().is_empty() || self.queues().binary_search(&queue).is_ok()
    }

    /// Whether both take some queue of one interface.
    pub fn shares_a_queue(&self, other: &Self) -> bool {
        self.interface().is_some_and(|own| other.interface() == Some(own))
            && (self.queues().is_empty() || self.queues().iter().any(|&own| other.takes_queue(own)))
    }

    pub fn ports(&self) -> Vec<u16> {
        match self {
            Self::Xdp { ports, .. } | Self::Pcap { ports, .. } => ports.clone(),
            Self::Udp { address } => vec![address.port()],
        }
    }
}

impl FromStr for Spec {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse(text, Path::new(""))
    }
}

impl Spec {
    /// A capture's name counts from `folder`, whose files also settle how the name is to be read.
    pub fn parse(text: &str, folder: &Path) -> Result<Self> {
        let spec = match text.split_once(':') {
            Some(("xdp", rest)) => xdp(rest),
            Some(("udp", rest)) => socket_address(rest).map(|address| Self::Udp { address }),
            Some(("pcap", rest)) if !rest.is_empty() => pcap(rest, folder),
            _ => Err(Error::new("it names no link")),
        };
        spec.map_err(|error| {
            let help = "write xdp:IFACE[@QUEUES]:PORT[,PORT], udp:ADDR:PORT or pcap:FILE[@N][:PORT[,PORT]]";
            error.within(format!("`{text}` is not a channel")).help(help)
        })
    }
}

fn xdp(text: &str) -> Result<Spec> {
    let (place, list) = text.split_once(':').unwrap_or_default();
    // An interface's own name may hold an `@`.
    let is_list = |text: &str| text.chars().next().is_none_or(|first| !first.is_alphabetic());
    let (interface, queues) = match place.rsplit_once('@').filter(|(_, rest)| is_list(rest)) {
        Some((interface, list)) => (interface, units::list(list, "queues")?),
        None => (place, Vec::new()),
    };
    if interface.is_empty() {
        return Err(Error::new("it needs an interface and a port"));
    }
    let queues: BTreeSet<_> = queues.into_iter().map(|queue| queue as u32).collect();
    Ok(Spec::Xdp {
        interface: interface.into(),
        queues: queues.into_iter().collect(),
        ports: ports(list)?,
    })
}

fn pcap(text: &str, folder: &Path) -> Result<Spec> {
    let numeric = |list: &str| list.bytes().all(|byte| byte.is_ascii_digit() || byte == b',');
    // File names have colons too, often from a time of day.
    let listed =
        text.rsplit_once(':').filter(|(_, list)| numeric(list) && !folder.join(text).exists());
    let (text, ports) = match listed {
        Some((file, list)) => (file, ports(list)?),
        None => (text, Vec::new()),
    };
    let (file, only) = file_and_interface(text.as_ref(), folder);
    Ok(Spec::Pcap { file: within(folder, file), only, ports })
}

/// Splits `FILE[@N]`, unless a file in `folder` has that whole name.
pub fn file_and_interface<'a>(name: &'a Path, folder: &Path) -> (&'a Path, Option<u32>) {
    let split = || {
        let (file, number) =
            name.to_str()?.rsplit_once('@').filter(|_| !folder.join(name).exists())?;
        Some((Path::new(file), Some(number.parse().ok()?)))
    };
    split().unwrap_or((name, None))
}

/// Where `file` is, if it counts from `folder`. `-` stays a stream.
pub fn within(folder: &Path, file: &Path) -> PathBuf {
    if is_dash(file) { file.into() } else { folder.join(file) }
}

fn ports(list: &str) -> Result<Vec<u16>> {
    let port = |text: &str| {
        let port = text.trim().parse().ok().filter(|&port| port != 0);
        port.ok_or_else(|| Error::new(format!("`{text}` is not a port from 1 to 65535")))
    };
    // In the order written, since a channel sends from its first.
    let mut ports = list.split(',').map(port).collect::<Result<Vec<u16>>>()?;
    let mut seen = HashSet::new();
    ports.retain(|&port| seen.insert(port));
    if ports.len() > MAX_PORTS {
        return Err(Error::new(format!("it has more than {MAX_PORTS} ports")));
    }
    Ok(ports)
}

impl Display for Spec {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (source, ports): (&dyn Display, &[u16]) = match self {
            Self::Xdp { interface, ports, .. } => (interface, ports),
            Self::Udp { address } => (address, &[]),
            Self::Pcap { file, ports, .. } => (&file.display(), ports),
        };
        write!(out, "{}:{source}", <&str>::from(self.link()))?;
        if let Self::Pcap { only: Some(interface), .. } = self {
            write!(out, "@{interface}")?;
        }
        if !self.queues().is_empty() {
            write!(out, "@{}", units::show_list(self.queues()))?;
        }
        let separators = [':'].into_iter().chain(std::iter::repeat(','));
        separators.zip(ports).try_for_each(|(separator, port)| write!(out, "{separator}{port}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn specs_read_back_as_written() {
        for text in [
            "xdp:eth1:7,9",
            "xdp:eth1@0,2,8-11:7",
            "xdp:a@b:7",
            "udp:127.0.0.1:7",
            "udp:[::1]:7",
            "pcap:a.pcap",
            "pcap:a:7,9",
            "pcap:a@1:7,9",
        ] {
            assert_eq!(text.parse::<Spec>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn a_colon_in_a_file_name_is_no_port() {
        let spec = Spec::Pcap { file: "12:30.pcap".into(), only: None, ports: vec![] };
        assert_eq!("pcap:12:30.pcap".parse(), Ok(spec));
    }

    #[test]
    fn bad_specs_show_the_right_form() {
        for text in [
            "",
            "eth1:7",
            "xdp:eth1",
            "xdp::7",
            "xdp:e:0",
            "xdp:e:70000",
            "xdp:e@:7",
            "xdp:e@2-1:7",
            "xdp:@1:7",
            "udp:7",
            "pcap:",
        ] {
            let message = text.parse::<Spec>().unwrap_err().to_string();
            assert!(message.contains("help: write xdp:"), "{text}: {message}");
        }
    }
}
