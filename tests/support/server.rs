use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;

use super::{Client, ControlPlane, Kubectl, Output, Process, SERVER_USER, free_port, scratch};

/// The `kube-delegate` binary.
pub fn binary() -> PathBuf {
    env!("CARGO_BIN_EXE_kube-delegate").into()
}

/// An example's binary, which `tests/run` builds.
pub fn example(name: &str) -> PathBuf {
    let path = binary().with_file_name("examples").join(name);
    assert!(
        path.exists(),
        "{} is missing; use tests/run, or cargo build --examples",
        path.display()
    );
    path
}

/// A program that runs our binary with a disk of 3 MB, of which the file `ballast` takes two, and that disk's path.
pub fn on_a_small_disk() -> (PathBuf, String) {
    let (folder, disk) = (scratch(), scratch());
    let (disk, program) = (disk.path().display(), folder.join("on-a-small-disk"));
    let mount = format!(
        "mount -t tmpfs -o size=3m tmpfs {disk} && head -c 2000000 /dev/zero >{disk}/ballast"
    );
    let script = format!(
        "#!/bin/sh\nexec unshare -rm sh -c '{mount} && exec \"$@\"' sh {} \"$@\"",
        binary().display()
    );
    // Through another process, as a file that this one has had open for writing may be too busy to run.
    Output::of(
        Command::new("install")
            .arg(folder.write("script", script))
            .arg(&program),
    )
    .ok();
    (program, disk.to_string())
}

/// Our binary or an example, running.
pub struct Server {
    pub port: u16,
    pub process: Process,
    /// Calls the server directly, with every right.
    pub admin: Client,
    /// Calls the server directly, with no credentials.
    pub anonymous: Client,
    /// Points at the server directly, with every right.
    pub kubeconfig: PathBuf,
    command: Command,
}

impl ControlPlane {
    /// Runs `program serve args…` as [`SERVER_USER`] on a free port, and waits until it is ready.
    pub fn serve(&self, program: impl AsRef<Path>, args: &[&str]) -> Server {
        let port = free_port();
        self.start_server(self.serve_command(program, port, args), port)
    }

    /// The command that `serve` runs. A kubeconfig or certificate in `args` replaces the usual one.
    pub fn serve_command(&self, program: impl AsRef<Path>, port: u16, args: &[&str]) -> Command {
        let mut command = Command::new(program.as_ref());
        command
            .args([
                "serve",
                "--bind-address=127.0.0.1",
                &format!("--secure-port={port}"),
            ])
            .args(args);
        let given = |flag| args.iter().any(|arg| arg.split('=').next() == Some(flag));
        if !given("--kubeconfig") {
            command
                .arg("--kubeconfig")
                .arg(self.kubeconfig(SERVER_USER));
        }
        if !given("--tls-cert-file") && !given("--register") {
            command.arg("--tls-cert-file").arg(&self.serving.cert_file);
            command
                .arg("--tls-private-key-file")
                .arg(&self.serving.key_file);
        }
        command.current_dir(scratch().path());
        command
    }

    /// Runs a command from `serve_command`, and waits until it is ready.
    pub fn start_server(&self, mut command: Command, port: u16) -> Server {
        let (mut process, anonymous) = (
            Process::spawn(&mut command),
            Client::new(port, &self.serving_ca.cert),
        );
        process.wait_until(|| anonymous.code("/readyz") == 200);
        let (admin, kubeconfig) = (
            anonymous.with_token("admin-token"),
            self.kubeconfig_for(port, "admin-token"),
        );
        Server {
            port,
            process,
            admin,
            anonymous,
            kubeconfig,
            command,
        }
    }
}

impl Server {
    /// Runs `program dev args…` in a new folder, and waits until it is ready. It needs no cluster.
    pub fn dev(program: impl AsRef<Path>, args: &[&str]) -> Self {
        let (folder, port) = (scratch(), free_port());
        let mut command = Command::new(program.as_ref());
        command
            .args(["dev", &format!("--secure-port={port}"), "--dir"])
            .arg(folder.path())
            .args(args);
        command.current_dir(folder.path());
        let (mut process, kubeconfig) = (Process::spawn(&mut command), folder.join("kubeconfig"));
        let (anonymous, admin) = wait_for_dev(&mut process, port, &kubeconfig);
        Self {
            port,
            process,
            admin,
            anonymous,
            kubeconfig,
            command,
        }
    }

    /// Calls the server directly, with the token of one of the control plane's users.
    pub fn client(&self, user: &str) -> Client {
        self.anonymous.with_token(&format!("{user}-token"))
    }

    /// Calls the server directly, with every right.
    pub fn kubectl(&self) -> Kubectl {
        Kubectl::new(&self.kubeconfig)
    }

    /// What it has printed since it last started.
    pub fn log(&self) -> String {
        self.process.log()
    }

    /// Kills it if it is running, and starts it again with the same flags.
    pub fn restart(&mut self) {
        self.process.kill();
        self.process = Process::spawn(&mut self.command);
        if self
            .command
            .get_args()
            .next()
            .is_some_and(|command| command == "dev")
        {
            (self.anonymous, self.admin) =
                wait_for_dev(&mut self.process, self.port, &self.kubeconfig);
        } else {
            self.process
                .wait_until(|| self.anonymous.code("/readyz") == 200);
        }
    }
}

fn wait_for_dev(process: &mut Process, port: u16, kubeconfig: &Path) -> (Client, Client) {
    let mut clients = None;
    process.wait_until(|| {
        clients = dev_clients(port, kubeconfig);
        clients
            .as_ref()
            .is_some_and(|(_, admin)| admin.code("/readyz") == 200)
    });
    clients.unwrap()
}

/// An anonymous client and an administrator's, once the kubeconfig is whole.
fn dev_clients(port: u16, kubeconfig: &Path) -> Option<(Client, Client)> {
    let config: Value = serde_saphyr::from_str(&fs::read_to_string(kubeconfig).ok()?).ok()?;
    let ca = BASE64_STANDARD
        .decode(config["clusters"][0]["cluster"]["certificate-authority-data"].as_str()?)
        .ok()?;
    let anonymous = Client::new(port, str::from_utf8(&ca).ok()?);
    let admin = anonymous.with_token(config["users"][0]["user"]["token"].as_str()?);
    Some((anonymous, admin))
}
