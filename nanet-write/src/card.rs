//! What the writer asks of the card: the formats of its records, its configuration and its counters.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::Result;
use clop::{Device, Format, Kind};
use nanet_engine::counters::{Ledger, Stage};
use serde_json::{Value, json};

use crate::hits::{self, Field, HitColumn};

pub struct Card {
    pub device: Device,
    wanted: Vec<u16>,
    /// Those of the wanted channels, each once. A file has a table for each.
    pub formats: Vec<Format>,
    /// For each of them. A table of frames has none.
    pub hit_columns: Vec<Vec<HitColumn>>,
    /// For each channel, its place in `formats`.
    tables: Vec<usize>,
    /// As it was at the start.
    pub ledger: Ledger,
}

impl Card {
    /// No `wanted` channels means all.
    pub fn open(path: Option<&Path>, wanted: &[u16], fields: &[Field]) -> Result<Self> {
        let device = path.map_or_else(Device::open_default, Device::open)?;
        let ledger: Ledger = serde_json::from_str(&device.stats_json()?)?;
        let all: Vec<_> = (0..device.channels()).collect();
        let (mut kinds, mut tables) = (Vec::new(), vec![0; all.len()]);
        let wanted = if wanted.is_empty() { all } else { wanted.into() };
        for &channel in &wanted {
            let format = device.format(&[channel])?;
            // Each stage of hits has an order and source numbers of its own, and so its own table.
            let stage = ledger.stages.iter().position(|stage| stage.channels.contains(&channel));
            let kind = (stage.filter(|_| format.kind == Kind::Slices), format);
            let known = kinds.iter().position(|known| *known == kind);
            tables[usize::from(channel)] = known.unwrap_or(kinds.len());
            kinds.extend(known.is_none().then_some(kind));
        }
        let formats: Vec<_> = kinds.into_iter().map(|(_, format)| format).collect();
        let hit_columns = formats.iter().map(|format| match (format.kind, &format.shape[..]) {
            (Kind::Slices, &[_, Some(size)]) => hits::columns(fields, size),
            _ => Ok(Vec::new()),
        });
        let hit_columns = hit_columns.collect::<Result<_>>()?;
        Ok(Self { device, wanted, formats, hit_columns, tables, ledger })
    }

    pub fn table(&self, channel: u16) -> usize {
        self.tables[usize::from(channel)]
    }

    pub fn format(&self, channel: u16) -> &Format {
        &self.formats[self.table(channel)]
    }

    /// What to add to its times for nanoseconds since 1970. A live card counts from the boot.
    pub fn epoch(&self) -> u64 {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        if self.device.is_live() { (now.as_nanos() as u64).saturating_sub(clop::now()) } else { 0 }
    }

    /// Its channels and stages, as a configuration file. A JSON string or list is TOML too.
    pub fn configuration(&self) -> String {
        let mut text = String::from("version = 1\n");
        for channel in &self.ledger.channels {
            let _ = write!(text, "\n[[channel]]\nspec = {}\n", json!(channel.spec));
        }
        for chain in self.ledger.stages.chunk_by(|one, next| one.channels == next.channels) {
            let stages = Value::from_iter(chain.iter().map(|stage| &*stage.spec));
            let channels = json!(chain[0].channels);
            let _ = write!(text, "\n[[chain]]\nchannels = {channels}\nstages = {stages}\n");
        }
        text
    }

    /// Its counters now, unless it has gone.
    pub fn counters(&self) -> Option<Counters> {
        self.ledger_now().as_ref().map(Counters::of)
    }

    /// Whether a stage of the wanted channels has records that are yet to come.
    pub fn holds_records(&self) -> bool {
        let is_wanted = |stage: &Stage| stage.channels.iter().any(|own| self.wanted.contains(own));
        let stages = self.ledger_now().map(|ledger| ledger.stages).unwrap_or_default();
        stages.iter().any(|stage| stage.held > 0 && is_wanted(stage))
    }

    fn ledger_now(&self) -> Option<Ledger> {
        serde_json::from_str(&self.device.stats_json().ok()?).ok()
    }
}

/// The running totals of a ledger, under the names that they have there.
#[derive(Clone)]
pub struct Counters(Value);

impl Counters {
    pub fn of(ledger: &Ledger) -> Self {
        let Ledger { datagrams, records, upstream, stages, faults, .. } = ledger;
        let stage = |Stage { name, received, emitted, dropped, counters, .. }: &Stage| {
            json!({
                "name": name, "received": received, "emitted": emitted,
                "dropped": dropped, "counters": counters,
            })
        };
        Self(json!({
            "datagrams": datagrams,
            "records": {
                "emitted": records.emitted, "delivered": records.delivered, "dropped": records.dropped,
            },
            "upstream": upstream,
            "stages": Value::from_iter(stages.iter().map(stage)),
            "faults": Vec::from_iter(faults.iter().map(|own| BTreeMap::from(own.by_kind()))),
        }))
    }

    /// How far each has risen since `earlier`, as JSON.
    pub fn since(&self, earlier: &Self) -> String {
        subtract(&self.0, &earlier.0).to_string()
    }
}

fn subtract(now: &Value, earlier: &Value) -> Value {
    match now {
        Value::Object(fields) => {
            fields.iter().map(|(name, own)| (name.clone(), subtract(own, &earlier[name]))).collect()
        }
        Value::Array(items) => {
            items.iter().enumerate().map(|(at, own)| subtract(own, &earlier[at])).collect()
        }
        _ => match now.as_u64() {
            Some(count) => count.saturating_sub(earlier.as_u64().unwrap_or(0)).into(),
            None => now.clone(),
        },
    }
}
