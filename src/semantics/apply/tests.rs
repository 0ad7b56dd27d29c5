//! What needs no cluster, and what comparing with one cannot show. `tests/cluster/differential` covers the rest.

use std::sync::LazyLock;

use futures::{FutureExt, future::ready};
use serde_json::json;

use super::{shape::built_in, *};
use crate::semantics::version::KubernetesVersion;

/// `v2` calls `spec.size` `spec.count`.
struct Rigs([Node; 2]);

impl Rigs {
    fn new(map_type: &str) -> Self {
        let string = json!({"type": "string"});
        Self(["size", "count"].map(|size| {
            built_in(json!({"spec": {"type": "object", "properties": {
                size: {"type": "integer"},
                "note": string,
                "tags": {"type": "array", "items": string, "x-kubernetes-list-type": "set"},
                "selector": {"type": "object", "additionalProperties": string, "x-kubernetes-map-type": map_type},
            }}}))
        }))
    }

    fn by<'a>(&'a self, manager: &'a str, api_version: &'a str) -> FieldManager<'a> {
        FieldManager {
            versions: self,
            api_version,
            subresource: "",
            manager,
            kubernetes: KubernetesVersion::BASELINE,
            max_object_bytes: usize::MAX,
        }
    }

    fn apply(&self, manager: &str, live: Option<&Value>, spec: Value) -> Result<Value> {
        self.by(manager, "a/v1")
            .apply(live, rig("a/v1", spec), false)
            .now_or_never()
            .unwrap()
    }
}

impl Versions for Rigs {
    fn schema(&self, api_version: &str) -> Option<&Node> {
        ["a/v1", "a/v2"]
            .iter()
            .position(|known| *known == api_version)
            .map(|at| &self.0[at])
    }

    fn convert<'a>(
        &'a self,
        object: &'a Value,
        api_version: &'a str,
    ) -> BoxFuture<'a, Result<Value>> {
        let (from, to) = if api_version == "a/v2" {
            ("size", "count")
        } else {
            ("count", "size")
        };
        let mut object = object.clone();
        object["apiVersion"] = api_version.into();
        if let Some(size) = object["spec"]
            .as_object_mut()
            .and_then(|spec| spec.remove(from))
        {
            object["spec"][to] = size;
        }
        ready(Ok(object)).boxed()
    }

    fn has_status(&self, _: &str) -> bool {
        false
    }

    fn replicas_path(&self, api_version: &str) -> Option<&[String]> {
        static PATHS: LazyLock<[[String; 2]; 2]> =
            LazyLock::new(|| ["size", "count"].map(|name| ["spec".into(), name.into()]));
        Some(&PATHS[usize::from(api_version == "a/v2")])
    }
}

fn rig(api_version: &str, spec: Value) -> Value {
    json!({"apiVersion": api_version, "kind": "Rig", "metadata": {"name": "a"}, "spec": spec})
}

/// `manager: path` for all that is owned.
fn owners(object: &Value) -> Vec<String> {
    let entries = entries::read(entries::of(object).clone()).unwrap();
    entries
        .iter()
        .flat_map(|e| {
            e.set()
                .paths()
                .into_iter()
                .map(|path| format!("{}: {path}", e.manager))
        })
        .collect()
}

#[test]
fn a_shared_field_goes_with_its_last_owner() {
    let rigs = Rigs::new("granular");
    let live = rigs
        .apply("one", None, json!({"size": 1, "note": "n"}))
        .unwrap();
    let refusal = rigs
        .apply("two", Some(&live), json!({"note": "m"}))
        .unwrap_err();
    assert_eq!(
        refusal.to_string(),
        r#"Apply failed with 1 conflict: conflict with "one": .spec.note"#
    );

    let live = rigs
        .apply("two", Some(&live), json!({"note": "n"}))
        .unwrap();
    let live = rigs.apply("one", Some(&live), json!({"size": 1})).unwrap();
    assert_eq!(owners(&live), ["one: .spec.size", "two: .spec.note"]);
    assert_eq!(
        rigs.apply("two", Some(&live), json!({})).unwrap()["spec"],
        json!({"size": 1})
    );
}

#[test]
fn applied_items_take_their_order_and_others_keep_their_place() {
    let rigs = Rigs::new("granular");
    let live = rigs
        .apply("one", None, json!({"tags": ["a", "b", "c", "d"]}))
        .unwrap();
    let live = rigs
        .apply("two", Some(&live), json!({"tags": ["x", "c", "a"]}))
        .unwrap();
    assert_eq!(live["spec"]["tags"], json!(["b", "x", "c", "d", "a"]));
}

