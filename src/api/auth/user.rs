use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

const ANONYMOUS: &str = "system:anonymous";
const AUTHENTICATED: &str = "system:authenticated";
const UNAUTHENTICATED: &str = "system:unauthenticated";

/// The caller. It serializes as Kubernetes' `UserInfo`.
#[derive(
    Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(default)]
#[non_exhaustive]
pub struct User {
    /// The name that RBAC subjects refer to.
    #[serde(rename = "username")]
    pub name: String,
    /// Tells apart users who had the same name at different times. It may be empty.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub uid: String,
    /// The groups that the user belongs to.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<String>,
    /// Anything else that the authenticator knows.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub extra: BTreeMap<String, Vec<String>>,
}

impl User {
    /// A user with no uid, groups or extra.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            ..Self::default()
        }
    }

    /// Adds a group.
    #[must_use]
    pub fn with_group(mut self, group: impl Into<String>) -> Self {
        self.groups.push(group.into());
        self
    }

    /// Whether the user belongs to `group`.
    pub fn in_group(&self, group: &str) -> bool {
        self.groups.iter().any(|other| other == group)
    }

    pub(crate) fn anonymous() -> Self {
        Self::new(ANONYMOUS).with_group(UNAUTHENTICATED)
    }

    pub(crate) fn is_anonymous(&self) -> bool {
        self.name == ANONYMOUS
    }

    /// Adds `system:authenticated`, which RBAC's stock discovery roles are bound to.
    pub(crate) fn authenticated(self) -> Self {
        if self.is_anonymous() || self.in_group(AUTHENTICATED) || self.in_group(UNAUTHENTICATED) {
            self
        } else {
            self.with_group(AUTHENTICATED)
        }
    }
}
