//! Reads a table as a spreadsheet saves it: in UTF-8 or UTF-16, with any line ends, any of three
//! separators, and title lines above the header. No public API.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

/// The refusal of a row that has [swallowed lines](Row::swallowed_lines).
pub const OPEN_QUOTATION: &str = "a quotation mark is not closed\nhelp: close it, or remove it";
/// The refusal of a row that [is too wide](Row::is_wider_than).
pub const TOO_WIDE: &str = "it has more cells than the header\n\
    help: name every column; with decimal commas, separate the columns by semicolons";

/// A file's bytes, or `None` if it has more than `limit`.
pub fn load(path: &Path, limit: u64) -> io::Result<Option<Vec<u8>>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(limit + 1).read_to_end(&mut bytes)?;
    Ok((bytes.len() as u64 <= limit).then_some(bytes))
}

/// The text, with `\n` for each line end.
pub fn decode(bytes: &[u8]) -> String {
    encoding_rs::UTF_8.decode(bytes).0.replace("\r\n", "\n").replace('\r', "\n")
}

/// One line taken for the header, and the text below it.
pub struct Table<'a> {
    /// What separates the cells.
    pub separator: u8,
    /// The headings.
    pub header: Row,
    body: &'a str,
}

/// Every way to read `text` as a table whose header has one of `words`, in any case, from the top.
pub fn candidates<'a>(text: &'a str, words: &'a [&str]) -> impl Iterator<Item = Table<'a>> {
    let mut below = text;
    (1..).zip(text.split_inclusive('\n')).flat_map(move |(number, line)| {
        below = &below[line.len()..];
        let (body, lower) = (below, line.to_ascii_lowercase());
        let has_word = words.iter().any(|word| lower.contains(word));
        b",;\t".iter().filter(move |_| has_word).filter_map(move |&separator| {
            let header = rows(line.trim_start_matches('#'), separator, number).next()?;
            Some(Table { separator, header, body })
        })
    })
}

impl<'a> Table<'a> {
    /// The rows below the header.
    pub fn rows(&self) -> impl Iterator<Item = Row> + use<'a> {
        rows(self.body, self.separator, self.header.line + 1)
    }
}

fn rows(text: &str, separator: u8, mut next_line: usize) -> impl Iterator<Item = Row> {
    let mut builder = csv::ReaderBuilder::new();
    let mut reader =
        builder.delimiter(separator).has_headers(false).flexible(true).from_reader(text.as_bytes());
    std::iter::from_fn(move || {
        let (start, mut cells) = (reader.position().byte() as usize, csv::StringRecord::new());
        // It cannot fail: the text is in memory, is UTF-8, and may have rows of any width.
        reader.read_record(&mut cells).ok()?.then_some(())?;
        // A record starts before the empty lines that precede it.
        let source = &text[start..reader.position().byte() as usize];
        let line = next_line + source.bytes().take_while(|&byte| byte == b'\n').count();
        next_line += source.matches('\n').count();
        Some(Row { line, cells })
    })
}

/// One row of a table.
pub struct Row {
    /// Where it starts, counted from 1.
    pub line: usize,
    cells: csv::StringRecord,
}

impl Row {
    /// Its cells, each [trimmed](trim).
    pub fn cells(&self) -> impl Iterator<Item = &str> {
        self.cells.iter().map(trim)
    }

    /// How many cells it has, empty ones too.
    pub fn width(&self) -> usize {
        self.cells.len()
    }

    /// A trimmed cell, which is empty beyond the row's end.
    pub fn cell(&self, place: usize) -> &str {
        self.cells.get(place).map_or("", trim)
    }

    /// Whether it has text beyond the last cell of `header`.
    pub fn is_wider_than(&self, header: &Self) -> bool {
        self.cells().skip(header.width()).any(|cell| !cell.is_empty())
    }

    /// The further lines within its cells. One that looks like a row follows an open quotation.
    pub fn swallowed_lines(&self) -> impl Iterator<Item = &str> {
        self.cells.iter().flat_map(|cell| cell.lines().skip(1))
    }
}

/// Trims a cell. The CSV reader leaves quotation marks in if a space comes before them.
pub fn trim(cell: &str) -> &str {
    cell.trim().trim_matches('"').trim()
}
