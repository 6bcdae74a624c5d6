//! Handles. Each is a table key cast to a pointer, so a stale one is detected, not dereferenced.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::marker::PhantomData;
use std::ptr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use clop::Device;
use clop::binding::lock;
use clop_ffi::status::{CLOP_ERROR_HANDLE, Failure, Result, Success, guard};

/// Shared by all tables, so that a handle of one kind is unknown to the others.
static NEXT: AtomicUsize = AtomicUsize::new(1);

/// A connection to a card.
pub struct clop_device;

pub(crate) static DEVICES: Table<clop_device, Arc<Device>> =
    Table::new("clop_open gave, and clop_close has not had");

/// The objects behind handles of type `*mut H`.
pub(crate) struct Table<H, T> {
    objects: Mutex<BTreeMap<usize, T>>,
    origin: &'static str,
    handle: PhantomData<H>,
}

impl<H, T: Clone> Table<H, T> {
    /// `origin` is that of [`unknown`].
    pub(crate) const fn new(origin: &'static str) -> Self {
        Self { objects: Mutex::new(BTreeMap::new()), origin, handle: PhantomData }
    }

    pub(crate) fn insert(&self, object: T) -> *mut H {
        let number = NEXT.fetch_add(1, Ordering::Relaxed);
        lock(&self.objects).insert(number, object);
        ptr::without_provenance_mut(number)
    }

    pub(crate) fn get(&self, handle: *mut H) -> Result<T> {
        lock(&self.objects).get(&handle.addr()).cloned().ok_or_else(|| self.unknown(handle))
    }

    pub(crate) fn remove(&self, handle: *mut H) -> Result<T> {
        lock(&self.objects).remove(&handle.addr()).ok_or_else(|| self.unknown(handle))
    }

    pub(crate) fn unknown(&self, handle: *mut H) -> Failure {
        unknown(handle, self.origin)
    }
}

impl<H, T> Table<H, Arc<Mutex<T>>> {
    /// Runs one call, with the object to itself.
    pub(crate) fn with<R: Success>(
        &self,
        handle: *mut H,
        call: impl FnOnce(&mut T) -> Result<R>,
    ) -> c_int {
        guard(|| call(&mut lock(&*self.get(handle)?)))
    }
}

/// `origin` completes "pass one that ...".
pub(crate) fn unknown<H>(handle: *mut H, origin: &str) -> Failure {
    let state = if handle.is_null() { "null" } else { "stale, or of another kind" };
    Failure::new(CLOP_ERROR_HANDLE, format!("the handle is {state}: pass one that {origin}"))
}
