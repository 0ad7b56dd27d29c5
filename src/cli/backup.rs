//! `backup` and `restore`: a whole store as one file.

use std::{
    fs::{self, File},
    io::{self, IsTerminal},
    path::{Path, PathBuf},
};

use jiff::{Timestamp, civil::DateTime};

use super::stored::{Output, say};
use crate::{
    ServerError, Storage, protect::find_database_id, server::default_store, storage::INTERNAL_GROUP,
};

/// How the name of a backup in `--to-dir` begins, so that names sort by time.
const DATED_NAME: &str = "backup-%Y%m%dT%H%M%S%.3fZ";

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
    /// The folder in which to write a file named backup-TIME-DATABASE.db
    #[arg(
        id = "export-to-dir",
        long = "to-dir",
        value_name = "DIR",
        conflicts_with = "export-to-file"
    )]
    to_dir: Option<PathBuf>,
    /// How many of the newest backups of this database to leave in --to-dir [default: all]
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
        let storage = self.store.storage()?;
        let Some(folder) = self.to_dir else {
            return back_up(&storage, &self.to_file.unwrap_or_default()).await;
        };
        let start = Timestamp::now().strftime(DATED_NAME).to_string();
        let draft = folder.join(format!("{}{start}", Output::DRAFT_PREFIX));
        let written = async {
            write_backup(&storage, &draft).await?;
            let ending = name_ending(&draft).await?;
            let file = folder.join(start + &ending);
            fs::rename(&draft, &file)?;
            File::open(&folder)?.sync_all()?;
            Ok((file, ending))
        };
        let (file, ending) = written
            .await
            .map_err(|error| failed(&storage, &folder, error))?;
        report(&storage, &file).await;
        let pruned = self
            .keep
            .map_or(Ok(()), |keep| prune(&folder, &file, &ending, keep as usize));
        pruned.map_err(|error| {
            ServerError::caused_by(
                format!("cannot remove old backups from {}", folder.display()),
                error,
            )
        })
    }
}

async fn back_up(storage: &Storage, file: &Path) -> Result<(), ServerError> {
    write_backup(storage, file)
        .await
        .map_err(|error| failed(storage, file, error))?;
    report(storage, file).await;
    Ok(())
}

fn failed(storage: &Storage, target: &Path, error: io::Error) -> ServerError {
    ServerError::caused_by(
        format!("cannot back {storage} up to {}", Output::name(target)),
        error,
    )
}

async fn report(storage: &Storage, file: &Path) {
    say(format_args!(
        "{storage} is backed up to {}",
        Output::name(file)
    ));
    if let Err(error) = storage.note_backup().await {
        say(format_args!(
            "the server's metrics will not show this backup: {error}"
        ));
    }
}

/// Tells which database a backup is of. When one is lost, the server makes another, whose backups must not push out
/// those of the first. Only a database that has served a cluster has an id.
async fn name_ending(backup: &Path) -> io::Result<String> {
    let copy = Storage::sqlite(backup);
    copy.set_read_only();
    copy.open().await.map_err(io::Error::other)?;
    let (counts, id) = (copy.counts(), find_database_id(&copy).await);
    copy.close().await;
    let is_empty = counts
        .iter()
        .all(|(name, count)| *count == 0 || name.ends_with(INTERNAL_GROUP));
    let id = id.map_err(io::Error::other)?.map(|id| format!("-{id:.8}"));
    Ok(id.unwrap_or_default() + if is_empty { "-empty.db" } else { ".db" })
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

/// Leaves `new` whatever the clock says, and every file that is not a backup with this `ending`. What a killed `backup`
/// left goes too.
fn prune(folder: &Path, new: &Path, ending: &str, keep: usize) -> io::Result<()> {
    let (mut older, day) = (Vec::new(), std::time::Duration::from_hours(24));
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        let start = name.strip_suffix(ending).unwrap_or_default();
        if DateTime::strptime(DATED_NAME, start).is_ok() && entry.path() != new {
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
