//! What a resource is: its names, scope, versions and schemas.

use std::sync::Arc;

use serde_json::Value;

use crate::{error::Subject, object::View, schema::Node};

/// Describes a resource. It comes from a `CustomResource` derive or from a CRD manifest.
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
    /// Served or not, in the manifest's order.
    pub(crate) versions: Vec<Arc<Version>>,
    /// The one of `versions` that the Store holds.
    pub(crate) storage: Arc<Version>,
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
}

/// Each path is a list of field names: `["spec", "replicas"]`.
#[derive(Clone, Debug)]
pub(crate) struct ScalePaths {
    pub spec_replicas: Vec<String>,
    pub status_replicas: Vec<String>,
    pub label_selector: Option<Vec<String>>,
}

impl Definition {
    pub(crate) fn subject<'a>(&'a self, name: &'a str) -> Subject<'a> {
        Subject { group: &self.group, resource: &self.plural, kind: &self.kind, name }
    }
}
