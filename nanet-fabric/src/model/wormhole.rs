//! Buffered wormhole switches: one FIFO at each input, and an arbiter at each output.
//!
//! The packet at the head of a FIFO asks for its outputs. An arbiter grants one whole packet at a
//! time, to the input that it served least recently. The output then sends each flit once it has
//! arrived, unless the next switch has said stop.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use anyhow::{Result, ensure};
use rustc_hash::FxHashMap;

use super::Design;
use super::elastic::ElasticBuffer;
use super::traffic::{Agenda, PacketId, PortCounts, Traffic};
use crate::rng::{Purpose, Rng, split_mix};
use crate::routing::Route;
use crate::topology::{Channel, Network};
use crate::units::{SECOND, Time};

/// An arbiter ranks the inputs that it has served from here up, and the others below.
const SERVED: u64 = 1 << 63;

/// At one moment they happen in this order, so that an arbiter sees every request.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Step {
    Transmit,
    Request,
    Arbitrate,
}

/// A packet at an output.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Transfer {
    packet: PacketId,
    hop: usize,
    /// `None` at its source.
    input: Option<Channel>,
    flits_sent: usize,
}

#[derive(Clone, Default)]
struct Output {
    /// The lowest rank goes first.
    requests: BinaryHeap<Reverse<(u64, Transfer)>>,
    ranks: FxHashMap<Channel, u64>,
    granted: Option<Transfer>,
    /// When the last flit that has been scheduled ends.
    free_at: Time,
    /// Whether a packet has been granted, or an arbitration is on the agenda.
    is_busy: bool,
    /// Whether it waits for flits or for room, with nothing on the agenda.
    is_stalled: bool,
}

#[derive(Clone, Default)]
struct Input {
    buffer: ElasticBuffer,
    /// Each packet, and the hop that it came by.
    fifo: VecDeque<(PacketId, usize)>,
    /// The number in `buffer` of the first packet's first flit.
    head: usize,
    /// When the last flit that has been scheduled to leave it ends.
    free_at: Time,
}

pub(super) struct Wormhole {
    design: Design,
    /// The two ends of each channel.
    outputs: Vec<Output>,
    inputs: Vec<Input>,
    agenda: Agenda<(Step, u32)>,
    lowest_mark: usize,
    /// Rises with each packet sent or granted.
    next_rank: u64,
    seed: u64,
}

/// An input's rank at an output that has never served it.
pub fn first_rank(seed: u64, input: Channel, output: Channel) -> u64 {
    let ties = Rng::new(seed, Purpose::Ties).number();
    split_mix(ties, (input as u64) << 32 | output as u64) % SERVED
}

impl Wormhole {
    pub fn new(network: &Network, design: Design, seed: u64) -> Result<Self> {
        let (mut inputs, mut lowest_mark) = (Vec::new(), usize::MAX);
        for channel in 0..network.channels() {
            if network.is_host(network.to(channel)) {
                inputs.push(Input::default());
                continue;
            }
            // After the flit that passes the high mark come a round trip's bytes, and one more flit.
            let cable = network.cable(channel);
            let round_trip =
                (u128::from(cable.delay) * u128::from(cable.rate)).div_ceil(4 * SECOND as u128);
            let headroom = round_trip as usize + 2 * design.flit;
            let least = headroom + 2 * design.flit;
            ensure!(
                design.buffer >= least,
                "{} cannot stop {} before a buffer of {} bytes overflows\n\
                 help: give --buffer {least} or more, or a shorter cable",
                network.names[network.to(channel)],
                network.names[network.from(channel)],
                design.buffer
            );
            let (high, low) = (design.buffer - headroom, (design.buffer - headroom) / 2);
            lowest_mark = lowest_mark.min(low);
            inputs.push(Input { buffer: ElasticBuffer::new(high, low), ..Input::default() });
        }
        let (outputs, agenda) = (vec![Output::default(); network.channels()], Agenda::new());
        Ok(Self { design, outputs, inputs, agenda, lowest_mark, next_rank: SERVED, seed })
    }

