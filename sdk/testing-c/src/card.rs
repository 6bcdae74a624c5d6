//! A card, and the calls on it.

use std::collections::VecDeque;
use std::ffi::{CString, c_int};
use std::os::unix::ffi::OsStrExt;
use std::sync::Mutex;

use clop_ffi::status::{CLOP_ERROR_HANDLE, CLOP_ERROR_REFUSED, CLOP_ERROR_SYSTEM, Success};
use clop_ffi::{Failure, Result, guard};
use clop_testing::{Card, CardConfig, Datagram, Emitted};

/// A card in this process.
pub struct clop_card {
    pub(crate) card: Card,
    pub(crate) path: CString,
    /// Taken from the card, and not yet by the caller.
    pub(crate) transmitted: Mutex<VecDeque<Datagram>>,
    pub(crate) records: Mutex<VecDeque<Emitted>>,
}

impl clop_card {
    pub(crate) fn start(config: CardConfig) -> Result<Self> {
        let card = Card::start(config).map_err(failure)?;
        let path = CString::new(card.path().as_os_str().as_bytes()).unwrap_or_default();
        Ok(Self { card, path, transmitted: Mutex::default(), records: Mutex::default() })
    }

    pub(crate) fn count(&self, name: &str) -> Result<u64> {
        let ledger = self.card.ledger().map_err(failure)?;
        ledger.json().pointer(name).and_then(|value| value.as_u64()).ok_or_else(|| {
            let help = "clop_card_ledger_json shows those that it has";
            Failure::argument(format!("the ledger has no count `{name}`: {help}"))
        })
    }
}

/// Runs one call on a card.
pub(crate) fn with<T: Success>(
    card: Option<&clop_card>,
    call: impl FnOnce(&clop_card) -> Result<T>,
) -> c_int {
    let null = "the card is null: pass one that clop_card_start gave";
    guard(|| call(card.ok_or_else(|| Failure::new(CLOP_ERROR_HANDLE, null))?))
}

pub(crate) fn failure(error: clop_testing::Error) -> Failure {
    let code = if error.raw_os_error().is_some() { CLOP_ERROR_SYSTEM } else { CLOP_ERROR_REFUSED };
    Failure::new(code, error.to_string())
}
