//! The card's inner loop: appends records, and their rows, to memory that was checked once.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ptr;

use crate::layout::Row;

const LINE: usize = 64;
/// The prefetch distance. The hardware prefetcher follows only a few streams, and every CLOP makes
/// two: its data and its rows.
const DATA_AHEAD: usize = 8 * LINE;
const ROWS_AHEAD: usize = 8;
/// Shorter records get no non-temporal stores: too few of their cache lines are written whole.
const SHORTEST_STREAMED: usize = 512;

/// Where written bytes should end up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    /// In the cache, where a prompt reader finds them.
    Cached,
    /// In memory, by non-temporal stores, which need not fetch the lines that they overwrite.
    Streamed,
}

/// Adjacent free bytes of a filling buffer, and the free rows of its side table.
#[derive(Debug)]
pub struct Window<'a> {
    data: *mut u8,
    room: usize,
    row: *mut Row,
    rows: usize,
    placement: Placement,
    region: PhantomData<&'a mut [u8]>,
}

impl Window<'_> {
    /// # Safety
    /// For as long as it lives, `room` bytes and `rows` rows must be writable, and not borrowed.
    #[inline(always)]
    pub(crate) unsafe fn new(
        data: *mut u8,
        room: usize,
        row: *mut Row,
        rows: usize,
        placement: Placement,
    ) -> Self {
        Self { data, room, row, rows, placement, region: PhantomData }
    }

    /// Appends a record, unless there is no room for it.
    #[inline(always)]
    pub fn push(&mut self, bytes: &[u8], row: impl FnOnce() -> Row) -> bool {
        if bytes.len() > self.room || self.rows == 0 {
            return false;
        }
        arch::prefetch(self.row.wrapping_add(ROWS_AHEAD).cast());
        // SAFETY: there is room for the bytes and the row, and a borrowed slice lies elsewhere.
        unsafe {
            match bytes.len() {
                // Short records are spared the call to memcpy, and its choice of a method.
                32..=64 => copy_short::<32>(bytes, self.data),
                65..=128 => copy_short::<64>(bytes, self.data),
                16..32 => copy_short::<16>(bytes, self.data),
                129..SHORTEST_STREAMED => copy_medium(bytes, self.data),
                _ => copy(bytes, self.data, self.placement),
            }
            self.commit(bytes.len(), row());
        }
        true
    }

    /// [`Self::push`] past the cache, for a record whose checksum is yet to be checked. Summing it
    /// on the way costs little, since the copy waits for memory. `is_intact` gets the sum
    /// of the 16-bit words in its first bytes, and the other bytes. False if it was not appended.
    #[inline(always)]
    pub fn push_if(
        &mut self,
        bytes: &[u8],
        row: impl FnOnce() -> Row,
        is_intact: impl FnOnce(u32, &[u8]) -> bool,
    ) -> bool {
        let longest = self.room.min(u16::MAX.into());
        if !(SHORTEST_STREAMED..=longest).contains(&bytes.len()) || self.rows == 0 || !can_sum() {
            return false;
        }
        arch::prefetch(self.row.wrapping_add(ROWS_AHEAD).cast());
        // SAFETY: there is room for the bytes, and the processor has been asked.
        let sum = unsafe { arch::stream_and_sum(bytes, self.data) };
        let is_intact = is_intact(sum, bytes.as_chunks::<LINE>().1);
        if is_intact {
            // SAFETY: there is room for the bytes and the row.
            unsafe { self.commit(bytes.len(), row()) };
        }
        is_intact
    }

    /// # Safety
    /// There must be room for `length` bytes, and for a row.
    #[inline(always)]
    unsafe fn commit(&mut self, length: usize, row: Row) {
        // As words, which the compiler joins into vectors. It would store each field alone.
        // SAFETY: the caller's promise.
        unsafe { self.row.cast::<[u64; 5]>().write(zerocopy::transmute!(row)) };
        (self.data, self.room) = (self.data.wrapping_add(length), self.room - length);
        (self.row, self.rows) = (self.row.wrapping_add(1), self.rows - 1);
    }
}

/// Whether this processor has the instructions for [`Window::push_if`].
#[inline(always)]
pub fn can_sum() -> bool {
    arch::can_sum()
}

