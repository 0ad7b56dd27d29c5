//! What clients ask before their first request: groups, versions, resources and verbs.

mod document;
mod lookups;
mod resource;
mod routes;
#[cfg(test)]
mod tests;

use std::collections::HashMap;

use aws_lc_rs::digest::{SHA256, digest};
use base64::{Engine, prelude::BASE64_STANDARD};
pub(crate) use document::Document;
pub(crate) use resource::{GroupVersion, Resource, Served, Subresource, groups};
use serde_json::{Value, json};

use crate::{
    api::{
        definition::Definition,
        store::{Verb, Verbs},
    },
    base::error::ServerError,
};

/// The release of Kubernetes 1.x that this server behaves like. kubectl compares it with its own.
const KUBERNETES_MINOR: &str = "34";

/// The versions of aggregated discovery, and their content types.
const AGGREGATED: [(&str, &str); 2] = [
    (
        "v2",
        "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList",
    ),
    (
        "v2beta1",
        "application/json;g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList",
    ),
];

/// `/version`, `/api`, `/api/v1`, `/apis`, `/apis/GROUP` and `/apis/GROUP/VERSION`.
pub(crate) struct Discovery {
    legacy: HashMap<String, Document>,
    /// By path and version.
    aggregated: Vec<(&'static str, &'static str, Document)>,
    /// Kept only if one of them is a Lookup, whose entries change.
    resources: Option<Vec<Resource>>,
}

impl Discovery {
    /// Refuses two resources of a group that share a name or a kind.
    pub(crate) fn new(resources: &[Resource]) -> Result<Self, ServerError> {
        resource::check(resources)?;
        let (mut legacy, mut listed, mut items) = (HashMap::new(), Vec::new(), Vec::new());
        let mut add = |path: String, value: Value| legacy.insert(path, Document::json(&value));
        for (group, versions) in groups(resources) {
            let named: Vec<_> = versions
                .iter()
                .map(|GroupVersion { version, .. }| json!({"groupVersion": format!("{group}/{version}"), "version": version}))
                .collect();
            let summary = json!({"name": group, "versions": named, "preferredVersion": named[0]});
            add(format!("/apis/{group}"), typed("APIGroup", summary.clone()));
            listed.push(summary);
            for GroupVersion { version, resources } in &versions {
                let resources: Vec<_> = resources
                    .iter()
                    .copied()
                    .flat_map(legacy_resources)
                    .collect();
                let list =
                    json!({"groupVersion": format!("{group}/{version}"), "resources": resources});
                add(
                    format!("/apis/{group}/{version}"),
                    typed("APIResourceList", list),
                );
            }
            let versions: Vec<_> = versions.iter().map(aggregated_version).collect();
            items.push(json!({"metadata": {"name": group}, "versions": versions}));
        }
        add(
            "/apis".into(),
            typed("APIGroupList", json!({"groups": listed})),
        );
        // The core group has no resources. kubectl reads a `List` only if its version, `v1`, is listed.
        add(
            "/api".into(),
            json!({"kind": "APIVersions", "versions": ["v1"], "serverAddressByClientCIDRs": []}),
        );
        add(
            "/api/v1".into(),
            typed(
                "APIResourceList",
                json!({"groupVersion": "v1", "resources": []}),
            ),
        );
        add("/version".into(), version());

        let mut aggregated = Vec::new();
        let core = json!({"metadata": {}, "versions": [{"version": "v1", "resources": [], "freshness": "Current"}]});
        for (path, items) in [("/api", vec![core]), ("/apis", items)] {
            for (version, content_type) in AGGREGATED {
                let api_version = format!("apidiscovery.k8s.io/{version}");
                let list = json!({"kind": "APIGroupDiscoveryList", "apiVersion": api_version, "metadata": {}, "items": items});
                aggregated.push((path, version, Document::new(content_type, &list)));
            }
        }
        let has_lookup = resources
            .iter()
            .any(|resource| resource.definition.lookup_names.is_some());
        Ok(Self {
            legacy,
            aggregated,
            resources: has_lookup.then(|| resources.to_vec()),
        })
    }

    /// The documents as they are now, if the one at `path` may have changed.
    pub(crate) fn refreshed(&self, path: &str) -> Option<Self> {
        Self::new(
            self.resources
                .as_ref()
                .filter(|_| path.starts_with("/apis"))?,
        )
        .ok()
    }

    /// `aggregated` is the version of aggregated discovery that the client prefers. A path without that form ignores it.
    pub(crate) fn get(&self, path: &str, aggregated: Option<&str>) -> Option<&Document> {
        let path = path.strip_suffix('/').unwrap_or(path);
        let preferred = self
            .aggregated
            .iter()
            .find(|(at, version, _)| *at == path && Some(*version) == aggregated);
        preferred
            .map(|(.., document)| document)
            .or_else(|| self.legacy.get(path))
    }
}

/// `v1.34.0+kube-delegate-0.1.0`. Build metadata, unlike a pre-release, does not affect a version constraint.
pub(crate) fn git_version() -> String {
    format!(
        "v1.{KUBERNETES_MINOR}.0+kube-delegate-{}",
        env!("CARGO_PKG_VERSION")
    )
}

