//! Why a step of the work in a cluster did not succeed.

use std::fmt;

use crate::base::error::{Error, ServerError, chain};

pub(crate) type Result<T, E = Failure> = std::result::Result<T, E>;

#[derive(Debug)]
pub(crate) struct Failure {
    message: String,
    /// What the cluster answered, if it did.
    pub status: Option<Box<kube::core::Status>>,
    /// Trying again cannot help, and the server must not go on taking requests.
    pub is_fatal: bool,
}

impl Failure {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            status: None,
            is_fatal: false,
        }
    }

    pub(crate) fn fatal(message: impl Into<String>) -> Self {
        Self {
            is_fatal: true,
            ..Self::new(message)
        }
    }

    pub(crate) fn of_request(request: &str, error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => {
                let message = format!("{request}: {}", status.message);
                Self {
                    status: Some(status),
                    ..Self::new(message)
                }
            }
            other => Self::new(format!("{request}: {}", chain(&other))),
        }
    }

    /// The HTTP status code of the cluster's answer.
    pub(crate) fn code(&self) -> Option<u16> {
        self.status.as_ref().map(|status| status.code)
    }

    /// Whether a write got 404 because its namespace is gone, although its object may be there.
    pub(crate) fn is_for_missing_namespace(&self) -> bool {
        let details = self
            .status
            .as_ref()
            .and_then(|status| status.details.as_ref());
        self.code() == Some(404)
            && details
                .is_some_and(|details| details.kind == "namespaces" && details.group.is_empty())
    }
}

/// `None` if the cluster answered with `code`.
pub(crate) fn unless<T>(code: u16, outcome: Result<T>) -> Result<Option<T>> {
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
