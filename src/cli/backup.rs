//! `backup` and `restore`: a whole store as one file.

use std::{
    fs::{self, File},
    io::{self, IsTerminal},
    path::{Path, PathBuf},
};

use jiff::{Timestamp, civil::DateTime};

use super::stored::{Output, say};
use crate::{ServerError, Storage, server::default_store};

/// The name of a backup in `--to-dir`. Names sort by time.
const DATED_NAME: &str = "backup-%Y%m%dT%H%M%S%.3fZ.db";

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Backups")]
pub(super) struct BackupCommand {
    /// The file to write, which appears whole and with mode 0600, or - for standard output
    #[arg(
        id = "export-to-file",
        long = "to-file",
        value_name = "FILE",
        required_unless_present = "export-to-dir"
    )]
    to_file: Option<PathBuf>,
    /// The folder in which to write a file named backup-TIME.db
    #[arg(
        id = "export-to-dir",
        long = "to-dir",
        value_name = "DIR",
        conflicts_with = "export-to-file"
    )]
    to_dir: Option<PathBuf>,
    /// How many of the newest backups to leave in --to-dir [default: all]
    #[arg(id = "export-keep", long = "keep", value_name = "COUNT", conflicts_with = "export-to-file", value_parser = clap::value_parser!(u32).range(1..))]
    keep: Option<u32>,
    #[command(flatten)]
    store: StoreOption,
}

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Backups")]
pub(super) struct RestoreCommand {
    /// The file that `backup` wrote from either kind of store, or - for standard input
    #[arg(id = "import-from-file", long = "from-file", value_name = "FILE")]
    from_file: PathBuf,
    #[command(flatten)]
    store: StoreOption,
}

/// Not `Debug`, since the URL may hold a password.
#[derive(clap::Args, Clone)]
struct StoreOption {
    /// The server's store: sqlite:PATH, postgres://… or url-file:PATH [default: sqlite:kube-delegate.db]
    #[arg(
        long,
        value_name = "URL",
        env = "KUBE_DELEGATE_STORE",
        hide_env_values = true,
        help_heading = "Backups"
    )]
    store: Option<String>,
}

impl StoreOption {
    fn storage(self) -> Result<Storage, ServerError> {
        self.store
            .unwrap_or_else(|| default_store(Path::new("")))
            .parse()
    }
}

impl BackupCommand {
    pub(super) async fn run(self) -> Result<(), ServerError> {
        let (storage, folder) = (self.store.storage()?, self.to_dir.unwrap_or_default());
        let file = self
            .to_file
            .unwrap_or_else(|| folder.join(Timestamp::now().strftime(DATED_NAME).to_string()));
        let target = Output::name(&file);
        let written = write_backup(&storage, &file).await;
        written.map_err(|error| {
            ServerError::caused_by(format!("cannot back {storage} up to {target}"), error)
        })?;
        say(format_args!("{storage} is backed up to {target}"));
        if let Err(error) = storage.note_backup().await {
            say(format_args!(
                "the server's metrics will not show this backup: {error}"
            ));
        }
        let pruned = self
            .keep
            .map_or(Ok(()), |keep| prune(&folder, &file, keep as usize));
        pruned.map_err(|error| {
            ServerError::caused_by(
                format!("cannot remove old backups from {}", folder.display()),
                error,
            )
        })
    }
}

async fn write_backup(storage: &Storage, to_file: &Path) -> io::Result<()> {
    if storage.is_at(to_file) {
        return Err(io::Error::other("that is the store itself"));
    }
    if to_file.as_os_str() == "-" && io::stdout().is_terminal() {
        return Err(io::Error::other(
            "that is a terminal; redirect it, and run `kubectl exec` without -t",
        ));
    }
    let mut output = Output::create(to_file)?;
    if let Output::Draft { draft, .. } = &output {
        let draft = draft.path().to_owned();
        storage.back_up(&draft).await?;
    } else {
        let copy = tempfile::NamedTempFile::new()?;
        storage.back_up(copy.path()).await?;
        // Without its name, it is not left behind if this is killed while the reader is slow.
        io::copy(&mut copy.into_file(), &mut output)?;
    }
    output.finish()
}

/// Leaves `new` whatever the clock says, and every file that `backup` did not write. What a killed one left goes too.
fn prune(folder: &Path, new: &Path, keep: usize) -> io::Result<()> {
    let (mut older, day) = (Vec::new(), std::time::Duration::from_hours(24));
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if DateTime::strptime(DATED_NAME, &name).is_ok() && entry.path() != new {
            older.push(entry.path());
        } else if name.starts_with(Output::DRAFT_PREFIX)
            && entry
                .metadata()?
                .modified()?
                .elapsed()
                .is_ok_and(|age| age > day)
        {
            fs::remove_file(entry.path())?;
        }
    }
    older.sort();
    older
        .iter()
        .rev()
        .skip(keep - 1)
        .try_for_each(fs::remove_file)
}

impl RestoreCommand {
    pub(super) async fn run(self) -> Result<(), ServerError> {
        let storage = self.store.storage()?;
        let restored = restore(&storage, &self.from_file).await;
        let kept = restored
            .map_err(|error| ServerError::caused_by(format!("cannot restore {storage}"), error))?;
        say(format_args!("{storage} is restored"));
        if let Some(kept) = kept {
            say(format_args!(
                "what it held is kept in {kept}; delete that when all is well"
            ));
        }
        Ok(())
    }
}

async fn restore(storage: &Storage, from_file: &Path) -> io::Result<Option<String>> {
    if from_file.is_file() {
        return storage.restore(from_file).await;
    }
    let mut copy = tempfile::NamedTempFile::new()?;
    if from_file.as_os_str() == "-" {
        io::copy(&mut io::stdin(), &mut copy)?;
    } else {
        let unreadable =
            |error| io::Error::other(ServerError::unreadable(from_file.display(), &error));
        File::open(from_file)
            .and_then(|mut pipe| io::copy(&mut pipe, &mut copy))
            .map_err(unreadable)?;
    }
    storage.restore(copy.path()).await
}
