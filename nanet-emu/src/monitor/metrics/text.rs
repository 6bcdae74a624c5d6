//! The ledger in Prometheus's text format. Names and labels are a contract: they are only added to.

use std::collections::BTreeMap;

use nanet_engine::counters::{Clop, Counts, LAG, Ledger, SILENCE, Stage, State};
use prometheus::proto::{
    Bucket, Counter, Gauge, Histogram, LabelPair, Metric, MetricFamily, MetricType,
};
use prometheus::{Result, TextEncoder};

type Labels<'a> = &'a [(&'static str, &'a str)];

/// The most sources of one stage that have series of their own.
const MAX_SOURCES: usize = 128;

pub fn render(ledger: &Ledger) -> Result<String> {
    let mut page = Page::default();
    page.sums(ledger);
    page.channels(ledger);
    page.stages(ledger);
    page.clops(ledger);
    TextEncoder::new().encode_to_string(&Vec::from_iter(page.0.into_values()))
}

/// The families of metrics, by name.
#[derive(Default)]
struct Page(BTreeMap<String, MetricFamily>);

// One line for each metric reads better than rustfmt's six.
#[rustfmt::skip]
impl Page {
    fn sums(&mut self, ledger: &Ledger) {
        let Ledger { datagrams, records, transmit, upstream, .. } = ledger;
        self.count("datagrams_received", "Datagrams from the links.", &[], datagrams.received);
        self.count("datagrams_injected", "Duplicates made on purpose.", &[], datagrams.injected);
        self.count("datagrams_accepted", "Datagrams for the stages.", &[], datagrams.accepted);
        self.reasons("datagrams_dropped", "Datagrams lost.", &[], &datagrams.dropped);
        self.count("records_emitted", "Records from the stages.", &[], records.emitted);
        self.count("records_delivered", "Records in closed buffers.", &[], records.delivered);
        self.gauge("records_pending", "Records in filling buffers.", &[], records.pending as f64);
        self.reasons("records_dropped", "Records lost.", &[], &records.dropped);
        self.count("transmit_queued", "Datagrams from applications.", &[], transmit.queued);
        self.count("transmit_sent", "Datagrams sent.", &[], transmit.sent);
        self.reasons("transmit_dropped", "Datagrams not sent.", &[], &transmit.dropped);
        self.reasons("upstream_dropped", "Packets lost before the card.", &[], upstream);
        // These and the gaps are there from the start, as `increase` misses a series' first value.
        for (part, count) in ledger.losses() {
            self.count("lost", "All that the card has lost.", &[("part", part)], count);
        }
        if let Some(recording) = &ledger.recording {
            self.count("recording_written", "Datagrams recorded.", &[], recording.written);
            self.reasons("recording_dropped", "Datagrams not recorded.", &[], &recording.dropped);
        }
        for (number, thread) in ledger.threads.iter().enumerate() {
            let labels = &[("thread", &*number.to_string())];
            self.count("tlb_hits", "Translations found in the TLB.", labels, thread.tlb_hits);
            self.count("tlb_misses", "Translations from a page table.", labels, thread.tlb_misses);
        }
    }

