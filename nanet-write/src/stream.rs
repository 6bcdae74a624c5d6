//! `--stream`: each file as a series of DECTRIS's Stream V2, which is CBOR over a ZeroMQ PUSH socket.
//!
//! The writer only queues messages, and leaves them out when the queue is full. A thread sends them.

use std::convert::Infallible;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant, SystemTime};
use std::{fs, process};

use anyhow::{Result, anyhow, ensure};
use clop::{Dtype, Format};
use log::{info, warn};
use minicbor::data::Tag;
use minicbor::encode::Error;

use crate::entry::{Entry, Record};
use crate::pack::Compression;

/// What may wait for a reader. The messages around a series may add a little.
const QUEUE_BYTES: usize = 256 << 20;
const SERIES_BYTES: usize = 1 << 20;
/// What ZeroMQ holds for each reader. Nobody counts what is lost there, so it is little.
const HIGH_WATER: i32 = 4;
/// At the end: how long readers may take nothing, and how long they have in all.
const PATIENCE: Duration = Duration::from_secs(1);
const LAST_CALL: Duration = Duration::from_secs(4);

/// Tags of RFC 8949, RFC 8746 and DECTRIS.
const SELF_DESCRIBED: Tag = Tag::new(55799);
const DATE: Tag = Tag::new(0);
const ROW_MAJOR: Tag = Tag::new(40);
const COMPRESSED: Tag = Tag::new(56500);
const CHANNEL: &str = "default";

type Encoder = minicbor::Encoder<Vec<u8>>;
type Encoded = Result<(), Error<Infallible>>;

pub struct Stream {
    format: Format,
    is_bitshuffled: bool,
    frames_in_series: u64,
    series: Series,
    images: u64,
    /// Each message, and whether it is an image.
    queue: Sender<(Vec<u8>, bool)>,
    shared: Arc<Shared>,
    /// It returns how many images it has sent.
    sender: JoinHandle<u64>,
}

#[derive(Default)]
struct Series {
    id: u64,
    unique_id: String,
    date: String,
}

#[derive(Default)]
struct Shared {
    queued: AtomicUsize,
    ended: OnceLock<Instant>,
}

impl Stream {
    pub fn bind(
        address: &str,
        format: &Format,
        compression: Compression,
        frames: Option<u64>,
    ) -> Result<Self> {
        // ZeroMQ would delete it.
        let old = address.strip_prefix("ipc://").and_then(|path| fs::metadata(path).ok());
        ensure!(
            old.is_none_or(|old| old.file_type().is_socket()),
            "cannot stream on {address}: a file has that name\nhelp: give another"
        );
        let socket = open(address).map_err(|cause| {
            anyhow!(
                "cannot stream on {address}: {cause}\n\
                 help: give one of this host's addresses and a free port, as in tcp://10.0.0.1:31001"
            )
        })?;
        info!("streaming on {}", socket.get_last_endpoint()?.unwrap_or_default());
        let ((queue, messages), shared) = (mpsc::channel(), Arc::<Shared>::default());
        let theirs = Arc::clone(&shared);
        Ok(Self {
            format: format.clone(),
            is_bitshuffled: compression == Compression::Bitshuffle,
            frames_in_series: frames.unwrap_or(0),
            series: Series::default(),
            images: 0,
            queue,
            shared,
            sender: thread::Builder::new().spawn(move || send(&socket, messages, &theirs))?,
        })
    }

    pub fn start(&mut self, id: u64, file: &Path) {
        let date = humantime::format_rfc3339_micros(SystemTime::now()).to_string();
        self.series = Series { id, unique_id: format!("{date}-{}", process::id()), date };
        // An axis that varies is 0.
        let mut axes = self.format.shape.iter().rev().map(|axis| axis.unwrap_or(0) as u64);
        self.push("start", 7, |message| {
            message.str("arm_date")?.tag(DATE)?.str(&self.series.date)?;
            message.str("channels")?.array(1)?.str(CHANNEL)?;
            message.str("image_dtype")?.str(self.format.dtype.name())?;
            message.str("image_size_x")?.u64(axes.next().unwrap_or(1))?;
            message.str("image_size_y")?.u64(axes.product())?;
            message.str("number_of_images")?.u64(self.frames_in_series)?;
            message.str("user_data")?.map(1)?.str("file")?.str(&file.to_string_lossy())?;
            Ok(())
        });
    }

