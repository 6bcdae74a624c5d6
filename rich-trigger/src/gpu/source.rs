//! The kernels' source, behind the constants that it shares with the CPU's code.

use std::fs::File;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use na62::m2egp::{HEADER, MAX_HITS};

use super::Nvrtc;
use super::stream::{FINDING_BYTES, ROW_WORDS, THREADS};
use crate::find;
use crate::map::IDS;

const FILES: [&str; 5] = [
    include_str!("../../kernels/fit.cuh"),
    include_str!("../../kernels/histogram.cuh"),
    include_str!("../../kernels/almagest.cuh"),
    include_str!("../../kernels/search.cuh"),
    include_str!("../../kernels/records.cu"),
];
const LARGEST_PTX: u64 = 16 << 20;

/// A value that can be written in CUDA C++. A float's `Debug` form gives back the same bits.
pub trait Constant {
    fn declare(&self, name: &str) -> String;
}

impl Constant for f32 {
    fn declare(&self, name: &str) -> String {
        format!("constexpr float {name} = {self:?}f;\n")
    }
}

impl<const N: usize> Constant for [f32; N] {
    fn declare(&self, name: &str) -> String {
        let values = self.map(|value| format!("{value:?}f")).join(", ");
        format!("__device__ const float {name}[] = {{{values}}};\n")
    }
}

impl Constant for u32 {
    fn declare(&self, name: &str) -> String {
        (*self as usize).declare(name)
    }
}

impl Constant for usize {
    fn declare(&self, name: &str) -> String {
        format!("constexpr unsigned {name} = {self};\n")
    }
}

/// Declares these Rust constants in CUDA C++, under the same names.
macro_rules! declare {
    ($($name:ident),* $(,)?) => {
        [$($crate::gpu::source::Constant::declare(&$name, stringify!($name))),*].concat()
    };
}
pub(crate) use declare;

/// All of it, needing no header.
pub fn cuda() -> String {
    let layout = declare!(HEADER, MAX_HITS, IDS, ROW_WORDS, FINDING_BYTES, THREADS);
    [&(layout + &find::constants()), FILES.join("\n").as_str()].join("\n")
}

/// Kernels from other source could write anywhere, so saved PTX says what it was made from.
fn stamp() -> String {
    let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(cuda());
    format!("// rich-trigger kernels {hash:016x}\n")
}

/// PTX to save, for a machine without NVRTC.
pub fn ptx() -> Result<String> {
    Ok(stamp() + &Nvrtc::load(i32::MAX)?.ptx(&cuda())?)
}

/// Reads it back, as the driver takes it.
pub fn read_ptx(path: &Path) -> Result<Vec<u8>> {
    let mut image = Vec::new();
    File::open(path)
        .and_then(|file| file.take(LARGEST_PTX).read_to_end(&mut image))
        .with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(
        image.starts_with(stamp().as_bytes()),
        "{} does not hold this version's kernels\nhelp: make it with `rich-trigger kernels`",
        path.display()
    );
    image.push(0);
    Ok(image)
}
