//! The entries of a [`Lookup`](crate::Lookup), as metrics adapters list theirs:
//! <https://github.com/kubernetes-sigs/custom-metrics-apiserver/blob/master/pkg/provider/resource_lister.go>

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::Served;
use crate::api::lookup::{LookupName, LookupNames};

pub(super) fn legacy(served: Served<'_>, names: &LookupNames) -> Vec<Value> {
    let kind = &served.resource.definition.list_kind;
    let entry = |LookupName {
                     resource,
                     subresource,
                     namespaced,
                 }| {
        let name = match subresource {
            Some(subresource) => format!("{resource}/{subresource}"),
            None => resource,
        };
        json!({"name": name, "singularName": "", "namespaced": namespaced, "kind": kind, "verbs": ["get"]})
    };
    names.current().into_iter().map(entry).collect()
}

pub(super) fn aggregated(served: Served<'_>, names: &LookupNames) -> Vec<Value> {
    let kind = served.group_version_kind(&served.resource.definition.list_kind);
    let mut entries = BTreeMap::new();
    for LookupName {
        resource,
        subresource,
        namespaced,
    } in names.current()
    {
        // Clients skip a parent with an empty kind, so a metric of Pods does not make a second resource `pods`.
        let entry = entries
            .entry((resource.clone(), namespaced))
            .or_insert_with(|| {
                json!({
                    "resource": resource,
                    "singularResource": "",
                    "responseKind": {"group": "", "version": "", "kind": ""},
                    "scope": if namespaced { "Namespaced" } else { "Cluster" },
                    "verbs": [],
                    "subresources": [],
                })
            });
        if subresource.is_none() {
            entry["responseKind"] = kind.clone();
            entry["verbs"] = json!(["get"]);
        } else if let Some(subresources) = entry["subresources"].as_array_mut() {
            subresources
                .push(json!({"subresource": subresource, "responseKind": kind, "verbs": ["get"]}));
        }
    }
    entries.into_values().collect()
}
