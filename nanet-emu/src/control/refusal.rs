//! The card's limits on its clients, and the refusal for each.

use nanet_engine::channels::ChannelSet;
use nanet_engine::units::show_size;

use crate::config::MAX_CLIENTS;
use crate::error::Error;

pub const MAX_RINGS: usize = 1024;
// One process may take only a part of the card, so that one which leaks keeps nobody else out.
pub const MAX_CLIENTS_EACH: usize = 64;
pub const MAX_RINGS_EACH: usize = 512;

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("the card has its limit of {MAX_CLIENTS} clients")]
    Clients,
    #[error("this process has its limit of {MAX_CLIENTS_EACH} clients")]
    OwnClients,
    #[error("the card has its limit of {MAX_RINGS} rings")]
    Rings,
    #[error("an application can have at most {MAX_RINGS_EACH} rings")]
    OwnRings,
    #[error(
        "the ring needs {}, and the card shares at most {}, half of this machine's memory, of \
         which {} are in use", show_size(*needed), show_size(*limit), show_size(*used)
    )]
    Memory { needed: usize, used: usize, limit: usize },
    #[error("the card has no channel {channel}")]
    NoSuchChannel { channel: u16, count: u16 },
    #[error("channels {channels} are on several poll threads, and a CLOP has one writer")]
    SeveralThreads { channels: ChannelSet, threads: Vec<ChannelSet> },
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        let error = Self::new(&refusal);
        match refusal {
            Refusal::Clients => error.help("close one"),
            Refusal::OwnClients => {
                error.help("close one: a single device can register all its CLOPs")
            }
            Refusal::Rings | Refusal::OwnRings => error.help("deregister some"),
            Refusal::Memory { .. } => {
                error.help("ask for fewer or smaller buffers, or fewer records in each")
            }
            Refusal::NoSuchChannel { count, .. } => {
                error.help(format!("its channels are numbered from 0 to {}", count - 1))
            }
            Refusal::SeveralThreads { threads, .. } => {
                let groups: Vec<_> = threads.iter().map(ChannelSet::to_string).collect();
                let groups = groups.join(" and ");
                error.help(format!("with memory of your own, register once for each of {groups}"))
            }
        }
    }
}
