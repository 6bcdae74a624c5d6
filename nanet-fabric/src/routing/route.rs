//! The channels of one packet and its copies.

use std::iter::successors;

use crate::topology::Channel;

/// Trees of hops, in preorder. Each tree is a packet that the source sends, and each leaf reaches a
/// receiver. A unicast route is one tree without branches.
#[derive(Debug, Default)]
pub struct Route(Vec<Hop>);

#[derive(Clone, Copy, Debug)]
struct Hop {
    channel: Channel,
    /// The place after its last descendant.
    end: usize,
}

impl Route {
    pub fn along(path: impl Iterator<Item = Channel>) -> Self {
        let mut hops = Vec::with_capacity(8);
        hops.extend(path.map(|channel| Hop { channel, end: 0 }));
        let end = hops.len();
        hops.iter_mut().for_each(|hop| hop.end = end);
        Self(hops)
    }

    /// With `copies`, the source sends one packet, and switches copy it where the paths part.
    /// Without, the source sends one along each path.
    pub fn over(mut paths: Vec<Vec<Channel>>, copies: bool) -> Self {
        if copies {
            paths.sort_unstable();
        }
        // `last` has the places of the hops of the path before.
        let (mut hops, mut last) = (Vec::<Hop>::new(), Vec::<usize>::new());
        for path in paths {
            let is_shared = |&(&hop, &next): &(&usize, &Channel)| hops[hop].channel == next;
            let shared = last.iter().zip(&path).take_while(is_shared).count();
            last.truncate(if copies { shared } else { 0 });
            for &channel in &path[last.len()..] {
                last.push(hops.len());
                hops.push(Hop { channel, end: 0 });
            }
            let end = hops.len();
            last.iter().for_each(|&hop| hops[hop].end = end);
        }
        Self(hops)
    }

    pub fn channel(&self, hop: usize) -> Channel {
        self.0[hop].channel
    }

    /// The hops that leave the source.
    pub fn first_hops(&self) -> impl Iterator<Item = usize> {
        self.siblings(0, self.0.len())
    }

    pub fn next_hops(&self, hop: usize) -> impl Iterator<Item = usize> {
        self.siblings(hop + 1, self.0[hop].end)
    }

    fn siblings(&self, first: usize, end: usize) -> impl Iterator<Item = usize> {
        let within = move |hop: usize| (hop < end).then_some(hop);
        successors(within(first), move |&hop| within(self.0[hop].end))
    }

    pub fn receivers(&self) -> usize {
        self.first_hops().map(|hop| self.receivers_after(hop)).sum()
    }

    pub fn receivers_after(&self, hop: usize) -> usize {
        (hop..self.0[hop].end).filter(|&hop| self.0[hop].end == hop + 1).count()
    }

    /// Whether any switch copies the packet.
    pub fn branches(&self) -> bool {
        self.receivers() > self.first_hops().count()
    }
}
