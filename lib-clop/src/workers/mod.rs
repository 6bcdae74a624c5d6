//! Threads that share the buffers of one ring.
//!
//! No thread hands buffers out and none collects results, since each hand-over would cost a wake-up
//! and move the data to another core. A worker waits on the ring itself, reads the buffer where the
//! card wrote it, and delivers its result from where it wrote that.

mod inbox;
mod turns;

use std::collections::VecDeque;
use std::{fmt, panic, thread};

use self::inbox::{Inbox, Stop};
use self::turns::Turns;
use crate::stamp::ANSWERED;
use crate::{Error, Ring};

/// Threads that take buffers from one ring, and each write into an output of their own.
///
/// There is one worker for each output, and the caller's thread is the first. An output is any
/// value: room for a result, a running sum, a decoder, a CUDA stream. A worker has one buffer at a
/// time, so when the workers fall behind, the ring fills and nothing else grows.
///
/// ```no_run
/// # let mut ring = clop::Device::open_default()?.register(clop::ClopConfig::default())?;
/// let mut outputs = vec![Vec::new(); 4];
/// clop::Workers::new(&mut outputs).map(
///     &mut ring,
///     |buffer, inverted| {
///         inverted.clear();
///         inverted.extend(buffer.data().iter().map(|byte| !byte));
///         Ok::<_, clop::Error>(())
///     },
///     |inverted| Ok(std::io::Write::write_all(&mut std::io::stdout(), inverted)?),
/// )?;
/// # Ok::<(), clop::Error>(())
/// ```
///
/// Each method returns when the stream has ended. An error of the ring or of a closure ends all
/// workers and is returned, and a panic is passed on in the same way.
#[must_use]
pub struct Workers<'a, T> {
    outputs: &'a mut [T],
    stop: Stop<'a>,
    finish: Stop<'a>,
}

impl<'a, T: Send> Workers<'a, T> {
    /// One worker for each of `outputs`.
    pub fn new(outputs: &'a mut [T]) -> Self {
        Self { outputs, stop: &|| false, finish: &|| false }
    }

    /// [Finishes](Ring::finish) the ring once `finish` says so, and works on to the end of its
    /// stream. It is asked before each buffer, and every 50 ms while there is none.
    pub fn finish_when(self, finish: &'a (dyn Fn() -> bool + Sync)) -> Self {
        Self { finish, ..self }
    }

    /// Takes no more buffers once `stop` says so. It is asked before each buffer, and every 50 ms
    /// while there is none. The buffers already taken are finished, and the rest stay in the ring.
    pub fn stop_when(self, stop: &'a (dyn Fn() -> bool + Sync)) -> Self {
        Self { stop, ..self }
    }

    /// Runs `work` on each buffer, and then `deliver` on the output that it wrote.
    ///
    /// `deliver` runs on the worker's thread, for one output at a time, in the order in which the
    /// ring gave the buffers. After a failure, every earlier buffer has been delivered, and no
    /// later one.
    pub fn map<B, E: From<Error> + Send>(
        self,
        ring: &mut Ring<B>,
        work: impl Fn(B, &mut T) -> Result<(), E> + Sync,
        deliver: impl FnMut(&mut T) -> Result<(), E> + Send,
    ) -> Result<(), E> {
        self.map_pipelined(ring, 1, work, |_| Ok(()), deliver)
    }

