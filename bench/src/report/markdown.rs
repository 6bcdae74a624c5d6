//! Markdown's tables, with their columns lined up for a terminal.

use std::iter;

use itertools::Itertools;

/// `header` has the columns' names, between `|`. Without rows it is empty.
pub fn table(title: &str, header: &str, rows: impl Iterator<Item = Vec<String>>) -> String {
    let header = Vec::from_iter(header.split('|').map(String::from));
    let mut lines = Vec::from_iter(iter::once(header).chain(rows));
    if lines.len() == 1 {
        return String::new();
    }
    let width = |column: usize| lines.iter().map(|line| line[column].len()).fold(3, usize::max);
    let widths = Vec::from_iter((0..lines[0].len()).map(width));
    let rule = widths.iter().zip(iter::once("-").chain(iter::repeat(":")));
    lines.insert(1, rule.map(|(width, end)| "-".repeat(width - 1) + end).collect());
    let text = |line: &Vec<String>| {
        let figures = line.iter().zip(&widths).skip(1);
        let figures = figures.map(|(cell, &width)| format!(" {cell:>width$} |"));
        format!("| {:<2$} |{}\n", line[0], String::from_iter(figures), widths[0])
    };
    format!("\n{title}\n\n{}", String::from_iter(lines.iter().map(text)))
}

/// A table of cells that each name their row and their column.
pub fn grid<Row: ToString, Column: ToString>(
    title: &str,
    corner: &str,
    cells: impl Iterator<Item = (Row, Column, String)>,
) -> String {
    let cells = cells.map(|(row, column, text)| (row.to_string(), column.to_string(), text));
    let cells = Vec::from_iter(cells);
    let columns = cells.iter().map(|cell| &*cell.1).unique().collect_vec();
    let rows = cells.iter().map(|cell| &*cell.0).unique().map(|row| {
        let at = |column| cells.iter().find(|cell| (&*cell.0, &*cell.1) == (row, column));
        let texts = columns.iter().map(|&column| at(column).map_or("", |cell| &cell.2));
        iter::once(row).chain(texts).map(String::from).collect()
    });
    table(title, &format!("{corner}|{}", columns.join("|")), rows)
}

pub fn figure(value: f64, decimals: usize) -> String {
    if value.is_nan() { "-".into() } else { format!("{value:.decimals$}") }
}
