use futures::future::BoxFuture;

use super::{Attributes, User};
use crate::base::error::Result;

/// Decides what a caller may do, before the cluster's RBAC is asked.
///
/// Members of `system:masters` are allowed without asking, as in Kubernetes. Three things stay with the cluster,
/// whatever this says: the rights of the controllers that collect garbage and empty namespaces, the right to
/// [see every object](crate::Context::may_see_everything), and the right to impersonate.
///
/// ```
/// use kube_delegate::{Attributes, Authorizer, Decision, Result, User};
///
/// /// Anyone may read the menus. For all else, RBAC decides.
/// struct PublicMenus;
///
/// impl Authorizer for PublicMenus {
///     async fn authorize(&self, _: &User, request: &Attributes) -> Result<Decision> {
///         let is_menu = request.group() == "shop.example.com" && request.resource() == "menus";
///         let is_read = matches!(request.verb(), "get" | "list" | "watch");
///         Ok(if is_menu && is_read { Decision::allow() } else { Decision::no_opinion() })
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
    /// `None` leaves the question to the cluster.
    allowed: Option<bool>,
    reason: String,
}

impl Decision {
    /// Yes.
    pub fn allow() -> Self {
        Self {
            allowed: Some(true),
            reason: String::new(),
        }
    }

    /// Yes, with the reason that an audit event gives.
    pub(crate) fn allow_because(reason: String) -> Self {
        Self {
            reason,
            ..Self::allow()
        }
    }

    /// No. The reason, which may be empty, is shown to the caller.
    pub fn deny(reason: impl Into<String>) -> Self {
        Self {
            allowed: Some(false),
            reason: reason.into(),
        }
    }

    /// Leaves the question to the cluster's RBAC. Under `dev` and in a `TestServer`, that allows any known user.
    pub fn no_opinion() -> Self {
        Self {
            allowed: None,
            reason: String::new(),
        }
    }

    pub(super) fn has_opinion(&self) -> bool {
        self.allowed.is_some()
    }

    /// Whether the answer is yes.
    pub fn is_allowed(&self) -> bool {
        self.allowed == Some(true)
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
