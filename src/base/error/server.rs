use std::{fmt, io};

use super::{BoxError, chain};

/// Why a server could not be configured, could not start or had to stop: one line that names the cause.
///
/// `Debug` prints that line too, so `main` can return it.
pub struct ServerError(String);

impl ServerError {
    /// An error with this message.
    pub fn new(message: impl Into<String>) -> Self {
        Self(message.into())
    }

    /// An error that says what was being done, followed by every cause.
    pub fn caused_by(doing: impl fmt::Display, cause: impl Into<BoxError>) -> Self {
        Self(format!("{doing}: {}", chain(&*cause.into())))
    }

    /// For a file that the user named.
    pub(crate) fn unreadable(file: impl fmt::Display, error: &io::Error) -> Self {
        let cure = match error.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => "; correct the path, or put the file there",
            io::ErrorKind::IsADirectory => "; name a file in it",
            io::ErrorKind::PermissionDenied => "; let the user that this runs as read it",
            _ => "",
        };
        Self(format!("cannot read {file}: {error}{cure}"))
    }
}

impl fmt::Display for ServerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl fmt::Debug for ServerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for ServerError {}

/// Why the server's client cannot be used under `dev`.
#[derive(Debug, thiserror::Error)]
#[error("this server has no cluster: run it with `serve`")]
pub(crate) struct NoCluster;
