//! `reorder`: puts each source's datagrams in sequence.

use std::time::Duration;

use super::order::{
    Claim, Context, Due, Gap, Group, Key, Keyed, MAX_SOURCES, MAX_WINDOW, Needs, Ordered, Part,
    Rules, Sources,
};
use super::{Options, Output, Record, Stage};
use crate::error::Result;

const GRACE: Duration = Duration::from_millis(100);

struct Reorder(Key);

pub fn new(options: &mut Options) -> Result<impl Stage + use<>> {
    options.keep_format();
    let key = Key::read(options)?;
    // Under half the range, with room to spare for telling a restart from disorder.
    let widest = (key.wrap.range / 4).min(MAX_WINDOW) as usize;
    let window = options.within("window", 1..=widest)?.unwrap_or(widest.min(64));
    let mut rules = Rules::read(options, key.wrap, GRACE)?;
    (rules.window, rules.step, rules.is_each) = (window, Some(1), true);
    let sources = Sources::read(options, MAX_SOURCES)?;
    Ordered::new(Reorder(key), rules, sources, Needs::default(), options)
}

impl Keyed for Reorder {
    const GROUP: Group = Group::Single;

    #[inline(always)]
    fn claim(&mut self, record: &Record<'_>, _: usize, output: &mut Output<'_>) -> Option<Claim> {
        self.0.claim(record, output)
    }

    fn lacks<'s>(&mut self, _: impl Iterator<Item = &'s Part>, _: &Sources) -> u32 {
        0
    }

    #[inline(always)]
    fn emit(&mut self, due: &mut Due<'_>, cx: &mut Context<'_, '_>) {
        Gap::mark(due.gap, cx.emit(due.parts[0]));
        // These came too long after the first for the core to know.
        for &repeat in &due.parts[1..] {
            let is_same = cx.store.data(repeat) == cx.store.data(due.parts[0]);
            cx.output.discard(if is_same { "duplicate" } else { "extra_parts" }, 1);
        }
    }
}
