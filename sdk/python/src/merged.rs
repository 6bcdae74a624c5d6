//! Reading merged records.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

/// Number, channel and sender.
type Source = (u32, Option<u16>, Option<(String, u16)>);
/// Source, offset and length.
type Fragment = (Source, usize, usize);

/// The key, the fragments and the absent sources.
#[pyfunction]
pub(crate) fn read_merged(record: &[u8]) -> PyResult<(u64, Vec<Fragment>, Vec<Source>)> {
    let merged = clop::Merged::parse(record).ok_or_else(|| {
        PyValueError::new_err("the record is not a merged one, or is cut off: check `--stage`")
    })?;
    let fragments =
        merged.fragments().map(|each| (plain(each.source), each.offset, each.data.len()));
    Ok((merged.key(), fragments.collect(), merged.absent().map(plain).collect()))
}

fn plain(source: clop::Source) -> Source {
    let sender = source.sender.map(|sender| (sender.ip().to_string(), sender.port()));
    (source.number, source.channel, sender)
}
