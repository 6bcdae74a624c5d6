//! The manual's command lines, as they are written there. Its programs, and the commands that it
//! shows with their output, are run by `sdk/tests/test_manual.py`.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::{env, fs};

use crate::harness::{Bench, NANET_EMU, command, folder};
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
    for line in [
        "link add eth1 type veth peer name eth2",
        "link set eth1 up",
        "link set eth2 up",
        "link set lo up",
    ] {
        bench.near(&format!("ip {line}"));
    }
    let programs = Path::new(NANET_EMU).parent().unwrap().display();
    let path = format!("{programs}:{}", env::var("PATH").unwrap());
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
        let place = folder();
        let write = |name: &str, content: &[u8]| {
            fs::write(place.path().join(name), content).unwrap();
            fs::set_permissions(place.path().join(name), fs::Permissions::from_mode(0o755))
                .unwrap();
        };
        write("run.pcap", &capture);
        write("run.pcapng", &capture);
        // This machine may have fewer cores than the manual's.
        write("card.toml", configuration.replace("cpus = [2, 3]", "").as_bytes());
        write("my_trigger", b"#!/bin/sh\nexec nanet-emu recv\n");

        let examples = examples(&page(name));
        assert!(!examples.is_empty(), "{name}");
        for example in examples {
            let mut shell = command("sh".as_ref(), "-c");
            shell.arg(&example).current_dir(&place).env("NANET_DEVICE", "device");
            let exit = bench.run(shell.env("PATH", &path));
            assert_eq!(exit.code, Some(0), "{example}\n{}", exit.stderr);
        }
    }
}
