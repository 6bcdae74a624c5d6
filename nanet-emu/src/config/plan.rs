//! Checks a configuration as a whole, and divides it among the poll threads.

use std::collections::BTreeMap;

use nanet_engine::channels::ChannelSet;

use super::{Channel, Config, Spec, StageSpec};
use crate::error::{Error, Result};
use crate::stage::Catalog;

/// The most connections to the device.
pub const MAX_CLIENTS: usize = 256;
/// The most stages in a chain. Each calls the next, on a poll thread's stack.
const MAX_STAGES: usize = 64;

/// What one poll thread owns.
#[derive(Debug, PartialEq)]
pub struct ThreadPlan {
    pub cpu: usize,
    pub channels: ChannelSet,
    pub chains: Vec<(ChannelSet, Vec<StageSpec>)>,
}

impl Config {
    /// One plan for each thread. `allowed` are the CPUs that this process may use, the best last.
    pub fn plan(&self, catalog: &Catalog, allowed: &[usize]) -> Result<Vec<ThreadPlan>> {
        self.check_channels()?;
        self.check_faults()?;
        self.check_profile()?;
        let chains = self.all_chains()?;
        // Threads would divide a profile's rate, and so change what gets through.
        let may_copy = self.profile.is_none()
            && self.stages.iter().all(|stage| catalog.keeps_channels_apart(&stage.text));
        // If `cpus` has too few for a chain each, the channels share one.
        (self.divide(&chains, may_copy, allowed))
            .or_else(|conflict| self.divide(&chains, false, allowed).map_err(|_| conflict))
    }

    /// The channels that are in no `[[chain]]`, and so go through `stages`.
    pub fn unchained(&self) -> ChannelSet {
        let is_free = |own: &u16| !self.chains.iter().any(|chain| chain.channels.contains(own));
        self.numbered().map(|(number, _)| number).filter(is_free).collect()
    }

    /// If it `may_copy` the chain of `stages`, each thread gets one, and that ties no channels.
    fn divide(
        &self,
        chains: &[(ChannelSet, &[StageSpec])],
        may_copy: bool,
        allowed: &[usize],
    ) -> Result<Vec<ThreadPlan>> {
        let (copied, chains): (Vec<_>, Vec<_>) =
            chains.iter().copied().partition(|chain| may_copy && chain.0 == self.unchained());
        let thread_of = self.assign_threads(&chains);
        self.check_interfaces(&thread_of)?;
        let mut threads = BTreeMap::<_, ChannelSet>::new();
        for (number, thread) in (0..).zip(thread_of) {
            threads.entry(thread).or_default().insert(number);
        }
        if self.is_replay() && threads.len() > 1 {
            return Err(Error::new("a replay has one clock, so it cannot have several threads")
                .help("remove the `thread` keys"));
        }
        let cpus = self.pick_cpus(threads.len(), allowed)?;
        let mut plans: Vec<_> = (threads.into_values().zip(cpus))
            .map(|(channels, cpu)| ThreadPlan { cpu, channels, chains: vec![] })
            .collect();
        for (channels, stages) in chains {
            let Some(plan) = plans.iter_mut().find(|plan| channels.is_within(plan.channels)) else {
                let error = Error::new(format!(
                    "channels {channels} share a stage chain, but not a thread"
                ));
                return Err(error.help("give them one `thread`, or each thread a [[chain]]"));
            };
            plan.chains.push((channels, stages.to_vec()));
        }
        for (channels, stages) in copied {
            for plan in plans.iter_mut().filter(|plan| plan.channels.overlaps(channels)) {
                plan.chains.push((plan.channels & channels, stages.to_vec()));
            }
        }
        Ok(plans)
    }

    fn check_channels(&self) -> Result<()> {
        let live = self.channels.iter().any(|channel| !matches!(channel.spec, Spec::Pcap { .. }));
        let is_promiscuous_socket =
            |own: &Channel| own.promiscuous && own.spec.interface().is_none();
        if self.channels.is_empty() {
            Err(Error::new("the card has no channel")
                .help("add one, such as `--channel udp:127.0.0.1:58913`"))
        } else if self.channels.len() > ChannelSet::CAPACITY {
            Err(Error::new(format!("a card has at most {} channels", ChannelSet::CAPACITY))
                .help("give one channel several ports"))
        } else if live && self.is_replay() {
            let cause =
                "pcap channels run on the capture's clock, so they do not mix with live ones";
            Err(Error::new(cause).help("run two cards"))
        } else if live && self.transmit_capture.is_some() {
            Err(Error::new("live channels send to the wire, not to a capture")
                .help("leave --transmit-capture out"))
        } else if live && (self.from.or(self.until).is_some() || self.max_gap.is_some()) {
            Err(Error::new("--from, --until and --max-gap are for pcap channels")
                .help("leave them out; --duration ends a live run"))
        } else if self.channels.iter().any(is_promiscuous_socket) {
            Err(Error::new("only an xdp channel can take frames for another MAC address")
                .help("use an xdp channel, or leave `promiscuous` out"))
        } else if self.wait_clients > Some(MAX_CLIENTS) {
            Err(Error::new(format!("a card has at most {MAX_CLIENTS} clients to wait for"))
                .help("lower --wait-clients"))
        } else {
            Ok(())
        }
    }

