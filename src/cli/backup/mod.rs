//! `backup` and `restore`: a SQLite store as one file.

mod sqlite;

use std::{
    fs::File,
    io::{self, IsTerminal},
    path::{Path, PathBuf},
};

use super::stored::{Output, say};
use crate::{ServerError, Storage, server::default_store};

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
    pub(super) fn run(self) -> Result<(), ServerError> {
        let store = self.store.path()?;
        let target = Output::name(&self.to_file);
        write_backup(&store, &self.to_file).map_err(|error| {
            ServerError::caused_by(
                format!("cannot back {} up to {target}", store.display()),
                error,
            )
        })?;
        say(format_args!("{} is backed up to {target}", store.display()));
        Ok(())
    }
}

fn write_backup(store: &Path, to_file: &Path) -> io::Result<()> {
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
    } else {
        let copy = tempfile::NamedTempFile::new()?;
        sqlite::copy(&store, copy.path())?;
        // Without its name, it is not left behind if this is killed while the reader is slow.
        io::copy(&mut copy.into_file(), &mut output)?;
    }
    output.finish()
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
