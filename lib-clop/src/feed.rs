//! The source of a CLOP's buffers: the shared ring itself, or a thread that copies from it.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use clop_abi::reader::{Next, Reader, RingView};

use crate::copy_thread::CopyThread;
use crate::gpu::GpuMemory;
use crate::own_memory::OwnMemory;
use crate::{AnyBuffer, Buffer, Error, GpuBuffer, journal};

/// Takes the next buffer as the type that suits the feed, and labels it with its CLOP's number.
pub(crate) type Take<B> = fn(&mut Feed, usize) -> Option<B>;

/// Gives every kind of CLOP the methods of a [`Reader`], so that one wait serves them all.
#[derive(Debug)]
pub(crate) enum Feed {
    Shared(Reader),
    Copied(CopyThread, Arc<OwnMemory>),
    /// The thread is dropped first, so that it is never the one to free the memory.
    Gpu(CopyThread, Arc<GpuMemory>),
}

impl Feed {
    #[inline]
    pub(crate) fn peek(&self) -> Next {
        match self {
            Self::Shared(reader) => reader.peek(),
            Self::Copied(thread, _) | Self::Gpu(thread, _) => thread.peek(),
        }
    }

    #[inline]
    pub(crate) fn take_any(&mut self, clop: usize) -> Option<AnyBuffer> {
        let held = match self {
            Self::Shared(reader) => reader.take()?,
            Self::Copied(thread, _) | Self::Gpu(thread, _) => thread.take()?,
        };
        let _hold = journal::took(&held, || self.view());
        Some(match self {
            Self::Shared(_) => AnyBuffer::Host(Buffer { held, _hold, clop, copy: None }),
            Self::Copied(_, memory) => {
                AnyBuffer::Host(Buffer { held, _hold, clop, copy: Some(Arc::clone(memory)) })
            }
            Self::Gpu(_, memory) => {
                AnyBuffer::Gpu(GpuBuffer { held, _hold, clop, memory: Arc::clone(memory) })
            }
        })
    }

    pub(crate) fn take_host(&mut self, clop: usize) -> Option<Buffer> {
        let AnyBuffer::Host(buffer) = self.take_any(clop)? else { return None };
        Some(buffer)
    }

    pub(crate) fn take_gpu(&mut self, clop: usize) -> Option<GpuBuffer> {
        let AnyBuffer::Gpu(buffer) = self.take_any(clop)? else { return None };
        Some(buffer)
    }

    /// The error behind a [`Next::Dead`].
    pub(crate) fn failure(&self) -> Error {
        let copy_error = match self {
            Self::Gpu(thread, _) => thread.failure().map(Error::Gpu),
            Self::Shared(_) | Self::Copied(..) => None,
        };
        copy_error.unwrap_or(Error::CardGone)
    }

    pub(crate) fn drain_doorbell(&mut self) {
        match self {
            Self::Shared(reader) => reader.drain_doorbell(),
            Self::Copied(thread, _) | Self::Gpu(thread, _) => thread.drain_doorbell(),
        }
    }

    pub(crate) fn arm(&mut self) {
        match self {
            Self::Shared(reader) => reader.arm(),
            Self::Copied(thread, _) | Self::Gpu(thread, _) => thread.arm(),
        }
    }

    pub(crate) fn view(&self) -> RingView {
        match self {
            Self::Shared(reader) => reader.view(),
            Self::Copied(thread, _) | Self::Gpu(thread, _) => thread.view(),
        }
    }
}

impl AsFd for Feed {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match self {
            Self::Shared(reader) => reader.as_fd(),
            Self::Copied(thread, _) | Self::Gpu(thread, _) => thread.as_fd(),
        }
    }
}
