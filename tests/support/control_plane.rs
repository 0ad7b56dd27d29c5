use std::{path::PathBuf, process::Command, sync::LazyLock};

use serde_json::{Value, json};

use super::{
    Authority, Client, Kubectl, Pair, Process, Scratch, etcd::Etcd, eventually, free_port, scratch,
    tool, unique,
};

/// The user that servers under test run as. Also the name of their Service and its namespace.
pub const SERVER_USER: &str = "kube-delegate";
const USERS: [(&str, &str); 4] = [
    ("admin", "system:masters"),
    ("alice", "dev"),
    ("bob", "dev"),
    (SERVER_USER, "servers"),
];
const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1";

/// etcd and a kube-apiserver with RBAC and the aggregation layer.
///
/// Its users are `admin`, and `alice` and `bob` in the group `dev`; each has the token `NAME-token`.
pub struct ControlPlane {
    pub port: u16,
    /// Signs `serving`.
    pub serving_ca: Authority,
    /// Used by kube-apiserver and by servers under test.
    pub serving: Pair,
    pub client_ca: Authority,
    pub front_proxy_ca: Authority,
    /// The aggregator's client certificate, for `front-proxy-client`.
    pub front_proxy: Pair,
    pub admin: Client,
    folder: Scratch,
    flags: Vec<String>,
    apiserver: Process,
    etcd: Etcd,
}

