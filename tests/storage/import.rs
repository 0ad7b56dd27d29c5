//! `import` and `export` with files, and the jump that versions make.

use std::process::Command;

use serde_json::{Value, json};

use super::{NOTES, create, note, serve, stored, version, watch};
use crate::support::{Output, Postgres, binary, note_crd, scratch};

/// The version that the notes had where they come from.
const OLD: u64 = 5_000_000;

pub(crate) fn run(command: &str, store: &str, args: &[&str]) -> Output {
    run_with(&note_crd("storage.example.com"), command, store, args)
}

fn run_with(crd: &Value, command: &str, store: &str, args: &[&str]) -> Output {
    let crd = scratch().write("crd.json", crd.to_string());
    Output::of(
        Command::new(binary())
            .args([command, "--store", store, "--crd"])
            .arg(crd)
            .args(args),
    )
}

pub(crate) fn import(store: &str, text: impl ToString, args: &[&str]) -> Output {
    let file = scratch().write("notes.yaml", text.to_string());
    run(
        "import",
        store,
        &[&["--from-file", file.to_str().unwrap()], args].concat(),
    )
}

#[track_caller]
pub(crate) fn says(output: Output, success: bool, expected: &str) {
    let last = output.stderr.lines().last().unwrap_or_default();
    assert!(
        output.success == success && last.contains(expected),
        "{output:?}"
    );
}

/// The stored notes, without their versions.
pub(crate) fn exported(store: &str) -> Value {
    unversioned(run("export", store, &["-o", "json"]).json()["items"].take())
}

fn unversioned(mut notes: Value) -> Value {
    for note in notes.as_array_mut().unwrap() {
        note["metadata"]
            .as_object_mut()
            .unwrap()
            .remove("resourceVersion");
    }
    notes
}

pub(crate) fn old_note(name: &str, text: &str) -> Value {
    let mut note = note(name, json!({"text": text}));
    note["metadata"] = json!({
        "name": name, "namespace": "default", "uid": format!("uid-{name}"), "resourceVersion": OLD.to_string(),
        "generation": 7, "creationTimestamp": "2020-01-02T03:04:05Z",
    });
    note
}

pub(crate) fn sqlite() -> String {
    format!("sqlite:{}", scratch().join("store.db").display())
}

#[test]
fn an_export_is_imported_whole() {
    let (first, mut deleting) = (sqlite(), old_note("b", "yes\n---\n1e3"));
    deleting["metadata"]["deletionTimestamp"] = "2021-01-02T03:04:05Z".into();
    deleting["metadata"]["finalizers"] = json!(["example.com/hold"]);
    deleting["metadata"]["ownerReferences"] =
        json!([{"apiVersion": "v1", "kind": "Pod", "name": "p", "uid": "u"}]);
    let notes = json!([old_note("a", "on"), deleting]);
    says(import(&first, &notes, &[]), true, "2 created");
    for format in ["yaml", "json"] {
        let second = sqlite();
        says(
            import(&second, run("export", &first, &["-o", format]).ok(), &[]),
            true,
            "2 created",
        );
        assert_eq!(exported(&second), unversioned(notes.clone()));
    }
    let file = scratch().join("out.json");
    run("export", &first, &["--to-file", file.to_str().unwrap()]).ok();
    says(
        import(&first, std::fs::read_to_string(file).unwrap(), &[]),
        true,
        "0 updated, 0 deleted, 2 unchanged",
    );
}

#[test]
fn bad_input_is_refused_before_anything_is_written() {
    let store = sqlite();
    let spoiled = |pointer: &str, value: Value| {
        let mut bad = old_note("b", "");
        *bad.pointer_mut(pointer).unwrap() = value;
        json!([old_note("a", ""), bad]).to_string()
    };
    let mut unknown = old_note("a", "");
    unknown["extra"] = 1.into();
    for (text, expected) in [
        ("\n".into(), "notes.yaml is empty"),
        ("a: [".into(), "notes.yaml: "),
        (
            spoiled("/kind", "Pod".into()),
            "notes.yaml, line 1, item 2: Pod \"default/b\": kind \"Pod\"",
        ),
        (
            spoiled("/apiVersion", "storage.example.com/v9".into()),
            "has no version storage.example.com/v9",
        ),
        (
            spoiled("/metadata/namespace", "".into()),
            "metadata.namespace is missing",
        ),
        (
            spoiled("/metadata/name", "a".into()),
            "has been given before",
        ),
        (spoiled("/spec", 3.into()), "spec: Invalid value"),
        (unknown.to_string(), "unknown field \"extra\""),
    ] {
        says(import(&store, text, &[]), false, expected);
    }
    says(run("export", &store, &[]), false, "does not exist");
    says(
        import("memory", old_note("a", ""), &[]),
        false,
        "kept in memory",
    );
    says(import(&store, unknown, &["--lenient"]), true, "1 created");
    says(
        import(&store, "[]", &["--prune"]),
        false,
        "would delete them all",
    );
}

