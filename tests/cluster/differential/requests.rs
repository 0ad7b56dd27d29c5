//! Random writes to one object.

use fastrand::Rng;
use serde_json::{Value, json};

use super::{crd, values::Values};

const JSON: &str = "application/json";
pub(super) const APPLY: &str = "application/apply-patch+yaml";
const MERGE_PATCH: &str = "application/merge-patch+json";
const JSON_PATCH: &str = "application/json-patch+json";
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

#[derive(Debug)]
pub(super) struct Request {
    pub method: &'static str,
    pub path: String,
    pub content_type: &'static str,
    pub body: Value,
}

/// One sequence's choices. It keeps to a few fields of the spec, so that its writes collide.
pub(super) struct Requests {
    values: Values,
    group: String,
    schema: Value,
    versions: &'static [&'static str],
    /// Every update has a new manager, to reach the cap on their number.
    crowded: bool,
}

/// The object that a request is for.
pub(super) struct Target<'a> {
    pub namespace: &'a str,
    pub name: &'a str,
    /// Null if it does not exist.
    pub live: &'a Value,
}

impl Requests {
    pub(super) fn new(group: &str, seed: u64) -> Self {
        let mut values = Values {
            random: Rng::with_seed(seed),
            duplicates: false,
        };
        let (versions, crowded) = (
            &crd::VERSIONS[..if values.one_in(3) { 2 } else { 1 }],
            values.one_in(6),
        );
        // Given duplicates and a manager in another version, kube-apiserver loses all managedFields. We keep them.
        values.duplicates = versions.len() == 1;
        let mut schema = crd::schema("v1");
        let spec = schema["properties"]["spec"]["properties"]
            .as_object_mut()
            .unwrap();
        spec.retain(|name, _| name == "replicas" || crowded || values.one_in(5));
        Self {
            values,
            group: group.into(),
            schema,
            versions,
            crowded,
        }
    }

    pub(super) fn next(&mut self, target: &Target<'_>) -> Request {
        let api_version = format!("{}/{}", self.group, self.values.pick(self.versions));
        let collection = format!("/apis/{api_version}/namespaces/{}/rigs", target.namespace);
        let mut manager = self
            .values
            .pick(&["one", "two", "three", "kubectl"])
            .to_owned();
        let mut subresource = self.values.pick(&["", "", "", "", "", "/status"]);
        let fresh = self.object(&api_version, target.name);
        let (method, content_type, body) = match self
            .values
            .random
            .u32(if self.crowded { 36 } else { 0 }..100)
        {
            0..42 => ("PATCH", APPLY, fresh),
            _ if target.live.is_null() => ("POST", JSON, self.as_kubectl_would(fresh)),
            42..50 => ("PATCH", APPLY, self.part_of(target.live, fresh)),
            50..64 => ("PATCH", MERGE_PATCH, fresh),
            64..76 => ("PUT", JSON, self.replacement(target.live, fresh)),
            76..88 => (
                "PATCH",
                JSON_PATCH,
                (0..self.values.random.u32(1..3))
                    .map(|_| self.operation(target.live))
                    .collect(),
            ),
            88..98 => {
                subresource = "/scale";
                self.scale(target)
            }
            _ => {
                return Request {
                    method: "DELETE",
                    path: format!("{collection}/{}", target.name),
                    content_type: JSON,
                    body: json!({}),
                };
            }
        };
        if self.crowded && content_type != APPLY {
            manager = format!("writer-{}", self.values.random.u32(..1000));
        }
        let path = if method == "POST" {
            collection
        } else {
            format!("{collection}/{}{subresource}", target.name)
        };
        let force = if content_type == APPLY && self.values.one_in(2) {
            "&force=true"
        } else {
            ""
        };
        let dry_run = if self.values.one_in(30) {
            "&dryRun=All"
        } else {
            ""
        };
        Request {
            method,
            path: format!("{path}?fieldManager={manager}{force}{dry_run}"),
            content_type,
            body,
        }
    }

