//! Shows a chain of which each poll thread has a copy as the one chain that was asked for.

use std::collections::HashMap;
use std::mem;

use nanet_engine::channels::ChannelSet;
use nanet_engine::counters::{Stage, add};

/// Replaces the threads' entries for the chain of `channels` by their sums.
pub fn join_copies(stages: &mut Vec<Stage>, channels: ChannelSet) {
    let is_copy =
        |own: &Stage| own.name != "pass" && own.channels.iter().any(|&n| channels.contains(n));
    let Some(place) = stages.iter().position(is_copy) else { return };
    let mut copies: Vec<_> = stages.extract_if(.., |own| is_copy(own)).collect();
    let length = copies.iter().filter(|own| own.channels == copies[0].channels).count();
    if copies.len() > length {
        tell_sources_apart(&mut copies, length);
        for (at, copy) in copies.split_off(length).into_iter().enumerate() {
            absorb(&mut copies[at % length], copy);
        }
    }
    stages.splice(place..place, copies);
}

/// A sender that reaches several threads is named with its channel, as it is on one thread.
fn tell_sources_apart(copies: &mut [Stage], length: usize) {
    let mut threads = HashMap::<_, usize>::new();
    for (at, copy) in copies.iter().enumerate() {
        for name in copy.sources.keys() {
            *threads.entry((at % length, name.clone())).or_default() += 1;
        }
    }
    for (at, Stage { channels, sources, warnings, .. }) in copies.iter_mut().enumerate() {
        let channels = Vec::from_iter(channels.iter().map(u16::to_string)).join(" or ");
        let rename = |name: String| match threads.get(&(at % length, name.clone())) {
            Some(2..) => {
                let (sender, stream) = name.split_at(name.find(" stream").unwrap_or(name.len()));
                format!("{sender} on channel {channels}{stream}")
            }
            _ => name,
        };
        *sources = mem::take(sources).into_iter().map(|(name, own)| (rename(name), own)).collect();
        warnings.iter_mut().for_each(|own| own.source = rename(mem::take(&mut own.source)));
    }
}

fn absorb(sum: &mut Stage, copy: Stage) {
    sum.channels.extend(copy.channels);
    sum.channels.sort_unstable();
    sum.received += copy.received;
    sum.emitted += copy.emitted;
    sum.held += copy.held;
    copy.dropped.iter().for_each(|(name, &count)| add(&mut sum.dropped, name, count));
    copy.counters.iter().for_each(|(name, &count)| add(&mut sum.counters, name, count));
    sum.sources.extend(copy.sources);
    sum.hold = sum.hold.into_iter().chain(copy.hold).max_by_key(|hold| hold.needed_ns);
    for warning in copy.warnings {
        if !sum.warnings.contains(&warning) {
            sum.warnings.push(warning);
        }
    }
}
