//! What the flags of `manifests` add.

use std::process::Command;

use serde_json::{Value, json};

use super::manifests;
use crate::{
    installed::{Installed, decode},
    notes::Notes,
    support::{
        Authority, Client, ControlPlane, Postgres, Process, eventually_some, note_crd, scratch,
        tool, unique,
    },
};

fn printed(kind: &str, yaml: &str) -> Value {
    let objects: Vec<Value> = serde_saphyr::from_multiple(yaml).unwrap();
    objects
        .into_iter()
        .find(|object| object["kind"] == kind)
        .expect(kind)
}

fn pod(yaml: &str) -> Value {
    printed("Deployment", yaml)["spec"]["template"]["spec"].take()
}

fn postgres_with_tls(authority: &Authority) -> Postgres {
    let mut postgres = Postgres::start();
    let serving = authority.serving(&[]);
    postgres.write("server.crt", &serving.cert);
    postgres.write("server.key", &serving.key);
    postgres.write("postgresql.auto.conf", "ssl = on");
    postgres.restart();
    postgres
}

fn token_controller(plane: &ControlPlane) -> Process {
    let mut command = Command::new(tool("kube-controller-manager"));
    command.args([
        "--controllers=serviceaccount-token-controller",
        "--leader-elect=false",
        "--secure-port=0",
    ]);
    command.arg("--kubeconfig").arg(plane.kubeconfig("admin"));
    Process::spawn(
        command
            .arg("--service-account-private-key-file")
            .arg(&plane.serving.key_file),
    )
}

#[test]
#[ignore = "needs a control plane and PostgreSQL; use tests/run"]
fn a_large_crd_is_served_from_a_verified_database_and_scraped() {
    let plane = ControlPlane::shared();
    let _tokens = token_controller(plane);
    let notes = Notes::new(plane);
    let api_service = notes.api_service();
    let _registered = plane.adopt(&api_service);
    let mut crd = note_crd(&notes.group);
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["description"] =
        "Long words. ".repeat(100_000).into();
    let authority = Authority::new("database");
    let postgres = postgres_with_tls(&authority);

    let name = unique("server");
    let yaml = manifests(&[
        &format!("--name={name}"),
        &format!(
            "--crd={}",
            scratch().write("crd.json", crd.to_string()).display()
        ),
        "--store=postgres",
        &format!("--store-ca-file={}", authority.cert_file.display()),
        "--limits=memory=1Gi",
        "--prometheus=scrape-config",
        "--",
        "--secure-port=444",
    ]);
    plane
        .kubectl("admin")
        .run_with(&["apply", "--server-side", "-f-"], yaml.ok())
        .ok();
    let url = format!(
        "{}?sslmode=verify-full\n",
        postgres.url().replace("127.0.0.1", "localhost")
    );
    let secret = json!({"metadata": {"name": format!("{name}-store")}, "stringData": {"url": url}});
    plane
        .admin
        .post(&format!("/api/v1/namespaces/{name}/secrets"), &secret)
        .ok();

    let installed = Installed::new(plane, &name);
    let mut pod = Process::spawn(&mut installed.command(installed.port));
    installed.wait(&mut pod, installed.port, &api_service);
    let direct = installed
        .as_aggregator(installed.port, &api_service)
        .unwrap();
    direct
        .with_token("alice-token")
        .post(&notes.path, &notes.note("a", "hello"))
        .ok();

    let files = plane
        .admin
        .get(&format!(
            "/api/v1/namespaces/{name}/configmaps/{name}-metrics"
        ))
        .ok()["data"]
        .take();
    let config: Value = serde_saphyr::from_str(files["scrape.yaml"].as_str().unwrap()).unwrap();
    let server_name = config["scrape_configs"][0]["tls_config"]["server_name"]
        .as_str()
        .unwrap();
    let token = eventually_some("the token is issued", || {
        Some(installed.secret(&format!("{name}-metrics"))["token"].take()).filter(Value::is_string)
    });
    let prometheus = Client::new(installed.port, files["ca.crt"].as_str().unwrap())
        .with_server_name(server_name);
    let prometheus = prometheus.with_token(&decode(&token));
    assert!(
        prometheus
            .get("/metrics")
            .text()
            .contains("apiserver_request_total")
    );
    assert_eq!(prometheus.code(&notes.path), 403);
}

#[test]
fn the_pod_follows_the_flags() {
    let line = "--tokens --register --requests=cpu=2 --limits=memory=100Mi,cpu=4 --prometheus -- \
                --secure-port 9443 --service-port=8443 --shutdown-delay-duration=1m";
    let yaml = manifests(&Vec::from_iter(line.split(' '))).ok();
    let pod = pod(&yaml);
    let container = &pod["containers"][0];
    assert_eq!(container["ports"][0]["containerPort"], 9443);
    assert_eq!(
        container["args"]
            .to_string()
            .matches("--secure-port")
            .count(),
        1
    );
    assert_eq!(pod["terminationGracePeriodSeconds"], 125);
    assert_eq!(printed("Service", &yaml)["spec"]["ports"][0]["port"], 8443);
    let resources = json!({"requests": {"cpu": "2", "memory": "100Mi"}, "limits": {"cpu": "4", "memory": "100Mi"}});
    assert_eq!(container["resources"], resources);
    let endpoint = &printed("ServiceMonitor", &yaml)["spec"]["endpoints"][0];
    assert_eq!(
        endpoint["tlsConfig"]["ca"],
        json!({"secret": {"name": "kube-delegate-tls", "key": "ca.crt"}})
    );
}

