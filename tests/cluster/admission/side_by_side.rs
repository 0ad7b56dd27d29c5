//! One CRD in two API groups: kube-apiserver serves the first, and we serve the second.

use std::sync::LazyLock;

use base64::{Engine, prelude::BASE64_STANDARD};
use regex::Regex;
use serde_json::{Value, json};

use super::webhook_server::WebhookServer;
use crate::support::{
    ControlPlane, Reply, Server, binary, eventually, note_crd, scratch, unique, unique_group,
};

const CONFIGURATION: &str = "/apis/admissionregistration.k8s.io/v1";
/// The flags that make kube-apiserver serve MutatingAdmissionPolicy.
pub(super) const MUTATING_POLICIES: [&str; 2] = [
    "--feature-gates=MutatingAdmissionPolicy=true",
    "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
];

pub(super) struct SideBySide {
    pub plane: &'static ControlPlane,
    pub server: Server,
    pub hooks: WebhookServer,
    pub groups: [String; 2],
    pub namespace: String,
    /// `--crd=…`, for another server of the second group.
    pub crd_flag: String,
}

impl SideBySide {
    pub(super) fn start() -> Self {
        Self::start_with("Namespaced", &[])
    }

    pub(super) fn start_with(scope: &str, flags: &[&str]) -> Self {
        Self::start_on(ControlPlane::shared(), |group| crd(group, scope), flags)
    }

    /// On a control plane that serves MutatingAdmissionPolicy.
    pub(super) fn start_with_mutating_policies() -> Self {
        static PLANE: LazyLock<ControlPlane> =
            LazyLock::new(|| ControlPlane::start_with(&MUTATING_POLICIES));
        Self::start_on(&PLANE, |group| crd(group, "Namespaced"), &[])
    }

    /// `crd` is given each group.
    pub(super) fn start_on(
        plane: &'static ControlPlane,
        crd: impl Fn(&str) -> Value,
        flags: &[&str],
    ) -> Self {
        let groups = [unique_group(), unique_group()];
        plane.install_crd(&crd(&groups[0]));
        let file = format!(
            "--crd={}",
            scratch()
                .write("crd.json", crd(&groups[1]).to_string())
                .display()
        );
        let server = plane.serve(binary(), &[&["--store=memory", &file], flags].concat());
        let namespace = if crd("")["spec"]["scope"] == "Namespaced" {
            plane.namespace()
        } else {
            String::new()
        };
        Self {
            plane,
            server,
            hooks: WebhookServer::start(&plane.serving),
            groups,
            namespace,
            crd_flag: file,
        }
    }

    /// A rule for everything in both groups, but for `overrides`.
    pub(super) fn rule(&self, overrides: Value) -> Value {
        let rule = json!({"apiGroups": self.groups, "apiVersions": ["*"], "resources": ["*/*"], "operations": ["*"]});
        merged(rule, &overrides)
    }

    /// The webhook at `/name`.
    pub(super) fn webhook(&self, name: &str, overrides: Value) -> Value {
        let webhook = json!({
            "name": format!("{name}.example.com"), "rules": [self.rule(json!({}))],
            "sideEffects": "None", "admissionReviewVersions": ["v1"],
            "clientConfig": {
                "url": format!("https://127.0.0.1:{}/{name}", self.hooks.port),
                "caBundle": BASE64_STANDARD.encode(&self.plane.serving_ca.cert),
            },
        });
        merged(webhook, &overrides)
    }

    /// `kind` is `mutating` or `validating`. Gives the configuration's path.
    pub(super) fn configure(&self, kind: &str, name: &str, webhooks: &[Value]) -> String {
        let path = format!("{CONFIGURATION}/{kind}webhookconfigurations");
        self.plane
            .admin
            .post(
                &path,
                &json!({"metadata": {"name": name}, "webhooks": webhooks}),
            )
            .ok();
        format!("{path}/{name}")
    }

