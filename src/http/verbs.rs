//! From an authorized request for a resource to its verb, and from the result to a reply.

use std::sync::Arc;

use bytes::Bytes;
use futures::StreamExt;
use http::{StatusCode, request::Parts};
use hyper::body::Incoming;
use serde_json::json;

use super::{
    Handler,
    render::{
        list,
        object::Renderer,
        reply::{Content, Reply},
        watch::WatchStream,
    },
    request::{
        accept::{Form, Format, Include},
        body,
        info::no_such_path,
        options,
        query::Query,
    },
};
use crate::{
    api::{
        context::Context,
        query,
        route::{self, response::Payload},
        store::{ListOptions, Verb},
        table::Table,
    },
    base::{
        error::{Error, Result},
        object::Encoded,
        unsent::Charge,
    },
    catalogue::ServedResource,
    rest::{Body, Call, HISTORY, Outcome, Page, Part, Shown, Syntax, UpdateKind},
};

/// An object that is smaller is sent whatever else its user has unsent.
const SMALL_REPLY_BYTES: usize = 16 << 10;

/// One request on its way to a resource.
pub(crate) struct Exchange<'a> {
    pub handler: &'a Handler,
    pub resource: &'a ServedResource,
    pub head: &'a Parts,
    pub query: &'a Query,
    pub ctx: &'a mut Context,
    /// What the field selector has beyond Kubernetes' own terms, once that has been taken out of `ctx`.
    pub terms: Option<Arc<query::Query>>,
}

