//! `recv`: an ordinary client of `clop`.

mod arguments;
mod arrays;
mod capture;
mod file;
mod npy;
mod outputs;

use std::mem;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use clop::Poll;

pub use self::arguments::Arguments;
use self::capture::CaptureFile;
use self::outputs::Outputs;
use super::{print_error, stop_flag};
use crate::error::Result;

/// How soon a signal or silence is noticed.
const CHECK_INTERVAL: Duration = Duration::from_millis(20);
/// How long after a signal it waits for the end of the stream. Ctrl-C reaches the card too, whose
/// last records are then still to come.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(300);

pub fn main(arguments: &Arguments) -> Result<()> {
    let stop = stop_flag()?;
    let device = arguments.device.open()?;
    let capture = CaptureFile::claim(arguments, &device)?;
    let claims = arguments.claim_files()?;
    let mut ring = device.register(arguments.clop())?;
    let mut outputs = Outputs::create(arguments, &device, claims, capture)?;

    let (mut last_data, mut signalled, mut is_finished) = (None, None, false);
    loop {
        let polled = match ring.wait_for(CHECK_INTERVAL) {
            Ok(news) => news,
            Err(failure) => {
                // What came before it still has its summary, and its verdict.
                if let Err(error) = outputs.finish(&ring) {
                    print_error(&error);
                }
                return Err(failure.into());
            }
        };
        let is_idle = matches!(polled, Poll::Pending)
            && last_data
                .zip(arguments.idle_exit)
                .is_some_and(|(at, idle): (Instant, _)| at.elapsed() >= idle);
        match polled {
            Poll::Ready(buffer) => {
                outputs.write(&buffer)?;
                last_data = Some(Instant::now());
            }
            Poll::Pending => outputs.flush()?,
            Poll::End => return outputs.finish(&ring),
        }
        let is_stopped = stop.load(Ordering::Relaxed)
            && signalled.get_or_insert_with(Instant::now).elapsed() > DRAIN_TIMEOUT;
        if (is_idle || is_stopped) && !mem::replace(&mut is_finished, true) {
            // If the card has gone, the wait says so, after the buffers that had closed.
            let _ = ring.finish();
        }
    }
}
