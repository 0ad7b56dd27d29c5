//! A server in the test's own process.

use kube_delegate::{Server, ServerBuilder, ServerConfig, ServerError};

use crate::support::{Client, ControlPlane, SERVER_USER};

/// Starts it behind the shared control plane, and gives an administrator's client that calls it directly.
pub(crate) async fn start(
    server: ServerBuilder,
    flags: &[&str],
) -> Result<(Server, Client), ServerError> {
    let plane = ControlPlane::shared();
    let files = [
        format!("--kubeconfig={}", plane.kubeconfig(SERVER_USER).display()),
        format!("--tls-cert-file={}", plane.serving.cert_file.display()),
        format!(
            "--tls-private-key-file={}",
            plane.serving.key_file.display()
        ),
    ];
    let all = files
        .iter()
        .map(String::as_str)
        .chain(["--bind-address=127.0.0.1", "--secure-port=0"]);
    let config = ServerConfig::from_flags(all.chain(flags.iter().copied()))?;
    // Spawned, which shows that it can be.
    let server = tokio::spawn(server.start(config)).await.unwrap()?;
    let client =
        Client::new(server.address().port(), &plane.serving_ca.cert).with_token("admin-token");
    Ok((server, client))
}