    /// `row` is the frame's in its file. Strays and lost frames are not sent.
    pub fn image(&mut self, row: u64, entry: &Entry<'_>) {
        let (Record::Array(array), false) = (entry.record, entry.is_stray) else { return };
        self.images += 1;
        self.push("image", 4, |message| {
            message.str("image_id")?.u64(row)?;
            message.str("series_date")?.tag(DATE)?.str(&self.series.date)?;

            let frame = array.frame();
            message.str("user_data")?.map(3 + self.format.columns.len() as u64)?;
            message.str("arrival")?.u64(entry.arrival)?;
            message.str("key")?.encode(frame.map(|frame| frame.key()))?;
            message.str("missing")?.encode(frame.map(|frame| frame.missing()))?;
            for (index, name) in self.format.columns.iter().enumerate() {
                let value = frame.and_then(|frame| frame.columns().nth(index)?);
                message.str(&format!("column.{name}"))?.encode(value)?;
            }

            message.str("data")?.map(1)?.str(CHANNEL)?.tag(ROW_MAJOR)?.array(2)?;
            message.encode(array.shape().collect::<Vec<_>>())?.tag(typed_array(array.dtype()))?;
            match entry.packed.filter(|_| self.is_bitshuffled) {
                Some(packed) => {
                    let size = array.dtype().size() as u64;
                    message.tag(COMPRESSED)?.array(3)?.str("bslz4")?.u64(size)?.bytes(packed)?
                }
                None => message.bytes(array.bytes())?,
            };
            Ok(())
        });
    }

    pub fn end(&mut self) {
        self.push("end", 0, |_| Ok(()));
    }

    /// Gives the readers a little time for the rest, and says what they got.
    pub fn finish(self) {
        self.shared.ended.get_or_init(Instant::now);
        drop(self.queue);
        let (sent, all) = (self.sender.join().unwrap_or(0), self.images);
        match all - sent {
            0 => info!("streamed {sent} frames"),
            left => warn!(
                "streamed {sent} frames, and left out {left} that no reader took in time\n\
                 help: the files have them. Start readers first, or start more of them"
            ),
        }
    }

    /// Queues a message of this `kind`, to which `encode` adds that many `fields`.
    fn push(&self, kind: &str, fields: u64, encode: impl FnOnce(&mut Encoder) -> Encoded) {
        let is_image = kind == "image";
        if self.shared.queued.load(Relaxed) > QUEUE_BYTES + if is_image { 0 } else { SERIES_BYTES }
        {
            return;
        }
        let whole = |message: &mut Encoder| {
            message.tag(SELF_DESCRIBED)?.map(3 + fields)?.str("type")?.str(kind)?;
            message.str("series_id")?.u64(self.series.id)?;
            message.str("series_unique_id")?.str(&self.series.unique_id)?;
            encode(message)
        };
        let mut message = Encoder::new(Vec::new());
        whole(&mut message).expect("writing to memory cannot fail");
        let message = message.into_writer();
        self.shared.queued.fetch_add(message.capacity(), Relaxed);
        let _ = self.queue.send((message, is_image));
    }
}

fn open(address: &str) -> zmq::Result<zmq::Socket> {
    let socket = zmq::Context::new().socket(zmq::PUSH)?;
    socket.set_sndhwm(HIGH_WATER)?;
    socket.set_sndtimeo(100)?;
    socket.set_linger(PATIENCE.as_millis() as i32)?;
    // A reader sends nothing but its greeting.
    socket.set_maxmsgsize(4096)?;
    socket.set_ipv6(address.contains('['))?;
    let scheme = if address.contains("://") { "" } else { "tcp://" };
    socket.bind(&format!("{scheme}{address}")).map(|()| socket)
}

fn send(socket: &zmq::Socket, messages: Receiver<(Vec<u8>, bool)>, shared: &Shared) -> u64 {
    let mut images = 0;
    for (message, is_image) in messages {
        let since = Instant::now();
        loop {
            let is_over = |ended: &Instant| {
                since.max(*ended).elapsed() > PATIENCE || ended.elapsed() > LAST_CALL
            };
            if shared.ended.get().is_some_and(is_over) {
                return images;
            }
            match socket.send(&message[..], 0) {
                Ok(()) => break,
                Err(zmq::Error::EAGAIN | zmq::Error::EINTR) => {}
                Err(_) => return images,
            }
        }
        shared.queued.fetch_sub(message.capacity(), Relaxed);
        images += u64::from(is_image);
    }
    images
}

/// The tag of a little-endian array of this type.
fn typed_array(dtype: Dtype) -> Tag {
    Tag::new(match dtype {
        Dtype::U8 => 64,
        Dtype::U16 => 69,
        Dtype::U32 => 70,
        Dtype::U64 => 71,
        Dtype::I8 => 72,
        Dtype::I16 => 77,
        Dtype::I32 => 78,
        Dtype::I64 => 79,
        Dtype::F32 => 85,
        Dtype::F64 => 86,
    })
}
