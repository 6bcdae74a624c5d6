//! The signals that stop a command in good order.

use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use libc::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};

use crate::error::{Context, Result};
use crate::syscall::is_ignored;

/// A flag that SIGINT and SIGTERM set, and SIGHUP unless that is ignored, as under `nohup`.
pub fn stop_flag() -> Result<Arc<AtomicBool>> {
    flag_set_by(if is_ignored(SIGHUP) { &[SIGINT, SIGTERM] } else { &[SIGINT, SIGTERM, SIGHUP] })
}

pub fn flag_set_by(signals: &[c_int]) -> Result<Arc<AtomicBool>> {
    let flag = Arc::new(AtomicBool::new(false));
    for &signal in signals {
        signal_hook::flag::register(signal, Arc::clone(&flag)).cannot("catch signals")?;
    }
    Ok(flag)
}

/// Makes growing a file or shared memory beyond `ulimit -f` an error, and not death.
pub fn survive_size_limit() {
    let _ = flag_set_by(&[SIGXFSZ]);
}
