//! Deleting the objects that a selector with a bound on age finds.

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;

use super::{Call, fields};
use crate::{
    api::{
        store::{ListOptions, Verb},
        table::Table,
    },
    base::{
        counters::{EXPIRED_OBJECTS, EXPIRY_FAILURES},
        error::{Error, Result},
    },
    semantics::{jsonpath::JsonPath, selector::FieldSelector},
};

const PAGE: usize = 500;
/// Enough to share commits, and few enough for a webhook.
const AT_ONCE: usize = 8;

impl Call<'_> {
    /// The list that `kubectl get --field-selector` would make. It fails unless `selector` is fit for expiry.
    pub(crate) fn expiry_options(
        self,
        selector: &FieldSelector,
        table: &Table,
    ) -> Result<ListOptions> {
        if ![Verb::List, Verb::Delete]
            .iter()
            .all(|verb| self.endpoint.verbs.contains(*verb))
        {
            return Err(Error::bad_request(
                "its objects cannot be listed and deleted",
            ));
        }
        self.check_enums(selector)?;
        let mut fields = selector.clone();
        let query = self
            .take_query(&mut fields, table, None)?
            .filter(|query| query.requires_age());
        let query = query.ok_or_else(|| {
            Error::bad_request("the selector needs a bound on age, such as Age>=30d")
        })?;
        if !query.has_only_filters {
            return Err(Error::bad_request(
                "the selector takes only filters, and not @sort, @top, @skip, @count or @columns",
            ));
        }
        Ok(ListOptions {
            query: Some(query.into()),
            ..ListOptions::default().with_field_selector(fields)
        })
    }

    /// `phase!=Runing` would match what it was meant to spare.
    fn check_enums(self, selector: &FieldSelector) -> Result<()> {
        for (fields, allowed) in self.version.schema.enums() {
            let path = JsonPath::of_fields(fields.iter().copied());
            let names_it = |key: &str| {
                let mut columns = self.version.columns.iter();
                key == fields.join(".")
                    || columns
                        .any(|it| it.path == path && it.heading.name.eq_ignore_ascii_case(key))
            };
            let allowed = Vec::from_iter(
                allowed
                    .iter()
                    .map(|it| it.as_str().map_or(it.to_string(), String::from)),
            );
            for term in selector
                .requirements()
                .iter()
                .filter(|it| names_it(it.field().trim()))
            {
                if !term.value().is_empty() && !allowed.iter().any(|it| it == term.value()) {
                    let (key, value, allowed) = (term.field(), term.value(), allowed.join(", "));
                    return Err(Error::bad_request(format!(
                        "{key} cannot be {value:?}; it is one of: {allowed}"
                    )));
                }
            }
        }
        Ok(())
    }

    /// Deletes what `options` find, for as long as it `may_go_on`. One object that cannot be deleted holds up no other.
    pub(crate) async fn expire(
        self,
        options: ListOptions,
        may_go_on: impl Fn() -> bool,
    ) -> Result<()> {
        let mut options = options.with_page(PAGE, None);
        loop {
            let mut page = self.list(&options).await?;
            let metadata =
                (&mut page).and_then(|it| std::future::ready(super::commit::only_metadata(&it)));
            let found: Vec<Value> = metadata.try_collect().await?;
            let due = found
                .into_iter()
                .filter(|object| !fields::is_deleting(object));
            let deletes = stream::iter(due.take_while(|_| may_go_on()));
            deletes
                .for_each_concurrent(AT_ONCE, |object| self.delete_expired(object))
                .await;
            let token = page.meta().continue_token.clone();
            if token.is_none() || token == options.continue_token || !may_go_on() {
                return Ok(());
            }
            options.continue_token = token;
        }
    }

    async fn delete_expired(self, object: Value) {
        let [namespace, name, uid, version] =
            ["namespace", "name", "uid", "resourceVersion"].map(|it| fields::meta(&object, it));
        let mut ctx = self.ctx.clone().in_namespace(namespace);
        (ctx.attributes.verb, ctx.attributes.name) = ("delete".into(), name.into());
        // If it has changed since the list, it may no longer match.
        ctx.options.precondition_uid = Some(uid.into());
        ctx.options.precondition_resource_version = Some(version.into());
        let resource = self.endpoint.definition.name();
        match Box::pin(Call { ctx: &ctx, ..self }.delete(name)).await {
            Ok(_) => {
                EXPIRED_OBJECTS.add([&resource]);
                tracing::info!(
                    resource,
                    namespace,
                    name,
                    uid,
                    "deleted an object that has expired"
                );
            }
            // Another replica, or a client, has been quicker.
            Err(error) if matches!(error.code(), 404 | 409) => {}
            Err(error) => {
                EXPIRY_FAILURES.add([&resource]);
                tracing::warn!(resource, namespace, name, %error, "cannot delete an object that has expired");
            }
        }
    }
}
