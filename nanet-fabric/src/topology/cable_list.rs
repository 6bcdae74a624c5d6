//! Reads a table of cables, which may have extra columns.

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use log::warn;
use nanet_table::{OPEN_QUOTATION, Row, TOO_WIDE, Table};
use rustc_hash::FxHashMap;

use super::{Cable, Wiring, check_size};
use crate::units;

const LARGEST_FILE: u64 = 4 << 20;
const LONGEST_NAME: usize = 100;

struct Header<'a> {
    table: Table<'a>,
    ends: [usize; 2],
    /// The place of each of these columns, and the unit that its heading names.
    rate: Option<(usize, String)>,
    delay: Option<(usize, String)>,
}

pub(super) fn read(path: &Path, default: Cable) -> Result<Wiring> {
    let bytes = nanet_table::load(path, LARGEST_FILE).map_err(|cause| {
        anyhow!(
            "{cause}\nhelp: name a file, switch:ports=N, fat-tree:ports=M,levels=N \
             or irregular:switches=N"
        )
    })?;
    let text =
        nanet_table::decode(&bytes.context("it is over 4 MiB\nhelp: save the cables alone")?);
    let header = nanet_table::candidates(&text, &["from"]).find_map(|table| {
        let line = table.header.line;
        Header::new(table).with_context(|| format!("line {line}")).transpose()
    });
    let header = header.context(
        "no line names the columns from and to\n\
         help: save it as text with that header, separated by commas, semicolons or tabs",
    )??;

    let (mut wiring, mut places) = (Wiring::default(), FxHashMap::default());
    for row in header.table.rows() {
        let mut add = || {
            let Some((names, cable)) = header.cable(&row, default)? else { return Ok(()) };
            let [a, b] = names.map(|name| place(name, &mut wiring.names, &mut places));
            wiring.cables.push((a?, b?, cable));
            check_size(0, wiring.cables.len(), 0)
        };
        add().with_context(|| format!("line {}", row.line))?;
    }
    Ok(wiring)
}

/// The place of `name` among `names`, to which it is added if it is new.
fn place(
    name: &str,
    names: &mut Vec<String>,
    places: &mut FxHashMap<String, usize>,
) -> Result<usize> {
    ensure!(
        !name.contains(|c: char| c.is_control() || ('\u{fffd}'..='\u{ffff}').contains(&c))
            && name.chars().count() <= LONGEST_NAME,
        "{name:.40?} is not a name of up to {LONGEST_NAME} printable characters\n\
         help: save the list as UTF-8, and close each quotation mark"
    );
    // A second spelling would become a host without a word, and leave its switch a cable short.
    let plain = name.to_lowercase().replace(char::is_whitespace, "");
    let place = *places.entry(plain).or_insert(names.len());
    if place == names.len() {
        names.push(name.into());
    }
    ensure!(
        names[place] == name,
        "{name:?} is spelt {:?} further up\nhelp: spell them alike, or rename one",
        names[place]
    );
    Ok(place)
}

impl<'a> Header<'a> {
    fn new(table: Table<'a>) -> Result<Option<Self>> {
        // A unit may follow the name, as in `delay_ns` and `Rate (Gb/s)`.
        let column = |name: &str, is_unit: fn(&str) -> bool| {
            let mut found = table.header.cells().enumerate().filter_map(|(place, heading)| {
                let (start, unit) = heading.split_at_checked(name.len())?;
                let unit = unit.trim_matches([' ', '_', '(', ')', '[', ']']);
                let fits = start.eq_ignore_ascii_case(name) && (unit.is_empty() || is_unit(unit));
                fits.then(|| (place, unit.to_owned()))
            });
            let first = found.next();
            ensure!(found.next().is_none(), "two columns are named {name}\nhelp: rename one");
            Ok(first)
        };
        let (Some((from, _)), Some((to, _))) =
            (column("from", |_| false)?, column("to", |_| false)?)
        else {
            return Ok(None);
        };
        let (rate, delay) = (column("rate", |_| true)?, column("delay", |_| true)?);
        let unread = table.header.cells().filter(|name| !name.is_empty()).count()
            > 2 + usize::from(rate.is_some()) + usize::from(delay.is_some());
        for (name, _) in
            [("rate", &rate), ("delay", &delay)].iter().filter(|c| unread && c.1.is_none())
        {
            warn!(
                "no column is named {name}, so every cable gets that of --{name}\n\
                 help: if another column holds it, start its heading with `{name}`"
            );
        }
        Ok(Some(Self { table, ends: [from, to], rate, delay }))
    }

    /// A row's two names and its cable, unless it is empty, a comment or the header again.
    fn cable<'r>(&self, row: &'r Row, default: Cable) -> Result<Option<([&'r str; 2], Cable)>> {
        let Table { separator, header, .. } = &self.table;
        let is_row = |line: &str| line.split(char::from(*separator)).count() >= header.width();
        ensure!(!row.swallowed_lines().any(is_row), OPEN_QUOTATION);
        let names @ [from, to] = self.ends.map(|place| row.cell(place));
        let is_header = names == self.ends.map(|place| header.cell(place));
        if names == ["", ""] || is_header {
            return Ok(None);
        }
        if row.cell(0).starts_with('#') {
            // In a column of another kind, such as a rack's number, it may be meant as data.
            if !self.ends.contains(&0) && !names.contains(&"") {
                warn!(
                    "the cable from {from:.40?} to {to:.40?} is left out: its line starts with #"
                );
            }
            return Ok(None);
        }
        ensure!(
            !from.is_empty() && !to.is_empty() && from != to,
            "a cable cannot lead from {from:.40?} to {to:.40?}\n\
             help: name two different nodes, or start the line with #"
        );
        ensure!(!row.is_wider_than(header), TOO_WIDE);
        let rate = self.value(row, &self.rate, units::rate)?.unwrap_or(default.rate);
        let delay = self.value(row, &self.delay, units::delay)?.unwrap_or(default.delay);
        Ok(Some((names, Cable { rate, delay })))
    }

    fn value(
        &self,
        row: &Row,
        column: &Option<(usize, String)>,
        parse: fn(&str) -> Result<u64>,
    ) -> Result<Option<u64>> {
        let Some((place, unit)) = column else { return Ok(None) };
        let text = row.cell(*place);
        // Where semicolons separate the columns, a point usually groups thousands.
        ensure!(
            self.table.separator != b';' || !units::may_group_thousands(text, '.'),
            "the point in {text:.40?} may mark thousands or a fraction\n\
             help: leave it out, or give more or fewer decimals"
        );
        let unit = if text.ends_with(char::is_alphabetic) { "" } else { unit };
        (!text.is_empty()).then(|| parse(&format!("{text}{unit}"))).transpose()
    }
}
