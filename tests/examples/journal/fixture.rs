//! Replicas of the journal, and a registrar for them to call.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    path::PathBuf,
    process::Command,
    sync::{Arc, LazyLock},
};

use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};

use crate::{
    installed::{PLANE, install},
    support::{Kubectl, Output, Registered, Server, example, free_port, unique},
};

/// Retention and the APIService span the cluster, so the tests take turns.
static TURN: LazyLock<Mutex<PathBuf>> = LazyLock::new(|| {
    install("journal");
    Mutex::new(PLANE.service_account_kubeconfig("journal", "journal"))
});

pub(super) struct Journal {
    /// For the ConfigMap and the entries. The first replica creates it.
    pub namespace: String,
    pub kubectl: Kubectl,
    kubeconfig: MutexGuard<'static, PathBuf>,
}

impl Journal {
    pub(super) fn new() -> Self {
        Self {
            kubeconfig: TURN.lock(),
            namespace: unique("journal"),
            kubectl: PLANE.kubectl("admin"),
        }
    }

    /// The command of the replica called `name`, and its port.
    pub(super) fn command(&self, name: &str, flags: &[&str]) -> (Command, u16) {
        let own = [
            &*format!("--kubeconfig={}", self.kubeconfig.display()),
            &format!("--config-namespace={}", self.namespace),
            &format!("--leader-elect-resource-name={}", self.namespace),
            "--leader-elect-resource-namespace=journal",
        ];
        let port = free_port();
        let mut command = PLANE.serve_command(example("journal"), port, &[&own, flags].concat());
        command.env("HOSTNAME", name).env_remove("RUST_LOG");
        (command, port)
    }

    pub(super) fn replica(&self, name: &str, flags: &[&str]) -> Server {
        let (command, port) = self.command(name, flags);
        PLANE.start_server(command, port)
    }

    /// One replica, behind kube-apiserver.
    pub(super) fn serve(&self, flags: &[&str]) -> (Registered, Server) {
        let server = self.replica("only", flags);
        (PLANE.register(&server), server)
    }

    pub(super) fn run(&self, args: &[&str]) -> Output {
        self.kubectl.run(&[&["-n", &self.namespace], args].concat())
    }

    pub(super) fn create(&self, entry: &Value, flags: &[&str]) -> Output {
        self.kubectl.run_with(
            &[&["create", "-f-", "-ojson", "-n", &self.namespace], flags].concat(),
            entry,
        )
    }

    /// The descriptions of the entries that kubectl gets, sorted.
    pub(super) fn descriptions(&self, flags: &[&str]) -> Vec<String> {
        let printed = self
            .run(
                &[
                    &["get", "entries", "-ojsonpath={.items[*].description}"],
                    flags,
                ]
                .concat(),
            )
            .ok();
        let mut words: Vec<String> = printed.split_whitespace().map(Into::into).collect();
        words.sort();
        words
    }

    /// Creates the ConfigMap ahead of the first replica.
    pub(super) fn renew_with(&self, registrar: &Registrar) {
        PLANE
            .admin
            .post(
                "/api/v1/namespaces",
                &json!({"metadata": {"name": self.namespace}}),
            )
            .ok();
        let data = json!({"domain": "test.example.com", "registrar": format!("http://127.0.0.1:{}/", registrar.port)});
        let path = format!("/api/v1/namespaces/{}/configmaps", self.namespace);
        PLANE
            .admin
            .post(
                &path,
                &json!({"metadata": {"name": "journal"}, "data": data}),
            )
            .ok();
    }

    /// The replica that holds the Lease.
    pub(super) fn leader(&self) -> Option<String> {
        let lease = PLANE.admin.get(&format!(
            "/apis/coordination.k8s.io/v1/namespaces/journal/leases/{}",
            self.namespace
        ));
        Some(
            lease.json()["spec"]["holderIdentity"]
                .as_str()?
                .split_once('_')?
                .0
                .into(),
        )
    }
}

pub(super) fn entries(namespace: &str) -> String {
    format!("/apis/journal.example.com/v1/namespaces/{namespace}/entries")
}

pub(super) fn entry(description: &str, resource: &str, observed: Option<&str>) -> Value {
    let (kind, name) = resource.split_once('/').unwrap();
    let mut entry = json!({
        "apiVersion": "journal.example.com/v1", "kind": "Entry",
        "type": "Test", "description": description, "resource": {"kind": kind, "name": name},
    });
    entry
        .as_object_mut()
        .unwrap()
        .extend(observed.map(|time| ("observed".into(), time.into())));
    entry
}

pub(super) struct Registrar {
    port: u16,
    callers: Arc<Mutex<Vec<String>>>,
}

impl Registrar {
    /// It answers its first `failures` calls with 503.
    pub(super) fn start(failures: usize) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let registrar = Self {
            port: listener.local_addr().unwrap().port(),
            callers: Arc::default(),
        };
        let callers = registrar.callers.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                // A replica may be killed halfway through a call.
                let Some(renewal) = read_post(&stream) else {
                    continue;
                };
                assert_eq!(renewal["domain"], "test.example.com");
                let mut callers = callers.lock();
                let code = if callers.len() < failures { 503 } else { 204 };
                callers.push(renewal["replica"].as_str().unwrap().into());
                let _ = write!(stream, "HTTP/1.0 {code} \r\n\r\n");
            }
        });
        registrar
    }

    /// The replica that made each call so far.
    pub(super) fn callers(&self) -> Vec<String> {
        self.callers.lock().clone()
    }
}

fn read_post(stream: &TcpStream) -> Option<Value> {
    let mut reader = BufReader::new(stream);
    let head: Vec<_> = reader
        .by_ref()
        .lines()
        .map_while(Result::ok)
        .take_while(|line| !line.is_empty())
        .collect();
    head.first().filter(|line| line.starts_with("POST / "))?;
    let length = head
        .iter()
        .find_map(|line| line.strip_prefix("content-length: ")?.parse().ok())?;
    serde_json::from_reader(reader.take(length)).ok()
}
