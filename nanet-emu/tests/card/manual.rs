//! The manual's command lines, as they are written there. Its programs, and the commands that it
//! shows with their output, are run by `sdk/tests/test_manual.py`.

use std::path::Path;
use std::{env, fs};

use crate::harness::{Bench, Exit, Place};
use crate::packets::{Format, ethernet, ipv4};

fn page(name: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(name)).unwrap()
}

/// The examples that start a card or write a capture, but for those that need a compiler first.
fn examples(page: &str) -> Vec<String> {
    let is_example = |line: &&str| {
        (line.starts_with("    nanet-emu run ") || line.starts_with("    nanet-emu gen --out "))
            && !["[", "receive", "plugin:"].iter().any(|word| line.contains(word))
    };
    let with_an_end = |line: &str| match line.trim_end_matches('&') {
        line if line.contains(" run ") && !line.contains(" -- ") => {
            format!("{line} --duration 50ms")
        }
        line => line.replace("--duration 5s", "--duration 500ms"),
    };
    page.replace("\\\n", "").lines().filter(is_example).map(with_an_end).collect()
}

#[test]
fn each_example_runs() {
    let Some(bench) = Bench::new(1, 1500) else { return };
    bench.near("ip link add eth1 type veth peer name eth2");
    bench.near("ip link set eth1 up; ip link set eth2 up; ip link set lo up");
    let manual = page("docs/reference/configuration.md");
    let configuration = manual.split("```toml").nth(1).unwrap().split("```").next().unwrap();
    let capture = Format::PLAIN.save(&[ethernet(&[], &ipv4(6006, &[0; 32]))]);

    for name in [
        "README.md",
        "docs/guides/monitoring.md",
        "docs/guides/new-format.md",
        "docs/guides/recording.md",
        "docs/guides/testing.md",
        "docs/reference/commands.md",
        "docs/reference/configuration.md",
        "docs/reference/stages.md",
    ] {
        let place = Place::with("my_trigger", "#!/bin/sh\nexec nanet-emu recv\n");
        place.tool("chmod +x my_trigger").succeeded();
        place.write("run.pcap", &capture);
        place.write("run.pcapng", &capture);
        // This machine may have fewer cores than the manual's.
        place.write("card.toml", configuration.replace("cpus = [2, 3]", ""));

        let examples = examples(&page(name));
        assert!(!examples.is_empty(), "{name}");
        for example in examples {
            let exit = bench.on_card(|| Exit::of(place.command("sh -c").arg(&example)));
            assert_eq!(exit.code, Some(0), "{example}\n{}", exit.stderr);
        }
    }
}
