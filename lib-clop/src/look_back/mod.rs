//! The raw data around a trigger: held slices, and the requests that wait for them.

mod answer;
mod history;

use std::borrow::Borrow;
use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::ops::Range;

pub use self::answer::{Answer, Coverage};
use self::history::{History, Place, Position};
use crate::{Buffer, Error, Meter, Ring, Slice};

/// A look-back holds one in so many of its ring's buffers. While half of a ring waits to be taken,
/// the rest fills to the brim, and that rest is what rides out a stall.
const SHARE: usize = 4;
const MOST_WAITING: usize = 1 << 16;

#[derive(Debug)]
struct Request {
    start: u64,
    length: u64,
    tag: u64,
    window: Range<Position>,
}

/// Holds the latest slices of one `hits` stage, and answers with all hits in a window of time.
///
/// It keeps a quarter of the ring's buffers, so register more of them to look further back.
///
/// ```no_run
/// # fn trigger(_: clop::Slice<'_>) -> Vec<u64> { vec![] }
/// # fn save(_: clop::Answer) {}
/// let mut ring = clop::Device::open_default()?.register(clop::ClopConfig::default())?;
/// let mut look_back = clop::LookBack::new(&ring)?;
/// while let Some(buffer) = ring.wait()? {
///     look_back.push(buffer)?;
///     while let Some(slice) = look_back.next_slice()? {
///         for time in trigger(slice) {
///             look_back.request(time.wrapping_sub(1000), 2000, time);
///         }
///     }
///     look_back.answers().for_each(save);
/// }
/// look_back.end();
/// look_back.answers().for_each(save);
/// # Ok::<(), clop::Error>(())
/// ```
#[derive(Debug)]
pub struct LookBack<B = Buffer> {
    depth: u64,
    /// With their sequence numbers.
    buffers: VecDeque<(u64, B)>,
    /// How many records of the last one have been read.
    read: usize,
    history: History,
    /// By the ends of their windows, and then by their numbers.
    waiting: BTreeMap<(Position, u64), Request>,
    requests: u64,
    answers: VecDeque<Answer>,
}

impl<B> LookBack<B> {
    /// For a ring of one CLOP, with four buffers or more.
    pub fn new(ring: &Ring) -> Result<Self, Error> {
        Self::sized_by(&ring.meter())
    }

    pub(crate) fn sized_by(meter: &Meter) -> Result<Self, Error> {
        let [clop] = &meter.0[..] else {
            return Err(refused(
                "a look-back takes the slices of one stage, and this ring has several poll threads",
                "register the channels of one stage",
            ));
        };
        if clop.geometry().buffers < SHARE {
            return Err(refused(
                "a look-back would block so short a ring",
                "give it 4 buffers or more",
            ));
        }
        Ok(Self {
            depth: (clop.geometry().buffers / SHARE) as u64,
            buffers: VecDeque::new(),
            read: 0,
            history: History::default(),
            waiting: BTreeMap::new(),
            requests: 0,
            answers: VecDeque::new(),
        })
    }

    /// Takes the answers that are ready.
    pub fn answers(&mut self) -> impl Iterator<Item = Answer> {
        std::iter::from_fn(|| self.answers.pop_front())
    }
}

impl<B: Borrow<Buffer>> LookBack<B> {
    /// Takes the ring's next buffer, and releases the oldest. Give it every one.
    pub fn push(&mut self, buffer: B) -> Result<(), Error> {
        let sequence = buffer.borrow().event().sequence;
        if self.buffers.back().is_some_and(|&(last, _)| sequence <= last) {
            return Err(refused(
                "the look-back has had this buffer, or a later one",
                "give it the buffers of one ring, in order",
            ));
        }
        self.read_rest();
        let oldest = (sequence + 1).saturating_sub(self.depth);
        self.history.forget_before(oldest);
        while self.buffers.pop_front_if(|(own, _)| *own < oldest).is_some() {}
        self.buffers.push_back((sequence, buffer));
        self.read = 0;
        Ok(())
    }

    /// Reads the next slice of that buffer. Requests are then in the time of this slice's run, and
    /// those that it completes are answered. A stray is given, but is in no answer.
    pub fn next_slice(&mut self) -> Result<Option<Slice<'_>>, Error> {
        let place = (self.buffers.back().map_or(0, |&(last, _)| last), self.read);
        let Some(record) = self.record_at(place) else { return Ok(None) };
        let trailer = Slice::parse(record).map(|slice| *slice.trailer);
        self.read += 1;
        let trailer = trailer.ok_or_else(|| {
            refused("the record is not a slice", "give the card `--stage hits:...`")
        })?;
        if trailer.is_stray == 0 {
            let mut early = BTreeMap::new();
            if !self.history.has_begun() {
                early = mem::take(&mut self.waiting);
            } else if !self.history.goes_on_with(&trailer) {
                self.end_run();
            }
            self.history.add(place, &trailer);
            // Only a slice tells where the time wraps.
            early.into_values().for_each(|own| self.request(own.start, own.length, own.tag));
            self.answer_up_to(self.history.horizon());
        }
        Ok(Some(self.slice_at(place)))
    }

    /// Asks for the hits from `start` on, for `length`. Each request gets one of the
    /// [answers](Self::answers), with its `tag`, as soon as the whole window has come.
    ///
    /// `start` may have wrapped below zero. If 65,536 requests wait, the furthest gives up.
    pub fn request(&mut self, start: u64, length: u64, tag: u64) {
        let window = self.history.window(start, length);
        self.waiting.insert((window.end, self.requests), Request { start, length, tag, window });
        self.requests += 1;
        self.answer_up_to(self.history.horizon());
        if self.waiting.len() > MOST_WAITING
            && let Some((_, furthest)) = self.waiting.pop_last()
        {
            self.answer(furthest);
        }
    }

    /// What it has of that window now. The answer's tag is 0.
    pub fn get(&self, start: u64, length: u64) -> Answer {
        self.history.answer(self.history.window(start, length), 0, |place| self.slice_at(place))
    }

    /// Says that the stream has ended. It answers all that waits, and releases its buffers.
    pub fn end(&mut self) {
        self.read_rest();
        self.end_run();
        self.buffers.clear();
    }

    fn read_rest(&mut self) {
        while !matches!(self.next_slice(), Ok(None)) {}
    }

    fn end_run(&mut self) {
        self.answer_up_to(Position::MAX);
        self.history = History::default();
    }

    fn answer_up_to(&mut self, horizon: Position) {
        while let Some(first) = self.waiting.first_entry().filter(|own| own.key().0 <= horizon) {
            let request = first.remove();
            self.answer(request);
        }
    }

    fn answer(&mut self, Request { window, tag, .. }: Request) {
        let answer = self.history.answer(window, tag, |place| self.slice_at(place));
        self.answers.push_back(answer);
    }

    fn record_at(&self, (sequence, row): Place) -> Option<&[u8]> {
        let at = self.buffers.binary_search_by_key(&sequence, |&(own, _)| own).ok()?;
        let buffer: &Buffer = self.buffers[at].1.borrow();
        let row = buffer.side_table().get(row)?;
        Some(&buffer.data()[row.offset()..][..row.length()])
    }

    fn slice_at(&self, place: Place) -> Slice<'_> {
        self.record_at(place).and_then(Slice::parse).expect("the history has only held slices")
    }
}

fn refused(cause: &str, remedy: &str) -> Error {
    Error::Refused(format!("{cause}\nhelp: {remedy}"))
}
