//! A CRD's structural schema, compiled once and walked to prune, default and validate.

mod compile;
mod constraints;
mod correlate;
mod defaults;
mod format;
mod node;
mod path;
mod pattern;
mod prune;
mod uri;
mod validate;
mod values;

pub(crate) use node::{ListType, Node, Type};