    fn channels(&mut self, ledger: &Ledger) {
        for entry in &ledger.channels {
            let channel = ("channel", &*entry.channel.to_string());
            let about = [channel, ("spec", &entry.spec), ("link", entry.link.into()), ("mode", &entry.mode)];
            self.gauge("channel_info", "What each channel is.", &about, 1.0);
            self.count("channel_received", "Datagrams from the link.", &[channel], entry.received);
            self.count("channel_accepted", "Datagrams for the stages.", &[channel], entry.accepted);
            self.count("channel_bytes", "Payload bytes accepted.", &[channel], entry.bytes);
            self.count("channel_outages", "Times that the link went down.", &[channel], entry.outages);
            self.count("channel_overruns", "Times that a zero-copy queue ran out of frames.", &[channel], entry.overruns);
            self.count("channel_by_kernel", "Datagrams that came by a side socket.", &[channel], entry.by_kernel);
            self.count("channel_foreign", "Datagrams for another address or group.", &[channel], entry.foreign);
            for own in &entry.queue_modes {
                let labels = [channel, ("queue", &*own.queue.to_string()), ("mode", &own.mode)];
                self.gauge("queue_info", "The mode of each queue.", &labels, 1.0);
            }
            if let Some(size) = entry.socket_buffer {
                self.gauge("channel_socket_buffer_bytes", "The socket buffer granted.", &[channel], size as f64);
            }
            for state in State::ALL {
                let labels = [channel, ("state", &*state.to_string())];
                self.gauge("channel_state", "1 for the state that it is in.", &labels, (state == entry.state).into());
            }
        }
        for faults in &ledger.faults {
            let channel = ("channel", &*faults.channel.to_string());
            for (kind, count) in faults.by_kind() {
                self.count("faults", "Faults injected.", &[channel, ("kind", kind)], count);
            }
        }
    }

    fn stages(&mut self, ledger: &Ledger) {
        for (position, stage) in ledger.stages.iter().enumerate() {
            let labels = &[("stage", &*stage.name), ("position", &position.to_string())];
            self.count("stage_received", "Records into a stage.", labels, stage.received);
            self.count("stage_emitted", "Records out of a stage.", labels, stage.emitted);
            self.gauge("stage_held", "Records inside a stage.", labels, stage.held as f64);
            self.reasons("stage_dropped", "Records lost in a stage.", labels, &stage.dropped);
            for (name, &count) in &stage.counters {
                let labels = [labels[0], labels[1], ("name", name)];
                self.count("stage_seen", "What else a stage counts.", &labels, count);
            }
            for (kind, count) in stage.gaps() {
                let labels = [labels[0], labels[1], ("kind", kind)];
                self.count("stage_gaps", "What a stage found missing.", &labels, count);
            }
            if let Some(hold) = stage.hold {
                self.gauge("stage_hold_seconds", "How long a stage waits.", labels, seconds(hold.given_ns));
                self.gauge("stage_hold_needed_seconds", "A hold that would have sufficed.", labels, seconds(hold.needed_ns));
            }
            self.sources(stage, labels);
        }
    }

    fn sources(&mut self, stage: &Stage, labels: Labels<'_>) {
        self.gauge("stage_sources", "The sources that a stage knows.", labels, stage.sources.len() as f64);
        for (source, counts) in stage.worst_sources(MAX_SOURCES) {
            let labels = &[labels, &[("source", source)]].concat();
            for (name, &count) in counts {
                match name.as_str() {
                    "received" => self.count("source_received", "Records from a source.", labels, count),
                    "missing" => self.count("source_missing", "Numbers missing from its sequence.", labels, count),
                    "absent" => self.count("source_absent", "Events that went out without it.", labels, count),
                    "displaced" => self.count("source_displaced", "Its late records and strays.", labels, count),
                    LAG => self.gauge("source_lag_seconds", "The most that it came after the others.", labels, seconds(count)),
                    SILENCE => self.gauge("source_silence_seconds", "How long it has sent nothing.", labels, seconds(count)),
                    _ => {}
                }
            }
        }
    }

    fn clops(&mut self, ledger: &Ledger) {
        for clop in &ledger.clops {
            let labels = &[("clop", &*clop.id.to_string()), ("pid", &clop.pid.to_string())];
            self.gauge("clop_buffers", "Buffers in a CLOP.", labels, clop.buffers as f64);
            self.gauge("clop_occupied_buffers", "Those not released.", labels, clop.occupied as f64);
            self.count("clop_events", "Buffers closed.", labels, clop.events);
            self.count("clop_delivered", "Records in closed buffers.", labels, clop.delivered);
            self.count("clop_bytes", "Bytes in closed buffers.", labels, clop.bytes);
            self.reasons("clop_dropped", "Records lost to a CLOP.", labels, &clop.dropped);
            let latency = &clop.latency_ns;
            let help = "From a buffer's first arrival to its closing, since registration.";
            for (percentile, nanoseconds) in
                [("50", latency.p50), ("99", latency.p99), ("99.9", latency.p999), ("100", latency.max)]
            {
                let labels = [labels[0], labels[1], ("percentile", percentile)];
                self.gauge("clop_latency_seconds", help, &labels, seconds(nanoseconds));
            }
            let help = "From a buffer's first arrival to its closing.";
            self.series(MetricType::HISTOGRAM, "buffer_latency_seconds", help, labels).set_histogram(latencies(clop));
        }
    }
}

