//! Questions to an interface's driver, as `ethtool` asks them. Only setting needs privilege.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use zerocopy::IntoBytes;

// The commands of linux/ethtool.h.
const GET_DRIVER: u32 = 0x03;
const GET_RINGS: u32 = 0x10;
const GET_STRINGS: u32 = 0x1b;
const GET_STATISTICS: u32 = 0x1d;
const GET_FLAGS: u32 = 0x25;
const GET_FLOW_HASH: u32 = 0x29;
const GET_CHANNELS: u32 = 0x3c;
const NAME_BYTES: usize = 32;
/// Older kernels write as many statistics as the driver has, whatever room they are given. No
/// driver comes near this, and pages that are not written cost nothing.
const MAX_STATISTICS: usize = 1 << 17;

/// The driver of one interface, reached through any socket of its namespace.
pub struct Ethtool<'a> {
    socket: BorrowedFd<'a>,
    interface: &'a str,
}

/// The queues in use, as `ethtool -l` shows them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Channels {
    /// Those that only receive.
    pub rx: u32,
    /// Those that also send.
    pub combined: u32,
    /// The most that `combined` can be.
    pub max_combined: u32,
}

impl<'a> Ethtool<'a> {
    pub fn new(any_socket: &'a impl AsFd, interface: &'a str) -> Self {
        Self { socket: any_socket.as_fd(), interface }
    }

    /// The driver's name, and the device's address on its bus.
    pub fn driver(&self) -> io::Result<(String, String)> {
        // struct ethtool_drvinfo: the command, then the name, two versions and the address.
        let info = self.get::<49>(GET_DRIVER, 0)?;
        Ok((text(&info[1..9]), text(&info[25..33])))
    }

    pub fn channels(&self) -> io::Result<Channels> {
        // struct ethtool_channels: the command, four maxima, then rx, tx, other and combined.
        let [.., max_combined, rx, _, _, combined] = self.get::<9>(GET_CHANNELS, 0)?;
        Ok(Channels { rx, combined, max_combined })
    }

    /// How many frames the NIC's own ring holds, for each receive queue.
    pub fn receive_ring(&self) -> io::Result<u32> {
        // struct ethtool_ringparam: the command, four maxima, then rx and three others.
        Ok(self.get::<9>(GET_RINGS, 0)?[5])
    }

    pub fn has_lro(&self) -> io::Result<bool> {
        const LRO: u32 = 1 << 15;
        Ok(self.get::<2>(GET_FLAGS, 0)?[1] & LRO != 0)
    }

    /// Whether the NIC looks at the ports when it picks a queue for UDP over IPv4. `None` if it
    /// hashes nothing, as a virtio NIC does that leaves the choice to its host.
    pub fn hashes_udp_ports(&self) -> io::Result<Option<bool>> {
        const UDP_V4_FLOW: u32 = 2;
        const PORTS: u64 = 0b11 << 6;
        // struct ethtool_rxnfc: the command, the kind of flow, and the fields as 64 bits.
        let reply = self.get::<48>(GET_FLOW_HASH, UDP_V4_FLOW)?;
        let fields = u64::from_ne_bytes(zerocopy::transmute!([reply[2], reply[3]]));
        Ok((fields != 0).then_some(fields & PORTS != 0))
    }

    /// The names that `ethtool -S` shows.
    pub fn statistic_names(&self) -> io::Result<Vec<String>> {
        const STATISTICS: u32 = 1;
        // struct ethtool_gstrings: the command, the set, the count, and then the names.
        let mut reply = vec![0; 3 + MAX_STATISTICS * NAME_BYTES / 4];
        reply[..2].copy_from_slice(&[GET_STRINGS, STATISTICS]);
        self.call(libc::SIOCETHTOOL, &mut reply)?;
        Ok(reply[3..].chunks(NAME_BYTES / 4).take(reply[2] as usize).map(text).collect())
    }

    /// The values, in the order of their [names](Self::statistic_names).
    pub fn statistics(&self) -> io::Result<Vec<u64>> {
        // struct ethtool_stats: the command, the count, and then 64 bits for each.
        let mut reply = vec![0; 2 + MAX_STATISTICS * 2];
        reply[0] = GET_STATISTICS;
        self.call(libc::SIOCETHTOOL, &mut reply)?;
        let (values, _) = reply[2..].as_chunks::<2>();
        Ok(values
            .iter()
            .take(reply[1] as usize)
            .map(|&value| zerocopy::transmute!(value))
            .collect())
    }

    /// Has the NIC stamp every frame that it receives. What it does when sending stays as it is.
    pub fn timestamp_all_frames(&self) -> io::Result<()> {
        // struct hwtstamp_config: flags, the setting for sending, and that for receiving.
        let mut config = [0; 3];
        // Not every driver can tell its present setting.
        let _ = self.call(libc::SIOCGHWTSTAMP, &mut config);
        if config[2] == libc::HWTSTAMP_FILTER_ALL {
            return Ok(());
        }
        config[2] = libc::HWTSTAMP_FILTER_ALL;
        self.call(libc::SIOCSHWTSTAMP, &mut config)
    }

    /// The structure of `WORDS` words that starts with `command` and `argument`, filled in.
    fn get<const WORDS: usize>(&self, command: u32, argument: u32) -> io::Result<[u32; WORDS]> {
        let mut structure = [0; WORDS];
        structure[..2].copy_from_slice(&[command, argument]);
        self.call(libc::SIOCETHTOOL, &mut structure).map(|()| structure)
    }

    /// `structure` must be as large as the kernel has it for this request.
    fn call(&self, request: libc::c_ulong, structure: &mut [u32]) -> io::Result<()> {
        let mut argument = libc::ifreq {
            ifr_name: [0; libc::IFNAMSIZ],
            ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_data: structure.as_mut_ptr().cast() },
        };
        let name = self.interface.bytes().take(libc::IFNAMSIZ - 1);
        argument.ifr_name.iter_mut().zip(name).for_each(|(place, byte)| *place = byte as _);
        // SAFETY: the name ends in a zero, and the callers in this file give whole structures.
        let status = unsafe { libc::ioctl(self.socket.as_raw_fd(), request as _, &mut argument) };
        if status < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
    }
}

/// A C string in a field of fixed size.
fn text(field: &[u32]) -> String {
    field.as_bytes().iter().take_while(|&&byte| byte != 0).map(|&byte| char::from(byte)).collect()
}
