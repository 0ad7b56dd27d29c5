//! The Helm chart prints what `manifests` does. `tests/pods` installs it.

use std::path::Path;

use serde_json::{Value, json};

use crate::support::{ControlPlane, Output, check_each, scratch, shell};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

const POD: &str = r#"
tolerations: [{key: dedicated, operator: Exists}]
nodeSelector: {pool: system}
affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: zone, labelSelector: {}}]}}
extraVolumes: [{name: audit, configMap: {name: audit-policy}}]
extraVolumeMounts: [{name: audit, mountPath: /etc/audit}]
"#;

fn run(script: &str) -> Output {
    let folder = scratch();
    folder.write("pod.yaml", POD);
    let widgets = std::fs::read_to_string(Path::new(ROOT).join("examples/widgets.yaml")).unwrap();
    let notes = crate::support::note_crd("a.example.com");
    folder.write(
        "crds.yaml",
        format!("\u{FEFF}{widgets}\n--- # the next\n{notes}\n---\n").replace('\n', "\r\n"),
    );
    Output::of(&mut shell(folder.path(), script))
}

fn helm(values: &str) -> Output {
    run(&format!(
        "helm template shop {ROOT}/apiservice --namespace ops --no-hooks --set image=registry/server:1 {values}"
    ))
}

/// Without the Namespace, which Helm makes itself, and without differences that mean nothing.
fn objects(yaml: &str) -> Vec<Value> {
    fn tidy(value: &mut Value) {
        match value {
            Value::Object(fields) => {
                fields.retain(|key, _| {
                    !["kube-delegate/checksum", "helm.sh/resource-policy"].contains(&&**key)
                });
                fields.values_mut().for_each(tidy);
                fields.retain(|key, value| key != "annotations" || *value != json!({}));
            }
            Value::Array(items) => {
                items.iter_mut().for_each(tidy);
                items.sort_by_key(Value::to_string);
            }
            Value::String(text) if text.starts_with("{\"") => {
                *value = serde_json::from_str(text).unwrap()
            }
            _ => {}
        }
    }
    let mut objects: Vec<Value> = serde_saphyr::from_multiple(yaml).unwrap();
    objects.retain(|it| it.is_object() && it["kind"] != "Namespace");
    objects.iter_mut().for_each(tidy);
    objects.sort_by_key(|it| json!([it["kind"], it["metadata"]["name"]]).to_string());
    objects
}

#[test]
#[ignore = "needs Helm; use tests/run"]
fn it_installs_what_manifests_prints() {
    let cases = [
        ("--set tokens=true", "--tokens --register"),
        (
            "--set tokens=true,store=memory,certificate=cert-manager",
            "--tokens --store memory --cert-manager",
        ),
        (
            "--set-file crds.all=crds.yaml --set tokens=true,certificate=cert-manager",
            "--crd crds.yaml --tokens --cert-manager",
        ),
        (
            "--set-file crds.all=crds.yaml --set volumeSize=1Ti,storageClass=fast,backup.schedule=@daily,backup.keep=3,encrypt=true -f pod.yaml",
            "--crd crds.yaml --register --volume-size 1Ti --storage-class fast --backup-schedule @daily --backup-keep 3 --encrypt --pod-file pod.yaml",
        ),
        (
            "--set 'adopt={a.io,b.io},store=postgres,replicas=2,prometheus=true,alerts=true,resources.limits.memory=2Gi,args={--keep-deleted=*=1d}'",
            "--adopt a.io --adopt b.io --register --store postgres --replicas 2 --prometheus --alerts --limits memory=2Gi '--keep-deleted=*=1d'",
        ),
        (
            "--set 'adopt={a.io},store=postgres,storeSecret=db,storeCaSecret=ca,backup.schedule=@daily,hostNetwork=true,port=9443,priorityClassName=high' -f pod.yaml",
            "--adopt a.io --register --store postgres --store-secret db --store-ca-secret ca --backup-schedule @daily --host-network --priority-class high \
             --pod-file pod.yaml -- --secure-port=9443",
        ),
    ];
    check_each(cases, |(values, flags)| {
        let printed = run(&format!(
            "kube-delegate manifests --name shop --namespace ops --image registry/server:1 {flags}"
        ));
        let (charted, printed) = (objects(&helm(values).ok()), objects(&printed.ok()));
        for (charted, printed) in charted.iter().zip(&printed) {
            assert!(charted == printed, "{values}\n{charted}\n{printed}");
        }
        assert_eq!(charted.len(), printed.len());
    });
    let chart: Value = serde_saphyr::from_str(include_str!("../../apiservice/Chart.yaml")).unwrap();
    assert_eq!(
        [&chart["version"], &chart["appVersion"]],
        [env!("CARGO_PKG_VERSION"); 2]
    );
}

#[test]
#[ignore = "needs Helm; use tests/run"]
fn values_that_could_not_work_are_refused() {
    let cases = [
        ("", "nothing to serve"),
        ("--set tokens=true,replicas=2", "only PostgreSQL"),
        ("--set tokens=true,encrpyt=true", "encrpyt"),
        (
            "--set 'adopt={a.io},store=memory'",
            "need store=sqlite or postgres",
        ),
        ("--set crds.a=crds.yaml", "--set-file"),
    ];
    check_each(cases, |(values, cause)| {
        let refusal = helm(values).err();
        assert!(refusal.contains(cause), "{refusal}");
    });
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn the_manifests_of_either_store_apply_over_the_others() {
    let kubectl = ControlPlane::shared().kubectl("admin");
    for apply in [&["apply", "-f-"][..], &["apply", "--server-side", "-f-"]] {
        let name = crate::support::unique("server");
        for store in [
            "sqlite",
            "postgres --replicas 2",
            "sqlite --host-network",
            "postgres --host-network",
            "sqlite",
        ] {
            let flags =
                "--tokens --register --backup-schedule @daily --encrypt --pod-file pod.yaml";
            kubectl
                .run_with(
                    apply,
                    run(&format!(
                        "kube-delegate manifests --name {name} {flags} --store {store}"
                    ))
                    .ok(),
                )
                .ok();
            let pod = kubectl
                .run(&["get", "deployment", &name, "-n", &name, "-ojson"])
                .ok();
            assert_eq!(
                [pod.contains("url-file:"), pod.contains("claimName")],
                [store.starts_with("postgres"), store.starts_with("sqlite")]
            );
        }
    }
}
