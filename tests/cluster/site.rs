//! A control plane of a test's own, and one server for the [shop](crate::shop)'s Notes that can be stopped and started.

use std::{
    path::PathBuf,
    process::Command,
    thread,
    time::{Duration, Instant},
};

use serde_json::{Value, json};

use crate::{
    shop::{self, CRD, GROUP, MAPS, NOTES, note},
    support::{ControlPlane, Output, Process, SERVER_USER, binary, eventually, free_port, scratch},
};

pub(crate) struct Site {
    pub plane: ControlPlane,
    pub program: PathBuf,
    pub store: String,
    /// For `serve`, beside those that say where it is.
    pub flags: Vec<String>,
    pub port: u16,
    server: Option<Process>,
}

impl Site {
    /// The CRD is installed, and a server with `--adopt` is ready to start.
    pub(crate) fn adopting(drain_time: &str) -> Self {
        Self::adopting_on(ControlPlane::start(), drain_time)
    }

    pub(crate) fn adopting_on(plane: ControlPlane, drain_time: &str) -> Self {
        let site = Self::on(
            plane,
            vec![
                format!("--adopt={GROUP}"),
                format!("--adopt-drain-time={drain_time}"),
            ],
        );
        shop::apply_crd(&site.plane, &shop::crd());
        eventually("the CRD is served", || site.plane.admin.code(NOTES) == 200);
        site
    }

    /// The Note `a`, which owns a ConfigMap, has been adopted.
    pub(crate) fn adopted() -> Self {
        let mut site = Self::adopting("1s");
        site.own("a");
        site.start();
        site.wait_until_adopted();
        site
    }

    /// A server with `--crd` is ready to start.
    pub(crate) fn with_crd() -> Self {
        Self::new(vec![format!(
            "--crd={}",
            scratch()
                .write("crd.json", shop::crd().to_string())
                .display()
        )])
    }

    pub(crate) fn new(flags: Vec<String>) -> Self {
        Self::on(ControlPlane::start(), flags)
    }

    fn on(plane: ControlPlane, flags: Vec<String>) -> Self {
        Self {
            plane,
            program: binary(),
            store: sqlite(),
            flags,
            port: free_port(),
            server: None,
        }
    }

    /// The Service leads to `self.port`, whatever this replica listens on.
    pub(crate) fn command(&self, port: u16) -> Command {
        let place = [
            format!("--store={}", self.store),
            format!("--kubeconfig={}", self.plane.kubeconfig("admin").display()),
            format!("--service-name={SERVER_USER}"),
            format!("--service-namespace={SERVER_USER}"),
            format!("--service-port={}", self.port),
            "--register".into(),
        ];
        self.plane.serve_command(
            &self.program,
            port,
            &Vec::from_iter(place.iter().chain(&self.flags).map(String::as_str)),
        )
    }

    pub(crate) fn start(&mut self) {
        self.kill();
        self.server = Some(Process::spawn(&mut self.command(self.port)));
    }

    /// Starts it, and waits until it serves the Notes.
    pub(crate) fn serve(&mut self) {
        self.start();
        self.wait_for(NOTES, 200);
    }

    pub(crate) fn kill(&mut self) {
        self.server = None;
    }

    /// As Kubernetes stops a pod.
    pub(crate) fn stop(&mut self) {
        let mut server = self.server.take().unwrap();
        server.signal("TERM");
        assert!(server.wait().success(), "{}", server.log());
    }

    pub(crate) fn log(&self) -> String {
        self.server.as_ref().unwrap().log()
    }

    #[track_caller]
    pub(crate) fn wait_for(&mut self, path: &str, code: u16) {
        self.server
            .as_mut()
            .unwrap()
            .wait_until(|| self.plane.admin.code(path) == code);
    }

    #[track_caller]
    pub(crate) fn wait_for_log(&self, words: &str) {
        eventually(&format!("the log says {words:?}"), || {
            self.log().contains(words)
        });
    }

