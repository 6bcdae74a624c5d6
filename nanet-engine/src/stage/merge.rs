//! `merge`: joins the fragments whose keys agree, behind a table of them.

use super::merged::{Fragments, MAX_FRAGMENTS, Writer};
use super::order::{
    ANY_PARTS, Claim, Context, Due, GRACE, Gap, Group, Key, Keyed, MAX_SOURCES, Needs, Ordered,
    Part, Position, Rules, Sources,
};
use super::{Options, Output, Record, Stage};
use crate::error::{Error, Result};

struct Merge {
    key: Key,
    tolerance: Position,
    /// How many fragments a source has under one key.
    parts: u32,
    has_step: bool,
    is_ordered: bool,
    writer: Writer,
}

pub fn new(options: &mut Options) -> Result<impl Stage + use<>> {
    let key = Key::read(options)?;
    let mut rules = Rules::read(options, key.wrap, GRACE)?;
    rules.reach = options.get::<u64>("tolerance")?.unwrap_or(0).into();
    let limit;
    if options.get::<String>("parts")?.as_deref() == Some("any") {
        (rules.parts, limit) = (ANY_PARTS, MAX_SOURCES);
    } else {
        let help = format!("give `parts` from 1 to {MAX_FRAGMENTS}, or parts=any");
        let parts = options.within("parts", 1..=MAX_FRAGMENTS).map_err(|error| error.help(help))?;
        let parts = parts.unwrap_or(1);
        (rules.parts, limit) = (parts as u32, MAX_SOURCES.min(MAX_FRAGMENTS / parts));
    }
    let mut sources = Sources::read(options, limit)?;
    rules.read_sources(options, &mut sources)?;
    rules.read_step(options, 0)?;
    if sources.all.len() > limit {
        let error = Error::new(format!("an event would have over {MAX_FRAGMENTS} fragments"));
        return Err(error.help("lower `parts`, or give this stage fewer channels"));
    }
    let Rules { reach: tolerance, parts, is_ordered, .. } = rules;
    let (has_step, writer) =
        (rules.step.is_some(), Writer::new(limit, MAX_FRAGMENTS.min(limit * rules.parts as usize)));
    let merge = Merge { key, tolerance, parts, has_step, is_ordered, writer };
    Ordered::new(merge, rules, sources, Needs::default(), options)
}

impl Merge {
    /// Adds each source's first key within the tolerance, and leaves its later ones.
    fn pull(&mut self, due: &mut Due<'_>, cx: &mut Context<'_, '_>) {
        let mut others = due.sources.all.iter().filter(|source| source.has_parts()).count();
        let (first_keys, mut from) = (&mut self.writer.counts, 0);
        for key in 1.. {
            for &id in &due.parts[from..] {
                let first = &mut first_keys[cx.store[id].source()];
                if *first == 0 {
                    (*first, others) = (key, others - 1);
                }
                cx.store[id].is_left = *first < key;
            }
            if others == 0
                || due.next(&cx.store).is_none_or(|next| next > due.position + self.tolerance)
            {
                break;
            }
            from = due.parts.len();
            due.pull(&mut cx.store);
        }
        first_keys[..due.sources.all.len()].fill(0);
    }

    /// Puts each source's fragments in order, and counts those that it has too many or too few.
    fn arrange(&self, list: &mut Vec<Fragments<'_>>, due: &Due<'_>, cx: &mut Context<'_, '_>) {
        let (mut source, mut count, mut sources) = (None, 0, 0);
        list.retain(|own| {
            if source.replace(own.source) != Some(own.source) {
                (count, sources) = (0, sources + 1);
            }
            count += 1;
            count <= self.parts
        });
        let extra = due.parts.iter().filter(|&&id| !cx.store[id].is_left).count() - list.len();
        if extra > 0 {
            cx.output.discard("extra_parts", extra as u64);
        }
        let missing = sources * u64::from(self.parts) - list.len() as u64;
        if missing > 0 && self.parts != ANY_PARTS && due.gap.is_some() {
            cx.output.count("missing_parts", missing);
        }
        if !self.is_ordered {
            list.sort_unstable_by_key(|own| (own.rank.0, own.rest));
        }
    }

    #[inline(always)]
    fn write(&mut self, list: &mut [Fragments<'_>], due: &mut Due<'_>, cx: &mut Context<'_, '_>) {
        let lacks_a_source = self.writer.describe(
            list,
            (due.sources, due.gap.is_some().into()),
            |_, place| place as u32,
            &cx.store,
        );
        if lacks_a_source && due.gap.is_some() {
            cx.output.count("incomplete", 1);
        }
        // Without a step, the gaps that an earlier stage found are all that is known.
        let found = self.writer.meta.missing_before;
        Gap::mark(due.gap, &mut self.writer.meta);
        if !self.has_step {
            self.writer.meta.missing_before = found;
        }
        let key = self.key.wrap.key(due.position) as u64;
        self.writer.write::<false>(list, [key].into_iter(), <[u8]>::len, cx);
    }
}

impl Keyed for Merge {
    const GROUP: Group = Group::Event;

    #[inline(always)]
    fn claim(&mut self, record: &Record<'_>, _: usize, output: &mut Output<'_>) -> Option<Claim> {
        self.key.claim(record, output)
    }

    #[inline(always)]
    fn lacks<'s>(&mut self, parts: impl Iterator<Item = &'s Part>, sources: &Sources) -> u32 {
        if self.parts == ANY_PARTS {
            u32::MAX
        } else {
            self.writer.lacks(parts, sources, self.parts)
        }
    }

    #[inline(always)]
    fn emit(&mut self, due: &mut Due<'_>, cx: &mut Context<'_, '_>) {
        if self.tolerance > 0 {
            self.pull(due, cx);
        }
        due.sources.rank();
        let mut list = self.writer.list();
        for (&id, arrival) in due.parts.iter().zip(0..) {
            if !cx.store[id].is_left && list.len() < MAX_FRAGMENTS {
                let source = cx.store[id].source();
                let rank = (due.sources.all[source].rank, arrival);
                list.push(Fragments { id, source: source as u16, rank, rest: cx.store.data(id) });
            }
        }
        list.sort_unstable_by_key(|own| own.rank);
        if self.parts > 1
            || list.len() < due.parts.len()
            || list.windows(2).any(|two| two[0].source == two[1].source)
        {
            self.arrange(&mut list, due, cx);
        }
        self.write(&mut list, due, cx);
        self.writer.give_back(list);
    }

    fn finish(&mut self, output: &mut Output<'_>) {
        self.writer.finish(output);
    }
}
