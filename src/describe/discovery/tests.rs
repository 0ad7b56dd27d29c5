use super::*;
use crate::api::definition::tests::{add_version, define, manifest};
use crate::api::route::{Route, handler::ActionSchema, parameters::Parameters};
use crate::route::handler::RouteSchema;

fn resource(manifest: &Value, verbs: &[Verb]) -> Resource {
    Resource {
        has_history: false,
        definition: define(manifest).unwrap(),
        verbs: verbs.iter().copied().collect(),
        routes: Vec::new(),
        nameless_routes: Vec::new(),
    }
}

fn action(name: &str) -> RouteSchema {
    let action = Some(ActionSchema {
        request: json!({}),
        response: json!({}),
    });
    RouteSchema {
        route: Route::post(name),
        parameters: Parameters::none(),
        action,
    }
}

fn get(discovery: &Discovery, path: &str, aggregated: Option<&str>) -> Value {
    serde_json::from_slice(&discovery.get(path, aggregated).unwrap().body).unwrap()
}

fn each(list: &Value, field: &str) -> Value {
    list.as_array()
        .unwrap()
        .iter()
        .map(|item| item[field].clone())
        .collect()
}

#[test]
fn served_versions_are_listed_by_priority() {
    let mut manifest = manifest();
    for name in ["other", "v1alpha1", "v10", "v2beta1", "v2"] {
        add_version(&mut manifest, name);
    }
    add_version(&mut manifest, "v11")["served"] = false.into();
    let discovery = Discovery::new(&[resource(&manifest, &Verb::ALL)]).unwrap();
    let expected = json!(["v10", "v2", "v1", "v2beta1", "v1alpha1", "other"]);
    let group = get(&discovery, "/apis/demo.example.com", Some("v2"));
    assert_eq!(each(&group["versions"], "version"), expected);
    assert_eq!(group["preferredVersion"]["version"], "v10");
    assert_eq!(
        each(
            &get(&discovery, "/apis", Some("v2beta1"))["items"][0]["versions"],
            "version"
        ),
        expected
    );
    assert_eq!(
        get(&discovery, "/apis/", Some("v9"))["kind"],
        "APIGroupList"
    );
    assert!(discovery.get("/apis/demo.example.com/v11", None).is_none());
}

#[test]
fn subresources_have_only_the_verbs_that_their_resource_allows() {
    let mut manifest = manifest();
    manifest["spec"]["versions"][0]["subresources"] = json!({"status": {}});
    for (verbs, names, expected) in [
        (
            &[Verb::Get, Verb::List][..],
            json!(["notes", "notes/status", "notes/sign"]),
            json!([["get", "list"], ["get"], ["create"]]),
        ),
        (
            &[Verb::Create],
            json!(["notes", "notes/sign"]),
            json!([["create"], ["create"]]),
        ),
    ] {
        let discovery = Discovery::new(&[Resource {
            routes: vec![action("sign")],
            ..resource(&manifest, verbs)
        }])
        .unwrap();
        let resources = &get(&discovery, "/apis/demo.example.com/v1", None)["resources"];
        assert_eq!(
            (each(resources, "name"), each(resources, "verbs")),
            (names, expected)
        );
    }
}

#[test]
fn clashing_names_are_refused() {
    let beside_notes = |group: &str, names: Value| {
        let mut other = manifest();
        other["metadata"]["name"] = format!("{}.{group}", names["plural"].as_str().unwrap()).into();
        (other["spec"]["group"], other["spec"]["names"]) = (group.into(), names);
        let refusal = Discovery::new(&[resource(&manifest(), &[]), resource(&other, &[])]).err();
        refusal.map(|error| error.to_string())
    };
    assert_eq!(
        beside_notes(
            "other.example.com",
            json!({"plural": "notes", "kind": "Note"})
        ),
        None
    );
    for (names, expected) in [
        (
            json!({"plural": "notes", "kind": "Memo"}),
            "registered twice",
        ),
        (
            json!({"plural": "memos", "kind": "NoteList"}),
            r#"the kind "NoteList""#,
        ),
        (
            json!({"plural": "memos", "kind": "Memo", "shortNames": ["note"]}),
            r#"the name "note""#,
        ),
    ] {
        assert!(
            beside_notes("demo.example.com", names)
                .unwrap()
                .contains(expected),
            "{expected}"
        );
    }
}
