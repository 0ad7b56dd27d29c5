//! `Entry`, which clients see, and `Record`, the CRD that holds it.

use std::fmt;

use aws_lc_rs::digest::{SHA256, digest};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::{
    CustomResource, CustomResourceExt,
    api::{ObjectMeta, TypeMeta},
};
use kube_delegate::{Definition, ServerError, User};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

/// Something that happened.
#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "backing.journal.example.com",
    version = "v1",
    kind = "Record",
    namespaced
)]
pub(crate) struct Content {
    /// What kind of thing happened, such as AppCreate.
    #[schemars(length(min = 1))]
    pub r#type: String,
    #[serde(default)]
    pub severity: Severity,
    /// Who created the entry. The server sets this.
    #[serde(default)]
    pub actor: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resource: Option<Subject>,
    /// What happened, for people.
    #[serde(default)]
    pub description: String,
    /// When it happened, to the microsecond. The default is now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed: Option<MicroTime>,
    /// Anything else.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    #[schemars(schema_with = "any_object")]
    pub details: Map<String, Value>,
}

/// The schema that a map derives would have nested objects pruned.
fn any_object(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Severity {
    #[default]
    Info,
    Error,
}

/// What it happened to.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub(crate) struct Subject {
    kind: String,
    name: String,
}

/// Like a core Event, it has its fields at the top and no `spec`.
#[derive(Deserialize, Serialize)]
pub(crate) struct Entry {
    #[serde(flatten)]
    types: TypeMeta,
    pub metadata: ObjectMeta,
    #[serde(flatten)]
    pub content: Content,
}

impl Entry {
    /// A Record's definition under other names, with the schema of its `spec` as the whole schema.
    pub(crate) fn definition() -> Result<Definition, ServerError> {
        let mut crd = Record::crd();
        crd.metadata.name = Some("entries.journal.example.com".into());
        crd.spec.group = "journal.example.com".into();
        let names = &mut crd.spec.names;
        (names.kind, names.plural, names.singular) = ("Entry".into(), "entries".into(), None);
        for schema in crd
            .spec
            .versions
            .iter_mut()
            .filter_map(|version| version.schema.as_mut())
        {
            schema.open_api_v3_schema = schema
                .open_api_v3_schema
                .take()
                .and_then(|root| root.properties?.remove("spec"));
        }
        Definition::from_crd(&crd)
    }

    pub(crate) fn from_record(record: Record) -> Self {
        Self {
            types: TypeMeta::default(),
            metadata: record.metadata,
            content: record.spec,
        }
    }

    pub(crate) fn into_record(self) -> Record {
        let ObjectMeta {
            labels,
            annotations,
            ..
        } = self.metadata;
        Record {
            metadata: ObjectMeta {
                labels,
                annotations,
                ..Default::default()
            },
            spec: self.content,
        }
    }

    /// Sets what the server decides. The name comes from the content, so that a replay is refused.
    pub(crate) fn stamped(mut self, caller: &User) -> Self {
        let content = &mut self.content;
        content.actor.clone_from(&caller.name);
        content
            .observed
            .get_or_insert_with(|| MicroTime(Timestamp::now()));
        let identity = json!([
            content.r#type,
            content.severity,
            content.resource,
            content.description,
            content.observed
        ]);
        let hash = digest(&SHA256, identity.to_string().as_bytes());
        self.metadata.name = Some(
            hash.as_ref()[..16]
                .iter()
                .map(|byte| format!("{byte:02x}"))
                .collect(),
        );
        self
    }
}

impl Content {
    /// A Record that was written directly may have no time, and then counts as the oldest.
    pub(crate) fn observed_at(&self) -> Timestamp {
        self.observed
            .as_ref()
            .map_or(Timestamp::UNIX_EPOCH, |time| time.0)
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind, self.name)
    }
}
