//! The `process_` metrics that every Prometheus client has, read from `/proc` at each scrape.

use std::{fmt, fs};

use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric},
    metrics::{counter::ConstCounter, gauge::ConstGauge},
};
use rustix::{
    param::{clock_ticks_per_second, page_size},
    process::{Resource, getrlimit},
};

/// The fields of `/proc/self/stat`, numbered as in proc_pid_stat(5).
const STATE: usize = 3;
const USER_TICKS: usize = 14;
const SYSTEM_TICKS: usize = 15;
const START_TICKS: usize = 22;
const VIRTUAL_BYTES: usize = 23;
const RESIDENT_PAGES: usize = 24;

#[derive(Debug)]
pub(super) struct Process;

impl Collector for Process {
    /// What cannot be read is left out.
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let stat = fs::read_to_string("/proc/self/stat").unwrap_or_default();
        // The program's name comes before, in parentheses, and may hold anything.
        let fields: Vec<_> = stat
            .rsplit(')')
            .next()
            .unwrap_or_default()
            .split_whitespace()
            .collect();
        let field = |number: usize| fields.get(number - STATE)?.parse::<f64>().ok();
        let seconds = |number| field(number).map(|ticks| ticks / clock_ticks_per_second() as f64);

        let resident = field(RESIDENT_PAGES).map(|pages| pages * page_size() as f64);
        let started = boot_time()
            .zip(seconds(START_TICKS))
            .map(|(boot, later)| boot + later);
        let open_files = fs::read_dir("/proc/self/fd")
            .ok()
            .map(|files| files.count() as f64);
        let max_files = getrlimit(Resource::Nofile)
            .current
            .map(|limit| limit as f64);
        for (name, help, value) in [
            ("process_resident_memory_bytes", "Memory in use", resident),
            (
                "process_virtual_memory_bytes",
                "Address space in use",
                field(VIRTUAL_BYTES),
            ),
            (
                "process_start_time_seconds",
                "When the process started, since the epoch",
                started,
            ),
            ("process_open_fds", "Open files and connections", open_files),
            ("process_max_fds", "The limit on open files", max_files),
        ] {
            if let Some(gauge) = value.map(ConstGauge::new) {
                gauge.encode(encoder.encode_descriptor(
                    name,
                    help,
                    None,
                    gauge.metric_type(),
                )?)?;
            }
        }
        if let Some((user, system)) = seconds(USER_TICKS).zip(seconds(SYSTEM_TICKS)) {
            let cpu = ConstCounter::new(user + system);
            cpu.encode(encoder.encode_descriptor(
                "process_cpu_seconds",
                "CPU time used",
                None,
                cpu.metric_type(),
            )?)?;
        }
        Ok(())
    }
}

fn boot_time() -> Option<f64> {
    fs::read_to_string("/proc/stat")
        .ok()?
        .lines()
        .find_map(|line| line.strip_prefix("btime ")?.parse().ok())
}
