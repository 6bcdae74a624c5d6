//! A user's program, as written for the first release. Do not edit: see README.md.
//! Run it as `nanet-emu run --config live.toml -- ./program`. It feeds the card through the card.

use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd};
use std::process::Command;
use std::thread;
use std::time::Duration;

use clop::{
    Buffer, ClopConfig, Device, Error, Event, Fragment, Merged, Meter, Poll, Reason, Ring, Row,
    Source, Totals, TransmitConfig, TransmitTotals, Transmitter,
};

const MINUTE: Duration = Duration::from_secs(60);

struct Card {
    device: Device,
    transmitter: Transmitter,
    channels: Vec<SocketAddr>,
}

impl Card {
    fn open() -> Result<Self, Error> {
        let device = Device::open_default()?;
        let transmitter = device.transmitter(TransmitConfig::new(0).slots(4).max_payload(16))?;
        let json: String = device.stats_json()?;
        let specs = json.split('"').filter_map(|text| text.strip_prefix("udp:"));
        let channels: Vec<_> = specs.map(|address| address.parse().unwrap()).collect();
        assert_eq!((channels.len(), device.channels()), (2, 2_u16));
        device.start()?;
        Ok(Self { device, transmitter, channels })
    }

    fn send(&mut self, channel: usize, text: &str) -> Result<(), Error> {
        self.transmitter.send(self.channels[channel], text.as_bytes())?;
        assert!(self.transmitter.flush(MINUTE)?);
        Ok(())
    }
}

fn on(channel: u16) -> ClopConfig {
    ClopConfig::new(4, 256).channel(channel).huge_pages(false)
}

fn next(ring: &mut Ring) -> Result<Buffer, Error> {
    match ring.wait_for(MINUTE)? {
        Poll::Ready(buffer) => Ok(buffer),
        Poll::Pending | Poll::End => panic!("no buffer"),
    }
}

fn a_full_buffer(card: &mut Card) -> Result<(), Error> {
    let mut ring = card.device.register(on(0).timeout(Duration::MAX).max_records(2).align(8))?;
    assert!(matches!(ring.try_wait()?, Poll::Pending));
    assert_eq!(ring.as_fd().as_raw_fd(), ring.as_raw_fd());
    card.send(0, "one")?;
    card.send(0, "two!")?;

    let buffer: Buffer = ring.wait()?.unwrap();
    assert_eq!(buffer.data(), b"one\0\0\0\0\0two!");
    assert_eq!(buffer.records().collect::<Vec<&[u8]>>(), [&b"one"[..], b"two!"]);
    let event @ Event { sequence, index, address, bytes, records, reason, lost, .. } = buffer.event();
    assert_eq!((sequence, index, bytes, records, lost), (0_u64, 0_usize, 12_usize, 2_usize, 0_u64));
    assert_eq!((address, reason), (buffer.data().as_ptr() as usize, Reason::Full));
    assert_eq!(reason.to_string(), "full");
    assert!([1, event.first_arrival, event.last_arrival, event.closed_at, clop::now()].is_sorted());
    let row: Row = buffer.side_table()[1];
    assert_eq!((row.offset(), row.length(), row.arrival()), (8_usize, 4_usize, event.last_arrival));
    assert_eq!((row.channel(), row.sender(), row.missing_before()), (0_u16, card.channels[0], 0_u32));

    let meter: Meter = ring.meter();
    let Totals { buffers, records, bytes, lost, .. } = ring.totals();
    assert_eq!([buffers, records, bytes, lost], [1_u64, 2, 12, 0]);
    drop(ring);
    let elsewhere = thread::spawn(move || (buffer.data()[0], meter.totals().records));
    assert_eq!(elsewhere.join().unwrap(), (b'o', 2));
    Ok(())
}

fn matches_a_tap_and_own_memory(card: &mut Card) -> Result<(), Error> {
    let sender = card.channels[0];
    let picky = on(0).sender_address(sender.ip()).sender_port(sender.port());
    let mut rings = [
        card.device.register(picky.match_bits(1, u64::from(b'b') << 56, u64::MAX >> 8))?,
        card.device.register_in(on(0).spin(Duration::from_micros(1)), vec![vec![0_u8; 256]; 4])?,
    ];
    let mut own = [[0_u8; 256]; 4];
    let pieces: Vec<*mut u8> = own.iter_mut().map(|piece| piece.as_mut_ptr()).collect();
    // SAFETY: the pieces are large enough, outlive the ring, and are not touched meanwhile.
    let mut tap = unsafe { card.device.register_raw(on(0).tap(true).max_records(1), &pieces)? };

    for (position, text) in ["ab", "ac"].into_iter().enumerate() {
        card.send(0, text)?;
        let Poll::Ready((found, buffer)) = clop::wait_any(&mut rings, MINUTE)? else {
            panic!("no buffer")
        };
        assert_eq!((found, buffer.event().reason), (position, Reason::Timeout));
        assert_eq!([buffer.data(), next(&mut tap)?.data()], [text.as_bytes(); 2]);
    }
    drop(tap);
    assert_eq!([&own[0][..2], &own[1][..2]], [b"ab", b"ac"]);
    Ok(())
}

fn a_merged_record_and_the_end(card: &mut Card) -> Result<(), Error> {
    let mut ring = card.device.register(on(1).timeout(Duration::MAX))?;
    card.send(1, "Key")?;
    let TransmitTotals { queued, sent, dropped, .. } = card.transmitter.totals();
    assert_eq!([queued, sent, dropped], [5_u64, 5, 0]);
    let stop = format!("kill {}", std::os::unix::process::parent_id());
    assert!(Command::new("sh").args(["-c", &stop]).status()?.success());

    let buffer = next(&mut ring)?;
    let merged = Merged::parse(buffer.data()).unwrap();
    assert_eq!((buffer.event().reason, merged.key()), (Reason::Flush, u64::from(b'K')));
    let Fragment { source: Source { number, channel, sender, .. }, offset, data, .. } =
        merged.fragments().next().unwrap();
    assert_eq!((number, channel, sender), (0_u32, Some(1_u16), Some(card.channels[0])));
    assert_eq!([data, &buffer.data()[offset..][..3]], [b"Key"; 2]);
    assert_eq!(merged.absent().map(|source| source.sender).collect::<Vec<_>>(), [None]);
    assert!(ring.wait()?.is_none());
    Ok(())
}

fn errors(card: &mut Card) {
    let kind = |error: Error| match error {
        Error::Open { path, cause, .. } => format!("{} {:?}", path.display(), cause.kind()),
        Error::Refused(why) => format!("refused {}", why.is_empty()),
        Error::CardGone | Error::LinkFailed | Error::QueueFull | Error::Io(_) => "other".into(),
        _ => "later".into(),
    };
    assert_eq!(kind(Device::open("no-such-device").unwrap_err()), "no-such-device NotFound");
    assert_eq!(kind(card.device.register(on(0).align(3)).unwrap_err()), "refused false");
    assert_eq!(kind(card.send(0, "more than sixteen bytes").unwrap_err()), "refused false");
}

fn crosses_threads<T: Send + Sync + std::fmt::Debug + 'static>() {}

fn main() -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    crosses_threads::<(Device, Ring, Buffer, Meter, Transmitter, ClopConfig, TransmitConfig)>();
    let mut card = Card::open()?;
    errors(&mut card);
    a_full_buffer(&mut card)?;
    matches_a_tap_and_own_memory(&mut card)?;
    a_merged_record_and_the_end(&mut card)?;
    println!("compatible");
    Ok(())
}
