//! Groups that must stay in etcd.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::{
    admission::webhook_server::WebhookServer,
    shop::{GROUP, NOTES, api_service},
    site::Site,
    support::{Output, SERVER_USER, free_port},
};

const ADMISSION: &str = "/apis/admissionregistration.k8s.io/v1";

#[track_caller]
fn stays_in_etcd(site: &mut Site, cause: &str) {
    site.start();
    site.wait_for_log(cause);
    assert!(
        site.plane.admin.get(&api_service("v1")).ok()["spec"]["service"].is_null()
            && !site.is_sealed()
    );
    assert_eq!(site.plane.admin.code(NOTES), 200);
}

fn rules(group: &str, resource: &str) -> Value {
    json!([{"operations": ["CREATE"], "apiGroups": [group], "apiVersions": ["*"], "resources": [resource]}])
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn a_webhook_that_cannot_be_reached_keeps_the_group_in_etcd() {
    let mut site = Site::adopting("1s");
    let reachable = WebhookServer::start(&site.plane.serving);
    let webhook = |name: &str, port: u16, rules: Value| {
        let config = json!({
            "url": format!("https://127.0.0.1:{port}/"),
            "caBundle": BASE64_STANDARD.encode(&site.plane.serving_ca.cert),
        });
        json!({"name": name, "clientConfig": config, "rules": rules, "failurePolicy": "Ignore", "sideEffects": "None", "admissionReviewVersions": ["v1"]})
    };
    let webhooks = [
        webhook("fenced.example.com", free_port(), rules(GROUP, "*")),
        webhook("open.example.com", reachable.port, rules(GROUP, "notes")),
        webhook(
            "unconcerned.example.com",
            free_port(),
            rules(GROUP, "memos"),
        ),
        webhook("ruleless.example.com", free_port(), Value::Null),
    ];
    let configuration = json!({"metadata": {"name": "operator"}, "webhooks": webhooks});
    site.plane
        .admin
        .post(
            &format!("{ADMISSION}/validatingwebhookconfigurations"),
            &configuration,
        )
        .ok();

    stays_in_etcd(
        &mut site,
        "the webhook fenced.example.com cannot be reached",
    );
    site.flags.push("--adopt-despite=fenced.example.com".into());
    site.start();
    site.wait_until_adopted();
    assert_eq!(reachable.take_calls(), Vec::<Value>::new());
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn a_policy_on_the_servers_pods_that_takes_params_from_the_group_keeps_it_in_etcd() {
    let mut site = Site::adopting("1s");
    let admin = site.plane.admin.clone();
    let policy = json!({
        "paramKind": {"apiVersion": format!("{GROUP}/v1"), "kind": "Note"},
        "matchConstraints": {"resourceRules": rules("", "pods")},
        "validations": [{"expression": "true"}],
    });
    let params = json!({"name": "limits", "parameterNotFoundAction": "Allow"});
    let binding = json!({"policyName": "pods", "validationActions": ["Deny"], "paramRef": params});
    for (resource, spec) in [
        ("validatingadmissionpolicies", policy),
        ("validatingadmissionpolicybindings", binding),
    ] {
        admin
            .post(
                &format!("{ADMISSION}/{resource}"),
                &json!({"metadata": {"name": "pods"}, "spec": spec}),
            )
            .ok();
    }

    stays_in_etcd(
        &mut site,
        "the admission policy pods takes its params from it",
    );
    let others =
        json!({"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": [SERVER_USER]});
    let cure = json!({"spec": {"matchConstraints": {"namespaceSelector": {"matchExpressions": [others]}}}});
    admin
        .patch(
            &format!("{ADMISSION}/validatingadmissionpolicies/pods"),
            &cure,
        )
        .ok();
    site.wait_until_adopted();
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn a_cluster_that_enforces_no_policy_keeps_the_group_in_etcd() {
    let mut site = Site::adopting("1s");
    site.plane
        .restart_with(&["--disable-admission-plugins=ValidatingAdmissionPolicy"]);
    stays_in_etcd(&mut site, "does not enforce the policy");
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn the_name_of_a_crd_is_not_taken_for_a_group() {
    let mut site = Site::adopting("1s");
    let name = format!("notes.{GROUP}");
    site.flags[0] = format!("--adopt={name}");
    for mut command in [
        site.command(site.port),
        site.administer(&["release", &name, "--dry-run"]),
    ] {
        let refusal = Output::of(&mut command).err();
        assert!(
            refusal.contains(&format!("name {GROUP} instead")),
            "{refusal}"
        );
    }
}
