//! Every command and flag, given to this program.

use std::{
    fs,
    path::Path,
    process::{Child, Command, Output, Stdio},
};

use kube::{CustomResourceExt, config::Kubeconfig};
use kube_delegate::{Server, ServerConfig, Storage};
use serde_json::Value;

use crate::{
    Checked,
    notes::{Memo, Note},
    routes::{self, eventually},
};

const RESOURCES: &str = "--crd=a.yaml --crd=b --tokens --token-default-ttl=1h --token-max-ttl=24h";
const COMMON: &str = "--store=memory --shutdown-delay-duration=1s --readiness-timeout=1m --request-timeout=30s
    --min-request-timeout=60 --max-requests-inflight=10 --max-mutating-requests-inflight=10 --max-watches=10
    --max-connections=10";
const LOGGING: &str = "--v=3 --logging-format=json";
const SERVE: &str = "--kubeconfig=file --bind-address=127.0.0.1 --secure-port=8443 --tls-min-version=VersionTLS13
    --authentication-kubeconfig=file --authentication-skip-lookup --authentication-tolerate-lookup-failure=true
    --authentication-token-webhook-cache-ttl=1s --client-ca-file=file --requestheader-client-ca-file=file
    --requestheader-allowed-names=a,b --requestheader-username-headers=a,b --requestheader-uid-headers=a,b
    --requestheader-group-headers=a,b --requestheader-extra-headers-prefix=a,b --authorization-kubeconfig=file
    --authorization-webhook-cache-authorized-ttl=1s --authorization-webhook-cache-unauthorized-ttl=1s
    --authorization-always-allow-paths=/healthz,/debug/* --disable-admission-plugins=MutatingAdmissionPolicy
    --enable-admission-plugins=NamespaceLifecycle,MutatingAdmissionWebhook,ValidatingAdmissionPolicy,ValidatingAdmissionWebhook
    --leader-elect=false --leader-elect-lease-duration=30s --leader-elect-renew-deadline=20s
    --leader-elect-retry-period=5s --leader-elect-resource-name=a --leader-elect-resource-namespace=a";
/// Each of these is used without the others.
const CERTIFICATES: [&str; 3] = [
    "--tls-cert-file=file --tls-private-key-file=file",
    "--cert-dir=folder",
    "--register --service-name=a --service-namespace=a --service-port=443",
];
const INSTALL: &str =
    "--name=a --namespace=a --image=a:1 --replicas=1 --volume-size=1Gi --storage-class=a --store-secret=a";
const STORED: &str = "--store=sqlite:file --crd=a.yaml --crd=b";

pub(crate) async fn check() -> Checked {
    let folder = tempfile::tempdir()?;
    every_flag_is_known(folder.path());
    flags_of_an_embedded_server(folder.path()).await?;
    manifests(folder.path());
    dev(folder.path()).await?;
    export_and_import(folder.path())
}

fn command(folder: &Path, line: &str) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(line.split_whitespace()).current_dir(folder).stdin(Stdio::null());
    command.env_remove("KUBE_DELEGATE_STORE").env_remove("RUST_LOG");
    command
}

/// What a command that must succeed prints.
fn succeed(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    assert!(status.success(), "{command:?}: {}", String::from_utf8_lossy(&stderr));
    String::from_utf8(stdout).unwrap()
}

/// Help is printed only if everything before `--help` was understood.
fn every_flag_is_known(folder: &Path) {
    for line in [
        format!("serve {RESOURCES} {COMMON} {LOGGING} {SERVE}"),
        format!("serve --tokens=false -v 6 --logging-format=text"),
        format!("dev {RESOURCES} {COMMON} {LOGGING} --dir=folder --secure-port=0"),
        format!("manifests {RESOURCES} {COMMON} {INSTALL} --register"),
        format!("manifests --cert-manager"),
        format!("manifests --ca-bundle-file=file"),
        format!("import {STORED} --kubeconfig=file --prune --overwrite --lenient --dry-run"),
        format!("import --from-file=a --from-file=-"),
        format!("export {STORED} --to-file=file --output=yaml"),
        format!("export -o json"),
    ] {
        assert!(succeed(&mut command(folder, &format!("{line} --help"))).contains("--greeting"));
    }
    for wrong in ["serve --unknown --help", "serve --secure-port=high --help"] {
        assert!(!command(folder, wrong).output().unwrap().status.success(), "{wrong}");
    }
    assert!(!succeed(&mut command(folder, "--version")).is_empty());
}

async fn flags_of_an_embedded_server(folder: &Path) -> Checked {
    for certificate in CERTIFICATES {
        ServerConfig::from_flags(format!("{COMMON} {SERVE} {certificate}").split_whitespace())?;
    }
    let config = ServerConfig::from_flags([format!("--kubeconfig={}", folder.join("no-cluster").display())])?;
    let started = Server::builder().resource(Storage::memory().delegate::<Note>()).start(config).await;
    assert!(started.unwrap_err().to_string().contains("no-cluster"));
    Ok(())
}

fn manifests(folder: &Path) {
    let line = "manifests --name=notes --image=notes:1 --greeting=hi -- --leader-elect=false";
    let yaml = succeed(&mut command(folder, line));
    for part in ["APIService", "Deployment", "notes:1", "--greeting=hi", "--leader-elect=false", "pods", "configmaps"] {
        assert!(yaml.contains(part), "{part} is not in the manifests");
    }
}

struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

async fn dev(folder: &Path) -> Checked {
    fs::write(folder.join("memos.json"), serde_json::to_vec(&Memo::crd())?)?;
    let line = "dev --secure-port=0 --crd=memos.json --greeting=hi --heartbeat=heartbeat";
    let mut server = Running(command(folder, line).env("RUST_LOG", "warn").stdout(Stdio::null()).spawn()?);
    let kubeconfig = folder.join(".kube-delegate/kubeconfig");
    eventually("dev has started", async || {
        assert_eq!(server.0.try_wait().unwrap(), None);
        kubeconfig.exists() && folder.join("heartbeat").exists()
    })
    .await;

    let mut config =
        kube::Config::from_custom_kubeconfig(Kubeconfig::read_from(kubeconfig)?, &Default::default()).await?;
    config.proxy_url = None;
    let memos = kube::Api::<Memo>::all(config.clone().try_into()?);
    assert!(memos.list(&Default::default()).await?.items.is_empty());
    routes::check(config).await?;
    drop(memos);

    succeed(Command::new("sh").args(["-c", &format!("kill -s TERM {}", server.0.id())]));
    eventually("dev has stopped", async || server.0.try_wait().unwrap().is_some()).await;
    assert!(server.0.wait()?.success());
    Ok(())
}

/// Copies what `dev` left behind.
fn export_and_import(folder: &Path) -> Checked {
    succeed(&mut command(folder, "export --store=sqlite:.kube-delegate/kube-delegate.db --to-file=backup.yaml"));
    succeed(command(folder, "import --from-file=backup.yaml").env("KUBE_DELEGATE_STORE", "sqlite:kube-delegate.db"));
    let copy: Value = serde_json::from_str(&succeed(&mut command(folder, "export -o json")))?;
    assert_eq!(copy["items"].as_array().unwrap().len(), 1);
    assert_eq!(copy["items"][0]["spec"]["text"], "hi");
    Ok(())
}
