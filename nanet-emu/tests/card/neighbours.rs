//! Answers on an xdp channel while the kernel's neighbour table changes under them.

use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::thread;
use std::time::Duration;

use clop::Transmitter;

use crate::harness::{Bench, Card, TIMEOUT, receive, side_by_side};

/// Longer than the card uses a cached next hop, which is at most 2 s. The entry expires by the
/// clock, at its next use, so a sleep of this length is enough on a machine of any speed.
const RECHECK: Duration = Duration::from_millis(2500);

/// Numbered answers from the card to a socket on the detector's side.
struct Answers {
    card: Card,
    transmitter: Transmitter,
    socket: UdpSocket,
    sent: u64,
}

impl Answers {
    fn open(bench: &Bench) -> Self {
        let card = bench.card("");
        Self { transmitter: card.transmitter(), card, socket: bench.detector_socket(), sent: 0 }
    }

    fn send(&mut self, to: IpAddr) {
        let to = SocketAddr::new(to, self.socket.local_addr().unwrap().port());
        self.sent += 1;
        self.transmitter.send(to, &self.sent.to_be_bytes()).unwrap();
    }

    /// Sends one answer to each address, and sees it arrive.
    fn deliver(&mut self, addresses: &[IpAddr]) {
        for &to in addresses {
            let dropped = self.transmitter.totals().dropped;
            self.send(to);
            assert!(self.transmitter.flush(TIMEOUT).unwrap());
            assert_eq!(self.transmitter.totals().dropped, dropped, "answer {} to {to}", self.sent);
            assert_eq!(receive(&self.socket).0, self.sent.to_be_bytes());
        }
    }

    /// Keeps delivering for at least [`RECHECK`].
    fn stream(&mut self, addresses: &[IpAddr]) {
        const ROUNDS: u32 = 250;
        for _ in 0..ROUNDS {
            self.deliver(addresses);
            thread::sleep(RECHECK / ROUNDS);
        }
    }
}

fn detector(bench: &Bench) -> [IpAddr; 2] {
    [bench.wire.detector.ipv4.into(), bench.wire.detector.ipv6.into()]
}

#[test]
fn a_stream_of_answers_outlives_a_flush_and_a_stale_or_failed_entry() {
    side_by_side([None, Some("stale"), Some("failed")], |state| {
        let Some(bench) = Bench::new(1, 1500) else { return };
        let (mut answers, addresses) = (Answers::open(&bench), detector(&bench));
        answers.deliver(&addresses);
        for address in addresses {
            bench.near(&match state {
                Some(state) => format!("ip neigh change {address} dev card0 nud {state}"),
                None => "ip neigh flush dev card0".into(),
            });
        }
        answers.stream(&addresses);
        assert_eq!(answers.card.stop().lost(), 0);
    });
}

#[test]
fn a_known_neighbour_that_misses_an_arp_request_loses_nothing() {
    let Some(bench) = Bench::new(1, 1500) else { return };
    let (mut answers, address) = (Answers::open(&bench), [bench.wire.detector.ipv4.into()]);
    answers.deliver(&address);
    bench.far("ip link set detector0 arp off");
    bench.near("ip neigh flush dev card0");
    thread::sleep(RECHECK);
    answers.deliver(&address);
    answers.deliver(&address);
    bench.far("ip link set detector0 arp on");
    answers.stream(&address);
}

#[test]
fn the_first_answer_after_a_pause_goes_to_a_new_mac_address() {
    // Once the kernel has only forgotten the old one, and once it knows the new one.
    side_by_side([false, true], |is_known| {
        let Some(bench) = Bench::new(1, 1500) else { return };
        let (mut answers, addresses) = (Answers::open(&bench), detector(&bench));
        answers.deliver(&addresses);
        let mac = "02:00:00:00:00:01";
        bench.far(&format!("ip link set detector0 address {mac}"));
        for address in addresses {
            let change = match is_known {
                true => format!("ip neigh replace {address} dev card0 lladdr {mac} nud stale"),
                false => format!("ip neigh delete {address} dev card0"),
            };
            bench.near(&change);
        }
        thread::sleep(RECHECK);
        answers.deliver(&addresses);
    });
}

#[test]
fn a_dead_host_that_returns_gets_its_first_answer() {
    let Some(bench) = Bench::new(1, 1500) else { return };
    let (mut answers, host) = (Answers::open(&bench), IpAddr::from([198, 18, 0, 77]));
    answers.send(host);
    answers.card.until("it is given up", |ledger| ledger.transmit.dropped["unresolved"] == 1);

    bench.far(&format!("ip address add {host}/24 dev detector0"));
    // Its ARP request tells the card's kernel of it.
    let socket = bench.on_detector(|| UdpSocket::bind((host, 0))).unwrap();
    socket.send_to(b"back", (bench.wire.card.ipv4, 9)).unwrap();
    thread::sleep(RECHECK);
    answers.deliver(&[host]);
}
