//! An object's `metadata`: what it can hold, and what makes it valid.

mod coerce;
#[cfg(test)]
mod tests;
mod validate;

pub(crate) use coerce::coerce;
pub(crate) use validate::{
    MAX_ANNOTATION_BYTES, MAX_MANAGER_BYTES, validate, validate_embedded, warnings,
};
