//! A cluster of one node that runs real pods, with Services and DNS. It needs a network of its own.

use std::{
    path::{Path, PathBuf},
    process::Command,
    thread,
    time::{Duration, Instant},
};

use serde_json::json;

use crate::{
    images::{BUSYBOX, Images},
    isolation::run,
    support::{
        Authority, Client, Kubectl, Output, PATIENCE, Process, Scratch, eventually, scratch, tool,
    },
};

/// The node's address, on the bridge that its pods are on.
const ADDRESS: &str = "10.10.0.1";
pub(crate) const POD_NETWORK: &str = "10.10.0.0/24";
const SERVICE_NETWORK: &str = "10.20.0.0/24";
/// The first address of that network.
const KUBERNETES_SERVICE: &str = "10.20.0.1";
const PORT: u16 = 6443;

/// CoreDNS or kopf.
pub(crate) fn pod_tool(path: &str) -> PathBuf {
    Path::new(&std::env::var_os("POD_TOOLS").expect("POD_TOOLS is not set; use tests/run"))
        .join(path)
}

/// As `eventually`, for what waits on the timers of several programs in turn.
#[track_caller]
pub(crate) fn at_length(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < 3 * PATIENCE, "gave up waiting: {what}");
        thread::sleep(Duration::from_millis(250));
    }
}

pub(crate) struct Node {
    pub admin: Client,
    pub kubectl: Kubectl,
    pub kubeconfig: PathBuf,
    /// Its log has every query.
    pub dns: Process,
    kubelet: Process,
    _others: Vec<Process>,
}

impl Node {
    pub(crate) fn start() -> Self {
        run("hostname node");
        run("ip link set lo up");
        run("ip link add pods up type bridge");
        run(&format!("ip address add {ADDRESS}/24 dev pods"));
        // The firewall redirects a Service's address only if there is a route to it.
        run(&format!("ip route add {SERVICE_NETWORK} dev pods"));

        let folder = scratch();
        let ca = Authority::new("ca");
        let etcd = Process::spawn(
            Command::new(tool("etcd"))
                .arg("--data-dir")
                .arg(folder.join("etcd")),
        );
        let mut apiserver = start_apiserver(&folder, &ca);
        let mut containerd = start_containerd(&folder);
        let images = Images::build();
        containerd.wait_until(|| Output::of(Command::new("ctr").arg("version")).success);
        images.load();

        let admin = Client::new(PORT, &ca.cert).with_token("admin-token");
        apiserver.wait_until(|| admin.code("/readyz") == 200);
        let kubeconfig = write_kubeconfig(&folder, &ca);
        let component = |name: &str, flags: &[&str]| {
            Process::spawn(
                Command::new(tool(name))
                    .arg("--kubeconfig")
                    .arg(&kubeconfig)
                    .args(flags),
            )
        };
        let controllers = component(
            "kube-controller-manager",
            &[
                "--leader-elect=false",
                "--secure-port=0",
                "--use-service-account-credentials",
                &format!("--root-ca-file={}", ca.cert_file.display()),
            ],
        );
        let scheduler = component(
            "kube-scheduler",
            &["--leader-elect=false", "--secure-port=0"],
        );
        // The size of the connection table is the whole machine's, so it is left alone.
        let proxy = component(
            "kube-proxy",
            &["--masquerade-all", "--conntrack-max-per-core=0"],
        );
        let config = format!("--config={}", write_kubelet_config(&folder, &ca).display());
        let mut kubelet = component("kubelet", &[&config, &format!("--node-ip={ADDRESS}")]);
        let dns = start_dns(&folder, &kubeconfig);

        let kubectl = Kubectl::new(&kubeconfig);
        kubelet.wait_until(|| {
            kubectl
                .run(&[
                    "wait",
                    "node/node",
                    "--for=condition=Ready",
                    "--timeout=10s",
                ])
                .success
        });
        eventually("the controllers run", || {
            admin.code("/api/v1/namespaces/default/serviceaccounts/default") == 200
        });
        let _others = vec![proxy, scheduler, controllers, containerd, apiserver, etcd];
        Self {
            admin,
            kubectl,
            kubeconfig,
            dns,
            kubelet,
            _others,
        }
    }

