use futures::future::BoxFuture;

use super::{Attributes, User};
use crate::base::error::Result;

/// Decides what a caller may do, in place of the cluster's SubjectAccessReview.
///
/// Members of `system:masters` are allowed without asking, as in Kubernetes.
///
/// ```
/// use kube_delegate::{Attributes, Authorizer, Decision, Result, User};
///
/// struct ReadOnly;
///
/// impl Authorizer for ReadOnly {
///     async fn authorize(&self, user: &User, attributes: &Attributes) -> Result<Decision> {
///         let reads = matches!(attributes.verb(), "get" | "list" | "watch");
///         Ok(if reads && user.in_group("system:authenticated") { Decision::allow() } else { Decision::deny("read-only") })
///     }
/// }
/// ```
pub trait Authorizer: Send + Sync + 'static {
    /// Answers one question. An error refuses the request.
    fn authorize(
        &self,
        user: &User,
        attributes: &Attributes,
    ) -> impl Future<Output = Result<Decision>> + Send;
}

/// An [`Authorizer`]'s answer.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Decision {
    allowed: bool,
    reason: String,
}

impl Decision {
    /// Yes.
    pub fn allow() -> Self {
        Self {
            allowed: true,
            reason: String::new(),
        }
    }

    /// No. The reason, which may be empty, is shown to the caller.
    pub fn deny(reason: impl Into<String>) -> Self {
        Self {
            allowed: false,
            reason: reason.into(),
        }
    }

    /// Whether the answer is yes.
    pub fn is_allowed(&self) -> bool {
        self.allowed
    }

    /// Why not.
    pub fn reason(&self) -> &str {
        &self.reason
    }
}

pub(crate) trait DynAuthorizer: Send + Sync {
    fn authorize_boxed<'a>(
        &'a self,
        user: &'a User,
        attributes: &'a Attributes,
    ) -> BoxFuture<'a, Result<Decision>>;
}

impl<A: Authorizer> DynAuthorizer for A {
    fn authorize_boxed<'a>(
        &'a self,
        user: &'a User,
        attributes: &'a Attributes,
    ) -> BoxFuture<'a, Result<Decision>> {
        Box::pin(self.authorize(user, attributes))
    }
}

/// The one way in which a question is asked, so that `system:masters` passes everywhere.
pub(crate) async fn decide(
    authorizer: &dyn DynAuthorizer,
    user: &User,
    attributes: &Attributes,
) -> Result<Decision> {
    if user.in_group("system:masters") {
        return Ok(Decision::allow());
    }
    authorizer.authorize_boxed(user, attributes).await
}

/// For the server's own in-process calls.
pub(crate) struct AllowAll;

impl Authorizer for AllowAll {
    async fn authorize(&self, _: &User, _: &Attributes) -> Result<Decision> {
        Ok(Decision::allow())
    }
}
