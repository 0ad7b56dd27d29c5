//! kube-delegate, installed from its chart and run as the manual says.

use std::{fs, os::unix::fs::PermissionsExt, path::Path, process::Command};

use serde_json::{Value, json};

use crate::{
    images::SERVER,
    node::{Node, POD_NETWORK, at_length},
    shop::GROUP,
    support::{Output, Postgres, Process, Scratch, binary, scratch, scripts, shell},
};

const NAME: &str = "kube-delegate";
const HELM: &str = include_str!("../../docs/guides/helm.md");
const ENCRYPTION: &str = include_str!("../../docs/guides/encryption.md");
const CHANGING: &str = include_str!("../../docs/guides/changing-the-store.md");
const POSTGRESQL: &str = include_str!("../../docs/guides/postgresql.md");
const BACKUPS: &str = include_str!("../../docs/guides/backups.md");
const LOST_WRITES: &str = include_str!("../../docs/guides/lost-writes.md");

#[derive(Clone, Copy)]
pub(crate) enum Store {
    Sqlite,
    Postgres,
}

pub(crate) struct Installed<'a> {
    node: &'a Node,
    /// Where the manual's commands are run.
    folder: Scratch,
    /// The folders behind the claims of SQLite and of the backups.
    volumes: [Scratch; 2],
    postgres: Postgres,
    /// At which pods reach it.
    postgres_address: String,
}

impl<'a> Installed<'a> {
    /// Installs it on SQLite with encryption, and waits until the shop's objects have left etcd.
    pub(crate) fn adopting(node: &'a Node) -> Self {
        let mut postgres = Postgres::start();
        postgres.sql(&postgres.url(), "CREATE USER delegate PASSWORD 'first'");
        postgres.sql(&postgres.url(), "CREATE DATABASE delegate OWNER delegate");
        let access = format!(
            "host all postgres 127.0.0.1/32 trust\nhost delegate delegate {POD_NETWORK} scram-sha-256\n"
        );
        postgres.write("pg_hba.conf", &access);
        postgres.restart();
        let volumes = [NAME, "kube-delegate-backups"].map(|claim| add_volume(node, claim));
        let installed = Self {
            node,
            folder: scratch(),
            volumes,
            postgres_address: node.publish(postgres.port),
            postgres,
        };
        std::os::unix::fs::symlink(
            Path::new(env!("CARGO_MANIFEST_DIR")).join("apiservice"),
            installed.folder.join("apiservice"),
        )
        .unwrap();

        installed.install("");
        installed.run(scripts(ENCRYPTION, "Turn it on")[0]).ok();
        node.wait_for(NAME, NAME);
        installed.wait_for_status("phase", json!("Adopted"));
        installed
    }

    /// The names of its pods, none of which may have crashed.
    pub(crate) fn pods(&self) -> Vec<String> {
        self.node.pods_that_never_restarted(NAME)
    }

