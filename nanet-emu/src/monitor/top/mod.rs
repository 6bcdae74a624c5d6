//! What `top` shows. The most telling columns come first, since a narrow window cuts lines.

mod losses;
mod sources;

use std::time::Instant;

use nanet_engine::counters::{Clop, Ledger};
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout};
use ratatui::style::Stylize;
use ratatui::text::Line;
use ratatui::widgets::Paragraph;

#[derive(Default)]
pub struct View {
    latest: Ledger,
    /// When that came, if its card is still there.
    time: Option<Instant>,
    /// The sample before it, and by how many seconds.
    earlier: Option<(f64, Ledger)>,
    trouble: Option<&'static str>,
    pub scroll: usize,
    pub shows_all_sources: bool,
}

impl View {
    /// Without a sample the last totals stay, and the rates go: the next card is another one.
    pub fn update(&mut self, sample: Option<(Ledger, Instant)>) {
        let Some((ledger, time)) = sample else {
            (self.time, self.earlier) = (None, None);
            self.trouble = Some("the card has gone; waiting for another");
            return;
        };
        let earlier = std::mem::replace(&mut self.latest, ledger);
        let seconds = self.time.replace(time).map(|then| (time - then).as_secs_f64().max(1e-9));
        (self.earlier, self.trouble) = (seconds.zip(Some(earlier)), None);
    }

    pub fn fall_silent(&mut self) {
        (self.earlier, self.trouble) = (None, Some("the card does not answer"));
    }

    pub fn draw(&mut self, frame: &mut Frame<'_>) {
        let rows = [Constraint::Length(1), Constraint::Fill(1)];
        let [top, body] = Layout::vertical(rows).areas(frame.area());
        let sources = self.source_rows();
        let mut sections = vec![
            self.verdict(&sources),
            self.losses(),
            self.sources(&sources),
            self.channels(),
            self.clops(),
            self.threads(),
        ];
        sections.retain(|section| !section.is_empty());
        let lines = sections.join(&Line::default());
        let hidden = lines.len().saturating_sub(body.height.into());
        self.scroll = self.scroll.min(hidden);

        let keys = if hidden > 0 { "q quits, ↑↓ scroll" } else { "q quits" };
        let title = match self.trouble {
            Some(trouble) => Line::from(format!("{trouble}  ({keys})")).red(),
            None => Line::from(format!("nanet-emu top  ({keys})")),
        };
        let shown: Vec<_> = lines.into_iter().skip(self.scroll).take(body.height.into()).collect();
        frame.render_widget(title.bold(), top);
        frame.render_widget(Paragraph::new(shown), body);
    }

    /// How much a count has grown since the earlier sample.
    fn growth(&self, count: impl Fn(&Ledger) -> Option<u64>) -> Option<u64> {
        Some(count(&self.latest)?.saturating_sub(count(&self.earlier.as_ref()?.1).unwrap_or(0)))
    }

    /// The rate of a count that has `grown` between the two samples.
    fn per_second(&self, grown: u64) -> String {
        self.earlier.as_ref().map_or("-".into(), |(seconds, _)| short(grown as f64 / seconds))
    }

    fn rate(&self, count: impl Fn(&Ledger) -> Option<u64>) -> String {
        self.growth(count).map_or("-".into(), |grown| self.per_second(grown))
    }

    fn channels(&self) -> Vec<Line<'static>> {
        let row = |[channel, received, accepted, bits, total, link]: [&str; 6]| {
            format!("{channel:<7} {received:>10} {accepted:>10} {bits:>7} {total:>8}  {link}")
        };
        let header = row(["channel", "received/s", "accepted/s", "bit/s", "received", "link"]);
        let rows = self.latest.channels.iter().enumerate().map(|(index, channel)| {
            let how = match channel.problem {
                Some(_) => channel.state.to_string().to_uppercase(),
                None => channel.mode.clone(),
            };
            Line::from(row([
                &channel.channel.to_string(),
                &self.rate(|ledger| Some(ledger.channels.get(index)?.received)),
                &self.rate(|ledger| Some(ledger.channels.get(index)?.accepted)),
                &self.rate(|ledger| Some(ledger.channels.get(index)?.bytes.saturating_mul(8))),
                &short(channel.received as f64),
                &printable(&format!("{} ({how})", channel.spec)),
            ]))
        });
        table(header, rows, "")
    }

    fn clops(&self) -> Vec<Line<'static>> {
        let row = |[id, occupied, buffers, records, p50, p99, p999, max, pid]: [&str; 9]| {
            let latency = format!("{p50:>7} {p99:>7} {p999:>7} {max:>7}");
            format!("{id:<7} {occupied:>10} {buffers:>10} {records:>9} {latency} {pid:>8}")
        };
        let header =
            ["clop", "occupied", "buffers/s", "records/s", "p50", "p99", "p99.9", "max", "pid"];
        let rows = self.latest.clops.iter().map(|clop| {
            let rate = |count: fn(&Clop) -> u64| {
                self.rate(|ledger| ledger.clops.iter().find(|own| own.id == clop.id).map(count))
            };
            let line = Line::from(row([
                &format!("{}{}", clop.id, if clop.tap { " tap" } else { "" }),
                &format!("{}/{}", clop.occupied, clop.buffers),
                &rate(|clop| clop.events),
                &rate(|clop| clop.delivered),
                &time(clop.latency_ns.p50),
                &time(clop.latency_ns.p99),
                &time(clop.latency_ns.p999),
                &time(clop.latency_ns.max),
                &clop.pid.to_string(),
            ]));
            if clop.occupied == clop.buffers { line.red() } else { line }
        });
        let mut lines = table(row(header), rows, "no application has registered");
        if !self.latest.clops.is_empty() {
            let legend = "latency: a buffer's first arrival to its closing, since registration";
            lines.push(Line::from(legend).dim());
        }
        lines
    }

    fn threads(&self) -> Vec<Line<'static>> {
        let row = |[thread, hits, misses, cpu, poll]: [&str; 5]| {
            format!("{thread:<7} {hits:>10} {misses:>10} {cpu:>5}  {poll}")
        };
        let rows = self.latest.threads.iter().enumerate().map(|(index, thread)| {
            let hits = |ledger: &Ledger| Some(ledger.threads.get(index)?.tlb_hits);
            let misses = |ledger: &Ledger| Some(ledger.threads.get(index)?.tlb_misses);
            let share =
                match [self.growth(hits), self.growth(misses)].map(|own| own.unwrap_or(0) as f64) {
                    [0.0, 0.0] => "-".into(),
                    [hits, misses] => format!("{:.1}%", 100.0 * hits / (hits + misses)),
                };
            let cpu = thread.cpu.to_string();
            Line::from(row([&index.to_string(), &share, &self.rate(misses), &cpu, &thread.poll]))
        });
        table(row(["thread", "TLB hits", "misses/s", "cpu", "poll"]), rows, "")
    }
}

