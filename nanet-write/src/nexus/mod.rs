//! One HDF5 file, laid out as NeXus has it, which can be read while it grows.
//!
//! That is HDF5's SWMR mode: the library orders its writes so that the file is whole at any moment,
//! and so after a kill too. In return every dataset must exist before the first row is written.

mod attributes;
mod column;
mod frames;
mod hits;
mod raw;
mod table;

use std::mem::ManuallyDrop;
use std::time::SystemTime;

use anyhow::Result;
use hdf5::types::TypeDescriptor;
use hdf5::{Dataset, File, Group};
use nanet_output::Claim;

use self::table::Table;
use crate::card::Card;
use crate::entry::Entry;
use crate::pack::Compression;
use crate::space::Space;
use crate::store::Store;

pub struct Nexus {
    /// Only `close` drops it. After an error of the library's, the file is left as a kill leaves
    /// it, since the library cannot be trusted to write any more.
    open: ManuallyDrop<Open>,
    space: Space,
    has_news: bool,
}

struct Open {
    /// For each of the card's formats, its frames and its strays.
    tables: Vec<[Table; 2]>,
    end_time: Dataset,
    ledger: Dataset,
    file: File,
}

impl Nexus {
    pub fn create(claim: Claim, card: &Card, compression: Compression) -> Result<Self> {
        let (path, mut space) = (claim.path().to_owned(), Space::new(claim.duplicate()?));
        space.take(0, || 0)?;
        // The library takes a lock of its own, until it starts SWMR. From then on a shared one
        // keeps other commands from the file, and lets readers in.
        let _ = claim.commit()?.unlock();
        raw::declare_bitshuffle()?;
        let file = File::with_options().with_fapl(|access| access.libver_v110()).create(path)?;
        let open = ManuallyDrop::new(Open::lay_out(file, card, compression)?);
        open.file.start_swmr()?;
        let _ = space.file.try_lock_shared();

        space.margin += open.tables.iter().flatten().map(Table::flush_bytes).sum::<usize>();
        space.forget();
        Ok(Self { open, space, has_news: false })
    }
}

impl Store for Nexus {
    fn append(&mut self, entry: &Entry<'_>) -> Result<()> {
        let Open { tables, file, .. } = &mut *self.open;
        let table = &mut tables[entry.table][usize::from(entry.is_stray)];
        self.space.take(table.bytes_for(entry), || file.size())?;
        self.has_news = true;
        Ok(table.append(entry)?)
    }

    fn flush(&mut self) -> Result<()> {
        if std::mem::take(&mut self.has_news) {
            self.open.flush(false)?;
            self.space.forget();
        }
        Ok(())
    }

    fn close(mut self: Box<Self>, ledger: &str) -> Result<u64> {
        raw::write_text(&self.open.ledger, ledger)?;
        raw::write_text(&self.open.end_time, &now())?;
        self.open.flush(true)?;
        let Open { tables, end_time, ledger, file } = ManuallyDrop::into_inner(self.open);
        // The file closes, and tells of a failure, only if nothing in it is still open.
        drop((tables, end_time, ledger));
        file.close()?;
        Ok(self.space.release()?)
    }
}

impl Open {
    fn lay_out(file: File, card: &Card, compression: Compression) -> hdf5::Result<Self> {
        attributes::set(&file, "default", "entry")?;
        let entry = attributes::group(&file, "entry", "NXentry")?;
        attributes::set(&entry, "default", "data")?;
        attributes::field(&entry, "program_name", env!("CARGO_PKG_NAME"))?;
        attributes::field(&entry, "start_time", &now())?;
        let end_time = blank_text(&entry, "end_time", now().len())?;

        let group = attributes::group(&entry, "card", "NXcollection")?;
        attributes::field(&group, "version", &card.ledger.version)?;
        attributes::field(&group, "configuration", &card.configuration())?;
        // Each stage and each channel's faults have an entry, with names of counters still to come.
        let entries = card.ledger.stages.len() + card.ledger.faults.len();
        let ledger = blank_text(&group, "ledger", 4096 + 2048 * entries)?;

        let tables =
            (1..).zip(&card.formats).zip(&card.hit_columns).map(|((number, format), hits)| {
                let suffix = if number == 1 { String::new() } else { format!("_{number}") };
                let table = |name| match format!("{name}{suffix}") {
                    name if hits.is_empty() => frames::table(&entry, &name, format, compression),
                    name => hits::table(&entry, &name, hits, compression),
                };
                Ok([table("data")?, table("strays")?])
            });
        Ok(Self { tables: tables.collect::<hdf5::Result<_>>()?, end_time, ledger, file })
    }

    fn flush(&mut self, is_last: bool) -> hdf5::Result<()> {
        self.tables.iter_mut().flatten().try_for_each(|table| table.flush(is_last))?;
        self.file.flush()
    }
}

/// Makes room for text that is known only at the end. SWMR allows no string of variable length then.
fn blank_text(group: &Group, name: &str, bytes: usize) -> hdf5::Result<Dataset> {
    let builder = group.new_dataset_builder().empty_as(TypeDescriptor::FixedUnicode(bytes));
    let dataset = builder.create(name)?;
    raw::write_text(&dataset, "").map(|()| dataset)
}

fn now() -> String {
    humantime::format_rfc3339_millis(SystemTime::now()).to_string()
}
