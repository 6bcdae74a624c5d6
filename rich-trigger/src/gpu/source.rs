//! The kernels' source, and the PTX that is saved from it.

use std::fs::File;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use na62::m2egp::{HEADER, MAX_HITS};

use super::Nvrtc;
use super::layout::{FINDING_BYTES, ROW_WORDS, THREADS};
use crate::cuda_constants::declare;
use crate::find;
use crate::map::IDS;

const FILES: [&str; 6] = [
    include_str!("../../kernels/fit.cuh"),
    include_str!("../../kernels/histogram.cuh"),
    include_str!("../../kernels/almagest.cuh"),
    include_str!("../../kernels/joint.cuh"),
    include_str!("../../kernels/search.cuh"),
    include_str!("../../kernels/records.cu"),
];
const LARGEST_PTX: u64 = 16 << 20;

/// The whole source: the shared constants, then the files. It needs no header.
pub fn cuda() -> String {
    let layout = declare!(HEADER, MAX_HITS, IDS, ROW_WORDS, FINDING_BYTES, THREADS);
    [&(layout + &find::constants()), FILES.join("\n").as_str()].join("\n")
}

/// The first line of saved PTX: a hash of the source. Other kernels could write anywhere.
fn stamp() -> String {
    let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(cuda());
    format!("// rich-trigger kernels {hash:016x}\n")
}

/// PTX to save, for a machine without NVRTC.
pub fn ptx() -> Result<String> {
    Ok(stamp() + &Nvrtc::load(i32::MAX)?.ptx(&cuda())?)
}

/// Reads saved PTX, and ends it with the zero that the driver needs.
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
