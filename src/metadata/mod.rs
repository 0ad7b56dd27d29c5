//! An object's `metadata`: what it can hold, and what makes it valid.

mod coerce;
#[cfg(test)]
mod tests;
mod validate;

pub(crate) use coerce::{coerce, parse_time};
pub(crate) use validate::{validate, validate_embedded, warnings};
