//! Processing stages, which reshape datagrams into the records that an application computes on.
//!
//! To add your own, implement [`Stage`], put it in a [`Catalog`], and hand that to `main_with`.

pub(crate) mod budget;
mod plugin;

use std::path::Path;

use nanet_engine::channels::ChannelSet;

#[doc(hidden)]
pub use nanet_engine::stage::Chain;
pub use nanet_engine::stage::{Meta, Options, Output, Record, Report, Sender, Stage};

use self::budget::STAGE_BUDGET;
use crate::error::Result;

/// The stages that `--stage` and the configuration can name. The default has the built-in ones.
pub struct Catalog(nanet_engine::stage::Catalog);

impl Default for Catalog {
    fn default() -> Self {
        // The engine loads no library, so this stage is the card's.
        Self(nanet_engine::stage::Catalog::default()).with("plugin", plugin::Plugin::new)
    }
}

impl Catalog {
    /// Adds a stage, in place of any built-in one of that name.
    #[must_use]
    pub fn with<S: Stage + 'static>(
        self,
        name: &str,
        make: impl Fn(&mut Options) -> Result<S> + 'static,
    ) -> Self {
        Self(self.0.with(name, make))
    }

    /// Builds a chain from specs like `NAME:KEY=VALUE,...`. `None` if it would only pass.
    #[doc(hidden)]
    pub fn chain(&self, channels: ChannelSet, specs: &[impl AsRef<str>]) -> Result<Option<Chain>> {
        self.0.chain(channels, specs)
    }

    /// The same, with the folder that each spec's paths count from. Its stages' memory can grow.
    pub(crate) fn chain_in<'a>(
        &self,
        channels: ChannelSet,
        specs: impl Iterator<Item = (&'a Path, &'a str)>,
    ) -> Result<Option<Chain>> {
        self.0.chain_in(&STAGE_BUDGET, channels, specs)
    }
}
