//! Paths in a configuration file count from that file, whatever the working directory holds.

use std::fs;

use nanet_emu::card::testing::{Card, CardConfig};
use nanet_emu::stage::{Catalog, Options, Output, Record, Stage};

use crate::compile::compile;
use crate::harness::{Place, RECV};

#[test]
fn how_a_captures_name_is_read_depends_on_the_files_beside_the_configuration() {
    for name in ["run@0", "run:58913", "12:30:00"] {
        // The number of datagrams tells the files apart.
        for (beside, expected) in [(true, 20), (false, 10)] {
            let place =
                Place::with("etc/card.toml", format!("channel = [{{spec = 'pcap:{name}'}}]"));
            place.run("gen --count 10 --out etc/run").succeeded();
            let folder = if beside { "etc/" } else { "" };
            place.run(&format!("gen --count 20 --out {folder}{name}")).succeeded();
            let exit = place.run(&format!("run --config etc/card.toml -- {RECV}"));
            if name == "12:30:00" && !beside {
                exit.failed_with("etc/card.toml: `pcap:12:30:00` is not a channel");
            } else {
                exit.printed(&format!("received {expected} "));
            }
        }
    }
}

#[test]
fn a_plug_in_and_its_table_are_found_from_whatever_names_them() {
    // It refuses to start, with the first word of the file that its descriptor names.
    let (library, _) = compile(
        r#"#include <nanet_stage.h>
        #include <stdio.h>
        static int create(const nanet_setup *setup, void **state) {
            char path[4096];
            snprintf(path, sizeof path, "%s/%s", setup->folder, setup->descriptor);
            FILE *table = *state = fopen(path, "r");
            return table && fscanf(table, "%63s", setup->error) ? 1 : 2;
        }
        static void process(void *a, const nanet_record *b, size_t c, const nanet_output *d) {
            (void)a, (void)b, (void)c, (void)d;
        }
        const nanet_stage *nanet_stage_entry(void) {
            static const nanet_stage table = {
                .size = sizeof table, .version = NANET_STAGE_VERSION, .create = create, .process = process};
            return &table;
        }"#,
    );
    let place = Place::generated("--count 1");
    for (name, table, word) in [("etc/a.so", "etc/table", "beside"), ("b.so", "table", "here")] {
        place.write(table, word);
        fs::copy(library.path().join("stage.so"), place.path(name)).unwrap();
    }
    place.write("a.so", "a decoy");
    let stages = "stages = ['plugin:path=a.so,descriptor=table']";
    for (toml, options, word) in [
        (stages.into(), "", "beside"),
        (format!("[[chain]]\nchannels = [0]\n{stages}"), "", "beside"),
        (stages.into(), "--stage plugin:path=b.so,descriptor=table", "here"),
    ] {
        place.write("etc/card.toml", toml);
        let exit = place.run(&format!("run --channel pcap:in --config etc/card.toml {options}"));
        exit.logged(&format!("the plug-in says: {word}"));
    }
}

#[test]
fn a_stage_in_rust_gets_its_paths_from_the_files_folder() {
    struct Nothing;
    impl Stage for Nothing {
        fn process(&mut self, _: &[Record<'_>], _: &mut Output<'_>) {}
    }
    let (place, (paths, asked)) = (Place::new(), std::sync::mpsc::channel());
    let file = place.path("card.toml");
    fs::write(&file, "stages = ['own:table=a.csv', 'own:table=/b.csv']").unwrap();
    let catalog = Catalog::default().with("own", move |options: &mut Options| {
        paths.send(options.path("table")?.unwrap()).unwrap();
        Ok(Nothing)
    });
    let config = CardConfig::new().file(file).stage("own:table=c.csv").catalog(catalog);
    let _card = Card::start(config).unwrap();
    let expected = [place.path("a.csv"), "/b.csv".into(), "c.csv".into()];
    assert_eq!(Vec::from_iter(asked.try_iter()), expected);
}

#[test]
fn the_default_recording_gives_way_to_the_files() {
    let card = "emu run --channel pcap:in --wait-clients 0 --config etc/card.toml \
                --default-record state/run --default-record-keep 256k";
    // In each folder, about how many of the 1000 datagrams are kept.
    for (toml, in_state, in_own) in [
        ("", 100..250, 0..1),
        ("record_keep = '2M'", 1000..1100, 0..1),
        ("record = '../own/run'", 0..1, 1000..1100),
        ("record = '../own/run'\nrecord_size = '200k'", 0..1, 1000..1100),
    ] {
        let place = Place::generated("--count 1000");
        let line = format!("mkdir etc state own; echo \"{toml}\" > etc/card.toml; {card}");
        place.shell(&line).succeeded();
        let kept = |folder| place.files(folder).iter().map(|file| file.1).sum::<u64>() / 1100;
        assert!(in_state.contains(&kept("state")) && in_own.contains(&kept("own")), "{toml}");
    }
}
