//! NA62's four formats, merged records, frames and slices. What is read can be written again.

use clop::{Frame, Merged, Slice};
use fastrand::Rng;
use na62::{CHANNELS_PER_BOARD, Time, m2egp, mep, mgp, mtp};

use crate::input::noise;
use crate::rig::play::{keyed, play};

pub fn seed(rng: &mut Rng) -> Vec<u8> {
    let (mut mep, mut mgp) = (mep::Writer::new(0x1C, 1, rng.u32(..)), mgp::Writer::new(2, 0));
    let (mut mtp, mut room) = (mtp::Writer::new(0x1C, 0), [0; m2egp::ROOM]);
    let (mut event, mut time) = (m2egp::Writer::new(&mut room), Time::default());
    for id in 0..rng.u16(1..6) {
        time = Time { coarse: time.coarse + rng.u32(..300), fine: rng.u8(..) };
        let channels: Vec<_> = noise(rng, 120).into_iter().map(u16::from).collect();
        mep.push(time.coarse, rng.bool(), &noise(rng, 20)).unwrap();
        mgp.push(time, &channels).unwrap();
        mtp.push(mtp::Primitive { id: rng.u16(256..), time }).unwrap();
        event.push(400 * id).unwrap();
    }
    match rng.u8(..8) {
        0 => mep.bytes().into(),
        1 => mgp.bytes().into(),
        2 => mtp.bytes().into(),
        3 => event.finish(time).bytes().repeat(2),
        4 => built_by("merge:sources=3,memory=64k"),
        5 => built_by("assemble:slot=u8@5,slots=4,size=2,memory=128k"),
        6 => built_by("hits:size=3,time=u8@2,slice=9,memory=96k"),
        _ => built_by("assemble:key=u32be@0,at=u8@5*7,bytes=30,memory=128k"),
    }
}

fn built_by(stage: &str) -> Vec<u8> {
    play(&[stage], &[keyed(0, 1, 5), keyed(0, 2, 5)]).data().concat()
}

pub fn check(bytes: &[u8]) {
    mep::Packet::parse(bytes).into_iter().for_each(|packet| check_mep(packet, bytes.len()));
    mgp::Packet::parse(bytes).into_iter().for_each(|packet| check_mgp(packet, bytes.len()));
    mtp::Packet::parse(bytes).into_iter().for_each(check_mtp);
    check_m2egp(bytes);
    check_unpacking(bytes);
    if let Some(merged) = Merged::parse(bytes) {
        let count = |at: usize| usize::from(u16::from_le_bytes([bytes[at], bytes[at + 1]]));
        assert_eq!((merged.fragments().count(), merged.absent().count()), (count(4), count(6)));
        assert!(merged.fragments().all(|part| bytes[part.offset..].starts_with(part.data)));
    }
    if let Some(slice) = Slice::parse(bytes) {
        assert!(slice.hits().flat_map(|hit| hit.data).eq(&bytes[..slice.len() * slice.size()]));
        assert!(slice.hits_in(slice.span()).count() <= slice.len());
    }
    // The `array` target has the frames whose length that stage has changed.
    if let Some(frame) =
        Frame::parse(bytes).filter(|own| own.array().len() == own.slots() * own.size())
    {
        let absent = (0..frame.slots()).filter(|&slot| frame.slot(slot).is_none());
        let absent = absent.flat_map(|slot| slot * frame.size()..(slot + 1) * frame.size());
        assert!(frame.holes().flatten().eq(absent));
    }
}

fn check_mep(packet: mep::Packet<'_>, length: usize) {
    let read = |packet: mep::Packet<'_>| {
        let fragments = packet.fragments();
        let fragments =
            fragments.map(|f| (f.timestamp(), f.is_last_of_burst(), f.payload().to_vec()));
        (packet.source(), packet.sub_id(), packet.first_event(), Vec::from_iter(fragments))
    };
    let (source, sub_id, first_event, fragments) = read(packet);
    assert_eq!(fragments.len(), usize::from(packet.fragment_count()));
    let mut writer = mep::Writer::new(source, sub_id, first_event);
    fragments.iter().for_each(|(time, last, payload)| writer.push(*time, *last, payload).unwrap());
    assert_eq!(writer.bytes().len(), length);
    assert_eq!(read(mep::Packet::parse(writer.bytes()).unwrap()), read(packet));
}

fn check_mgp(packet: mgp::Packet<'_>, length: usize) {
    let read = |packet: mgp::Packet<'_>| -> Vec<(Time, Vec<u16>)> {
        packet.fragments().map(|part| (part.time(), part.channels().collect())).collect()
    };
    let (fragments, mut writer) =
        (read(packet), mgp::Writer::new(packet.board(), packet.counter()));
    let ends = fragments.first().zip(fragments.last());
    assert_eq!(packet.ticks(), ends.map(|(first, last)| (first.0.coarse, last.0.coarse)));
    fragments.iter().for_each(|(time, channels)| writer.push(*time, channels).unwrap());
    assert_eq!(writer.bytes().len(), length);
    assert_eq!(read(mgp::Packet::parse(writer.bytes()).unwrap()), fragments);
}

fn check_mtp(packet: mtp::Packet<'_>) {
    let mut writer = mtp::Writer::new(packet.source(), packet.sub_id());
    packet.primitives().for_each(|primitive| writer.push(primitive).unwrap());
    assert!(mtp::Packet::parse(writer.bytes()).unwrap().primitives().eq(packet.primitives()));
}

fn check_m2egp(bytes: &[u8]) {
    let mut rest = bytes;
    for event in m2egp::events(bytes) {
        let Ok(event) = event else { return assert!(!rest.is_empty()) };
        rest = rest.strip_prefix(event.bytes()).unwrap();
        let mut room = [0xee; m2egp::ROOM];
        let mut writer = m2egp::Writer::new(&mut room);
        if event.hits().try_for_each(|id| writer.push(id)).is_ok() {
            let again = writer.finish(event.time());
            assert!(again.time() == event.time() && again.hits().eq(event.hits()));
            assert_eq!(again.bytes().len(), event.bytes().len());
        }
    }
    assert!(rest.is_empty());
}

/// The vector code that unpacks MGP fragments, against one hit at a time.
fn check_unpacking(bytes: &[u8]) {
    let mut rest = bytes.get(mgp::HEADER..).unwrap_or_default();
    let mut rooms = [[0xee; m2egp::ROOM], [0x11; m2egp::ROOM]];
    let [mut fast, mut plain] = rooms.each_mut().map(m2egp::Writer::new);
    for board in [0, 0, 1, 2, 3, 3] {
        let Ok(fragment) = fast.unpack(board, rest) else { break };
        let base = u16::from(board) * CHANNELS_PER_BOARD;
        fragment.channels().for_each(|channel| plain.push(base + channel).unwrap());
        rest = &rest[fragment.length()..];
    }
    assert_eq!(fast.is_cut(), plain.is_cut());
    assert_eq!(fast.finish(Time::default()).bytes(), plain.finish(Time::default()).bytes());
}
