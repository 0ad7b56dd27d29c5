//! How a server describes itself to clients.

pub(crate) mod discovery;
pub(crate) mod openapi;
