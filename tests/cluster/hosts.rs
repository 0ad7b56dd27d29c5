//! Ordinary hosts: a proxy in the environment, old certificates, and flags left empty.

use std::{
    fs,
    io::{self, BufRead, BufReader, Write},
    net::{TcpListener, TcpStream},
    path::Path,
    process::Command,
    sync::mpsc,
    thread,
};

use serde_json::{Value, json};

use crate::{
    notes::Notes,
    support::{ControlPlane, Output, SERVER_USER, binary, free_port, note_crd, scratch},
};

/// A proxy that takes every CONNECT to the cluster, whatever host it names, and reports that line.
fn proxy_to(plane: &ControlPlane) -> (u16, mpsc::Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let cluster_port = plane.port;
    let (report, requests) = mpsc::channel();
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let mut head = BufReader::new(&client)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty());
            let _ = report.send(head.next().unwrap_or_default());
            head.for_each(drop);
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
            let cluster = TcpStream::connect(("127.0.0.1", cluster_port)).unwrap();
            let upwards = (client.try_clone().unwrap(), cluster.try_clone().unwrap());
            for (mut from, mut to) in [upwards, (cluster, client)] {
                thread::spawn(move || io::copy(&mut from, &mut to));
            }
        }
    });
    (port, requests)
}

/// `--kubeconfig=FILE`, with these changes to its cluster.
fn kubeconfig_with(plane: &ControlPlane, user: &str, changes: &Value) -> String {
    let mut config: Value =
        serde_json::from_slice(&fs::read(plane.kubeconfig(user)).unwrap()).unwrap();
    json_patch::merge(&mut config["clusters"][0]["cluster"], changes);
    format!(
        "--kubeconfig={}",
        scratch().write("kubeconfig", config.to_string()).display()
    )
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn serve_and_import_use_a_proxy_when_kubectl_would() {
    let plane = ControlPlane::shared();
    let notes = Notes::new(plane);
    plane.install_crd(&note_crd(&notes.group));
    plane.admin.post(&notes.path, &notes.note("a", "")).ok();
    let (proxy_port, requests) = proxy_to(plane);
    let proxy = format!("127.0.0.1:{proxy_port}");

    let only_by_proxy =
        json!({"server": "https://cluster.invalid", "tls-server-name": "localhost"});
    for (cluster, no_proxy, connects_to) in [
        (json!({}), "example.com,, 127.0.0.0/8,", None),
        (
            only_by_proxy,
            ".svc,",
            Some("cluster.invalid:443".to_owned()),
        ),
        (
            json!({"proxy-url": format!("http://{proxy}")}),
            "*",
            Some(format!("127.0.0.1:{}", plane.port)),
        ),
    ] {
        let environment = [("HTTPS_PROXY", &*proxy), ("NO_PROXY", no_proxy)];
        let expected = connects_to.map(|address| format!("CONNECT {address} HTTP/1.1"));

        let port = free_port();
        let args = [
            "--store=memory",
            &notes.flag,
            &kubeconfig_with(plane, SERVER_USER, &cluster),
        ];
        let mut serve = plane.serve_command(binary(), port, &args);
        serve.envs(environment);
        assert_eq!(
            plane
                .start_server(serve, port)
                .client("alice")
                .code(&notes.path),
            200
        );
        assert_eq!(requests.try_iter().last(), expected);

        let store = format!("--store=sqlite:{}", scratch().join("store.db").display());
        let mut import = Command::new(binary());
        import.args([
            "import",
            &store,
            &notes.flag,
            &kubeconfig_with(plane, "admin", &cluster),
        ]);
        Output::of(import.envs(environment)).ok();
        assert_eq!(requests.try_iter().last(), expected);
    }
}

fn openssl(folder: &Path, line: &str) -> String {
    Output::of(
        Command::new("openssl")
            .args(line.split(' '))
            .current_dir(folder),
    )
    .ok()
}

/// A certificate and its key.
fn version_1_certificate(folder: &Path, subject: &str, authority: &str) -> (String, String) {
    openssl(
        folder,
        &format!("req -new -newkey rsa:2048 -nodes -subj {subject} -keyout v1.key -out v1.csr"),
    );
    // From 3.2 on, OpenSSL has to be asked for that version.
    let help = Output::of(Command::new("openssl").args(["req", "-help"]));
    let sign = if (help.stdout + &help.stderr).contains("-x509v1") {
        "req -x509v1 -config /dev/null"
    } else {
        "x509 -req"
    };
    openssl(
        folder,
        &format!("{sign} -in v1.csr -CA {authority}.crt -CAkey {authority}.key -out v1.crt"),
    );
    assert!(openssl(folder, "x509 -in v1.crt -noout -text").contains("Version: 1 "));
    let read = |name| fs::read_to_string(folder.join(name)).unwrap();
    (read("v1.crt"), read("v1.key"))
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn version_1_certificates_name_users_and_front_proxies_with_any_name() {
    let plane = ControlPlane::shared();
    let notes = Notes::new(plane);
    let folder = scratch();
    for name in ["users", "proxies", "strangers"] {
        let line = format!(
            "req -x509 -newkey rsa:2048 -nodes -subj /CN=ca -keyout {name}.key -out {name}.crt"
        );
        openssl(folder.path(), &line);
    }
    let users = format!("--client-ca-file={}", folder.join("users.crt").display());
    let proxies = format!(
        "--requestheader-client-ca-file={}",
        folder.join("proxies.crt").display()
    );
    let server = notes.serve(
        plane,
        &[
            &users,
            &proxies,
            "--requestheader-allowed-names=",
            "--requestheader-uid-headers=",
        ],
    );
    let holding = |subject, authority| {
        let (cert, key) = version_1_certificate(folder.path(), subject, authority);
        server.anonymous.with_certificate(&cert, &key)
    };
    assert_eq!(holding("/CN=alice", "users").code(&notes.path), 200);
    assert_eq!(holding("/CN=alice", "strangers").code(&notes.path), 401);
    let proxy = holding("/CN=any-name", "proxies");
    assert_eq!(
        ["alice", "bob"].map(|user| proxy.with_header("x-remote-user", user).code(&notes.path)),
        [200, 403]
    );

    // The three that were accepted have OpenSSL's 30 days left.
    let metrics = server.admin.get("/metrics").text();
    for bucket in [r#"{le="604800.0"} 0"#, r#"{le="2592000.0"} 3"#] {
        assert!(
            metrics.contains(&format!(
                "apiserver_client_certificate_expiration_seconds_bucket{bucket}"
            )),
            "{metrics}"
        );
    }
}
