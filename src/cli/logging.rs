use std::io::IsTerminal;

use tracing::Level;
use tracing_subscriber::{
    Layer, filter::Targets, fmt, layer::SubscriberExt, util::SubscriberInitExt,
};

use crate::{ServerError, http::LogLevel};

#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Logging")]
pub(super) struct LoggingOptions {
    /// 0 logs writes and failures, 3 every request, 6 the libraries underneath as well; RUST_LOG overrides it
    #[arg(short = 'v', long = "v", value_name = "LEVEL", default_value_t = 0)]
    verbosity: u8,

    /// The format of log lines
    #[arg(long, value_name = "FORMAT", value_enum, default_value_t = Format::Text)]
    logging_format: Format,
}

#[derive(clap::ValueEnum, Clone, Copy, Debug)]
enum Format {
    Text,
    Json,
}

impl LoggingOptions {
    /// `None` if the program has installed a subscriber of its own, which stays.
    pub(super) fn install(&self) -> Result<Option<LogLevel>, ServerError> {
        let filter = match std::env::var("RUST_LOG")
            .ok()
            .filter(|directives| !directives.is_empty())
        {
            Some(directives) => directives
                .parse()
                .map_err(|error| ServerError::caused_by("RUST_LOG is malformed", error))?,
            None => match self.verbosity {
                ..3 => Targets::new().with_default(Level::INFO),
                3..6 => Targets::new()
                    .with_default(Level::INFO)
                    .with_target("kube_delegate", Level::DEBUG),
                6.. => Targets::new().with_default(Level::DEBUG),
            },
        };
        let lines = fmt::layer()
            .with_writer(std::io::stderr)
            .log_internal_errors(false);
        let lines = match self.logging_format {
            Format::Text => lines.with_ansi(std::io::stderr().is_terminal()).boxed(),
            Format::Json => lines
                .json()
                .flatten_event(true)
                .with_span_list(false)
                .boxed(),
        };
        let level = LogLevel::new(filter);
        Ok(tracing_subscriber::registry()
            .with(level.clone())
            .with(lines)
            .try_init()
            .is_ok()
            .then_some(level))
    }
}

/// For a command that is no server, and has at most a warning to log. A program's own subscriber stays.
pub(super) fn show_warnings() {
    let lines = tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_ansi(false)
        .without_time();
    let _ = lines
        .with_target(false)
        .with_max_level(tracing::Level::WARN)
        .try_init();
}

/// Writes a line to standard error. If that is closed, the work goes on.
pub(super) fn say(line: std::fmt::Arguments<'_>) {
    use std::io::Write;

    let _ = writeln!(std::io::stderr(), "{line}");
}
