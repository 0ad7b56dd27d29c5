use std::collections::BTreeSet;

use super::*;
use crate::{
    api::route::{Route, handler::ActionSchema, parameters::Parameters},
    api::{
        definition::tests::{add_version, define, manifest},
        store::Verb,
    },
    route::handler::RouteSchema,
};

const V3: &str = "/openapi/v3/apis/demo.example.com/v1";
const NOTE: &str = "com.example.demo.v1.Note";

#[derive(schemars::JsonSchema, serde::Serialize)]
struct Tree {
    children: Vec<Tree>,
    pair: (u8, String),
    label: Option<String>,
    outcome: Result<u8, String>,
    anything: Value,
}

fn open_api(manifest: &Value, verbs: &[Verb], routes: Vec<RouteSchema>) -> OpenApi {
    OpenApi::new(&[Resource {
        has_history: false,
        nameless_routes: Vec::new(),
        definition: define(manifest).unwrap(),
        verbs: verbs.iter().copied().collect(),
        routes,
    }])
}

fn get(open_api: &OpenApi, path: &str) -> Value {
    serde_json::from_slice(&open_api.get(path).unwrap().body).unwrap()
}

/// Every value under this key, at any depth.
fn find<'a>(value: &'a Value, key: &str) -> Vec<&'a Value> {
    let children = value
        .as_object()
        .into_iter()
        .flat_map(Map::values)
        .chain(value.as_array().into_iter().flatten());
    value
        .get(key)
        .into_iter()
        .chain(children.flat_map(|child| find(child, key)))
        .collect()
}

/// Two versions with every kind of subresource.
fn everything() -> OpenApi {
    let mut manifest = manifest();
    let scale = json!({"specReplicasPath": ".spec.size", "statusReplicasPath": ".status.size"});
    manifest["spec"]["versions"][0]["subresources"] = json!({"status": {}, "scale": scale});
    add_version(&mut manifest, "v2");
    let action = Some(ActionSchema {
        request: schema_of::<Tree>(),
        response: schema_of::<()>(),
    });
    open_api(
        &manifest,
        &Verb::ALL,
        vec![RouteSchema {
            route: Route::post("re-plant"),
            parameters: Parameters::none(),
            action,
        }],
    )
}

#[test]
fn every_reference_resolves_and_every_operation_has_its_own_id() {
    let open_api = everything();
    for (document, operations) in [
        (get(&open_api, "/openapi/v2"), 30),
        (get(&open_api, V3), 15),
    ] {
        assert!(!find(&document, "$ref").is_empty());
        for reference in find(&document, "$ref") {
            assert!(
                document
                    .pointer(&reference.as_str().unwrap()[1..])
                    .is_some(),
                "{reference}"
            );
        }
        let ids: BTreeSet<_> = find(&document, "operationId")
            .into_iter()
            .filter_map(Value::as_str)
            .collect();
        assert_eq!(ids.len(), operations);
        assert!(ids.contains("createDemoExampleComV1NamespacedNoteRePlant"));
    }
}

#[test]
fn v2_has_only_our_definitions_and_no_v3_keywords() {
    let document = get(&everything(), "/openapi/v2");
    assert!(
        document["definitions"]
            .as_object()
            .unwrap()
            .keys()
            .all(|name| name.starts_with("com.example.demo.v"))
    );
    assert_eq!(
        document["definitions"][NOTE]["properties"]["metadata"]["properties"]["name"]["type"],
        "string"
    );
    for keyword in [
        "nullable",
        "oneOf",
        "anyOf",
        "allOf",
        "not",
        "default",
        "prefixItems",
    ] {
        assert_eq!(find(&document, keyword).len(), 0, "{keyword}");
    }
}

#[test]
fn v2_leaves_open_what_it_cannot_describe() {
    let mut manifest = manifest();
    let text = json!({"a": {"type": "string"}});
    let root = &mut manifest["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
    root["properties"]["spec"] = json!({"type": "object", "required": ["maybe", "open"], "properties": {
        "maybe": {"type": "object", "nullable": true, "properties": text},
        "open": {"type": "object", "x-kubernetes-preserve-unknown-fields": true, "properties": text},
        "port": {"x-kubernetes-int-or-string": true, "default": 80},
    }});
    let expected = json!({"type": "object", "required": ["open"], "properties": {
        "maybe": {},
        "open": {"x-kubernetes-preserve-unknown-fields": true},
        "port": {"x-kubernetes-int-or-string": true},
    }});
    let document = get(&open_api(&manifest, &Verb::ALL, Vec::new()), "/openapi/v2");
    assert_eq!(
        document["definitions"][NOTE]["properties"]["spec"],
        expected
    );
}

#[test]
fn only_operations_that_exist_are_listed_as_working() {
    for (verbs, expected) in [
        (&[Verb::Get][..], &["get"][..]),
        (&[Verb::Create], &["post"]),
        (&[Verb::Watch, Verb::Delete], &["watch", "delete", "watch"]),
    ] {
        let open_api = open_api(&manifest(), verbs, Vec::new());
        for document in [get(&open_api, "/openapi/v2"), get(&open_api, V3)] {
            let items = document["paths"].as_object().unwrap().values();
            let operations = items.flat_map(|item| item.as_object().unwrap().values());
            let working = operations.filter(|operation| operation["responses"]["200"].is_object());
            assert_eq!(
                working
                    .map(|operation| &operation["x-kubernetes-action"])
                    .collect::<Vec<_>>(),
                expected
            );
        }
    }
}

#[test]
fn the_index_changes_with_the_document() {
    let url = |verbs: &[Verb]| {
        let index = get(&open_api(&manifest(), verbs, Vec::new()), "/openapi/v3");
        index["paths"]["apis/demo.example.com/v1"]["serverRelativeURL"]
            .as_str()
            .unwrap()
            .to_owned()
    };
    assert!(url(&Verb::ALL).starts_with(&format!("{V3}?hash=")));
    assert_eq!(url(&Verb::ALL), url(&Verb::ALL));
    assert_ne!(url(&Verb::ALL), url(&[Verb::Get]));
}