    /// Runs kubectl with arguments that have no spaces in them, and gives what it prints.
    #[track_caller]
    pub(crate) fn kubectl(&self, line: &str) -> String {
        self.kubectl
            .run(&line.split_whitespace().collect::<Vec<_>>())
            .ok()
    }

    /// Lets pods reach a port on loopback, and gives the address for them to use.
    pub(crate) fn publish(&self, port: u16) -> String {
        std::fs::write("/proc/sys/net/ipv4/conf/pods/route_localnet", "1").unwrap();
        run(&format!(
            "iptables -w -t nat -A PREROUTING -p tcp -d {ADDRESS} --dport {port} -j DNAT --to 127.0.0.1"
        ));
        format!("{ADDRESS}:{port}")
    }

    /// How many objects of an API group etcd holds.
    pub(crate) fn keys_in_etcd(&self, group: &str) -> usize {
        let prefix = format!("/registry/{group}/");
        let keys = Output::of(Command::new(tool("etcdctl")).args([
            "get",
            "--prefix",
            "--keys-only",
            &prefix,
        ]))
        .ok();
        keys.split_whitespace().count()
    }

    /// The names of all pods in a namespace. It panics if one has restarted.
    #[track_caller]
    pub(crate) fn pods_that_never_restarted(&self, namespace: &str) -> Vec<String> {
        let list = self
            .admin
            .get(&format!("/api/v1/namespaces/{namespace}/pods"))
            .ok();
        let mut names = Vec::new();
        for pod in list["items"].as_array().unwrap() {
            assert_eq!(
                pod["status"]["containerStatuses"][0]["restartCount"], 0,
                "{}",
                pod["status"]
            );
            names.push(pod["metadata"]["name"].as_str().unwrap().into());
        }
        names
    }

    #[track_caller]
    pub(crate) fn log(&self, namespace: &str, pod: &str) -> String {
        let reply = self
            .admin
            .get(&format!("/api/v1/namespaces/{namespace}/pods/{pod}/log"));
        assert_eq!(reply.code, 200, "{}", reply.text());
        reply.text()
    }

    /// Waits until a Deployment has all of its new pods, ready, and none of its old ones.
    #[track_caller]
    pub(crate) fn wait_for(&self, namespace: &str, deployment: &str) {
        let status = [
            "rollout",
            "status",
            "--timeout=10s",
            "deployment",
            deployment,
            "--namespace",
            namespace,
        ];
        at_length(&format!("{deployment} is rolled out"), || {
            self.kubectl.run(&status).success
        });
        eventually(&format!("the old pods of {deployment} are gone"), || {
            !self
                .admin
                .get(&format!("/api/v1/namespaces/{namespace}/pods"))
                .text()
                .contains("\"deletionTimestamp\"")
        });
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let script = "tail -n 40 /var/log/pods/*/*/*.log";
            eprintln!(
                "{}",
                Output::of(Command::new("sh").args(["-c", script])).stdout
            );
            eprintln!(
                "{}",
                self.kubectl
                    .run(&[
                        "get",
                        "pods,events",
                        "--all-namespaces",
                        "--request-timeout=10s"
                    ])
                    .stdout
            );
        }
        // Containers end with the namespaces, but their control groups would stay.
        self.kubelet.kill();
        let script = "ctr -n k8s.io tasks list -q | xargs -r ctr -n k8s.io tasks delete --force";
        Output::of(Command::new("sh").args(["-c", script]));
    }
}

