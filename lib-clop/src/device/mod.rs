//! The connection to a card, and the registration of CLOPs.

mod gpu;
mod own_memory;

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use clop_abi::control::{Reply, Request, SAME_RELEASE};
use clop_abi::format::{self, Format};
use clop_abi::reader::Reader;
use clop_abi::{VERSION, device};

use crate::connection::{Connection, no_descriptors, unexpected};
use crate::feed::{Feed, Take};
use crate::{ClopConfig, Error, Ring, TransmitConfig, Transmitter, journal};

/// The default buffer of a raw tap, whatever the stages make of its datagrams.
const RAW_BUFFER_BYTES: usize = 1 << 20;

/// A connection to a card. It stays open until the device and all its rings are dropped.
#[derive(Debug)]
pub struct Device {
    connection: Arc<Connection>,
    channels: u16,
    threads: Vec<Vec<u16>>,
    sizes: Vec<usize>,
    is_live: bool,
}

impl Device {
    /// Opens the device named by `NANET_DEVICE`, else this user's card, else root's.
    pub fn open_default() -> Result<Self, Error> {
        match Self::open(device::find()) {
            // This user's card was killed, and left its device behind.
            Err(Error::Open { path, cause })
                if cause.kind() == io::ErrorKind::ConnectionRefused
                    && device::from_environment().is_none()
                    && path != Path::new(device::SYSTEM) =>
            {
                Self::open(device::SYSTEM)
            }
            outcome => outcome,
        }
    }

