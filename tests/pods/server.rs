//! kube-delegate, installed and run as `docs/guides/moving-a-crd.md` says.

use std::process::Command;

use crate::{
    images::SERVER,
    node::{Node, POD_NETWORK, at_length},
    support::{Output, Postgres, Process, binary, scratch},
};

const NAME: &str = "kube-delegate";

/// Two replicas on PostgreSQL.
pub(crate) struct Installed<'a> {
    node: &'a Node,
    _postgres: Postgres,
}

impl<'a> Installed<'a> {
    /// Installs it, and waits until the objects of `group` have left etcd.
    pub(crate) fn adopting(node: &'a Node, group: &str) -> Self {
        let mut postgres = Postgres::start();
        postgres.sql(&postgres.url(), "CREATE USER delegate PASSWORD 'test'");
        postgres.sql(&postgres.url(), "CREATE DATABASE delegate OWNER delegate");
        let access = format!(
            "host all postgres 127.0.0.1/32 trust\nhost delegate delegate {POD_NETWORK} scram-sha-256\n"
        );
        postgres.write("pg_hba.conf", &access);
        postgres.restart();
        let url = format!(
            "postgres://delegate:test@{}/delegate\n",
            node.publish(postgres.port)
        );
        let url = scratch().write("postgres-url", url);

        let flags = [
            "--adopt",
            group,
            "--store",
            "postgres",
            "--replicas",
            "2",
            "--register",
            "--image",
            SERVER,
        ];
        let manifests = Output::of(Command::new(binary()).arg("manifests").args(flags)).ok();
        node.kubectl
            .run_with(&["apply", "--server-side", "-f", "-"], manifests)
            .ok();
        let from_file = format!("--from-file=url={}", url.display());
        node.kubectl
            .run(&[
                "-n",
                NAME,
                "create",
                "secret",
                "generic",
                "kube-delegate-store",
                &from_file,
            ])
            .ok();

        node.wait_for(NAME, NAME);
        let installed = Self {
            node,
            _postgres: postgres,
        };
        at_length("the adoption ends", || {
            installed.log().contains("has been adopted")
        });
        installed
    }

    /// The names of its pods, none of which may have crashed.
    pub(crate) fn pods(&self) -> Vec<String> {
        self.node.pods_that_never_restarted(NAME)
    }

    pub(crate) fn roll(&self) {
        self.node
            .kubectl(&format!("-n {NAME} rollout restart deployment {NAME}"));
        self.node.wait_for(NAME, NAME);
    }

    pub(crate) fn release(&self, group: &str) {
        let mut command = Command::new(binary());
        let mut release = Process::spawn(
            command
                .args(["release", group, "--accept-new-uids"])
                .env("KUBECONFIG", &self.node.kubeconfig),
        );
        at_length("the release ends", || release.exited().is_some());
        assert!(release.wait().success(), "{}", release.log());
    }

    pub(crate) fn stop(&self) {
        self.node.kubectl(&format!(
            "-n {NAME} delete deployment {NAME} --cascade=foreground"
        ));
    }

    fn log(&self) -> String {
        self.pods()
            .iter()
            .map(|pod| self.node.log(NAME, pod))
            .collect()
    }
}