    #[track_caller]
    pub(crate) fn wait_until_adopted(&self) {
        self.wait_for_log("has been adopted");
    }

    /// Waits until the server itself, and not the aggregator, refuses the Notes for this reason.
    #[track_caller]
    pub(crate) fn wait_until_held(&self, reason: &str) {
        eventually("the database is held", || {
            let reply = self.plane.admin.get(NOTES);
            assert_eq!(reply.code, 503, "{}", reply.text());
            reply.text().contains(reason) && reply.text().contains("kube-delegate resume")
        });
    }

    /// Makes a Note, and a ConfigMap of the same name that it owns. Gives the Note.
    pub(crate) fn own(&self, name: &str) -> Value {
        let owner = self
            .plane
            .admin
            .post(NOTES, &note(json!({"name": name})))
            .ok();
        self.plane
            .admin
            .post(MAPS, &json!({"metadata": shop::owned_by(name, &owner)}))
            .ok();
        owner
    }

    /// The ownerReferences of a ConfigMap, which must exist.
    #[track_caller]
    pub(crate) fn owners_of(&self, name: &str) -> Value {
        self.plane.admin.get(&format!("{MAPS}/{name}")).ok()["metadata"]["ownerReferences"].take()
    }

    /// Waits until the cluster knows of the write that made `object`.
    pub(crate) fn wait_until_marked(&self, object: &Value) {
        let lease = format!(
            "/apis/coordination.k8s.io/v1/namespaces/{SERVER_USER}/leases/{SERVER_USER}-database"
        );
        eventually("the write is marked", || {
            let annotations = self.plane.admin.get(&lease).ok()["metadata"]["annotations"].take();
            let mark: Value =
                serde_json::from_str(annotations["delegate.example.com/mark"].as_str().unwrap())
                    .unwrap();
            mark["commit"]["revision"].as_u64().unwrap() >= version_of(object)
        });
    }

    /// Runs the real garbage collector, and waits until it looks after the Notes.
    #[must_use]
    pub(crate) fn collector(&self) -> Process {
        self.plane.wait_for_api(&format!("{GROUP}/v1"));
        let collector = self
            .plane
            .controllers_as_themselves("garbagecollector", &[]);
        let name = crate::support::unique("canary");
        self.own(&name);
        self.plane.admin.delete(&format!("{NOTES}/{name}")).ok();
        eventually("the collector is at work", || {
            self.plane.admin.code(&format!("{MAPS}/{name}")) == 404
        });
        collector
    }

    pub(crate) fn is_sealed(&self) -> bool {
        self.plane.admin.get(CRD).ok()["status"]["acceptedNames"]["listKind"].is_null()
    }

    /// `kube-delegate ARGS…` as an administrator.
    pub(crate) fn administer(&self, args: &[&str]) -> Command {
        let mut command = Command::new(binary());
        command
            .args(args)
            .arg("--kubeconfig")
            .arg(self.plane.kubeconfig("admin"));
        command
    }

    #[track_caller]
    pub(crate) fn run(&self, args: &[&str]) -> Output {
        Output::of(&mut self.administer(args))
    }

    /// Runs the commands of a section of the manual.
    #[track_caller]
    pub(crate) fn follow(&self, page: &str, heading: &str) -> Output {
        shop::follow(&self.plane, scratch().path(), page, heading)
    }
}

/// A new database.
pub(crate) fn sqlite() -> String {
    format!("sqlite:{}", scratch().join("store.db").display())
}

pub(crate) fn version_of(object: &Value) -> u64 {
    object["metadata"]["resourceVersion"]
        .as_str()
        .unwrap()
        .parse()
        .unwrap()
}

/// Repeats `check` for a few seconds, to give what must not happen the time to.
pub(crate) fn for_a_while(mut check: impl FnMut()) {
    let began = Instant::now();
    while began.elapsed() < Duration::from_secs(3) {
        check();
        thread::sleep(Duration::from_millis(100));
    }
}
