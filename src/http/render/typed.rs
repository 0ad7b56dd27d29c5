//! The reply of a route that has declared its type. It is sent as an object is.

use bytes::Bytes;
use http::header;
use serde::{Deserialize, de::IgnoredAny};

use super::reply::{Content, Reply};
use crate::{
    api::route::Route,
    base::{error::Result, object::quote},
    http::request::{
        Request,
        accept::{Form, Format},
    },
};

pub(crate) struct TypedReply {
    format: Format,
    /// The apiVersion and kind, if the route is in a group and its type can be a kind.
    type_meta: Option<(String, String)>,
}

impl TypedReply {
    /// `None` if the route declares no type. It comes before the handler, so that a 406 has no side effects.
    pub(crate) fn negotiate(route: &Route, request: &Request) -> Result<Option<Self>> {
        if route.reply.is_none() {
            return Ok(None);
        }
        let is_plain = |_, form| form == Form::Object;
        let asked = &request.info.attributes;
        let api_version = format!("{}/{}", asked.group(), asked.version());
        let kind = route.reply_kind().filter(|_| asked.path().is_none());
        Ok(Some(Self {
            format: Format::negotiate(&request.head.headers, &request.query, is_plain)?,
            type_meta: kind.map(|kind| (api_version, kind.into())),
        }))
    }

    /// Anything but whole JSON is left as the handler made it.
    pub(crate) fn render(self, mut reply: Reply) -> Result<Reply> {
        let content_type = reply.headers.get(header::CONTENT_TYPE);
        let is_json = content_type.is_some_and(|it| it == "application/json")
            && !reply.headers.contains_key(header::CONTENT_ENCODING);
        let json = match &reply.content {
            Content::Whole(json) if is_json && reply.status.is_success() => json.clone(),
            _ => return Ok(reply),
        };
        let document = Reply::document(reply.status, self.with_type_meta(json), self.format)?;
        reply.headers.extend(document.headers);
        reply.content = document.content;
        Ok(reply)
    }

    fn with_type_meta(&self, json: Bytes) -> Bytes {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct TypeMeta {
            api_version: Option<IgnoredAny>,
            kind: Option<IgnoredAny>,
        }
        let is_bare = serde_json::from_slice::<TypeMeta>(&json)
            .is_ok_and(|given| given.api_version.is_none() && given.kind.is_none());
        let fields = json.strip_prefix(b"{").filter(|_| is_bare);
        let Some(((api_version, kind), fields)) = self.type_meta.as_ref().zip(fields) else {
            return json;
        };
        let (api_version, kind) = (quote(api_version), quote(kind));
        let comma = if fields.trim_ascii() == b"}" { "" } else { "," };
        let start = format!(r#"{{"apiVersion":{api_version},"kind":{kind}{comma}"#);
        [start.as_bytes(), fields].concat().into()
    }
}
