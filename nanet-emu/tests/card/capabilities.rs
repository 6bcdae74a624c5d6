//! The card gives its privilege up before it serves.

use std::collections::HashMap;
use std::fs;

use nanet_traffic::Generator;

use crate::compile::compile;
use crate::harness::{Bench, Card, Exit, NOBODY, Place, RECV, eventually, is_root, large_clop};

#[test]
fn no_thread_of_a_serving_card_holds_a_capability() {
    let Some(bench) = Bench::new(1, 1500) else { return };
    bench.near("ip link set lo up");
    let mut live = bench.card("--record run.pcapng --metrics 127.0.0.1:0");
    holds_no_capability(&live, &["poll", "accept", "client", "metrics", "record", "resolve"]);
    // More than a replay reads ahead, so that its reader thread is still running below.
    bench.generate(&Generator::new(bench.target(), 64, 1000));
    live.stop();
    let replay = live.place.card(&format!("--channel pcap:run.pcapng --wait-clients 2 -- {RECV}"));
    holds_no_capability(&replay, &["poll", "accept", "client", "read"]);
}

#[test]
fn capabilities_from_the_programs_file_never_reach_a_plug_in() {
    if !is_root() {
        return;
    }
    let announces = "#include <stdio.h>\n\
        __attribute__((constructor)) static void loaded(void) { puts(\"loaded\"); }\n";
    let (built, _) = compile(&(announces.to_owned() + include_str!("../../examples/pack.c")));
    // Not in /tmp, which may be mounted `nosuid`.
    let place = Place::within("/var/tmp".as_ref());
    fs::copy(built.path().join("stage.so"), place.path("stage.so")).unwrap();
    place.install();
    let run = "run --channel udp:127.0.0.1:0 --duration 1ms";
    let with_plug_in = format!("{run} --stage plugin:path=stage.so,descriptor=bytes=64,wait_us=1");

    // Those that the starter hands over, as the unit does, are no reason to refuse.
    let lent = format!("setpriv --reuid {NOBODY} --inh-caps +net_raw --ambient-caps +net_raw");
    place.tool(&format!("{lent} ./nanet-emu {with_plug_in}")).succeeded().printed("loaded");

    place.tool("setcap cap_net_raw=ep nanet-emu").succeeded();
    let exit = Exit::of(&mut place.as_nobody(&with_plug_in));
    exit.failed_with("file grants it privilege");
    assert_eq!(exit.stdout, "");
    Exit::of(&mut place.as_nobody(run)).succeeded();
    Exit::of(&mut place.as_nobody("doctor")).printed("setcap -r");
}

/// Checks every thread, once a thread of each of these `kinds` is running.
fn holds_no_capability(card: &Card, kinds: &[&str]) {
    let _ring = card.register(large_clop());
    let statuses = eventually("every kind of thread is there", || {
        let statuses = card.process.threads();
        let is_there = |kind| statuses.iter().any(|own| own["Name"] == format!("nanet-{kind}"));
        kinds.iter().all(is_there).then_some(statuses)
    });
    assert_no_capabilities(&statuses);
}

pub fn assert_no_capabilities(threads: &[HashMap<String, String>]) {
    assert!(threads.len() > 1, "the card has exited");
    for status in threads {
        for set in ["CapInh", "CapPrm", "CapEff", "CapAmb"] {
            assert_eq!(status[set], "0000000000000000", "{set} of {}", status["Name"]);
        }
        assert_eq!(status["NoNewPrivs"], "1");
    }
}
