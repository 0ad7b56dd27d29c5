//! "May I?", for a server with no cluster to take the question. k9s shows nothing until it has an answer.

use http::{Method, StatusCode, request::Parts};
use hyper::body::Incoming;
use serde_json::json;

use crate::{
    base::error::Result,
    http::Limits,
    http::{
        render::reply::Reply,
        request::{accept::Format, body},
    },
};

pub(crate) fn is_asked(head: &Parts) -> bool {
    head.method == Method::POST
        && head.uri.path() == "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
}

/// For a user who may do anything. The question, which Go clients send as protobuf, makes no difference then.
pub(crate) async fn allow(question: Incoming, limits: &Limits, user: &str) -> Result<Reply> {
    body::read(question, limits, user).await?;
    let review = json!({
        "apiVersion": "authorization.k8s.io/v1",
        "kind": "SelfSubjectAccessReview",
        "metadata": {},
        "spec": {},
        "status": {"allowed": true},
    });
    Reply::value(StatusCode::CREATED, &review, Format::JSON)
}