    fn object(&mut self, api_version: &str, name: &str) -> Value {
        let mut object =
            json!({"apiVersion": api_version, "kind": "Rig", "metadata": self.values.metadata()});
        object["metadata"]["name"] = name.into();
        for (field, wanted) in [
            ("spec", !self.values.one_in(8)),
            ("status", self.values.one_in(3)),
            ("data", self.values.one_in(10)),
        ] {
            if wanted {
                object[field] = self.values.object(&self.schema["properties"][field]);
            }
        }
        object
    }

    /// Sometimes with the annotation that client-side apply leaves.
    fn as_kubectl_would(&mut self, mut object: Value) -> Value {
        if self.values.one_in(2) && object["metadata"].get("annotations").is_none() {
            object["metadata"]["annotations"] = json!({LAST_APPLIED: object.to_string()});
        }
        object
    }

    /// An apply that agrees with the live object, and so shares its fields.
    fn part_of(&mut self, live: &Value, mut fresh: Value) -> Value {
        if let Some(spec) = live["spec"].as_object() {
            fresh["spec"] = spec
                .clone()
                .into_iter()
                .filter(|_| self.values.one_in(2))
                .collect();
        }
        fresh
    }

    /// The live object with some of `fresh` in it, and sometimes with its managedFields edited.
    fn replacement(&mut self, live: &Value, fresh: Value) -> Value {
        let mut object = live.clone();
        object["apiVersion"] = fresh["apiVersion"].clone();
        for field in ["spec", "status"] {
            if fresh[field].is_object() && self.values.one_in(2) {
                object[field] = fresh[field].clone();
            }
        }
        let entries = &mut object["metadata"]["managedFields"];
        match (self.values.random.u32(..16), entries.get_mut(0)) {
            (0, _) => *entries = json!([{}]),
            (1, _) => *entries = json!([]),
            (2, _) => *entries = Value::Null,
            (3, Some(first)) => first["manager"] = "two".into(),
            (4, Some(first)) => first["fieldsType"] = "FieldsV2".into(),
            (5, Some(first)) => first["time"] = "2020-01-02T03:04:05+01:00".into(),
            (6, Some(first)) => {
                first["fieldsV1"] = json!({"f:spec": {"f:selector": {"f:x": {}}, "f:tags": {"v: \"a\"": {}}, "x:y": {}}})
            }
            (7, Some(first)) => first["fieldsV1"] = json!({"spec": {}}),
            _ => {}
        }
        object
    }

    fn operation(&mut self, live: &Value) -> Value {
        let mut place = || {
            let (path, value) = self.values.place(&live["spec"]);
            let suffix = if self.values.one_in(4) {
                self.values.pick(&["/x", "/-", "/-1", "/0", "/note"])
            } else {
                ""
            };
            (format!("/spec{path}{suffix}"), value.clone())
        };
        let ((from, other), (path, value)) = (place(), place());
        let value = self
            .values
            .pick(&[value.clone(), value, other, json!("c"), json!(null)]);
        let op = self
            .values
            .pick(&["add", "remove", "remove", "replace", "copy", "move", "test"]);
        json!({"op": op, "path": path, "from": from, "value": value})
    }

    fn scale(&mut self, target: &Target<'_>) -> (&'static str, &'static str, Value) {
        let spec = json!({"replicas": self.values.random.u32(..3)});
        let mut scale = json!({"apiVersion": "autoscaling/v1", "kind": "Scale", "metadata": {"name": target.name}});
        if !self.values.one_in(6) {
            scale["spec"] = spec;
        }
        let (method, content_type) = self.values.pick(&[
            ("PUT", JSON),
            ("PATCH", MERGE_PATCH),
            ("PATCH", APPLY),
            ("PATCH", APPLY),
        ]);
        (method, content_type, scale)
    }
}
