//! The table for hits, with a row for each. Within it are those of its slices and its sources.

use clop::{HitSource, Slice};
use hdf5::types::IntSize::{U1, U2, U4, U8};
use hdf5::types::TypeDescriptor::{self, Boolean, Unsigned};
use hdf5::{Group, Result};

use super::attributes;
use super::column::{Chunks, Column, descriptor};
use super::table::{SENDER, Table, push_sender};
use crate::entry::{Entry, UNKNOWN};
use crate::hits::{HitColumn, count};
use crate::pack::Compression;

pub fn table(parent: &Group, name: &str, columns: &[HitColumn], how: Compression) -> Result<Table> {
    let mut table = Table::create(parent, name, "time")?;
    attributes::group(&table.group, "slices", "NXcollection")?;
    table.add_number("slices/start", Unsigned(U8), of_slice(|slice| slice.span().start))?;
    table.add_number("slices/hits", Unsigned(U4), of_slice(|slice| count(slice) as u64))?;
    let absent = of_slice(|slice| slice.sources().filter(|own| own.is_absent).count() as u64);
    table.add_number("slices/absent", Unsigned(U2), absent)?;
    table.add_number("slices/missing_before", Unsigned(U8), |entry| entry.missing_before)?;
    table.add_number("slices/starts_run", Boolean, |entry| entry.starts_run.into())?;
    table.add_number("slices/arrival", Unsigned(U8), |entry| entry.arrival)?;

    attributes::group(&table.group, "sources", "NXcollection")?;
    let mut add = |name, dtype, push| add_of_sources(&mut table, name, dtype, push);
    add("source", Unsigned(U2), |column, number, _| column.push(number as u64))?;
    add("channel", Unsigned(U2), |column, _, own| {
        column.push(own.channel.map_or(UNKNOWN, u64::from))
    })?;
    add("sender", SENDER, |column, _, own| {
        own.sender.map_or(Ok(()), |at| push_sender(column, at))
    })?;
    add("stream", Unsigned(U8), |column, _, own| column.push(own.stream))?;

    // Backwards, so that `time` is flushed last.
    for own in columns.iter().rev() {
        let (hit_column, bytes) = (own.clone(), [own.width]);
        let (dtype, row) =
            own.dtype.map_or((Unsigned(U1), &bytes[..]), |own| (descriptor(own), &[]));
        table.add(&own.name, (dtype, row, Chunks::Long(how)), move |entry, column| {
            let values = entry.slice().map(|slice| hit_column.part(&slice, entry.stored()));
            column.extend(values.unwrap_or_default())
        })?;
    }
    Ok(table)
}

fn of_slice(value: fn(&Slice<'_>) -> u64) -> impl Fn(&Entry<'_>) -> u64 {
    move |entry| entry.slice().as_ref().map_or(UNKNOWN, value)
}

/// Adds a column that gets a row whenever a number stands for a new sender.
fn add_of_sources(
    table: &mut Table,
    name: &str,
    dtype: TypeDescriptor,
    push: fn(&mut Column, usize, &HitSource) -> Result<()>,
) -> Result<()> {
    let mut known = Vec::new();
    let fill = move |entry: &Entry<'_>, column: &mut Column| {
        for (number, source) in entry.slice().iter().flat_map(Slice::sources).enumerate() {
            let identity = source.sender.map(|sender| (source.channel, sender, source.stream));
            known.resize(known.len().max(number + 1), None);
            if identity.is_some() && std::mem::replace(&mut known[number], identity) != identity {
                push(column, number, &source)?;
            }
        }
        Ok(())
    };
    table.add(&format!("sources/{name}"), (dtype, &[], Chunks::Short), fill).map(drop)
}
