use std::net::SocketAddr;
use std::time::Duration;

use super::{print, stop_flag};
use crate::config::socket_address;
use crate::error::{Error, Result, note};
use crate::traffic::Generator;
use crate::units;

#[derive(clap::Args)]
pub struct Arguments {
    /// Where to send
    #[arg(long, value_name = "ADDR:PORT", value_parser = socket_address)]
    to: SocketAddr,
    /// Payload bytes; `recv --verify` needs at least 16
    #[arg(long, value_name = "BYTES", default_value = "1024", value_parser = units::size)]
    size: usize,
    /// Datagrams a second, such as 200k [default: as fast as it can]
    #[arg(long, value_name = "PPS", value_parser = rate)]
    rate: Option<u64>,
    /// Stop after this many [default: 1M, unless there is a duration]
    #[arg(long, value_name = "N", value_parser = units::count)]
    count: Option<u64>,
    /// Stop after this long
    #[arg(long, value_name = "D", value_parser = units::duration)]
    duration: Option<Duration>,
    /// Source ports, each with a sequence of its own [default: one for each thread]
    #[arg(long, value_name = "N")]
    flows: Option<usize>,
    /// Sending threads
    #[arg(long, value_name = "N", default_value_t = 1)]
    threads: usize,
    /// Send datagrams one by one, without UDP_SEGMENT, as generic XDP and tcpdump need
    #[arg(long)]
    no_segment: bool,
}

pub fn main(arguments: &Arguments) -> Result<()> {
    let Arguments { to, size, rate, count, duration, flows, threads, no_segment } = *arguments;
    let generator = Generator {
        to,
        size,
        rate,
        count: count.unwrap_or(if duration.is_some() { u64::MAX } else { 1_000_000 }),
        duration: duration.unwrap_or(Duration::MAX),
        flows: flows.unwrap_or(threads),
        threads,
        segment: !no_segment,
    };
    let outcome = generator.run(&*stop_flag()?)?;

    let (sent, seconds, reached) = (outcome.sent, outcome.elapsed.as_secs_f64(), outcome.rate());
    let gigabits = reached * size as f64 * 8e-9;
    print(format!(
        "sent {sent} datagrams of {size} bytes in {seconds:.3} s: {reached:.0} pps, {gigabits:.3} Gb/s"
    ))?;
    // The allowance is for very short runs, in which one late wake-up is a large share.
    if let Some(asked) =
        rate.filter(|&asked| sent as f64 / (seconds - 0.002).max(0.0) < 0.99 * asked as f64)
    {
        note!(
            "warning: reached {reached:.0} pps, less than the {asked} asked\nhelp: try more --threads"
        );
    }
    if outcome.refused {
        note!("warning: {to} answered that nothing listens there\nhelp: start the card first");
    }
    Ok(())
}

fn rate(text: &str) -> Result<u64> {
    match units::count(text)? {
        0 => Err(Error::new("a rate of 0 would send nothing; leave it out for full speed")),
        rate => Ok(rate),
    }
}