    /// Each channel's thread. Without a `thread` key that is the first, unless the channel names its
    /// queues. Then it gets a thread of its own, or that of a channel with which it must share one.
    fn assign_threads(&self, chains: &[(ChannelSet, &[StageSpec])]) -> Vec<usize> {
        let given =
            |channel: &Channel| channel.thread.or(channel.spec.queues().is_empty().then_some(0));
        let mut threads: Vec<_> = self.channels.iter().map(given).collect();
        let are_tied = |one: usize, other: usize| {
            let both: ChannelSet = [one as u16, other as u16].into_iter().collect();
            self.channels[one].spec.shares_a_queue(&self.channels[other].spec)
                || chains.iter().any(|(channels, _)| both.is_within(*channels))
        };
        while let Some(first) = threads.iter().position(Option::is_none) {
            let mut unplaced = (first..threads.len()).filter(|&one| threads[one].is_none());
            let tie = unplaced.find_map(|one| {
                let placed = |&other: &usize| threads[other].is_some() && are_tied(one, other);
                Some((one, threads[(0..threads.len()).find(placed)?]))
            });
            let unused = threads.iter().flatten().max().map_or(0, |last| last.saturating_add(1));
            let (channel, thread) = tie.unwrap_or((first, Some(unused)));
            threads[channel] = thread;
        }
        threads.into_iter().flatten().collect()
    }

    fn check_interfaces(&self, thread_of: &[usize]) -> Result<()> {
        for (second, later) in self.channels.iter().enumerate() {
            let Some(interface) = later.spec.interface() else { continue };
            let earlier = self.channels[..second].iter().enumerate();
            for (first, earlier) in earlier.filter(|(_, own)| own.spec.shares_a_queue(&later.spec))
            {
                let (both, ports) =
                    (format!("channels {first} and {second}"), earlier.spec.ports());
                if thread_of[first] != thread_of[second] {
                    let example = format!("xdp:{interface}@0-1:PORT");
                    let cause = format!("{both} share {interface}, but not a thread");
                    let help = format!("give them one `thread`, or queues of their own: {example}");
                    return Err(Error::new(cause).help(help));
                }
                if let Some(port) = later.spec.ports().iter().find(|port| ports.contains(port)) {
                    let help = "keep one, or give them different queues; a second reader can register a tap";
                    return Err(Error::new(format!("{both} both take port {port} of {interface}"))
                        .help(help));
                }
            }
        }
        Ok(())
    }

    /// By default the last CPUs, since the first takes most of a host's housekeeping.
    fn pick_cpus(&self, threads: usize, allowed: &[usize]) -> Result<Vec<usize>> {
        let cpus = self.cpus.as_deref().unwrap_or_default();
        match cpus.len() {
            0 => Ok(allowed.iter().rev().copied().cycle().take(threads).collect()),
            few if few < threads => {
                Err(Error::new(format!("there are {threads} poll threads, but CPUs for {few}"))
                    .help("list one CPU for each thread"))
            }
            _ => Ok(cpus[..threads].to_vec()),
        }
    }