fn table(
    header: String,
    rows: impl Iterator<Item = Line<'static>>,
    if_empty: &'static str,
) -> Vec<Line<'static>> {
    let mut lines: Vec<_> = [Line::from(header).reversed()].into_iter().chain(rows).collect();
    lines.extend((lines.len() == 1).then(|| Line::from(if_empty).dim()));
    lines
}

/// Keeps a name that came from outside from steering the terminal.
fn printable(text: &str) -> String {
    text.replace(char::is_control, "?")
}

fn short(number: f64) -> String {
    three_digits(number, &["", "k", "M", "G", "T", "P", "E"])
}

fn time(nanoseconds: u64) -> String {
    three_digits(nanoseconds as f64, &["ns", "us", "ms", "s"])
}

/// Each of `units` is a thousand of the one before.
fn three_digits(mut number: f64, units: &[&str]) -> String {
    let mut unit = 0;
    while number >= 999.5 && unit + 1 < units.len() {
        (number, unit) = (number / 1000.0, unit + 1);
    }
    let decimals =
        if unit == 0 { 0 } else { usize::from(number < 99.95) + usize::from(number < 9.995) };
    format!("{number:.decimals$}{}", units[unit])
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use nanet_engine::counters::{Channel, DatagramLoss, Latency, Stage, State, Thread};
    use ratatui::Terminal;
    use ratatui::backend::TestBackend;

    use super::*;

    /// A card that has had the same traffic for this many seconds.
    fn sample(start: Instant, seconds: u64) -> Option<(Ledger, Instant)> {
        let [received, accepted, bytes, tlb_hits, tlb_misses] =
            [200_000, 150_000, 125_000_000, 30, 10].map(|rate| rate * seconds);
        let latency_ns = Latency {
            p50: 350_000,
            p99: 1_250_000,
            p999: 2_000_000,
            max: 12_000_000_000,
            ..Default::default()
        };
        let mut ledger = Ledger {
            channels: vec![Channel {
                received,
                accepted,
                bytes,
                spec: "a\x1b[2J".into(),
                ..Default::default()
            }],
            clops: vec![Clop {
                buffers: 8,
                occupied: 3,
                events: 70 * seconds,
                latency_ns,
                ..Default::default()
            }],
            threads: vec![Thread { tlb_hits, tlb_misses, ..Default::default() }],
            ..Default::default()
        };
        ledger.add_dropped(DatagramLoss::RingFull, received - accepted);
        Some((ledger, start + Duration::from_secs(seconds)))
    }

    fn words(view: &mut View, width: u16, height: u16) -> String {
        let mut screen = Terminal::new(TestBackend::new(width, height)).unwrap();
        screen.draw(|frame| view.draw(frame)).unwrap();
        let rows = screen.backend().buffer().content().chunks(width.max(1).into());
        let text: String =
            rows.flat_map(|row| row.iter().map(|cell| cell.symbol()).chain([" "])).collect();
        text.split_whitespace().collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn rates_are_those_between_two_samples_of_one_card() {
        let (mut view, start) = (View::default(), Instant::now());
        [3, 5].into_iter().for_each(|seconds| view.update(sample(start, seconds)));
        let shown = words(&mut view, 80, 24);
        for row in [
            "LOSING DATA NOW",
            "gaps are not looked for",
            "0 200k 150k 1.00G 1.00M a?[2J",
            "0 3/8 70 0 350us 1.25ms 2.00ms 12.0s",
            "datagram ring_full 50.0k 250k the card fell behind",
            "0 75.0% 10",
        ] {
            assert!(shown.contains(row), "{row}: {shown}");
        }

        view.update(None);
        let shown = words(&mut view, 80, 24);
        assert!(shown.contains("has gone") && shown.contains("0 - - - 1.00M"), "{shown}");
        view.update(sample(start, 9));
        assert!(words(&mut view, 80, 24).contains("0 - - - 1.80M"));
    }

    fn counts<const N: usize>(counts: [(&str, u64); N]) -> nanet_engine::counters::Counts {
        counts.map(|(name, count)| (name.into(), count)).into()
    }

    /// A view after one sample each second, of ledgers that are empty but for what `fill` adds.
    fn view_after(samples: u64, fill: impl Fn(u64, &mut Ledger)) -> View {
        let (mut view, start) = (View::default(), Instant::now());
        for second in 1..=samples {
            let mut ledger = Ledger { channels: vec![Channel::default()], ..Ledger::default() };
            fill(second, &mut ledger);
            view.update(Some((ledger, start + Duration::from_secs(second))));
        }
        view
    }

    #[test]
    fn the_first_screen_names_the_one_sender_of_thousands_that_has_gaps() {
        // It loses 18% for two seconds. Another has stopped, and a third once lost more.
        let fill = |second: u64, ledger: &mut Ledger| {
            let source = |number| {
                let [received, missing, silence] = match number {
                    3000 => [1000 * second - 180 * second.min(2), 180 * second.min(2), 0],
                    2000 => [500, 0, 12_000_000_000],
                    1000 => [1000 * second, 300, 0],
                    _ => [1000 * second, 0, 0],
                };
                let own = [("received", received), ("missing", missing), ("silence_ns", silence)];
                (format!("10.0.0.1:{number}"), counts(own))
            };
            let sources = (0..4096).map(source).collect();
            ledger.stages.push(Stage { name: "reorder".into(), sources, ..Stage::default() });
        };
        let mut view = view_after(2, fill);
        let shown = words(&mut view, 80, 24);
        for row in [
            "LOSING DATA NOW whose: 10.0.0.1:3000 (18.0% missing) silent: 10.0.0.1:2000 (12.0s)",
            "reorder missing 180 660",
            "10.0.0.1:3000 820 360 - - - 0 reorder",
            "10.0.0.1:2000 0 0 - - - 12.0s reorder",
            "and 4090 more",
            "channel received/s",
        ] {
            assert!(shown.contains(row), "{row}: {shown}");
        }
        (view.shows_all_sources, view.scroll) = (true, 5000);
        assert!(words(&mut view, 80, 24).contains("10.0.0.1:999 1.00k"));

        let shown = words(&mut view_after(3, fill), 80, 24);
        let earlier =
            "no loss now, but some earlier whose: 10.0.0.1:3000 (12.0% missing), 10.0.0.1:1000";
        assert!(shown.contains(earlier), "{shown}");
    }

    #[test]
    fn only_what_costs_data_is_called_a_loss() {
        let verdict = |fill: fn(u64, &mut Ledger)| {
            let mut view = view_after(2, |second, ledger| {
                let source = |name: &str, absent| (name.into(), counts([("absent", absent)]));
                let sources = [source("a", second), source("b", 0)].into();
                ledger.stages.push(Stage { name: "merge".into(), sources, ..Stage::default() });
                fill(second, ledger);
            });
            let shown = words(&mut view, 80, 24);
            shown.split_once("quits) ").unwrap().1.split_once(" lost /s").unwrap().0.to_owned()
        };
        assert_eq!(verdict(|_, _| {}), "no loss");
        assert_eq!(verdict(|n, own| own.stages[0].dropped = counts([("duplicate", n)])), "no loss");
        assert_eq!(verdict(|n, own| own.upstream = counts([("nic_errors", n)])), "no loss");
        let now = "LOSING DATA NOW";
        assert_eq!(verdict(|n, own| own.stages[0].dropped = counts([("late", n)])), now);
        assert_eq!(verdict(|n, own| own.upstream = counts([("nic_overrun", n)])), now);
        assert_eq!(verdict(|n, own| own.channels[0].overruns = n), now);
        assert_eq!(verdict(|_, own| own.channels[0].outages = 1), "no loss now, but some earlier");
        assert_eq!(
            verdict(|_, own| own.channels[0].state = State::Down),
            "LOSING DATA NOW not up: channel 0 (down)"
        );
        assert_eq!(
            verdict(|n, own| own.stages[0].counters = counts([("incomplete", n)])),
            "LOSING DATA NOW whose: a (absent from 1)"
        );
    }

    #[test]
    fn a_small_window_scrolls_to_the_last_line() {
        let mut view = View::default();
        view.update(sample(Instant::now(), 1));
        for (width, height) in [(0, 0), (1, 1), (3, 2), (30, 4)] {
            view.scroll = 1000;
            assert_eq!(words(&mut view, width, height).contains("TLB hits"), width == 30);
        }
    }
}
