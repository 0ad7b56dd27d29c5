use std::fmt;

use futures::future::BoxFuture;

use super::User;
use crate::base::error::Result;

/// Recognizes callers. Those given to the server are asked before the cluster is.
///
/// ```
/// use kube_delegate::{Authenticator, Credentials, Result, User};
///
/// struct Robot { token: String }
///
/// impl Authenticator for Robot {
///     async fn authenticate(&self, credentials: &Credentials<'_>) -> Result<Option<User>> {
///         Ok((credentials.bearer_token() == Some(&self.token)).then(|| User::new("robot")))
///     }
/// }
/// ```
pub trait Authenticator: Send + Sync + 'static {
    /// The caller, or `None` to let the next authenticator try. An error ends the request: return
    /// [`Error::unauthorized`](crate::Error::unauthorized) for credentials that are yours but bad.
    ///
    /// Nothing is cached, and an open watch asks again as it goes, so revocation takes effect at once.
    fn authenticate(
        &self,
        credentials: &Credentials<'_>,
    ) -> impl Future<Output = Result<Option<User>>> + Send;
}

/// What a request offers as proof of identity.
#[derive(Clone, Copy)]
pub struct Credentials<'a> {
    pub(crate) headers: &'a http::HeaderMap,
}

impl<'a> Credentials<'a> {
    /// The token from `Authorization: Bearer …`.
    pub fn bearer_token(&self) -> Option<&'a str> {
        let (scheme, token) = self.header("authorization")?.trim().split_once(' ')?;
        Some(token.trim_start())
            .filter(|token| scheme.eq_ignore_ascii_case("bearer") && !token.is_empty())
    }

    /// The first value of a header. Any client can send any header.
    pub fn header(&self, name: &str) -> Option<&'a str> {
        std::str::from_utf8(self.headers.get(name)?.as_bytes()).ok()
    }
}

impl fmt::Debug for Credentials<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials").finish_non_exhaustive()
    }
}

pub(crate) trait DynAuthenticator: Send + Sync {
    fn authenticate_boxed<'a>(
        &'a self,
        credentials: &'a Credentials<'a>,
    ) -> BoxFuture<'a, Result<Option<User>>>;
}

impl<A: Authenticator> DynAuthenticator for A {
    fn authenticate_boxed<'a>(
        &'a self,
        credentials: &'a Credentials<'a>,
    ) -> BoxFuture<'a, Result<Option<User>>> {
        Box::pin(self.authenticate(credentials))
    }
}
