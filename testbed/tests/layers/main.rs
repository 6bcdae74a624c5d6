//! Holds the workspace to the layers of docs/internals/architecture.md.
#![allow(clippy::unwrap_used)]

mod modules;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use self::modules::{Crate, ModulePath};

/// From the top down. A module may use those of its own line, and of the lines below.
const CARD: &[&[&str]] = &[
    &["cli"],
    &["card", "inspect"],
    &["control", "monitor"],
    &["poll"],
    &["link"],
    &["config", "stage"],
];
const ENGINE: &[&[&str]] = &[
    &["engine"],
    &["impair", "protocol", "rdma", "router", "stage"],
    &["channels", "counters", "error", "field", "prefault", "record", "recycle", "spool", "units"],
];
const FABRIC: &[&[&str]] = &[
    &["cli"],
    &["draw"],
    &["replay", "sweep"],
    &["model"],
    &["routing"],
    &["topology"],
    &["keys", "rng", "units"],
];

fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn cargo(arguments: &str) -> String {
    let mut command = Command::new(env!("CARGO"));
    let output = command.args(arguments.split(' ')).current_dir(workspace()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// The imports that lead up a layer, and the modules that are in no layer.
fn upward_imports(modules: &Crate, layers: &[&[&str]]) -> BTreeSet<String> {
    let depth = |name: &String| layers.iter().position(|layer| layer.contains(&&**name));
    let fault = |(from, to): (ModulePath, ModulePath)| match [from.first()?, to.first()?].map(depth)
    {
        [Some(user), Some(used)] if user <= used => None,
        _ => Some(format!("{} uses {}", from.join("::"), to.join("::"))),
    };
    modules.imports().into_iter().filter_map(fault).collect()
}

/// The imports between sibling modules that are part of a circle.
fn circular_imports(modules: &Crate) -> BTreeSet<String> {
    // Two modules are siblings, or lie within siblings, where their paths part.
    let siblings = |(from, to): (ModulePath, ModulePath)| {
        let parting = from.iter().zip(&to).position(|(from, to)| from != to)?;
        Some((from[..=parting].join("::"), to[..=parting].join("::")))
    };
    let edges: BTreeSet<_> = modules.imports().into_iter().filter_map(siblings).collect();
    let graph: petgraph::graphmap::DiGraphMap<&str, ()> =
        edges.iter().map(|(from, to)| (&**from, &**to)).collect();
    let leads_back = |(from, to): &&(String, String)| {
        petgraph::algo::has_path_connecting(&graph, &**to, &**from, None)
    };
    edges.iter().filter(leads_back).map(|(from, to)| format!("{from} uses {to}")).collect()
}

#[test]
fn the_card_the_engine_and_the_fabric_import_downwards_only() {
    for (folder, layers) in
        [("nanet-emu", CARD), ("nanet-engine", ENGINE), ("nanet-fabric", FABRIC)]
    {
        let faults =
            upward_imports(&Crate::read(&workspace().join(folder).join("src/lib.rs")), layers);
        assert!(faults.is_empty(), "in {folder}: {faults:#?}");
    }
}

#[test]
fn no_crate_has_modules_that_import_each_other_in_a_circle() {
    let metadata: serde_json::Value =
        serde_json::from_str(&cargo("metadata --no-deps --format-version 1")).unwrap();
    let packages = metadata["packages"].as_array().unwrap().iter();
    let targets = packages.flat_map(|package| package["targets"].as_array().unwrap());
    let roots: Vec<PathBuf> = (targets.filter(|target| target["kind"][0] != "test"))
        .map(|target| target["src_path"].as_str().unwrap().into())
        .collect();
    assert!(roots.contains(&workspace().join("nanet-engine/src/lib.rs")), "{roots:?}");
    let circles = roots.iter().map(|root| (root, circular_imports(&Crate::read(root))));
    let circles: Vec<_> = circles.filter(|(_, imports)| !imports.is_empty()).collect();
    assert!(circles.is_empty(), "{circles:#?}");
}

#[test]
fn nothing_that_a_poll_thread_runs_writes_to_the_log() {
    let card = Crate::read(&workspace().join("nanet-emu/src/lib.rs"));
    let is_data_path = |module: &ModulePath| {
        let names = ["poll", "queue", "egress", "xsk", "neighbours", "read_ahead", "plugin"];
        module.iter().any(|name| names.contains(&&**name))
    };
    let logging = card.mentions().filter(|(_, path)| path[0] == "log").map(|(module, _)| module);
    let (faults, others): (Vec<_>, Vec<_>) = logging.partition(|module| is_data_path(module));
    assert!(faults.is_empty() && !others.is_empty(), "{faults:?}");
}

#[test]
fn the_engine_and_the_plain_card_keep_their_dependencies_few() {
    let xdp_and_cli = ["aya", "xsk-rs", "clap", "ratatui"];
    let io = ["pcap-file", "crossbeam-channel", "libloading", "log", "socket2"];
    for (package, unwanted) in [
        ("nanet-engine", [&xdp_and_cli[..], &io].concat()),
        ("nanet-emu --no-default-features", xdp_and_cli.into()),
        ("clop-python", xdp_and_cli.into()),
    ] {
        let tree = cargo(&format!("tree --locked --edges normal --prefix none -p {package}"));
        let names: BTreeSet<_> = tree.lines().filter_map(|line| line.split(' ').next()).collect();
        assert!(names.contains("clop-abi"), "{tree}");
        assert!(!unwanted.iter().any(|name| names.contains(name)), "{package} needs {names:?}");
    }
}

/// Otherwise the engine and the card would be compiled once for each. nanet-emu/Cargo.toml has the remedy.
#[test]
fn the_tests_and_the_installer_use_the_features_of_a_plain_build() {
    let crates = |selection: &str| -> BTreeSet<String> {
        let tree = cargo(&format!("tree --locked --prefix none --format {{p}}:{{f}} {selection}"));
        tree.lines().map(|line| line.trim_end_matches(" (*)").into()).collect()
    };
    let plain = crates("--workspace --edges normal,build");
    let installed =
        crates("--workspace --exclude clop-python --exclude nanet-fuzz --edges normal,build");
    for (part, whole) in [(&installed, &plain), (&plain, &crates("--workspace"))] {
        assert_eq!(Vec::from_iter(part.difference(whole)), [""; 0]);
    }
}

#[test]
fn a_circle_is_found_through_a_re_export_and_within_a_function() {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path().join("lib.rs");
    let source = "
        pub use top::Top as Renamed;
        mod top { use crate::{middle::{self, inner::Item}}; pub struct Top; }
        mod middle { pub mod inner { fn f() { super::super::bottom::g() } } }
        mod bottom { pub fn g() -> crate::Renamed { todo!() } }
        mod aside { use crate::top::*; mod tests { use crate::unlisted::Item; } }
        mod unlisted {}";
    fs::write(&root, source).unwrap();
    let modules = Crate::read(&root);
    let found = Vec::from_iter(circular_imports(&modules));
    assert_eq!(found, ["bottom uses top", "middle uses bottom", "top uses middle"]);
    let upward = upward_imports(&modules, &[&["aside", "top"], &["middle"], &["bottom"]]);
    assert_eq!(Vec::from_iter(upward), ["bottom uses top"]);
}
