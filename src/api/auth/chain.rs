//! Who answers a question: the program's Authorizer, or the cluster.

use std::sync::Arc;

use super::{Attributes, Authorizer, Decision, DynAuthorizer, User, controllers::stock_verbs};
use crate::base::error::Result;

pub(crate) struct Authorizers {
    pub own: Option<Arc<dyn DynAuthorizer>>,
    pub cluster: Arc<dyn DynAuthorizer>,
}

impl Authorizers {
    /// For the server's own calls, in its process.
    pub(crate) fn allowing_all() -> Self {
        Self {
            own: None,
            cluster: Arc::new(AllowAll),
        }
    }

    pub(crate) fn without_cluster(own: Option<Arc<dyn DynAuthorizer>>) -> Self {
        Self {
            own,
            cluster: Arc::new(NoRbac),
        }
    }

    pub(crate) async fn decide(&self, user: &User, attributes: &Attributes) -> Result<Decision> {
        if let Some(own) = self.own.as_ref().filter(|_| !is_master(user)) {
            let answer = own.authorize_boxed(user, attributes).await;
            // An Authorizer that ignores the resource must neither stall the cluster nor hand out its identities.
            let is_final = match &answer {
                Ok(decision) if decision.is_allowed() => attributes.verb() != "impersonate",
                Ok(decision) if !decision.has_opinion() => false,
                _ => !stock_verbs(user).contains(&attributes.verb()),
            };
            if is_final {
                return answer;
            }
        }
        self.ask_cluster(user, attributes).await
    }

    /// For a question about the resource `*`, to which an Authorizer that ignores the resource would say yes.
    pub(crate) async fn ask_cluster(
        &self,
        user: &User,
        attributes: &Attributes,
    ) -> Result<Decision> {
        if is_master(user) {
            return Ok(Decision::allow());
        }
        self.cluster.authorize_boxed(user, attributes).await
    }
}

fn is_master(user: &User) -> bool {
    user.in_group("system:masters")
}

struct AllowAll;

impl Authorizer for AllowAll {
    async fn authorize(&self, _: &User, _: &Attributes) -> Result<Decision> {
        Ok(Decision::allow())
    }
}

/// Stands in for the cluster. A known user may do anything, but only a controller has rights on the resource `*`.
struct NoRbac;

impl Authorizer for NoRbac {
    async fn authorize(&self, user: &User, attributes: &Attributes) -> Result<Decision> {
        let is_allowed = match attributes.resource() {
            "*" => stock_verbs(user).contains(&attributes.verb()),
            _ => !user.is_anonymous(),
        };
        Ok(if is_allowed {
            Decision::allow()
        } else {
            Decision::deny("")
        })
    }
}
