//! A stage, as the operator declares it.

use std::path::PathBuf;

use serde::Deserialize;

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(from = "String")]
pub struct StageSpec {
    /// `NAME[:KEY=VALUE,...]`.
    pub text: String,
    /// What the paths in it count from: the configuration file's folder. Empty is the working directory.
    pub folder: PathBuf,
}

impl<T: Into<String>> From<T> for StageSpec {
    fn from(text: T) -> Self {
        Self { text: text.into(), folder: PathBuf::new() }
    }
}
