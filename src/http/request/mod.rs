//! Reading a request: its path, query, `Accept` header and body.

pub(super) mod accept;
pub(super) mod body;
pub(super) mod info;
pub(super) mod options;
pub(super) mod query;
