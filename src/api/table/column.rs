use crate::api::definition::{CellType, Heading};

/// The heading of a `kubectl get` column whose cells are computed in code.
///
/// A cell that is null, or not of the column's type, is shown as empty.
///
/// ```
/// use kube_delegate::Column;
///
/// let columns = [Column::string("Phase"), Column::integer("Retries").description("Attempts after the first.").wide()];
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Column(pub(super) Heading);

impl Column {
    /// A column of text. Numbers, booleans, arrays and objects are printed too.
    pub fn string(name: impl Into<String>) -> Self {
        Self(Heading::new(name, CellType::String))
    }

    /// A column of whole numbers.
    pub fn integer(name: impl Into<String>) -> Self {
        Self(Heading::new(name, CellType::Integer))
    }

    /// A column of any numbers.
    pub fn number(name: impl Into<String>) -> Self {
        Self(Heading::new(name, CellType::Number))
    }

    /// A column of `true` and `false`.
    pub fn boolean(name: impl Into<String>) -> Self {
        Self(Heading::new(name, CellType::Boolean))
    }

    /// A column of past times in RFC 3339 form, each shown as an age: `5m12s`.
    pub fn date(name: impl Into<String>) -> Self {
        Self(Heading::new(name, CellType::Date))
    }

    /// Says what the column means, for clients that show help.
    pub fn description(mut self, description: impl Into<String>) -> Self {
        self.0.description = description.into();
        self
    }

    /// Shows the column only with `kubectl get -o wide`.
    pub fn wide(mut self) -> Self {
        self.0.priority = 1;
        self
    }
}
