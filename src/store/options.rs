use crate::selector::{FieldSelector, LabelSelector};

/// What a list asks for. The default asks for everything, as it is now.
#[derive(Clone, Debug, Default)]
pub struct ListOptions {
    pub(crate) label_selector: LabelSelector,
    pub(crate) field_selector: FieldSelector,
    pub(crate) resource_version: Option<String>,
    pub(crate) exact: bool,
    pub(crate) limit: Option<usize>,
    pub(crate) continue_token: Option<String>,
}

impl ListOptions {
    /// Sets the label selector.
    #[must_use]
    pub fn with_label_selector(self, label_selector: LabelSelector) -> Self {
        Self { label_selector, ..self }
    }

    /// Sets the field selector.
    #[must_use]
    pub fn with_field_selector(self, field_selector: FieldSelector) -> Self {
        Self { field_selector, ..self }
    }

    /// Sets the page size, and where to go on from.
    #[must_use]
    pub fn with_page(self, limit: usize, continue_token: Option<String>) -> Self {
        Self { limit: Some(limit), continue_token, ..self }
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
    pub(crate) resource_version: Option<String>,
}

impl WatchOptions {
    /// Asks for the changes after this version.
    #[must_use]
    pub fn after(self, resource_version: impl Into<String>) -> Self {
        Self { resource_version: Some(resource_version.into()), ..self }
    }

    /// Sets the field selector.
    #[must_use]
    pub fn with_field_selector(self, field_selector: FieldSelector) -> Self {
        Self { field_selector, ..self }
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
