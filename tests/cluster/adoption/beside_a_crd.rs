//! A server with `--crd`, whose CRD is installed again by `helm upgrade`.

use serde_json::json;

use super::mistakes::serve;
use crate::{
    notes::Notes,
    support::{
        Client, ControlPlane, Process, SERVER_USER, binary, eventually, free_port, note_crd,
        scratch,
    },
};

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn the_server_restarts_spares_the_clusters_openapi_and_can_then_adopt() {
    let mut plane = ControlPlane::start();
    let notes = Notes::new(&plane);
    let store = scratch().join("store.db");
    let port = free_port();
    let flags = [
        notes.flag.clone(),
        format!("--store=sqlite:{}", store.display()),
        format!("--kubeconfig={}", plane.kubeconfig("admin").display()),
        format!("--service-namespace={SERVER_USER}"),
        format!("--service-port={port}"),
        "--register".into(),
    ];
    let mut command = plane.serve_command(binary(), port, &flags.each_ref().map(String::as_str));
    let mut server = Process::spawn(&mut command);
    plane.wait_for_api(&notes.api_version());
    plane
        .admin
        .post(&notes.path, &notes.note("a", "hello"))
        .ok();
    let note = format!("{}/a", notes.path);

    plane.install_crd(&note_crd(&notes.group));
    eventually("the server notices the CRD", || {
        server.log().contains("already serves")
    });
    server.kill();
    server = Process::spawn(&mut command);
    server.wait_until(|| plane.admin.code(&note) == 200);

    // kube-apiserver merges the two documents only once it has restarted, and has fetched ours.
    plane.restart();
    let published = format!("/apis/{}/notes", notes.api_version());
    let bundle = plane
        .admin
        .get(&format!(
            "/apis/apiregistration.k8s.io/v1/apiservices/{}",
            notes.api_service()
        ))
        .ok();
    let direct = Client::new(port, &crate::installed::decode(&bundle["spec"]["caBundle"]))
        .with_server_name(&format!("{SERVER_USER}.{SERVER_USER}.svc"))
        .with_token("admin-token");
    eventually("our document is served", || {
        direct.code("/openapi/v2") == 200
    });
    assert!(
        !direct
            .get("/openapi/v2")
            .text()
            .contains(&format!("/apis/{}", notes.group))
    );
    eventually("the cluster has the CRD's paths", || {
        plane.admin.get("/openapi/v2").text().contains(&published)
    });

    server.kill();
    let mut adopter = Process::spawn(&mut serve(&plane, &notes.group, &store, port, port));
    adopter.wait_until(|| plane.admin.code(&note) == 200);
    eventually("the CRD is adopted", || {
        adopter.log().contains("has been adopted")
    });
    assert_eq!(
        plane.admin.get(&note).ok()["spec"],
        json!({"text": "hello"})
    );
}