    /// A policy, and a binding that denies, for the objects that have the label `label`.
    pub(super) fn policy(&self, label: &str, policy: Value, binding: Value) {
        let name = unique(label);
        let constraints =
            json!({"resourceRules": [self.rule(json!({}))], "objectSelector": having(label)});
        let policy = merged(json!({"matchConstraints": constraints}), &policy);
        let binding = merged(
            json!({"policyName": name, "validationActions": ["Deny"]}),
            &binding,
        );
        for (resource, spec) in [
            ("validatingadmissionpolicies", policy),
            ("validatingadmissionpolicybindings", binding),
        ] {
            let object = json!({"metadata": {"name": name}, "spec": spec});
            self.plane
                .admin
                .post(&format!("{CONFIGURATION}/{resource}"), &object)
                .ok();
        }
    }

    /// Waits until both servers have seen the configuration so far, by adding one more of each kind.
    pub(super) fn settle(&self) {
        let label = unique("settled");
        for kind in ["mutating", "validating"] {
            let webhook = self.webhook(
                &format!("{kind}-{label}"),
                json!({"objectSelector": having(&label)}),
            );
            self.configure(kind, &label, &[webhook]);
        }
        self.policy(
            &label,
            json!({"validations": [{"expression": "false"}]}),
            json!({"validationActions": ["Warn"]}),
        );
        for side in 0..2 {
            eventually("the configuration applies", || {
                let seen = self.send(
                    side,
                    "admin",
                    "POST",
                    "v1/notes?dryRun=All",
                    &note(&[&label], json!({})),
                );
                seen["warnings"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .filter(|it| it.as_str().unwrap().contains(&label))
                    .count()
                    == 3
            });
        }
    }

    /// What `user` and the webhooks saw of a request to `VERSION/notes…` on one side.
    pub(super) fn send(
        &self,
        side: usize,
        user: &str,
        method: &str,
        path: &str,
        body: &Value,
    ) -> Value {
        let (group, (version, rest)) = (&self.groups[side], path.split_once('/').unwrap());
        let scope = if self.namespace.is_empty() {
            String::new()
        } else {
            format!("namespaces/{}/", self.namespace)
        };
        let client = if side == 0 {
            self.plane.client(user)
        } else {
            self.server.client(user)
        };
        let (client, path) = (
            client.with_header("user-agent", "test"),
            format!("/apis/{group}/{version}/{scope}{rest}"),
        );
        let mut typed = body.clone();
        (typed["apiVersion"], typed["kind"]) = (format!("{group}/{version}").into(), "Note".into());
        let reply = match method {
            "POST" => client.post(&path, &typed),
            "APPLY" => client.apply(&path, &typed),
            "PATCH" => client.patch(&path, body),
            "GET" => client.get(&path),
            _ => client.delete(&path),
        };
        let seen = json!({
            "code": reply.code, "body": reply.json(), "warnings": warnings(&reply), "calls": self.hooks.take_calls(),
        });
        let text = UUID
            .replace_all(&seen.to_string(), "UID")
            .replace(group, "GROUP");
        let mut seen = serde_json::from_str(&text).unwrap();
        blank(&mut seen);
        seen
    }

    /// Sends a request to both, checks that they did the same, and gives what that was.
    #[track_caller]
    pub(super) fn same_as(&self, user: &str, method: &str, path: &str, body: &Value) -> Value {
        let [theirs, ours] = [0, 1].map(|side| self.send(side, user, method, path, body));
        let difference = json_patch::diff(&theirs, &ours);
        assert!(
            difference.is_empty(),
            "{method} {path} {body}\nwe differ by {difference}\nfrom {theirs}"
        );
        ours
    }

    #[track_caller]
    pub(super) fn same(&self, method: &str, path: &str, body: &Value) -> Value {
        self.same_as("admin", method, path, body)
    }

    /// `same`, for a dry run of creating `note(labels, spec)`.
    #[track_caller]
    pub(super) fn try_create(&self, labels: &[&str], spec: Value) -> Value {
        self.same("POST", "v1/notes?dryRun=All", &note(labels, spec))
    }

    /// For a refusal whose wording goes on in a library's own words.
    #[track_caller]
    pub(super) fn both_refuse(&self, labels: &[&str], spec: &Value, code: u16, words: &str) {
        for side in 0..2 {
            let seen = self.send(
                side,
                "admin",
                "POST",
                "v1/notes?dryRun=All",
                &note(labels, spec.clone()),
            );
            assert!(
                seen["code"] == code && message(&seen).contains(words),
                "side {side}, {spec}: {}",
                seen["body"]
            );
        }
    }
}

/// The note `a`, with these labels.
pub(super) fn note(labels: &[&str], spec: Value) -> Value {
    let mut note = json!({"metadata": {"name": "a"}, "spec": spec});
    labels
        .iter()
        .for_each(|label| note["metadata"]["labels"][label] = "yes".into());
    note
}

pub(super) fn having(label: &str) -> Value {
    json!({"matchExpressions": [{"key": label, "operator": "Exists"}]})
}

pub(super) fn message(seen: &Value) -> &str {
    seen["body"]["message"].as_str().unwrap_or_default()
}

/// The names of the webhooks that were called, in order.
pub(super) fn called(seen: &Value) -> Vec<&str> {
    let uris = seen["calls"]
        .as_array()
        .unwrap()
        .iter()
        .map(|call| call["uri"].as_str().unwrap());
    uris.map(|uri| uri[1..].split('?').next().unwrap())
        .collect()
}

static UUID: LazyLock<Regex> =
    LazyLock::new(|| Regex::new("[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}").unwrap());

fn warnings(reply: &Reply) -> Vec<&str> {
    let mut all: Vec<_> = reply
        .headers
        .get_all("warning")
        .iter()
        .map(|value| value.to_str().unwrap())
        .collect();
    all.sort_unstable();
    all
}

/// Blanks what no two servers share.
fn blank(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            // Only kube-apiserver shows these to a mutating webhook.
            if fields.get("kind").is_some_and(|kind| kind == "Scale")
                && let Some(Value::Object(metadata)) = fields.get_mut("metadata")
            {
                metadata.remove("managedFields");
            }
            for (key, field) in fields {
                match &**key {
                    "resourceVersion" | "creationTimestamp" | "time" => *field = "".into(),
                    // These are sorted by time, to the second.
                    "managedFields" if field.is_array() => {
                        blank(field);
                        field.as_array_mut().unwrap().sort_by_key(Value::to_string);
                    }
                    _ => blank(field),
                }
            }
        }
        Value::Array(items) => items.iter_mut().for_each(blank),
        _ => {}
    }
}

fn merged(mut base: Value, overrides: &Value) -> Value {
    json_patch::merge(&mut base, overrides);
    base
}

pub(super) fn crd(group: &str, scope: &str) -> Value {
    let mut crd = note_crd(group);
    let mut version = crd["spec"]["versions"][0].take();
    let scale =
        json!({"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"});
    version["subresources"] = json!({"status": {}, "scale": scale});
    let (fields, count) = (
        &mut version["schema"]["openAPIV3Schema"]["properties"],
        json!({"type": "integer"}),
    );
    fields["spec"]["properties"] =
        json!({"replicas": count, "colour": {"type": "string", "default": "red"}});
    fields["spec"]["properties"]["trail"] = json!({"type": "array", "items": {"type": "string"}});
    fields["spec"]["properties"]["ports"] = json!({
        "type": "array", "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["name"],
        "items": {"type": "object", "required": ["name"], "properties": {"name": {"type": "string"}, "port": count}},
    });
    fields["status"] = json!({"type": "object", "properties": {"replicas": count}});
    crd["spec"]["versions"] = json!([
        version,
        merged(version.clone(), &json!({"name": "v2", "storage": false}))
    ]);
    crd["spec"]["scope"] = scope.into();
    crd
}
