//! The resource that serves another's deleted objects: `deletedwidgets`, for `widgets`.

use std::sync::Arc;

use super::{CellType, Definition, Heading, PrinterColumn, Version};
use crate::{
    base::error::ServerError,
    semantics::{jsonpath::JsonPath, schema::Node},
};

/// Clients find a resource by its kind, so the two cannot share one.
pub(crate) const KIND_PREFIX: &str = "Deleted";

/// The annotations that a deleted object is given.
pub(crate) const DELETED_BY: &str = "delegate.example.com/deleted-by";
pub(crate) const DELETED_AT: &str = "delegate.example.com/deleted-at";
pub(crate) const NAMESPACE_UID: &str = "delegate.example.com/namespace-uid";

impl Definition {
    /// It has the same versions and schemas, two more columns, and no subresource, short name or category.
    pub(crate) fn of_deleted(&self) -> Result<Self, ServerError> {
        let versions = self.versions.iter().map(|it| it.of_deleted().map(Arc::new));
        let versions = versions.collect::<Option<Vec<_>>>().unwrap_or_default();
        let storage = versions
            .iter()
            .find(|it| it.name == self.storage.name)
            .cloned();
        let refusal = || ServerError::new(format!("the deleted {} cannot be served", self.name()));
        Ok(Self {
            plural: format!("deleted{}", self.plural),
            singular: format!("deleted{}", self.singular),
            kind: format!("{KIND_PREFIX}{}", self.kind),
            list_kind: format!("{KIND_PREFIX}{}", self.list_kind),
            short_names: Vec::new(),
            categories: Vec::new(),
            storage: storage.ok_or_else(refusal)?,
            versions,
            ..self.clone()
        })
    }
}

impl Version {
    fn of_deleted(&self) -> Option<Self> {
        let column = |name: &str, r#type, annotation, description: &str| PrinterColumn {
            heading: Heading {
                description: description.into(),
                ..Heading::new(name, r#type)
            },
            path: JsonPath::of_fields(["metadata", "annotations", annotation]),
        };
        let added = [
            column(
                "Deleted",
                CellType::Date,
                DELETED_AT,
                "When the object was removed.",
            ),
            column(
                "Deleted By",
                CellType::String,
                DELETED_BY,
                "Who asked for that.",
            ),
        ];
        Some(Self {
            name: self.name.clone(),
            api_version: self.api_version.clone(),
            view: self.view.sibling(),
            warning: self.warning.clone(),
            open_api: self.open_api.clone(),
            schema: Node::compile(&self.open_api).ok()?,
            status: false,
            scale: None,
            selectable_fields: self.selectable_fields.clone(),
            selectable_paths: self.selectable_paths.clone(),
            columns: self.columns.iter().cloned().chain(added).collect(),
            ..*self
        })
    }
}
