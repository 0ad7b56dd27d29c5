//! A CRD's structural schema, compiled once and walked to prune, default and validate.

mod compile;
mod constraints;
mod correlate;
mod defaults;
mod node;
mod path;
mod prune;
mod rules;
#[cfg(test)]
mod tests;
mod validate;
mod values;

pub(crate) use node::{ListType, Node, Type};
