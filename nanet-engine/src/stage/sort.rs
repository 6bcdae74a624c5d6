//! `sort`: interleaves free-running senders by their time field.

use super::order::{
    Claim, Context, Due, GRACE, Group, Key, Keyed, MAX_SOURCES, Needs, Ordered, Part, Rules,
    Sources,
};
use super::{Options, Output, Record, Stage};
use crate::error::Result;
use crate::record::Pieces;

struct Sort(Key);

pub fn new(options: &mut Options) -> Result<impl Stage + use<>> {
    options.keep_format();
    let key = Key::read(options)?;
    let mut rules = Rules::read(options, key.wrap, GRACE)?;
    let mut sources = Sources::read(options, MAX_SOURCES)?;
    rules.read_sources(options, &mut sources)?;
    Ordered::new(Sort(key), rules, sources, Needs::default(), options)
}

impl Keyed for Sort {
    const GROUP: Group = Group::Open;

    #[inline(always)]
    fn claim(&mut self, record: &Record<'_>, _: usize, output: &mut Output<'_>) -> Option<Claim> {
        self.0.claim(record, output)
    }

    #[inline(always)]
    fn hash(_: &Pieces<'_>, _: &[u8]) -> u64 {
        0
    }

    /// A key that sources share goes out by source, so it waits for all their records.
    #[inline(always)]
    fn lacks<'s>(&mut self, parts: impl Iterator<Item = &'s Part>, _: &Sources) -> u32 {
        let mut sources = parts.map(Part::source);
        let first = sources.next();
        if sources.all(|source| Some(source) == first) { 0 } else { u32::MAX }
    }

    #[inline(always)]
    fn emit(&mut self, due: &mut Due<'_>, cx: &mut Context<'_, '_>) {
        if due.parts.len() > 1 {
            due.parts.iter().zip(0..).for_each(|(&id, arrival)| cx.store[id].tag = arrival);
            let origin = |id| &due.sources.all[cx.store[id].source()].origin;
            due.parts.sort_unstable_by_key(|&id| (origin(id), cx.store[id].tag));
        }
        let mut is_restart = due.gap.is_some_and(|gap| gap.is_restart);
        for &id in due.parts.iter() {
            let meta = cx.emit(id);
            (meta.starts_run, is_restart) = (is_restart, false);
            meta.is_stray |= due.gap.is_none();
        }
        due.records = due.parts.len();
    }
}
