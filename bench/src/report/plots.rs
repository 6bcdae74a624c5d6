//! The results as SVG.

use anyhow::Result;
use itertools::Itertools;
use nanet_output::Folder;
use plotters::prelude::*;

use super::results::{Latency, Report};

struct Plot {
    title: &'static str,
    /// Of the two axes.
    units: [&'static str; 2],
    /// The labels of the places 0, 1 and so on.
    marks: Vec<String>,
    /// Turns a point's height into the value to show for it.
    unscale: fn(f64) -> f64,
    /// Each line's name, and its points.
    series: Vec<(String, Vec<(f64, f64)>)>,
}

/// Colours that stay apart for colour-blind readers (Okabe and Ito).
const COLOURS: [RGBColor; 8] = [
    RGBColor(0, 114, 178),
    RGBColor(230, 159, 0),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(86, 180, 233),
    RGBColor(0, 0, 0),
    RGBColor(150, 150, 150),
];

impl Report {
    pub fn plot(&self, folder: &Folder) -> Result<()> {
        draw(self.throughput_plot(), folder, "throughput.svg")?;
        draw(self.latency_plot(), folder, "latency.svg")
    }

    fn throughput_plot(&self) -> Plot {
        let sizes = self.throughput.iter().map(|row| row.size).sorted().dedup().collect_vec();
        let line = |receiver: &str| {
            let rows = self.throughput.iter().filter(|row| row.receiver == receiver);
            let place = |size| sizes.partition_point(|&own| own < size) as f64;
            (receiver.into(), rows.map(|row| (place(row.size), row.zero_loss_pps / 1e6)).collect())
        };
        Plot {
            title: "Zero-loss rate",
            units: ["payload bytes", "Mpps"],
            marks: sizes.iter().map(usize::to_string).collect(),
            unscale: |rate| rate,
            series: self.throughput.iter().map(|row| row.receiver).unique().map(line).collect(),
        }
    }

    /// Against the number of nines, and on a logarithmic scale, so that the tail shows.
    fn latency_plot(&self) -> Plot {
        let is_shown = |row: &&Latency| {
            matches!(&*row.arrangement, "two-parties" | "three-parties" | "round-trip")
                && row.received > 0
        };
        let line = |row: &Latency| {
            let points = (1..=60).map(|step| f64::from(step) / 20.0).map(|nines| {
                let nanoseconds = row.histogram.value_at_quantile(1.0 - 0.1_f64.powf(nines));
                (nines, (nanoseconds.max(1) as f64 / 1000.0).log10())
            });
            (format!("{}, {}", row.receiver, row.arrangement), points.collect())
        };
        Plot {
            title: "Latency, all rounds together",
            units: ["percentile", "microseconds"],
            marks: ["0", "90", "99", "99.9"].map(String::from).into(),
            unscale: |exponent| 10_f64.powf(exponent),
            series: self.latency.iter().filter(is_shown).map(line).collect(),
        }
    }
}

fn draw(
    Plot { title, units, marks, unscale, series }: Plot,
    folder: &Folder,
    name: &str,
) -> Result<()> {
    if series.is_empty() {
        return Ok(());
    }
    let heights = || series.iter().flat_map(|(_, points)| points).map(|point| point.1);
    let span = heights().fold(0.0, f64::min)..1.05 * heights().fold(0.1, f64::max);

    let mut svg = String::new();
    let page = SVGBackend::with_string(&mut svg, (900, 440)).into_drawing_area();
    page.fill(&WHITE)?;
    let (area, legend) = page.split_horizontally(650);
    let mut chart = ChartBuilder::on(&area)
        .caption(title, ("sans-serif", 20))
        .margin(15)
        .x_label_area_size(45)
        .y_label_area_size(60)
        .build_cartesian_2d(0.0..(marks.len() - 1).max(1) as f64, span)?;
    let mark = |&place: &f64| {
        marks.get(place as usize).filter(|_| place.fract() == 0.0).cloned().unwrap_or_default()
    };
    (chart.configure_mesh().max_light_lines(0).label_style(("sans-serif", 15)))
        .x_labels(marks.len())
        .y_labels(7)
        .x_label_formatter(&mark)
        .x_desc(units[0])
        .y_label_formatter(&|&height| format!("{:.1}", unscale(height)))
        .y_desc(units[1])
        .draw()?;

    for ((name, points), (colour, line)) in series.into_iter().zip(COLOURS.iter().cycle().zip(0..))
    {
        let style = colour.stroke_width(if name.starts_with("nanet-emu") { 4 } else { 2 });
        chart.draw_series(LineSeries::new(points, style))?;
        let y = 70 + 24 * line;
        legend.draw(&PathElement::new([(0, y), (24, y)], style))?;
        legend.draw(&Text::new(name, (32, y - 6), ("sans-serif", 15)))?;
    }
    page.present()?;
    drop((chart, legend));
    drop((area, page));
    Ok(folder.claim(name)?.write(svg)?)
}
