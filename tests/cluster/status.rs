//! Before a move, `survey`, and during and after it, the StoredResources.

use serde_json::{Value, json};

use crate::{
    installed::Installed,
    shop::{self, CRD, GROUP, NOTES, note},
    site::{Site, sqlite},
    support::{
        API_SERVICES, ControlPlane, Output, Process, encryption_config, eventually,
        eventually_some, note_crd, scratch, shell,
    },
};

const STATUS: &str = "/apis/status.delegate.example.com/v1/namespaces/kube-delegate/storedresources/notes.shop.example.com";
const POLICY: &str = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolic";
pub(crate) const WEBHOOKS: &str =
    "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";

/// The configuration `gate`, for updates of Notes, which leads to a port that nothing listens on.
pub(crate) fn unreachable_webhook() -> Value {
    let rule = json!({"apiGroups": [GROUP], "apiVersions": ["*"], "resources": ["notes"], "operations": ["UPDATE", "DELETE"]});
    let url = format!("https://127.0.0.1:{}/hunter2", crate::support::free_port());
    json!({"metadata": {"name": "gate"}, "webhooks": [{
        "name": "gate.example.com", "clientConfig": {"url": url}, "rules": [rule], "sideEffects": "None", "admissionReviewVersions": ["v1"],
    }]})
}

fn bind_a_policy_with_params(site: &Site) {
    let rules = json!({"resourceRules": unreachable_webhook()["webhooks"][0]["rules"]});
    let policy = json!({"paramKind": {"apiVersion": "v1", "kind": "ConfigMap"}, "matchConstraints": rules, "validations": [{"expression": "true"}]});
    let binding = json!({"policyName": "limits", "validationActions": ["Deny"], "paramRef": {"name": "a", "parameterNotFoundAction": "Allow"}});
    for (ending, spec) in [("ies", policy), ("ybindings", binding)] {
        site.plane
            .admin
            .post(
                &format!("{POLICY}{ending}"),
                &json!({"metadata": {"name": "limits"}, "spec": spec}),
            )
            .ok();
    }
}

