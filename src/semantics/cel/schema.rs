//! What an expression needs to know of a value's schema.

/// Gives JSON's numbers, strings, lists and field names the meaning that they have in CEL.
pub(crate) trait Schema {
    /// Whether a number is a double, even when it is whole.
    fn is_double(&self) -> bool;

    /// A string's `format`, such as `date-time`.
    fn string_format(&self) -> Option<&str>;

    /// Whether this is an object with named properties, and not a map.
    fn has_properties(&self) -> bool;

    /// The schema of an object's field, or of a map's value.
    fn field(&self, name: &str) -> Option<&dyn Schema>;

    /// The schema of a list's items.
    fn item(&self) -> Option<&dyn Schema>;

    fn list_identity(&self) -> ListIdentity<'_>;
}

/// What tells the items of a list apart. It decides what `==` and `+` mean.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ListIdentity<'a> {
    Position,
    /// A set.
    Value,
    /// A map list, with the names of its key fields.
    Keys(&'a [String]),
}
