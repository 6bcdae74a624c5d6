//! The ways in which settings that are each valid can contradict each other, or pass a limit.

use nanet_engine::channels::ChannelSet;

use crate::error::Error;

/// The most connections to the device.
pub const MAX_CLIENTS: usize = 256;
/// The most stages in a chain. Each calls the next, on a poll thread's stack.
pub const MAX_STAGES: usize = 64;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Conflict {
    #[error("the card has no channel")]
    NoChannel,
    #[error("a card has at most {} channels", ChannelSet::CAPACITY)]
    TooManyChannels,
    #[error("{card} has {has} channel(s), and {given} are given")]
    BeyondProfile { card: &'static str, has: usize, given: usize },
    #[error("a card has at most {MAX_CLIENTS} clients to wait for")]
    TooManyClients,
    #[error("pcap channels run on the capture's clock, so they do not mix with live ones")]
    ReplayBesideLive,
    #[error("live channels send to the wire, not to a capture")]
    LiveTransmitCapture,
    #[error("--from, --until and --max-gap are for pcap channels")]
    LiveExcerpt,
    #[error("there is no recording to rotate")]
    NothingToRotate,
    #[error("the parts of the recording would be too small")]
    SmallParts,
    #[error("what is kept of the recording must hold two of its parts")]
    KeepsUnderTwoParts,
    #[error("only an xdp channel can take frames for another MAC address")]
    PromiscuousSocket,
    #[error("a replay has one clock, so it cannot have several threads")]
    ReplayOnThreads,
    #[error("there are {threads} poll threads, but CPUs for {cpus}")]
    TooFewCpus { threads: usize, cpus: usize },
    #[error("channels {first} and {second} share {interface}, but not a thread")]
    QueueAcrossThreads { first: usize, second: usize, interface: String },
    #[error("channels {first} and {second} both take port {port} of {interface}")]
    PortTakenTwice { first: usize, second: usize, interface: String, port: u16 },
    #[error("channels {0} share a stage chain, but not a thread")]
    ChainAcrossThreads(ChannelSet),
    #[error("a chain has at most {MAX_STAGES} stages")]
    TooManyStages,
    #[error("channel {0} is named twice in [[chain]] tables")]
    ChainedTwice(u16),
    #[error("{by} names channel {channel}, which is not there")]
    NoSuchChannel { by: &'static str, channel: u16 },
    #[error("faults for {} are given twice", .0.map_or("all channels".into(), |n| format!("channel {n}")))]
    FaultsTwice(Option<u16>),
}

impl From<Conflict> for Error {
    fn from(conflict: Conflict) -> Self {
        use Conflict::*;
        Self::new(&conflict).help(match conflict {
            NoChannel => "add one, such as `--channel udp:127.0.0.1:58913`",
            TooManyChannels => "give one channel several ports",
            BeyondProfile { .. } => "give one channel several ports, or leave --profile out",
            TooManyClients => "lower --wait-clients",
            ReplayBesideLive => "run two cards",
            LiveTransmitCapture => "leave --transmit-capture out",
            LiveExcerpt => "leave them out; --duration ends a live run",
            NothingToRotate => "add --record FILE",
            SmallParts => {
                "give --record-size 128k or more, such as 100M, and --record-time above 0"
            }
            KeepsUnderTwoParts => "give --record-keep 256k or more, and twice --record-size",
            PromiscuousSocket => "use an xdp channel, or leave `promiscuous` out",
            ReplayOnThreads => "remove the `thread` keys",
            TooFewCpus { .. } => "list one CPU for each thread",
            QueueAcrossThreads { ref interface, .. } => {
                let example = format!("xdp:{interface}@0-1:PORT");
                let help = format!("give them one `thread`, or queues of their own: {example}");
                return Self::new(&conflict).help(help);
            }
            PortTakenTwice { .. } => {
                "keep one, or give them different queues; a second reader can register a tap"
            }
            ChainAcrossThreads(_) => "give them one `thread`, or each thread a [[chain]]",
            TooManyStages => "leave some out",
            ChainedTwice(_) => "a channel feeds one chain: keep one",
            NoSuchChannel { .. } => "channels are numbered from 0, in the order given",
            FaultsTwice(_) => "join them with a comma, as in drop=0.01,delay=1ms",
        })
    }
}
