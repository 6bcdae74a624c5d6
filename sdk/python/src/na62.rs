//! NA62's formats. An array crosses as its bytes, which the package gives a NumPy type.

use std::collections::HashMap;

use na62::mtp::{Packet, Primitive, Writer};
use na62::{Time, m2egp};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use zerocopy::{Immutable, IntoBytes};

/// The bytes of each array, by its name.
pub(crate) type Columns = HashMap<&'static str, Vec<u8>>;

pub(crate) fn append(column: &mut Vec<u8>, value: impl IntoBytes + Immutable) {
    column.extend_from_slice(value.as_bytes());
}

/// The events of the records that `spans` names by offset and length, and how many records were
/// malformed.
#[pyfunction]
pub(crate) fn read_m2egp(
    py: Python<'_>,
    data: &[u8],
    spans: &[u8],
    skip_malformed: bool,
) -> PyResult<(Columns, usize)> {
    py.detach(|| {
        let [mut coarse, mut fine, mut by_board, mut counts, mut hits, mut records] =
            Default::default();
        let mut malformed = 0;
        for (record, span) in (0_u32..).zip(spans.as_chunks().0.as_chunks().0) {
            let [offset, length] = span.map(|word| u64::from_ne_bytes(word) as usize);
            let bytes = data.get(offset..).and_then(|rest| rest.get(..length)).unwrap_or_default();
            for event in m2egp::events(bytes) {
                match event {
                    Ok(event) => {
                        append(&mut coarse, event.time().coarse);
                        append(&mut fine, event.time().fine);
                        append(&mut by_board, event.hits_by_board());
                        append(&mut counts, event.hits().len() as i64);
                        append(&mut records, record);
                        event.hits().for_each(|id| append(&mut hits, id));
                    }
                    Err(_) if skip_malformed => malformed += 1,
                    Err(cause) => {
                        let events = fine.len();
                        return Err(PyValueError::new_err(format!(
                            "record {record} holds no M2EGP event, after {events} good ones: \
                             {cause}\nhelp: use the stage na62-rich, or pass skip_malformed=True"
                        )));
                    }
                }
            }
        }
        let names = ["coarse", "fine", "hits_by_board", "counts", "hits", "record"];
        let columns = names.into_iter().zip([coarse, fine, by_board, counts, hits, records]);
        Ok((columns.collect(), malformed))
    })
}

/// Rows of `clop.na62.PRIMITIVE`.
#[pyfunction]
pub(crate) fn read_mtp(packets: Vec<Vec<u8>>) -> PyResult<Vec<u8>> {
    let mut rows = Vec::new();
    for (number, bytes) in packets.iter().enumerate() {
        let packet = Packet::parse(bytes).map_err(|cause| {
            let help = "help: give a list of whole UDP payloads";
            PyValueError::new_err(format!("packet {number} is not MTP: {cause}\n{help}"))
        })?;
        for Primitive { id, time } in packet.primitives() {
            append(&mut rows, id);
            append(&mut rows, time.coarse);
            append(&mut rows, [time.fine, packet.source(), packet.sub_id()]);
        }
    }
    Ok(rows)
}

#[pyfunction]
pub(crate) fn write_mtp(
    ids: &[u8],
    coarse: &[u8],
    fine: &[u8],
    source: u8,
    sub_id: u8,
    max_payload: usize,
) -> PyResult<Vec<Vec<u8>>> {
    let (mut writer, mut packets) = (Writer::new(source, sub_id), Vec::new());
    if !writer.has_room(max_payload) {
        let error = format!("max_payload cannot be {max_payload}: give 12 or more");
        return Err(PyValueError::new_err(error));
    }
    for ((&id, &coarse), &fine) in ids.as_chunks().0.iter().zip(coarse.as_chunks().0).zip(fine) {
        if !writer.has_room(max_payload) {
            packets.push(writer.bytes().to_vec());
            writer.clear();
        }
        let (id, time) =
            (u16::from_ne_bytes(id), Time { coarse: u32::from_ne_bytes(coarse), fine });
        writer.push(Primitive { id, time }).map_err(|_| {
            PyValueError::new_err(format!("an id cannot be {id}: set a bit of its top byte"))
        })?;
    }
    packets.extend((!ids.is_empty()).then(|| writer.bytes().to_vec()));
    Ok(packets)
}