    /// Opens the device at `path`.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let connection =
            Connection::open(path).map_err(|cause| Error::Open { path: path.into(), cause })?;
        let reply = connection.request(&Request::Hello { version: VERSION })?;
        let (Reply::Welcome { channels, threads, sizes, is_live }, _) = reply else {
            return Err(unexpected());
        };
        Ok(Self { connection: Arc::new(connection), channels, threads, sizes, is_live })
    }

    /// How many channels the card has. They are numbered from 0.
    pub fn channels(&self) -> u16 {
        self.channels
    }

    /// What the records of these channels are, for [`Array::new`](crate::Array::new). An empty list
    /// means all channels. They must agree. This asks the card, so keep the answer.
    pub fn format(&self, channels: &[u16]) -> Result<Format, Error> {
        const MIXED: &str = "the channels have records of different formats\n\
                             help: take one channel at a time";
        if let Some(channel) = channels.iter().find(|&&channel| channel >= self.channels) {
            let help = format!("help: give one below {}", self.channels);
            return Err(Error::Refused(format!("the card has no channel {channel}\n{help}")));
        }
        let channels = self.split_by_thread(channels).concat();
        let mut formats = format::of_channels(&self.stats_json()?, &channels)
            .map_err(|cause| io::Error::other(format!("{cause}\nhelp: {SAME_RELEASE}")))?;
        formats.dedup();
        let [format] = formats.try_into().map_err(|_| Error::Refused(MIXED.into()))?;
        Ok(format)
    }

    /// Whether the card's clock is that of [`now`](crate::now). Otherwise it is a capture's or a test's.
    pub fn is_live(&self) -> bool {
        self.is_live
    }

    /// How many CLOPs [`register`](Self::register) would register for these channels.
    /// An empty list means all channels.
    pub fn clops_for(&self, channels: &[u16]) -> usize {
        self.split_by_thread(channels).len()
    }

    /// Registers a CLOP. Where registrations overlap, the earliest gets the record.
    ///
    /// If its channels are on several poll threads, each thread gets a CLOP like `config`, and the
    /// ring serves them all. A wait takes the buffer that closed first. Its
    /// [`Event::clop`](crate::Event::clop) says whose it is, and each CLOP numbers its own buffers.
    pub fn register(&self, config: ClopConfig) -> Result<Ring, Error> {
        self.register_per_thread(config, |config| {
            self.register_with(config, Feed::take_host, |reader| Ok(Feed::Shared(reader)))
        })
    }

    /// Another name for [`register`](Self::register).
    pub fn register_all(&self, config: ClopConfig) -> Result<Ring, Error> {
        self.register(config)
    }

    fn register_per_thread<B>(
        &self,
        config: ClopConfig,
        register: impl Fn(ClopConfig) -> Result<Ring<B>, Error>,
    ) -> Result<Ring<B>, Error> {
        let groups = self.split_by_thread(&config.filter.channels);
        let clops = groups.len();
        let mut rings = groups.into_iter().map(|channels| {
            let mut config = config.clone();
            config.filter.channels = channels;
            register(self.fit(config, clops))
        });
        let first = rings.next().ok_or_else(unexpected)??;
        rings.try_fold(first, |all, ring| Ok(all.join(ring?)?))
    }

    /// Fills in what `config` leaves to the card, for one of a ring's `clops` CLOPs.
    fn fit(&self, config: ClopConfig, clops: usize) -> ClopConfig {
        let wanted = &config.filter.channels;
        let sizes =
            (0..).zip(&self.sizes).filter(|(at, _)| wanted.is_empty() || wanted.contains(at));
        // Without any, the card refuses the channels.
        let size = sizes.map(|(_, &size)| size).max().unwrap_or(1);
        let size = if config.filter.raw { RAW_BUFFER_BYTES } else { size };
        config.fit(size, clops)
    }

    /// The `wanted` channels, in one list for each poll thread that has any.
    fn split_by_thread(&self, wanted: &[u16]) -> Vec<Vec<u16>> {
        // An unknown channel is for the card to refuse.
        if wanted.iter().any(|&channel| channel >= self.channels) {
            return vec![wanted.to_vec()];
        }
        let mut groups = self.threads.clone();
        groups.retain_mut(|channels| {
            channels.retain(|channel| wanted.is_empty() || wanted.contains(channel));
            !channels.is_empty()
        });
        groups
    }

    fn register_with<B>(
        &self,
        config: ClopConfig,
        take: Take<B>,
        feed: impl FnOnce(Reader) -> Result<Feed, Error>,
    ) -> Result<Ring<B>, Error> {
        let (layout, spin) = (config.layout()?, config.spin);
        let registration = config.registration(*layout.geometry());
        let (timeout, request) = (registration.timeout, Request::Register(registration));
        let map = |memory, doorbell| {
            let reader = Reader::map(memory, layout, doorbell)?;
            if reader.header().version.load(Ordering::Relaxed) != VERSION {
                let cause = "the card laid its memory out for another version";
                return Err(io::Error::other(format!("{cause}\nhelp: {SAME_RELEASE}")).into());
            }
            reader.prefault()?;
            let address = reader.data_address();
            Ok((feed(reader)?, address))
        };
        let (feed, id) = self.connection.exchange(|socket| socket.attach(&request, map))?;
        journal::registered(&feed.view(), timeout);
        Ok(Ring::new(feed, take, id, spin, Arc::clone(&self.connection)))
    }

    /// Opens a queue for sending UDP through the card.
    pub fn transmitter(&self, config: TransmitConfig) -> Result<Transmitter, Error> {
        Transmitter::open(&self.connection, config, self.is_live)
    }

    /// Tells a replaying card that this application has registered all its CLOPs.
    /// The first wait on a ring, or request for its descriptor, does the same.
    pub fn start(&self) -> Result<(), Error> {
        self.connection.request(&Request::Start).map(drop)
    }

    /// The card's ledger, as `nanet-emu stats --json` prints it.
    pub fn stats_json(&self) -> Result<String, Error> {
        let (reply, mut descriptors) = self.connection.request(&Request::Stats)?;
        match (reply, descriptors.pop()) {
            (Reply::Ledger, Some(file)) => Ok(io::read_to_string(File::from(file))?),
            (Reply::Ledger, None) => Err(no_descriptors().into()),
            _ => Err(unexpected()),
        }
    }
}
