//! The flags for auditing, under kube-apiserver's names and with its defaults.

use std::{num::NonZeroU32, path::PathBuf, time::Duration};

use crate::base::{duration, error::ServerError, flags::ArgExt};

#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Audit")]
pub(crate) struct AuditOptions {
    /// The Policy that says which requests are recorded
    #[arg(long, value_name = "FILE")]
    pub(super) audit_policy_file: Option<PathBuf>,
    /// The file to append events to, or - for standard output
    #[arg(long, value_name = "FILE")]
    pub(super) audit_log_path: Option<PathBuf>,
    /// The size at which that file is renamed, and a new one begun; 0 means 100
    #[arg(long, value_name = "MEGABYTES", default_value_t = 0)]
    pub(super) audit_log_maxsize: u32,
    /// How many renamed files to keep; 0 keeps all
    #[arg(long, value_name = "COUNT", default_value_t = 0)]
    pub(super) audit_log_maxbackup: u32,
    /// How long to keep a renamed file; 0 keeps it for ever
    #[arg(long, value_name = "DAYS", default_value_t = 0)]
    pub(super) audit_log_maxage: u32,
    /// Compress renamed files with gzip
    #[arg(long, switch = false)]
    pub(super) audit_log_compress: bool,
    /// The only format is json
    #[arg(long, value_name = "FORMAT", default_value = "json", value_parser = ["json"])]
    audit_log_format: String,
    /// Whether a request waits for its events to be written: batch, blocking or blocking-strict
    #[arg(long, value_name = "MODE", value_enum, default_value = "blocking")]
    pub(super) audit_log_mode: Mode,
    /// How many events may wait to be written
    #[arg(long, value_name = "COUNT", default_value = "10000")]
    pub(super) audit_log_batch_buffer_size: NonZeroU32,
    /// Leave the bodies out of an event that is larger than --audit-log-truncate-max-event-size
    #[arg(long, switch = false)]
    pub(super) audit_log_truncate_enabled: bool,
    /// See --audit-log-truncate-enabled
    #[arg(long, value_name = "BYTES", default_value_t = 102_400)]
    pub(super) audit_log_truncate_max_event_size: usize,
    /// A kubeconfig that names a server to send events to
    #[arg(long, value_name = "FILE")]
    pub(super) audit_webhook_config_file: Option<PathBuf>,
    /// Whether a request waits for its events to be sent: batch, blocking or blocking-strict
    #[arg(long, value_name = "MODE", value_enum, default_value = "batch")]
    pub(super) audit_webhook_mode: Mode,
    /// The pause before a failed batch is first sent again
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = duration::parse)]
    pub(super) audit_webhook_initial_backoff: Duration,
    /// How many events may wait to be sent
    #[arg(long, value_name = "COUNT", default_value = "10000")]
    pub(super) audit_webhook_batch_buffer_size: NonZeroU32,
    /// The most events in one batch
    #[arg(long, value_name = "COUNT", default_value = "400")]
    pub(super) audit_webhook_batch_max_size: NonZeroU32,
    /// How long a batch that is not full waits for more
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = duration::parse)]
    pub(super) audit_webhook_batch_max_wait: Duration,
    /// In batch mode, limit how often batches are sent
    #[arg(long, switch = true)]
    pub(super) audit_webhook_batch_throttle_enable: bool,
    /// The most batches in a second, on average
    #[arg(long, value_name = "RATE", default_value = "10", value_parser = interval_at)]
    pub(super) audit_webhook_batch_throttle_qps: Duration,
    /// How many batches may follow one another at once, after a pause
    #[arg(long, value_name = "COUNT", default_value = "15")]
    pub(super) audit_webhook_batch_throttle_burst: NonZeroU32,
    /// Leave the bodies out of an event that is larger than --audit-webhook-truncate-max-event-size
    #[arg(long, switch = false)]
    pub(super) audit_webhook_truncate_enabled: bool,
    /// See --audit-webhook-truncate-enabled
    #[arg(long, value_name = "BYTES", default_value_t = 102_400)]
    pub(super) audit_webhook_truncate_max_event_size: usize,
}

#[derive(clap::ValueEnum, Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mode {
    Batch,
    Blocking,
    BlockingStrict,
}

/// The time from one batch to the next.
fn interval_at(rate: &str) -> Result<Duration, &'static str> {
    let rate = rate.parse::<f64>().ok().filter(|rate| *rate >= 0.001);
    rate.map(|rate| Duration::from_secs_f64(rate.recip()))
        .ok_or("give a number, of at least 0.001")
}

impl AuditOptions {
    /// kube-apiserver records nothing in these cases, which is not what anyone who gave the flags wants.
    pub(crate) fn check(&self) -> Result<(), ServerError> {
        let has_sink = self.audit_log_path.is_some() || self.audit_webhook_config_file.is_some();
        match (self.audit_policy_file.is_some(), has_sink) {
            (true, false) => Err(ServerError::new(
                "--audit-policy-file needs --audit-log-path or --audit-webhook-config-file",
            )),
            (false, true) => Err(ServerError::new(
                "nothing would be audited without --audit-policy-file",
            )),
            _ => Ok(()),
        }
    }
}
