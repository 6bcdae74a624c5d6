//! `--preview`: a picture of the latest frame.

use std::fs::{self, Permissions};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clop::{Array, Buffer, Dtype};
use log::warn;
use nanet_output::Claim;
use png::ColorType;

use crate::card::Card;

/// A longer axis is thinned, so that a picture costs little whatever the frame.
const MAX_SIDE: usize = 2048;
/// This share of the samples is darker than black, and the same brighter than white.
const CLIPPED: usize = 200;

pub struct Preview {
    path: PathBuf,
    permissions: Permissions,
    has_failed: bool,
}

struct Picture {
    width: usize,
    height: usize,
    color: ColorType,
    samples: Vec<f64>,
}

impl Preview {
    pub fn new(claim: Claim) -> Result<Self> {
        let name = claim.path().display();
        ensure!(!claim.is_stream(), "cannot keep a picture in {name}\nhelp: name a regular file");
        let path = fs::canonicalize(claim.path())?;
        Ok(Self { path, permissions: claim.commit()?.metadata()?.permissions(), has_failed: false })
    }

    /// Shows the buffer's last frame. A failure is no reason to end the run.
    pub fn show(&mut self, buffer: Buffer, card: &Card) {
        let details = buffer.details().unwrap_or_default();
        let records = buffer.side_table().iter().zip(buffer.records()).zip(details);
        let last = records.filter(|(_, detail)| !detail.is_stray()).last();
        let array =
            last.and_then(|((row, record), _)| Array::new(card.format(row.channel()), record));
        let picture = array.filter(|array| !array.bytes().is_empty()).map(Picture::of);
        drop(buffer);
        if let Some(Err(cause)) = picture.map(|picture| self.save(&picture))
            && !std::mem::replace(&mut self.has_failed, true)
        {
            warn!(
                "cannot write {}: {cause}\nhelp: the frames are not affected",
                self.path.display()
            );
        }
    }

    /// Replaces the file in one step, so that a viewer never sees half a picture.
    fn save(&self, picture: &Picture) -> Result<()> {
        let mut file =
            tempfile::NamedTempFile::new_in(self.path.parent().unwrap_or(Path::new("/")))?;
        file.as_file().set_permissions(self.permissions.clone())?;
        picture.encode(BufWriter::new(&mut file))?;
        file.persist(&self.path)?;
        Ok(())
    }
}

impl Picture {
    /// The last axis runs across, and the others down. After two axes, one of 3 is the colours.
    fn of(array: Array<'_>) -> Self {
        let mut shape: Vec<_> = array.shape().collect();
        let is_color = shape.len() == 3 && shape.pop_if(|last| *last == 3).is_some();
        let color = if is_color { ColorType::Rgb } else { ColorType::Grayscale };
        let (width, height) = (shape.pop().unwrap_or(1), shape.iter().product::<usize>());
        let (size, step) = (array.dtype().size(), width.max(height).div_ceil(MAX_SIDE));
        let pixel = size * color.samples();
        let rows = array.bytes().chunks_exact(width * pixel).step_by(step);
        let pixels = rows.flat_map(|row| row.chunks_exact(pixel).step_by(step));
        let samples = pixels.flat_map(|pixel| pixel.chunks_exact(size));
        let samples = samples.map(|sample| number(array.dtype(), sample)).collect();
        Self { width: width.div_ceil(step), height: height.div_ceil(step), color, samples }
    }

    fn encode(&self, file: impl Write) -> Result<()> {
        let (black, white) = range(&self.samples);
        let level = |sample: &f64| ((sample - black) * 255.0 / (white - black)).round() as u8;
        let mut encoder = png::Encoder::new(file, self.width as u32, self.height as u32);
        encoder.set_color(self.color);
        encoder.set_compression(png::Compression::Fast);
        let mut writer = encoder.write_header()?;
        writer.write_image_data(&self.samples.iter().map(level).collect::<Vec<_>>())?;
        Ok(writer.finish()?)
    }
}

/// The samples for black and for white, so that a few hot pixels do not darken all the rest.
fn range(samples: &[f64]) -> (f64, f64) {
    let mut finite: Vec<_> = samples.iter().copied().filter(|own| own.is_finite()).collect();
    let (count, clipped) = (finite.len(), finite.len() / CLIPPED);
    if count == 0 {
        return (0.0, 1.0);
    }
    let mut rank = |at| *finite.select_nth_unstable_by(at, f64::total_cmp).1;
    (rank(clipped), rank(count - 1 - clipped))
}

fn number(dtype: Dtype, sample: &[u8]) -> f64 {
    let bits = sample.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
    let unused = 64 - 8 * sample.len();
    match dtype {
        Dtype::F32 => f32::from_bits(bits as u32).into(),
        Dtype::F64 => f64::from_bits(bits),
        Dtype::I8 | Dtype::I16 | Dtype::I32 | Dtype::I64 => {
            ((bits << unused) as i64 >> unused) as f64
        }
        _ => bits as f64,
    }
}