#[track_caller]
fn status_when(site: &Site, field: &str, value: Value) -> Value {
    eventually_some(&format!("{field} is {value}"), || {
        let found = Some(site.plane.admin.get(STATUS)).filter(|it| it.code == 200)?;
        Some(found.json()["status"].take()).filter(|it| it[field] == value)
    })
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn a_group_that_kube_apiserver_encrypts_is_surveyed_blocked_adopted_and_held() {
    let folder = scratch();
    let theirs = folder.write(
        "theirs.json",
        encryption_config(&["theirs"]).replace("*.*", &format!("*.{GROUP}")),
    );
    let mut site = Site::adopting_on(
        ControlPlane::start_with(&[&format!(
            "--encryption-provider-config={}",
            theirs.display()
        )]),
        "3s",
    );
    let admin = site.plane.admin.clone();
    (0..37).for_each(|n| {
        _ = admin
            .post(NOTES, &note(json!({"name": format!("n{n}")})))
            .ok()
    });
    site.plane.install_crd(&note_crd("big.example.com"));
    for n in 0..20 {
        let large = json!({"apiVersion": "big.example.com/v1", "kind": "Note", "metadata": {"name": format!("n{n:02}")}, "spec": {"text": "x".repeat(1_100_000)}});
        admin
            .post(&NOTES.replace(GROUP, "big.example.com"), &large)
            .ok();
    }
    admin.post(WEBHOOKS, &unreachable_webhook()).ok();
    bind_a_policy_with_params(&site);
    // Its metrics start again, and a list is then served from its cache.
    site.plane.restart();
    eventually("the cache is warm", || {
        admin.code(&format!("{NOTES}?resourceVersion=0")) == 200
    });

    let untouched = || {
        [CRD, &shop::api_service("v1"), &format!("{WEBHOOKS}/gate")]
            .map(|path| admin.get(path).ok())
    };
    let before = untouched();
    let ranking = site.run(&["survey", "-o", "json"]).json();
    let groups = Value::from_iter(ranking["groups"].as_array().unwrap().iter().map(|it| {
        json!([
            it["name"],
            it["objects"],
            it["worthAdopting"],
            it["resources"][0]["estimated"]
        ])
    }));
    assert_eq!(
        groups,
        json!([
            ["big.example.com", 20, true, true],
            [GROUP, 37, false, false]
        ])
    );
    assert!((22_000_000..22_100_000).contains(&ranking["groups"][0]["bytes"].as_u64().unwrap()));
    let printed = shop::follow_guide(&site.plane, folder.path(), "Survey").ok();
    for part in [
        "~21.0Mi",
        "apiservices/v1.shop.example.com",
        "validatingwebhookconfigurations/gate",
        "gate.example.com at 127.0.0.1:",
        "kube-apiserver encrypts notes.shop",
        "configmaps, the params of the policy limits",
    ] {
        assert!(
            printed.contains(part) && !printed.contains("hunter2"),
            "{part} in {printed}"
        );
    }
    assert!(
        site.run(&["survey", "none.example.com"])
            .err()
            .contains("no CRD of none.example.com")
    );
    assert_eq!(untouched(), before);

    admin.delete(&format!("{WEBHOOKS}/gate")).ok();
    site.start();
    let blocked = status_when(&site, "phase", json!("Blocked"));
    assert!(
        blocked["message"].to_string().contains("in the clear"),
        "{blocked}"
    );
    assert_eq!(
        json!([blocked["objects"], blocked["sealed"]]),
        json!([0, false])
    );

    let ours = folder.write("ours.json", encryption_config(&["new", "old"]));
    site.flags
        .push(format!("--encryption-provider-config={}", ours.display()));
    site.start();
    status_when(&site, "phase", json!("Draining"));
    let label = || {
        let api_service = admin.get(&format!("{API_SERVICES}/v1.{GROUP}")).ok();
        api_service["metadata"]["labels"]["delegate.example.com/adopted"].clone()
    };
    assert!(label() == "false" || site.plane.objects_in_etcd(GROUP) == 0);
    let guide = include_str!("../../docs/guides/status.md");
    site.follow(guide, "Status").ok();
    assert_eq!(site.plane.objects_in_etcd(GROUP), 0);
    let adopted = json!({"phase": "Adopted", "objects": 37, "sealed": true, "held": false, "encryption": "new", "unusedKeys": ["old"]});
    eventually("all is well", || {
        admin.get(STATUS).ok()["status"] == adopted && label() == "true"
    });
    assert_eq!(
        site.run(&["survey", GROUP, "-o", "json"]).json()["groups"][0]["reason"],
        "adopted already"
    );

    let store = std::mem::replace(&mut site.store, sqlite());
    site.start();
    let held = status_when(&site, "held", json!(true));
    assert!(
        held["phase"] == "Adopted" && held["message"].to_string().contains("resume"),
        "{held}"
    );
    site.store = store;
    site.start();
    status_when(&site, "held", json!(false));
    let mut command = shell(folder.path(), crate::support::scripts(guide, "Status")[0]);
    command.env("KUBECONFIG", site.plane.kubeconfig("admin"));
    let described = eventually_some("the last Event", || {
        Some(Output::of(&mut command).ok()).filter(|it| it.contains("Resumed"))
    });
    let events = described.split_once("Events:").unwrap().1;
    for reason in [
        "Blocked",
        "Draining",
        "Sealed",
        "Adopted",
        "KeyUnused",
        "Held",
    ] {
        assert!(
            events.contains(&format!(" {reason} ")),
            "{reason} in {described}"
        );
    }
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn a_group_stays_in_etcd_until_the_server_may_read_the_params_of_its_policies() {
    let (site, folder) = (Site::adopting("1s"), scratch());
    bind_a_policy_with_params(&site);
    site.plane
        .admin
        .delete("/api/v1/namespaces/kube-delegate/services/kube-delegate")
        .ok();
    let install = format!(
        "kube-delegate manifests --adopt {GROUP} --register --image unused | kubectl apply --server-side -f -"
    );
    Output::of(shell(folder.path(), &install).env("KUBECONFIG", site.plane.kubeconfig("admin")))
        .ok();
    let installed = Installed::new(&site.plane, "kube-delegate");
    let _pod = Process::spawn(&mut installed.command(installed.port));
    let blocked = status_when(&site, "phase", json!("Blocked"));
    assert!(
        blocked["message"]
            .to_string()
            .contains("params from configmaps"),
        "{blocked}"
    );
    site.follow(include_str!("../../docs/reference/admission.md"), "Params")
        .ok();
    status_when(&site, "phase", json!("Draining"));
}