impl Page {
    fn reasons(&mut self, name: &str, help: &str, labels: Labels<'_>, counts: &Counts) {
        for (reason, &count) in counts {
            self.count(name, help, &[labels, &[("reason", reason)]].concat(), count);
        }
    }

    fn count(&mut self, name: &str, help: &str, labels: Labels<'_>, count: u64) {
        let mut counter = Counter::default();
        counter.set_value(count as f64);
        self.series(MetricType::COUNTER, &format!("{name}_total"), help, labels)
            .set_counter(counter);
    }

    fn gauge(&mut self, name: &str, help: &str, labels: Labels<'_>, value: f64) {
        let mut gauge = Gauge::default();
        gauge.set_value(value);
        self.series(MetricType::GAUGE, name, help, labels).set_gauge(gauge);
    }

    /// Adds a series, which has no value yet.
    fn series(
        &mut self,
        kind: MetricType,
        name: &str,
        help: &str,
        labels: Labels<'_>,
    ) -> &mut Metric {
        let family = self.0.entry(format!("nanet_{name}")).or_insert_with_key(|name| {
            let mut family = MetricFamily::default();
            family.set_name(name.clone());
            family.set_help(help.into());
            family.set_field_type(kind);
            family
        });
        let label = |(name, value): (&str, &str)| {
            let mut label = LabelPair::default();
            label.set_name(name.into());
            label.set_value(value.into());
            label
        };
        let by_name = BTreeMap::from_iter(labels.iter().copied());
        family.mut_metric().push_mut(Metric::from_label(by_name.into_iter().map(label).collect()))
    }
}

fn latencies(clop: &Clop) -> Histogram {
    let bucket = |(&bound, &count): (&u64, &u64)| {
        let mut bucket = Bucket::default();
        bucket.set_upper_bound(seconds(bound));
        bucket.set_cumulative_count(count);
        bucket
    };
    let mut histogram = Histogram::default();
    histogram.set_sample_count(clop.events);
    histogram.set_sample_sum(seconds(clop.latency_ns.sum));
    histogram.set_bucket(clop.latency_ns.at_most.iter().map(bucket).collect());
    histogram
}

fn seconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1e9
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn of_thousands_of_sources_those_in_trouble_have_series() {
        let source = |number: u64| {
            let (missing, silence) = (u64::from(number == 4000), u64::from(number == 3999));
            let counts = [("received", 9), ("missing", missing), (SILENCE, silence), ("own", 1)];
            (format!("\"{number}"), counts.map(|(name, count)| (name.into(), count)).into())
        };
        let stage = Stage { sources: (0..4096).map(source).collect(), ..Stage::default() };
        let page = render(&Ledger { stages: vec![stage], ..Ledger::default() }).unwrap();
        let series = page.lines().filter(|line| line.starts_with("nanet_source_"));
        assert_eq!(series.count(), 3 * MAX_SOURCES);
        for line in [
            r#"nanet_source_missing_total{position="0",source="\"4000",stage=""} 1"#,
            r#"nanet_source_received_total{position="0",source="\"3999",stage=""} 9"#,
            r#"nanet_stage_sources{position="0",stage=""} 4096"#,
            r#"nanet_stage_gaps_total{kind="missing",position="0",stage=""} 1"#,
            r#"nanet_stage_gaps_total{kind="incomplete",position="0",stage=""} 0"#,
        ] {
            assert!(page.lines().any(|own| own == line), "{line}");
        }
    }
}
