//! The udp link: an ordinary kernel socket for each channel.

mod egress;
mod monitor;
mod multicast;
mod queue;

use log::warn;
use nanet_engine::counters::Channel;
use nanet_engine::units::show_size;

pub use self::queue::{RECEIVE_BUFFER, SocketQueue};
use super::parts::Parts;
use super::queue::Queue;
use crate::config::{Config, Spec};
use crate::error::Result;

/// Binds the socket of each udp channel, and notes in its entry what the kernel granted.
pub(super) fn open(config: &Config, entries: &mut [Channel]) -> Result<Parts> {
    let mut parts = Parts::default();
    for ((number, channel), entry) in config.numbered().zip(entries) {
        let Spec::Udp { address } = channel.spec else { continue };
        let queue = SocketQueue::bind(number, address, &channel.multicast)?;
        if config.queue_times {
            queue.measure_waits()?;
        }
        if config.udp_gro {
            queue.accept_bundles()?;
        }
        entry.spec = Spec::Udp { address: queue.address().unwrap_or(address) }.to_string();
        (entry.mode, entry.queues) = ("socket".into(), 1);
        note_buffer_size(entry, &queue);
        parts.egresses.push((queue.channels(), Box::new(queue.egress()?)));
        parts.monitors.push((queue.channels(), Box::new(queue.monitor()?)));
        parts.queues.push(Box::new(queue));
    }
    Ok(parts)
}

/// Puts the buffer of a channel's first socket in its entry, and warns if that is less than asked.
pub(super) fn note_buffer_size(entry: &mut Channel, socket: &SocketQueue) {
    // The kernel doubles the request, to allow for its own overhead, and reports that.
    const FULL_SIZE: usize = 2 * RECEIVE_BUFFER;
    if entry.socket_buffer.is_some() {
        return;
    }
    entry.socket_buffer = socket.buffer_size();
    if let Some(size @ ..FULL_SIZE) = entry.socket_buffer {
        warn!(
            "the socket buffer of channel {} is {} instead of {}, so a burst overruns it sooner\n\
             help: raise it with `sudo sysctl net.core.rmem_max={RECEIVE_BUFFER}`",
            entry.channel,
            show_size(size),
            show_size(FULL_SIZE)
        );
    }
}
