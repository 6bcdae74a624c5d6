//! The table for frames of one format, with the values that go with each.

use std::{iter, mem};

use clop::{Format, Frame, Kind};
use hdf5::types::IntSize::{U2, U4, U8};
use hdf5::types::TypeDescriptor::{Boolean, Unsigned};
use hdf5::{Group, Result};

use super::attributes;
use super::column::{Chunks, descriptor};
use super::table::{SENDER, Table, push_sender};
use crate::entry::{Entry, UNKNOWN};
use crate::pack::Compression;

pub fn table(parent: &Group, name: &str, format: &Format, how: Compression) -> Result<Table> {
    let mut table = Table::create(parent, name, "data")?;
    if let Some(shape) = format.fixed_shape() {
        let data = (descriptor(format.dtype), &shape[..], Chunks::Rows(how));
        table
            .add("data", data, |own, column| column.put((!own.is_lost()).then(|| own.stored())))?;
    } else {
        add_ragged_data(&mut table, format, how)?;
    }
    table.add_number("channel", Unsigned(U2), |entry| entry.channel.into())?;
    table.add("sender", (SENDER, &[], Chunks::Short), |own, into| push_sender(into, own.sender))?;
    table.add_number("missing_before", Unsigned(U8), |entry| entry.missing_before)?;
    table.add_number("starts_run", Boolean, |entry| entry.starts_run.into())?;
    table.add_number("is_lost", Boolean, |entry| entry.is_lost().into())?;
    if format.kind != Kind::Plain {
        add_trailer(&mut table, format)?;
    }
    let arrival = table.add_number("arrival", Unsigned(U8), |entry| entry.arrival)?;
    attributes::set(&arrival.dataset, "units", "ns")?;
    Ok(table)
}

/// Frames of varying length, end to end. They are flat, unless it is their first axis that varies.
fn add_ragged_data(table: &mut Table, format: &Format, how: Compression) -> Result<()> {
    let row: Option<Vec<_>> = format.shape.iter().skip(1).copied().collect();
    let data = (descriptor(format.dtype), &row.unwrap_or_default()[..], Chunks::Long(how));
    let row_bytes = table.add("data", data, |own, column| column.extend(own.samples()))?.row_bytes;
    let (length, mut end) =
        (move |entry: &Entry<'_>| (entry.samples().len() / row_bytes) as u64, 0);
    table.add_number("offset", Unsigned(U8), move |entry| {
        let next = end + length(entry);
        mem::replace(&mut end, next)
    })?;
    table.add_number("length", Unsigned(U4), length).map(drop)
}

/// What `assemble` says of a frame.
fn add_trailer(table: &mut Table, format: &Format) -> Result<()> {
    let (slots, mut rows) = (format.slots, 0);
    if format.kind == Kind::Slots {
        table.add("present", (Boolean, &[slots], Chunks::Short), move |entry, column| {
            let mask = entry.record.frame().map_or(&[][..], |frame| frame.mask());
            let bits = mask.iter().flat_map(|byte| (0..8).map(move |bit| byte >> bit & 1));
            column.extend(&Vec::from_iter(bits.chain(iter::repeat(0)).take(slots)))
        })?;
    } else {
        table.add("holes", (Unsigned(U8), &[3], Chunks::Short), move |entry, column| {
            rows += 1;
            entry.record.frame().iter().flat_map(Frame::holes).try_for_each(|hole| {
                let numbers = [rows - 1, hole.start as u64, hole.end as u64];
                column.extend(numbers.map(u64::to_le_bytes).as_flattened())
            })
        })?;
    }
    let all = if format.kind == Kind::Slots { slots as u64 } else { UNKNOWN };
    table.add_number("missing", Unsigned(U4), move |entry| {
        entry.record.frame().map_or(all, |frame| frame.missing() as u64)
    })?;
    table.add_number("key", Unsigned(U8), |entry| entry.key)?;
    for (index, name) in format.columns.iter().enumerate() {
        let mut name = name.clone();
        while name == "arrival" || table.group.link_exists(&name) {
            name.push('_');
        }
        table.add_number(&name, Unsigned(U8), move |entry| {
            entry.record.frame().and_then(|frame| frame.columns().nth(index)?).unwrap_or(UNKNOWN)
        })?;
    }
    Ok(())
}
