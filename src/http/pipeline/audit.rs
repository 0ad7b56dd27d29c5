//! Shows a request and its response to the [`Auditor`].

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};
use http::header;

use super::{Answer, record::Record};
use crate::{
    api::store::Verb,
    audit::{Arrival, Auditor, Secrecy},
    base::error::Result,
    catalogue::Resources,
    http::{render::reply::Content, request::Request},
    install::TOKEN_GROUP,
};

/// Call it once authentication has ended, however that was.
pub(super) async fn begin(
    auditor: &Arc<Auditor>,
    request: &mut Request,
    resources: &Resources,
    is_route: bool,
    record: &mut Record,
) -> Result<()> {
    let (attributes, verb) = (&request.info.attributes, request.info.verb);
    let secrecy = match resources.find(attributes) {
        _ if attributes.group() == TOKEN_GROUP => Secrecy::Bodies,
        // An update or an apply may create too.
        Some(it) if request.info.is_mutating() && !it.endpoint.create_hooks.is_empty() => {
            Secrecy::Response
        }
        _ => Secrecy::Nothing,
    };
    let arrival = Arrival {
        head: &request.head,
        attributes,
        audit_id: record.audit_id.to_str().unwrap_or_default(),
        address: record.connection.address,
        user: record.impersonator.as_deref().or(record.user.as_deref()),
        impersonated: record.impersonator.as_ref().and(record.user.as_deref()),
        is_long_running: is_route || verb == Some(Verb::Watch),
        secrecy,
    };
    record.trail = auditor.begin(arrival).await?;
    if record
        .trail
        .as_ref()
        .is_some_and(|trail| trail.wants_response())
    {
        request.head.headers.remove(header::ACCEPT_ENCODING);
    }
    Ok(())
}

/// The last event of a response that is streamed is sent when that ends.
pub(super) async fn respond(answer: &mut Answer, record: &mut Record) {
    let Some(mut trail) = record.trail.take() else {
        return;
    };
    let reply = match answer {
        Answer::Reply(reply) => reply,
        Answer::Routed(response) => {
            trail.respond(response.status().as_u16(), false, None);
            return trail.end().await;
        }
    };
    let code = reply.status.as_u16();
    let is_yaml = reply
        .headers
        .get(header::CONTENT_TYPE)
        .is_some_and(|it| it == "application/yaml");
    match &mut reply.content {
        Content::Whole(body) if reply.upgraded.is_none() => {
            trail.respond(
                code,
                is_yaml,
                (code >= 400 || record.is_delete()).then_some(body),
            );
            trail.keep(body);
            trail.end().await;
        }
        Content::Stream(chunks) if trail.wants_response() => {
            trail.respond(code, is_yaml, None);
            let rest = std::mem::replace(chunks, futures::stream::empty().boxed());
            *chunks = rest.inspect_ok(move |chunk| trail.keep(chunk)).boxed();
        }
        _ => {
            trail.respond(code, is_yaml, None);
            record.trail = Some(trail);
        }
    }
}
