use std::process::Command;

use serde_json::json;

use super::{ControlPlane, Process, scratch, tool};

impl ControlPlane {
    /// As [`controllers`](Self::controllers), but each under its own ServiceAccount and stock role, as in a real cluster.
    #[must_use]
    pub fn controllers_as_themselves(&self, names: &str, flags: &[&str]) -> Process {
        let manager = self
            .client_ca
            .client("system:kube-controller-manager", None);
        let server = format!("https://127.0.0.1:{}", self.port);
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "test",
            "clusters": [{"name": "test", "cluster": {"server": server, "certificate-authority": self.serving_ca.cert_file}}],
            "users": [{"name": "test", "user": {"client-certificate": manager.cert_file, "client-key": manager.key_file}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        });
        let mut command = Command::new(tool("kube-controller-manager"));
        command
            .arg("--kubeconfig")
            .arg(scratch().write("kubeconfig", config.to_string()));
        command.arg(format!("--controllers={names}")).args(flags);
        command.args([
            "--use-service-account-credentials",
            "--leader-elect=false",
            "--secure-port=0",
        ]);
        Process::spawn(command.args(["--kube-api-qps=500", "--kube-api-burst=500"]))
    }
}
