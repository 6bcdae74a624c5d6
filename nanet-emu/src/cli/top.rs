//! `top`: a running card's ledger, as rates. It is an ordinary client of the device.

use std::io::{self, IsTerminal};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};
use libc::{SIGINT, SIGTERM};
use nanet_engine::counters::Ledger;
use nanet_engine::units;
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers};

use super::{DeviceArgument, flag_set_by};
use crate::error::{Context, Error, Result};
use crate::monitor::top::View;

/// How soon a signal or a new sample is noticed.
const CHECK_INTERVAL: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    device: DeviceArgument,
    /// The time between two readings, at least 50ms
    #[arg(long, value_name = "D", default_value = "1s", value_parser = units::duration)]
    interval: Duration,
}

pub fn main(arguments: Arguments) -> Result<()> {
    if !io::stdout().is_terminal() {
        return Err(Error::new("top needs a terminal").help("use `nanet-emu stats` in a pipe"));
    }
    // SIGHUP may kill it: it has nothing to save, and no terminal left to restore.
    let (stop, device) = (flag_set_by(&[SIGINT, SIGTERM])?, arguments.device.open()?);
    // On a thread of its own, so that the keys still work while a card does not answer.
    let (sender, samples) = crossbeam_channel::bounded(1);
    let silence_timeout = arguments.interval.saturating_mul(2).max(Duration::from_secs(2));
    nanet_sys::thread::spawn("nanet-sample", move || watch(&arguments, device, &sender))?;

    let shown = ratatui::try_init()
        .and_then(|mut screen| show(&mut screen, &samples, silence_timeout, &stop));
    let _ = ratatui::try_restore();
    shown.cannot("use the terminal")
}

/// Sends a sample at each interval, or `None` while there is no card.
fn watch(arguments: &Arguments, device: clop::Device, samples: &Sender<Option<(Ledger, Instant)>>) {
    let mut device = Some(device);
    loop {
        let json = device.as_ref().and_then(|device| device.stats_json().ok());
        let ledger = json.and_then(|json| serde_json::from_str(&json).ok());
        if ledger.is_none() {
            device = arguments.device.open().ok();
        }
        if samples.send(ledger.map(|ledger| (ledger, Instant::now()))).is_err() {
            return;
        }
        thread::sleep(arguments.interval.max(CHECK_INTERVAL));
    }
}

fn show(
    screen: &mut DefaultTerminal,
    samples: &Receiver<Option<(Ledger, Instant)>>,
    silence_timeout: Duration,
    stop: &AtomicBool,
) -> io::Result<()> {
    let (mut view, mut heard, mut has_changed) = (View::default(), Instant::now(), true);
    while !stop.load(Ordering::Relaxed) {
        if let Ok(sample) = samples.try_recv() {
            view.update(sample);
            (heard, has_changed) = (Instant::now(), true);
        } else if heard.elapsed() > silence_timeout {
            view.fall_silent();
            (heard, has_changed) = (Instant::now(), true);
        }
        if std::mem::take(&mut has_changed) {
            screen.draw(|frame| view.draw(frame))?;
        }
        if event::poll(CHECK_INTERVAL)? {
            has_changed = true;
            let Event::Key(key) = event::read()? else { continue };
            let page = usize::from(screen.size()?.height) / 2;
            match key.code {
                KeyCode::Char('q') | KeyCode::Esc => break,
                KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => break,
                KeyCode::Char('s') => view.shows_all_sources ^= true,
                KeyCode::PageDown => view.scroll += page,
                KeyCode::PageUp => view.scroll = view.scroll.saturating_sub(page),
                KeyCode::Down => view.scroll += 1,
                KeyCode::Up => view.scroll = view.scroll.saturating_sub(1),
                _ => {}
            }
        }
    }
    Ok(())
}
