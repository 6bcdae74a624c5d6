//! Where a worker finds a buffer's rings: on its own core, or on a GPU.

use std::sync::Arc;

use anyhow::Result;
use clop::{AnyBuffer, Buffer, MappedRing};
use na62::m2egp;

use super::answers::Answers;
use crate::find::Algorithm;
use crate::gpu::Stream;
use crate::map::TubeMap;

/// Finds the rings in one buffer at a time.
pub trait Processor: Send {
    type Buffer;

    /// Starts `answers` anew, for this buffer.
    fn start(&mut self, buffer: Self::Buffer, answers: &mut Answers) -> Result<()>;

    /// Completes the answers, and releases the buffer, if `start` has not.
    fn finish(&mut self, _: &mut Answers) -> Result<()> {
        Ok(())
    }
}

#[derive(Clone, Copy)]
pub struct OnCpu<'a> {
    pub algorithm: Algorithm,
    pub map: &'a TubeMap,
}

impl Processor for OnCpu<'_> {
    type Buffer = Buffer;

    fn start(&mut self, buffer: Buffer, answers: &mut Answers) -> Result<()> {
        answers.start(&buffer.event(), buffer.side_table(), buffer.details());
        for (number, record) in buffer.records().enumerate() {
            for event in m2egp::events(record) {
                answers.push(number, event.ok().map(|own| self.map.search(self.algorithm, own)));
            }
        }
        Ok(())
    }
}

pub struct OnGpu<'a> {
    pub stream: Stream<'a>,
    /// Where the GPU sees the ring, if that is in host memory.
    pub mapped: Option<Arc<MappedRing>>,
}

impl Processor for OnGpu<'_> {
    type Buffer = AnyBuffer;

    fn start(&mut self, buffer: AnyBuffer, answers: &mut Answers) -> Result<()> {
        answers.start(&buffer.event(), buffer.side_table(), buffer.details());
        self.stream.start(buffer, self.mapped.as_ref())
    }

    fn finish(&mut self, answers: &mut Answers) -> Result<()> {
        self.stream.finish()?.for_each(|(record, found)| answers.push(record, found));
        Ok(())
    }
}
