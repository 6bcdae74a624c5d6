//! `rich-trigger rings`.

use std::fs;

use na62::sim::{Beam, Event, tube_position};
use na62::{Time, m2egp};
use serde_json::json;
use tempfile::TempDir;

use crate::command::run;

pub fn folder_with(events: &[u8]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("events"), events).unwrap();
    folder
}

pub fn file_of(events: &[Event]) -> Vec<u8> {
    events.iter().flat_map(Event::m2egp).collect()
}

fn bright_events(count: usize) -> Vec<Event> {
    Beam::new(3).rings(1..=1).ring_hits(25.0).events().take(count).collect()
}

/// An event with these ids, even those that a `Writer` would refuse.
pub fn event_at(time: Time, ids: &[u16]) -> Vec<u8> {
    let mut room = [0; m2egp::ROOM];
    let mut writer = m2egp::Writer::new(&mut room);
    ids.iter().for_each(|_| writer.push(0).unwrap());
    let mut event = writer.finish(time).bytes().to_vec();
    let ids: Vec<_> = ids.iter().flat_map(|id| id.to_le_bytes()).collect();
    event[m2egp::HEADER..][..ids.len()].copy_from_slice(&ids);
    event
}

pub fn event_of(ids: &[u16]) -> Vec<u8> {
    event_at(Time::default(), ids)
}

#[test]
fn json_has_each_events_rings_where_the_map_puts_them() {
    let events = bright_events(20);
    let folder = folder_with(&file_of(&events));
    let shifted = (0..2048).filter_map(|id| {
        tube_position(id).map(|[x, y]| format!("{id};{};{y}\n", x - 150.0).replace('.', ","))
    });
    let table = format!("Channel;x_mm;y_mm\n{}", shifted.collect::<String>());
    fs::write(folder.path().join("map"), table).unwrap();

    for (options, shift) in
        [("histogram", 0.0), ("almagest", 0.0), ("almagest --pmt-map map", -150.0)]
    {
        let line = format!("rings events --json --algorithm {options}");
        let lines = run(folder.path(), &line).expect(0, "").lines();
        assert_eq!(lines.len(), events.len());
        for (line, event) in lines.iter().zip(&events) {
            let (found, truth) = (&line["rings"][0], &event.rings[0]);
            for (key, value) in [("x", truth.x + shift), ("y", truth.y), ("radius", truth.radius)] {
                assert!((found[key].as_f64().unwrap() - f64::from(value)).abs() < 6.0, "{line}");
            }
            assert_eq!(line["coarse_time"], event.time.coarse);
        }
    }
}

#[test]
fn empty_events_and_repeated_or_unknown_ids_are_counted() {
    let ring = &bright_events(1)[0].hits;
    let wild = event_of(&[ring, &ring[..3], &[500, 0xFFFF][..]].concat());
    let folder = folder_with(&[event_of(&[]), event_of(&[0; 255]), event_of(ring), wild].concat());

    let lines = run(folder.path(), "rings events --json").expect(0, "have their ids: 2").lines();
    let counts =
        |n: usize| ["hits", "repeated_hits", "unknown_hits"].map(|key| lines[n][key].clone());
    assert_eq!([counts(0), counts(1), counts(3)], [[0, 0, 0], [1, 254, 0], [ring.len(), 3, 2]]);
    assert_eq!([&lines[0]["rings"], &lines[1]["rings"]], [&json!([]); 2]);
    assert_eq!(lines[3]["rings"], lines[2]["rings"]);
}

#[test]
fn a_file_cut_anywhere_gives_its_whole_events_and_says_where_it_ends() {
    let event = event_of(&[1; 9]);
    for cut in 1..event.len() {
        let folder = folder_with(&[&event, &event[..cut]].concat());
        let cause = format!("cut off {cut} bytes into event 1, which starts at byte 48");
        assert_eq!(run(folder.path(), "rings events --json").expect(1, &cause).lines().len(), 1);
    }
}

#[test]
fn other_files_are_refused_by_name() {
    let folder = folder_with(b"channel,x_mm,y_mm\n0,-0.3,0\n1,0.3,0\n");
    for (line, code, words) in [
        ("rings events", 1, "cannot read events: event 0, at byte 0, lacks the 0xFFFF"),
        ("rings /dev/zero", 1, "lacks the 0xFFFF"),
        ("rings /dev/null", 0, "/dev/null is empty"),
        ("rings /dev/null --pmt-map events", 0, "the map spans only 0.6 mm"),
        ("rings absent", 1, "cannot open absent"),
        ("rings events --pmt-map /dev/zero", 1, "the map /dev/zero: it is over 16 MiB"),
        ("rings events --svg events", 1, "cannot create events"),
    ] {
        assert_eq!(run(folder.path(), line).expect(code, words).stdout, "");
    }
}

#[test]
fn a_picture_has_each_hit_and_ring_with_y_upwards() {
    let events = bright_events(3);
    let folder = folder_with(&file_of(&events));
    let text = run(folder.path(), "rings events --svg new/pictures --count 2").expect(0, "").stdout;
    assert!(text.contains("event 1: ") && !text.contains("event 2"), "{text}");
    assert_eq!(fs::read_dir(folder.path().join("new/pictures")).unwrap().count(), 2);

    let picture = fs::read_to_string(folder.path().join("new/pictures/event-000001.svg")).unwrap();
    let picture = roxmltree::Document::parse(&picture).unwrap();
    let of =
        |class| picture.descendants().filter(move |node| node.attribute("class") == Some(class));
    assert_eq!([of("hit").count(), of("ring").count()], [events[1].hits.len(), 1]);
    let y: f32 = of("ring").next().unwrap().attribute("cy").unwrap().parse().unwrap();
    assert!((y + events[1].rings[0].y).abs() < 6.0);
}

#[test]
fn old_pictures_are_kept_unless_they_are_to_be_overwritten() {
    let folder = folder_with(&event_of(&[1, 2]));
    let path = |suffix| folder.path().join(format!("event-000000.svg{suffix}"));
    for (old, option) in [("first", ""), ("second", "--overwrite")] {
        fs::write(path(""), old).unwrap();
        run(folder.path(), &format!("rings events --svg . {option}")).expect(0, "");
        assert!(fs::read_to_string(path("")).unwrap().contains("<svg"));
    }
    assert!(fs::read(path(".~1~")).unwrap() == b"first" && !path(".~2~").exists());
}