#[test]
fn the_urls_ca_is_mounted_where_the_url_expects_it() {
    let authority = Authority::new("database");
    let path = authority.cert_file.to_str().unwrap();
    let yaml = manifests(&[
        "--tokens",
        "--register",
        &format!("--store=postgres://db/app?sslrootcert={path}"),
    ])
    .ok();
    assert_eq!(
        printed("ConfigMap", &yaml)["data"]["ca.crt"],
        authority.cert
    );
    let mounts = pod(&yaml)["containers"][0]["volumeMounts"].take();
    assert!(
        mounts
            .as_array()
            .unwrap()
            .contains(&json!({"name": "store-ca", "mountPath": path, "subPath": "ca.crt"}))
    );
}

#[test]
fn a_secret_flag_comes_from_a_secret() {
    let line = "--tokens --register --secret-flag=max-watches -- --max-watches hunter2 --store=postgres://a:hunter2@db";
    let output = manifests(&Vec::from_iter(line.split(' ')));
    assert!(!format!("{output:?}").contains("hunter2"), "{output:?}");
    assert!(
        output
            .stdout
            .contains("create secret generic kube-delegate-flags --from-file=max-watches=FILE")
    );
    let container = pod(&output.ok())["containers"][0].take();
    assert!(
        container["args"]
            .to_string()
            .contains(r#""--max-watches","$(FLAG_MAX_WATCHES)""#)
    );
    let source = json!({"secretKeyRef": {"name": "kube-delegate-flags", "key": "max-watches"}});
    assert_eq!(
        container["env"][0],
        json!({"name": "FLAG_MAX_WATCHES", "valueFrom": source})
    );
}

#[test]
fn mistakes_are_named() {
    let crd = format!(
        "--crd={}",
        scratch()
            .write("crd.json", note_crd("example.com").to_string())
            .display()
    );
    for (args, expected) in [
        (
            &[&crd, "--tokens"][..],
            "notes.example.com is defined twice",
        ),
        (
            &["--requests=memory=2Gi", "--limits=memory=1Gi"],
            "more memory than its limit",
        ),
        (&["--limits=memory=1GB"], "not a quantity"),
        (&["--store-ca-secret=ca"], "--store=postgres"),
        (&["--", "--secure-port=0"], "--secure-port must be"),
    ] {
        let refusal = manifests(&[&[crd.as_str()][..], args].concat()).err();
        assert!(refusal.contains(expected), "{refusal}");
    }
}

#[test]
fn what_serve_would_refuse_is_not_printed() {
    let crd = format!(
        "--crd={}",
        scratch()
            .write("crd.json", note_crd("example.com").to_string())
            .display()
    );
    let mut same_kind = note_crd("example.com");
    same_kind["metadata"]["name"] = "memos.example.com".into();
    same_kind["spec"]["names"] = json!({"kind": "Note", "plural": "memos"});
    let same_kind = format!(
        "--crd={}",
        scratch().write("crd.json", same_kind.to_string()).display()
    );
    for (line, cause) in [
        ("-- --secure-prot=1", "unexpected argument '--secure-prot'"),
        (
            "-- --db-password hunter2",
            "unexpected argument '--db-password'",
        ),
        ("-- redis://:hunter2@db", "unexpected argument"),
        ("-- --help", "--help would end it"),
        (
            "-- --request-timeout=soon",
            "invalid value 'soon' for '--request-timeout",
        ),
        (
            "--max-watches=1 -- --max-watches=2",
            "cannot be used multiple times",
        ),
        ("-- --register", "cannot be used with"),
        ("--register -- --cert-dir=/certs", "cannot be used with"),
        (
            "--adopt=shop.example.com --cert-manager",
            "--adopt needs --register",
        ),
        (
            "--register -- --adopt=example.com",
            "so leave out notes.example.com",
        ),
        (
            "--register --adopt=shop.example.com -- --store=memory",
            "memory would lose them",
        ),
        ("-- --store=mysql://db", "sqlite:"),
        ("-- --tls-min-version=1.3", "VersionTLS13"),
        (
            "-- --requestheader-allowed-names=a",
            "needs --requestheader-client-ca-file",
        ),
        (
            "-- --enable-admission-plugins=ResourceQuota --disable-admission-plugins=ResourceQuota",
            "is in both",
        ),
        (
            "--token-max-ttl=1h -- --tokens --token-default-ttl=2h",
            "no more than --token-max-ttl",
        ),
        (&same_kind, "both have the"),
    ] {
        let output = manifests(&Vec::from_iter(
            [crd.as_str()].into_iter().chain(line.split(' ')),
        ));
        assert!(
            !output.success && output.stdout.is_empty() && output.stderr.contains(cause),
            "{line}: {output:?}"
        );
        assert!(!output.stderr.contains("hunter2"), "{output:?}");
    }
    // These files are in the image, and the variable is in the pod.
    manifests(&[
        &crd,
        "--",
        "--crd=/in/the/image",
        "--client-ca-file=/ca.crt",
        "--request-timeout=$(TIMEOUT)",
    ])
    .ok();
}

#[test]
fn a_mistyped_keyword_of_a_crd_is_named() {
    let mut crd = note_crd("example.com");
    crd["spec"]["versions"][0]["subresorces"] = json!({"status": {}});
    let output = manifests(&[
        "--register",
        "--crd",
        scratch()
            .write("crd.json", crd.to_string())
            .to_str()
            .unwrap(),
    ]);
    assert!(
        output.success && output.stderr.contains("spec.versions[0].subresorces"),
        "{}",
        output.stderr
    );
}
