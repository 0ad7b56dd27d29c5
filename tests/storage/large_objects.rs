//! `--max-object-size`, through the aggregator and into each kind of database.

use std::process::Command;

use serde_json::json;

use crate::{
    NOTES, note,
    support::{ControlPlane, Output, Postgres, Server, binary, note_crd, scratch},
};

const FLAG: &str = "--max-object-size=8Mi";

#[test]
#[ignore = "needs a control plane and PostgreSQL; use tests/run"]
fn an_object_near_the_raised_limit_is_written_patched_exported_and_imported() {
    let plane = ControlPlane::shared();
    let crd = format!(
        "--crd={}",
        scratch()
            .write("crd.json", note_crd("storage.example.com").to_string())
            .display()
    );
    let postgres = format!("--store={}", Postgres::shared().new_database());
    let server = plane.serve(binary(), &[&crd, &postgres, FLAG]);
    let _registered = plane.register(&server);
    let path = format!("{NOTES}/large");

    let half = "x".repeat(3_500_000);
    assert_eq!(
        plane
            .admin
            .post(NOTES, &note("large", json!({"text": half})))
            .code,
        201
    );
    let copy = |to: &str| {
        let patch = json!([{"op": "copy", "from": "/spec/text", "path": to}]).to_string();
        plane
            .admin
            .send("PATCH", &path, "application/json-patch+json", patch)
            .code
    };
    assert_eq!(copy("/spec/second"), 200);
    assert_eq!(copy("/spec/third"), 413);

    let file = scratch().join("notes.json").display().to_string();
    let sqlite = format!("--store=sqlite:{}", scratch().join("store.db").display());
    let run = |args: &[&str]| Output::of(Command::new(binary()).args(args).arg(&crd));
    run(&["export", &postgres, "--to-file", &file]).ok();
    let refusal = run(&["import", &sqlite, "--from-file", &file]).err();
    assert!(refusal.contains("--max-object-size"), "{refusal}");
    run(&["import", &sqlite, "--from-file", &file, FLAG]).ok();

    // A server with the usual limit still serves what is there.
    let copied = plane
        .serve(binary(), &[&crd, &sqlite])
        .admin
        .get(&path)
        .ok();
    assert!(copied["spec"] == json!({"text": half, "second": half}));
}

#[test]
fn an_object_over_the_limit_can_lose_its_finalizer_and_cannot_grow() {
    let folder = scratch();
    let crd = folder.write("crd.json", note_crd("storage.example.com").to_string());
    let crd = format!("--crd={}", crd.display());
    let store = format!("--store=sqlite:{}", folder.join("store.db").display());
    let mut large = note("large", json!({"text": "x".repeat(4 << 20)}));
    large["metadata"]["finalizers"] = json!(["example.com/keep"]);
    let raised = Server::dev(binary(), &[&crd, &store, FLAG]);
    assert_eq!(raised.admin.post(NOTES, &large).code, 201);
    drop(raised);

    let (server, path) = (
        Server::dev(binary(), &[&crd, &store]),
        format!("{NOTES}/large"),
    );
    let patch = |patch| server.admin.patch(&path, &patch).code;
    assert_eq!(patch(json!({"spec": {"more": "x".repeat(100_000)}})), 413);
    assert_eq!(server.admin.delete(&path).code, 200);
    assert_eq!(patch(json!({"metadata": {"finalizers": null}})), 200);
    assert_eq!(server.admin.code(&path), 404);
}
