use std::{borrow::Cow, fmt};

use serde::Serialize;

/// A bad value is quoted only this far, so that a refusal stays small.
const MAX_QUOTED_BYTES: usize = 512;

/// One entry of a Status's `details.causes`: Go's `field.Error`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub(crate) struct Cause {
    #[serde(skip_serializing_if = "str::is_empty")]
    pub reason: Cow<'static, str>,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub message: String,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub field: String,
}

impl Cause {
    pub(crate) fn new(
        reason: &'static str,
        field: impl Into<String>,
        message: impl Into<String>,
    ) -> Self {
        Self {
            reason: reason.into(),
            field: field.into(),
            message: message.into(),
        }
    }

    pub(crate) fn required(field: impl Into<String>, detail: &str) -> Self {
        Self::new("FieldValueRequired", field, join("Required value", detail))
    }

    pub(crate) fn forbidden(field: impl Into<String>, detail: &str) -> Self {
        Self::new("FieldValueForbidden", field, join("Forbidden", detail))
    }

    pub(crate) fn invalid(
        field: impl Into<String>,
        value: &(impl Serialize + ?Sized),
        detail: &str,
    ) -> Self {
        Self::new(
            "FieldValueInvalid",
            field,
            join(&format!("Invalid value: {}", quote(value)), detail),
        )
    }

    pub(crate) fn type_invalid(
        field: impl Into<String>,
        value: &(impl Serialize + ?Sized),
        detail: &str,
    ) -> Self {
        Self {
            reason: "FieldValueTypeInvalid".into(),
            ..Self::invalid(field, value, detail)
        }
    }

    pub(crate) fn duplicate(field: impl Into<String>, value: &(impl Serialize + ?Sized)) -> Self {
        Self::new(
            "FieldValueDuplicate",
            field,
            format!("Duplicate value: {}", quote(value)),
        )
    }

    pub(crate) fn not_supported(
        field: impl Into<String>,
        value: &(impl Serialize + ?Sized),
        supported: &[impl Serialize],
    ) -> Self {
        let supported = supported.iter().map(quote).collect::<Vec<_>>().join(", ");
        let message = format!(
            "Unsupported value: {}: supported values: {supported}",
            quote(value)
        );
        Self::new("FieldValueNotSupported", field, message)
    }

    pub(crate) fn too_long(field: impl Into<String>, max: usize) -> Self {
        let unit = if max == 1 { "byte" } else { "bytes" };
        Self::new(
            "FieldValueTooLong",
            field,
            format!("Too long: may not be more than {max} {unit}"),
        )
    }

    pub(crate) fn too_many(field: impl Into<String>, actual: usize, max: usize) -> Self {
        let unit = if max == 1 { "item" } else { "items" };
        Self::new(
            "FieldValueTooMany",
            field,
            format!("Too many: {actual}: must have at most {max} {unit}"),
        )
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.field, self.message)
    }
}

fn join(head: &str, detail: &str) -> String {
    if detail.is_empty() {
        head.to_owned()
    } else {
        format!("{head}: {detail}")
    }
}

fn quote(value: &(impl Serialize + ?Sized)) -> String {
    let mut text = serde_json::to_string(value).unwrap_or_default();
    if text.len() > MAX_QUOTED_BYTES {
        text.truncate(text.floor_char_boundary(MAX_QUOTED_BYTES));
        text.push('…');
    }
    text
}
