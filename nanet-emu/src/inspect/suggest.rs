//! The stages to try on a format, and the reasons to doubt them.
//!
//! A counter that starts again just when another field moves is a place within a frame, and that
//! field is the frame's key. Without such a pair, the datagrams are merely put in order.

use std::cmp::Reverse;

use nanet_engine::field::Field;
use rustc_hash::FxHashSet;
use serde::Serialize;

use super::header::{Header, Role, field, place};
use super::motion::Motion;
use super::sample::{Datagram, Format, HEAD, Pair, is_share};
use crate::stage::Catalog;

/// Fewer pairs of datagrams than this can show a pattern by chance.
const FEW_PAIRS: usize = 16;

#[derive(Default, Serialize)]
pub struct Suggestion {
    #[serde(rename = "suggestion")]
    pub stages: Vec<String>,
    /// How many of the sample's datagrams its `filter` leaves out.
    pub left_out: usize,
    pub doubts: Vec<String>,
}

/// `others` are the sample's datagrams of other formats.
pub fn suggest(header: &Header<'_>, others: &[&Datagram]) -> Suggestion {
    let mut adviser = Adviser { header, format: header.format, advice: Suggestion::default() };
    let places = adviser.numbers().filter(|own| own.counts() && own.moves_in(50));
    let frames = places.filter_map(|place| Some((place, adviser.key_of(&place)?)));
    let stage = match frames.min_by_key(|(place, _)| (Reverse(place.moves), place.step)) {
        Some((place, key)) => Some(adviser.frames(&place, &key)),
        None => adviser.sequence(),
    };
    if header.format.pairs.len() < FEW_PAIRS {
        adviser.doubt("there are too few datagrams from one sender: look at more");
    }
    let Some(stage) = stage else { return adviser.advice };
    // A step or a frame may be beyond a stage's limits.
    match Catalog::default().chain([0].into_iter().collect(), &[&stage]) {
        Ok(_) => {
            adviser.filter(others);
            adviser.advice.stages.push(stage);
        }
        Err(refusal) => adviser.doubt(format!("the card would refuse {refusal}")),
    }
    adviser.advice
}

struct Adviser<'a> {
    header: &'a Header<'a>,
    format: &'a Format<'a>,
    advice: Suggestion,
}

impl<'a> Adviser<'a> {
    fn doubt(&mut self, why: impl Into<String>) {
        self.advice.doubts.push(why.into());
    }

