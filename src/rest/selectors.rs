//! A client selects in the version that it asked for, and a Store knows only the storage version.

use super::Call;
use crate::{
    base::error::Result,
    semantics::selector::{FieldRequirement, FieldSelector, LabelSelector},
};

/// Given the request's apiVersion, a field and a value, returns the field and the value for the Store.
pub(crate) type SelectorConverter =
    Box<dyn Fn(&str, &str, &str) -> Result<(String, String)> + Send + Sync>;

impl Call<'_> {
    /// Leaves the Store only what means the same to it. The rest is applied once objects are converted.
    pub(super) fn adapt_selectors(
        self,
        labels: &mut LabelSelector,
        fields: &mut FieldSelector,
    ) -> Result<()> {
        if self.is_storage_version() {
            return Ok(());
        }
        if self.converts_labels() && !self.endpoint.store_owns_selectors {
            *labels = LabelSelector::default();
        }
        let mut kept = Vec::new();
        for requirement in fields.requirements() {
            let field = requirement.field();
            if matches!(field, "metadata.name" | "metadata.namespace") {
                kept.push(requirement.clone());
            } else if !self
                .version
                .selectable_fields
                .iter()
                .any(|selectable| selectable == field)
            {
                kept.push(self.store_requirement(requirement)?);
            } else if self.is_stored_alike(field) {
                kept.push(requirement.clone());
            }
        }
        *fields = FieldSelector::of(kept);
        Ok(())
    }

    /// A requirement that the Store is to evaluate, in its terms.
    pub(super) fn store_requirement(
        self,
        requirement: &FieldRequirement,
    ) -> Result<FieldRequirement> {
        let Some(convert) = self
            .endpoint
            .selector_converter
            .as_ref()
            .filter(|_| !self.is_storage_version())
        else {
            return Ok(requirement.clone());
        };
        let (field, value) = convert(
            &self.version.api_version,
            requirement.field(),
            requirement.value(),
        )?;
        Ok(requirement.restated(field, value))
    }

    /// Whether the client may see other labels than the Store has.
    pub(super) fn converts_labels(self) -> bool {
        self.endpoint.converter.is_some() && !self.is_storage_version()
    }

    fn is_storage_version(self) -> bool {
        self.version.view == self.endpoint.definition.storage.view
    }

    fn is_stored_alike(self, field: &str) -> bool {
        self.endpoint.converter.is_none()
            && self.version.same_schema_as_storage
            && self
                .endpoint
                .definition
                .storage
                .selectable_fields
                .iter()
                .any(|stored| stored == field)
    }
}
