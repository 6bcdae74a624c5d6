//! The metrics, `top` and `doctor`.

use std::net::TcpStream;

use crate::harness::{
    Bench, Card, Exit, NANET_EMU, Place, has, http, large_clop, next, scrape, until,
};
use crate::packets::capture_of;

#[test]
fn promtool_accepts_the_metrics_and_a_spec_stays_text() {
    let name = "a\"} 1\nevil\\";
    let card = Place::with(name, capture_of(&[&b"abc"[..]; 3])).card_by(|place, run| {
        let options =
            "--metrics 127.0.0.1:0 --fault duplicate=1 --record /dev/null --stage strip:bytes=1";
        let mut card = place.emu(&format!("{run} {options} --channel"));
        card.arg(format!("pcap:./{name}"));
        card
    });
    let mut ring = card.register(large_clop().timeout(std::time::Duration::MAX));
    let _held = next(&mut ring);

    let answer = http(card.metrics_address(), b"GET /metrics?x=1 HTTP/1.1\r\nHost: card\r\n\r\n");
    let (head, page) = answer.split_once("\r\n\r\n").unwrap();
    assert!(head.starts_with("HTTP/1.1 200"));
    assert!(head.contains(&format!("Length: {}\r", page.len())));
    let clop = format!("clop=\"0\",percentile=\"100\",pid=\"{}\"", std::process::id());
    let owner = format!("clop=\"0\",pid=\"{}\"", std::process::id());
    for line in [
        &format!("nanet_buffer_latency_seconds_bucket{{{owner},le=\"0.001\"}} 0\n"),
        &format!("nanet_buffer_latency_seconds_bucket{{{owner},le=\"0.0025\"}} 1\n"),
        &format!("nanet_buffer_latency_seconds_sum{{{owner}}} 0.002\n"),
        &format!("nanet_buffer_latency_seconds_count{{{owner}}} 1\n"),
        "nanet_channel_received_total{channel=\"0\"} 3\n",
        "nanet_faults_total{channel=\"0\",kind=\"duplicated\"} 3\n",
        "nanet_records_delivered_total 6\n",
        &format!("nanet_clop_latency_seconds{{{clop}}} 0.002\n"),
        r#"/a\"} 1\nevil\\"} 1"#,
    ] {
        assert!(page.contains(line), "{line}: {page}");
    }
    if has("promtool") {
        Place::with("page", page).shell("promtool check metrics < page").succeeded();
    }
}

#[test]
fn silent_and_garbled_http_clients_keep_nobody_out() {
    let (mut card, _) = Card::on_loopback("--metrics 127.0.0.1:0");
    let address = card.metrics_address();
    let _silent: Vec<_> = (0..100).map(|_| TcpStream::connect(address).unwrap()).collect();
    assert!(http(address, b"\0\xff\r\n\r\n").starts_with("HTTP/1.1 400"));
    assert!(http(address, b"GET / HTTP/1.0\r\n\r\n").starts_with("HTTP/1.1 404"));
    assert!(http(address, b"PUT /metrics HTTP/1.1\r\n\r\n").starts_with("HTTP/1.1 405"));
    assert!(!http(address, &[b'A'; 1 << 20]).contains("200"));
    assert!(scrape(address).contains("nanet_datagrams_received_total 0"));
    until("the threads are few", || card.process.threads().len() < 40);

    let second = format!("run --channel udp:127.0.0.1:0 --duration 1s --metrics {address}");
    Place::new().run(&second).failed_with("cannot serve metrics");
    card.stop();
}

#[test]
fn top_shows_a_card_outlives_it_and_quits() {
    let (mut card, socket) = Card::on_loopback("--stage reorder:hold=1ms");
    let top = format!("top --interval 50ms --device {}", card.device().display());
    let place = Place::new();
    place.run(&top).failed_with("needs a terminal");
    if !has("tmux") {
        return;
    }
    let tmux = |line: &str| place.tool(&format!("tmux -f /dev/null -S server {line}"));
    let shows = |words: &str| until(words, || tmux("capture-pane -p").stdout.contains(words));
    // The timeout ends the session, and so its server, even if the test fails.
    let session = format!("new-session -d -x 80 -y 24 timeout --foreground 120 {NANET_EMU} {top}");
    tmux(&session).succeeded();
    shows("no loss");
    for number in (0..=50_u32).filter(|number| number % 5 != 2) {
        socket.send(&number.to_be_bytes()).unwrap();
    }
    shows("record unmatched");
    shows(&format!("whose: {} (19.6% missing)", socket.local_addr().unwrap()));
    card.stop();
    shows("the card has gone");
    tmux("send-keys q").succeeded();
    until("it quits", || tmux("has-session").code != Some(0));
}

#[test]
fn doctor_changes_nothing_and_its_commands_mend_what_it_finds() {
    let Some(bench) = Bench::new(16, 1500) else { return };
    let (place, name) = (Place::new(), "a;b'$c");
    let doctor = || bench.run(&format!("doctor {name}"));
    let state =
        || bench.near(&format!("ip -d link show {name}; ethtool -k {name}; ethtool -l {name}"));
    bench.near(&format!("ip link set card0 down; ip link set card0 name {name}"));

    let (before, findings) = (state(), doctor());
    assert_eq!((findings.code, state()), (Some(1), before));
    let findings =
        findings.printed("FAIL  link").printed("warn  queues").printed("lower the peer's tx first");
    bench.far("ethtool -L detector0 tx 8");
    // Only those for the interface, which is this test's own.
    for line in findings.stdout.lines().filter_map(|line| line.trim().strip_prefix("$ sudo ")) {
        if line.starts_with("ip link") || line.starts_with("ethtool") {
            bench.on_card(|| place.shell(line)).succeeded();
        }
    }
    let well = doctor().succeeded().stdout;
    assert!(well.contains("ok    queues        8") && !well.contains("FAIL"), "{well}");
    assert!(well.contains("native-copy: veth has no zero-copy") || well.contains("does not tell"));

    let card = bench.start(&format!("--channel xdp:{name}:7 --frames 256"));
    assert!(doctor().stdout.contains("has XDP program"));
    drop(card);
    bench.far("ethtool -L detector0 tx 16");
    assert!(doctor().stdout.contains("warn  mode"));
    let advice = bench.on_card(|| Exit::of(&mut place.as_nobody("doctor"))).stdout;
    assert!(advice.contains("start the card with sudo") && !advice.contains("setcap"), "{advice}");
    bench.run("doctor absent").failed_with("there is no interface absent");
}