    fn all_chains(&self) -> Result<Vec<(ChannelSet, &[StageSpec])>> {
        let mut chains: Vec<(ChannelSet, _)> = Vec::new();
        let mut taken = Vec::new();
        for chain in &self.chains {
            for &channel in &chain.channels {
                self.check_exists(channel, "a [[chain]]")?;
                if taken.contains(&channel) {
                    let cause = format!("channel {channel} is named twice in [[chain]] tables");
                    return Err(Error::new(cause).help("a channel feeds one chain: keep one"));
                }
                taken.push(channel);
            }
            chains.push((chain.channels.iter().copied().collect(), &chain.stages[..]));
        }
        chains.push((self.unchained(), &self.stages));
        chains.retain(|(channels, stages)| {
            !channels.is_empty() && stages.iter().any(|stage| stage.text != "pass")
        });
        if chains.iter().any(|(_, stages)| stages.len() > MAX_STAGES) {
            return Err(Error::new(format!("a chain has at most {MAX_STAGES} stages"))
                .help("leave some out"));
        }
        Ok(chains)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plan(keys: &str, channels: &[(&str, usize)]) -> Result<Vec<ThreadPlan>> {
        let channel =
            |(spec, thread): &(&str, usize)| format!("{{spec = '{spec}', thread = {thread}}}");
        let channels: Vec<_> = channels.iter().map(channel).collect();
        let text = format!("channel = [{}]\n{keys}", channels.join(", "));
        toml::from_str::<Config>(&text).unwrap().plan(&Catalog::default(), &[0, 1, 2, 3])
    }

    #[test]
    fn threads_get_their_channels_chains_and_the_last_cpus() {
        let keys = "stages = ['a']\nchain = [{channels = [1], stages = ['b']}]";
        let plans = plan(keys, &[("xdp:x:1", 0), ("xdp:y:1", 1), ("xdp:x:2", 0)]).unwrap();
        let expected = [(3, &[0, 2][..], "a"), (2, &[1], "b")].map(|(cpu, channels, stage)| {
            let channels = channels.iter().copied().collect();
            ThreadPlan { cpu, channels, chains: vec![(channels, vec![stage.into()])] }
        });
        assert_eq!(plans, expected);
    }

    #[test]
    fn a_channel_that_names_its_queues_gets_a_thread_unless_it_must_share_one() {
        let threads = |keys: &str, specs: &[&str]| {
            let channels: Vec<_> =
                specs.iter().map(|spec| format!("{{spec = '{spec}'}}")).collect();
            let text = format!("channel = [{}]\n{keys}", channels.join(", "));
            let plans =
                toml::from_str::<Config>(&text).unwrap().plan(&Catalog::default(), &[0]).unwrap();
            plans.iter().map(|plan| plan.channels.to_string()).collect::<Vec<_>>().join(" ")
        };
        let apart = ["xdp:x@0-1:1", "xdp:x@2:1", "xdp:y@2:1"];
        assert_eq!(threads("", &apart), "[0] [1] [2]");
        assert_eq!(threads("stages = ['a']", &apart), "[0, 1, 2]");
        for (keys, are_apart) in [
            ("stages = ['filter:keep=1', 'reorder:by=flow', 'strip', 'lz4-compress']", true),
            ("stages = ['assemble:slots=2, each = source', 'array']", true),
            ("stages = ['assemble:slots=2', 'array']", false),
            ("stages = ['assemble:each=source,by=sender']", false),
            ("stages = ['reorder:by=none']", false),
            ("stages = ['strip', 'merge']", false),
            ("stages = ['plugin:path=own.so']", false),
            ("stages = ['strip']\ncpus = [0, 1]", false),
            ("stages = ['strip']\nprofile = 'nanet-10'", false),
        ] {
            let expected = if are_apart { "[0] [1] [2]" } else { "[0, 1, 2]" };
            assert_eq!(threads(keys, &apart), expected, "{keys}");
        }
        assert_eq!(threads("chain = [{channels = [0, 2], stages = ['a']}]", &apart), "[0, 2] [1]");
        assert_eq!(
            threads("", &["xdp:x@0:1", "xdp:x@1:1", "xdp:x@2:1", "xdp:x@0,2:2"]),
            "[0, 2, 3] [1]"
        );
        assert_eq!(threads("", &["xdp:x@0:1", "xdp:x@1:1", "xdp:x:2"]), "[0, 1, 2]");
        assert_eq!(threads("", &["xdp:x@0:1", "udp:127.0.0.1:1", "xdp:y:1"]), "[1, 2] [0]");
    }

    #[test]
    fn contradictions_are_refused_with_a_remedy() {
        let apart = [("xdp:x:1", 0), ("xdp:y:1", 1)];
        for (keys, channels, cause) in [
            ("", &[][..], "no channel"),
            ("", &[("xdp:x:1", 0), ("pcap:f", 0)], "do not mix"),
            ("", &[("pcap:e", 0), ("pcap:f", 1)], "one clock"),
            ("", &[("xdp:x:1", 0), ("xdp:x:2", 1)], "share x, but not a thread"),
            ("", &[("xdp:x:1,2", 0), ("xdp:x:2", 0)], "both take port 2"),
            ("", &[("xdp:x@0-1:1", 0), ("xdp:x@1-2:1", 0)], "both take port 1"),
            ("", &[("xdp:x@0-1:1", 0), ("xdp:x@1:2", 1)], "share x, but not a thread"),
            ("stages = ['a']", &apart, "share a stage chain"),
            ("cpus = [1]", &apart, "CPUs for 1"),
            ("chain = [{channels = [2], stages = []}]", &apart, "channel 2, which is not there"),
            ("chain = [{channels = [0, 0], stages = []}]", &apart, "named twice"),
        ] {
            let message = plan(keys, channels).unwrap_err().to_string();
            assert!(message.contains(cause) && message.contains("help:"), "{message}");
        }
    }
}
