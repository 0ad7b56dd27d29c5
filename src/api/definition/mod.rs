//! What a resource is: its names, scope, versions and schemas.

mod builder;
mod columns;
mod conversion;
mod crd;
pub(crate) mod deleted;
mod load;
mod selectable;
mod structural;
#[cfg(test)]
pub(crate) mod tests;

use std::{path::Path, sync::Arc};

pub use builder::DefinitionBuilder;
pub(crate) use columns::{CellType, Heading, PrinterColumn, metadata_description};
pub(crate) use conversion::ConversionWebhook;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;
use serde_json::Value;

use crate::{
    api::lookup::LookupNames,
    base::{
        error::{ServerError, Subject},
        object::View,
    },
    semantics::schema::Node,
};

/// In place of a plural. No request can name it, since it is two segments of a path.
pub(crate) const ROUTES: &str = "*/routes";

/// Describes a resource. It comes from a `CustomResource` derive, a CRD manifest or a [builder](Self::builder),
/// and is defaulted and checked as kube-apiserver would.
///
/// ```
/// use kube_delegate::Definition;
///
/// #[derive(kube::CustomResource, Clone, Debug, serde::Deserialize, serde::Serialize, schemars::JsonSchema)]
/// #[kube(group = "demo.example.com", version = "v1", kind = "Note", namespaced)]
/// struct NoteSpec {
///     text: String,
/// }
///
/// let definition = Definition::of::<Note>()?;
/// assert_eq!(definition.name(), "notes.demo.example.com");
/// # Ok::<(), kube_delegate::ServerError>(())
/// ```
#[derive(Clone, Debug)]
pub struct Definition {
    pub(crate) group: String,
    pub(crate) plural: String,
    pub(crate) singular: String,
    pub(crate) kind: String,
    pub(crate) list_kind: String,
    pub(crate) short_names: Vec<String>,
    pub(crate) categories: Vec<String>,
    pub(crate) namespaced: bool,
    /// If not, an object has some only on its way through the server.
    pub(crate) has_metadata: bool,
    /// Set for a [`Lookup`](crate::Lookup), which stands for any name.
    pub(crate) lookup_names: Option<LookupNames>,
    /// Served or not, in the manifest's order.
    pub(crate) versions: Vec<Arc<Version>>,
    /// The unserved versions of a CRD whose conversion webhook is invalid. They are not in `versions`.
    unconvertible: Vec<Arc<Version>>,
    /// The one of `versions` that the Store holds.
    pub(crate) storage: Arc<Version>,
    pub(crate) conversion_webhook: Option<ConversionWebhook>,
}

#[derive(Debug)]
pub(crate) struct Version {
    pub name: String,
    /// `group/name`.
    pub api_version: String,
    pub view: View,
    pub served: bool,
    /// Sent with every reply, if the version is deprecated.
    pub warning: Option<String>,
    /// `openAPIV3Schema` as written, for OpenAPI documents.
    pub open_api: Value,
    pub schema: Node,
    pub status: bool,
    pub scale: Option<ScalePaths>,
    /// As a field selector names them: `spec.color`.
    pub selectable_fields: Vec<String>,
    selectable_paths: selectable::Paths,
    /// Those after Name.
    pub columns: Vec<PrinterColumn>,
    /// Descriptions aside. If so, a stored object needs only another apiVersion.
    pub same_schema_as_storage: bool,
}

/// Each path is a list of field names: `["spec", "replicas"]`.
#[derive(Clone, Debug)]
pub(crate) struct ScalePaths {
    pub spec_replicas: Vec<String>,
    pub status_replicas: Vec<String>,
    pub label_selector: Option<Vec<String>>,
}

impl Definition {
    /// The definition of a type that derives `CustomResource`.
    ///
    /// Without printer columns its table has Name and Created At, as a built-in API's does.
    pub fn of<K: CustomResourceExt>() -> Result<Self, ServerError> {
        crd::compile(&K::crd(), PrinterColumn::created_at).map_err(ServerError::new)
    }

    /// The definition in a CRD, such as one with several versions from kube's `merge_crds`.
    ///
    /// Its conversion webhook is called, unless [`Delegate::convert`](crate::Delegate::convert) is given a function.
    pub fn from_crd(crd: &CustomResourceDefinition) -> Result<Self, ServerError> {
        crd::compile(crd, PrinterColumn::age).map_err(ServerError::new)
    }

    /// Every CRD in a YAML or JSON file, or in the files of a folder. Objects of other kinds are ignored,
    /// but there must be at least one CRD.
    ///
    /// ```no_run
    /// for definition in kube_delegate::Definition::load("config/crds")? {
    ///     println!("{}", definition.name());
    /// }
    /// # Ok::<(), kube_delegate::ServerError>(())
    /// ```
    pub fn load(path: impl AsRef<Path>) -> Result<Vec<Self>, ServerError> {
        load::load(path.as_ref())
    }

    /// The API group: `demo.example.com`.
    pub fn group(&self) -> &str {
        &self.group
    }

    /// The name in URLs and RBAC rules: `notes`.
    pub fn plural(&self) -> &str {
        &self.plural
    }

    /// The kind of its objects: `Note`.
    pub fn kind(&self) -> &str {
        &self.kind
    }

    /// The name that its CRD would have: `notes.demo.example.com`.
    pub fn name(&self) -> String {
        format!("{}.{}", self.plural, self.group)
    }

    /// Whether its objects live in namespaces.
    pub fn is_namespaced(&self) -> bool {
        self.namespaced
    }

    /// Whether it is no resource, and only has its group version served for the sake of routes.
    pub(crate) fn stands_for_routes(&self) -> bool {
        self.plural == ROUTES
    }

    /// A group version can also have a Lookup, and routes that belong to no object.
    pub(crate) fn is_resource(&self) -> bool {
        self.lookup_names.is_none() && !self.stands_for_routes()
    }

    pub(crate) fn served(&self) -> impl Iterator<Item = &Arc<Version>> {
        self.versions.iter().filter(|version| version.served)
    }

    /// Every version that admission rules can name.
    pub(crate) fn declared(&self) -> impl Iterator<Item = &Arc<Version>> {
        self.versions.iter().chain(&self.unconvertible)
    }

    /// The kind of the reply to a get of its subresource `history`.
    pub(crate) fn history_kind(&self) -> String {
        format!("{}RevisionList", self.kind)
    }

    /// Whether clients could take one for the other.
    pub(crate) fn clashes_with(&self, other: &Self) -> bool {
        fn names(it: &Definition) -> impl Iterator<Item = &String> {
            [&it.plural, &it.singular, &it.kind, &it.list_kind]
                .into_iter()
                .chain(&it.short_names)
        }
        self.group == other.group && names(self).any(|name| names(other).any(|it| it == name))
    }

    pub(crate) fn subject<'a>(&'a self, name: &'a str) -> Subject<'a> {
        Subject {
            group: &self.group,
            resource: &self.plural,
            kind: &self.kind,
            name,
        }
    }
}
