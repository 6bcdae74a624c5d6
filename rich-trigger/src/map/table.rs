//! Parses the table of a map, which may have extra columns.

use std::iter;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use nanet_table::{OPEN_QUOTATION, TOO_WIDE, Table, trim};

use super::IDS;
use super::number::DecimalMark;
use crate::find::Hit;

const COLUMNS: [&str; 3] = ["channel", "x_mm", "y_mm"];
/// The limit on a coordinate, in mm, far beyond any disk. So `1,234` can only be a fraction.
const FURTHEST: f64 = 1000.0;

struct Header<'a> {
    table: Table<'a>,
    /// Where each of [`COLUMNS`] is.
    places: [usize; 3],
}

struct Row {
    line: usize,
    /// In the order of [`COLUMNS`].
    cells: [String; 3],
}

pub fn positions(text: &str) -> Result<Box<[Option<Hit>]>> {
    let rows = rows(text)?;
    let mark = DecimalMark::of(
        rows.iter().flat_map(|row| row.cells[1..].iter().map(|cell| (row.line, cell.as_str()))),
    )?;

    let mut positions = vec![None; IDS];
    for row in rows {
        let (id, hit) = row.read(mark).with_context(|| format!("line {}", row.line))?;
        ensure!(
            positions[id].replace(hit).is_none_or(|earlier| earlier == hit),
            "line {}: channel {id} has another position further up\n\
             help: keep one row for each; a channel is 512 x board + the board's own channel",
            row.line
        );
    }
    ensure!(
        positions.iter().any(Option::is_some),
        "no row below the header gives a position\nhelp: add a row for each tube"
    );
    Ok(positions.into())
}

/// The rows that give a position.
fn rows(text: &str) -> Result<Vec<Row>> {
    let (header, mut rows) = (find_header(text)?, Vec::new());
    for row in header.table.rows() {
        if let Some(cells) = header.cells(&row).with_context(|| format!("line {}", row.line))? {
            rows.push(Row { line: row.line, cells: cells.map(String::from) });
        }
    }
    Ok(rows)
}

/// A title may name all the columns too, so the header is the last such line above the rows.
fn find_header(text: &str) -> Result<Header<'_>> {
    let (mut found, mut nearest) = (None::<Header<'_>>, None::<(usize, Vec<&str>)>);
    let mut lines = (1..).zip(text.lines()).peekable();
    for table in nanet_table::candidates(text, &["channel", "mm"]) {
        let number = table.header.line;
        let mut between = iter::from_fn(|| lines.next_if(|&(own, _)| own <= number));
        if between.any(|(_, line)| found.as_ref().is_some_and(|header| header.could_hold(line))) {
            break;
        }
        let names: Vec<_> = table.header.cells().map(heading).collect();
        let count = |column: &str| names.iter().filter(|&name| name == column).count();
        let missing: Vec<_> = COLUMNS.into_iter().filter(|column| count(column) == 0).collect();
        let places = COLUMNS.map(|column| names.iter().position(|name| name == column));
        if let [Some(channel), Some(x), Some(y)] = places {
            if let Some(column) = COLUMNS.into_iter().find(|column| count(column) > 1) {
                bail!("line {number} names the column {column} twice\nhelp: rename one");
            }
            found = Some(Header { table, places: [channel, x, y] });
        } else if missing.len() < nearest.as_ref().map_or(COLUMNS.len(), |(_, most)| most.len()) {
            nearest = Some((number, missing));
        }
    }
    let cause = nearest.map_or("it has no header".into(), |(number, missing)| {
        format!("the header on line {number} lacks {}", missing.join(" and "))
    });
    found.context(format!(
        "{cause}\nhelp: save it as text, with the columns channel, x_mm and y_mm \
         separated by commas, semicolons or tabs"
    ))
}

/// A column's name as [`COLUMNS`] spells it, be it written `X (mm)` or `x [mm]`.
fn heading(text: &str) -> String {
    let words = text.split(|c: char| c.is_whitespace() || "\"_/()[]".contains(c));
    words.filter(|word| !word.is_empty()).join("_").to_ascii_lowercase()
}

fn is_whole(text: &str) -> bool {
    text.parse::<i32>().is_ok()
}

fn looks_like_a_number(text: &str) -> bool {
    text.trim_start_matches(['-', '+', '\u{2212}', '.']).starts_with(|c: char| c.is_ascii_digit())
}

impl Header<'_> {
    /// Whether `line` could be one of its rows.
    fn could_hold(&self, line: &str) -> bool {
        let cells = line.split(char::from(self.table.separator)).map(trim);
        cells.filter(|text| looks_like_a_number(text)).count() >= COLUMNS.len()
    }

    /// A row's cells in the order of [`COLUMNS`], unless it gives no position.
    fn cells<'a>(&self, row: &'a nanet_table::Row) -> Result<Option<[&'a str; 3]>> {
        let Table { separator, header, .. } = &self.table;
        ensure!(!row.swallowed_lines().any(|line| self.could_hold(line)), OPEN_QUOTATION);
        let cells = self.places.map(|place| row.cell(place));
        if row.cell(0).starts_with('#') {
            ensure!(
                !cells.into_iter().all(looks_like_a_number),
                "it starts with # as a comment does, yet has all three numbers\n\
                 help: remove the row, or the #"
            );
            return Ok(None);
        }
        let repeats_header = cells.iter().zip(COLUMNS).all(|(a, b)| heading(a) == b);
        // A channel without a tube, or a row without any of the three.
        let has_no_position = cells[1..] == ["", ""]
            && (cells[0].is_empty() || is_whole(cells[0]) && row.width() > 1);
        if repeats_header || has_no_position {
            return Ok(None);
        }
        // Unquoted decimal commas split each number in two, even if the extra cells are empty.
        let may_be_split = *separator == b','
            && row.width() > header.width()
            && cells.into_iter().all(is_whole)
            && row.cells().filter(|text| is_whole(text)).count() > COLUMNS.len();
        ensure!(!may_be_split && !row.is_wider_than(header), TOO_WIDE);
        Ok(Some(cells))
    }
}

impl Row {
    fn read(&self, mark: DecimalMark) -> Result<(usize, Hit)> {
        let number = |column: usize| {
            let (name, text) = (COLUMNS[column], &self.cells[column]);
            mark.read(text).with_context(|| {
                format!(
                    "{name} is {text:.40?}, which is not a number\n\
                     help: give each row all three numbers, without units, or start it with #"
                )
            })
        };
        let (channel, x, y) = (number(0)?, number(1)?, number(2)?);
        ensure!(
            channel.fract() == 0.0 && (0.0..IDS as f64).contains(&channel),
            "there is no channel {channel}\n\
             help: a channel is 512 x board + the board's own channel, from 0 to {}",
            IDS - 1
        );
        ensure!(
            x.abs().max(y.abs()) < FURTHEST,
            "the position ({x}, {y}) is a metre or more from the middle\n\
             help: give positions in mm, with both disks overlaid"
        );
        Ok((channel as usize, Hit { x: x as f32, y: y as f32 }))
    }
}
