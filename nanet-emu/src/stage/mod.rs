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
pub struct Catalog {
    stages: nanet_engine::stage::Catalog,
    /// The names that were added, of whose stages nothing is known.
    added: Vec<String>,
}

impl Default for Catalog {
    fn default() -> Self {
        // The engine loads no library, so this stage is the card's.
        Self { stages: <_>::default(), added: Vec::new() }.with("plugin", plugin::Plugin::new)
    }
}

impl Catalog {
    /// Adds a stage, in place of any built-in one of that name.
    #[must_use]
    pub fn with<S: Stage + 'static>(
        mut self,
        name: &str,
        make: impl Fn(&mut Options) -> Result<S> + 'static,
    ) -> Self {
        self.added.push(name.into());
        Self { stages: self.stages.with(name, make), ..self }
    }

    /// Whether what the stage `spec` makes of one channel never depends on another.
    pub(crate) fn keeps_channels_apart(&self, spec: &str) -> bool {
        let (name, options) = spec.split_once(':').unwrap_or((spec, ""));
        let options = options.replace(char::is_whitespace, "");
        let has = |option| options.split(',').any(|given| given == option);
        // Any other source is on one channel, whichever queues its sender's datagrams reach.
        let has_wide_sources = has("by=sender") || has("by=none");
        match name {
            _ if self.added.iter().any(|added| added == name) => false,
            "pass" | "filter" | "strip" | "array" | "lz4-compress" | "lz4-decompress" => true,
            "reorder" => !has_wide_sources,
            "assemble" => has("each=source") && !has_wide_sources,
            _ => false,
        }
    }

    /// Builds a chain from specs like `NAME:KEY=VALUE,...`. `None` if it would only pass.
    #[doc(hidden)]
    pub fn chain(&self, channels: ChannelSet, specs: &[impl AsRef<str>]) -> Result<Option<Chain>> {
        self.stages.chain(channels, specs)
    }

    /// The same, with the folder that each spec's paths count from. Its stages' memory can grow.
    pub(crate) fn chain_in<'a>(
        &self,
        channels: ChannelSet,
        specs: impl Iterator<Item = (&'a Path, &'a str)>,
    ) -> Result<Option<Chain>> {
        self.stages.chain_in(&STAGE_BUDGET, channels, specs)
    }
}