#[test]
fn another_version_is_converted_unless_a_field_would_be_lost() {
    let (store, mut crd) = (sqlite(), note_crd("storage.example.com"));
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let older = json!({"name": "v1beta1", "served": true, "storage": false, "schema": schema});
    crd["spec"]["versions"].as_array_mut().unwrap().push(older);
    let import = |note: &Value| {
        let file = scratch().write("note.json", note.to_string());
        run_with(
            &crd,
            "import",
            &store,
            &["--from-file", file.to_str().unwrap()],
        )
    };
    let mut note = old_note("a", "");
    note["apiVersion"] = "storage.example.com/v1beta1".into();
    says(import(&note), true, "1 created");
    assert_eq!(exported(&store), unversioned(json!([old_note("a", "")])));
    note["extra"] = 1.into();
    says(import(&note), false, "unknown field \"extra\"");
}

#[test]
fn the_signing_key_cannot_be_asked_for() {
    let mut crd = note_crd("internal.delegate.example.com");
    crd["metadata"]["name"] = "signingkeys.internal.delegate.example.com".into();
    crd["spec"]["names"] = json!({"kind": "SigningKey", "plural": "signingkeys"});
    says(
        run_with(&crd, "export", &sqlite(), &[]),
        false,
        "is never copied",
    );
}

#[test]
fn a_manifest_is_given_an_identity_once() {
    let (store, mut manifest) = (sqlite(), note("a", json!({})));
    manifest["metadata"]["namespace"] = "default".into();
    says(import(&store, &manifest, &[]), true, "1 created");
    says(import(&store, &manifest, &[]), true, "1 unchanged");
    let metadata = &exported(&store)[0]["metadata"];
    assert!(
        metadata["uid"].is_string()
            && metadata["creationTimestamp"].is_string()
            && metadata["generation"] == 1
    );
}

#[test]
fn another_run_keeps_what_the_server_wrote() {
    let store = sqlite();
    let [a, b, c, d, mut e] = ["a", "b", "c", "d", "e"].map(|name| old_note(name, "first"));
    says(
        import(&store, json!([a, b, c, d, e]), &[]),
        true,
        "5 created",
    );
    let mut server = serve(&store);
    says(
        import(&store, json!([a]), &[]),
        false,
        "another process is using it",
    );
    server
        .admin
        .patch(&format!("{NOTES}/a"), &json!({"spec": {"text": "ours"}}))
        .ok();
    server.admin.delete(&format!("{NOTES}/b")).ok();
    create(&server.admin, "own");
    server.process.kill();

    let before = run("export", &store, &[]).ok();
    says(
        import(&store, json!([a, b, c, d, e]), &[]),
        true,
        "3 unchanged, 2 newer in the store",
    );
    let (theirs, c) = (old_note("a", "theirs"), old_note("c", "second"));
    says(
        import(&store, json!([theirs, c]), &[]),
        false,
        "(default/a), so nothing was written",
    );
    says(
        import(&store, json!([c]), &["--prune", "--overwrite", "--dry-run"]),
        true,
        "1 updated, 3 deleted",
    );
    assert_eq!(run("export", &store, &[]).ok(), before);

    e["metadata"]["uid"] = "another".into();
    says(
        import(&store, json!([a, b, c, e]), &[]),
        true,
        "1 gone from the source",
    );
    says(
        import(
            &store,
            json!([theirs, b, c, e]),
            &["--prune", "--overwrite"],
        ),
        true,
        "1 created, 1 updated, 1 deleted",
    );
    let mut notes = exported(&store);
    assert_eq!(
        notes.as_array_mut().unwrap().pop().unwrap()["metadata"]["name"],
        "own"
    );
    assert_eq!(notes, unversioned(json!([theirs, b, c, e])));
}

/// With history of every kind before the jump, which must not be taken for damage after it.
fn versions_jump(store: &str, while_serving: bool) {
    let mut server = serve(store);
    for name in ["changed", "deleted"] {
        create(&server.admin, name);
    }
    let changed = version(
        &server
            .admin
            .patch(&format!("{NOTES}/changed"), &json!({"spec": {"a": 1}}))
            .ok(),
    );
    server.admin.delete(&format!("{NOTES}/deleted")).ok();
    if while_serving {
        let mut open = watch(&server.admin, changed + 1);
        import(store, old_note("a", ""), &[]).ok();
        assert!(version(&open.event()["object"]) > OLD);
    } else {
        server.process.kill();
        import(store, old_note("a", ""), &[]).ok();
    }
    server.restart();
    let notes = stored(&server.admin);
    assert!(
        notes.len() == 2 && notes["changed"] == changed && notes["a"] > OLD,
        "{notes:?}"
    );
    for remembered in [OLD, OLD + 1_000_000_000] {
        assert_eq!(
            watch(&server.admin, remembered).event()["object"]["code"],
            410
        );
    }
    let next = create(&server.admin, "next");
    assert_eq!(
        version(&watch(&server.admin, notes["a"]).event()["object"]),
        next
    );
}

#[test]
fn versions_jump_in_sqlite() {
    versions_jump(&sqlite(), false);
}

#[test]
#[ignore = "needs PostgreSQL; use tests/run"]
fn versions_jump_under_a_replica() {
    versions_jump(&Postgres::shared().new_database(), true);
}