fn version() -> Value {
    let architecture = match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    };
    // Generated clients insist on every one of these fields.
    json!({
        "major": "1",
        "minor": KUBERNETES_MINOR,
        "gitVersion": git_version(),
        "gitCommit": "",
        "gitTreeState": "",
        "buildDate": "",
        "goVersion": "",
        "compiler": "rustc",
        "platform": format!("{}/{architecture}", std::env::consts::OS),
    })
}

fn typed(kind: &str, mut value: Value) -> Value {
    value["kind"] = kind.into();
    value["apiVersion"] = "v1".into();
    value
}

fn verb_names(verbs: Verbs) -> Vec<&'static str> {
    verbs.iter().map(Verb::as_str).collect()
}

fn with_aliases(mut entry: Value, definition: &Definition) -> Value {
    for (field, names) in [
        ("shortNames", &definition.short_names),
        ("categories", &definition.categories),
    ] {
        if !names.is_empty() {
            entry[field] = json!(names);
        }
    }
    entry
}

/// The resource, and then its subresources.
fn legacy_resources(served: Served<'_>) -> Vec<Value> {
    let definition = &served.resource.definition;
    if let Some(names) = &definition.lookup_names {
        return lookups::legacy(served, names);
    }
    if definition.stands_for_routes() {
        let entry = |it: routes::Routed<'_>| json!({"name": it.name, "singularName": it.name, "namespaced": it.is_namespaced, "kind": it.kind, "verbs": verb_names(it.verbs)});
        return routes::nameless(served).into_iter().map(entry).collect();
    }
    let Definition {
        plural,
        kind,
        namespaced,
        ..
    } = definition;
    let entry = |name: &str, singular: &str, verbs| json!({"name": name, "singularName": singular, "namespaced": namespaced, "kind": kind, "verbs": verb_names(verbs)});
    let mut main = with_aliases(
        entry(plural, &definition.singular, served.resource.verbs),
        definition,
    );
    let stored_as = digest(
        &SHA256,
        format!("{}/{kind}", definition.storage.api_version).as_bytes(),
    );
    if definition.storage.served {
        main["storageVersionHash"] = BASE64_STANDARD.encode(&stored_as.as_ref()[..8]).into();
    }
    let mut entries = if served.resource.has_only_subresources() {
        Vec::new()
    } else {
        vec![main]
    };
    for (subresource, verbs) in served.subresources() {
        let mut entry = entry(&format!("{plural}/{}", subresource.name()), "", verbs);
        if let Subresource::Scale = subresource {
            ["group", "version", "kind"]
                .into_iter()
                .for_each(|field| entry[field] = scale_kind()[field].take());
        }
        if let Subresource::History = subresource {
            entry["kind"] = definition.history_kind().into();
        }
        entries.push(entry);
    }
    for routed in routes::subresources(served) {
        let mut entry = entry(&format!("{plural}/{}", routed.name), "", routed.verbs);
        entry["kind"] = routed.kind.into();
        entries.push(entry);
    }
    entries
}

fn aggregated_version(GroupVersion { version, resources }: &GroupVersion<'_>) -> Value {
    let entries = |served: Served<'_>| match &served.resource.definition.lookup_names {
        Some(names) => lookups::aggregated(served, names),
        None if served.resource.definition.stands_for_routes() => aggregated_routes(served),
        None => vec![aggregated_resource(served)],
    };
    let resources: Vec<_> = resources.iter().copied().flat_map(entries).collect();
    json!({"version": version, "resources": resources, "freshness": "Current"})
}

fn aggregated_routes(served: Served<'_>) -> Vec<Value> {
    let entry = |routed: routes::Routed<'_>| {
        json!({
            "resource": routed.name,
            "singularResource": routed.name,
            "responseKind": served.group_version_kind(&routed.kind),
            "scope": if routed.is_namespaced { "Namespaced" } else { "Cluster" },
            "verbs": verb_names(routed.verbs),
        })
    };
    routes::nameless(served).into_iter().map(entry).collect()
}

fn aggregated_resource(served: Served<'_>) -> Value {
    let definition = &served.resource.definition;
    let kind = served.group_version_kind(&definition.kind);
    let mut entry = json!({
        "resource": definition.plural,
        "singularResource": definition.singular,
        "responseKind": kind,
        "scope": if definition.namespaced { "Namespaced" } else { "Cluster" },
        "verbs": verb_names(served.resource.verbs),
    });
    let subresources = served.subresources().map(|(subresource, verbs)| {
        let kind = match subresource {
            Subresource::Scale => scale_kind(),
            Subresource::History => served.group_version_kind(&definition.history_kind()),
            _ => kind.clone(),
        };
        json!({"subresource": subresource.name(), "responseKind": kind, "verbs": verb_names(verbs)})
    });
    let routed = routes::subresources(served).into_iter().map(|routed| {
        let kind = served.group_version_kind(&routed.kind);
        json!({"subresource": routed.name, "responseKind": kind, "verbs": verb_names(routed.verbs)})
    });
    let subresources: Vec<_> = subresources.chain(routed).collect();
    if !subresources.is_empty() {
        entry["subresources"] = subresources.into();
    }
    if served.resource.has_only_subresources() {
        // This form has no subresource without a parent, but client-go skips a parent whose kind is empty.
        entry["responseKind"] = json!({"group": "", "version": "", "kind": ""});
        entry["singularResource"] = "".into();
        return entry;
    }
    with_aliases(entry, definition)
}

pub(crate) fn scale_kind() -> Value {
    json!({"group": "autoscaling", "version": "v1", "kind": "Scale"})
}
