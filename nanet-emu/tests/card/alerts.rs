//! The alert rules and the dashboard's queries, which `promtool` evaluates on a card's own pages.

use std::collections::{BTreeMap, BTreeSet};
use std::net::UdpSocket;
use std::ops::Range;
use std::time::Duration;
use std::{fs, thread};

use clop::{ClopConfig, Poll};
use nanet_engine::counters::State;
use serde_json::{Value, json};

use crate::harness::{Bench, Exit, Place, has, scrape};

const RULES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/monitoring/alerts.yml");
const DASHBOARD: &str = include_str!("../../examples/monitoring/grafana.json");
/// The minutes of the last healthy page, and of the last page that the card gave.
const LAST_HEALTHY: usize = 4;
const LAST_UP: usize = 11;

/// The pages of a card on which all goes well and then all goes wrong, and the names of the
/// sender that loses datagrams and of the one that stops.
fn pages(bench: &Bench) -> (Vec<String>, [String; 2]) {
    bench.near("ip link set lo up");
    let stages = "--stage reorder:hold=10ms --stage merge:hold=2s,sources=3";
    let options = format!("--channel udp:{} {stages} --metrics 127.0.0.1:0", bench.target());
    let mut card = bench.start(&options);
    let [steady, lossy, stopping] = [(); 3].map(|()| bench.detector_socket());
    let mut pages = Vec::new();
    let mut turn_page = || {
        // Longer than the card keeps a page.
        thread::sleep(Duration::from_millis(60));
        pages.push(bench.on_card(|| scrape(card.metrics_address())));
    };
    let send = |sockets: &[&UdpSocket], keys: Range<u32>| {
        for (key, socket) in keys.flat_map(|key| sockets.iter().map(move |socket| (key, socket))) {
            socket.send_to(&key.to_be_bytes(), bench.target()).unwrap();
        }
    };
    let await_events = |count| card.until("they are out", |ledger| ledger.records.emitted >= count);

    // A run's first events wait for a whole hold. They go unread, before the first page.
    send(&[&steady, &lossy, &stopping], 0..5);
    await_events(5);
    let mut ring = card.register(ClopConfig::new(64, 4096).max_records(1));
    for first in (5..).step_by(9).take(LAST_HEALTHY + 1) {
        send(&[&steady, &lossy, &stopping], first..first + 9);
        await_events(u64::from(first + 9));
        while let Poll::Ready(_) = ring.try_wait().unwrap() {}
        turn_page();
    }

    // One sender lags by over half the hold, and then stops. Another leaves keys out. The
    // application takes no more buffers, and somebody sends a datagram that has no key.
    send(&[&steady, &lossy], 50..51);
    thread::sleep(Duration::from_millis(1200));
    send(&[&stopping], 50..51);
    send(&[&steady], 51..120);
    send(&[&lossy], 55..120);
    steady.send_to(b"?", bench.target()).unwrap();
    await_events(120);
    for key in 120..126 {
        send(&[&steady, &lossy], key..key + 1);
        turn_page();
    }
    bench.near("ip link set card0 down");
    card.until("it is down", |ledger| ledger.channels[0].state == State::Down);
    turn_page();
    drop(ring);
    card.stop_after_loss("no_buffer records");

    let name = |socket: UdpSocket| {
        format!("{}:{}", bench.wire.detector.ipv4, socket.local_addr().unwrap().port())
    };
    (pages, [lossy, stopping].map(name))
}

/// The pages as `promtool`'s series, a minute apart, and then two failed scrapes.
fn series(pages: &[String]) -> Vec<Value> {
    let target = r#"instance="card",job="nanet-emu""#;
    let mut all = BTreeMap::new();
    for (minute, page) in pages.iter().enumerate() {
        for line in page.lines().filter(|line| line.starts_with("nanet_")) {
            let (series, value) = line.rsplit_once(' ').unwrap();
            let (name, labels) = series.split_once('{').unwrap_or((series, "}"));
            let values = all.entry(format!("{name}{{{target},{labels}"));
            values.or_insert_with(|| vec!["_"; pages.len()])[minute] = value;
        }
    }
    all.insert(format!("up{{{target}}}"), [vec!["1"; pages.len()], vec!["0"; 2]].concat());
    all.iter()
        .map(|(series, values)| json!({"series": series, "values": values.join(" ")}))
        .collect()
}

