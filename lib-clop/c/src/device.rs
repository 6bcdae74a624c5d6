//! The connection to a card.

use std::cell::RefCell;
use std::ffi::{CString, OsStr, c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use clop::Device;

use crate::handle::Table;
use crate::pointer;
use crate::status::{CLOP_OK, guard};

/// A connection to a card.
pub struct clop_device;

pub(crate) static DEVICES: Table<clop_device, Arc<Device>> =
    Table::new("clop_open gave, and clop_close has not had");

thread_local! {
    static LEDGER: RefCell<CString> = RefCell::default();
}

/// Opens the device at `path`. Null is $NANET_DEVICE, else this user's card, else root's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clop_open(path: *const c_char, device: *mut *mut clop_device) -> c_int {
    guard(|| {
        // SAFETY: the crate's rule.
        let (path, device) = unsafe { (pointer::text(path), pointer::output(device, "device")?) };
        let path = path.map(|path| OsStr::from_bytes(path.to_bytes()));
        let opened = path.map_or_else(Device::open_default, Device::open)?;
        device.write(DEVICES.insert(Arc::new(opened)));
        Ok(CLOP_OK)
    })
}

/// Gives the handle up. What was made from it keeps working, until given up in turn.
#[unsafe(no_mangle)]
pub extern "C" fn clop_close(device: *mut clop_device) -> c_int {
    guard(|| DEVICES.remove(device).map(|_| CLOP_OK))
}

/// Returns how many channels the card has. They are numbered from 0.
#[unsafe(no_mangle)]
pub extern "C" fn clop_channels(device: *mut clop_device) -> c_int {
    guard(|| Ok(DEVICES.get(device)?.channels().into()))
}

/// Tells a replaying card that this application has registered all its CLOPs.
/// The first wait, or clop_fd, does the same.
#[unsafe(no_mangle)]
pub extern "C" fn clop_start(device: *mut clop_device) -> c_int {
    guard(|| Ok(DEVICES.get(device)?.start().map(|()| CLOP_OK)?))
}

/// The card's ledger, as `nanet-emu stats --json` prints it. Valid until this thread asks again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clop_stats_json(
    device: *mut clop_device,
    json: *mut *const c_char,
) -> c_int {
    guard(|| {
        // SAFETY: the crate's rule.
        let json = unsafe { pointer::output(json, "json")? };
        let text = CString::new(DEVICES.get(device)?.stats_json()?);
        LEDGER.set(text.map_err(|cause| clop::Error::Io(cause.into()))?);
        json.write(LEDGER.with_borrow(|text| text.as_ptr()));
        Ok(CLOP_OK)
    })
}

/// The clock of a live card: CLOCK_MONOTONIC.
#[unsafe(no_mangle)]
pub extern "C" fn clop_now() -> u64 {
    clop::now()
}
