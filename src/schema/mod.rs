//! A CRD's structural schema, compiled once and walked to prune, default and validate.

mod compile;
mod constraints;
mod defaults;
mod node;

pub(crate) use node::{ListType, Node, Type};