    /// Two packets that each hold an output that the other needs can only both finish if an input
    /// takes in a whole packet while it waits.
    pub fn check(&self, route: &Route, bytes: usize) -> Result<()> {
        ensure!(
            bytes < self.lowest_mark || !route.branches(),
            "a multicast packet of {bytes} bytes can deadlock unless it fits below a buffer's low mark\n\
             help: give --buffer {} or more, or --multicast unicast",
            self.design.buffer + 2 * (bytes + 1 - self.lowest_mark)
        );
        Ok(())
    }

    pub fn send<T>(&mut self, now: Time, packet: PacketId, traffic: &Traffic<'_, T>) {
        let route = &traffic.packets[packet].route;
        for hop in route.first_hops() {
            self.next_rank += 1;
            let transfer = Transfer { packet, hop, input: None, flits_sent: 0 };
            self.outputs[route.channel(hop)].requests.push(Reverse((self.next_rank, transfer)));
            self.plan_arbitration(now, route.channel(hop));
        }
    }

    pub fn advance<T>(&mut self, until: Time, traffic: &mut Traffic<'_, T>) {
        while let Some((now, (step, channel))) = self.agenda.take_before(until) {
            match step {
                Step::Transmit => self.transmit(now, channel as usize, traffic),
                Step::Request => self.request(now, channel as usize, traffic),
                Step::Arbitrate => self.arbitrate(now, channel as usize, traffic),
            }
        }
    }

    pub fn note_peaks(&mut self, ports: &mut [PortCounts]) {
        for (Input { buffer, .. }, port) in self.inputs.iter_mut().zip(ports) {
            buffer.follow(Time::MAX);
            port.peak_buffer = buffer.peak;
        }
    }

    fn plan(&mut self, at: Time, step: Step, channel: Channel) {
        self.agenda.add(at, (step, channel as u32));
    }

    fn plan_arbitration(&mut self, now: Time, channel: Channel) {
        let output = &mut self.outputs[channel];
        if !output.is_busy && !output.requests.is_empty() {
            output.is_busy = true;
            let at = now.max(output.free_at);
            self.plan(at, Step::Arbitrate, channel);
        }
    }

    /// The head of a FIFO asks once its first flit is there, and the packet before it has left.
    fn plan_request(&mut self, channel: Channel) {
        let input = &self.inputs[channel];
        if let Some(arrival) = input.buffer.arrival(input.head) {
            self.plan(arrival.max(input.free_at), Step::Request, channel);
        }
    }

    fn wake(&mut self, now: Time, channel: Channel) {
        if std::mem::take(&mut self.outputs[channel].is_stalled) {
            self.plan(now, Step::Transmit, channel);
        }
    }

    fn request<T>(&mut self, now: Time, input: Channel, traffic: &Traffic<'_, T>) {
        let (packet, came_by) = self.inputs[input].fifo[0];
        let route = &traffic.packets[packet].route;
        for hop in route.next_hops(came_by) {
            let channel = route.channel(hop);
            let output = &mut self.outputs[channel];
            let rank = output.ranks.get(&input).copied();
            let rank = rank.unwrap_or_else(|| first_rank(self.seed, input, channel));
            let transfer = Transfer { packet, hop, input: Some(input), flits_sent: 0 };
            output.requests.push(Reverse((rank, transfer)));
            self.plan_arbitration(now, channel);
        }
    }

    fn arbitrate<T>(&mut self, now: Time, channel: Channel, traffic: &mut Traffic<'_, T>) {
        let output = &mut self.outputs[channel];
        output.granted = output.requests.pop().map(|Reverse((_, transfer))| transfer);
        if let Some(Transfer { input: Some(input), .. }) = output.granted {
            self.next_rank += 1;
            output.ranks.insert(input, self.next_rank);
            output.free_at = now + self.design.arbitration;
        }
        self.transmit(now, channel, traffic);
    }

