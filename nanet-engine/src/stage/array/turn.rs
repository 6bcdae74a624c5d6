//! The corner turn: copies an array with its axes in another order.
//!
//! The last axis of the input and that of the output span a plane, which is transposed in tiles.
//! The other axes are loops around that.

use std::mem;

use arrayvec::ArrayVec;
use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u8x16, u16x8, u32x4, u64x2};

use super::shape::MAX_AXES;

const VECTOR: usize = 16;
/// So many rows of the input are read side by side. Their cache lines last from tile to tile.
const BAND: usize = 64;

/// An axis, and the bytes between its steps in the input and in the output.
#[derive(Clone, Copy)]
struct Axis {
    length: usize,
    from: usize,
    to: usize,
}

/// Cells of `size` bytes. For tiles, the input is dense along `columns` and the output along `rows`.
#[derive(Clone, Copy)]
struct Plane {
    size: usize,
    rows: Axis,
    columns: Axis,
}

/// `from` has the axes `sent`, and elements of `size` bytes. `to` gets them in this `order`.
pub fn turn(
    level: Level,
    size: usize,
    sent: &[usize],
    order: &[usize],
    from: &[u8],
    to: &mut [u8],
) {
    // From the output's innermost axis on. Neighbours that stay neighbours are one.
    let (mut axes, mut stride) = (ArrayVec::<Axis, MAX_AXES>::new(), size);
    for &number in order.iter().rev().filter(|&&number| sent[number] != 1) {
        let (length, from) = (sent[number], size * sent[number + 1..].iter().product::<usize>());
        match axes.last_mut() {
            Some(inner) if inner.from * inner.length == from => inner.length *= length,
            _ => axes.push(Axis { length, from, to: stride }),
        }
        stride *= length;
    }
    if axes.len() < 2 || from.is_empty() {
        return to.copy_from_slice(from);
    }
    // An axis that is the innermost of both only makes the cells larger.
    let size = if axes[0].from == size { size * axes.remove(0).length } else { size };
    let dense = axes.iter().position(|axis| axis.from == size).expect("one axis was sent last");
    let mut plane = Plane { size, columns: axes.remove(dense), rows: axes.remove(0) };
    // Without tiles any axis can be the inner loop, and the longest is the best.
    if plane.vectors_in_a_tile().is_none() && plane.rows.length < VECTOR {
        for axis in axes.iter_mut().chain([&mut plane.columns]) {
            if axis.length > plane.rows.length {
                mem::swap(axis, &mut plane.rows);
            }
        }
    }
    plane.repeat(level, &axes, from, to);
}

impl Plane {
    fn repeat(&self, level: Level, outer: &[Axis], from: &[u8], to: &mut [u8]) {
        let Some((axis, inner)) = outer.split_last() else {
            return self.transpose(level, from, to);
        };
        for step in 0..axis.length {
            self.repeat(level, inner, &from[step * axis.from..], &mut to[step * axis.to..]);
        }
    }

    fn transpose(&self, level: Level, from: &[u8], to: &mut [u8]) {
        match (self.size, self.vectors_in_a_tile()) {
            (1, Some(2)) => self.by_tiles::<1, 2>(level, from, to),
            (1, Some(4)) => self.by_tiles::<1, 4>(level, from, to),
            (1, Some(8)) => self.by_tiles::<1, 8>(level, from, to),
            (1, Some(16)) => self.by_tiles::<1, 16>(level, from, to),
            (2, Some(2)) => self.by_tiles::<2, 2>(level, from, to),
            (2, Some(4)) => self.by_tiles::<2, 4>(level, from, to),
            (2, Some(8)) => self.by_tiles::<2, 8>(level, from, to),
            (4, Some(2)) => self.by_tiles::<4, 2>(level, from, to),
            (4, Some(4)) => self.by_tiles::<4, 4>(level, from, to),
            (8, Some(2)) => self.by_tiles::<8, 2>(level, from, to),
            // A constant size makes each copy one move.
            (1, _) => self.by_cells(1, from, to),
            (2, _) => self.by_cells(2, from, to),
            (3, _) => self.by_cells(3, from, to),
            (4, _) => self.by_cells(4, from, to),
            (size, _) => self.by_cells(size, from, to),
        }
    }

