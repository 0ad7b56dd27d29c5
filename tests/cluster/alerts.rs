//! Each alert rule, in a real Prometheus, with its fault caused. So are the dashboard's queries run.
//!
//! The rules are loaded as they are shipped, so an alert counts as raised once it is pending.

use std::{collections::BTreeSet, process::Command};

use serde_json::{Value, json};

use crate::{
    shop::{CRD, GROUP, NOTES, note},
    site::{Site, sqlite},
    status::{WEBHOOKS, unreachable_webhook},
    support::{
        Client, Output, Postgres, Process, Scratch, Server, binary, encryption_config, eventually,
        eventually_some, free_port, on_a_small_disk, scratch,
    },
};

const RULES: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/apiservice/monitoring/alerts.yaml"
);
const DASHBOARD: &str = include_str!("../../apiservice/monitoring/dashboard.json");

struct Prometheus {
    api: Client,
    raised: BTreeSet<String>,
    _process: Process,
}

impl Prometheus {
    /// Each job has a name, a port and a bearer token.
    fn start(jobs: &[(&str, u16, String)]) -> Self {
        let job = |(name, port, token): &(&str, u16, String)| {
            json!({
                "job_name": name, "scheme": "https", "tls_config": {"insecure_skip_verify": true},
                "authorization": {"credentials": token}, "static_configs": [{"targets": [format!("127.0.0.1:{port}")]}],
            })
        };
        let global = json!({"scrape_interval": "1s", "evaluation_interval": "1s"});
        let config = json!({"global": global, "rule_files": [RULES], "scrape_configs": Value::from_iter(jobs.iter().map(job))});
        let (folder, port) = (scratch(), free_port());
        let mut command = Command::new("prometheus");
        command
            .arg("--config.file")
            .arg(folder.write("prometheus.yaml", config.to_string()));
        command
            .arg("--storage.tsdb.path")
            .arg(folder.join("data"))
            .arg(format!("--web.listen-address=127.0.0.1:{port}"));
        let (mut process, api) = (Process::spawn(&mut command), Client::plain(port));
        process.wait_until(|| api.code("/-/ready") == 200);
        Self {
            api,
            raised: BTreeSet::new(),
            _process: process,
        }
    }

    #[track_caller]
    fn query(&self, query: &str) -> Vec<Value> {
        let query: String = form_urlencoded::byte_serialize(query.as_bytes()).collect();
        self.api.get(&format!("/api/v1/query?query={query}")).ok()["data"]["result"]
            .as_array()
            .unwrap()
            .clone()
    }

    fn alerts(&self, job: &str) -> Vec<String> {
        let name = |it: &Value| {
            it["metric"]["alertname"]
                .as_str()
                .unwrap()
                .replace("KubeDelegate", "")
        };
        self.query(&format!("ALERTS{{job='{job}'}}"))
            .iter()
            .map(name)
            .collect()
    }

    /// The alert is quiet until `cause` has been done, which is repeated while it is awaited.
    #[track_caller]
    fn raises(&mut self, job: &str, alert: &str, mut cause: impl FnMut()) {
        assert!(
            !self.alerts(job).iter().any(|it| it == alert),
            "{alert} is raised already"
        );
        eventually(alert, || {
            cause();
            self.alerts(job).iter().any(|it| it == alert)
        });
        self.raised.insert(format!("KubeDelegate{alert}"));
    }

    #[track_caller]
    fn has(&mut self, job: &str, alert: &str) {
        eventually(alert, || self.alerts(job).iter().any(|it| it == alert));
        self.raised.insert(format!("KubeDelegate{alert}"));
    }

    #[track_caller]
    fn clears(&self, job: &str, alert: &str) {
        eventually(&format!("{alert} ends"), || {
            !self.alerts(job).iter().any(|it| it == alert)
        });
    }
}

fn dev_job<'a>(name: &'a str, server: &Server) -> (&'a str, u16, String) {
    let kubeconfig: Value =
        serde_saphyr::from_str(&std::fs::read_to_string(&server.kubeconfig).unwrap()).unwrap();
    (
        name,
        server.port,
        kubeconfig["users"][0]["user"]["token"]
            .as_str()
            .unwrap()
            .into(),
    )
}

