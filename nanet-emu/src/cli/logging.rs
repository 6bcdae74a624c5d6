//! The log on stderr, and the flags that set its level.

use std::io::Write;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::SystemTime;

use clap::ArgAction;
use log::{Level, LevelFilter};

static HAS_TIMES: AtomicBool = AtomicBool::new(false);

#[derive(clap::Args)]
#[command(next_help_heading = "Logging")]
pub struct Verbosity {
    /// Log each step, with its time. Twice, log the libraries' steps too
    #[arg(short, long, action = ArgAction::Count, global = true, conflicts_with = "quiet")]
    verbose: u8,
    /// Log only warnings and errors. Twice, only errors
    #[arg(short, long, action = ArgAction::Count, global = true)]
    quiet: u8,
}

impl Verbosity {
    pub fn start_log(&self) {
        let level = match (self.verbose, self.quiet) {
            (1.., _) => LevelFilter::Debug,
            (0, 0) => LevelFilter::Info,
            (0, 1) => LevelFilter::Warn,
            (0, 2..) => LevelFilter::Error,
        };
        HAS_TIMES.store(self.verbose > 0, Relaxed);
        let mut logger = env_logger::Builder::new();
        logger.filter_level(if self.verbose > 1 { level } else { LevelFilter::Off });
        // It matches the start of a name, and so all of the project's crates.
        logger.filter_module("nanet", level);
        logger.format(|line, record| {
            if HAS_TIMES.load(Relaxed) {
                write!(line, "{} ", humantime::format_rfc3339_millis(SystemTime::now()))?;
            }
            let label = match record.level() {
                Level::Error => "error: ",
                Level::Warn => "warning: ",
                Level::Info => "",
                Level::Debug | Level::Trace => "debug: ",
            };
            writeln!(line, "{label}{}", record.args())
        });
        // It fails if the caller of `main_with` has a logger of its own, which then gets the lines.
        let _ = logger.try_init();
    }
}

/// Starts each further line with its time. The lines of a start have none unless `-v` asks, since
/// scripts wait for the one that begins with `ready`.
pub fn add_times() {
    HAS_TIMES.store(true, Relaxed);
}
