//! `backup` and `restore`: a SQLite store as one file.

mod sqlite;

use std::{
    fs::File,
    io::{self, IsTerminal},
    path::{Path, PathBuf},
};

use futures::TryStreamExt;

use super::stored::{Output, say};
use crate::{Context, ListOptions, ServerError, Storage, Store, server::default_store};

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Backups")]
pub(super) struct BackupCommand {
    /// The file to write, which appears whole and with mode 0600, or - for standard output
    #[arg(id = "export-to-file", long = "to-file", value_name = "FILE")]
    to_file: PathBuf,

    #[command(flatten)]
    store: SqliteStore,
}

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Backups")]
pub(super) struct RestoreCommand {
    /// The file that `backup` wrote, or - for standard input
    #[arg(id = "import-from-file", long = "from-file", value_name = "FILE")]
    from_file: PathBuf,

    #[command(flatten)]
    store: SqliteStore,
}

/// Not `Debug`, since a URL that is given by mistake may hold a password.
#[derive(clap::Args, Clone)]
struct SqliteStore {
    /// The server's store, as sqlite:PATH [default: sqlite:kube-delegate.db]
    #[arg(
        long,
        value_name = "URL",
        env = "KUBE_DELEGATE_STORE",
        hide_env_values = true,
        help_heading = "Backups"
    )]
    store: Option<String>,
}

impl SqliteStore {
    fn path(self) -> Result<PathBuf, ServerError> {
        let storage: Storage = self
            .store
            .unwrap_or_else(|| default_store(Path::new("")))
            .parse()?;
        let refusal = || {
            format!("{storage} is not a SQLite store; for PostgreSQL, use pg_dump and pg_restore")
        };
        storage
            .to_string()
            .strip_prefix("sqlite:")
            .map(PathBuf::from)
            .ok_or_else(|| ServerError::new(refusal()))
    }
}

impl BackupCommand {
    pub(super) async fn run(self) -> Result<(), ServerError> {
        let store = self.store.path()?;
        let target = Output::name(&self.to_file);
        write_backup(&store, &self.to_file).await.map_err(|error| {
            ServerError::caused_by(
                format!("cannot back {} up to {target}", store.display()),
                error,
            )
        })?;
        say(format_args!("{} is backed up to {target}", store.display()));
        Ok(())
    }
}

async fn write_backup(store: &Path, to_file: &Path) -> io::Result<()> {
    let store = store.canonicalize()?;
    if to_file.canonicalize().is_ok_and(|target| target == store) {
        return Err(io::Error::other("that is the store itself"));
    }
    if to_file.as_os_str() == "-" && io::stdout().is_terminal() {
        return Err(io::Error::other(
            "that is a terminal; redirect it, and run `kubectl exec` without -t",
        ));
    }
    let mut output = Output::create(to_file)?;
    if let Output::Draft { draft, .. } = &output {
        sqlite::copy(&store, draft.path())?;
        check_objects(draft.path()).await?;
    } else {
        let copy = tempfile::NamedTempFile::new()?;
        sqlite::copy(&store, copy.path())?;
        check_objects(copy.path()).await?;
        // Without its name, it is not left behind if this is killed while the reader is slow.
        io::copy(&mut copy.into_file(), &mut output)?;
    }
    output.finish()
}

/// Reads every object, so that damage is not passed on to take the place of a good backup.
async fn check_objects(copy: &Path) -> io::Result<()> {
    let storage = Storage::sqlite(copy);
    storage.set_read_only();
    let read = async {
        storage.open().await.map_err(io::Error::other)?;
        let live = storage.counts().into_iter().map(|(it, _)| storage.raw(&it));
        let deleted = storage
            .counts_of_deleted()
            .into_iter()
            .map(|(it, _)| storage.raw(&it).copies());
        for store in live.chain(deleted) {
            let ctx = Context::ignoring_hold();
            let list = store.list(&ctx, &ListOptions::default()).await;
            let mut objects = list.map_err(io::Error::other)?.items;
            while objects
                .try_next()
                .await
                .map_err(io::Error::other)?
                .is_some()
            {}
        }
        Ok(())
    };
    let outcome = read.await;
    storage.close().await;
    outcome
}

impl RestoreCommand {
    pub(super) fn run(self) -> Result<(), ServerError> {
        let store = self.store.path()?;
        let replaced = restore(&store, &self.from_file).map_err(|error| {
            ServerError::caused_by(format!("cannot restore {}", store.display()), error)
        })?;
        say(format_args!("{} is restored", store.display()));
        if let Some(replaced) = replaced {
            say(format_args!(
                "what it held is kept in {}; delete that when all is well",
                replaced.display()
            ));
        }
        Ok(())
    }
}

fn restore(store: &Path, from_file: &Path) -> io::Result<Option<PathBuf>> {
    if from_file.is_file() {
        return sqlite::restore(store, from_file);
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
    sqlite::restore(store, copy.path())
}
