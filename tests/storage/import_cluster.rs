//! `import` from a live CRD.

use std::{process::Command, thread};

use serde_json::{Value, json};

use crate::support::{ControlPlane, Output, binary, note_crd, scratch, unique_group};

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn a_context_is_read_page_by_page_and_a_crd_that_is_left_out_is_named() {
    let plane = ControlPlane::shared();
    let group = unique_group();
    let mut memos = note_crd(&group);
    memos["metadata"]["name"] = format!("memos.{group}").into();
    memos["spec"]["names"] = json!({"kind": "Memo", "plural": "memos"});
    plane.install_crd(&note_crd(&group));
    plane.install_crd(&memos);

    // More than a page, and enough text that a page is parsed in pieces.
    let notes = format!("/apis/{group}/v1/namespaces/{}/notes", plane.namespace());
    let note = json!({
        "apiVersion": format!("{group}/v1"), "kind": "Note", "metadata": {"generateName": "note-"},
        "spec": {"text": "x".repeat(2_500)},
    });
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| (0..64).for_each(|_| drop(plane.admin.post(&notes, &note).ok())));
        }
    });

    let folder = scratch();
    let mut kubeconfig: Value =
        serde_saphyr::from_str(&std::fs::read_to_string(plane.kubeconfig("admin")).unwrap())
            .unwrap();
    kubeconfig["contexts"][0]["name"] = "wanted".into();
    kubeconfig["current-context"] = "missing".into();
    folder.write("kubeconfig", kubeconfig.to_string());
    folder.write("crd.json", note_crd(&group).to_string());
    let run = |line: &str| {
        let mut command = Command::new(binary());
        command
            .args(line.split(' '))
            .args(["--store=sqlite:store.db", "--crd=crd.json"]);
        Output::of(
            command
                .current_dir(folder.path())
                .env("KUBECONFIG", folder.join("kubeconfig")),
        )
    };

    assert!(
        run("import --context=other")
            .err()
            .contains(r#"has only ["wanted"]"#)
    );
    let Output { stderr, .. } = run("import --kubeconfig=kubeconfig --context=wanted");
    assert!(
        stderr.contains("512 created") && stderr.contains(&format!("memos.{group} is left out")),
        "{stderr}"
    );
    assert!(
        run("import --context=wanted")
            .stderr
            .contains("512 unchanged")
    );

    let unversioned = |mut list: Value| {
        for item in list["items"].as_array_mut().unwrap() {
            item["metadata"]["resourceVersion"].take();
        }
        list["items"].take()
    };
    assert_eq!(
        unversioned(run("export -ojson").json()),
        unversioned(plane.admin.get(&notes).ok())
    );
}
