//! What a [`Lookup`](crate::Lookup) is asked, and what it tells discovery.

use std::{
    collections::BTreeSet,
    fmt,
    panic::{AssertUnwindSafe, RefUnwindSafe, UnwindSafe, catch_unwind},
    sync::Arc,
};

use crate::{
    base::error::Result,
    semantics::selector::{FieldSelector, LabelSelector},
};

/// The plural of a Lookup's definition. No real resource can have it.
pub(crate) const ANY_NAME: &str = "*";

/// The query of a request to a [`Lookup`](crate::Lookup). The path is in [`Context::request`](crate::Context::request).
///
/// ```
/// use kube_delegate::LookupOptions;
///
/// let arguments = LookupOptions::parse("labelSelector=app%3Dweb&metricLabelSelector=verb%3DGET")?;
/// assert_eq!(arguments.label_selector().to_string(), "app=web");
/// assert_eq!(arguments.get("metricLabelSelector"), Some("verb=GET"));
/// # Ok::<(), kube_delegate::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct LookupOptions {
    parameters: Vec<(String, String)>,
    label_selector: LabelSelector,
    field_selector: FieldSelector,
}

impl LookupOptions {
    /// Reads a query string, to test a Lookup's function. A malformed selector is a bad request.
    pub fn parse(query: &str) -> Result<Self> {
        let parameters = form_urlencoded::parse(query.as_bytes())
            .into_owned()
            .collect();
        let mut arguments = Self {
            parameters,
            ..Self::default()
        };
        arguments.label_selector = arguments.get("labelSelector").unwrap_or_default().parse()?;
        arguments.field_selector = arguments.get("fieldSelector").unwrap_or_default().parse()?;
        Ok(arguments)
    }

    /// `labelSelector`, which means whatever the Lookup takes it to mean.
    pub fn label_selector(&self) -> &LabelSelector {
        &self.label_selector
    }

    /// `fieldSelector`, on the same terms.
    pub fn field_selector(&self) -> &FieldSelector {
        &self.field_selector
    }

    /// The first value of any parameter, decoded.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.parameters
            .iter()
            .find(|(key, _)| key == name)
            .map(|(_, value)| value.as_str())
    }
}

/// One entry of a [`Lookup`](crate::Lookup) in discovery: `RESOURCE`, or `RESOURCE/SUBRESOURCE`.
///
/// ```
/// use kube_delegate::LookupName;
///
/// let names = [LookupName::namespaced("pods/http_requests"), LookupName::cluster_scoped("nodes/temperature")];
/// ```
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LookupName {
    pub(crate) resource: String,
    pub(crate) subresource: Option<String>,
    pub(crate) namespaced: bool,
}

impl LookupName {
    /// A name that is asked for within a namespace.
    pub fn namespaced(name: impl AsRef<str>) -> Self {
        Self {
            namespaced: true,
            ..Self::cluster_scoped(name)
        }
    }

    /// A name that is asked for outside any namespace.
    pub fn cluster_scoped(name: impl AsRef<str>) -> Self {
        let mut parts = name.as_ref().splitn(2, '/').map(String::from);
        Self {
            resource: parts.next().unwrap_or_default(),
            subresource: parts.next(),
            namespaced: false,
        }
    }

    /// Whether a request's path could hold it.
    fn is_reachable(&self) -> bool {
        std::iter::once(&self.resource)
            .chain(&self.subresource)
            .all(|part| !part.is_empty() && !part.contains('/'))
    }
}

/// Asks a Lookup which names it has just now.
#[derive(Clone)]
pub(crate) struct LookupNames(pub Arc<dyn Fn() -> BTreeSet<LookupName> + Send + Sync>);

impl LookupNames {
    /// It never fails: while discovery does, no namespace in the cluster can finish deleting.
    pub(crate) fn current(&self) -> BTreeSet<LookupName> {
        let mut names = catch_unwind(AssertUnwindSafe(|| (self.0)())).unwrap_or_default();
        names.retain(LookupName::is_reachable);
        names
    }
}

/// Its panics are caught, so a [`Definition`](crate::Definition) can stay unwind safe.
impl UnwindSafe for LookupNames {}
impl RefUnwindSafe for LookupNames {}

impl fmt::Debug for LookupNames {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LookupNames").finish_non_exhaustive()
    }
}
