//! Stages by name.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use super::chain::Built;
use super::outline::Outline;
use super::{
    Budget, Chain, Options, Stage, array, assemble, filter, hits, lz4, mep, merge, reorder, rich,
    sort, strip,
};
use crate::channels::ChannelSet;
use crate::error::{Error, Result};

/// The stage that changes nothing. It needs no code: without a chain, records go to the router.
const PASS: &str = "pass";

type Factory = Box<dyn Fn(&mut Options) -> Result<Box<dyn Stage>>>;

/// The stages that `--stage` and the configuration can name. The default has the built-in ones.
pub struct Catalog(BTreeMap<String, Factory>);

impl Default for Catalog {
    fn default() -> Self {
        Self(BTreeMap::from([("assemble".into(), Box::new(assemble::new) as Factory)]))
            .with("array", array::Array::new)
            .with("filter", filter::Filter::new)
            .with("hits", hits::new)
            .with("lz4-compress", lz4::compress)
            .with("lz4-decompress", lz4::decompress)
            .with("merge", merge::new)
            .with("na62-mep", mep::new)
            .with("na62-rich", rich::new)
            .with("reorder", reorder::new)
            .with("sort", sort::new)
            .with("strip", strip::Strip::new)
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
        self.0.insert(name.into(), Box::new(move |options| Ok(Box::new(make(options)?))));
        self
    }

    /// Builds a chain from specs like `NAME:KEY=VALUE,...`. `None` if it would only pass.
    #[doc(hidden)]
    pub fn chain(&self, channels: ChannelSet, specs: &[impl AsRef<str>]) -> Result<Option<Chain>> {
        self.chain_in(
            &Arc::default(),
            channels,
            specs.iter().map(|spec| (Path::new(""), spec.as_ref())),
        )
    }

    /// The same, with a budget for more memory, and the folder that each spec's paths count from.
    #[doc(hidden)]
    pub fn chain_in<'a>(
        &self,
        budget: &Arc<Budget>,
        channels: ChannelSet,
        specs: impl Iterator<Item = (&'a Path, &'a str)>,
    ) -> Result<Option<Chain>> {
        let (mut stages, mut hold, mut records) = (Vec::new(), 0, Outline::default());
        for (folder, spec) in specs {
            let stage = self.stage(budget, channels, folder, spec, &mut hold, &mut records);
            stages.extend(stage.map_err(|error| error.within(format!("stage `{spec}`")))?);
        }
        Ok((!stages.is_empty()).then(|| Chain::new(channels, stages)))
    }

    /// Builds one stage, that takes `records`. It adds its hold to `hold`, and leaves its own records.
    fn stage(
        &self,
        budget: &Arc<Budget>,
        channels: ChannelSet,
        folder: &Path,
        spec: &str,
        hold: &mut u64,
        records: &mut Outline,
    ) -> Result<Option<Built>> {
        let (name, options) = spec.split_once(':').unwrap_or((spec, ""));
        let mut options = Options::parse(options, channels)?;
        options.folder = folder.into();
        (options.chain_hold, options.budget) = (*hold, Arc::clone(budget));
        options.input = records.clone();
        let stage = match self.0.get(name) {
            Some(make) => {
                let stage = make(&mut options)?;
                *records = options.output.clone();
                Some((spec.into(), stage, records.format.clone()))
            }
            None if name == PASS => None,
            None => {
                let names: Vec<_> = self.0.keys().map(String::as_str).chain([PASS]).collect();
                let help = format!("the stages are {}", names.join(", "));
                return Err(Error::new("there is no such stage").help(help));
            }
        };
        *hold = options.chain_hold;
        options.refuse_unknown()?;
        Ok(stage)
    }
}
