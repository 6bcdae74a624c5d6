//! Hits as one Parquet table. Strays, if any come, get a second file beside it.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use clop::{Dtype, HitSource, Slice};
use nanet_output::{Claim, Policy};
use parquet::basic::{self, Encoding, LogicalType, Repetition};
use parquet::column::writer::ColumnWriter;
use parquet::data_type::{ByteArray, FixedLenByteArray};
use parquet::file::metadata::KeyValue;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::Type;
use serde_json::{Value, json};

use crate::card::Card;
use crate::entry::Entry;
use crate::hits::HitColumn;
use crate::pack::Compression;
use crate::space::Space;
use crate::store::Store;

/// The plain bytes in a row group. They wait in memory, and the ring must outlast their encoding.
const GROUP_BYTES: usize = 16 << 20;
/// The values that are converted at a time.
const BATCH: usize = 4096;

pub struct Parquet {
    hits: Table,
    strays: Option<Table>,
    strays_path: PathBuf,
    compression: Compression,
    /// For the footer.
    notes: Vec<(&'static str, String)>,
    sources: Vec<HitSource>,
}

struct Table {
    writer: SerializedFileWriter<File>,
    space: Space,
    /// Each with its values that are not written yet.
    columns: Vec<(HitColumn, Vec<u8>)>,
}

impl Parquet {
    pub fn create(
        (claim, policy): (Claim, Policy),
        card: &Card,
        compression: Compression,
    ) -> Result<Self> {
        // Those of an old file go its way, or they would pass for this one's.
        let strays_path = claim.path().with_extension("strays.parquet");
        if strays_path.is_file() {
            Claim::new(&strays_path, policy)?.commit()?;
            std::fs::remove_file(&strays_path)?;
        }
        Ok(Self {
            strays_path,
            hits: Table::create(claim, &card.hit_columns[0], compression)?,
            strays: None,
            compression,
            notes: vec![
                ("version", card.ledger.version.clone()),
                ("configuration", card.configuration()),
            ],
            sources: Vec::new(),
        })
    }
}

impl Store for Parquet {
    fn append(&mut self, entry: &Entry<'_>) -> Result<()> {
        let Some(slice) = entry.slice() else { return Ok(()) };
        self.sources.clear();
        self.sources.extend(slice.sources());
        let table = match &mut self.strays {
            _ if !entry.is_stray => &mut self.hits,
            Some(strays) => strays,
            none => {
                let claim = Claim::new(&self.strays_path, Policy::default())?;
                let columns = Vec::from_iter(self.hits.columns.iter().map(|(own, _)| own.clone()));
                none.insert(Table::create(claim, &columns, self.compression)?)
            }
        };
        table.append(&slice, entry.stored())
    }

    /// Nothing can be read without the footer, which comes last.
    fn flush(&mut self) -> Result<()> {
        Ok(())
    }

    fn close(mut self: Box<Self>, ledger: &str) -> Result<u64> {
        let source = |own: &HitSource| json!({ "channel": own.channel, "sender": own.sender, "stream": own.stream });
        let sources = Value::from_iter(self.sources.iter().map(source));
        self.notes.extend([("ledger", ledger.into()), ("sources", sources.to_string())]);
        let length = self.hits.close(&self.notes);
        self.strays.map(|strays| strays.close(&self.notes)).transpose().and(length)
    }
}

impl Table {
    fn create(claim: Claim, columns: &[HitColumn], compression: Compression) -> Result<Self> {
        let mut space = Space::new(claim.duplicate()?);
        space.take(0, || 0)?;
        space.forget();
        let fields = columns.iter().map(|column| field(column).map(Arc::new));
        let schema = Type::group_type_builder("hits").with_fields(fields.collect::<Result<_>>()?);
        let properties = WriterProperties::builder()
            .set_dictionary_enabled(false)
            .set_column_encoding("time".into(), Encoding::DELTA_BINARY_PACKED)
            .set_compression(match compression {
                Compression::None => basic::Compression::UNCOMPRESSED,
                _ => basic::Compression::ZSTD(basic::ZstdLevel::default()),
            });
        let (schema, properties) = (schema.build()?.into(), properties.build().into());
        Ok(Self {
            writer: SerializedFileWriter::new(claim.commit()?, schema, properties)?,
            space,
            columns: columns.iter().map(|column| (column.clone(), Vec::new())).collect(),
        })
    }

