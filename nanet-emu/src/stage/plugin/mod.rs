//! `plugin`: a stage in a shared library that the operator names.
//!
//! The library is trusted as the card itself is. Every `unsafe` here rests on its keeping to
//! `include/nanet_stage.h`.
#![allow(unsafe_code)]

mod abi;

use std::ffi::{CStr, CString, c_char, c_void};
use std::path::{self, Path, PathBuf};
use std::{ptr, slice};

use arrayvec::ArrayVec;
use clop_abi::syscall::has_privilege_from_file;
use libloading::Library;
use nanet_engine::channels::ChannelSet;
use nanet_engine::record::BATCH;
use nanet_engine::stage::{Meta, Options, Output, Record, Report, Sender, Stage};

use crate::error::{Context, Error, Result, cannot};

const MAX_NAMES: usize = 64;

pub struct Plugin {
    table: abi::Table,
    state: *mut c_void,
    names: Names,
    /// Keeps the table's functions mapped.
    _library: Library,
}

// SAFETY: the header tells plug-ins that their calls may come from different threads.
unsafe impl Send for Plugin {}

impl Plugin {
    pub fn new(options: &mut Options) -> Result<Self> {
        let path: PathBuf = options.require("path")?;
        let path = options.folder().join(path);
        let folder = Path::new(".").join(options.folder()).into_os_string().into_encoded_bytes();
        let folder = CString::new(folder).cannot("pass the folder to C")?;
        let descriptor: String = options.get("descriptor")?.unwrap_or_default();
        let descriptor = CString::new(descriptor).cannot("pass the descriptor to C")?;
        let (library, table) = load(&path)?;

        const { assert!(ChannelSet::CAPACITY <= 64) };
        let mut error = [0_u8; 512];
        let setup = abi::Setup {
            size: size_of::<abi::Setup>(),
            descriptor: descriptor.as_ptr(),
            channels: options.channels().fold(0, |set, channel| set | 1 << channel),
            error: error.as_mut_ptr().cast(),
            // The last byte stays zero.
            error_size: error.len() - 1,
            folder: folder.as_ptr(),
        };
        let mut state = ptr::null_mut();
        // SAFETY: what `setup` points to outlives the call.
        match table.create.map_or(0, |create| unsafe { create(&setup, &mut state) }) {
            0 => Ok(Self { table, state, names: Names(ArrayVec::new()), _library: library }),
            status => Err(match CStr::from_bytes_until_nul(&error).map(CStr::to_string_lossy) {
                Ok(reason) if !reason.is_empty() => {
                    Error::new(format!("the plug-in says: {reason}"))
                }
                _ => Error::new(format!("the plug-in refused to start, with status {status}"))
                    .help("check its `descriptor`"),
            }),
        }
    }

    fn with_output(
        &mut self,
        output: &mut Output<'_>,
        call: impl FnOnce(*mut c_void, &abi::Output),
    ) {
        let now = output.now();
        let mut card = Card { output, names: &mut self.names };
        let (size, card) = (size_of::<abi::Output>(), (&raw mut card).cast());
        call(self.state, &abi::Output { size, now, card, emit, discard, count });
    }
}

fn load(path: &Path) -> Result<(Library, abi::Table)> {
    const BUILD: &str = "build it against this card's nanet_stage.h, with `cc -shared -fPIC`";
    let refuse = |cause: String| Error::new(format!("cannot load {}: {cause}", path.display()));
    // Its code would run before the card drops its capabilities.
    if has_privilege_from_file() {
        return Err(refuse(
            "this program's file grants it privilege, which a plug-in would get".into(),
        )
        .help("run a copy without `setcap` or a set-id bit, with sudo or as the systemd unit"));
    }
    // A bare name would be looked up in the system's folders.
    let absolute = path::absolute(path).and_then(|path| path.metadata().map(|_| path));
    let absolute = absolute
        .map_err(|cause| cannot(format!("load {}", path.display()), &cause).help("check `path`"))?;
    // SAFETY: this runs the library's initialisers, which is what the operator asked for.
    let library = unsafe { Library::new(absolute) }.map_err(|error| {
        let cause = std::error::Error::source(&error).map(ToString::to_string);
        refuse(cause.unwrap_or_else(|| error.to_string())).help(BUILD)
    })?;
    // SAFETY: the header gives the symbol this type.
    let table = unsafe { library.get::<abi::Entry>(abi::ENTRY).map(|entry| entry()) };
    let table = table.map_err(|_| refuse(format!("it has no `{}`", abi::ENTRY)).help(BUILD))?;
    // SAFETY: every version's table starts with its tag.
    let fault = match unsafe { table.cast::<abi::Tag>().as_ref() } {
        None => format!("`{}` returned NULL", abi::ENTRY),
        Some(&abi::Tag { version, .. }) if version != abi::VERSION => {
            format!("it is for interface version {version}, and this card has {}", abi::VERSION)
        }
        Some(tag) if (tag.size as usize) < size_of::<abi::Table>() => {
            format!("its table gives its size as {}, which is too small", tag.size)
        }
        // SAFETY: the tag says that the table is of this version, and long enough.
        Some(_) => match unsafe { *table } {
            table if table.process.is_some() => return Ok((library, table)),
            _ => "its table has no `process`".into(),
        },
    };
    Err(refuse(fault).help(BUILD))
}

