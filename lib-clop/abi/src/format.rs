//! What a stage's records are. The ledger has this for each stage, and `clop` reads it there.

use serde::{Deserialize, Serialize};

/// What a channel's records are. The default is bytes of any length.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Format {
    /// What a record has beside its array.
    pub kind: Kind,
    /// The type of the array's elements, in the host's byte order.
    pub dtype: Dtype,
    /// The array's axes, in C order. At most one is `None`, and varies from record to record.
    pub shape: Vec<Option<usize>>,
    /// The slots of a frame that was placed by `slot`. Otherwise 0.
    pub slots: usize,
    /// The names of a frame's columns.
    pub columns: Vec<String>,
    /// The width of an element as it was sent. `None` without an `array` stage.
    pub bits: Option<u32>,
    /// For each axis, its number as it was sent. Empty without an `array` stage.
    pub axes: Vec<usize>,
}

impl Default for Format {
    fn default() -> Self {
        let (kind, dtype, shape) = (Kind::Plain, Dtype::U8, vec![None]);
        Self { kind, dtype, shape, slots: 0, columns: Vec::new(), bits: None, axes: Vec::new() }
    }
}

impl Format {
    /// The shape that every record has, if they all have one.
    pub fn fixed_shape(&self) -> Option<Vec<usize>> {
        self.shape.iter().copied().collect()
    }
}

/// What a record has beside its array.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Kind {
    /// Nothing.
    Plain,
    /// It is a frame that was placed by `slot`, and has a mask.
    Slots,
    /// It is a frame that was placed by `at`, and has a list of holes.
    Offsets,
    /// It is a slice of time, with a row of bytes for each hit, and has their times and sources.
    Slices,
}

/// The type of an array's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "they are Rust's types of these names")]
pub enum Dtype {
    #[serde(rename = "uint8")]
    U8,
    #[serde(rename = "int8")]
    I8,
    #[serde(rename = "uint16")]
    U16,
    #[serde(rename = "int16")]
    I16,
    #[serde(rename = "uint32")]
    U32,
    #[serde(rename = "int32")]
    I32,
    #[serde(rename = "uint64")]
    U64,
    #[serde(rename = "int64")]
    I64,
    #[serde(rename = "float32")]
    F32,
    #[serde(rename = "float64")]
    F64,
}

impl Dtype {
    /// The bytes in an element.
    pub fn size(self) -> usize {
        self.facts().0
    }

    /// NumPy's name for it, such as `uint16`.
    pub fn name(self) -> &'static str {
        self.facts().1
    }

    /// Its code in a `.npy` file, such as `<u2`.
    pub fn descr(self) -> &'static str {
        self.facts().2
    }

    fn facts(self) -> (usize, &'static str, &'static str) {
        match self {
            Self::U8 => (1, "uint8", "|u1"),
            Self::I8 => (1, "int8", "|i1"),
            Self::U16 => (2, "uint16", "<u2"),
            Self::I16 => (2, "int16", "<i2"),
            Self::U32 => (4, "uint32", "<u4"),
            Self::I32 => (4, "int32", "<i4"),
            Self::U64 => (8, "uint64", "<u8"),
            Self::I64 => (8, "int64", "<i8"),
            Self::F32 => (4, "float32", "<f4"),
            Self::F64 => (8, "float64", "<f8"),
        }
    }
}

/// The format of each of `channels`, which is that of its last stage in the `ledger`.
pub fn of_channels(ledger: &str, channels: &[u16]) -> serde_json::Result<Vec<Format>> {
    #[derive(Deserialize)]
    struct Ledger {
        stages: Vec<Stage>,
    }
    #[derive(Deserialize)]
    struct Stage {
        channels: Vec<u16>,
        #[serde(flatten)]
        format: Format,
    }
    let Ledger { stages } = serde_json::from_str(ledger)?;
    let last = |channel| stages.iter().rfind(|stage| stage.channels.contains(channel));
    Ok(channels
        .iter()
        .map(|own| last(own).map_or_else(Format::default, |own| own.format.clone()))
        .collect())
}