/// Starts fetching the first lines of `bytes`, which are about to be read. Beyond them, the
/// hardware prefetcher takes over.
#[inline(always)]
pub fn prefetch(bytes: &[u8]) {
    let before = bytes.as_ptr().wrapping_sub(1);
    let line = |end: usize| arch::prefetch_to_read(before.wrapping_add(end));
    match bytes.len() {
        length @ ..=LINE => line(length),
        length if length < 4 * LINE => (1..=4).for_each(|count| line(length.min(count * LINE))),
        _ => (1..=4).for_each(|count| line(count * LINE)),
    }
}

/// Starts fetching a line for every 64 of these bytes.
#[inline(always)]
pub fn prefetch_all(bytes: &[u8]) {
    bytes.chunks(LINE).for_each(|line| arch::prefetch_to_read(line.as_ptr()));
}

/// Orders non-temporal stores before later ones. A `Release` store alone does not.
#[inline(always)]
pub(crate) fn store_fence() {
    arch::fence();
}

/// # Safety
/// `target` must be valid for the bytes, and must not overlap them.
#[inline(always)]
pub(crate) unsafe fn copy(bytes: &[u8], target: *mut u8, placement: Placement) {
    // SAFETY: the caller's promise, and `can_stream` is checked first.
    unsafe {
        if placement == Placement::Streamed
            && bytes.len() >= SHORTEST_STREAMED
            && arch::can_stream()
        {
            arch::stream(bytes, target);
        } else {
            ptr::copy_nonoverlapping(bytes.as_ptr(), target, bytes.len());
        }
    }
}

/// Copies from `N` to `2 * N` bytes, as two blocks that may overlap.
///
/// # Safety
/// There must be that many, and `target` must be valid for them.
#[inline(always)]
unsafe fn copy_short<const N: usize>(bytes: &[u8], target: *mut u8) {
    arch::prefetch(target.wrapping_add(DATA_AHEAD));
    for at in [0, bytes.len() - N] {
        // SAFETY: each block lies within the bytes.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr().add(at), target.add(at), N) }
    }
}

/// Copies 64 bytes or more, a line at a time.
///
/// # Safety
/// There must be that many, and `target` must be valid for them.
#[inline(always)]
unsafe fn copy_medium(bytes: &[u8], target: *mut u8) {
    let copy_line = |at: usize| {
        arch::prefetch(target.wrapping_add(at + 2 * DATA_AHEAD));
        // SAFETY: no line starts after the last one, which lies within the bytes.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr().add(at), target.add(at), LINE) }
    };
    (0..bytes.len() - LINE).step_by(LINE).for_each(copy_line);
    copy_line(bytes.len() - LINE);
}

#[cfg(target_arch = "x86_64")]
mod arch {
    use std::arch::x86_64::*;
    use std::ptr;

    use super::LINE;

    /// Starts fetching a line, for writing.
    #[inline(always)]
    pub fn prefetch(address: *const u8) {
        // SAFETY: a prefetch changes nothing that a program can see, and never faults.
        unsafe {
            std::arch::asm!("prefetchw [{}]", in(reg) address, options(nostack, readonly, preserves_flags))
        };
    }

    #[inline(always)]
    pub fn prefetch_to_read(address: *const u8) {
        // SAFETY: as above.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(address.cast()) };
    }

    #[inline(always)]
    pub fn can_stream() -> bool {
        is_x86_feature_detected!("avx")
    }

    /// Copies whole lines past the cache, and the parts of lines at both ends as usual.
    ///
    /// # Safety
    /// `target` must be valid for the bytes, [`can_stream`] must hold, and a [`fence`] must follow.
    #[target_feature(enable = "avx")]
    pub unsafe fn stream(bytes: &[u8], target: *mut u8) {
        // SAFETY: the caller's promise.
        unsafe { stream_with(bytes, target, || {}) }
    }

    #[inline(always)]
    pub fn can_sum() -> bool {
        is_x86_feature_detected!("avx2")
    }

