//! Judges whether this host suits the card. It only reads: nothing is attached, bound or set.

mod host;
mod interface;
mod kernel;

use std::fmt::{self, Display};

use crate::error::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Verdict {
    Ok,
    /// The card runs, but slower, or loses data sooner.
    Warn,
    /// An xdp channel would not work.
    #[strum(serialize = "FAIL")]
    Fail,
}

#[derive(Debug)]
pub struct Finding {
    pub verdict: Verdict,
    topic: &'static str,
    text: String,
    /// A command for a shell.
    remedy: Option<String>,
}

/// The findings for the host, and for an interface if one is named.
pub fn examine(name: Option<&str>) -> Result<Vec<Finding>> {
    let (host, interface) = (host::Facts::read()?, name.map(interface::Facts::read).transpose()?);
    let mut findings = host.findings(interface.as_ref().map(interface::Facts::packet_memory));
    findings.extend(
        interface.iter().flat_map(|interface| interface.findings(host.kernel.has_multi_buffer())),
    );
    Ok(findings)
}

fn ok(text: impl Display) -> Finding {
    Finding { verdict: Verdict::Ok, topic: "", text: text.to_string(), remedy: None }
}

fn warn(text: impl Display, remedy: impl Display) -> Finding {
    Finding { verdict: Verdict::Warn, remedy: Some(remedy.to_string()), ..ok(text) }
}

fn fail(text: impl Display, remedy: impl Display) -> Finding {
    Finding { verdict: Verdict::Fail, ..warn(text, remedy) }
}

impl Finding {
    fn on(self, topic: &'static str) -> Self {
        Self { topic, ..self }
    }
}

impl Display for Finding {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "{:<4}  {:<12}  {}", self.verdict, self.topic, self.text)?;
        self.remedy.iter().try_for_each(|remedy| writeln!(out, "{:20}$ {remedy}", ""))
    }
}
