//! A request that a [`Lookup`](crate::Lookup) answers.

use http::StatusCode;

use super::{
    render::reply::Reply,
    request::accept::{Form, Format},
    verbs::Exchange,
};
use crate::{
    api::{lookup::LookupOptions, store::Verb},
    base::{
        error::{Error, Result, Subject},
        object::quote,
    },
    rest::LookupHandler,
};

impl Exchange<'_> {
    pub(super) async fn look_up(self, answer: &LookupHandler, verb: Option<Verb>) -> Result<Reply> {
        let request = self.ctx.request();
        let definition = &self.resource.endpoint.definition;
        let subject = Subject {
            resource: request.resource(),
            ..definition.subject(request.name())
        };
        if !matches!(verb, Some(Verb::Get | Verb::List)) {
            return Err(Error::unsupported_verb(request.verb()).about(subject));
        }
        let format = Format::negotiate(&self.head.headers, self.query, |_, form| {
            form == Form::Object
        })?;
        let mut ctx = self.ctx.clone();
        if verb == Some(Verb::List) && !request.name().is_empty() {
            // It was authorized for the one name in its field selector, which nothing here enforces.
            ctx.attributes.name.clear();
            ctx.require(ctx.request()).await?;
        }
        let arguments = LookupOptions::parse(self.head.uri.query().unwrap_or_default())?;
        let items = answer(ctx, arguments)
            .await
            .map_err(|error| error.about(subject))?;

        let kind = quote(&definition.list_kind);
        let api_version = quote(&self.resource.version.api_version);
        let list = format!(
            r#"{{"kind":{kind},"apiVersion":{api_version},"metadata":{{}},"items":{items}}}"#
        );
        Reply::document(StatusCode::OK, list.into(), format)
    }
}
