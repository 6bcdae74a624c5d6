//! What the application and the operator are told when the host has run out of something.

use std::io;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use clop::binding::lock;
use log::warn;
use nanet_sys::shortage;
use rustix::io::Errno;

use crate::error::Error;

/// A client that keeps trying must not fill the log.
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

/// Warns the operator of shortages. It holds the time of the latest warning.
#[derive(Default)]
pub struct ShortageLog(Mutex<Option<Instant>>);

impl ShortageLog {
    /// The application's error. If a shortage is the cause, the operator hears of it too.
    pub fn explain(&self, action: &str, cause: impl Into<io::Error>) -> Error {
        let cause = cause.into();
        let error = Error::new(format!("the card cannot {action}: {cause}"))
            .with_errno(cause.raw_os_error());
        match Errno::from_io_error(&cause).and_then(shortage::remedy) {
            Some(remedy) => self.log(error.help(remedy)),
            None => error,
        }
    }

    pub fn log(&self, error: Error) -> Error {
        let mut told = lock(&self.0);
        if told.is_none_or(|told| told.elapsed() >= WARNING_INTERVAL) {
            *told = Some(Instant::now());
            drop(told);
            warn!("a client was refused: {error}");
        }
        error
    }
}
