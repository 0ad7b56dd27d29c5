//! Who is asking, and whether they may.

use std::sync::Arc;

use http::HeaderMap;

use super::record::Record;
use crate::{
    api::{
        auth::{Attributes, Authorizers, Decision, User},
        context::Context,
    },
    base::error::Result,
    cluster::{Authentication, AuthorizationOptions, impersonate},
    http::{request::Request, transport::connection::Connection},
};

pub(crate) struct Access {
    pub authentication: Authentication,
    pub authorizers: Arc<Authorizers>,
    pub options: AuthorizationOptions,
    /// Whether the authorizer lets every known user do anything.
    pub unrestricted: bool,
}

pub(super) struct Caller {
    /// After impersonation.
    pub user: Arc<User>,
    /// The credentials can be withdrawn at any moment, so a watch must keep checking them.
    pub revocable: bool,
}

impl Access {
    pub(super) async fn authenticate(
        &self,
        request: &Request,
        record: &mut Record,
    ) -> Result<Caller> {
        let headers = &request.head.headers;
        let identity = self
            .authentication
            .authenticate(&record.connection.peer, headers)
            .await?;
        // Noted first, so that a refused impersonation is logged with its author.
        record.user = Some(identity.user.clone());
        let user = impersonate(&identity, headers, &self.authorizers).await?;
        if !Arc::ptr_eq(&user, &identity.user) {
            record.impersonator = record.user.replace(user.clone());
        }
        Ok(Caller {
            user,
            revocable: identity.revocable,
        })
    }

    /// Such as the health checks.
    pub(super) fn always_allows(&self, attributes: &Attributes) -> bool {
        attributes
            .path()
            .is_some_and(|path| self.options.always_allows(path))
    }

    pub(super) async fn authorize(
        &self,
        request: &Request,
        caller: &Caller,
        record: &mut Record,
    ) -> Result<Context> {
        let attributes = &request.info.attributes;
        let mut ctx = Context::for_request(
            caller.user.clone(),
            attributes.clone(),
            self.authorizers.clone(),
        );
        ctx.audit = record.trail.as_ref().map(|trail| trail.notes.clone());
        let decision = match self.always_allows(attributes) {
            true => Decision::allow(),
            false => ctx.authorize(attributes).await?,
        };
        if let Some(notes) = &ctx.audit {
            notes.annotate(
                "authorization.k8s.io/decision".into(),
                if decision.is_allowed() {
                    "allow"
                } else {
                    "forbid"
                },
            );
            notes.annotate("authorization.k8s.io/reason".into(), decision.reason());
        }
        match decision.is_allowed() {
            true => Ok(ctx),
            false => Err(attributes.refusal(&caller.user, &decision)),
        }
    }

    /// Whether revocable credentials are still good.
    pub(super) async fn still_accepts(&self, connection: &Connection, headers: &HeaderMap) -> bool {
        self.authentication
            .authenticate(&connection.peer, headers)
            .await
            .is_ok_and(|identity| identity.revocable)
    }
}
