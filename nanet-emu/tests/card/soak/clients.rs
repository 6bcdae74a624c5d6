//! Bad clients, and beside them good ones that come and go.

use std::sync::RwLock;

use fastrand::Rng;

use super::figures::{MISDEEDS, REGISTRATIONS};
use super::schedule::Activity;
use super::site::Site;
use crate::misdeeds::{self, Misdeed, Target};
use crate::witness::Footprint;

pub struct Clients<'a> {
    site: &'a Site,
    target: Target<'a>,
    /// Connections that stay throughout.
    residents: usize,
    /// A hoarder leaves this process no connection or ring, so the others wait for it.
    allowance: RwLock<()>,
}

impl<'a> Clients<'a> {
    pub fn new(site: &'a Site, target: Target<'a>, residents: usize) -> Self {
        Self { site, target, residents, allowance: RwLock::new(()) }
    }

    /// An activity for each kind of bad client, so that they overlap, and some for the churn.
    pub fn activities(&self) -> impl Iterator<Item = Activity<'_>> {
        let bad = misdeeds::ALL.map(|(name, misdeed)| {
            let pause = if is_hoarder(name) { 5000 } else { 500 };
            Activity::new(name, move |_, random| self.misbehave(name, misdeed, random)).pause(pause)
        });
        let churn = [(); 4].map(|()| Activity::new("the churn", |_, random| self.churn(random)));
        bad.into_iter().chain(churn)
    }

    fn misbehave(&self, name: &str, misdeed: Misdeed, random: &mut Rng) {
        if is_hoarder(name) {
            let _all_of_it = self.allowance.write().unwrap();
            Footprint::with_clients(&self.site.card, self.residents);
            misdeed(&self.target, random);
            Footprint::with_clients(&self.site.card, self.residents);
        } else {
            let _some_of_it = self.allowance.read().unwrap();
            misdeed(&self.target, random);
        }
        self.site.figures.add(MISDEEDS, 1);
    }

    fn churn(&self, random: &mut Rng) {
        let _some_of_it = self.allowance.read().unwrap();
        misdeeds::churn(&self.target, random, 50);
        self.site.figures.add(REGISTRATIONS, 50);
    }
}

fn is_hoarder(name: &str) -> bool {
    name.starts_with("hoard")
}
