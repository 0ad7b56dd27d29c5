use std::{error::Error, fmt, io, panic::AssertUnwindSafe};

use super::{BoxError, chain};

/// Why a server could not be configured, could not start or had to stop: one line that names the cause.
///
/// `Debug` prints that line too, so `main` can return it. The cause itself is its [`source`](Error::source):
///
/// ```
/// use std::{error::Error, io};
///
/// let error = kube_delegate::ServerError::caused_by("cannot listen", io::Error::from(io::ErrorKind::AddrInUse));
/// let cause = error.source().and_then(|cause| cause.downcast_ref::<io::Error>());
/// assert_eq!(cause.map(io::Error::kind), Some(io::ErrorKind::AddrInUse));
/// ```
pub struct ServerError {
    message: String,
    /// It is only ever read, so a panic cannot leave it half changed.
    source: Option<AssertUnwindSafe<BoxError>>,
}

impl ServerError {
    /// An error with this message.
    pub fn new(message: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            source: None,
        }
    }

    /// An error that says what was being done, followed by every cause.
    pub fn caused_by(doing: impl fmt::Display, cause: impl Into<BoxError>) -> Self {
        let cause = cause.into();
        Self::new(format!("{doing}: {}", chain(&*cause))).with_source(cause)
    }

    /// For a cause that the message tells of already.
    pub(crate) fn with_source(self, source: impl Into<BoxError>) -> Self {
        Self {
            source: Some(AssertUnwindSafe(source.into())),
            ..self
        }
    }

    /// For a file that the user named.
    pub(crate) fn unreadable(file: impl fmt::Display, error: &io::Error) -> Self {
        let cure = match error.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => {
                "; correct the path, or put the file there"
            }
            io::ErrorKind::IsADirectory => "; name a file in it",
            io::ErrorKind::PermissionDenied => "; let the user that this runs as read it",
            _ => "",
        };
        Self::new(format!("cannot read {file}: {error}{cure}"))
            .with_source(io::Error::new(error.kind(), error.to_string()))
    }
}

impl fmt::Display for ServerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl fmt::Debug for ServerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Error for ServerError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.source.as_ref().map(|source| &*source.0 as _)
    }
}

/// Why the server's client cannot be used under `dev`.
#[derive(Debug, thiserror::Error)]
#[error("this server has no cluster: run it with `serve`, or give `dev` a --kubeconfig")]
pub(crate) struct NoCluster;
