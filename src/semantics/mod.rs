//! Kubernetes' rules for objects, as pure functions: no I/O, and no knowledge of a request.

pub(crate) mod apply;
pub(crate) mod cel;
pub(crate) mod codec;
pub(crate) mod jsonpath;
pub(crate) mod metadata;
pub(crate) mod patch;
pub(crate) mod schema;
pub(crate) mod selector;
pub(crate) mod text;
pub(crate) mod version;
