//! `hits`: each hit comes out once, in order and in its own slice, or is counted.

use clop::Slice;

use crate::input::Choices;
use crate::traffic::{self, join_options, left_over, play};

/// A hit is its time after the datagram's base, and a byte that is zero if it is to be left out.
const SIZE: usize = 3;

pub fn check(input: &[u8]) {
    let choices = &mut Choices::new(input);
    let slice = choices.one_of(&[16, 1, 1000, 1 << 41]);
    let overlap = choices.one_of(&[0, 1, slice / 2, slice]);
    let wrap = choices.one_of(&[None, None, Some(slice * 4), Some(slice * 5000 + 7)]);
    let (keeps_all, options) = (choices.any::<bool>(), join_options(choices));
    let sent = traffic::datagrams(choices, |choices, _, key| {
        let mut data = key.wrapping_mul(7).to_le_bytes().to_vec();
        for n in 0..choices.one_of(&[3, 1, 0, 9, 500]) {
            let wild = n < 4 && choices.below(8) == 7;
            data.extend(if wild { choices.any() } else { n * 5 % 13_u16 }.to_le_bytes());
            data.push(n as u8 % 5);
        }
        data
    });
    let mut spec = format!("hits:skip=8,size={SIZE},base=u64le@0,time=u16le@0,{options}");
    spec += &format!(",slice={slice},overlap={overlap}");
    spec.extend(wrap.map(|wrap| format!(",wrap={wrap}")));
    spec.extend((!keeps_all).then_some(",keep=u8@2"));
    let outcome = play(&spec, &sent);

    let wrapped = |time: u64| wrap.map_or(time, |wrap| time % wrap);
    let datagrams = sent.iter().filter_map(|own| own.data.split_first_chunk());
    let went_in = datagrams.clone().flat_map(|(&base, hits)| {
        let hits = hits.as_chunks::<SIZE>().0.iter().filter(|hit| keeps_all || hit[2] > 0);
        hits.map(move |hit| {
            let time = u16::from_le_bytes([hit[0], hit[1]]);
            (wrapped(u64::from_le_bytes(base).wrapping_add(time.into())), &hit[..])
        })
    });
    let came_out = outcome.records.iter().flat_map(|out| {
        let own = Slice::parse(&out.data).unwrap();
        let (start, count) = (own.span().start, own.len() - own.overlap());
        let slice = own.span().end.wrapping_sub(start);
        let places = own.hits().map(|hit| hit.time.wrapping_sub(start));
        assert!(!own.is_empty() && places.clone().is_sorted());
        assert!(
            places.enumerate().all(|(n, at)| (at < slice) == (n < count) && at < slice + overlap)
        );
        assert!(own.hits().all(|hit| usize::from(hit.source) < own.sources().len()));
        own.hits().take(count).map(|hit| (hit.time, hit.data))
    });
    let too_short = (sent.len() - datagrams.count()) as u64;
    let dropped: u64 = outcome.ledger.dropped.values().sum();
    assert_eq!(left_over(went_in, came_out) + too_short, dropped, "{spec}");
}
