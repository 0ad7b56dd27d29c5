//! The file beside the database, `PATH-lock`. Its lock keeps a second writer out and lets readers in.
//!
//! It also notes the newest commit. A database that lacks that commit has been restored, and so has one
//! whose lock file is missing or was restored with it.

use std::{
    fs::{self, File, TryLockError},
    io::{self, Read, Seek, Write},
    path::{Path, PathBuf},
    time::{Duration, UNIX_EPOCH},
};

use backon::{BlockingRetryable, ConstantBuilder};

use crate::storage::durable::database::Mark;

pub(super) const IN_USE: &str = "another process is using it, and SQLite takes one server at a time: stop that one, or use PostgreSQL";

/// Long enough for a process that has just been killed to let go.
const WAIT: ConstantBuilder = ConstantBuilder::new()
    .with_delay(Duration::from_millis(50))
    .with_max_times(20);
/// Every note has this length, so that it covers the last, and needs no more room on the disk.
const NOTE_BYTES: usize = 128;

pub(crate) struct Lock {
    file: File,
    /// Tells this file from a copy of it.
    identity: String,
}

impl Lock {
    /// For the database at `path`, which has no links in it.
    pub(crate) fn take(path: &Path) -> Result<Self, String> {
        let path = beside(path, "-lock");
        let unusable = |error: io::Error| format!("cannot use {}: {error}", path.display());
        let file = private()
            .read(true)
            .create(true)
            .truncate(false)
            .open(&path)
            .map_err(unusable)?;
        let attempts = (|| file.try_lock()).retry(WAIT).sleep(std::thread::sleep);
        match attempts.call() {
            Ok(()) => Ok(Self {
                identity: identity(&file.metadata().map_err(unusable)?),
                file,
            }),
            Err(TryLockError::WouldBlock) => Err(IN_USE.into()),
            Err(TryLockError::Error(error)) => Err(unusable(error)),
        }
    }

    pub(crate) fn file(&self) -> &File {
        &self.file
    }

    /// The last commit that was noted in this very file.
    pub(super) fn noted(&self) -> Option<Mark> {
        let mut note = String::new();
        (&self.file)
            .take(NOTE_BYTES as u64)
            .read_to_string(&mut note)
            .ok()?;
        let [revision, written, identity] = note.split_whitespace().collect::<Vec<_>>()[..] else {
            return None;
        };
        Some(Mark {
            revision: revision.parse().ok()?,
            written: written.parse().ok(),
        })
        .filter(|_| identity == self.identity)
    }

    /// It is not synced. A note that is lost costs only a new history.
    pub(super) fn note(&self, mark: Mark) -> io::Result<()> {
        let written = mark
            .written
            .map_or("none".into(), |written| written.to_string());
        let note = format!("{} {written} {}", mark.revision, self.identity);
        let mut file = &self.file;
        file.rewind()?;
        file.write_all(format!("{note:NOTE_BYTES$}").as_bytes())
    }
}

fn identity(file: &fs::Metadata) -> String {
    let created = file
        .created()
        .ok()
        .and_then(|created| created.duration_since(UNIX_EPOCH).ok());
    #[cfg(unix)]
    let inode = std::os::unix::fs::MetadataExt::ino(file);
    #[cfg(not(unix))]
    let inode = 0;
    format!("{inode}@{}", created.unwrap_or_default().as_nanos())
}

/// The name of a file that belongs to the database at `path`.
pub(crate) fn beside(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// For writing a file that only its owner may read.
pub(super) fn private() -> fs::OpenOptions {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.write(true);
    options
}