    /// [`stream`], which also sums the 16-bit words of each whole 64 bytes, up to 64 KiB.
    ///
    /// # Safety
    /// As for [`stream`], and [`can_sum`] must hold.
    #[target_feature(enable = "avx2")]
    pub unsafe fn stream_and_sum(bytes: &[u8], target: *mut u8) -> u32 {
        // The sum of whole lanes wraps, but with that of their high halves it gives that of the low.
        let (mut whole, mut high) = (_mm256_setzero_si256(), _mm256_setzero_si256());
        let mut add = |line: &[u8; LINE]| {
            // SAFETY: both halves lie within the line.
            let (a, b) = unsafe {
                (
                    _mm256_loadu_si256(line.as_ptr().cast()),
                    _mm256_loadu_si256(line[32..].as_ptr().cast()),
                )
            };
            let highs = _mm256_add_epi32(_mm256_srli_epi32::<16>(a), _mm256_srli_epi32::<16>(b));
            whole = _mm256_add_epi32(whole, _mm256_add_epi32(a, b));
            high = _mm256_add_epi32(high, highs);
        };
        let mut lines = bytes.as_chunks().0.iter();
        // SAFETY: the caller's promise.
        unsafe { stream_with(bytes, target, || _ = lines.next().map(&mut add)) };
        lines.for_each(add);
        let low = _mm256_sub_epi32(whole, _mm256_slli_epi32::<16>(high));
        let mut sums = [0_u32; 8];
        // SAFETY: the array is as large as the vector.
        unsafe { _mm256_storeu_si256(sums.as_mut_ptr().cast(), _mm256_add_epi32(low, high)) };
        sums.iter().sum()
    }

    /// # Safety
    /// As for [`stream`].
    #[inline(always)]
    unsafe fn stream_with(bytes: &[u8], target: *mut u8, mut after_line: impl FnMut()) {
        let (head, rest) = bytes.split_at(target.align_offset(LINE).min(bytes.len()));
        let (lines, tail) = rest.as_chunks::<LINE>();
        // The line that the next bytes share is written as usual, and so has to be fetched.
        if !tail.is_empty() {
            prefetch(target.wrapping_add(bytes.len() - 1));
        }
        // SAFETY: the three parts make up the bytes, and the head leaves the lines aligned.
        unsafe {
            for (index, line) in lines.iter().enumerate() {
                let place = target.add(head.len() + index * LINE);
                _mm256_stream_si256(place.cast(), _mm256_loadu_si256(line.as_ptr().cast()));
                _mm256_stream_si256(
                    place.add(32).cast(),
                    _mm256_loadu_si256(line[32..].as_ptr().cast()),
                );
                after_line();
            }
            for (part, at) in [(head, 0), (tail, bytes.len() - tail.len())] {
                if !part.is_empty() {
                    ptr::copy_nonoverlapping(part.as_ptr(), target.add(at), part.len());
                }
            }
        }
    }

    #[inline(always)]
    pub fn fence() {
        // SAFETY: every x86-64 processor has it.
        unsafe { _mm_sfence() }
    }
}

#[cfg(not(target_arch = "x86_64"))]
mod arch {
    pub fn prefetch(_: *const u8) {}

    pub fn prefetch_to_read(_: *const u8) {}

    pub fn can_stream() -> bool {
        false
    }

    /// # Safety
    /// `target` must be valid for the bytes.
    pub unsafe fn stream(bytes: &[u8], target: *mut u8) {
        // SAFETY: the caller's promise.
        unsafe { std::ptr::copy_nonoverlapping(bytes.as_ptr(), target, bytes.len()) }
    }

    pub fn can_sum() -> bool {
        false
    }

    /// # Safety
    /// [`can_sum`] must hold, which it never does.
    pub unsafe fn stream_and_sum(_: &[u8], _: *mut u8) -> u32 {
        unreachable!()
    }

    pub fn fence() {}
}

#[cfg(test)]
mod tests {
    use zerocopy::FromZeros;

    use super::*;

    #[test]
    fn every_length_lands_whole_at_every_alignment_and_touches_nothing_else() {
        let source: Vec<u8> = (0..700).map(|index| (index % 250 + 1) as u8).collect();
        for placement in [Placement::Cached, Placement::Streamed] {
            for (length, start) in
                (0..=source.len()).flat_map(|length| (0..LINE).map(move |start| (length, start)))
            {
                let (mut memory, mut row) = ([0; 800], Row::new_zeroed());
                let written = Row { length: length as u32, ..row };
                // SAFETY: both are this test's own, and large enough.
                let mut window = unsafe {
                    Window::new(memory[start..].as_mut_ptr(), length, &mut row, 1, placement)
                };
                assert!(!window.push(&[9; 701][..length + 1], || written), "too long");
                assert!(window.push(&source[..length], || written));
                assert!(!window.push(&[], || written), "no row left");
                store_fence();

                let mut expected = [0; 800];
                expected[start..][..length].copy_from_slice(&source[..length]);
                assert!(memory == expected && row == written, "{length} bytes at {start}");
            }
        }
    }
}
