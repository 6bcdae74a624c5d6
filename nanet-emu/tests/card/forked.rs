//! A forked child that goes on with its parent's handles.

use clop::{ClopConfig, Device, Error, TransmitConfig};

use crate::harness::{Card, TIMEOUT, is_readable, next, receive};
use crate::sys::holds_in_a_child;

fn blames_the_fork<T>(outcome: Result<T, Error>) -> bool {
    matches!(outcome, Err(Error::Refused(why)) if why.contains("help: a forked child must"))
}

#[test]
fn its_waits_are_refused_and_the_parent_gets_its_buffer() {
    let (card, socket) = Card::on_loopback("");
    let (device, config) = (card.open(), ClopConfig::new(2, 1).tap(true));
    let own = device.register_in(config.clone(), vec![[0]; 2]).unwrap();
    let mut rings = [device.register(config).unwrap(), own];
    socket.send(b"x").unwrap();
    for ring in &mut rings {
        assert!(is_readable(ring, TIMEOUT));
        assert!(holds_in_a_child(|| blames_the_fork(ring.wait_for(TIMEOUT)) && ring.has_failed()));
        assert_eq!(next(ring).data(), b"x");
        assert!(holds_in_a_child(|| blames_the_fork(ring.wait_for(TIMEOUT))));
    }
}

#[test]
fn its_sends_and_requests_are_refused_and_it_can_open_the_device_anew() {
    let (card, socket) = Card::on_loopback("");
    let (device, to) = (card.open(), socket.local_addr().unwrap());
    let mut transmitter = device.transmitter(TransmitConfig::new(0)).unwrap();
    assert!(holds_in_a_child(|| {
        blames_the_fork(transmitter.send(to, b"child"))
            && blames_the_fork(transmitter.flush(TIMEOUT))
            && blames_the_fork(device.stats_json())
            && blames_the_fork(device.register(ClopConfig::new(1, 1)))
            && Device::open(card.device())
                .and_then(|own| own.register(ClopConfig::new(1, 1))?.try_wait())
                .is_ok()
    }));
    transmitter.send(to, b"parent").unwrap();
    assert_eq!(receive(&socket).0, b"parent");
}
