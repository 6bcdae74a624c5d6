//! A control message, through a real socket, and what the card then makes of its numbers.

use std::net::Ipv6Addr;
use std::os::fd::OwnedFd;

use clop_abi::control::{self, Filter, MAX_MESSAGE, Pattern, Registration, Reply, Request};
use clop_abi::layout::{Ending, Geometry, Layout, PAGE, Row};
use clop_abi::send_queue::Shape;
use fastrand::Rng;
use nanet_engine::rdma::{PageTable, Shortage};
use rustix::net::{self, AddressFamily, SendFlags, SocketFlags, SocketType};

use crate::rig::{ClopSpec, Rig, drain};

pub fn seed(rng: &mut Rng) -> Vec<u8> {
    // The message is also the record to match, so this fits but for one bit, which may be ignored.
    let bits = u64::from_be_bytes(*b"register") ^ 1 << rng.u8(..64);
    let pattern = Pattern { offset: 2, bits, ignore: rng.u64(..) };
    let registration = Registration {
        geometry: Geometry { buffers: 3, size: rng.usize(1..5000), max_records: 2, align: 8 },
        timeout: rng.u64(..),
        huge_pages: false,
        details: rng.bool(),
        filter: Filter {
            channels: vec![0, rng.u16(..70)],
            address: rng.choice([None, None, Some([0; 16].into()), Some([9; 4].into())]).unwrap(),
            port: rng.bool().then_some(0),
            pattern: (rng.u8(..4) > 0).then_some(pattern),
            tap: rng.bool(),
            raw: rng.bool(),
        },
    };
    let request = match rng.u8(..12) {
        0 => Request::Hello { version: 1 },
        1 => Request::Transmit { channel: 0, shape: Shape { slots: 8, max_payload: 1472 } },
        2 => Request::Attach { address: 0x7f00_0000_0000 },
        3 => Request::Deregister { id: 1 },
        4 => Request::Stats,
        5 => return serde_json::to_vec(&Reply::Refused("why\nhelp: how".into())).unwrap(),
        _ => Request::Register(registration),
    };
    serde_json::to_vec(&request).unwrap()
}

pub fn check(message: &[u8]) {
    let (ours, theirs) =
        net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)
            .unwrap();
    let deliver = || -> &OwnedFd {
        net::send(&theirs, message, SendFlags::empty()).unwrap();
        &ours
    };
    if let Ok((reply, _)) = control::receive::<Reply>(deliver()) {
        control::send(&theirs, &reply, &[]).unwrap();
        assert_eq!(control::receive::<Reply>(&ours).unwrap().0, reply);
    }
    let Ok((request, _)) = control::receive::<Request>(deliver()) else { return };
    match control::send(&theirs, &request, &[]) {
        Ok(()) => assert_eq!(control::receive::<Request>(&ours).unwrap().0, request),
        // Written out in full, it may be longer than it came.
        Err(_) => assert!(serde_json::to_vec(&request).unwrap().len() > MAX_MESSAGE),
    }
    match request {
        Request::Register(registration) => check_registration(registration, message),
        Request::Transmit { shape, .. } => {
            assert!(shape.total_bytes().map_or(true, |all| all > shape.slots * shape.max_payload));
        }
        Request::Attach { address } => {
            let is_sound = address % PAGE as u64 == 0 && address < u64::MAX - 2 * PAGE as u64;
            assert_eq!(PageTable::new(0, address, 0..2).is_some(), is_sound);
        }
        _ => {}
    }
}

/// Its parts do not overlap, and if it is small, it gets the record just when its filter says so.
fn check_registration(registration: Registration, record: &[u8]) {
    let Registration { geometry, timeout, filter, details, .. } = registration;
    let Ok(layout) = Layout::new(geometry) else { return };
    let Geometry { buffers, size, max_records, align } = geometry;
    assert!(layout.rows_at() + buffers * max_records * size_of::<Row>() <= layout.data_at());
    assert!(layout.stride() >= size && layout.stride().is_multiple_of(align));
    assert!(layout.data_at() + buffers * layout.stride() <= layout.total_bytes());
    if layout.total_bytes() > 256 << 10 {
        return;
    }
    let is_wanted = size >= record.len() && matches(&filter, record);
    let mut rig = Rig::new(Shortage::Drop);
    let (_, mut reader) = rig.register(&ClopSpec { geometry, timeout, filter, details });
    rig.engine.advance(1 << 62);
    rig.send(0, record);
    rig.engine.end(Ending::Complete);
    assert_eq!(drain(&mut reader), Vec::from_iter(is_wanted.then_some(record)));
}

/// For a record on channel 0 from `[::]:0`.
fn matches(filter: &Filter, record: &[u8]) -> bool {
    let holds = |Pattern { offset, bits, ignore }| {
        let bytes = (offset as usize..).zip(bits.to_be_bytes()).zip(ignore.to_be_bytes());
        bytes.into_iter().all(|((at, bits), ignore)| {
            ignore == 0xff || record.get(at).is_some_and(|byte| (byte ^ bits) & !ignore == 0)
        })
    };
    filter.channels.contains(&0)
        && filter.address.is_none_or(|address| address == Ipv6Addr::UNSPECIFIED)
        && filter.port.is_none_or(|port| port == 0)
        && filter.pattern.is_none_or(holds)
}
