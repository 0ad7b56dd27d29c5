//! Errors: a Kubernetes `Status` for a request, and a one-line message for start-up.

mod cause;
mod server;
mod status;

pub(crate) use cause::Cause;
pub(crate) use server::NoCluster;
pub use server::ServerError;
pub use status::Error;
pub(crate) use status::Subject;

/// The result of a [`Store`](crate::Store) method, a hook or an action.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Any error, as returned by start-up hooks and periodic tasks.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// An error and its sources on one line, without the repeats that wrappers add.
pub(crate) fn chain(error: &(dyn std::error::Error + 'static)) -> String {
    let mut line = String::new();
    for error in std::iter::successors(Some(error), |error| error.source()) {
        let text = error.to_string().replace('\n', " ");
        if !line.contains(&text) {
            line.push_str(if line.is_empty() { "" } else { ": " });
            line.push_str(&text);
        }
    }
    line
}
