//! A network namespace with no name and no route out.

use std::marker::PhantomData;

use anyhow::{Context, Result};
pub use nanet_sys::namespace::Namespace;

/// Proof that this thread sees none of the host's interfaces. It cannot leave the thread.
pub struct Isolated(PhantomData<*const ()>);

/// Does `work` on a thread of its own, in a new network namespace.
///
/// The sockets that it opens and the processes that it starts are in there too, and the namespace
/// ends with the last of them.
pub fn isolate<T: Send>(work: impl FnOnce(&Isolated) -> Result<T> + Send) -> Result<T> {
    Namespace::new().context("this needs root")?.run(|| work(&Isolated(PhantomData)))?
}
