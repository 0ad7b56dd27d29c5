use compact_str::CompactString;

use super::{Decision, User};
use crate::{
    base::error::{Error, Subject},
    semantics::selector::{FieldSelector, LabelSelector},
};

/// A question for an [`Authorizer`](super::Authorizer): a verb on a resource, or on a URL path.
/// Parts that do not apply are empty.
///
/// ```
/// use kube_delegate::{Attributes, k8s_openapi::api::core::v1::Pod};
///
/// let question = Attributes::of::<Pod>("create").in_namespace("default");
/// assert_eq!(question.resource(), "pods");
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[must_use]
pub struct Attributes {
    pub(crate) verb: CompactString,
    pub(crate) group: CompactString,
    pub(crate) version: CompactString,
    pub(crate) resource: CompactString,
    pub(crate) subresource: CompactString,
    pub(crate) namespace: CompactString,
    pub(crate) name: CompactString,
    pub(crate) path: CompactString,
    pub(crate) label_selector: LabelSelector,
    pub(crate) field_selector: FieldSelector,
}

impl Attributes {
    /// `verb` on a resource, in every namespace. The core group is `""`.
    pub fn new(verb: &str, group: &str, resource: &str) -> Self {
        Self {
            verb: verb.into(),
            group: group.into(),
            resource: resource.into(),
            ..Self::default()
        }
    }

    /// `verb` on the resource of `K`, in every namespace.
    pub fn of<K: kube::Resource<DynamicType = ()>>(verb: &str) -> Self {
        Self {
            version: K::version(&()).into(),
            ..Self::new(verb, &K::group(&()), &K::plural(&()))
        }
    }

    /// `verb`, a lower-case HTTP method, on a path that is no resource.
    pub fn non_resource(verb: &str, path: &str) -> Self {
        Self {
            verb: verb.into(),
            path: path.into(),
            ..Self::default()
        }
    }

    /// Narrows the question to one namespace.
    pub fn in_namespace(self, namespace: &str) -> Self {
        Self {
            namespace: namespace.into(),
            ..self
        }
    }

    /// Narrows the question to one object.
    pub fn named(self, name: &str) -> Self {
        Self {
            name: name.into(),
            ..self
        }
    }

    /// Asks about a subresource instead.
    pub fn on_subresource(self, subresource: &str) -> Self {
        Self {
            subresource: subresource.into(),
            ..self
        }
    }

    /// Such as `get`, `list` or `deletecollection`.
    pub fn verb(&self) -> &str {
        &self.verb
    }

    /// The API group.
    pub fn group(&self) -> &str {
        &self.group
    }

    /// The API version.
    pub fn version(&self) -> &str {
        &self.version
    }

    /// The resource's plural name.
    pub fn resource(&self) -> &str {
        &self.resource
    }

    /// Such as `status`.
    pub fn subresource(&self) -> &str {
        &self.subresource
    }

    /// The namespace.
    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    /// The object's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The URL path, if the question is not about a resource.
    pub fn path(&self) -> Option<&str> {
        self.resource.is_empty().then_some(&self.path)
    }

    /// The label selector of a list, watch or deletecollection.
    pub fn label_selector(&self) -> &LabelSelector {
        &self.label_selector
    }

    /// The field selector of a list, watch or deletecollection.
    pub fn field_selector(&self) -> &FieldSelector {
        &self.field_selector
    }

    /// The 403, worded as kube-apiserver words it.
    pub(crate) fn refusal(&self, user: &User, decision: &Decision) -> Error {
        let Self {
            verb,
            group,
            resource,
            subresource,
            namespace,
            name,
            ..
        } = self;
        let what = match self.path() {
            Some(path) => format!("path {path:?}"),
            None => {
                let full = if subresource.is_empty() {
                    resource.to_string()
                } else {
                    format!("{resource}/{subresource}")
                };
                let scope = if namespace.is_empty() {
                    "at the cluster scope".into()
                } else {
                    format!("in the namespace {namespace:?}")
                };
                format!("resource {full:?} in API group {group:?} {scope}")
            }
        };
        let colon = if decision.reason().is_empty() {
            ""
        } else {
            ": "
        };
        Error::forbidden(format!(
            "User {:?} cannot {verb} {what}{colon}{}",
            user.name,
            decision.reason()
        ))
        .about(Subject {
            group,
            resource,
            kind: resource,
            name,
        })
    }
}