fn start_apiserver(folder: &Scratch, ca: &Authority) -> Process {
    let serving = ca.serving(&[ADDRESS, KUBERNETES_SERVICE, "kubernetes.default.svc"]);
    let to_kubelet = ca.client("kube-apiserver", Some("system:masters"));
    let front_proxy_ca = Authority::new("front-proxy-ca");
    let front_proxy = front_proxy_ca.client("front-proxy-client", None);

    let mut command = Command::new(tool("kube-apiserver"));
    for (flag, file) in [
        (
            "--token-auth-file",
            &folder.write("tokens.csv", "admin-token,admin,admin,system:masters\n"),
        ),
        ("--tls-cert-file", &serving.cert_file),
        ("--tls-private-key-file", &serving.key_file),
        ("--service-account-key-file", &serving.cert_file),
        ("--service-account-signing-key-file", &serving.key_file),
        ("--client-ca-file", &ca.cert_file),
        ("--kubelet-client-certificate", &to_kubelet.cert_file),
        ("--kubelet-client-key", &to_kubelet.key_file),
        ("--requestheader-client-ca-file", &front_proxy_ca.cert_file),
        ("--proxy-client-cert-file", &front_proxy.cert_file),
        ("--proxy-client-key-file", &front_proxy.key_file),
    ] {
        command.arg(flag).arg(file);
    }
    Process::spawn(command.args([
        &format!("--advertise-address={ADDRESS}"),
        &format!("--secure-port={PORT}"),
        &format!("--service-cluster-ip-range={SERVICE_NETWORK}"),
        "--etcd-servers=http://127.0.0.1:2379",
        "--authorization-mode=RBAC",
        "--service-account-issuer=https://kubernetes.default.svc",
        "--kubelet-preferred-address-types=InternalIP",
        "--requestheader-allowed-names=front-proxy-client",
        "--requestheader-username-headers=X-Remote-User",
        "--requestheader-group-headers=X-Remote-Group",
        "--requestheader-extra-headers-prefix=X-Remote-Extra-",
        // As in the other tests' control plane, which has the same etcd.
        "--watch-cache=false",
    ]))
}

fn start_containerd(folder: &Scratch) -> Process {
    let networks = scratch();
    let addresses =
        json!({"type": "host-local", "subnet": POD_NETWORK, "routes": [{"dst": SERVICE_NETWORK}]});
    let bridge = json!({"type": "bridge", "bridge": "pods", "isGateway": true, "hairpinMode": true, "ipam": addresses});
    networks.write(
        "pods.conflist",
        json!({"cniVersion": "0.4.0", "name": "pods", "plugins": [bridge]}).to_string(),
    );
    let config = format!(
        r#"
        version = 2
        [plugins."io.containerd.grpc.v1.cri"]
        sandbox_image = "{BUSYBOX}"
        restrict_oom_score_adj = true
        cni.bin_dir = "/usr/lib/cni"
        cni.conf_dir = {}
        "#,
        json!(networks.path())
    );
    Process::spawn(
        Command::new("containerd")
            .arg("--config")
            .arg(folder.write("containerd.toml", config)),
    )
}

fn write_kubelet_config(folder: &Scratch, ca: &Authority) -> PathBuf {
    let config = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "authentication": {"x509": {"clientCAFile": ca.cert_file}},
        "clusterDNS": [ADDRESS],
        "clusterDomain": "cluster.local",
        "resolvConf": "",
        // How soon a changed Secret reaches a pod.
        "syncFrequency": "5s",
        // The machine is not the kubelet's to manage, and how full it is must not evict a pod.
        "cgroupsPerQOS": false,
        "enforceNodeAllocatable": [],
        "failSwapOn": false,
        "localStorageCapacityIsolation": false,
        "evictionHard": {"memory.available": "1Mi"},
        "imageGCHighThresholdPercent": 100,
    });
    folder.write("kubelet.json", config.to_string())
}

fn write_kubeconfig(folder: &Scratch, ca: &Authority) -> PathBuf {
    let cluster = json!({"server": format!("https://{ADDRESS}:{PORT}"), "certificate-authority": ca.cert_file});
    let config = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "node",
        "clusters": [{"name": "node", "cluster": cluster}],
        "users": [{"name": "admin", "user": {"token": "admin-token"}}],
        "contexts": [{"name": "node", "context": {"cluster": "node", "user": "admin"}}],
    });
    folder.write("kubeconfig", config.to_string())
}

fn start_dns(folder: &Scratch, kubeconfig: &Path) -> Process {
    let config = format!(
        "cluster.local {{
            bind {ADDRESS}
            log
            kubernetes {{
                kubeconfig {} node
            }}
        }}",
        json!(kubeconfig)
    );
    Process::spawn(
        Command::new(pod_tool("bin/coredns"))
            .arg("-conf")
            .arg(folder.write("Corefile", config)),
    )
}
