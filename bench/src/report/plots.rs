//! The results as SVG.

use std::ops::Range;

use anyhow::Result;
use nanet_output::Folder;
use plotters::prelude::*;

use super::results::Report;
use super::rows::Throughput;
use super::summary::distinct;

/// A name, and its points.
type Series = (String, Vec<(f64, f64)>);

/// An axis whose marks are evenly spaced, at 0, 1 and so on.
struct Marks {
    title: &'static str,
    labels: Vec<String>,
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
        self.plot_throughput(folder)?;
        self.plot_latency(folder)
    }

    fn plot_throughput(&self, folder: &Folder) -> Result<()> {
        let sizes = distinct(self.throughput.iter().map(|row| row.size));
        let series =
            distinct(self.throughput.iter().map(|row| row.receiver)).into_iter().map(|receiver| {
                let rows = self.throughput.iter().filter(|row| row.receiver == receiver);
                let point = |row: &Throughput| {
                    Some((sizes.binary_search(&row.size).ok()? as f64, row.zero_loss_pps / 1e6))
                };
                (receiver.into(), rows.filter_map(point).collect())
            });
        let marks =
            Marks { title: "payload bytes", labels: sizes.iter().map(usize::to_string).collect() };
        draw(
            (folder, "throughput.svg"),
            "Zero-loss rate",
            &marks,
            "Mpps",
            |rate| rate,
            series.collect(),
        )
    }

    /// Against the number of nines, and on a logarithmic scale, so that the tail shows.
    fn plot_latency(&self, folder: &Folder) -> Result<()> {
        let shown = self.latency.iter().filter(|row| {
            matches!(&*row.arrangement, "two-parties" | "three-parties" | "round-trip")
                && row.received > 0
        });
        let series = shown.map(|row| {
            let point = |nines: f64| {
                let nanoseconds = row.histogram.value_at_quantile(1.0 - 0.1_f64.powf(nines));
                (nines, (nanoseconds.max(1) as f64 / 1000.0).log10())
            };
            (
                format!("{}, {}", row.receiver, row.arrangement),
                (1..=60).map(|step| point(f64::from(step) / 20.0)).collect(),
            )
        });
        let marks = Marks {
            title: "percentile",
            labels: ["0", "90", "99", "99.9"].map(String::from).into(),
        };
        draw(
            (folder, "latency.svg"),
            "Latency, all rounds together",
            &marks,
            "microseconds",
            |exponent| 10_f64.powf(exponent),
            series.collect(),
        )
    }
}

/// `unscale` turns a point's height into the value to show for it.
fn draw(
    (folder, name): (&Folder, &str),
    title: &str,
    marks: &Marks,
    unit: &str,
    unscale: fn(f64) -> f64,
    series: Vec<Series>,
) -> Result<()> {
    if series.is_empty() {
        return Ok(());
    }
    let heights = || series.iter().flat_map(|(_, points)| points).map(|point| point.1);
    let span: Range<f64> = heights().fold(0.0, f64::min)..1.05 * heights().fold(0.1, f64::max);

    let mut svg = String::new();
    let page = SVGBackend::with_string(&mut svg, (900, 440)).into_drawing_area();
    page.fill(&WHITE)?;
    let (area, legend) = page.split_horizontally(650);
    let mut chart = ChartBuilder::on(&area)
        .caption(title, ("sans-serif", 20))
        .margin(15)
        .x_label_area_size(45)
        .y_label_area_size(60)
        .build_cartesian_2d(0.0..(marks.labels.len() - 1).max(1) as f64, span)?;
    let mark = |&place: &f64| {
        marks
            .labels
            .get(place as usize)
            .filter(|_| place.fract() == 0.0)
            .cloned()
            .unwrap_or_default()
    };
    (chart.configure_mesh().max_light_lines(0).label_style(("sans-serif", 15)))
        .x_labels(marks.labels.len())
        .y_labels(7)
        .x_label_formatter(&mark)
        .x_desc(marks.title)
        .y_label_formatter(&|&height| format!("{:.1}", unscale(height)))
        .y_desc(unit)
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
