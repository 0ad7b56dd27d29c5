//! A mistake gets one line that names its cause and its cure.

use std::{
    fs::{self, Permissions},
    net::TcpListener,
    os::unix::fs::PermissionsExt,
    process::Command,
};

use crate::{
    limits::dev,
    support::{Output, Server, binary, eventually, scratch},
};

#[test]
fn each_mistake_gets_one_line() {
    let (folder, busy) = (scratch(), TcpListener::bind("127.0.0.1:0").unwrap());
    let port = format!("--secure-port={}", busy.local_addr().unwrap().port());
    for (args, words) in [
        (&["serve", "--tokns"][..], &["--tokns", "--tokens"][..]),
        (&["serve", "--tokens"], &["no cluster", "--kubeconfig"]),
        (&["serve", "--tokens", "--kubeconfig=nowhere"], &["nowhere"]),
        (
            &["serve", "--kubeconfig=nowhere"],
            &["nothing to serve", "--crd"],
        ),
        (&["serve", "--tls-cert-file=a"], &["--tls-private-key-file"]),
        (&["dev", "--crd=missing.yaml"], &["missing.yaml"]),
        (&["dev", "--store=mysql://user:hunter2@host"], &["sqlite:"]),
        (
            &["dev", "--request-timeout=soon"],
            &["--request-timeout", "soon"],
        ),
        (&["dev", &port], &["in use", "--secure-port"]),
    ] {
        let mut command = Command::new(binary());
        command
            .args(args)
            .current_dir(folder.path())
            .env_remove("KUBERNETES_SERVICE_HOST")
            .env("RUST_LOG", "error");
        let line = Output::of(&mut command).err();
        assert_eq!(line.lines().count(), 1, "{line}");
        assert!(
            words.iter().all(|word| line.contains(word)) && !line.contains("hunter2"),
            "{args:?}: {line}"
        );
    }
}

#[test]
fn dev_keeps_its_credentials_private() {
    let (server, _folder) = dev(&[]);
    assert_eq!(
        server.kubeconfig.metadata().unwrap().permissions().mode() & 0o777,
        0o600
    );
    assert_eq!(server.anonymous.code(crate::fixtures::NOTES), 403);
    assert_eq!(
        server
            .anonymous
            .with_token("guess")
            .code(crate::fixtures::NOTES),
        401
    );
    eventually("its suggestions", || server.log().contains("get notes\n"));
    assert!(server.log().contains("https://127.0.0.1:"));
}

#[test]
fn dev_keeps_its_credentials_until_they_are_damaged_or_exposed() {
    let (mut server, _folder) = dev(&[]);
    let file = server.kubeconfig.with_file_name("credentials.json");
    let first = server.admin.clone();
    server.restart();
    assert_eq!(first.reconnected().code(crate::fixtures::NOTES), 200);

    let cut_short = || fs::write(&file, &fs::read(&file).unwrap()[..700]).unwrap();
    let exposed = || fs::set_permissions(&file, Permissions::from_mode(0o644)).unwrap();
    for (harm, cause) in [
        (&cut_short as &dyn Fn(), "damaged"),
        (&exposed, "other users"),
    ] {
        let earlier = server.admin.clone();
        harm();
        server.restart();
        assert_eq!(
            earlier.reconnected().code(crate::fixtures::NOTES),
            0,
            "the certificate must be a new one"
        );
        assert_eq!(server.admin.code(crate::fixtures::NOTES), 200);
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
        assert!(server.log().contains(cause), "{}", server.log());
    }
}

#[test]
#[ignore = "needs kubectl; use tests/run"]
fn dev_takes_back_a_list_from_kubectl() {
    let server = Server::dev(
        binary(),
        &[concat!(
            "--crd=",
            env!("CARGO_MANIFEST_DIR"),
            "/examples/widgets.yaml"
        )],
    );
    for name in ["a", "b"] {
        let widget = serde_json::json!({
            "apiVersion": "demo.example.com/v1", "kind": "Widget",
            "metadata": {"name": name, "labels": {"tier": "gold"}}, "spec": {"size": "small"},
        });
        server
            .admin
            .post(
                "/apis/demo.example.com/v1/namespaces/default/widgets",
                &widget,
            )
            .ok();
    }
    let kubectl = server.kubectl();
    let list = kubectl.run(&["get", "widgets", "-o", "yaml"]).ok();
    let apply = |yaml: String| kubectl.run_with(&["apply", "-f", "-"], yaml);

    // These messages are kubectl's own, so it has understood the schema.
    assert!(
        apply(list.replace("size:", "sise:"))
            .err()
            .contains(r#"ValidationError(Widget.spec): unknown field "sise""#)
    );
    assert!(
        apply(list.replace("count: 1", "count: one"))
            .err()
            .contains(r#"got "string", expected "integer""#)
    );
    assert_eq!(
        apply(list.replace("small", "large"))
            .ok()
            .matches("configured")
            .count(),
        2
    );
    assert_eq!(
        kubectl
            .run(&["get", "widgets", "-o", "jsonpath={.items[*].spec.size}"])
            .ok(),
        "large large"
    );
}

#[test]
fn dev_answers_what_clients_first_ask_of_a_cluster() {
    let (server, _folder) = dev(&["--store=memory"]);
    assert_eq!(
        server.admin.get("/api/v1").ok()["resources"],
        serde_json::json!([])
    );
    let reviews = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
    let [known, unknown] = [&server.admin, &server.anonymous].map(|client| {
        client.send(
            "POST",
            reviews,
            "application/vnd.kubernetes.protobuf",
            "k8s\0",
        )
    });
    assert_eq!(known.ok()["status"]["allowed"], true);
    assert_eq!(unknown.code, 403);
}

#[test]
fn a_program_can_give_its_own_name_and_version() {
    let printed =
        Output::of(Command::new(crate::support::example("console")).arg("--version")).ok();
    assert_eq!(
        printed,
        format!(
            "console 1.0.0 (kube-delegate {})\n",
            env!("CARGO_PKG_VERSION")
        )
    );
}

#[test]
fn dev_leaves_the_name_tokens_to_a_resource_that_has_it() {
    let crd = crate::support::note_crd("test.example.com").to_string();
    let folder = scratch();
    let file = folder.write(
        "crd.json",
        crd.replace("note", "token").replace("Note", "Token"),
    );
    let server = Server::dev(binary(), &[&format!("--crd={}", file.display())]);
    let groups = server.admin.get("/apis").ok()["groups"].take();
    assert_eq!(groups.as_array().unwrap().len(), 1);
    assert_eq!(groups[0]["name"], "test.example.com");
}
