//! One card, and all that can go wrong, at once. `scripts/soak` runs it for longer.

mod audit;
mod clients;
mod faults;
mod figures;
mod host;
mod monitor;
mod schedule;
mod site;
mod wires;

use std::env;
use std::time::{Duration, Instant};

use self::audit::Checkpoint;
use self::clients::Clients;
use self::faults::Faulty;
use self::host::{BadHost, Doomed};
use self::monitor::Monitor;
use self::schedule::{Activity, Schedule};
use self::site::{Role, Site};
use self::wires::{BadWire, Good};
use crate::mischief::{start_and_stop, under_flood};
use crate::misdeeds::Target;
use crate::witness::Witness;

/// Those of [`Good`], [`BadHost`] and [`Doomed`].
const TRANSMITTERS: usize = 4;

#[test]
fn one_card_lives_through_everything_at_once() {
    let setting = |name| env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let (seconds, seed) = (setting("SOAK_SECONDS"), setting("SOAK_SEED").unwrap_or(0));
    let Some(site) = Site::new(seed) else { return };
    let (duration, start) = (Duration::from_secs(seconds.unwrap_or(4)), Instant::now());
    let (card, figures) = (&site.card, &site.figures);

    let (mut good, mut answers) = Good::open(&site);
    let (mut bad_wire, mut faulty) = (BadWire::open(&site, seed), Faulty::open(&site));
    let (mut bad_host, mut doomed) = (BadHost::open(&site), Doomed::open(&site));
    let (mut monitor, mut checkpoints) = (Monitor::new(&site), None);
    let (to_witness, to_abused) = (site.socket_to(Role::Witness), site.socket_to(Role::Abused));

    let witnessed = Witness::during(card, Role::Witness as u16, &to_witness, |witness| {
        // Each ring has a connection of its own, and so has the site.
        let residents = site.ledger().clops.len() + TRANSMITTERS + 1;
        let target = Target::new(card, Role::Abused as u16, &to_abused, witness);
        let clients = Clients::new(&site, target, residents);
        let neighbours = |round| {
            under_flood(&site.bench, || start_and_stop(&site.bench, round));
            figures.add(figures::STARTS, 1);
        };
        let mut schedule = Schedule::new(&site, seed, seconds.is_some());
        schedule.activities = vec![
            Activity::new("the good client", |_, random| good.receive(random)),
            Activity::new("the answers", |_, random| wires::answer(&site, &mut answers, random)),
            Activity::new("the bad wire", |_, random| bad_wire.round(random)),
            Activity::new("the faulty channel", |_, random| faulty.round(random)).lap(20),
            Activity::new("the bad host", |round, _| bad_host.round(round)).lap(host::UPSETS.len()),
            Activity::new("the monitor", |_, _| monitor.round()).pause(100),
            Activity::new("the other cards", |round, _| neighbours(round)).lap(3).pause(200),
            Activity::new("the deletion", |_, _| doomed.live_until(start + duration / 8)).once(),
        ];
        schedule.activities.extend(clients.activities());
        if seconds.is_none() {
            schedule.go_gently();
        }
        schedule.run_until(start + duration / 4);
        let early = Checkpoint::early(card, residents, start);
        println!("early: {early}");
        // If the first laps overran, there must still be time for a leak to show.
        schedule.run_until((start + duration).max(Instant::now() + duration / 2));
        checkpoints = Some((early, early.late(card, start)));
    });
    figures.add(figures::WITNESSED, witnessed);

    faulty.finish();
    let sent = [
        (Role::Good, good.stream.sent()),
        (Role::Witness, witnessed),
        (Role::BadWire, bad_wire.accepted()),
        (Role::BadHost, bad_host.stream.sent()),
        (Role::Doomed, doomed.stream.sent()),
    ];
    let ledger = audit::explain_losses(&site, &sent);
    let survivors = [Role::Good, Role::BadWire, Role::BadHost];
    let overflow = survivors.map(|role| audit::take_census(&site, role)).iter().sum();
    let figures = audit::stop(site, &ledger, overflow);

    let (early, late) = checkpoints.unwrap();
    println!("\nafter {} s, with seed {seed}:\n{figures}", start.elapsed().as_secs());
    println!("early: {early}\nlate:  {late}");
    figures.assert_none_is_zero();
}
