//! Kinds of string as Go reads them, which schemas and CEL both check.

pub(crate) mod format;
mod pattern;
mod uri;

pub(crate) use pattern::Pattern;
pub(crate) use uri::Uri;
