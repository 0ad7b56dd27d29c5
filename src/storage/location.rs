//! Where the data is kept, as `--store` spells it.

use std::{fmt, path::Path, str::FromStr, sync::Arc};

use super::{
    backend::{Backend, Memory},
    cache::Cache,
};
use crate::base::error::ServerError;

pub(super) enum Location {
    /// With the revision to start from.
    Memory(u64),
    #[cfg(feature = "sqlite")]
    Sqlite(std::path::PathBuf),
    /// A malformed URL is kept as its problem, since a constructor cannot fail.
    #[cfg(feature = "postgres")]
    Postgres(Result<Box<super::postgres::Target>, String>),
}

impl Location {
    /// Starts from the clock, beyond every version of an earlier run. A client that resumes from one of
    /// those then gets 410, where it would otherwise wait for that version and miss every change until then.
    pub(super) fn memory() -> Self {
        Self::Memory(
            jiff::Timestamp::now()
                .as_microsecond()
                .max(1)
                .unsigned_abs(),
        )
    }

    #[cfg(feature = "postgres")]
    pub(super) fn postgres(url: &str) -> Self {
        let target = super::postgres::Target::parse(url, |name| std::env::var(name).ok());
        Self::Postgres(
            target
                .map(Box::new)
                .map_err(|problem| format!("the PostgreSQL URL is not valid: {problem}")),
        )
    }

    #[cfg(feature = "postgres")]
    fn checked(self) -> Result<Self, ServerError> {
        match self {
            Self::Postgres(Err(problem)) => Err(ServerError::new(problem)),
            location => Ok(location),
        }
    }

    fn in_file(path: &Path) -> Result<Self, ServerError> {
        let url = read_url(path).map_err(ServerError::new)?;
        let location = if url.contains("url-file:") {
            "".parse()
        } else {
            url.parse()
        };
        match location.map_err(|error| ServerError::caused_by(path.display(), error))? {
            #[cfg(feature = "postgres")]
            Self::Postgres(Ok(mut target)) => {
                target.url_file = Some(path.into());
                Ok(Self::Postgres(Ok(target)))
            }
            location => Ok(location),
        }
    }

    /// Fills `cache` from the database, and returns what keeps the two in step.
    pub(super) async fn open(&self, cache: Arc<Cache>) -> Result<Box<dyn Backend>, ServerError> {
        cache.encryption.reload().map_err(ServerError::new)?;
        let backend: Result<Box<dyn Backend>, String> = match self {
            Self::Memory(revision) => {
                cache.start_after(*revision);
                Ok(Box::new(Memory::new(cache)))
            }
            #[cfg(feature = "sqlite")]
            Self::Sqlite(path) => super::sqlite::open(path.clone(), cache).await,
            #[cfg(feature = "postgres")]
            Self::Postgres(target) => {
                super::postgres::open(*target.clone().map_err(ServerError::new)?, cache).await
            }
        };
        backend.map_err(|cause| ServerError::new(format!("cannot open {self}: {cause}")))
    }
}

pub(super) fn read_url(path: &Path) -> Result<String, String> {
    std::fs::read_to_string(path)
        .map_err(|error| ServerError::unreadable(path.display(), &error).to_string())
}

impl FromStr for Location {
    type Err = ServerError;

    fn from_str(text: &str) -> Result<Self, ServerError> {
        // A Secret that was made from a file brings the file's byte order mark and final newline.
        let trimmed = text.trim_start_matches('\u{FEFF}').trim_ascii();
        // The text is never quoted back: a mistyped URL still holds its password.
        let problem = match trimmed.split_once(':') {
            #[cfg(feature = "postgres")]
            _ if super::postgres::Target::has_keywords(trimmed) => {
                return Self::postgres(trimmed).checked();
            }
            None if trimmed == "memory" => return Ok(Self::memory()),
            Some(("sqlite", "")) => "the store names no file: write sqlite:PATH",
            Some(("sqlite", ":memory:")) => "for a store that is not kept, write memory",
            Some(("url-file", path)) => return Self::in_file(path.as_ref()),
            #[cfg(feature = "sqlite")]
            Some(("sqlite", path)) => {
                // A file whose name does end in a space or a newline keeps its data.
                let exact = text
                    .strip_prefix("sqlite:")
                    .filter(|exact| std::path::Path::new(exact).exists());
                return Ok(Self::Sqlite(exact.unwrap_or(path).into()));
            }
            #[cfg(not(feature = "sqlite"))]
            Some(("sqlite", _)) => {
                "this build has no SQLite: turn on kube-delegate's feature `sqlite`"
            }
            #[cfg(feature = "postgres")]
            Some(("postgres" | "postgresql", _)) => return Self::postgres(trimmed).checked(),
            #[cfg(not(feature = "postgres"))]
            Some(("postgres" | "postgresql", _)) => {
                "this build has no PostgreSQL: turn on kube-delegate's feature `postgres`"
            }
            _ => {
                "the store must be memory, sqlite:PATH, postgres://USER@HOST/DATABASE or url-file:PATH"
            }
        };
        Err(ServerError::new(problem))
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Memory(_) => f.write_str("memory"),
            #[cfg(feature = "sqlite")]
            Self::Sqlite(path) => write!(f, "sqlite:{}", path.display()),
            #[cfg(feature = "postgres")]
            Self::Postgres(Ok(target)) => target.fmt(f),
            #[cfg(feature = "postgres")]
            Self::Postgres(Err(_)) => f.write_str("postgres://(malformed)"),
        }
    }
}
