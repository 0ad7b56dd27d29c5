//! The output of `manifests`, applied, with the server run on exactly the rights in it.

mod options;

use std::process::Command;

use serde_json::json;

use crate::{
    installed::{Installed, decode},
    notes::{Notes, under_load},
    support::{
        API_SERVICES, Client, ControlPlane, Output, Postgres, Process, binary, eventually,
        free_port, note_crd, scratch, unique,
    },
};

fn manifests(args: &[&str]) -> Output {
    Output::of(Command::new(binary()).arg("manifests").args(args))
}

fn install(notes: &Notes, args: &[&str]) -> Installed<'static> {
    let (plane, name) = (ControlPlane::shared(), unique("server"));
    let yaml = manifests(&[&[&notes.flag, "--name", &name], args].concat()).ok();
    plane
        .kubectl("admin")
        .run_with(&["apply", "-f-"], yaml)
        .ok();
    Installed::new(plane, &name)
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn they_are_all_that_a_server_needs() {
    let plane = ControlPlane::shared();
    let notes = Notes::new(plane);
    let (api_service, _registered) = (notes.api_service(), plane.adopt(&notes.api_service()));
    let installed = install(&notes, &[]);
    let mut pod = Process::spawn(&mut installed.command(installed.port));
    installed.wait(&mut pod, installed.port, &api_service);
    installed.route(&api_service);
    plane.wait_for_api(&notes.api_version());
    plane
        .client("alice")
        .post(&notes.path, &notes.note("a", "hello"))
        .ok();
    let direct = installed
        .as_aggregator(installed.port, &api_service)
        .unwrap();
    assert_eq!(
        ["alice-token", "bob-token"].map(|token| direct.with_token(token).code(&notes.path)),
        [200, 403]
    );
    // The first probe may come before the server is ready.
    let log = pod.log();
    assert!(
        !log.lines()
            .any(|line| line.contains("WARN") && !line.contains("readyz")),
        "{log}"
    );
}

