//! A write, as webhooks and policies are shown it.

use std::borrow::Cow;

use serde_json::{Value, json};

use super::namespaces::Namespaces;
use crate::{
    api::{
        admission::{Operation, Review},
        auth::Attributes,
    },
    base::error::{Error, Result, Subject},
};

#[derive(Clone, Copy)]
pub(super) struct Request<'a> {
    pub review: Review<'a>,
    pub object: Option<&'a Value>,
    pub namespaces: &'a Namespaces,
}

/// A request in the version that a webhook or a policy asked for. What is absent is null.
pub(super) struct Versioned<'a> {
    /// An AdmissionRequest, without its uid and objects.
    pub request: Value,
    pub object: Cow<'a, Value>,
    pub old: Cow<'a, Value>,
}

impl<'a> Request<'a> {
    pub(super) fn new(
        mut review: Review<'a>,
        object: Option<&'a Value>,
        namespaces: &'a Namespaces,
    ) -> Self {
        // Kubernetes reviews each object of a collection, but names none.
        if review.ctx.request().verb() == "deletecollection" {
            review.name = "";
        }
        Self {
            review,
            object,
            namespaces,
        }
    }

    /// The same request, with the object as admission has left it so far.
    pub(super) fn with_mutated(self, mutated: &'a Option<Value>) -> Self {
        Self {
            object: mutated.as_ref().or(self.object),
            ..self
        }
    }

    pub(super) fn attributes(self) -> &'a Attributes {
        self.review.ctx.request()
    }

    pub(super) fn namespace(self) -> Option<&'a str> {
        self.review.ctx.namespace()
    }

    pub(super) async fn in_version(self, version: &str) -> Result<Versioned<'a>> {
        let object = self.convert(self.object, version).await?;
        let old = self.convert(self.review.old, version).await?;
        Ok(Versioned {
            request: self.describe(version),
            object,
            old,
        })
    }

    async fn convert(self, object: Option<&'a Value>, version: &str) -> Result<Cow<'a, Value>> {
        match object {
            None => Ok(Cow::Owned(Value::Null)),
            Some(object) if version == self.attributes().version() => Ok(Cow::Borrowed(object)),
            Some(object) => self
                .review
                .versions
                .convert(object, version)
                .await
                .map(Cow::Owned),
        }
    }

    /// Takes an object that was mutated in `version` back to the version of the request.
    pub(super) async fn in_own_version(self, object: Value, version: &str) -> Result<Value> {
        let asked = self.attributes().version();
        if version == asked {
            Ok(object)
        } else {
            self.review.versions.convert(&object, asked).await
        }
    }

    /// What follows each patch of a webhook or a policy. An error says what the patch did wrong.
    pub(super) fn accept_mutation(
        self,
        before: &Value,
        after: &mut Value,
    ) -> Result<(), &'static str> {
        if ["apiVersion", "kind"]
            .iter()
            .any(|key| after[key] != before[key])
        {
            return Err("changed the apiVersion or the kind of the object");
        }
        if let Some(schema) = self.review.versions.schema(after) {
            schema.apply_defaults(after);
        }
        Ok(())
    }

    fn describe(self, version: &str) -> Value {
        let (
            Review {
                ctx,
                operation,
                name,
                api_version,
                kind,
                ..
            },
            asked,
        ) = (self.review, self.attributes());
        let (kind_group, kind_version) = api_version.split_once('/').unwrap_or(("", api_version));
        let resource = |version| json!({"group": asked.group(), "version": version, "resource": asked.resource()});
        // A Scale is the same in every version of its resource.
        let kind = |version| {
            let version = if kind_group == asked.group() {
                version
            } else {
                kind_version
            };
            json!({"group": kind_group, "version": version, "kind": kind})
        };
        let options = (operation != Operation::Connect).then(|| {
            let mut options = ctx.options.given.clone();
            options.insert("apiVersion".into(), "meta.k8s.io/v1".into());
            options.insert("kind".into(), format!("{operation:?}Options").into());
            options
        });
        let mut request = json!({
            "kind": kind(version), "resource": resource(version),
            "requestKind": kind(asked.version()), "requestResource": resource(asked.version()),
            "operation": operation.as_str(), "userInfo": ctx.user(), "dryRun": ctx.is_dry_run(), "options": options,
        });
        let subresource = asked.subresource();
        let optional = [
            ("name", name),
            ("namespace", asked.namespace()),
            ("subResource", subresource),
            ("requestSubResource", subresource),
        ];
        for (key, value) in optional.into_iter().filter(|(_, value)| !value.is_empty()) {
            request[key] = value.into();
        }
        request
    }

    /// A 403 that names the object as well as it can.
    pub(super) fn forbidden(self, why: impl Into<String>) -> Error {
        let prefix = self
            .object
            .and_then(|object| object["metadata"]["generateName"].as_str());
        let name = [self.review.name, prefix.unwrap_or_default()]
            .into_iter()
            .find(|name| !name.is_empty());
        Error::forbidden(why).about(self.subject(name.unwrap_or("Unknown")))
    }

    pub(super) fn subject(self, name: &'a str) -> Subject<'a> {
        let asked = self.attributes();
        Subject {
            group: asked.group(),
            resource: asked.resource(),
            kind: self.review.kind,
            name,
        }
    }
}
