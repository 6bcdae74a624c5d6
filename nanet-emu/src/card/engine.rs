//! Builds a poll thread's engine from the configuration.

use nanet_engine::engine::Engine;
use nanet_engine::impair::{Impairments, Injector, Limits};
use nanet_engine::rdma::Shortage;

use crate::config::{Config, ThreadPlan};
use crate::error::Result;
use crate::stage::{Catalog, Chain};

pub fn build(config: &Config, catalog: &Catalog, plan: &ThreadPlan) -> Result<Engine> {
    let shortage = if config.is_replay() { Shortage::Wait } else { Shortage::Drop };
    let mut engine = build_with(config, catalog, plan, shortage)?;
    if config.is_replay() && config.wait_clients.is_none() {
        engine.router.await_takers();
    }
    Ok(engine)
}

/// [`build`], with a choice of what happens to a record that finds no free buffer.
pub fn build_with(
    config: &Config,
    catalog: &Catalog,
    plan: &ThreadPlan,
    shortage: Shortage,
) -> Result<Engine> {
    let chains = plan.chains.iter().map(|(channels, stages)| {
        catalog.chain_in(*channels, stages.iter().map(|stage| (&*stage.folder, &*stage.text)))
    });
    let mut chains: Vec<Chain> = chains.filter_map(Result::transpose).collect::<Result<_>>()?;

    let (own, all) = (plan.channels.iter().count(), config.channels.len());
    // On a virtual clock the rates are as strict as under replay, whatever the shortage.
    let pace = if config.is_replay() { Shortage::Wait } else { shortage };
    let limits = config.profile.map(|profile| Limits::new(profile.rates(), own, all, pace));
    let injector = |channel| Some(Injector::new(channel, config.fault(channel)?));
    let injectors = plan.channels.iter().filter_map(injector).collect();
    let mut impairments = Impairments::new(limits, injectors);

    // A replay loses nothing to a page fault, and may never need most of the memory.
    if !config.is_replay() {
        chains.iter_mut().for_each(Chain::prefault);
        impairments.prefault();
    }
    let verified = config.numbered().filter(|(_, channel)| channel.verifies_checksums());
    let verified = verified.map(|(number, _)| number).collect();
    let mut engine = Engine::new(plan.channels, verified, chains, shortage);
    engine.impair(impairments);
    Ok(engine)
}