    /// A tile is a vector wide and as high. One side may be shorter, if it is all of its axis and
    /// several of its lines lie back to back in a vector, as the channels of a recording do.
    fn vectors_in_a_tile(&self) -> Option<usize> {
        let (Self { size, rows, columns }, side) = (*self, VECTOR / self.size);
        match (rows.length >= side, columns.length >= side) {
            _ if [columns.from, rows.to] != [size; 2] => None,
            (true, true) => Some(side),
            (true, false) if rows.from == columns.length * size => Some(columns.length),
            (false, true) if columns.to == rows.length * size => Some(rows.length),
            _ => None,
        }
    }

    fn by_tiles<const SIZE: usize, const VECTORS: usize>(
        &self,
        level: Level,
        from: &[u8],
        to: &mut [u8],
    ) {
        dispatch!(level, simd => self.tiles::<_, SIZE, VECTORS>(simd, from, to));
    }

    #[inline(always)]
    fn tiles<S: Simd, const SIZE: usize, const VECTORS: usize>(
        &self,
        simd: S,
        from: &[u8],
        to: &mut [u8],
    ) {
        let (Self { rows, columns, .. }, side) = (*self, VECTOR / SIZE);
        let (height, width) = (rows.length.min(side), columns.length.min(side));
        let load_step = if width < side { VECTOR } else { rows.from };
        let store_step = if height < side { VECTOR } else { columns.to };
        for band in (0..rows.length).step_by(BAND) {
            for column in (0..columns.length).step_by(width) {
                for row in (band..rows.length.min(band + BAND)).step_by(height) {
                    // The last tile of each line overlaps the one before it.
                    let (row, column) =
                        (row.min(rows.length - height), column.min(columns.length - width));
                    let from = &from[row * rows.from + column * SIZE..];
                    let mut tile = [u8x16::splat(simd, 0); VECTORS];
                    for (n, vector) in tile.iter_mut().enumerate() {
                        *vector = u8x16::from_slice(simd, &from[n * load_step..][..VECTOR]);
                    }
                    for _ in 0..if height < side { VECTORS } else { side }.ilog2() {
                        tile = riffle::<S, SIZE, VECTORS>(tile);
                    }
                    let to = &mut to[column * columns.to + row * SIZE..];
                    for (n, vector) in tile.iter().enumerate() {
                        vector.store_slice(&mut to[n * store_step..][..VECTOR]);
                    }
                }
            }
        }
    }

    #[inline(always)]
    fn by_cells(&self, size: usize, from: &[u8], to: &mut [u8]) {
        let Self { rows, columns, .. } = *self;
        for band in (0..rows.length).step_by(BAND) {
            for column in 0..columns.length {
                let (mut source, mut target) = (
                    band * rows.from + column * columns.from,
                    band * rows.to + column * columns.to,
                );
                for _ in band..rows.length.min(band + BAND) {
                    to[target..target + size].copy_from_slice(&from[source..source + size]);
                    (source, target) = (source + rows.from, target + rows.to);
                }
            }
        }
    }
}

/// Interleaves the two halves of a tile. That rotates the bits of each cell's index by one, so a
/// tile of 2^n rows is transposed after n rounds.
#[inline(always)]
fn riffle<S: Simd, const SIZE: usize, const VECTORS: usize>(
    tile: [u8x16<S>; VECTORS],
) -> [u8x16<S>; VECTORS] {
    let mut next = tile;
    for n in 0..VECTORS / 2 {
        let (a, b) = (tile[n], tile[n + VECTORS / 2]);
        (next[2 * n], next[2 * n + 1]) = match SIZE {
            1 => a.interleave(b),
            2 => interleave::<S, u16x8<S>>(a, b),
            4 => interleave::<S, u32x4<S>>(a, b),
            _ => interleave::<S, u64x2<S>>(a, b),
        };
    }
    next
}

#[inline(always)]
fn interleave<S: Simd, Cells: SimdBase<S, ByteVector = u8x16<S>>>(
    a: u8x16<S>,
    b: u8x16<S>,
) -> (u8x16<S>, u8x16<S>) {
    let (low, high) = Cells::from_bytes(a).interleave(Cells::from_bytes(b));
    (low.to_bytes(), high.to_bytes())
}