impl Exchange<'_> {
    pub(crate) async fn serve(mut self, verb: Option<Verb>, body: Incoming) -> Result<Reply> {
        if let Some(lookup) = &self.resource.endpoint.lookup {
            return Box::pin(self.look_up(lookup, verb)).await;
        }
        let verb = self.check_route(verb)?;
        let many = matches!(verb, Verb::List | Verb::DeleteCollection);
        let mut format =
            Format::negotiate(&self.head.headers, self.query, |syntax, form| match form {
                _ if syntax == Syntax::Yaml && verb == Verb::Watch => false,
                Form::Object => true,
                _ if self
                    .resource
                    .endpoint
                    .action(self.ctx.request().subresource())
                    .is_some() =>
                {
                    false
                }
                Form::Table(..) => true,
                Form::Metadata(_) => !many && !self.is_history(),
                Form::MetadataList(_) => many,
                Form::Discovery(_) => false,
            })?;
        if self.is_history() {
            return Box::pin(self.history(verb, format, body)).await;
        }
        if self.resource.endpoint.serves_deleted() {
            self.ctx.namespace_uid = Box::pin(self.call().confinement()).await?;
        }
        if many || verb == Verb::Watch {
            self.take_query(verb, &mut format)?;
        }
        self.ctx.wants_only_metadata =
            matches!(format.form, Form::Metadata(_) | Form::MetadataList(_));
        // Only for an administrator's `resume` and `release`.
        self.ctx.ignores_hold = self.query.flag("ignoreHold") == Some(true)
            && Box::pin(self.ctx.may_see_everything()).await?;
        // Boxed, so that a get does not pay for moving the other verbs' large futures about.
        match verb {
            Verb::Get => self.get(format).await,
            Verb::List => Box::pin(self.list(format)).await,
            Verb::Watch => Box::pin(self.watch(format)).await,
            Verb::Create => Box::pin(self.create(format, body)).await,
            Verb::Update | Verb::Patch => Box::pin(self.update(verb, format, body)).await,
            Verb::Delete | Verb::DeleteCollection => {
                Box::pin(self.delete(verb, format, body)).await
            }
        }
    }

    /// 404 for a path that does not exist, and 405 for a verb that it does not have.
    fn check_route(&self, verb: Option<Verb>) -> Result<Verb> {
        let (request, endpoint) = (self.ctx.request(), &self.resource.endpoint);
        let across_namespaces = matches!(verb, Some(Verb::List | Verb::Watch));
        if endpoint.definition.namespaced != self.ctx.namespace().is_some()
            && !(endpoint.definition.namespaced && across_namespaces)
        {
            return Err(no_such_path());
        }
        let named = !request.name().is_empty();
        if !named
            && verb.is_some_and(|verb| {
                matches!(verb, Verb::Update | Verb::Patch) && endpoint.verbs.contains(verb)
            })
        {
            return Err(Error::bad_request("name must be provided"));
        }
        let served = |verb: &Verb| match (request.subresource(), verb) {
            ("", Verb::Create) => !named && endpoint.verbs.contains(*verb),
            ("" | "status" | "scale", Verb::Get | Verb::Update | Verb::Patch) => {
                endpoint.verbs.contains(*verb)
            }
            ("", _) => endpoint.verbs.contains(*verb),
            ("status" | "scale", _) => false,
            (_, Verb::Get | Verb::Delete) if self.is_history() => true,
            (_, _) => *verb == Verb::Create && !self.is_history(),
        };
        verb.filter(served).ok_or_else(|| {
            Error::unsupported_verb(request.verb()).about(endpoint.definition.subject(""))
        })
    }

    fn take_query(&mut self, verb: Verb, format: &mut Format) -> Result<()> {
        let mut fields = self.ctx.request().field_selector().clone();
        let (table, token) = (&self.resource.table, self.query.text("continue"));
        let Some(mut terms) = self.call().take_query(&mut fields, table, token)? else {
            return Ok(());
        };
        if verb == Verb::DeleteCollection && !terms.has_only_filters {
            return Err(Error::bad_request(
                "deleting a collection takes only filters, and not @sort, @top, @skip, @count or @columns",
            ));
        }
        if terms.counted.is_some() {
            // The Table is made whole, and sent as it is.
            format.form = Form::Object;
        } else if terms.has_columns() && !matches!(format.form, Form::Table(..)) {
            format.form = Form::Table("meta.k8s.io/v1", Include::of(self.query)?);
        }
        let is_window = verb == Verb::Watch && terms.has_window() && terms.has_columns();
        if is_window && !matches!(format.form, Form::Table(_, Include::Object)) {
            terms.keep_only_cells();
        }
        (self.ctx.attributes.field_selector, self.terms) = (fields, Some(terms.into()));
        Ok(())
    }

    fn counts(&self) -> Option<&Arc<query::Query>> {
        self.terms.as_ref().filter(|terms| terms.counted.is_some())
    }

    fn call(&self) -> Call<'_> {
        self.handler.call(self.resource, self.ctx)
    }

    async fn read_body(&self, body: Incoming) -> Result<Bytes> {
        body::read(body, &self.handler.limits, &self.ctx.user().name).await
    }

    async fn get(self, format: Format) -> Result<Reply> {
        // A client that asks for this expects the server's own fields to be left out.
        if self.query.flag("export") == Some(true) {
            return Err(Error::bad_request(
                "the export parameter is no longer supported",
            ));
        }
        let (call, name) = (self.call(), self.ctx.request().name());
        let (replies, user) = (&self.handler.limits.memory.replies, &self.ctx.user().name);
        let object = loop {
            let object = call.get(name, self.query.text("resourceVersion")).await?;
            let is_small = object.json().len() < SMALL_REPLY_BYTES;
            if is_small || replies.has_room(user) {
                break object;
            }
            drop(object);
            Box::pin(replies.until_room(user)).await;
        };
        // Other gets must not find room while this one is being rendered.
        let _charge = (object.json().len() >= SMALL_REPLY_BYTES)
            .then(|| replies.charge(user, object.json().len()));
        let object = if self.is_scale() {
            call.scale_of(&object)?
        } else {
            object
        };
        self.object(StatusCode::OK, object, format)
    }

    async fn list(self, format: Format) -> Result<Reply> {
        let options = self.list_options(format)?;
        if let Some(counts) = self.counts() {
            let table = Box::pin(self.call().count(counts, &options)).await?;
            return Reply::document(StatusCode::OK, Bytes::from_owner(table), format);
        }
        self.page(self.call().list(&options).await?, format).await
    }

    fn list_options(&self, format: Format) -> Result<ListOptions> {
        let mut options = options::list(self.query, self.ctx.request())?;
        options.query = self.terms.clone();
        let shown = match format.form {
            _ if self.terms.is_some() => Shown::Everything,
            Form::MetadataList(_) => Shown::Metadata,
            Form::Table(_, Include::None | Include::Metadata)
                if !self.resource.table.has_computed() =>
            {
                Shown::Columns
            }
            _ => Shown::Everything,
        };
        self.call().allow_shortcuts(&mut options, shown);
        Ok(options)
    }

    fn nothing_unsent(&self) -> Charge {
        self.handler
            .limits
            .memory
            .replies
            .charge(&self.ctx.user().name, 0)
    }

    async fn watch(self, format: Format) -> Result<Reply> {
        let (mut options, start) = options::watch(self.query, self.ctx.request())?;
        options.query = self.terms.clone();
        let timeout = self.handler.limits.watch_timeout(self.query)?;
        let watcher = self.call().watch(options, start).await?;
        let kind = (
            &*self.resource.version.api_version,
            &*self.resource.endpoint.definition.kind,
        );
        let bookmarks =
            self.query.flag("allowWatchBookmarks") == Some(true) && self.counts().is_none();
        let retired = self.resource.retired.clone();
        let events = WatchStream::new(
            watcher,
            self.renderer(format),
            kind,
            bookmarks,
            timeout,
            retired,
            self.nothing_unsent(),
        );
        Ok(Reply::new(
            StatusCode::OK,
            "application/json",
            Content::Stream(events.boxed()),
        ))
    }

    async fn create(self, format: Format, body: Incoming) -> Result<Reply> {
        let body = Body {
            syntax: body::syntax(&self.head.headers)?,
            bytes: self.read_body(body).await?,
        };
        self.ctx.options = options::write(self.query, &self.head.headers, None)?;
        let call = self.call();
        let Some(action) = call.endpoint.action(self.ctx.request().subresource()) else {
            return self.outcome(call.create(&body, Part::Main).await?, format);
        };
        let request = route::Request::new(self.head, "", route::Body::absent());
        match Box::pin(call.run_action(action, request, &body))
            .await?
            .payload?
        {
            Payload::Whole(json) => Reply::document(StatusCode::CREATED, json, format),
            _ => Err(Error::internal("an action answered with a stream")),
        }
    }

    async fn update(self, verb: Verb, format: Format, body: Incoming) -> Result<Reply> {
        let headers = &self.head.headers;
        let (kind, syntax) = if verb == Verb::Patch {
            body::patch_type(headers)?
        } else {
            (UpdateKind::Replace, body::syntax(headers)?)
        };
        let body = Body {
            syntax,
            bytes: self.read_body(body).await?,
        };
        if let Some(notes) = self.ctx.audit.as_ref().filter(|_| verb == Verb::Patch) {
            notes.json(&body.bytes);
        }
        self.ctx.options = options::write(self.query, headers, Some(kind))?;
        let (call, request) = (self.call(), self.ctx.request());
        let outcome = match request.subresource() {
            "scale" => call.update_scale(request.name(), kind, &body).await?,
            "status" => {
                call.update(request.name(), Part::Status, kind, &body)
                    .await?
            }
            _ => call.update(request.name(), Part::Main, kind, &body).await?,
        };
        self.outcome(outcome, format)
    }

    async fn history(mut self, verb: Verb, format: Format, body: Incoming) -> Result<Reply> {
        if ["labelSelector", "fieldSelector"]
            .iter()
            .any(|it| self.query.text(it).is_some())
        {
            return Err(Error::bad_request("a history takes no selectors"));
        }
        if verb == Verb::Delete {
            self.read_delete_options(body).await?;
            self.call().erase_history(self.ctx.request().name()).await?;
            return self.deleted(None, format);
        }
        let options = options::list(self.query, self.ctx.request())?;
        let page = self
            .call()
            .history(
                self.ctx.request().name(),
                options.limit(),
                options.continue_token(),
            )
            .await?;
        self.page(page, format).await
    }

    async fn read_delete_options(&mut self, body: Incoming) -> Result<()> {
        let bytes = self.read_body(body).await?;
        let syntax = if bytes.is_empty() {
            Syntax::Json
        } else {
            body::syntax(&self.head.headers)?
        };
        let has_body = !bytes.is_empty();
        self.ctx.options = options::delete(self.query, &Body { syntax, bytes })?;
        if let Some(notes) = self.ctx.audit.as_ref().filter(|_| has_body) {
            let mut options = serde_json::Value::from(self.ctx.options.given.clone());
            (options["kind"], options["apiVersion"]) =
                ("DeleteOptions".into(), "meta.k8s.io/__internal".into());
            notes.body(&options);
        }
        Ok(())
    }

    async fn delete(mut self, verb: Verb, format: Format, body: Incoming) -> Result<Reply> {
        self.read_delete_options(body).await?;
        let (call, request) = (self.call(), self.ctx.request());
        if verb == Verb::DeleteCollection {
            let deleted = call.delete_collection(self.list_options(format)?).await?;
            return self.page(deleted, format).await;
        }
        match call.delete(request.name()).await? {
            // Only the oldest way of asking for a cascade is answered with 202.
            Outcome::Kept(object)
                if self.ctx.options.given.get("orphanDependents") == Some(&false.into()) =>
            {
                self.object(StatusCode::ACCEPTED, object, format)
            }
            outcome => self.outcome(outcome, format),
        }
    }

    fn outcome(&self, outcome: Outcome, format: Format) -> Result<Reply> {
        match outcome {
            Outcome::Created(object) => self.object(StatusCode::CREATED, object, format),
            Outcome::Kept(object) => self.object(StatusCode::OK, object, format),
            Outcome::Deleted(object) => self.deleted(object.uid(), format),
        }
    }

    fn deleted(&self, uid: Option<&str>, format: Format) -> Result<Reply> {
        let request = self.ctx.request();
        let mut details =
            json!({ "name": request.name(), "group": request.group(), "kind": request.resource() });
        if let Some(uid) = uid {
            details["uid"] = uid.into();
        }
        let status = json!({ "kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Success", "details": details });
        Reply::value(StatusCode::OK, &status, format)
    }

    fn object(&self, status: StatusCode, object: Encoded, format: Format) -> Result<Reply> {
        if !self.resource.endpoint.definition.has_metadata && format.form == Form::Object {
            let mut fields: serde_json::Map<_, _> = object.decode()?;
            fields.remove("metadata");
            return Reply::value(status, &fields.into(), format);
        }
        Reply::document(status, self.renderer(format).document(object)?, format)
    }

    async fn page(&self, page: Page, format: Format) -> Result<Reply> {
        let ServedResource {
            endpoint, version, ..
        } = self.resource;
        let history_kind = self
            .is_history()
            .then(|| endpoint.definition.history_kind());
        list::reply(
            page,
            &version.api_version,
            history_kind
                .as_ref()
                .unwrap_or(&endpoint.definition.list_kind),
            self.renderer(format),
            format,
            self.nothing_unsent(),
        )
        .await
    }

    fn renderer(&self, format: Format) -> Renderer {
        let table = if self.is_scale() {
            crate::rest::scale_table()
        } else if self.is_history() {
            crate::rest::history_table()
        } else if let Some(terms) = self.terms.clone().filter(|terms| terms.has_columns()) {
            Table::of_cells(
                terms.headings(),
                Arc::new(move |object| terms.cells_of(object)),
            )
            .into()
        } else {
            self.resource.table.clone()
        };
        Renderer {
            form: format.form,
            table,
        }
    }

    fn is_history(&self) -> bool {
        self.ctx.request().subresource() == HISTORY && self.resource.endpoint.has_history()
    }

    fn is_scale(&self) -> bool {
        self.ctx.request().subresource() == "scale"
    }
}
