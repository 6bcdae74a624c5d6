//! Lets a chain write its next record ahead, into the buffer of the application that will get it.

use std::ops::RangeInclusive;

use super::{Route, Router};
use crate::channels::ChannelSet;
use crate::rdma::Site;
use crate::record::Meta;

/// Where the bytes are that a chain has written ahead.
#[derive(Debug, Default)]
pub(super) enum Written {
    #[default]
    Nowhere,
    /// In the CLOP of the route at this position.
    At(usize, Site),
    /// In a copy, since the routes have changed.
    Rescued(Vec<u8>),
}

/// One chain's use of the router. It must [`Self::end`] this before it emits any other record.
pub(crate) struct Ahead<'a> {
    router: &'a mut Router,
    channels: ChannelSet,
    index: usize,
}

impl Router {
    #[inline]
    pub(crate) fn ahead(&mut self, channels: ChannelSet) -> Ahead<'_> {
        Ahead { router: self, channels, index: channels.first().unwrap_or(0).into() }
    }

    /// The route that alone gets the records of these channels, gets no others, and has caught up.
    fn own_route(&self, channels: ChannelSet) -> Option<usize> {
        let position = self.list.sole_taker_of(channels)?;
        let route = &self.routes[position];
        let is_own = route.channels == channels && route.next_early.is_none();
        let taps =
            |tap: &Route| tap.filter.tap && !tap.filter.raw && tap.channels.overlaps(channels);
        (is_own && !self.routes.iter().any(taps)).then_some(position)
    }

    /// Takes what was written ahead out of the CLOPs that may no longer be the ones to get it, and
    /// out of the one that is `leaving`.
    pub(super) fn rescue_written(&mut self, leaving: Option<usize>) {
        for index in 0..self.written.len() {
            let Written::At(position, _) = self.written[index] else { continue };
            let stays = leaving != Some(position)
                && self.own_route(self.routes[position].channels) == Some(position);
            match &mut self.written[index] {
                Written::At(own, _) if stays => {
                    *own -= usize::from(leaving.is_some_and(|other| other < position));
                }
                Written::At(_, site) => {
                    // Without memory the bytes are lost, and their digests will show it.
                    let mut bytes = Vec::new();
                    if bytes.try_reserve_exact(site.end).is_ok() {
                        bytes.resize(site.end, 0);
                        site.read(&self.routes[position].clop, &mut self.tlb, 0, &mut bytes);
                    }
                    self.written[index] = Written::Rescued(bytes);
                }
                _ => {}
            }
        }
    }
}

impl Ahead<'_> {
    /// Begins a record of one of these `lengths`, if the chain has a CLOP of its own with a free buffer.
    pub fn begin(&mut self, lengths: RangeInclusive<usize>) -> bool {
        let found = self.router.own_route(self.channels).and_then(|position| {
            Some(Written::At(position, Site::find(&self.router.routes[position].clop, lengths)?))
        });
        self.router.written[self.index] = found.unwrap_or_default();
        self.is_open()
    }

    /// Whether the record can still be written, and delivered.
    #[inline]
    pub fn is_open(&self) -> bool {
        matches!(self.router.written[self.index], Written::At(..))
    }

    #[inline(always)]
    pub fn write(&mut self, at: usize, bytes: &[u8]) {
        let Router { routes, tlb, written, .. } = self.router;
        if let Written::At(position, site) = &mut written[self.index] {
            site.write(&mut routes[*position].clop, tlb, at, bytes);
        }
    }

    /// Reads back bytes that were written. The application may have changed them.
    pub fn read(&mut self, at: usize, bytes: &mut [u8]) {
        let Router { routes, tlb, written, .. } = self.router;
        match &mut written[self.index] {
            Written::At(position, site) => site.read(&routes[*position].clop, tlb, at, bytes),
            Written::Rescued(all) => {
                let kept = all.get(at..).unwrap_or_default();
                let count = kept.len().min(bytes.len());
                bytes[..count].copy_from_slice(&kept[..count]);
            }
            Written::Nowhere => {}
        }
    }

    pub fn end(&mut self) {
        self.router.written[self.index] = Written::Nowhere;
    }

    /// Delivers the record, all of which has been written.
    pub fn deliver(&mut self, now: u64, meta: &Meta, length: usize) {
        if let Written::At(position, site) = std::mem::take(&mut self.router.written[self.index]) {
            site.deliver(&mut self.router.routes[position].clop, now, meta, length);
            self.router.emitted += 1;
            self.router.note_deadlines(position, now);
        }
    }
}
