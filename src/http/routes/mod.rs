//! The paths that are not resources: health, metrics, discovery and OpenAPI.

pub(super) mod health;
pub(super) mod log_level;
pub(super) mod own_metrics;
pub(super) mod self_review;

use std::sync::Arc;

use axum::{
    Router,
    body::Body,
    extract::{Path, State},
    http::{HeaderMap, StatusCode, Uri, header},
    response::{IntoResponse, Response},
    routing::get,
};

use super::{
    Health, Metrics, OwnMetrics,
    render::reply::{Content, Reply},
    request::{
        accept::{Form, Format},
        info::no_such_path,
        query::Query,
    },
};
use crate::{
    base::error::Error, catalogue::Catalogue, describe::discovery::Document, rest::Syntax,
};

pub(crate) fn router(
    catalogue: Arc<Catalogue>,
    readiness: Health,
    metrics: Arc<Metrics>,
    own: OwnMetrics,
) -> Router {
    let mut router = Router::new().route("/metrics", get(scrape).with_state((metrics, own)));
    for (path, health) in [
        ("/healthz", Health::new("healthz")),
        ("/livez", Health::new("livez")),
        ("/readyz", readiness),
    ] {
        let health = Arc::new(health);
        router = router.route(
            &format!("{path}/{{*check}}"),
            get(one_check).with_state(health.clone()),
        );
        router = router.route(path, get(all_checks).with_state(health));
    }
    router
        .fallback_service(get(document).with_state(catalogue))
        .method_not_allowed_fallback(async || refuse(&Error::method_not_allowed()))
}

async fn all_checks(State(health): State<Arc<Health>>, uri: Uri) -> Response {
    health.report(&Query::new(&uri)).into_response()
}

async fn one_check(State(health): State<Arc<Health>>, Path(name): Path<String>) -> Response {
    health
        .report_one(&name)
        .map_or_else(|| refuse(&no_such_path()), IntoResponse::into_response)
}

async fn scrape(
    State((metrics, own)): State<(Arc<Metrics>, OwnMetrics)>,
    headers: HeaderMap,
) -> Response {
    let Ok(text) = metrics.encode() else {
        return refuse(&Error::internal("the metrics cannot be encoded"));
    };
    if headers
        .get(header::ACCEPT)
        .and_then(|accept| accept.to_str().ok())
        .is_some_and(|accept| accept.contains("openmetrics") && own.is_empty())
    {
        return (
            [(
                header::CONTENT_TYPE,
                "application/openmetrics-text; version=1.0.0; charset=utf-8",
            )],
            text,
        )
            .into_response();
    }
    let mut text = super::metrics::in_older_format(&text);
    own.append_to(&mut text);
    (
        [(
            header::CONTENT_TYPE,
            "text/plain; version=0.0.4; charset=utf-8",
        )],
        text,
    )
        .into_response()
}

async fn document(
    State(catalogue): State<Arc<Catalogue>>,
    uri: Uri,
    headers: HeaderMap,
) -> Response {
    let documents = catalogue.current();
    let path = uri.path().trim_end_matches('/');
    let accept = headers
        .get(header::ACCEPT)
        .and_then(|accept| accept.to_str().ok())
        .unwrap_or_default();
    if let Some(protobuf) = documents.open_api.get_protobuf(path, accept) {
        // In this format a document's bytes are sent as they are.
        return describe(protobuf, Format::JSON, &headers)
            .map_or_else(|error| refuse(&error), respond);
    }
    let offered = |syntax, form| match form {
        Form::Object => syntax == Syntax::Json || !path.starts_with("/openapi"),
        Form::Discovery(_) => syntax == Syntax::Json && matches!(path, "/apis" | "/api"),
        _ => false,
    };
    let reply = Format::negotiate(&headers, &Query::new(&uri), offered).and_then(|format| {
        let aggregated = if let Form::Discovery(version) = format.form {
            Some(version)
        } else {
            None
        };
        let refreshed = documents.discovery.refreshed(path);
        let discovery = refreshed.as_ref().unwrap_or(&documents.discovery);
        let found = discovery
            .get(path, aggregated)
            .or_else(|| documents.open_api.get(path));
        describe(found.ok_or_else(no_such_path)?, format, &headers)
    });
    reply.map_or_else(|error| refuse(&error), respond)
}

fn describe(document: &Document, format: Format, headers: &HeaderMap) -> Result<Reply, Error> {
    if format.syntax == Syntax::Yaml {
        return Reply::document(StatusCode::OK, document.body.clone(), format);
    }
    let mut reply = if headers
        .get(header::IF_NONE_MATCH)
        .is_some_and(|etag| *etag == document.etag)
    {
        Reply::new(
            StatusCode::NOT_MODIFIED,
            document.content_type,
            Content::Whole(bytes::Bytes::new()),
        )
    } else {
        Reply::document(StatusCode::OK, document.body.clone(), format)?
    };
    reply.headers.insert(
        header::CONTENT_TYPE,
        header::HeaderValue::from_static(document.content_type),
    );
    reply.headers.insert(
        header::ETAG,
        document.etag.parse().map_err(Error::internal)?,
    );
    reply.headers.append(header::VARY, header::ACCEPT.into());
    Ok(reply)
}

pub(crate) fn refuse(error: &Error) -> Response {
    respond(Reply::refusal(error, Syntax::Json))
}

pub(crate) fn respond(reply: Reply) -> Response {
    reply.into_response(|content| match content {
        Content::Whole(bytes) => Body::from(bytes),
        Content::Stream(chunks) => Body::from_stream(chunks),
    })
}
