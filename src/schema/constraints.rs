/// What a node demands of a value, beyond its type.
#[derive(Debug, Default)]
pub(super) struct Constraints {
    pub required: Vec<String>,
}