    /// Like [`map`](Self::map), for work that runs elsewhere, as on a GPU.
    ///
    /// Each worker has `depth` of the outputs. While one is free and a buffer is ready, it calls
    /// `start`, which should not wait. Otherwise it calls `finish` on its oldest, which should, and
    /// delivers that. Unless there is a panic, each `start` that succeeds gets its `finish`.
    pub fn map_pipelined<B, E: From<Error> + Send>(
        self,
        ring: &mut Ring<B>,
        depth: usize,
        start: impl Fn(B, &mut T) -> Result<(), E> + Sync,
        finish: impl Fn(&mut T) -> Result<(), E> + Sync,
        deliver: impl FnMut(&mut T) -> Result<(), E> + Send,
    ) -> Result<(), E> {
        let (inbox, turns) = (Inbox::new(ring, self.stop, self.finish), Turns::new(deliver));
        let on_panic = || turns.abandon();
        run_each(self.outputs, depth, &inbox, on_panic, |outputs| {
            // Each started buffer's number and time, its output's index, and how its start went.
            let mut started = VecDeque::with_capacity(outputs.len());
            let mut free = 0;
            loop {
                // A worker with results to deliver must not wait for traffic.
                let next = match started.len() {
                    0 => inbox.wait(),
                    count if count < outputs.len() => inbox.poll(),
                    _ => None,
                };
                if let Some((number, buffer)) = next {
                    let closed_at = ANSWERED.get();
                    let outcome =
                        buffer.map_err(E::from).and_then(|b| start(b, &mut outputs[free]));
                    started.push_back((
                        number,
                        closed_at,
                        free,
                        outcome.inspect_err(|_| inbox.close()),
                    ));
                    free = (free + 1) % outputs.len();
                } else if let Some((number, closed_at, index, outcome)) = started.pop_front() {
                    ANSWERED.set(closed_at);
                    let output = &mut outputs[index];
                    let outcome = outcome.and_then(|()| finish(output));
                    if !turns.take(number, |deliver| outcome.and_then(|()| deliver(output))) {
                        inbox.close();
                    }
                } else {
                    return;
                }
            }
        })?;
        turns.into_outcome()
    }

    /// Has each worker `fold` its buffers into its output. At the end, `join` adds every other
    /// output to the first, which is returned.
    ///
    /// Which worker gets a buffer is a matter of chance. After a failure nothing is joined, and the
    /// outputs hold what had been folded.
    pub fn map_reduce<B, E: From<Error> + Send>(
        self,
        ring: &mut Ring<B>,
        fold: impl Fn(B, &mut T) -> Result<(), E> + Sync,
        mut join: impl FnMut(&mut T, &T),
    ) -> Result<&'a mut T, E> {
        let inbox = Inbox::new(ring, self.stop, self.finish);
        let work = |outputs: &mut [T]| {
            while let Some((number, buffer)) = inbox.wait() {
                if let Err(error) = buffer.map_err(E::from).and_then(|b| fold(b, &mut outputs[0])) {
                    inbox.close();
                    return Some((number, error));
                }
            }
            None
        };
        let failures = run_each(self.outputs, 1, &inbox, || (), work)?;
        if let Some((_, earliest)) = failures.into_iter().flatten().min_by_key(|(at, _)| *at) {
            return Err(earliest);
        }
        let (total, others) = self.outputs.split_at_mut(1);
        others.iter().for_each(|other| join(&mut total[0], other));
        Ok(&mut total[0])
    }
}

/// Runs `work` on a thread for each `depth` of the outputs, of which the first is the caller's.
fn run_each<T: Send, B, R: Send>(
    outputs: &mut [T],
    depth: usize,
    inbox: &Inbox<'_, B>,
    on_panic: impl Fn() + Sync,
    work: impl Fn(&mut [T]) -> R + Sync,
) -> Result<Vec<R>, Error> {
    let count = outputs.len();
    if count == 0 || !count.is_multiple_of(depth) {
        return Err(Error::Refused(format!(
            "workers cannot share {count} outputs, {depth} to each\n\
             help: give at least one worker's, and the same number for every worker"
        )));
    }
    let work = &|outputs: &mut [T]| {
        panic::catch_unwind(panic::AssertUnwindSafe(|| work(outputs))).inspect_err(|_| {
            inbox.close();
            on_panic();
        })
    };
    let (own, others) = outputs.split_at_mut(depth);
    let outcomes = thread::scope(|scope| {
        let spawn = |outputs| {
            let builder = thread::Builder::new().name("clop-worker".into());
            builder.spawn_scoped(scope, move || work(outputs)).inspect_err(|_| inbox.close())
        };
        let others = others.chunks_mut(depth).map(spawn).collect::<Result<Vec<_>, _>>()?;
        let joined = others.into_iter().map(|other| other.join().flatten());
        Ok::<_, Error>([work(own)].into_iter().chain(joined).collect::<thread::Result<_>>())
    })?;
    Ok(outcomes.unwrap_or_else(|payload| panic::resume_unwind(payload)))
}

impl<T> fmt::Debug for Workers<'_, T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Workers").field(&self.outputs.len()).finish()
    }
}