/// With a certificate that has two days left.
fn expiring_server(site: &Site, port: u16) -> Process {
    let folder = scratch();
    let request = "req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=localhost -keyout tls.key -out tls.crt";
    Output::of(
        Command::new("openssl")
            .args(request.split(' '))
            .current_dir(folder.path()),
    )
    .ok();
    let flags = [
        "--tokens",
        "--store=memory",
        "--tls-cert-file=tls.crt",
        "--tls-private-key-file=tls.key",
    ];
    Process::spawn(
        site.plane
            .serve_command(binary(), port, &flags)
            .current_dir(folder.path()),
    )
}

#[test]
#[ignore = "needs a control plane, PostgreSQL and Prometheus; use tests/run"]
fn each_fault_raises_its_alert() {
    let (mut site, folder, mut postgres) = (Site::adopting("1s"), scratch(), Postgres::start());
    let file = |name: &str, text: String| folder.write(name, text).display().to_string();
    let crd = format!("--crd={}", file("crd.json", crate::shop::crd().to_string()));
    let keys = format!(
        "--encryption-provider-config={}",
        file("keys.json", encryption_config(&["first"]))
    );
    let policy = json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [{"level": "Metadata", "verbs": ["create"]}]});
    let policy = format!(
        "--audit-policy-file={}",
        file("policy.json", policy.to_string())
    );
    let mut on_postgres = Server::dev(
        binary(),
        &[
            &crd,
            "--store",
            &postgres.url(),
            &keys,
            &policy,
            "--audit-log-path=/dev/full",
        ],
    );
    let (program, disk) = on_a_small_disk();
    let cramped = Server::dev(
        program,
        &[
            &crd,
            &format!("--store=sqlite:{disk}/store.db"),
            "--keep-revisions=*=1d",
        ],
    );
    let expiring_port = free_port();
    let _expiring = expiring_server(&site, expiring_port);
    site.flags.extend([
        policy.clone(),
        format!("--audit-log-path={}", folder.join("audit.log").display()),
    ]);
    site.flags
        .push(format!("--expire=notes.{GROUP}=spec.done=true,Age>=1s"));
    site.own("a");
    site.plane.admin.post(WEBHOOKS, &unreachable_webhook()).ok();
    site.start();
    let mut prometheus = Prometheus::start(&[
        ("site", site.port, "admin-token".into()),
        ("expiring", expiring_port, "admin-token".into()),
        dev_job("postgres", &on_postgres),
        dev_job("cramped", &cramped),
    ]);

    prometheus.has("expiring", "CertificateExpiring");
    faults_of_a_database(&mut prometheus, &mut on_postgres, &mut postgres, &folder);
    faults_of_a_disk(&mut prometheus, &cramped);
    faults_in_a_cluster(&mut prometheus, &mut site, &folder);

    let rules: Value = serde_saphyr::from_str(&std::fs::read_to_string(RULES).unwrap()).unwrap();
    let shipped = BTreeSet::from_iter(
        rules["groups"][0]["rules"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["alert"].as_str().unwrap().to_owned()),
    );
    assert_eq!(prometheus.raised, shipped);
    let headings = include_str!("../../docs/guides/alerts.md")
        .lines()
        .filter_map(|line| line.strip_prefix("## "));
    assert_eq!(BTreeSet::from_iter(headings.map(String::from)), shipped);
}

fn faults_of_a_database(
    prometheus: &mut Prometheus,
    server: &mut Server,
    postgres: &mut Postgres,
    folder: &Scratch,
) {
    prometheus.has("postgres", "NoRecentBackup");
    prometheus.raises("postgres", "AuditEventsDropped", || {
        _ = server.admin.post(NOTES, &note(json!({"name": "a"})))
    });
    prometheus.raises("postgres", "EncryptionConfigInvalid", || {
        _ = folder.write("keys.json", "kind: [")
    });
    server.process.kill();
    folder.write("keys.json", encryption_config(&["other"]));
    assert!(
        !prometheus
            .alerts("postgres")
            .contains(&"EncryptionKeyMissing".into())
    );
    server.restart();
    prometheus.has("postgres", "EncryptionKeyMissing");
    prometheus.raises("postgres", "DatabaseUnreachable", || postgres.stop());
    prometheus.clears("postgres", "Down");
    prometheus.raises("postgres", "Down", || server.process.kill());
}

