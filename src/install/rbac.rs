//! The server's identity, and no more rights than it uses.

use serde_json::{Value, json};

use super::{
    Installation, adoption,
    api_service::{GroupVersion, Service},
    protection,
};

const RBAC: &str = "rbac.authorization.k8s.io";
const API_VERSION: &str = "rbac.authorization.k8s.io/v1";
const READ: &[&str] = &["get", "list", "watch"];
const ADMISSION: &[&str] = &[
    "mutatingadmissionpolicies",
    "mutatingadmissionpolicybindings",
    "mutatingwebhookconfigurations",
    "validatingadmissionpolicies",
    "validatingadmissionpolicybindings",
    "validatingwebhookconfigurations",
];

pub(super) fn objects(
    service: &Service,
    installation: &Installation<'_>,
    registers: bool,
) -> Vec<Value> {
    let mut cluster_rules = vec![
        rule("authentication.k8s.io", &["tokenreviews"], &["create"]),
        rule(
            "authorization.k8s.io",
            &["subjectaccessreviews"],
            &["create"],
        ),
        rule("", &["namespaces", "resourcequotas"], READ),
        rule("", &["resourcequotas/status"], &["patch"]),
        rule("admissionregistration.k8s.io", ADMISSION, READ),
        rule(
            "apiextensions.k8s.io",
            &["customresourcedefinitions"],
            &["get", "list"],
        ),
    ];
    let mut own_rules: Vec<_> = installation
        .namespace_rules
        .iter()
        .map(|rule| json!(rule))
        .collect();
    cluster_rules.extend(installation.cluster_rules.iter().map(|rule| json!(rule)));
    cluster_rules.extend(adoption::adoption_rules(installation.adopted));
    cluster_rules.extend(protection::protection_rules(installation.stored));
    if installation.databases > 0 {
        own_rules.push(protection::lease_rule(service, installation.databases));
        let (crds, status) = (&["customresourcedefinitions"], protection::STATUS_GROUP);
        cluster_rules.push(named(
            rule("apiextensions.k8s.io", crds, &["create", "patch"]),
            vec![format!("storedresources.{status}")],
        ));
        own_rules.push(rule(
            status,
            &["storedresources"],
            &["list", "create", "update", "delete"],
        ));
        own_rules.push(rule("", &["events"], &["create"]));
    }
    if registers {
        let names: Vec<_> = GroupVersion::served_by(installation.definitions)
            .iter()
            .map(GroupVersion::api_service_name)
            .collect();
        // A rule with no names would be for all of them.
        if !names.is_empty() {
            let verbs = ["get", "create", "patch"];
            cluster_rules.push(named(
                rule("apiregistration.k8s.io", &["apiservices"], &verbs),
                names,
            ));
        }
        let verbs = [READ, &["create", "patch", "update"]].concat();
        own_rules.push(named(
            rule("", &["secrets"], &verbs),
            vec![service.secret_name()],
        ));
    }

    let binding = |kind: &str, name: &str| {
        json!({
            "roleRef": {"apiGroup": RBAC, "kind": kind, "name": name},
            "subjects": [{"kind": "ServiceAccount", "namespace": service.namespace, "name": service.name}],
        })
    };
    // Outside its namespace, the name must not collide with another installation's.
    let (name, global) = (
        &service.name,
        format!("{}:{}", service.namespace, service.name),
    );
    let reader = binding("Role", "extension-apiserver-authentication-reader");
    let mut reader = service.object(API_VERSION, "RoleBinding", &global, reader);
    reader["metadata"]["namespace"] = "kube-system".into();
    let mut objects = vec![
        service.object("v1", "ServiceAccount", name, json!({})),
        service.cluster_object(
            API_VERSION,
            "ClusterRole",
            &global,
            json!({"rules": cluster_rules}),
        ),
        service.cluster_object(
            API_VERSION,
            "ClusterRoleBinding",
            &global,
            binding("ClusterRole", &global),
        ),
        reader,
    ];
    if !installation.adopted.is_empty() {
        let moving = format!("{global}:moving");
        let rules = json!({"rules": adoption::rules_while_moving()});
        objects.push(service.cluster_object(API_VERSION, "ClusterRole", &moving, rules));
        objects.push(service.cluster_object(
            API_VERSION,
            "ClusterRoleBinding",
            &moving,
            binding("ClusterRole", &moving),
        ));
    }
    if !own_rules.is_empty() {
        objects.push(service.object(API_VERSION, "Role", name, json!({"rules": own_rules})));
        objects.push(service.object(API_VERSION, "RoleBinding", name, binding("Role", name)));
    }
    for (namespace, rules) in installation.rules_by_namespace {
        let name = format!("{global}:program");
        for (kind, fields) in [
            ("Role", json!({"rules": rules})),
            ("RoleBinding", binding("Role", &name)),
        ] {
            let mut object = service.object(API_VERSION, kind, &name, fields);
            object["metadata"]["namespace"] = namespace.as_str().into();
            objects.push(object);
        }
    }
    objects
}

pub(super) fn rule(group: &str, resources: &[&str], verbs: &[&str]) -> Value {
    json!({"apiGroups": [group], "resources": resources, "verbs": verbs})
}

pub(super) fn named(mut rule: Value, names: Vec<String>) -> Value {
    rule["resourceNames"] = names.into();
    rule
}