impl ControlPlane {
    /// One for the whole test binary. Keep to an API group and a namespace of your own.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<ControlPlane> = LazyLock::new(ControlPlane::start);
        &SHARED
    }

    /// One for a test that changes or stops it.
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    /// With further flags for kube-apiserver.
    pub fn start_with(extra_flags: &[&str]) -> Self {
        let (folder, port) = (scratch(), free_port());
        let [serving_ca, client_ca, front_proxy_ca] =
            ["serving-ca", "client-ca", "front-proxy-ca"].map(Authority::new);
        let serving = serving_ca.serving(&[&format!("{SERVER_USER}.{SERVER_USER}.svc")]);
        let front_proxy = front_proxy_ca.client("front-proxy-client", None);
        let tokens: String = USERS
            .map(|(user, group)| format!("{user}-token,{user},{user}-uid,{group}\n"))
            .concat();
        let etcd = Etcd::start();

        let files = [
            ("cert-dir", folder.path()),
            ("token-auth-file", &folder.write("tokens.csv", tokens)),
            ("tls-cert-file", &serving.cert_file),
            ("tls-private-key-file", &serving.key_file),
            ("service-account-key-file", &serving.cert_file),
            ("service-account-signing-key-file", &serving.key_file),
            ("client-ca-file", &client_ca.cert_file),
            ("requestheader-client-ca-file", &front_proxy_ca.cert_file),
            ("proxy-client-cert-file", &front_proxy.cert_file),
            ("proxy-client-key-file", &front_proxy.key_file),
        ];
        let mut flags = files
            .map(|(flag, path)| format!("--{flag}={}", path.display()))
            .to_vec();
        flags.extend([
            format!("--etcd-servers=http://127.0.0.1:{}", etcd.port),
            format!("--secure-port={port}"),
        ]);
        flags.extend(
            APISERVER_FLAGS
                .iter()
                .chain(extra_flags)
                .map(|&flag| flag.into()),
        );

        let apiserver = Process::spawn(Command::new(tool("kube-apiserver")).args(&flags));
        let admin = Client::new(port, &serving_ca.cert).with_token("admin-token");
        let mut plane = Self {
            port,
            serving_ca,
            serving,
            client_ca,
            front_proxy_ca,
            front_proxy,
            admin,
            folder,
            flags,
            apiserver,
            etcd,
        };
        plane.wait_until_ready();
        plane.prepare_for_servers();
        plane
    }

    /// Those of kube-apiserver and etcd.
    pub fn process_ids(&self) -> [u32; 2] {
        [self.apiserver.id(), self.etcd.process_id()]
    }

    /// Starts another kube-apiserver on the same etcd, and gives it with an administrator's client.
    pub fn second_apiserver(&self) -> (Process, Client) {
        let port = free_port();
        let mut command = Command::new(tool("kube-apiserver"));
        let mut process = Process::spawn(
            command
                .args(&self.flags)
                .arg(format!("--secure-port={port}")),
        );
        let admin = Client::new(port, &self.serving_ca.cert).with_token("admin-token");
        process.wait_until(|| admin.code("/readyz") == 200);
        (process, admin)
    }

    /// How many objects of an API group etcd holds, asked of etcd itself.
    pub fn objects_in_etcd(&self, group: &str) -> u64 {
        self.etcd.count(&format!("/registry/{group}"))
    }

    /// A copy of etcd's data. kube-apiserver is restarted, here and by the next two.
    pub fn snapshot_etcd(&mut self) -> Scratch {
        self.stop();
        let snapshot = self.etcd.snapshot();
        self.restart();
        snapshot
    }

    pub fn restore_etcd(&mut self, snapshot: &Scratch) {
        self.stop();
        self.etcd.restore(snapshot);
        self.restart();
    }

    pub fn set_revision_of_etcd(&mut self, revision: u64) {
        self.stop();
        self.etcd.set_revision(revision);
        self.restart();
    }

    /// Kills kube-apiserver. etcd keeps running.
    pub fn stop(&mut self) {
        self.apiserver.kill();
    }

    /// Starts kube-apiserver again, on the same port and data.
    pub fn restart(&mut self) {
        self.stop();
        self.apiserver = Process::spawn(Command::new(tool("kube-apiserver")).args(&self.flags));
        self.wait_until_ready();
    }

    /// The same, with further flags from now on.
    pub fn restart_with(&mut self, extra_flags: &[&str]) {
        self.flags
            .extend(extra_flags.iter().map(|&flag| flag.into()));
        self.restart();
    }

    fn wait_until_ready(&mut self) {
        let ready = [
            "/readyz",
            "/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication",
        ];
        self.apiserver
            .wait_until(|| ready.iter().all(|path| self.admin.code(path) == 200));
    }

    /// Runs controllers, such as `"namespace,garbagecollector"`, until the result is dropped. The
    /// garbage collector looks for new resources only every 30 s, so register yours first.
    #[must_use]
    pub fn controllers(&self, names: &str) -> Process {
        let mut command = Command::new(tool("kube-controller-manager"));
        command
            .arg("--kubeconfig")
            .arg(self.kubeconfig("admin"))
            .arg(format!("--controllers={names}"));
        command.args([
            "--leader-elect=false",
            "--secure-port=0",
            "--kube-api-qps=500",
            "--kube-api-burst=500",
        ]);
        Process::spawn(&mut command)
    }

    pub fn client(&self, user: &str) -> Client {
        Client::new(self.port, &self.serving_ca.cert).with_token(&format!("{user}-token"))
    }

    pub fn kubectl(&self, user: &str) -> Kubectl {
        Kubectl::new(self.kubeconfig(user))
    }

    /// A kube-rs client, tied to the calling runtime.
    pub async fn kube(&self, user: &str) -> kube::Client {
        let file = kube::config::Kubeconfig::read_from(self.kubeconfig(user)).unwrap();
        kube::Config::from_custom_kubeconfig(file, &Default::default())
            .await
            .unwrap()
            .try_into()
            .unwrap()
    }

    pub fn kubeconfig(&self, user: &str) -> PathBuf {
        self.kubeconfig_for(self.port, &format!("{user}-token"))
    }

    /// For any token, and any server that has the `serving` certificate.
    pub fn kubeconfig_for(&self, port: u16, token: &str) -> PathBuf {
        let cluster = json!({"server": format!("https://127.0.0.1:{port}"), "certificate-authority": self.serving_ca.cert_file});
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        });
        self.folder.write(&unique("kubeconfig"), config.to_string())
    }

    /// A kubeconfig with the rights of an existing ServiceAccount.
    pub fn service_account_kubeconfig(&self, namespace: &str, name: &str) -> PathBuf {
        let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{name}/token");
        let request = self.admin.post(&path, &json!({"spec": {}})).ok();
        self.kubeconfig_for(self.port, request["status"]["token"].as_str().unwrap())
    }

    /// Creates a namespace, and gives its name.
    pub fn namespace(&self) -> String {
        let name = unique("test");
        self.admin
            .post("/api/v1/namespaces", &json!({"metadata": {"name": name}}))
            .ok();
        name
    }

    /// Gives a user RBAC `rules`, in a namespace or everywhere, and waits until they apply. A server
    /// remembers a denial for 10 s, so grant before asking it.
    pub fn grant(&self, user: &str, namespace: Option<&str>, rules: Value) {
        // Seeing this rule take effect shows that the others have.
        let name = unique("grant");
        let mut rules = rules.as_array().expect("a list of rules").clone();
        rules.push(
            json!({"apiGroups": ["grants.example.com"], "resources": [name], "verbs": ["get"]}),
        );
        self.admin
            .post(
                &format!("{}roles", scope(namespace)),
                &json!({"metadata": {"name": name}, "rules": rules}),
            )
            .ok();
        self.bind(
            user,
            namespace,
            if namespace.is_some() {
                "Role"
            } else {
                "ClusterRole"
            },
            &name,
        );
        let question = json!({"namespace": namespace, "group": "grants.example.com", "resource": name, "verb": "get"});
        let review = json!({"spec": {"user": user, "resourceAttributes": question}});
        eventually("the grant applies", || {
            self.admin
                .post(
                    "/apis/authorization.k8s.io/v1/subjectaccessreviews",
                    &review,
                )
                .ok()["status"]["allowed"]
                == true
        });
    }

    /// Binds an existing `Role` or `ClusterRole` to a user.
    pub fn bind(&self, user: &str, namespace: Option<&str>, kind: &str, role: &str) {
        let binding = json!({
            "metadata": {"name": unique("grant")},
            "subjects": [{"kind": "User", "name": user}],
            "roleRef": {"kind": kind, "name": role},
        });
        self.admin
            .post(&format!("{}rolebindings", scope(namespace)), &binding)
            .ok();
    }

    /// Has kube-apiserver itself serve a CRD, and waits until it does.
    pub fn install_crd(&self, crd: &Value) {
        let spec = &self
            .admin
            .post(
                "/apis/apiextensions.k8s.io/v1/customresourcedefinitions",
                crd,
            )
            .ok()["spec"];
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        for version in spec["versions"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|version| version["served"] == true)
        {
            let path = format!(
                "/apis/{}/{}/{}",
                text(&spec["group"]),
                text(&version["name"]),
                text(&spec["names"]["plural"])
            );
            eventually(&path, || self.admin.code(&path) == 200);
        }
    }

    fn prepare_for_servers(&self) {
        self.admin
            .post(
                "/api/v1/namespaces",
                &json!({"metadata": {"name": SERVER_USER}}),
            )
            .ok();
        // Endpoints refuse loopback addresses.
        let service = json!({"metadata": {"name": SERVER_USER}, "spec": {"type": "ExternalName", "externalName": "localhost"}});
        self.admin
            .post(
                &format!("/api/v1/namespaces/{SERVER_USER}/services"),
                &service,
            )
            .ok();
        self.bind(
            SERVER_USER,
            Some("kube-system"),
            "Role",
            "extension-apiserver-authentication-reader",
        );
        self.bind(SERVER_USER, None, "ClusterRole", "system:auth-delegator");
        let (read, groups) = (
            ["get", "list", "watch"],
            ["admissionregistration.k8s.io", "apiextensions.k8s.io"],
        );
        let rules = json!([
            {"apiGroups": [""], "resources": ["namespaces", "resourcequotas"], "verbs": read},
            {"apiGroups": [""], "resources": ["resourcequotas/status"], "verbs": ["patch"]},
            {"apiGroups": groups, "resources": ["*"], "verbs": read},
        ]);
        self.grant(SERVER_USER, None, rules);
    }
}

const APISERVER_FLAGS: &[&str] = &[
    "--bind-address=127.0.0.1",
    "--advertise-address=127.0.0.1",
    "--endpoint-reconciler-type=none",
    // Whatever is sent to a cluster IP stays on loopback.
    "--service-cluster-ip-range=127.100.0.0/24",
    "--authorization-mode=RBAC",
    "--service-account-issuer=https://localhost",
    "--disable-admission-plugins=ServiceAccount",
    "--requestheader-allowed-names=front-proxy-client",
    "--requestheader-username-headers=X-Remote-User",
    "--requestheader-uid-headers=X-Remote-Uid",
    "--requestheader-group-headers=X-Remote-Group",
    "--requestheader-extra-headers-prefix=X-Remote-Extra-",
    // On etcd 3.4 the cache serves neither streaming lists nor, reliably, watches without a version.
    "--watch-cache=false",
];

/// What `roles` or `rolebindings` is appended to.
fn scope(namespace: Option<&str>) -> String {
    namespace.map_or(format!("{RBAC}/cluster"), |namespace| {
        format!("{RBAC}/namespaces/{namespace}/")
    })
}