#[test]
#[ignore = "needs a control plane and PostgreSQL; use tests/run"]
fn two_replicas_register_at_once_and_replace_their_ca_with_no_failed_request() {
    let plane = ControlPlane::shared();
    let notes = Notes::new(plane);
    let (api_service, _registered) = (notes.api_service(), plane.adopt(&notes.api_service()));
    let url = Postgres::shared().new_database();
    let installed = install(&notes, &["--register", "--replicas=2", "--store", &url]);
    let (secrets, tls) = (
        format!("/api/v1/namespaces/{}/secrets", installed.name),
        format!("{}-tls", installed.name),
    );
    let store = json!({"metadata": {"name": format!("{}-store", installed.name)}, "stringData": {"url": url}});
    plane.admin.post(&secrets, &store).ok();

    let ports = [installed.port, free_port()];
    let mut pods = ports
        .map(|port| installed.command(port))
        .map(|mut command| Process::spawn(&mut command));
    pods.iter_mut()
        .zip(ports)
        .for_each(|(pod, port)| installed.wait(pod, port, &api_service));
    assert_eq!(
        pods.iter()
            .map(|pod| pod.log().matches("updated the certificates").count())
            .sum::<usize>(),
        1
    );
    plane.wait_for_api(&notes.api_version());

    let (alice, old_ca) = (
        plane.client("alice"),
        decode(&installed.secret(&tls)["ca.crt"]),
    );
    let directly = |port| {
        installed
            .as_aggregator(port, &api_service)
            .unwrap()
            .code("/livez")
    };
    let serves_old = |port| {
        Client::new(port, &old_ca)
            .with_server_name(&format!("{0}.{0}.svc", installed.name))
            .code("/livez")
            == 200
    };
    assert_eq!(ports.map(serves_old), [true; 2]);
    under_load(
        || {
            [
                alice.code(&notes.path),
                directly(ports[0]),
                directly(ports[1]),
            ]
            .into_iter()
            .find(|&code| code != 200)
            .unwrap_or(200)
        },
        || {
            plane.admin.delete(&format!("{secrets}/{tls}")).ok();
            eventually("both have a certificate from a new CA", || {
                ports.map(serves_old) == [false; 2]
            });
        },
    );

    let route = format!("{API_SERVICES}/{api_service}");
    plane
        .admin
        .patch(&route, &json!({"metadata": {"finalizers": null}}))
        .ok();
    plane.admin.delete(&route).ok();
    plane
        .admin
        .patch(
            &format!("{secrets}/{tls}"),
            &json!({"metadata": {"labels": {"wake": "up"}}}),
        )
        .ok();
    eventually("the APIService is back", || {
        plane.admin.code(&format!("{API_SERVICES}/{api_service}")) == 200
    });

    let account = plane.admin.with_header(
        "impersonate-user",
        &format!("system:serviceaccount:{0}:{0}", installed.name),
    );
    assert_eq!(
        account.code(&format!("{secrets}/{}-store", installed.name)),
        403
    );
    assert_eq!(
        account
            .post(&secrets, &json!({"metadata": {"name": "other"}}))
            .code,
        403
    );
    assert_eq!(
        account
            .post(
                API_SERVICES,
                &json!({"metadata": {"name": "v1.other.example.com"}})
            )
            .code,
        403
    );
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn a_group_version_that_a_crd_serves_is_refused_by_name() {
    let plane = ControlPlane::shared();
    let notes = Notes::new(plane);
    let mut memos = note_crd(&notes.group);
    memos["metadata"]["name"] = format!("memos.{}", notes.group).into();
    memos["spec"]["names"] = json!({"kind": "Memo", "plural": "memos"});
    plane.install_crd(&memos);
    let clash = format!(
        "CustomResourceDefinition memos.{} already serves {}",
        notes.group,
        notes.api_version()
    );

    let installed = install(&notes, &["--register", "--store=memory"]);
    let refusal = Output::of(&mut installed.command(installed.port)).err();
    assert!(refusal.contains(&clash), "{refusal}");
    assert_eq!(
        plane
            .admin
            .code(&format!("/apis/{}/memos", notes.api_version())),
        200
    );

    let server = notes.serve(plane, &[]);
    eventually("plain serve warns", || server.log().contains(&clash));
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn another_servers_api_service_is_left_alone() {
    let plane = ControlPlane::shared();
    let notes = Notes::new(plane);
    let server = notes.serve(plane, &[]);
    let _registered = plane.register(&server);
    let installed = install(&notes, &["--register", "--store=memory"]);
    let refusal = Output::of(&mut installed.command(installed.port)).err();
    assert!(
        refusal.contains("is served by the Service kube-delegate/kube-delegate"),
        "{refusal}"
    );
    assert_eq!(plane.admin.code(&notes.path), 200);
}

#[test]
fn they_hold_no_password() {
    let yaml = manifests(&[
        "--tokens",
        "--register",
        "--store=postgres://app:hunter2@127.0.0.1/app",
    ])
    .ok();
    assert!(
        yaml.contains("KUBE_DELEGATE_STORE") && !yaml.contains("hunter2"),
        "{yaml}"
    );
}

#[test]
fn what_could_not_run_is_refused() {
    assert!(
        manifests(&["--tokens", "--replicas=2"])
            .err()
            .contains("PostgreSQL")
    );
    let described = |bytes: usize| {
        let mut random = fastrand::Rng::with_seed(1);
        let mut crd = note_crd("example.com");
        crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["description"] =
            String::from_iter(std::iter::repeat_with(|| random.alphanumeric()).take(bytes)).into();
        manifests(&[
            "--crd",
            scratch()
                .write("crd.json", crd.to_string())
                .to_str()
                .unwrap(),
        ])
    };
    assert!(described(300_000).ok().contains("--server-side"));
    assert!(
        described(2_500_000)
            .err()
            .contains("1 MiB even when it is compressed")
    );
}
