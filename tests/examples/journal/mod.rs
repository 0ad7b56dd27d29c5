//! `examples/journal`.

mod fixture;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use self::fixture::{Journal, Registrar, entries, entry};
use crate::{
    installed::{PLANE, refused},
    support::{Client, Process, eventually, note_crd},
};

const CRD: &str = "crd/records.backing.journal.example.com";

/// Leaves the cluster as if the journal had never run.
fn uninstall_records(journal: &Journal) {
    journal.run(&["delete", CRD, "--ignore-not-found"]).ok();
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn two_replicas_bootstrap_together_and_keep_edits() {
    let journal = Journal::new();
    uninstall_records(&journal);
    let [mut first, second] = std::thread::scope(|scope| {
        let commands = ["first", "second"].map(|name| journal.command(name, &[]));
        commands
            .map(|(command, port)| scope.spawn(move || PLANE.start_server(command, port)))
            .map(|it| it.join().unwrap())
    });
    let established = "-ojsonpath={.status.conditions[?(@.type=='Established')].status}";
    assert_eq!(journal.run(&["get", CRD, established]).ok(), "True");
    let config = || journal.run(&["get", "configmap/journal", "-ojson"]).json()["data"].take();
    assert_eq!(
        config(),
        json!({"domain": "journal.example.com", "registrar": ""})
    );
    let created = first
        .admin
        .post(
            &entries(&journal.namespace),
            &entry("shared", "App/a", None),
        )
        .ok();
    let shows = |client: &Client| {
        client.get(&entries(&journal.namespace)).ok()["items"] == json!([created])
    };
    eventually("the other replica lists it", || shows(&second.admin));

    journal
        .run(&[
            "patch",
            "configmap/journal",
            "-p",
            r#"{"data":{"domain":"edited.example.com"}}"#,
        ])
        .ok();
    first.restart();
    assert_eq!(config()["domain"], "edited.example.com");
    assert!(shows(&first.admin));
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn a_signal_or_a_failure_ends_the_start_up_hooks() {
    let mut journal = Journal::new();
    uninstall_records(&journal);
    // While another CRD has its kind, the journal's is not Established.
    let mut rival = note_crd("backing.journal.example.com");
    rival["spec"]["names"]["kind"] = "Record".into();
    PLANE.install_crd(&rival);
    let mut waiting = Process::spawn(&mut journal.command("waiting", &[]).0);
    waiting.wait_until(|| journal.run(&["get", CRD]).success);
    waiting.signal("TERM");
    assert!(waiting.wait().success());
    journal
        .run(&["delete", "crd/notes.backing.journal.example.com"])
        .ok();

    journal.namespace = "Not_A_Name".into();
    let mut failing = Process::spawn(&mut journal.command("failing", &[]).0);
    assert!(!failing.wait().success());
    assert!(failing.log().contains("the start-up hook namespace failed"));
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn nothing_runs_until_the_records_can_be_listed() {
    let (journal, registrar) = (Journal::new(), Registrar::start(0));
    journal.renew_with(&registrar);
    let role = "/apis/rbac.authorization.k8s.io/v1/clusterroles/journal:journal";
    let set_rules = |rules: &Value| {
        PLANE.admin.patch(role, &json!({"rules": rules})).ok();
        // Once a later grant applies, so does that.
        PLANE.grant("nobody", None, json!([]));
    };
    let granted = PLANE.admin.get(role).ok()["rules"].take();
    let mut withheld = granted.clone();
    let on_records = withheld
        .as_array_mut()
        .unwrap()
        .iter_mut()
        .find(|rule| rule["resources"] == json!(["records"]));
    on_records.unwrap()["verbs"]
        .as_array_mut()
        .unwrap()
        .retain(|verb| verb != "list");
    set_rules(&withheld);

    let (mut command, port) = journal.command("patient", &[]);
    let mut patient = Process::spawn(&mut command);
    let mut hasty = Process::spawn(&mut journal.command("hasty", &["--readiness-timeout=2s"]).0);
    assert!(!hasty.wait().success());
    assert!(
        hasty
            .log()
            .contains("the readiness gate entries.journal.example.com failed")
    );
    assert!(hasty.log().contains(r#"cannot list resource \"records\""#));

    let direct = Client::new(port, &PLANE.serving_ca.cert).with_token("admin-token");
    patient.wait_until(|| direct.code("/livez") == 200);
    let readiness = direct.get("/readyz");
    assert!(
        readiness.code == 500
            && readiness
                .text()
                .contains("[-]entries.journal.example.com failed")
    );
    assert_eq!(direct.code(&entries(&journal.namespace)), 503);
    assert_eq!((registrar.callers().len(), journal.leader()), (0, None));

    set_rules(&granted);
    patient.wait_until(|| direct.code("/readyz") == 200 && registrar.callers() == ["patient"]);
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn an_entry_names_its_creator_and_cannot_be_replayed() {
    let journal = Journal::new();
    let _served = journal.serve(&[]);
    let rule = json!([{"apiGroups": ["journal.example.com"], "resources": ["entries"], "verbs": ["create"]}]);
    PLANE.grant("alice", Some(&journal.namespace), rule);
    PLANE.wait_for_openapi("journal.example.com/v1");

    let (before, mut forged) = (Timestamp::now(), entry("deployed", "App/shop", None));
    (forged["actor"], forged["details"]) =
        ("bob".into(), json!({"replicas": [1, {"any": "thing"}]}));
    let created = journal.create(&forged, &["--as=alice"]).json();
    assert_eq!(
        json!([created["actor"], created["severity"], created["details"]]),
        json!(["alice", "info", forged["details"]])
    );
    let observed = created["observed"].as_str().unwrap();
    assert!(
        (before..Timestamp::now()).contains(&observed.parse().unwrap()),
        "{observed}"
    );

    let name = created["metadata"]["name"].as_str().unwrap();
    let mut replay = entry("deployed", "App/shop", Some(observed));
    refused(journal.create(&replay, &[]), &["(AlreadyExists)", name]);
    replay["severity"] = "fatal".into();
    refused(journal.create(&replay, &[]), &["is invalid", "severity"]);
    replay["severity"] = "error".into();
    assert_eq!(journal.create(&replay, &[]).json()["actor"], "admin");

    let table = journal.run(&["get", "entry", name, "--no-headers"]).ok();
    assert_eq!(
        table.split_whitespace().take(4).collect::<Vec<_>>(),
        [name, "Test", "App/shop", "alice"]
    );
    journal.run(&["delete", "entry", name]).ok();
    assert_eq!(journal.descriptions(&[]), ["deployed"]);
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn selectors_filter_lists_and_watches() {
    let journal = Journal::new();
    let _served = journal.serve(&[]);
    let path = entries(&journal.namespace);
    let mut watch = PLANE.admin.watch(&format!(
        "{path}?watch=true&fieldSelector=since=3h,prefix=App/"
    ));
    let ago = |hours| {
        format!(
            "{:.6}",
            Timestamp::now() - SignedDuration::from_hours(hours)
        )
    };
    let names = [
        ("a", "App/shop", "2025-01-01T00:00:00Z"),
        ("b", "App/shop-2", "2025-01-01T00:00:00.000001Z"),
        ("c", "Image/shop", &ago(2)),
        ("d", "App/blog", &ago(0)),
    ]
    .map(|(description, resource, observed)| {
        let created = PLANE
            .admin
            .post(&path, &entry(description, resource, Some(observed)))
            .ok();
        created["metadata"]["name"].as_str().unwrap().to_owned()
    });
    assert_eq!(watch.event()["object"]["description"], "d");

    for (selector, expected) in [
        ("since=2025-01-01T00:00:00.000001Z", "bcd"),
        ("until=2025-01-01T01:00:00+01:00", "a"),
        ("since=90m", "d"),
        ("since=3h,until=1h", "c"),
        ("prefix=App/shop", "ab"),
        ("prefix!=App/", "c"),
        (&format!("prefix={}", &names[2][..12]), "c"),
    ] {
        assert_eq!(
            journal
                .descriptions(&["--chunk-size=1", "--field-selector", selector])
                .concat(),
            expected,
            "{selector}"
        );
    }
    for selector in ["since=yesterday", "until=-1h", "prefix=", "colour=red"] {
        refused(
            journal.run(&["get", "entries", "--field-selector", selector]),
            &["(BadRequest)"],
        );
        assert_eq!(
            PLANE
                .admin
                .code(&format!("{path}?watch=true&fieldSelector={selector}")),
            400
        );
    }
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn retention_keeps_the_newest_and_then_only_the_young() {
    let journal = Journal::new();
    uninstall_records(&journal);
    let (registered, mut server) = journal.serve(&["--max-entries=5", "--trim-period=200ms"]);
    let namespaces = [journal.namespace.clone(), PLANE.namespace()];
    let watch = PLANE
        .admin
        .watch("/apis/journal.example.com/v1/entries?watch=true");
    let mut order: Vec<usize> = (10..22).collect();
    fastrand::Rng::with_seed(7).shuffle(&mut order);
    for second in order {
        let entry = entry(
            &second.to_string(),
            "App/a",
            Some(&format!("2025-01-01T00:00:{second}Z")),
        );
        PLANE
            .admin
            .post(&entries(&namespaces[second % 2]), &entry)
            .ok();
    }
    let deletions = watch.filter(|event| event["type"] == "DELETED").take(7);
    let mut deleted: Vec<_> = deletions
        .map(|event| event["object"]["description"].as_str().unwrap().to_owned())
        .collect();
    deleted.sort();
    assert_eq!(deleted, ["10", "11", "12", "13", "14", "15", "16"]);
    assert_eq!(
        journal.descriptions(&["--all-namespaces"]),
        ["17", "18", "19", "20", "21"]
    );

    drop(registered);
    server.process.kill();
    let _served = journal.serve(&[
        "--max-age=1s",
        "--purge-period=200ms",
        "--leader-elect=false",
    ]);
    eventually("the rest are purged", || {
        journal.descriptions(&["--all-namespaces"]).is_empty()
    });
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn only_the_leader_renews() {
    let (journal, registrar) = (Journal::new(), Registrar::start(2));
    journal.renew_with(&registrar);
    let election = [
        "--leader-elect-lease-duration=8s",
        "--leader-elect-renew-deadline=7s",
        "--leader-elect-retry-period=300ms",
    ];
    // With a day between its runs, the second and third calls can only be retries.
    let mut first = journal.replica("first", &[&election[..], &["--retry-delay=300ms"]].concat());
    eventually("the first replica leads", || {
        journal.leader().as_deref() == Some("first")
    });
    let mut second = journal.replica(
        "second",
        &[&election[..], &["--renew-period=200ms"]].concat(),
    );
    eventually("the renewal succeeds", || {
        first.log().contains("renewed the domain")
    });
    assert_eq!(registrar.callers(), ["first"; 3]);

    first.process.kill();
    eventually("the survivor renews, and again", || {
        let calls = registrar.callers().len();
        assert!(calls == 3 || journal.leader().as_deref() == Some("second"));
        calls >= 5
    });
    assert_eq!(registrar.callers()[3..5], ["second"; 2]);

    second.process.signal("TERM");
    assert!(second.process.wait().success());
    assert_eq!(journal.leader(), None);
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn each_replica_has_a_log_level_that_can_be_changed() {
    const PATH: &str = "/debug/loglevel";
    let journal = Journal::new();
    let server = journal.replica("changed", &["--trim-period=100ms"]);
    let (mut command, port) = journal.command("other", &["--leader-elect=false"]);
    command.env("RUST_LOG", "warn");
    let other = PLANE.start_server(command, port);
    let put =
        |client: &Client, level: &'static str| client.send("PUT", PATH, "text/plain", level).code;

    assert_eq!(
        (put(&server.admin, "loud"), put(&server.admin, "")),
        (400, 400)
    );
    for stranger in [&server.client("bob"), &server.anonymous] {
        assert_eq!((put(stranger, "debug"), stranger.code(PATH)), (403, 403));
    }
    assert_eq!(server.admin.get(PATH).text(), "info\n");
    assert!(!server.log().contains("DEBUG"));

    server
        .kubectl()
        .run_with(&["replace", "--raw", PATH, "-f-"], "debug")
        .ok();
    eventually("a task logs at debug level", || {
        server.log().contains("deleting entries")
    });
    assert_eq!(
        (server.admin.get(PATH).text(), other.admin.get(PATH).text()),
        ("debug\n".into(), "warn\n".into())
    );
    assert!(!other.log().contains("INFO"));
}