    /// Schedules more of the granted packet, and tells the ports before and after it.
    fn transmit<T>(&mut self, now: Time, channel: Channel, traffic: &mut Traffic<'_, T>) {
        let Some(before) = self.outputs[channel].granted else { return };
        let (Transfer { packet, hop, .. }, bytes) = (before, traffic.packets[before.packet].bytes);
        let (flits_sent, flits) =
            (self.send_flits(now, channel, before, traffic), bytes.div_ceil(self.design.flit));
        if flits_sent == before.flits_sent {
            return;
        }

        if !traffic.network.is_host(traffic.network.to(channel)) {
            let fifo = &mut self.inputs[channel].fifo;
            if before.flits_sent == 0 {
                fifo.push_back((packet, hop));
            }
            match (fifo.len(), before.flits_sent) {
                (1, 0) => self.plan_request(channel),
                (1, _) => {
                    let route = &traffic.packets[packet].route;
                    route.next_hops(hop).for_each(|next| self.wake(now, route.channel(next)));
                }
                _ => {}
            }
        }

        let end = self.outputs[channel].free_at;
        if let Some(came_by) = before.input {
            self.wake(now, came_by);
            let input = &mut self.inputs[came_by];
            input.free_at = input.free_at.max(end);
            if input.buffer.first_untaken() == input.head + flits {
                input.head += flits;
                input.fifo.pop_front();
                self.plan_request(came_by);
            }
        }

        let output = &mut self.outputs[channel];
        output.granted = (flits_sent < flits).then_some(Transfer { flits_sent, ..before });
        if output.granted.is_none() {
            output.is_busy = false;
            self.plan_arbitration(now, channel);
            traffic.carry(packet, channel, end + traffic.network.cable(channel).delay);
        }
    }

    /// Schedules each flit whose time nothing can change any more. Returns how many that makes.
    fn send_flits<T>(
        &mut self,
        now: Time,
        channel: Channel,
        transfer: Transfer,
        traffic: &Traffic<'_, T>,
    ) -> usize {
        let (packet, cable) = (&traffic.packets[transfer.packet], traffic.network.cable(channel));
        let readers = packet.route.next_hops(transfer.hop).count() as u32;
        let (flit, output) = (self.design.flit, &mut self.outputs[channel]);
        let (flit_time, buffer) = (cable.time_for(flit), &mut self.inputs[channel].buffer);
        buffer.follow(now.saturating_sub(cable.delay));
        // A host takes all that comes.
        let mut room = if readers == 0 { usize::MAX } else { buffer.room() };

        let flits = packet.bytes.div_ceil(flit);
        for index in transfer.flits_sent..flits {
            let source = transfer.input.map(|input| (input, self.inputs[input].head + index));
            let arrival = source.map_or(Some(0), |(input, n)| self.inputs[input].buffer.arrival(n));
            let Some(start) = arrival.map(|arrival| arrival.max(output.free_at).max(now)) else {
                output.is_stalled = true;
                return index;
            };
            let (bytes, buffer) =
                (flit.min(packet.bytes - index * flit), &mut self.inputs[channel].buffer);
            // Near the high mark, a flit can be decided on only when its time has come.
            if bytes > room && (buffer.is_stopped || start > now) {
                let restart = || Some(buffer.earliest_restart()? + cable.delay);
                match if buffer.is_stopped { restart() } else { Some(start) } {
                    Some(at) => self.plan(at, Step::Transmit, channel),
                    None => output.is_stalled = true,
                }
                return index;
            }
            room = room.saturating_sub(bytes);
            output.free_at = start + if bytes == flit { flit_time } else { cable.time_for(bytes) };
            if readers > 0 {
                buffer.enter(output.free_at + cable.delay, bytes, readers);
            }
            if let Some((input, number)) = source {
                self.inputs[input].buffer.take(number, start);
            }
        }
        flits
    }
}
