//! Where a ring's buffers come from. Waiting is the same for all.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use clop_abi::reader::{Next, Reader, Watch};

use crate::Buffer;
use crate::own_memory::OwnMemory;
use crate::relay::Relay;

/// The methods are those of [`Reader`].
#[derive(Debug)]
pub(crate) enum Feed {
    Shared(Reader),
    Copied(Relay, Arc<OwnMemory>),
}

impl Feed {
    #[inline]
    pub(crate) fn look(&self) -> Next {
        match self {
            Self::Shared(reader) => reader.look(),
            Self::Copied(relay, _) => relay.look(),
        }
    }

    #[inline]
    pub(crate) fn take(&mut self) -> Option<Buffer> {
        Some(match self {
            Self::Shared(reader) => Buffer { held: reader.take()?, copy: None },
            Self::Copied(relay, memory) => {
                Buffer { held: relay.take()?, copy: Some(Arc::clone(memory)) }
            }
        })
    }

    pub(crate) fn listen(&mut self) {
        match self {
            Self::Shared(reader) => reader.listen(),
            Self::Copied(relay, _) => relay.listen(),
        }
    }

    pub(crate) fn arm(&mut self) {
        match self {
            Self::Shared(reader) => reader.arm(),
            Self::Copied(relay, _) => relay.arm(),
        }
    }

    pub(crate) fn watch(&self) -> Watch {
        match self {
            Self::Shared(reader) => reader.watch(),
            Self::Copied(relay, _) => relay.watch(),
        }
    }
}

impl AsFd for Feed {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match self {
            Self::Shared(reader) => reader.as_fd(),
            Self::Copied(relay, _) => relay.as_fd(),
        }
    }
}
