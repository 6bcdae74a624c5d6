//! One card, and all that can go wrong, at once. `scripts/soak` runs it for longer.

mod audit;
mod clients;
mod faults;
mod figures;
mod files;
mod frames;
mod host;
mod monitor;
mod recording;
mod schedule;
mod setup;
mod wires;

use std::env;
use std::time::{Duration, Instant};

use self::audit::Checkpoint;
use self::clients::Clients;
use self::faults::Faulty;
use self::files::Files;
use self::frames::Frames;
use self::host::{BadHost, Deleted};
use self::monitor::Monitor;
use self::recording::Recording;
use self::schedule::{Activity, Schedule};
use self::setup::{Role, Setup};
use self::wires::{Good, answer, disturb};
use crate::faulty_clients::Target;
use crate::good_client::GoodClient;
use crate::harness::skip;
use crate::network::{BadWire, start_and_stop, under_flood};

/// The send queues of [`Good`], [`BadHost`] and [`Deleted`].
const TRANSMITTERS: usize = 4;

#[test]
fn one_card_lives_through_everything_at_once() {
    let setting = |name| env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let (seconds, seed) = (setting("SOAK_SECONDS"), setting("SOAK_SEED").unwrap_or(0));
    if !files::program().exists() {
        return skip("it needs `cargo build --workspace --bin nanet-write`");
    }
    let Some(setup) = Setup::new(seed) else { return };
    let (duration, start) = (Duration::from_secs(seconds.unwrap_or(4)), Instant::now());
    let (card, figures) = (&setup.card, &setup.figures);

    let (mut good, mut answers) = Good::open(&setup);
    let (role, mut faulty) = (Role::BadWire, Faulty::open(&setup));
    let mut bad_wire = BadWire::open(card, role as u16, setup.bench(role), setup::PORT, seed);
    let (mut bad_host, mut deleted) = (BadHost::open(&setup), Deleted::open(&setup));
    let (mut frames, mut recording) = (Frames::open(&setup), Recording::new(&setup));
    let (mut monitor, mut files, mut checkpoints) =
        (Monitor::new(&setup), Files::open(&setup), None);
    let (to_good_client, to_bad_clients) =
        (setup.socket_to(Role::GoodClient), setup.socket_to(Role::BadClients));

    let verified =
        GoodClient::during(card, Role::GoodClient as u16, &to_good_client, |good_client| {
            // Each ring has a connection of its own, and so has the setup.
            let permanent_clients = setup.ledger().clops.len() + TRANSMITTERS + 1;
            let target = Target::new(card, Role::BadClients as u16, &to_bad_clients, good_client);
            let clients = Clients::new(&setup, target, permanent_clients);
            let neighbours = |round| {
                under_flood(&setup.shared, || start_and_stop(&setup.shared, round));
                figures.add(figures::STARTS, 1);
            };
            let mut schedule = Schedule::new(&setup, seed, seconds.is_some());
            schedule.activities = vec![
                Activity::new("the good client", |_, random| good.receive(random)),
                Activity::new("the answers", |_, random| answer(&setup, &mut answers, random)),
                Activity::new("the bad wire", |_, random| disturb(&setup, &mut bad_wire, random)),
                Activity::new("the faulty channel", |_, random| faulty.round(random)).lap(20),
                Activity::new("the frames", |_, random| frames.round(random)).lap(20),
                Activity::new("the files", |_, random| files.round(random, figures))
                    .lap(2)
                    .pause(2000),
                Activity::new("the recording", |_, _| recording.round()).lap(10).pause(200),
                Activity::new("the bad host", |round, _| bad_host.round(round))
                    .lap(host::LINK_CHANGES.len()),
                Activity::new("the monitor", |_, _| monitor.round()).pause(100),
                Activity::new("the other cards", |round, _| neighbours(round)).lap(3).pause(200),
                Activity::new("the deletion", |_, _| deleted.delete_at(start + duration / 8))
                    .once(),
            ];
            schedule.activities.extend(clients.activities());
            if seconds.is_none() {
                schedule.slow_down();
            }
            schedule.run_until(start + duration / 4);
            let early = Checkpoint::early(&setup, permanent_clients, start);
            println!("early: {early}");
            // A long run has several checkpoints, which tell a step from a trend.
            let steps = if seconds.is_some() { 3 } else { 1 };
            for _ in 0..steps {
                schedule.run_until(Instant::now() + duration * 3 / 4 / steps);
                checkpoints = Some((early, early.late(&setup, start)));
            }
        });
    figures.add(figures::UDP_DATAGRAMS, verified);

    faulty.finish();
    let sent = [
        (Role::Good, good.stream.sent()),
        (Role::GoodClient, verified),
        (Role::Frames, frames.finish()),
        (Role::BadWire, bad_wire.good.sent() + bad_wire.accepted),
        (Role::BadHost, bad_host.stream.sent()),
        (Role::Deleted, deleted.stream.sent()),
    ];
    let ledger = audit::explain_losses(&setup, &sent);
    let survivors = [Role::Good, Role::BadWire, Role::BadHost];
    let overflow = survivors.map(|role| audit::count_frames(&setup, role)).iter().sum();
    let figures = audit::stop(setup, &ledger, overflow);
    files.finish();

    let (early, late) = checkpoints.unwrap();
    println!("\nafter {} s, with seed {seed}:\n{figures}", start.elapsed().as_secs());
    println!("early: {early}\nlate:  {late}");
    figures.assert_none_is_zero();
}