impl Stage for Plugin {
    fn process(&mut self, batch: &[Record<'_>], output: &mut Output<'_>) {
        let Some(process) = self.table.process else { return };
        for batch in batch.chunks(BATCH) {
            let records: ArrayVec<_, BATCH> = batch.iter().map(to_c).collect();
            // SAFETY: the records and their bytes outlive the call.
            self.with_output(output, |state, output| unsafe {
                process(state, records.as_ptr(), records.len(), output);
            });
        }
    }

    fn deadline(&self) -> Option<u64> {
        // SAFETY: the state is the one that `create` made.
        let deadline = unsafe { self.table.deadline?(self.state) };
        (deadline != abi::NO_DEADLINE).then_some(deadline)
    }

    fn expire(&mut self, output: &mut Output<'_>) {
        if let Some(expire) = self.table.expire {
            // SAFETY: the state is the one that `create` made.
            self.with_output(output, |state, output| unsafe { expire(state, output) });
        }
    }

    fn flush(&mut self, output: &mut Output<'_>) {
        if let Some(flush) = self.table.flush {
            // SAFETY: the state is the one that `create` made.
            self.with_output(output, |state, output| unsafe { flush(state, output) });
        }
    }

    fn report(&self, entry: &mut Report<'_>) {
        if let Some(report) = self.table.report {
            let (size, card) = (size_of::<abi::Report>(), ptr::from_mut(entry).cast());
            // SAFETY: the entry outlives the call.
            unsafe { report(self.state, &abi::Report { size, card, held, source }) };
        }
    }
}

impl Drop for Plugin {
    fn drop(&mut self) {
        if let Some(destroy) = self.table.destroy {
            // SAFETY: this is the state's last use, and the library is still loaded.
            unsafe { destroy(self.state) };
        }
    }
}

/// Interns the names of a plug-in's counters, since the ledger needs `&'static str`.
struct Names(ArrayVec<(CString, &'static str), MAX_NAMES>);

impl Names {
    fn interned(&mut self, name: &CStr) -> &'static str {
        match self.0.iter().find(|(known, _)| **known == *name) {
            Some((_, interned)) => interned,
            None if self.0.is_full() => "other",
            None => {
                let interned = name.to_string_lossy().into_owned().leak();
                self.0.push((name.into(), interned));
                interned
            }
        }
    }
}

/// What the `card` of an [`abi::Output`] points to.
struct Card<'a, 'output> {
    output: &'a mut Output<'output>,
    names: &'a mut Names,
}

fn to_c(&Record { data, meta, .. }: &Record<'_>) -> abi::Record {
    let (address, port) = meta.sender.to_parts();
    let (destination_address, destination_port) = meta.destination.to_parts();
    abi::Record {
        data: data.as_ptr(),
        length: data.len(),
        arrival: meta.arrival,
        address,
        port,
        channel: meta.channel,
        missing_before: meta.missing_before,
        nic_time: meta.nic_time,
        destination_address,
        destination_port,
        starts_run: meta.starts_run.into(),
        is_stray: meta.is_stray.into(),
        queue_wait: meta.queue_wait,
    }
}

fn meta_of(record: &abi::Record) -> Meta {
    let mut meta = Meta::default();
    (meta.arrival, meta.nic_time) = (record.arrival, record.nic_time);
    meta.sender = Sender::from_parts(record.address, record.port);
    meta.destination = Sender::from_parts(record.destination_address, record.destination_port);
    (meta.channel, meta.missing_before) = (record.channel, record.missing_before);
    (meta.starts_run, meta.is_stray) = (record.starts_run != 0, record.is_stray != 0);
    meta.queue_wait = record.queue_wait;
    meta
}

/// C may pass NULL for nothing.
unsafe fn items<'a, T>(start: *const T, count: usize) -> &'a [T] {
    // SAFETY: the caller vouches for `count` items.
    if start.is_null() { &[] } else { unsafe { slice::from_raw_parts(start, count) } }
}

unsafe fn text<'a>(start: *const c_char) -> &'a CStr {
    // SAFETY: the caller vouches for a terminated string.
    if start.is_null() { c"unnamed" } else { unsafe { CStr::from_ptr(start) } }
}

unsafe extern "C" fn emit(output: &abi::Output, records: *const abi::Record, count: usize) {
    // SAFETY: `with_output` lends the card for this call, and the plug-in its records.
    let (card, records) =
        unsafe { (&mut *output.card.cast::<Card<'_, '_>>(), items(records, count)) };
    let from_c = |record: &abi::Record| {
        // SAFETY: the plug-in lends the bytes for this call.
        Record::new(unsafe { items(record.data, record.length) }, meta_of(record))
    };
    for records in records.chunks(BATCH) {
        card.output.emit(&records.iter().map(from_c).collect::<ArrayVec<_, BATCH>>());
    }
}

unsafe extern "C" fn discard(output: &abi::Output, reason: *const c_char, count: u64) {
    // SAFETY: `with_output` lends the card for this call, and the plug-in its string.
    let (card, reason) = unsafe { (&mut *output.card.cast::<Card<'_, '_>>(), text(reason)) };
    card.output.discard(card.names.interned(reason), count);
}

unsafe extern "C" fn count(output: &abi::Output, counter: *const c_char, count: u64) {
    // SAFETY: `with_output` lends the card for this call, and the plug-in its string.
    let (card, counter) = unsafe { (&mut *output.card.cast::<Card<'_, '_>>(), text(counter)) };
    card.output.count(card.names.interned(counter), count);
}

unsafe extern "C" fn held(report: &abi::Report, count: u64) {
    // SAFETY: `report` lends the entry for this call.
    unsafe { &mut *report.card.cast::<Report<'_>>() }.held(count);
}

unsafe extern "C" fn source(
    report: &abi::Report,
    name: *const c_char,
    counter: *const c_char,
    total: u64,
) {
    // SAFETY: `report` lends the entry for this call, and the plug-in its strings.
    let (entry, name, counter) =
        unsafe { (&mut *report.card.cast::<Report<'_>>(), text(name), text(counter)) };
    entry.source(name.to_string_lossy(), &counter.to_string_lossy(), total);
}
