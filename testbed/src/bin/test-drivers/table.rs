//! The table of drivers, kernels and modes, in Markdown.

use anyhow::{Context, Result};
use itertools::Itertools;

use crate::matrix::{Mode, Row};

const HEADER: &str = "| Interface | Linux | Default mode | At MTU 9000 | Can be demanded | Checks |\n\
                      |---|---|---|---|---|---|\n";

/// What one guest has shown.
#[derive(Default)]
pub struct Outcome {
    /// The first two cells: the interface, and the kernel's version without Debian's suffix.
    guest: String,
    pub default_mode: Option<String>,
    pub jumbo_mode: Option<String>,
    pub granted: Vec<Mode>,
    pub failures: Vec<String>,
}

impl Outcome {
    pub fn new(row: Row, release: &str) -> Self {
        let version = release.trim_end_matches("-amd64").split('+').next().unwrap_or(release);
        Self { guest: format!("{} | {version}", row.setup), ..Self::default() }
    }

    fn line(&self) -> String {
        let [default, jumbo] =
            [&self.default_mode, &self.jumbo_mode].map(|own| own.clone().unwrap_or_default());
        let verdict = match self.failures.is_empty() {
            true => "pass".into(),
            false => format!("**fail**: {}", self.failures.join(", ")),
        };
        let granted = self.granted.iter().join(", ");
        format!("| {} | {default} | {jumbo} | {granted} | {verdict} |\n", self.guest)
    }
}

pub fn render(outcomes: &[Outcome]) -> String {
    HEADER.to_owned() + &outcomes.iter().map(Outcome::line).collect::<String>()
}

/// A page with these outcomes in its table. The lines of other guests stay as they are.
pub fn update(page: &str, outcomes: &[Outcome]) -> Result<String> {
    let (before, rest) = page.split_once(HEADER).context("the page has no table of drivers")?;
    let old: Vec<_> = rest.split_inclusive('\n').take_while(|line| line.starts_with('|')).collect();
    let after = &rest[old.concat().len()..];
    let lines = Row::all().filter_map(|row| {
        let start = format!("| {} | {}.", row.setup, row.kernel);
        let all = outcomes.iter().map(Outcome::line).chain(old.iter().map(|&line| line.into()));
        all.into_iter().find(|line| line.starts_with(&start))
    });
    Ok(format!("{before}{HEADER}{}{after}", lines.collect::<String>()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::matrix::{Kernel, Setup};

    #[test]
    fn an_update_replaces_only_the_guests_that_were_run() {
        let page = format!("a\n\n{HEADER}| igb | 6.1.0-1 | old |\n| igb | 6.12.1 | old |\n\nb\n");
        let row = Row { setup: Setup::Igb, kernel: Kernel::V6_1 };
        let mut outcome = Outcome::new(row, "6.1.0-50-amd64");
        outcome.failures.push("jumbo (copy)".into());
        let new = "| igb | 6.1.0-50 |  |  |  | **fail**: jumbo (copy) |";
        assert_eq!(
            update(&page, &[outcome]).unwrap(),
            page.replace("| igb | 6.1.0-1 | old |", new)
        );
    }
}
