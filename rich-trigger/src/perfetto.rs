//! The JSON trace format that Perfetto opens.

use serde_json::{Value, json};

/// A buffer's way, in steps that follow each other. Times are nanoseconds.
pub struct Slice<const STEPS: usize> {
    pub is_late: bool,
    pub start: u64,
    /// Each one's name and length.
    pub steps: [(&'static str, u64); STEPS],
    pub facts: Value,
}

/// The slices are asynchronous ones, since they overlap, with one inside for each step.
pub fn trace<const STEPS: usize>(
    process: &str,
    slices: impl Iterator<Item = Slice<STEPS>>,
) -> String {
    let process = json!({"ph": "M", "name": "process_name", "pid": 1, "args": {"name": process}});
    let mut text = format!("{{\"traceEvents\":[\n{process}");
    for (id, Slice { is_late, start: mut time, steps, facts }) in slices.enumerate() {
        let mut mark = |phase: &str, name: &str, time: u64, args: &Value| {
            let (id, microseconds) = (format!("{id:#x}"), time as f64 / 1000.0);
            let event = json!({
                "ph": phase, "name": name, "ts": microseconds, "args": args,
                "cat": "buffer", "id": id, "pid": 1, "tid": 1,
            });
            text += &format!(",\n{event}");
        };
        let (name, none) = (if is_late { "late" } else { "in time" }, json!({}));
        mark("b", name, time, &facts);
        for (step, length) in steps.into_iter().filter(|&(_, length)| length > 0) {
            mark("b", step, time, &none);
            time = time.saturating_add(length);
            mark("e", step, time, &none);
        }
        mark("e", name, time, &none);
    }
    text + "\n]}\n"
}