#[test]
fn ownership_follows_a_field_that_a_version_renames() {
    let rigs = Rigs::new("granular");
    let live = rigs
        .apply("one", None, json!({"size": 1, "note": "n"}))
        .unwrap();
    let live = rigs.convert(&live, "a/v2").now_or_never().unwrap().unwrap();
    let refusal = rigs
        .by("two", "a/v2")
        .apply(Some(&live), rig("a/v2", json!({"count": 2})), false)
        .now_or_never()
        .unwrap()
        .unwrap_err();
    assert!(
        refusal.to_string().ends_with(r#"with "one": .spec.size"#),
        "{refusal}"
    );

    let moved = rigs
        .by("one", "a/v2")
        .apply(Some(&live), rig("a/v2", json!({"count": 1})), false)
        .now_or_never()
        .unwrap()
        .unwrap();
    assert_eq!(moved["spec"], json!({"count": 1}));
    assert_eq!(owners(&moved), ["one: .spec.count"]);
}

#[test]
fn entries_follow_a_changed_schema() {
    let mut live = Rigs::new("granular")
        .apply("one", None, json!({"selector": {"a": "1"}}))
        .unwrap();
    let mut retired = entries::of(&live)[0].clone();
    (retired["manager"], retired["apiVersion"]) = ("old".into(), "a/v0".into());
    live["metadata"]["managedFields"]
        .as_array_mut()
        .unwrap()
        .push(retired);
    let live = Rigs::new("atomic")
        .apply("two", Some(&live), json!({"size": 1}))
        .unwrap();
    assert_eq!(owners(&live), ["one: .spec.selector", "two: .spec.size"]);
}

#[test]
fn from_1_37_an_update_that_does_not_fit_the_schema_keeps_the_managers() {
    let rigs = Rigs::new("granular");
    let live = rigs.apply("one", None, json!({"size": 1})).unwrap();
    for (minor, expected) in [(36, &[][..]), (37, &["one: .spec.size"])] {
        let mut new = rig("a/v1", json!({"size": 1, "tags": 7}));
        let manager = FieldManager {
            kubernetes: KubernetesVersion(minor),
            ..rigs.by("two", "a/v1")
        };
        manager
            .update(Some(&live), &mut new)
            .now_or_never()
            .unwrap()
            .unwrap();
        assert_eq!(owners(&new), expected);
    }
}

#[test]
fn updaters_are_capped_and_nothing_loses_its_owner() {
    let (rigs, mut live) = (Rigs::new("granular"), None::<Value>);
    for n in 10..40 {
        let mut new = live.clone().unwrap_or_else(|| rig("a/v1", json!({})));
        new["spec"]["selector"][n.to_string()] = "x".into();
        rigs.by(&format!("writer-{n}"), "a/v1")
            .update(live.as_ref(), &mut new)
            .now_or_never()
            .unwrap()
            .unwrap();
        live = Some(new);
    }
    let live = live.unwrap();
    assert_eq!(entries::of(&live).as_array().unwrap().len(), 10);
    assert_eq!(
        owners(&live)
            .iter()
            .filter(|line| line.contains(".selector."))
            .count(),
        30
    );
    assert!(owners(&live).contains(&"ancient-changes: .spec.selector.10".into()));
}

#[test]
fn an_apply_to_the_scale_conflicts_forces_and_gives_up() {
    let rigs = Rigs::new("granular");
    let mut live = rigs
        .apply("one", None, json!({"size": 1, "note": "n"}))
        .unwrap();
    let scale = |spec| json!({"apiVersion": "autoscaling/v1", "kind": "Scale", "metadata": {"name": "a"}, "spec": spec});
    let [one, two] = [1, 2].map(|replicas| scale(json!({"replicas": replicas})));
    let scaler = rigs.by("scaler", "a/v2");

    assert_eq!(
        scaler
            .apply_scale(&mut live, &one, two.clone(), false)
            .now_or_never()
            .unwrap()
            .unwrap_err()
            .code(),
        409
    );
    assert_eq!(
        scaler
            .apply_scale(&mut live, &one, two.clone(), true)
            .now_or_never()
            .unwrap()
            .unwrap(),
        two
    );
    assert_eq!(owners(&live), ["one: .spec.note", "scaler: .spec.count"]);
    assert!(
        scaler
            .apply_scale(&mut live, &two, scale(json!({})), false)
            .now_or_never()
            .unwrap()
            .unwrap()["spec"]["replicas"]
            .is_null()
    );
    assert_eq!(owners(&live), ["one: .spec.note"]);
}

#[test]
fn new_times_alone_are_no_change() {
    let live = Rigs::new("granular")
        .apply("one", None, json!({"size": 1}))
        .unwrap();
    let mut new = live.clone();
    new["metadata"]["managedFields"][0]["time"] = "2001-01-01T00:00:00Z".into();
    let mut changed = new.clone();
    changed["spec"]["size"] = 2.into();
    ignore_timestamp_changes(&live, &mut new);
    ignore_timestamp_changes(&live, &mut changed);
    assert_eq!(new, live);
    assert_ne!(entries::of(&changed), entries::of(&live));
}

#[test]
fn damaged_entries_are_not_valid() {
    let live = Rigs::new("granular")
        .apply("one", None, json!({"size": 1}))
        .unwrap();
    assert!(is_valid(entries::of(&live)) && is_valid(&Value::Null));
    for key in ["operation", "fieldsType", "fieldsV1", "time"] {
        let mut damaged = entries::of(&live).clone();
        damaged[0][key] = "x".into();
        assert!(!is_valid(&damaged), "{key}");
    }
}
