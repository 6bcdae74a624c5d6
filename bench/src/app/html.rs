//! The report as one page, with no script and nothing to fetch.

use std::fmt::Write;

use anyhow::Result;
use plotters::prelude::*;

use super::report::{Report, micros, rate};
use super::timeline::STEPS;
use super::trial::{Outcome, Trial};

const STYLE: &str = "
body { font: 15px/1.5 system-ui, sans-serif; color: #222; max-width: 70em; margin: 2em auto; padding: 0 1em }
h1 code { font-size: 70%; overflow-wrap: anywhere; white-space: pre-wrap }
svg { max-width: 100%; height: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .15em .6em; text-align: left; vertical-align: top; white-space: nowrap }
.findings td { white-space: normal }
.trials tr { border-bottom: 1px solid #ddd }
.trials td:last-child { width: 100%; min-width: 8em }
.failed { color: #b3400a } .shown { background: #eef4fa; font-weight: bold }
.bar { display: flex; height: 1.1em; margin-top: .2em }
.stages, .filling, .waiting, .held { display: inline-block; min-height: .8em }
th span { width: .8em; margin-right: .3em }
.stages { background: #cc79a7 } .filling { background: #56b4e9 }
.waiting { background: #e69f00 } .held { background: #009e73 }
";

pub fn page(report: &Report) -> Result<String> {
    let command = escape(&report.command.join(" "));
    let mut page = format!(
        "<!DOCTYPE html>\n<html lang=en><meta charset=utf-8>\n\
         <meta name=viewport content='width=device-width'>\n<title>nanet-bench app: {command}</title>\n\
         <style>{STYLE}</style>\n<h1>Would it keep up?<br><code>{command}</code></h1>\n<table class=findings>\n"
    );
    for (name, text) in report.findings() {
        writeln!(page, "<tr><th>{name}<td>{}", escape(&text))?;
    }
    writeln!(page, "</table>")?;
    for note in report.notes.iter().chain([&report.figure.host.to_string()]) {
        writeln!(page, "<p>{}", escape(note))?;
    }
    writeln!(
        page,
        "<h2>Latency against rate</h2>\n<p>From the arrival of a buffer's first record to its release.</p>\n{}\n\
         <h2>Where the time goes</h2>\n<p>The steps and the answer are means. A load over 100% is more work \
         than the workers have time for.</p>\n<div style='overflow-x: auto'><table class=trials>\n\
         <tr><th>rate<th>outcome<th>lost<th>load<th>p99{}<th>answer<th>",
        chart(report)?,
        STEPS.map(|step| format!("<th><span class={step}></span>{step}")).concat()
    )?;
    for trial in &report.trials {
        let class = match trial.outcome {
            _ if std::ptr::eq(trial, report.shown()) => "shown",
            Outcome::InTime => "",
            _ => "failed",
        };
        let means = STEPS.map(|step| (step, trial.steps[step].mean_us));
        let width = |mean: f64| 100.0 * mean / trial.latency.mean_us.max(1e-3);
        let bar =
            |(step, mean)| format!("<span class={step} style='width: {:.1}%'></span>", width(mean));
        writeln!(
            page,
            "<tr class='{class}'><td>{}<td>{}<td>{}<td>{:.0}%<td>{}{}<td>{}<td><div class=bar>{}</div>",
            rate(trial.rate),
            trial.outcome,
            trial.lost,
            100.0 * trial.load,
            micros(trial.latency.p99_us),
            means.map(|(_, mean)| format!("<td>{}", micros(mean))).concat(),
            trial.answer.map(|own| micros(own.mean_us)).unwrap_or_default(),
            means.map(bar).concat(),
        )?;
    }
    Ok(page + "</table></div>\n</html>\n")
}

fn chart(Report { trials, figure, loss_begins, .. }: &Report) -> Result<String> {
    // Not as far as the rates that were tried on the way to a limit, and lie far beyond it.
    let end = 1.1 * loss_begins.or(trials.last().map(|trial| trial.rate)).unwrap_or(1.0);
    let line = |time: fn(&Trial) -> Option<f64>| {
        let shown = trials.iter().filter(|trial| trial.rate < end);
        Vec::from_iter(shown.filter_map(|trial| Some((trial.rate, time(trial)?.max(1.0)))))
    };
    let mut lines = vec![
        ("99% of buffers", RGBColor(0, 114, 178), line(|own| Some(own.latency.p99_us))),
        ("half of them", RGBColor(86, 180, 233), line(|own| Some(own.latency.p50_us))),
        ("99% of answers", RGBColor(0, 158, 115), line(|own| Some(own.answer?.p99_us))),
        ("the budget", BLACK, vec![(0.0, figure.budget_us), (end, figure.budget_us)]),
    ];
    let times = lines.iter().flat_map(|line| &line.2).map(|point| point.1);
    let (low, high) =
        (times.clone().fold(f64::MAX, f64::min) / 2.0, times.fold(1.0, f64::max) * 2.0);
    lines.extend(
        loss_begins.map(|at| ("loss begins", RGBColor(213, 94, 0), vec![(at, low), (at, high)])),
    );

    let (mut svg, font) = (String::new(), ("sans-serif", 18));
    {
        let area = SVGBackend::with_string(&mut svg, (920, 400)).into_drawing_area();
        let mut chart = (ChartBuilder::on(&area).margin(15))
            .x_label_area_size(45)
            .y_label_area_size(60)
            .build_cartesian_2d(0.0..end, (low..high).log_scale())?;
        (chart.configure_mesh().label_style(font).light_line_style(BLACK.mix(0.03)))
            .x_desc("datagrams a second")
            .x_label_formatter(&|&at| rate(at))
            .y_label_formatter(&|&time| micros(time))
            .draw()?;
        for (name, colour, points) in lines.into_iter().filter(|line| !line.2.is_empty()) {
            let style = colour.filled().stroke_width(2);
            (chart.draw_series(LineSeries::new(points, style).point_size(2))?.label(name))
                .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
        }
        (chart.configure_series_labels().label_font(font).background_style(WHITE.mix(0.9)))
            .position(SeriesLabelPosition::UpperMiddle)
            .draw()?;
        area.present()?;
    }
    Ok(svg)
}

/// For text between tags. No text of the user's goes into an attribute.
fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