    pub(crate) fn refuses_to_be_uninstalled(&self) {
        let state = "helm -n kube-delegate list -o json; helm -n kube-delegate get manifest kube-delegate | kubectl get -o name -f -";
        let before = self.run(state).ok();
        let refusal = self.run(scripts(HELM, "Uninstall")[0]).err();
        assert!(refusal.contains("kube-delegate release"), "{refusal}");
        assert!(before.contains(r#""status":"deployed""#), "{before}");
        assert_eq!(self.run(state).ok(), before);
    }

    /// With the CronJob, and by hand.
    pub(crate) fn back_up(&self, store: Store) {
        let count = || fs::read_dir(self.volumes[1].path()).unwrap().count();
        let before = count();
        self.node.kubectl(&format!(
            "-n {NAME} create job now --from cronjob/{NAME}-backups"
        ));
        self.node.kubectl(&format!(
            "-n {NAME} wait job now --for condition=Complete --timeout 80s"
        ));
        self.node
            .kubectl(&format!("-n {NAME} delete job now --cascade=foreground"));
        assert_eq!(count(), before + 1);

        let script = scripts(BACKUPS, "Back up")[1];
        self.run(&match store {
            Store::Sqlite => script.into(),
            Store::Postgres => script.replace("--store sqlite:/var/lib/kube-delegate/store.db", ""),
        })
        .ok();
        let backup = fs::read(self.folder.join("backup.db")).unwrap();
        let backup = String::from_utf8_lossy(&backup);
        assert!(backup.contains("shop/washer") && !backup.contains(r#""size":"#));
    }

    /// To the backup that was made by hand, going on without the writes since.
    pub(crate) fn restore(&self, store: Store) {
        let restore = scripts(BACKUPS, "Restore");
        self.run(match store {
            Store::Postgres => restore[1],
            Store::Sqlite => restore[2],
        })
        .ok();
        self.node.wait_for(NAME, NAME);
        self.wait_for_status("held", json!(true));
        self.run(scripts(LOST_WRITES, "Go on without the lost writes")[1])
            .ok();
    }

    pub(crate) fn rotate_the_key(&self) {
        let file = fs::read_to_string(self.folder.join("encryption.yaml")).unwrap();
        let (start, old_key) = file.trim_end().rsplit_once('\n').unwrap();
        let secret = self.run("head -c 32 /dev/urandom | base64").ok();
        let new_key = format!(
            "            - {{name: second, secret: \"{}\"}}",
            secret.trim()
        );
        let apply = |keys: &[&str]| {
            self.folder
                .write("encryption.yaml", format!("{start}\n{}\n", keys.join("\n")));
            self.run(scripts(ENCRYPTION, "Rotate a key")[0]).ok();
        };
        apply(&[&new_key, old_key]);
        self.wait_for_status("unusedKeys", json!(["first"]));
        apply(&[&new_key]);
        self.wait_for_status("unusedKeys", Value::Null);
    }

    /// It ends with two replicas.
    pub(crate) fn change_to_postgres(&self) {
        self.write_url("first");
        self.run("kubectl -n kube-delegate create secret generic kube-delegate-store --from-file=url=postgres-url").ok();
        self.install("--set store=postgres,replicas=2");
        self.run(scripts(CHANGING, "1. Install for the other store")[0])
            .ok();
        self.run(&scripts(CHANGING, "2. Copy the data").concat())
            .ok();
        self.install("--set store=postgres,replicas=2 --force-conflicts");
        self.node.wait_for(NAME, NAME);
        self.run(scripts(CHANGING, "3. Start the server")[0]).ok();
    }

    pub(crate) fn rotate_the_password(&self) {
        let sql = |statement| self.postgres.sql(&self.postgres.url(), statement);
        sql("ALTER USER delegate PASSWORD 'second'");
        self.write_url("second");
        self.run(scripts(POSTGRESQL, "Rotate the password")[0]).ok();
        sql("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'delegate'");
        at_length("both replicas have reconnected", || {
            sql(
                "SELECT count(DISTINCT client_addr) FROM pg_stat_activity WHERE usename = 'delegate'",
            ) == "2"
        });
        self.node.wait_for(NAME, NAME);
    }

    pub(crate) fn roll(&self) {
        self.node
            .kubectl(&format!("-n {NAME} rollout restart deployment {NAME}"));
        self.node.wait_for(NAME, NAME);
    }

    pub(crate) fn release(&self) {
        let mut command = Command::new(binary());
        let mut release = Process::spawn(
            command
                .args(["release", GROUP, "--accept-new-uids"])
                .env("KUBECONFIG", &self.node.kubeconfig),
        );
        at_length("the release ends", || release.exited().is_some());
        assert!(release.wait().success(), "{}", release.log());
    }

    pub(crate) fn uninstall(&self) {
        self.run(scripts(HELM, "Uninstall")[0]).ok();
        at_length("the pods are gone", || {
            self.node
                .kubectl(&format!("-n {NAME} get pods -o name"))
                .is_empty()
        });
        assert_eq!(
            self.node
                .kubectl(&format!("-n {NAME} get pvc -o name"))
                .lines()
                .count(),
            2
        );
    }

    fn install(&self, further: &str) {
        let command = scripts(HELM, "Install")[0].trim_end();
        self.run(&format!(
            "{command} --set 'encrypt=true,args={{--adopt-drain-time=5s}}' {further}"
        ))
        .ok();
    }

    fn run(&self, script: &str) -> Output {
        let mut command = shell(self.folder.path(), script);
        Output::of(
            command
                .env("KUBECONFIG", &self.node.kubeconfig)
                .env("IMAGE", SERVER)
                .env("GROUP", GROUP),
        )
    }

    fn write_url(&self, password: &str) {
        self.folder.write(
            "postgres-url",
            format!(
                "postgres://delegate:{password}@{}/delegate\n",
                self.postgres_address
            ),
        );
    }

    fn wait_for_status(&self, field: &str, value: Value) {
        let path = format!(
            "/apis/status.delegate.example.com/v1/namespaces/{NAME}/storedresources/widgets.{GROUP}"
        );
        at_length(&format!("{field} is {value}"), || {
            let reply = self.node.admin.get(&path);
            reply.code == 200 && reply.json()["status"][field] == value
        });
    }
}

/// A PersistentVolume for one of the server's claims.
fn add_volume(node: &Node, claim: &str) -> Scratch {
    let folder = scratch();
    fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o777)).unwrap();
    let spec = json!({
        "capacity": {"storage": "50Gi"}, "accessModes": ["ReadWriteOnce"],
        "hostPath": {"path": folder.path()}, "claimRef": {"namespace": NAME, "name": claim},
    });
    node.admin
        .post(
            "/api/v1/persistentvolumes",
            &json!({"metadata": {"name": claim}, "spec": spec}),
        )
        .ok();
    folder
}
