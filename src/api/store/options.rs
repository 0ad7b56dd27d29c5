use std::sync::Arc;

use kube::api::{ListParams, VersionMatch};

use crate::{
    api::query::Query,
    semantics::selector::{FieldSelector, LabelSelector},
};

/// What a list asks for. The default asks for everything, as it is now.
///
/// A Store may ignore any of it. One over another API server can pass it all on:
///
/// ```
/// use kube_delegate::{Context, Error, ListOptions, Result, Store};
/// use kube_delegate::{k8s_openapi::api::core::v1::Node, kube::api::{Api, ObjectList}};
///
/// struct Remote(Api<Node>);
///
/// impl Store<Node, ObjectList<Node>> for Remote {
///     async fn list(&self, _: &Context, options: &ListOptions) -> Result<ObjectList<Node>> {
///         self.0.list(&options.to_list_params()).await.map_err(Error::from_cluster)
///     }
/// }
/// ```
#[derive(Clone, Debug, Default)]
pub struct ListOptions {
    pub(crate) label_selector: LabelSelector,
    pub(crate) field_selector: FieldSelector,
    /// The rest of the client's field selector. A Store is never given it.
    pub(crate) query: Option<Arc<Query>>,
    pub(crate) resource_version: Option<String>,
    pub(crate) exact: bool,
    pub(crate) limit: Option<usize>,
    pub(crate) continue_token: Option<String>,
    /// Only the metadata, the printer columns and the selectable fields will be read. For the built-in storage.
    pub(crate) accepts_excerpts: bool,
    /// A page that is running out of time may be short. For the built-in storage.
    pub(crate) may_stop_early: bool,
}

impl ListOptions {
    /// Sets the label selector.
    #[must_use]
    pub fn with_label_selector(self, label_selector: LabelSelector) -> Self {
        Self {
            label_selector,
            ..self
        }
    }

    /// Sets the field selector.
    #[must_use]
    pub fn with_field_selector(self, field_selector: FieldSelector) -> Self {
        Self {
            field_selector,
            ..self
        }
    }

    /// Sets the page size, and where to go on from.
    #[must_use]
    pub fn with_page(self, limit: usize, continue_token: Option<String>) -> Self {
        Self {
            limit: Some(limit),
            continue_token,
            ..self
        }
    }

    /// Asks for the state at this version, or a later one.
    #[must_use]
    pub fn not_older_than(self, resource_version: impl Into<String>) -> Self {
        Self {
            resource_version: Some(resource_version.into()),
            exact: false,
            ..self
        }
    }

    /// Asks for the state at exactly this version.
    #[must_use]
    pub fn exactly_at(self, resource_version: impl Into<String>) -> Self {
        Self {
            resource_version: Some(resource_version.into()),
            exact: true,
            ..self
        }
    }

    /// The same request for kube's client: selectors, version and page.
    pub fn to_list_params(&self) -> ListParams {
        ListParams {
            label_selector: (!self.label_selector.is_empty())
                .then(|| self.label_selector.to_string()),
            field_selector: (!self.field_selector.is_empty())
                .then(|| self.field_selector.to_string()),
            limit: self.limit.map(|limit| limit.try_into().unwrap_or(u32::MAX)),
            continue_token: self.continue_token.clone(),
            resource_version: self.resource_version.clone(),
            // Left unsaid, a version with a limit would mean exactly that version.
            version_match: self.resource_version.as_ref().map(|_| {
                if self.exact {
                    VersionMatch::Exact
                } else {
                    VersionMatch::NotOlderThan
                }
            }),
            ..ListParams::default()
        }
    }

    /// The label selector.
    pub fn label_selector(&self) -> &LabelSelector {
        &self.label_selector
    }

    /// The field selector.
    pub fn field_selector(&self) -> &FieldSelector {
        &self.field_selector
    }

    /// The oldest state that will do: `None` for the latest, and `"0"` for any.
    pub fn resource_version(&self) -> Option<&str> {
        self.resource_version.as_deref()
    }

    /// Whether only the state at exactly that version will do.
    pub fn is_exact(&self) -> bool {
        self.exact
    }

    /// The size of a page.
    pub fn limit(&self) -> Option<usize> {
        self.limit
    }

    /// The token that the previous page gave to [`List::with_continue_token`](crate::List::with_continue_token).
    pub fn continue_token(&self) -> Option<&str> {
        self.continue_token.as_deref()
    }
}

/// What a watch asks for. The default asks for every change from now on.
#[derive(Clone, Debug, Default)]
pub struct WatchOptions {
    pub(crate) label_selector: LabelSelector,
    pub(crate) field_selector: FieldSelector,
    /// The rest of the client's field selector. A Store is never given it.
    pub(crate) query: Option<Arc<Query>>,
    pub(crate) resource_version: Option<String>,
}

impl WatchOptions {
    /// Asks for the changes after this version.
    #[must_use]
    pub fn after(self, resource_version: impl Into<String>) -> Self {
        Self {
            resource_version: Some(resource_version.into()),
            ..self
        }
    }

    /// Sets the label selector.
    #[must_use]
    pub fn with_label_selector(self, label_selector: LabelSelector) -> Self {
        Self {
            label_selector,
            ..self
        }
    }

    /// Sets the field selector.
    #[must_use]
    pub fn with_field_selector(self, field_selector: FieldSelector) -> Self {
        Self {
            field_selector,
            ..self
        }
    }

    /// The label selector. A Store that uses it must still report an object that stops matching.
    pub fn label_selector(&self) -> &LabelSelector {
        &self.label_selector
    }

    /// The field selector, on the same terms.
    pub fn field_selector(&self) -> &FieldSelector {
        &self.field_selector
    }

    /// The version after which changes are wanted; `None` for "from now on".
    pub fn resource_version(&self) -> Option<&str> {
        self.resource_version.as_deref()
    }
}
