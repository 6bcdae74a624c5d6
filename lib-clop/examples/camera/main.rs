//! Decodes a camera's Motion JPEG stream on every core, with `Workers::map`, and writes the frames
//! to stdout in order, as PPM images.
//!
//!     nanet-emu run --channel udp:127.0.0.1:5004 --stage merge:key=u32be@4,parts=any,sources=1 \
//!         -- cargo run --example camera > frames.ppm
//!     ffmpeg -re -f lavfi -i testsrc=duration=10 -pix_fmt yuvj420p -c:v mjpeg -huffman default \
//!         -f rtp rtp://127.0.0.1:5004
//!
//! The `merge` stage joins the packets that have one RTP timestamp, so each record is a frame.

mod rtp;

use std::error::Error;
use std::io::{self, Write};
use std::thread;

use clop::{Buffer, ClopConfig, Device, Merged, Workers};
use zune_jpeg::JpegDecoder;
use zune_jpeg::zune_core::bytestream::ZCursor;

type Failure = Box<dyn Error + Send + Sync>;

/// One worker's memory, which it uses for frame after frame.
#[derive(Default)]
struct Picture {
    jpeg: Vec<u8>,
    rgb: Vec<u8>,
    size: (usize, usize),
    /// Why the latest frame could not be decoded. That costs this frame, and not the stream.
    fault: Option<Failure>,
}

impl Picture {
    fn decode(&mut self, buffer: &Buffer) -> Result<(), Failure> {
        let frame = Merged::parse(buffer.data()).ok_or("the card needs the merge stage")?;
        rtp::write_jpeg(frame.fragments().map(|packet| packet.data), &mut self.jpeg)?;
        let mut decoder = JpegDecoder::new(ZCursor::new(&self.jpeg));
        decoder.decode_headers()?;
        self.size = decoder.dimensions().unwrap_or_default();
        self.rgb.resize(3 * self.size.0 * self.size.1, 0);
        Ok(decoder.decode_into(&mut self.rgb)?)
    }

    fn write(&mut self) -> Result<(), Failure> {
        if let Some(fault) = &self.fault {
            return Ok(writeln!(io::stderr(), "warning: a frame is left out: {fault}")?);
        }
        let (mut out, (width, height)) = (io::stdout().lock(), self.size);
        writeln!(out, "P6\n{width} {height}\n255")?;
        out.write_all(&self.rgb)?;
        Ok(out.flush()?)
    }
}

fn run() -> Result<(), Failure> {
    // One frame to a buffer.
    let config = ClopConfig::default().max_records(1);
    let mut ring = Device::open_default()?.register(config)?;
    let cores = thread::available_parallelism()?.get();
    let mut pictures: Vec<_> = (0..cores).map(|_| Picture::default()).collect();
    let decode = |buffer, picture: &mut Picture| {
        picture.fault = picture.decode(&buffer).err();
        Ok(())
    };
    Workers::new(&mut pictures).map(&mut ring, decode, Picture::write)
}

fn main() {
    if let Err(error) = run() {
        eprintln!("error: {error}");
        std::process::exit(1);
    }
}
