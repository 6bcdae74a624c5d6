//! Real shared rings, and the application that empties them.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::{hint, thread};

use anyhow::Result;
use clop_abi::doorbell::Doorbell;
use clop_abi::layout::{Geometry, Layout};
use clop_abi::memory;
use clop_abi::reader::Reader;
use clop_abi::writer::Writer;
use nanet_engine::rdma::Clop;
use nanet_sys::cpu;
use nanet_sys::thread::join;

/// Keeps rings from one trial to the next, since making them takes longer than a trial.
#[derive(Default)]
pub struct Pool(HashMap<(usize, usize), Vec<SharedRing>>);

impl Pool {
    /// `shape` is the count and the size of each ring's buffers.
    pub fn rings(&mut self, count: usize, shape: (usize, usize)) -> Result<&[SharedRing]> {
        let rings = self.0.entry(shape).or_default();
        while rings.len() < count {
            rings.push(SharedRing::new(shape)?);
        }
        Ok(&rings[..count])
    }
}

/// One CLOP's memory. Each side that touches the records has it faulted in, as after a registration.
pub struct SharedRing {
    memfd: OwnedFd,
    layout: Layout,
}

impl SharedRing {
    fn new((buffers, size): (usize, usize)) -> Result<Self> {
        // The library's default side table.
        let layout = Layout::new(Geometry { buffers, size, max_records: size / 64, align: 1 })?;
        Ok(Self { memfd: memory::create(layout.total_bytes(), false)?, layout })
    }

    /// The writer's end and the application's, of a ring that starts empty.
    pub fn ends(&self) -> Result<((Writer, Doorbell), Reader)> {
        rustix::io::pwrite(&self.memfd, &vec![0; self.layout.rows_at()], 0)?;
        let (near, far) = Doorbell::pair()?;
        let (writer, reader) =
            (Clop::prepare(&self.memfd, self.layout)?, Reader::map(&self.memfd, self.layout, far)?);
        writer.prefault()?;
        Ok(((writer, near), reader))
    }
}

/// Releases every ready buffer, unread.
pub fn release(readers: &mut [Reader]) {
    readers.iter_mut().for_each(|reader| while reader.take().is_some() {});
}

/// Does `work` while an application on `cpu` reads every byte of every buffer.
pub fn with_reader<T>(readers: &mut [Reader], cpu: usize, work: impl FnOnce() -> T) -> Result<T> {
    readers.iter().try_for_each(Reader::prefault)?;
    let done = AtomicBool::new(false);
    thread::scope(|scope| {
        let application = scope.spawn(|| {
            let pinned = cpu::pin(cpu);
            while !done.load(Relaxed) {
                for buffer in readers.iter_mut().filter_map(Reader::take) {
                    let (words, rest) = buffer.data().as_chunks::<8>();
                    let sum = words.iter().fold(0, |sum, word| sum ^ u64::from_ne_bytes(*word));
                    hint::black_box((sum, rest.iter().fold(0, |sum, byte| sum ^ byte)));
                }
                hint::spin_loop();
            }
            pinned
        });
        let outcome = work();
        done.store(true, Relaxed);
        Ok(join(application).map(|()| outcome)?)
    })
}
