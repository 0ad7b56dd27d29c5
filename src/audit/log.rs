//! `--audit-log-path`: a line for each event, in files that are named as kube-apiserver's are.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

use flate2::{Compression, write::GzEncoder};
use jiff::{SignedDuration, Timestamp, civil::DateTime, tz::TimeZone};

use super::{AuditOptions, sink::Outlet};
use crate::base::error::ServerError;

/// Between the stem and the extension of a file that has been renamed.
const RENAMED_AT: &str = "-%Y-%m-%dT%H-%M-%S%.3f";
const BATCH: usize = 64;

struct Log {
    path: PathBuf,
    /// `None` for standard output.
    file: Option<File>,
    options: AuditOptions,
}

/// A write may block for good, so it has a thread, which nothing waits for.
pub(super) fn start(
    path: &Path,
    options: &AuditOptions,
    mut outlet: Outlet,
) -> Result<(), ServerError> {
    let refusal = |error| {
        ServerError::caused_by(
            format!("cannot write to --audit-log-path={}", path.display()),
            error,
        )
    };
    let file = (path.as_os_str() != "-")
        .then(|| open(path))
        .transpose()
        .map_err(refusal)?;
    let mut log = Log {
        path: path.into(),
        file,
        options: options.clone(),
    };
    let work = move || {
        let mut batch = Vec::new();
        while outlet.events.blocking_recv_many(&mut batch, BATCH) > 0 {
            let events = batch.iter().filter(|it| !it.json.is_empty());
            let written =
                log.append(String::from_iter(events.flat_map(|it| [&*it.json, "\n"])).as_bytes());
            outlet.finish(
                std::mem::take(&mut batch),
                written.map_err(|error| error.to_string()),
            );
        }
    };
    std::thread::Builder::new()
        .name("audit-log".into())
        .spawn(work)
        .map(drop)
        .map_err(refusal)
}

fn open(path: &Path) -> io::Result<File> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.create(true).append(true).open(path)
}

impl Log {
    fn append(&mut self, lines: &[u8]) -> io::Result<()> {
        let Some(mut file) = self.file.as_ref() else {
            return io::stdout().lock().write_all(lines);
        };
        let megabytes = Some(self.options.audit_log_maxsize)
            .filter(|it| *it > 0)
            .unwrap_or(100);
        let (is_plain_file, mut size) = file.metadata().map(|it| (it.is_file(), it.len()))?;
        if is_plain_file && size > 0 && size + lines.len() as u64 > u64::from(megabytes) << 20 {
            self.rename()?;
            (file, size) = (self.file.insert(open(&self.path)?), 0);
        }
        // Half a line would spoil the next one too.
        file.write_all(lines)
            .inspect_err(|_| _ = file.set_len(size))
    }

    fn rename(&self) -> io::Result<()> {
        let stem = self.path.file_stem().unwrap_or_default().to_string_lossy();
        let extension = self
            .path
            .extension()
            .map(|it| format!(".{}", it.display()))
            .unwrap_or_default();
        let renamed = self.path.with_file_name(format!(
            "{stem}{}{extension}",
            Timestamp::now().strftime(RENAMED_AT)
        ));
        // Another tool may have moved it.
        if self.path.exists() {
            fs::rename(&self.path, &renamed)?;
        }
        let time_of = |path: &Path| {
            let name = path.file_name()?.to_str()?.strip_prefix(&*stem)?;
            let time = name
                .strip_suffix(".gz")
                .unwrap_or(name)
                .strip_suffix(&extension)?;
            TimeZone::UTC
                .to_timestamp(DateTime::strptime(RENAMED_AT, time).ok()?)
                .ok()
        };
        if let Err(error) = self.tidy(&renamed, time_of) {
            tracing::warn!(%error, "cannot compress or remove earlier audit logs");
        }
        Ok(())
    }

    fn tidy(&self, renamed: &Path, time_of: impl Fn(&Path) -> Option<Timestamp>) -> io::Result<()> {
        let AuditOptions {
            audit_log_maxbackup: count,
            audit_log_maxage: days,
            ..
        } = self.options;
        let folder = fs::read_dir(std::path::absolute(renamed)?.with_file_name(""))?;
        let mut earlier = Vec::from_iter(
            folder
                .flatten()
                .filter_map(|it| Some((time_of(&it.path())?, it.path()))),
        );
        earlier.sort();
        for (n, (time, path)) in earlier.iter().rev().enumerate() {
            let is_old = days > 0
                && Timestamp::now().duration_since(*time)
                    > SignedDuration::from_hours(24 * i64::from(days));
            if is_old || count > 0 && n >= count as usize {
                fs::remove_file(path)?;
            }
        }
        if self.options.audit_log_compress {
            let mut encoder = GzEncoder::new(
                open(&renamed.with_added_extension("gz"))?,
                Compression::fast(),
            );
            io::copy(&mut File::open(renamed)?, &mut encoder)?;
            encoder.finish()?.sync_all()?;
            fs::remove_file(renamed)?;
        }
        Ok(())
    }
}
