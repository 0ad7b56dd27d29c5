//! Reading a request: its path, query, `Accept` header and body.

pub(super) mod accept;
pub(super) mod body;
pub(super) mod info;
pub(super) mod options;
pub(super) mod query;

use http::{header, request::Parts};

use self::{accept::Form, info::RequestInfo, query::Query};
use crate::rest::Syntax;

/// All of a request but its body.
pub(crate) struct Request {
    pub head: Parts,
    pub query: Query,
    pub info: RequestInfo,
}

impl Request {
    pub(crate) fn identify(head: Parts) -> Self {
        let query = Query::new(&head.uri);
        let info = RequestInfo::parse(&head.method, head.uri.path(), &query);
        Self { head, query, info }
    }
}

/// A refusal is JSON, unless the client prefers YAML.
pub(crate) fn refusal_syntax(head: &Parts) -> Syntax {
    let accept = head
        .headers
        .get(header::ACCEPT)
        .and_then(|accept| accept.to_str().ok());
    let chosen = accept
        .filter(|accept| accept.contains("yaml"))
        .and_then(|accept| accept::choose(accept, |_, form| form == Form::Object));
    chosen.map_or(Syntax::Json, |(syntax, _)| syntax)
}