    fn with_role(&self, role: Role) -> impl Iterator<Item = Motion> + use<'a> {
        self.header.findings.iter().filter(move |own| own.role == role).map(|own| own.motion)
    }

    fn numbers(&self) -> impl Iterator<Item = Motion> + use<'a> {
        self.header.findings.iter().map(|own| own.motion).filter(|own| own.moves > 0)
    }

    fn falls(&self, place: Motion) -> impl Iterator<Item = &'a Pair<'a>> + Clone + use<'a> {
        self.format.pairs.iter().filter(move |&&pair| place.restarts(pair))
    }

    /// The field that moves when `place` starts again, and only then.
    fn key_of(&self, place: &Motion) -> Option<Motion> {
        let falls = self.falls(*place).count();
        let keys = self.numbers().filter(|key| {
            let moves =
                |[before, after]: &&Pair<'_>| before.read(key.field) != after.read(key.field);
            // After a frame of one datagram, the place stands still.
            let starts =
                |[before, after]: &&Pair<'_>| after.read(place.field) <= before.read(place.field);
            let moves_at_starts = || self.format.pairs.iter().filter(moves).filter(starts).count();
            3 * key.moves <= 2 * place.moves
                && is_share(self.falls(*place).filter(moves).count(), 80, falls)
                && is_share(moves_at_starts(), 80, key.moves)
        });
        keys.min_by_key(|key| (Reverse(key.counts()), key.step))
    }

    /// A key's expression, and its step or else 0. One that counts within another, as frames do
    /// within a second, is joined with it.
    fn key(&mut self, key: &Motion) -> (String, u64) {
        let Motion { field, lowest, highest, returns, .. } = *key;
        if !key.counts() {
            return (field.to_string(), 0);
        }
        if !is_share(key.steps + returns, 90, key.moves) {
            self.doubt(format!(
                "{field} often skips or goes back: that is loss or disorder, or it is no counter"
            ));
        }
        if returns == 0 {
            return (field.to_string(), key.step);
        }
        let Some(upper) = self.key_of(key).filter(|upper| upper.counts() && upper.step == 1) else {
            self.doubt(format!("{field} goes back from {highest} to {lowest}: unless those are new runs, give `wrap`"));
            return (field.to_string(), key.step);
        };
        if upper.field.bits == 8 {
            self.doubt(format!("{} may be the low byte of a wider field", upper.field));
        }
        if returns == 1 {
            self.doubt(format!(
                "{field} started again only once: check that {highest} is its last value"
            ));
        }
        (format!("{}*{}+{}", upper.field, key.period(), index(key)), 1)
    }

    fn frames(&mut self, place: &Motion, key: &Motion) -> String {
        let format = self.format;
        let (expression, step) = self.key(key);
        let step = if step == 1 { String::new() } else { format!(",step={step}") };
        let lasts = self.falls(*place).map(|[last, _]| (last.flow, last.read(place.field)));
        let (flows, frames) = (format.distinct(|own| own.flow), lasts.clone().count());
        let are_equal = lasts.collect::<FxHashSet<_>>().len() <= flows + frames / 4;
        if frames < 2 * flows {
            self.doubt("fewer than two frames end here: look at more");
        }

        // Senders fill one frame together if they have the same keys, and places of their own.
        let spot = |own: &Datagram| (own.read(key.field), own.read(place.field));
        let collide = format.flows_share(spot);
        let are_apart = collide || flows > 1 && !format.flows_share(|own| own.read(key.field));
        let each = if are_apart { ",each=source" } else { "" };

        let skip = format.bytes_before(place.step).filter(|_| place.lowest == 0);
        if let Some(skip) = skip.filter(|_| !are_equal || format.shortest < format.longest)
            && let Some(layout) = self.by_offset(place, key.field, skip)
        {
            return format!("assemble:key={expression}{step},{layout}{each}");
        }
        if !are_equal {
            return format!("merge:key={expression}{step},parts=any");
        }

        let (mut slot, mut slots, mut each) = (index(place), place.period(), each);
        let tells_apart = |id: &Motion| {
            id.period() <= flows as u64
                && !format.flows_share(|own| (own.read(id.field), spot(own)))
        };
        let ids = self.with_role(Role::Sender).filter(|id| collide && tells_apart(id));
        if let Some(id) = ids.min_by_key(|id| id.lowest) {
            slot = format!("{}*{slots}+{slot}", index(&id));
            (slots, each) = (slots.saturating_mul(id.period()), "");
        } else if are_apart {
            self.doubt("no field gives each sender a part of one frame, so each makes its own");
        }
        let skip = skip.unwrap_or_else(|| self.header_length([place, key]));
        let size = format.longest - skip;
        let take = if format.shortest < format.longest {
            format!(",take=length-{skip}")
        } else {
            String::new()
        };
        format!(
            "assemble:key={expression}{step},slot={slot},slots={slots},skip={skip},size={size}{take}{each}"
        )
    }

    /// The options for frames in which `at` counts bytes, if their length can be told.
    fn by_offset(&mut self, at: &Motion, key: Field, skip: usize) -> Option<String> {
        // Within a frame, the next offset gives a datagram's payload, or more after a loss.
        let payloads: Vec<_> = (self.format.pairs.iter())
            .filter(|[before, after]| before.read(key) == after.read(key))
            .filter_map(|&[before, after]| {
                Some((before, after.read(at.field).checked_sub(before.read(at.field))?))
            })
            .filter(|&(own, payload)| (1..=own.length as u64).contains(&payload))
            .collect();
        let rest = |own: &Datagram| (own.length - skip) as u64;
        let is_fixed = payloads.iter().all(|&(own, payload)| payload >= rest(own));
        let length = if is_fixed { None } else { Some(self.field_equal_to(&payloads, 100)?) };
        let payload = |own: &Datagram| length.map_or(rest(own), |length| own.read(length));

        let end = |&[last, _]: &Pair<'a>| (last, last.read(at.field).saturating_add(payload(last)));
        let ends: Vec<_> = self.falls(*at).map(end).collect();
        let longest = ends.iter().map(|own| own.1).max()?;
        let of_longest = ends.iter().filter(|own| own.1 == longest).count();
        let bytes = match self.field_equal_to(&ends, 80) {
            Some(bytes) if longest > 512 << 10 => {
                format!("{bytes},max={}", longest.saturating_mul(2))
            }
            Some(bytes) => bytes.to_string(),
            None if is_share(of_longest, 80, ends.len()) => longest.to_string(),
            None => return None,
        };
        let skip = length.map_or(skip.to_string(), |length| format!("length-{length}"));
        Some(format!("at={},bytes={bytes},skip={skip}", at.field))
    }

    /// A field that has the wanted value in `percent` of these datagrams.
    fn field_equal_to(&self, wanted: &[(&Datagram, u64)], percent: usize) -> Option<Field> {
        let room = self.format.shortest.min(HEAD);
        let places = [4, 2]
            .into_iter()
            .flat_map(|size| (size..=room).step_by(size).map(move |end| end - size..end));
        places.flat_map(|own| [field(&own, true), field(&own, false)]).find(|&field| {
            let equal = wanted.iter().filter(|(own, value)| own.read(field) == *value);
            is_share(equal.count(), percent, wanted.len())
        })
    }

    /// The header ends after its fields and before any noise: where that leaves a round number of
    /// bytes, or only noise. If neither holds, it is kept, which loses nothing.
    fn header_length(&mut self, fields: [&Motion; 2]) -> usize {
        let least = fields.iter().map(|own| place(own.field).end).max().unwrap_or(0);
        let noise: Vec<_> = self.header.noise().skip(least).collect();
        let quiet = noise.iter().take_while(|&&is_noise| !is_noise).count();
        let is_plain = noise.len() >= quiet + 8 && noise[quiet..].iter().all(|&own| own);
        let round = [256, 1000].map(|unit| self.format.longest % unit);
        let lengths = round.into_iter().chain(is_plain.then_some(least + quiet));
        let mut lengths = lengths.filter(|own| (least..=least + quiet).contains(own));
        lengths.find(|&own| own < self.format.longest && own <= self.format.shortest).unwrap_or_else(|| {
            self.doubt("the header's end does not show, so frames keep it: add its length to `skip`, and take it from `size`");
            0
        })
    }

    fn sequence(&mut self) -> Option<String> {
        let format = self.format;
        let counters = || self.with_role(Role::Counter).filter(|own| own.moves_in(90));
        let stream = counters().find_map(|at| Some((at.field, format.bytes_before(at.step)?)));
        let Some(counter) = counters().min_by_key(|own| (own.returns, own.step)) else {
            let clock = self
                .with_role(Role::Time)
                .min_by_key(|own| (own.returns + own.wraps, Reverse(own.moves)));
            self.doubt(
                "no field counts the datagrams: there is none, or they are far out of order",
            );
            return clock.map(|clock| format!("sort:key={}", clock.field));
        };
        let (field, (mut key, step)) = (counter.field, self.key(&counter));
        if step > 1 {
            key = format!("{key}/{step}");
        }
        if let Some((at, skip)) = stream {
            self.doubt(format!("{at} counts bytes: to cut them into frames of N, use assemble:at={at},skip={skip},bytes=N"));
        } else if counter.returns + counter.wraps == 0 && (step > 1 || counter.lowest <= 1) {
            self.doubt(format!(
                "{field} may count within a frame that does not end here: if so, look at several"
            ));
        }
        if format.flows_share(|own| &own.ends) {
            // The senders are paths that bring the same datagrams, and one may lag.
            let window = if field.bits == 8 { 64 } else { 4096 };
            return Some(format!("reorder:key={key},by=none,window={window}"));
        }
        if format.flows_share(|own| own.read(field)) {
            self.doubt(format!("the senders count alike: if they send parts of one event, use merge:key={key},step=1"));
        }
        Some(format!("reorder:key={key}"))
    }

    /// The one test that passes the format, and leaves out the most of `others`.
    fn filter(&mut self, others: &[&Datagram]) {
        let constants = self.with_role(Role::Constant).filter(|own| own.lowest != 0);
        let constants = constants.map(|Motion { field, lowest, .. }| {
            let fails = others.iter().filter(|own| field.read(&own.ends[..]) != Some(lowest));
            // Without the guard, a datagram that is too short would be malformed.
            let needed = if field.from_end { field.offset } else { place(field).end };
            (fails.count(), format!("length>={needed}&&{field}=={lowest:#x}"))
        });
        let Format { shortest, longest, .. } = *self.format;
        let length = (shortest == longest).then(|| (others.len(), format!("length=={longest}")));
        let best = length.into_iter().chain(constants).min_by_key(|own| Reverse(own.0));
        let (left_out, test) = best.unwrap_or_default();
        if left_out > 0 {
            self.advice.stages.push(format!("filter:keep={test}"));
            self.advice.left_out = left_out;
        }
        if let count @ 1.. = others.len() - left_out {
            self.doubt(format!(
                "{count} datagrams of other formats get through: add a `filter`, or pick a port"
            ));
        }
    }
}

/// An expression that counts a field's values from 0, in steps of 1.
fn index(&Motion { field, lowest, step, .. }: &Motion) -> String {
    let from_zero = if lowest == 0 { field.to_string() } else { format!("({field}-{lowest})") };
    if step <= 1 { from_zero } else { format!("{from_zero}/{step}") }
}