fn faults_of_a_disk(prometheus: &mut Prometheus, server: &Server) {
    let mut random = fastrand::Rng::with_seed(28);
    server.admin.post(NOTES, &note(json!({"name": "a"}))).ok();
    assert!(
        !prometheus
            .alerts("cramped")
            .contains(&"DiskAlmostFull".into())
    );
    let mut write = || {
        let text = String::from_iter((0..30_000).map(|_| random.alphanumeric()));
        server
            .admin
            .patch(&format!("{NOTES}/a"), &json!({"spec": {"text": text}}))
            .ok();
    };
    prometheus.raises("cramped", "HistoryEvicted", &mut write);
    eventually("the disk is measured while it is full", || {
        write();
        prometheus
            .alerts("cramped")
            .contains(&"DiskAlmostFull".into())
    });
    prometheus
        .raised
        .insert("KubeDelegateDiskAlmostFull".into());
}

fn faults_in_a_cluster(prometheus: &mut Prometheus, site: &mut Site, folder: &Scratch) {
    let admin = site.plane.admin.clone();
    prometheus.has("site", "AdoptionFailing");
    admin.delete(&format!("{WEBHOOKS}/gate")).ok();
    Output::of(
        Command::new(binary())
            .args(["backup", "--store", &site.store, "--to-dir"])
            .arg(folder.path()),
    )
    .ok();
    site.start();
    site.wait_until_adopted();
    admin.post(NOTES, &note(json!({"name": "b"}))).ok();
    // Enough that the refusals during the switch are few among them.
    eventually("no alert is left", || {
        (0..20).all(|_| admin.code(NOTES) == 200) && prometheus.alerts("site").is_empty()
    });
    the_dashboard_has_data(prometheus);

    admin.post(WEBHOOKS, &unreachable_webhook()).ok();
    let update = || {
        _ = admin.patch(
            &format!("{NOTES}/a"),
            &json!({"spec": {"count": fastrand::u32(..)}}),
        )
    };
    prometheus.raises("site", "RequestsFailing", || (0..10).for_each(|_| update()));
    prometheus.has("site", "WebhookCallsFailing");
    let mut done = note(json!({"name": "done"}));
    done["spec"]["done"] = json!(true);
    eventually("a pass has found nothing", || {
        !prometheus
            .query("kube_delegate_expiry_failures_total{job='site'}")
            .is_empty()
    });
    prometheus.raises("site", "ExpiryFailing", || _ = admin.post(NOTES, &done));

    let rule = json!({"apiGroups": ["apiextensions.k8s.io"], "apiVersions": ["*"], "resources": ["customresourcedefinitions/status"], "operations": ["UPDATE"]});
    let spec = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": "object.status.acceptedNames.?listKind.orValue('') != ''"}]});
    let policies = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolic";
    admin
        .post(
            &format!("{policies}ies"),
            &json!({"metadata": {"name": "no-seal"}, "spec": spec}),
        )
        .ok();
    admin.post(&format!("{policies}ybindings"), &json!({"metadata": {"name": "no-seal"}, "spec": {"policyName": "no-seal", "validationActions": ["Deny"]}})).ok();
    prometheus.raises("site", "CrdUnsealed", || {
        _ = admin.patch(
            &format!("{CRD}/status"),
            &json!({"status": {"acceptedNames": {"listKind": "NoteList"}}}),
        )
    });

    site.store = sqlite();
    assert!(!prometheus.alerts("site").contains(&"DatabaseHeld".into()));
    site.start();
    prometheus.has("site", "DatabaseHeld");
}

fn the_dashboard_has_data(prometheus: &Prometheus) {
    let dashboard: Value = serde_json::from_str(DASHBOARD).unwrap();
    let targets = dashboard["panels"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|panel| panel["targets"].as_array().unwrap());
    for target in targets {
        let query = target["expr"]
            .as_str()
            .unwrap()
            .replace("$job", "site")
            .replace("$__rate_interval", "1m");
        eventually_some(&query, || prometheus.query(&query).pop());
    }
}