/// Demands that a query gives exactly the series with these labels.
fn expect(query: &str, minute: usize, labels: impl IntoIterator<Item = String>) -> Value {
    let sample = |labels| json!({"labels": format!("{{{labels}}}"), "value": 1});
    let samples: Vec<_> = labels.into_iter().map(sample).collect();
    json!({"expr": query, "eval_time": format!("{minute}m"), "exp_samples": samples})
}

#[test]
fn each_alert_fires_only_after_the_faults_and_each_panel_has_data() {
    let Some(bench) = Bench::new(1, 1500).filter(|_| has("promtool")) else { return };
    let (mut pages, [lossy, stopping]) = pages(&bench);
    // No veth drops frames as a NIC does.
    for (count, page) in pages.iter_mut().skip(LAST_HEALTHY).enumerate() {
        *page += &format!("nanet_upstream_dropped_total{{reason=\"nic_dropped\"}} {count}\n");
    }
    assert_eq!(pages.len(), LAST_UP + 1);

    let alerts = [
        ("NanetCardGone", String::new()),
        ("NanetChannelNotUp", r#"state="down""#.into()),
        ("NanetOutage", String::new()),
        ("NanetDropping", r#"part="stages""#.into()),
        ("NanetDropping", r#"part="records""#.into()),
        ("NanetNicDropping", String::new()),
        ("NanetGaps", r#"stage="reorder",kind="missing""#.into()),
        ("NanetGaps", r#"stage="merge",kind="incomplete""#.into()),
        ("NanetSourceLosing", format!(r#"stage="reorder",source="{lossy}""#)),
        ("NanetSourceSilent", format!(r#"stage="reorder",source="{stopping}""#)),
        ("NanetSourceSilent", format!(r#"stage="merge",source="{stopping}""#)),
        ("NanetHoldTooShort", r#"stage="merge""#.into()),
        ("NanetApplicationBehind", String::new()),
        ("NanetSlow", String::new()),
    ];
    let rules = fs::read_to_string(RULES).unwrap();
    let shipped = rules.lines().filter_map(|line| line.trim().strip_prefix("- alert: "));
    assert_eq!(shipped.collect::<BTreeSet<_>>(), alerts.iter().map(|(name, _)| *name).collect());
    // A misspelt name in a branch that no fault here reaches would never fire.
    for text in [&rules, DASHBOARD] {
        let words = text.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
        for name in words.filter(|word| word.starts_with("nanet_")) {
            assert!(pages[LAST_UP].contains(&format!("\n{name}")), "{name} is not on the page");
        }
    }

    let fired = r#"group by (alertname, state, part, stage, kind, source)
        (count_over_time(ALERTS{alertstate="firing"}[1h]))"#;
    let labels = alerts.map(|(name, labels)| format!(r#"alertname="{name}",{labels}"#));
    let mut checks = vec![expect(fired, LAST_HEALTHY, []), expect(fired, LAST_UP + 2, labels)];
    let dashboard: Value = DASHBOARD.parse().unwrap();
    let panels = dashboard["panels"].as_array().unwrap();
    for target in panels.iter().flat_map(|panel| panel["targets"].as_array().unwrap()) {
        let query = target["expr"].as_str().unwrap().replace("$instance", "card");
        let query = query.replace("$__rate_interval", "10m").replace("$__range", "1h");
        // Without its filter for what is not zero, since not everything is lost here.
        let query = format!("group({})", query.replace(" > 0", ""));
        checks.push(expect(&query, LAST_UP, [String::new()]));
    }

    // YAML takes JSON.
    let test =
        json!({"interval": "1m", "input_series": series(&pages), "promql_expr_test": checks});
    let place =
        Place::with("test.yml", json!({"rule_files": [RULES], "tests": [test]}).to_string());
    Exit::of(place.command("promtool check rules --lint-fatal").arg(RULES)).succeeded();
    place.tool("promtool test rules test.yml").succeeded();
}
