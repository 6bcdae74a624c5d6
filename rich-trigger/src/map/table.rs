//! Parses a map that was saved from a spreadsheet: it may have any of three separators, title lines
//! above the header, and extra columns.

use anyhow::{Context, Result, bail, ensure};
use csv::{ReaderBuilder, StringRecord};

use super::IDS;
use super::number::DecimalMark;
use crate::find::Hit;

const COLUMNS: [&str; 3] = ["channel", "x_mm", "y_mm"];
const SEPARATORS: [u8; 3] = *b",;\t";
/// The limit on a coordinate, in mm, far beyond any disk. So `1,234` can only be a fraction.
const FURTHEST: f64 = 1000.0;

struct Header {
    separator: u8,
    /// Where each of [`COLUMNS`] is.
    places: [usize; 3],
    width: usize,
}

struct Row {
    line: usize,
    /// In the order of [`COLUMNS`].
    cells: [String; 3],
}

pub fn positions(text: &str) -> Result<Box<[Option<Hit>]>> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let rows = rows(&text)?;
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
    let (header, header_line, body) = find_header(text)?;
    let (mut reader, mut record) = (reader(body, header.separator), StringRecord::new());
    let (mut rows, mut start, mut next_line) = (Vec::new(), 0, header_line + 1);
    while reader.read_record(&mut record)? {
        let source = &body[start..reader.position().byte() as usize];
        let line = next_line + source.bytes().take_while(|&byte| byte == b'\n').count();
        (start, next_line) = (start + source.len(), next_line + source.matches('\n').count());
        if let Some(cells) = header.cells(&record).with_context(|| format!("line {line}"))? {
            rows.push(Row { line, cells: cells.map(String::from) });
        }
    }
    Ok(rows)
}

/// Returns the header, its line number and the text below it. A title may name all the columns too,
/// so the header is the last such line above the rows.
fn find_header(text: &str) -> Result<(Header, usize, &str)> {
    let (mut found, mut nearest) = (None::<(Header, usize, &str)>, None::<(usize, Vec<&str>)>);
    let mut below = text;
    for (number, line) in (1..).zip(text.split_inclusive('\n')) {
        below = &below[line.len()..];
        if found.as_ref().is_some_and(|(header, ..)| header.is_followed_by(line)) {
            break;
        }
        let line = line.trim_start_matches('#').to_ascii_lowercase();
        if !["channel", "mm"].iter().any(|word| line.contains(word)) {
            continue;
        }
        for separator in SEPARATORS {
            let Some(Ok(record)) = reader(&line, separator).into_records().next() else { continue };
            let names: Vec<_> = record.iter().map(heading).collect();
            let places = COLUMNS.map(|column| names.iter().position(|name| name == column));
            if let [Some(channel), Some(x), Some(y)] = places {
                for column in COLUMNS {
                    ensure!(
                        names.iter().filter(|&name| name == column).count() == 1,
                        "line {number} names the column {column} twice\nhelp: rename one"
                    );
                }
                let header = Header { separator, places: [channel, x, y], width: names.len() };
                found = Some((header, number, below));
            }
            let missing: Vec<_> =
                COLUMNS.into_iter().filter(|&c| names.iter().all(|name| name != c)).collect();
            if missing.len() < nearest.as_ref().map_or(COLUMNS.len(), |(_, most)| most.len()) {
                nearest = Some((number, missing));
            }
        }
    }
    if let Some(found) = found {
        return Ok(found);
    }
    let cause = nearest.map_or("it has no header".into(), |(number, missing)| {
        format!("the header on line {number} lacks {}", missing.join(" and "))
    });
    bail!(
        "{cause}\nhelp: save it as text, with the columns channel, x_mm and y_mm \
         separated by commas, semicolons or tabs"
    )
}

fn reader(text: &str, separator: u8) -> csv::Reader<&[u8]> {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(separator).has_headers(false).flexible(true).from_reader(text.as_bytes())
}

/// Trims a cell. The CSV reader leaves quotation marks in if a space comes before them.
fn cell(text: &str) -> &str {
    text.trim().trim_matches('"').trim()
}

/// A column's name as [`COLUMNS`] spells it, be it written `X (mm)` or `x [mm]`.
fn heading(text: &str) -> String {
    let words = text.split(|c: char| c.is_whitespace() || "\"_/()[]".contains(c));
    words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("_").to_ascii_lowercase()
}

fn is_whole(text: &str) -> bool {
    text.parse::<i32>().is_ok()
}

fn looks_like_a_number(text: &str) -> bool {
    text.trim_start_matches(['-', '+', '\u{2212}', '.']).starts_with(|c: char| c.is_ascii_digit())
}

impl Header {
    /// Whether `line` could be one of its rows.
    fn is_followed_by(&self, line: &str) -> bool {
        let cells = line.split(char::from(self.separator)).map(cell);
        cells.filter(|text| looks_like_a_number(text)).count() >= COLUMNS.len()
    }

    /// A row's cells in the order of [`COLUMNS`], unless it gives no position.
    fn cells<'a>(&self, record: &'a StringRecord) -> Result<Option<[&'a str; 3]>> {
        let mut swallowed = record.iter().flat_map(|text| text.lines().skip(1));
        ensure!(
            !swallowed.any(|line| self.is_followed_by(line)),
            "a quotation mark is not closed\nhelp: close it, or remove it"
        );
        let cells = self.places.map(|place| record.get(place).map_or("", cell));
        if record.get(0).is_some_and(|first| cell(first).starts_with('#')) {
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
            && (cells[0].is_empty() || is_whole(cells[0]) && record.len() > 1);
        if repeats_header || has_no_position {
            return Ok(None);
        }
        // Unquoted decimal commas split each number in two, even if the extra cells are empty.
        let may_be_split = self.separator == b','
            && record.len() > self.width
            && cells.into_iter().all(is_whole)
            && record.iter().map(cell).filter(|text| is_whole(text)).count() > COLUMNS.len();
        ensure!(
            !may_be_split && record.iter().skip(self.width).all(|text| cell(text).is_empty()),
            "it has more cells than the header\n\
             help: name every column; with decimal commas, separate the columns by semicolons"
        );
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