    fn append(&mut self, slice: &Slice<'_>, values: &[u8]) -> Result<()> {
        if self.waiting(|column| column.width) >= GROUP_BYTES {
            self.write_group()?;
        }
        // Room for all that waits, even if it packs badly, and for the footer's indexes of it all.
        let (end, width) = (self.writer.bytes_written(), |own: &HitColumn| own.width.max(4));
        let footer =
            (end / 64) + 4096 * self.writer.flushed_row_groups().len() * self.columns.len();
        let waiting = self.waiting(width);
        let row: usize = self.columns.iter().map(|(column, _)| width(column)).sum();
        let end = || (end + waiting + waiting / 64 + footer) as u64;
        self.space.take(row * slice.len() * 65 / 64, end)?;
        for (column, waiting) in &mut self.columns {
            waiting.extend_from_slice(column.part(slice, values));
        }
        Ok(())
    }

    /// The bytes that wait, if a value takes `width`.
    fn waiting(&self, width: impl Fn(&HitColumn) -> usize) -> usize {
        self.columns.iter().map(|(own, values)| values.len() / own.width * width(own)).sum()
    }

    fn write_group(&mut self) -> Result<()> {
        let mut group = self.writer.next_row_group()?;
        for (column, values) in &mut self.columns {
            let mut writer = group.next_column()?.expect("the schema has each column");
            for batch in values.chunks(BATCH * column.width) {
                write_values(writer.untyped(), batch, column.width)?;
            }
            writer.close()?;
            values.clear();
        }
        group.close()?;
        self.space.forget();
        Ok(())
    }

    fn close(mut self, notes: &[(&str, String)]) -> Result<u64> {
        if self.waiting(|column| column.width) > 0 {
            self.write_group()?;
        }
        for (name, text) in notes {
            let note = KeyValue::new(format!("nanet.{name}"), text.clone());
            self.writer.append_key_value_metadata(note);
        }
        self.writer.close()?;
        Ok(self.space.release()?)
    }
}

/// Parquet stores every integer in 32 or 64 bits, and notes its real type.
fn field(HitColumn { name, dtype, width, .. }: &HitColumn) -> Result<Type> {
    let builder = |stored| Type::primitive_type_builder(name, stored);
    let builder = match dtype {
        None => builder(basic::Type::FIXED_LEN_BYTE_ARRAY).with_length(*width as i32),
        Some(dtype) => builder(if *width == 8 { basic::Type::INT64 } else { basic::Type::INT32 })
            .with_logical_type(Some(LogicalType::integer(8 * *width as i8, *dtype == Dtype::I64))),
    };
    Ok(builder.with_repetition(Repetition::REQUIRED).build()?)
}

fn write_values(writer: &mut ColumnWriter<'_>, values: &[u8], width: usize) -> Result<usize> {
    let number = |bytes: &[u8]| bytes.iter().rfold(0, |all, &byte| all << 8 | u64::from(byte));
    let numbers = values.chunks_exact(width).map(number);
    Ok(match writer {
        ColumnWriter::Int32ColumnWriter(writer) => {
            writer.write_batch(&Vec::from_iter(numbers.map(|own| own as i32)), None, None)?
        }
        ColumnWriter::Int64ColumnWriter(writer) => {
            writer.write_batch(&Vec::from_iter(numbers.map(|own| own as i64)), None, None)?
        }
        ColumnWriter::FixedLenByteArrayColumnWriter(writer) => {
            let (all, starts) =
                (ByteArray::from(values.to_vec()), (0..values.len()).step_by(width));
            let hits = starts.map(|start| FixedLenByteArray::from(all.slice(start, width)));
            writer.write_batch(&Vec::from_iter(hits), None, None)?
        }
        _ => unreachable!("the schema has no other type"),
    })
}
