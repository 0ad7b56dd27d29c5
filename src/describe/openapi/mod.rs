//! OpenAPI documents, for `kubectl explain`, kubectl's validation and generated clients.
//!
//! The aggregator proxies each v3 document, but merges our v2 document into the cluster's. One
//! bad schema there breaks that document for every client, so v2 holds only what is known to be safe.

mod kinds;
mod meta;
mod paths;
mod protobuf;
mod routes;
mod schema;
#[cfg(test)]
mod tests;
mod v2;
mod v3;

use std::{collections::BTreeMap, sync::OnceLock};

pub(crate) use schema::schema_of;
use serde_json::{Map, Value, json};

use crate::describe::discovery::{self, Document, GroupVersion, Resource};

/// `/openapi/v2`, `/openapi/v3` and `/openapi/v3/apis/GROUP/VERSION`, each built when it is first asked for.
pub(crate) struct OpenApi {
    resources: Vec<Resource>,
    v2: OnceLock<Document>,
    v2_protobuf: OnceLock<Document>,
    v3: OnceLock<BTreeMap<String, Document>>,
}

impl OpenApi {
    pub(crate) fn new(resources: &[Resource]) -> Self {
        Self {
            resources: resources.to_vec(),
            v2: OnceLock::new(),
            v2_protobuf: OnceLock::new(),
            v3: OnceLock::new(),
        }
    }

    pub(crate) fn get(&self, path: &str) -> Option<&Document> {
        let path = path.strip_suffix('/').unwrap_or(path);
        if path == "/openapi/v2" {
            Some(self.v2.get_or_init(|| Document::json(&self.build_v2())))
        } else if path.starts_with("/openapi/v3") {
            self.v3.get_or_init(|| self.build_v3()).get(path)
        } else {
            None
        }
    }

    /// The document at `path` as protobuf, if it has that form and `accept` asks for it first.
    pub(crate) fn get_protobuf(&self, path: &str, accept: &str) -> Option<&Document> {
        let build =
            || Document::from_bytes(protobuf::MEDIA_TYPE, protobuf::document(&self.build_v2()));
        (path == "/openapi/v2" && protobuf::is_preferred(accept))
            .then(|| self.v2_protobuf.get_or_init(build))
    }

    fn build_v2(&self) -> Value {
        let versions = discovery::groups(&self.resources).into_values().flatten();
        v2::document(
            &versions
                .flat_map(|version| version.resources)
                .collect::<Vec<_>>(),
        )
    }

    fn build_v3(&self) -> BTreeMap<String, Document> {
        let (mut documents, mut index) = (BTreeMap::new(), Map::new());
        for (group, versions) in discovery::groups(&self.resources) {
            for GroupVersion { version, resources } in versions {
                let (name, document) = (
                    format!("apis/{group}/{version}"),
                    Document::json(&v3::document(&resources)),
                );
                let path = format!("/openapi/v3/{name}");
                let url = format!("{path}?hash={}", document.etag.trim_matches('"'));
                index.insert(name, json!({"serverRelativeURL": url}));
                documents.insert(path, document);
            }
        }
        documents.insert(
            "/openapi/v3".into(),
            Document::json(&json!({"paths": index})),
        );
        documents
    }
}

fn info() -> Value {
    json!({"title": "Kubernetes", "version": discovery::git_version()})
}
