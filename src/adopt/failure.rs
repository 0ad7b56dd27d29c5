//! Why a step of a move did not succeed.

use std::fmt;

use crate::base::error::{Error, ServerError, chain};

pub(super) type Result<T, E = Failure> = std::result::Result<T, E>;

#[derive(Debug)]
pub(super) struct Failure {
    message: String,
    /// What the cluster answered, if it did.
    pub status: Option<Box<kube::core::Status>>,
    /// Trying again cannot help, and the server must not go on taking requests.
    pub is_fatal: bool,
}

impl Failure {
    pub(super) fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), status: None, is_fatal: false }
    }

    pub(super) fn fatal(message: impl Into<String>) -> Self {
        Self { is_fatal: true, ..Self::new(message) }
    }

    pub(super) fn of_request(request: &str, error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => {
                let message = format!("{request}: {}", status.message);
                Self { status: Some(status), ..Self::new(message) }
            }
            other => Self::new(format!("{request}: {}", chain(&other))),
        }
    }

    /// The HTTP status code of the cluster's answer.
    pub(super) fn code(&self) -> Option<u16> {
        self.status.as_ref().map(|status| status.code)
    }
}

/// `None` if the cluster answered with `code`.
pub(super) fn unless<T>(code: u16, outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(failure) if failure.code() == Some(code) => Ok(None),
        other => other.map(Some),
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::new(format!("the store failed: {}", chain(&error)))
    }
}

impl From<Failure> for ServerError {
    fn from(failure: Failure) -> Self {
        Self::new(failure.message)
    }
}
