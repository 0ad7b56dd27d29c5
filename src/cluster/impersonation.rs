//! The `Impersonate-*` headers of callers who reach this server directly.

use std::sync::Arc;

use http::HeaderMap;

use super::{
    Identity,
    trust::{read_extra, text},
};
use crate::{
    api::auth::{Attributes, Authorizers, User},
    base::{
        error::{Error, Result},
        names,
    },
};

const VERB: &str = "impersonate";
const GROUP: &str = "authentication.k8s.io";
/// Each part goes into a review, which anyone can cause and which outlives its request.
const MAX_PART_BYTES: usize = 16 * 1024;

/// The user that the request runs as: the caller, or whom they ask to be if they may be every part of it.
pub(crate) async fn impersonate(
    identity: &Identity,
    headers: &HeaderMap,
    authorizers: &Authorizers,
) -> Result<Arc<User>> {
    let asks = headers
        .keys()
        .any(|name| name.as_str().starts_with("impersonate-"));
    if asks {
        Box::pin(assume(identity, headers, authorizers)).await
    } else {
        Ok(identity.user.clone())
    }
}

async fn assume(
    identity: &Identity,
    headers: &HeaderMap,
    authorizers: &Authorizers,
) -> Result<Arc<User>> {
    let mut user = requested(headers);
    if user == User::default() {
        return Ok(identity.user.clone());
    }
    if user.name.is_empty() {
        return Err(Error::bad_request(
            "impersonating a group, uid or extra value needs Impersonate-User too",
        ));
    }
    // The new user would be free of whatever restrictions the authenticator put in `extra`.
    if identity.revocable {
        return Err(Error::forbidden(
            "these credentials cannot be used to impersonate",
        ));
    }
    for question in questions(&user) {
        if question.name().len() + question.subresource().len() > MAX_PART_BYTES {
            return Err(Error::bad_request(format!(
                "an Impersonate header may not exceed {MAX_PART_BYTES} bytes"
            )));
        }
        let decision = authorizers.decide(&identity.user, &question).await?;
        if !decision.is_allowed() {
            return Err(question.refusal(&identity.user, &decision));
        }
    }
    if let Some((namespace, _)) = service_account(&user.name).filter(|_| user.groups.is_empty()) {
        user.groups = vec![
            "system:serviceaccounts".into(),
            format!("system:serviceaccounts:{namespace}"),
        ];
    }
    if user.is_anonymous() && !user.in_group("system:unauthenticated") {
        user = user.with_group("system:unauthenticated");
    }
    Ok(Arc::new(user.authenticated()))
}

fn requested(headers: &HeaderMap) -> User {
    let first = |name| headers.get(name).map(text).unwrap_or_default();
    let mut user = User::new(first("impersonate-user"));
    user.uid = first("impersonate-uid");
    user.groups = headers
        .get_all("impersonate-group")
        .iter()
        .map(text)
        .collect();
    read_extra(headers, "impersonate-extra-", &mut user);
    user
}

fn questions(user: &User) -> Vec<Attributes> {
    let mut questions = vec![match service_account(&user.name) {
        Some((namespace, name)) => Attributes::new(VERB, "", "serviceaccounts")
            .in_namespace(namespace)
            .named(name),
        None => Attributes::new(VERB, "", "users").named(&user.name),
    }];
    questions.extend(
        user.groups
            .iter()
            .map(|group| Attributes::new(VERB, "", "groups").named(group)),
    );
    let versioned = |resource| Attributes {
        version: "v1".into(),
        ..Attributes::new(VERB, GROUP, resource)
    };
    for (key, values) in &user.extra {
        questions.extend(
            values
                .iter()
                .map(|value| versioned("userextras").on_subresource(key).named(value)),
        );
    }
    questions.extend((!user.uid.is_empty()).then(|| versioned("uids").named(&user.uid)));
    questions
}

fn service_account(user: &str) -> Option<(&str, &str)> {
    let (namespace, name) = user
        .strip_prefix("system:serviceaccount:")?
        .split_once(':')?;
    (names::dns_label(namespace).is_empty() && names::dns_subdomain(name).is_empty())
        .then_some((namespace, name))
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn pose(revocable: bool, headers: &[(&'static str, &str)]) -> Result<Arc<User>> {
        let headers = headers
            .iter()
            .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()))
            .collect();
        impersonate(
            &Identity {
                user: Arc::new(User::new("alice")),
                revocable,
            },
            &headers,
            &Authorizers::allowing_all(),
        )
        .await
    }

    #[tokio::test]
    async fn a_service_account_gets_its_groups() {
        let headers = [
            ("impersonate-user", "system:serviceaccount:ci:runner"),
            ("impersonate-extra-a%2fb", "c"),
        ];
        let user = pose(false, &headers).await.unwrap();
        assert_eq!(
            user.groups,
            [
                "system:serviceaccounts",
                "system:serviceaccounts:ci",
                "system:authenticated"
            ]
        );
        assert_eq!(user.extra["a/b"], ["c"]);
    }

    #[tokio::test]
    async fn refusals() {
        assert_eq!(pose(true, &[]).await.unwrap().name, "alice");
        assert_eq!(
            pose(true, &[("impersonate-user", "alice")])
                .await
                .unwrap_err()
                .code(),
            403
        );
        assert_eq!(
            pose(false, &[("impersonate-group", "dev")])
                .await
                .unwrap_err()
                .code(),
            400
        );
        let huge = "x".repeat(MAX_PART_BYTES + 1);
        assert_eq!(
            pose(false, &[("impersonate-user", &huge)])
                .await
                .unwrap_err()
                .code(),
            400
        );
    }
}
