//! Starts a poll thread, and lets other threads give it jobs.

use std::num::NonZeroU64;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use crossbeam_channel::{Receiver, Sender};
use nanet_engine::channels::ChannelSet;
use nanet_sys::cpu;
use nanet_sys::thread::{join, spawn};
use rustix::event::{EventfdFlags, eventfd};

use super::replay::Obstacle;
use super::sleeper::Sleeper;
use super::thread::PollThread;
use crate::error::{Context, Error, Result};

/// Work for a poll thread, which it does between two batches.
type Job = Box<dyn FnOnce(&mut PollThread) + Send>;

/// What a poll thread and its handle share.
struct Shared {
    /// Readable while a job is waiting. It counts them, as a semaphore.
    waiting: Arc<OwnedFd>,
    quit: AtomicBool,
    /// Set by the thread when its stream has ended.
    is_over: AtomicBool,
    /// Set by the thread while its replay has waited long for a buffer, or waits for an application.
    is_blocked: AtomicBool,
}

/// The handle of a poll thread. Dropping it ends the thread.
pub struct PollHandle {
    channels: ChannelSet,
    jobs: Sender<Job>,
    shared: Arc<Shared>,
    thread: Option<thread::JoinHandle<()>>,
}

impl PollHandle {
    pub fn spawn(state: PollThread) -> Result<Self> {
        let flags = EventfdFlags::CLOEXEC | EventfdFlags::SEMAPHORE | EventfdFlags::NONBLOCK;
        let waiting = Arc::new(eventfd(0, flags).cannot("make an eventfd")?);
        let [quit, is_over, is_blocked] = [false; 3].map(AtomicBool::new);
        let shared = Arc::new(Shared { waiting, quit, is_over, is_blocked });
        let (jobs, inbox) = crossbeam_channel::unbounded();
        let (channels, cpu) = (state.engine.channels(), state.cpu);

        let threads_own = Arc::clone(&shared);
        let thread = spawn("nanet-poll", move || run(state, &inbox, &threads_own))?;
        let handle = Self { channels, jobs, shared, thread: Some(thread) };
        handle.call(move |thread| {
            // The default lets every timeout fire 50 µs late.
            let _ = rustix::thread::set_current_timer_slack(NonZeroU64::new(1));
            if thread.is_pinned() { pin(cpu) } else { Ok(()) }
        })??;
        Ok(handle)
    }

    pub fn channels(&self) -> ChannelSet {
        self.channels
    }

    /// Whether the thread's stream has ended. Asking does not disturb the thread.
    pub fn is_over(&self) -> bool {
        self.shared.is_over.load(Ordering::Relaxed)
    }

    /// What blocks the thread's replay. If nothing does, asking does not disturb the thread.
    pub fn obstacles(&self) -> Vec<Obstacle> {
        if !self.shared.is_blocked.load(Ordering::Relaxed) {
            return Vec::new();
        }
        self.call(|thread| thread.obstacles()).unwrap_or_default()
    }

    pub fn has_died(&self) -> bool {
        self.thread.as_ref().is_none_or(thread::JoinHandle::is_finished)
    }

    /// Has the thread do `job`, and waits for the result.
    pub fn call<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut PollThread) -> T + Send + 'static,
    ) -> Result<T> {
        let (reply, result) = crossbeam_channel::bounded(1);
        self.post(Box::new(move |thread| drop(reply.send(job(thread)))));
        result.recv().map_err(|_| {
            Error::new("a poll thread has died").help("its panic message is above").transient()
        })
    }

    fn post(&self, job: Job) {
        // Sending fails only if the thread has died, which the caller learns from the dropped reply.
        let _ = self.jobs.send(job);
        let _ = rustix::io::write(&self.shared.waiting, &1_u64.to_ne_bytes());
    }
}

impl Drop for PollHandle {
    fn drop(&mut self) {
        self.shared.quit.store(true, Ordering::Relaxed);
        self.post(Box::new(|_| {}));
        // A panic there has been printed, and has failed every call since.
        let _ = self.thread.take().map(thread::JoinHandle::join);
    }
}

/// Fails if no poll thread could be pinned to `cpu`. Only trying tells: an isolated CPU is outside
/// the affinity that a process starts with, and can still be pinned to.
pub fn check_cpu(cpu: usize) -> Result<()> {
    thread::scope(|scope| {
        let trial = thread::Builder::new().spawn_scoped(scope, || pin(cpu));
        join(trial.cannot("start a poll thread")?)
    })
}

fn pin(cpu: usize) -> Result<()> {
    let pinned = cpu::pin(cpu).cannot(format!("pin a poll thread to CPU {cpu}"));
    pinned.map_err(|error| error.help("give --cpus some of those that `lscpu -e` lists"))
}

fn run(mut thread: PollThread, inbox: &Receiver<Job>, shared: &Shared) {
    let mut sleeper = Sleeper::new(Arc::clone(&shared.waiting));
    // Jobs that are done, and still counted in the eventfd. One can be done before it is announced.
    let mut counted = 0;
    while !shared.quit.load(Ordering::Relaxed) {
        thread.poll_once(&mut sleeper);
        if !inbox.is_empty()
            && let Ok(job) = inbox.try_recv()
        {
            job(&mut thread);
            counted += 1;
        }
        if counted > 0 && rustix::io::read(&shared.waiting, &mut [0; 8]).is_ok() {
            counted -= 1;
        }
        if thread.has_ended() {
            shared.is_over.store(true, Ordering::Relaxed);
        }
        if thread.is_blocked() != shared.is_blocked.load(Ordering::Relaxed) {
            shared.is_blocked.store(thread.is_blocked(), Ordering::Relaxed);
        }
    }
}
