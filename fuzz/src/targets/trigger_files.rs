//! What `rich-trigger` reads: a map of tubes, and a file of events.

use std::fmt::Write;

use fastrand::Rng;
use na62::m2egp;
use na62::sim::Beam;
use rich_trigger::event_file;
use rich_trigger::find::Algorithm;
use rich_trigger::map::TubeMap;

pub fn seed_map(rng: &mut Rng) -> Vec<u8> {
    let mut text = rng.choice(["", "\u{feff}", "A \"title\"\r\n\r\n", "# "]).unwrap().to_owned();
    text += "Channel;x_mm;y_mm;note\n";
    for row in 0..rng.u16(1..8) {
        let (x, y) = (rng.i16(-3000..3000), rng.i16(-300..300));
        let note = rng.choice(["", "\"a;\nb\"", "\n;;", "\n# c"]).unwrap();
        writeln!(text, "{};{};{y};{note}", 250 * row, f32::from(x) / 8.0).unwrap();
    }
    let (from, to) = rng.choice([(";", ","), (";", "\t"), (".", ",")]).unwrap();
    text.replace(from, to).into()
}

/// A refusal has a remedy, and a map that is accepted reads back from its plainest form.
pub fn check_map(bytes: &[u8]) {
    match TubeMap::parse(bytes) {
        Err(refusal) => assert!(format!("{refusal:#}").contains("\nhelp: "), "{refusal:#}"),
        Ok(map) => {
            let mut plain = String::from("channel,x_mm,y_mm\n");
            for (id, tube) in map.positions().iter().enumerate() {
                tube.iter().for_each(|tube| writeln!(plain, "{id},{},{}", tube.x, tube.y).unwrap());
            }
            assert!(TubeMap::parse(plain.as_bytes()).unwrap() == map);
        }
    }
}

pub fn seed_events(rng: &mut Rng) -> Vec<u8> {
    let beam = Beam::new(rng.u64(..)).rings(0..=7).stray_hits(rng.f64() * 20.0);
    beam.events().take(rng.usize(1..4)).flat_map(|event| event.m2egp()).collect()
}

/// A file reads as the same bytes do in a buffer. Each id is accounted for, and each ring is finite.
pub fn check_events(bytes: &[u8]) {
    let (mut file, map) = (event_file::read(bytes), TubeMap::generated());
    for expected in m2egp::events(bytes) {
        let Ok(expected) = expected else { return assert!(file.next().unwrap().is_err()) };
        assert_eq!(file.next().unwrap().unwrap(), expected.bytes());
        let located = map.locate(expected.hits());
        assert_eq!(located.hits.len() + located.unknown + located.repeated, expected.hits().len());
        for ring in Algorithm::ALL.into_iter().flat_map(|how| how.rings(&located.hits)) {
            let is_sound = (ring.x + ring.y).is_finite() && (1.0..255.0).contains(&ring.radius);
            assert!(is_sound, "{ring:?}");
        }
    }
    assert!(file.next().is_none());
}
