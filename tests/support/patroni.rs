use std::{
    fs,
    os::unix::{
        fs::{MetadataExt, chown},
        process::CommandExt,
    },
    process::Command,
};

use serde_json::json;

use super::{
    Client, Output, Process, Scratch,
    etcd::Etcd,
    eventually, eventually_some, free_port,
    postgres::{NOBODY, binaries},
    scratch,
};

/// A primary and a standby that Patroni manages, through an etcd of their own.
pub struct Patroni {
    members: [Member; 2],
    /// The process of the primary's that sends the standby its log, while it is stopped.
    stopped_sender: Option<String>,
    _etcd: Etcd,
}

struct Member {
    port: u16,
    api: Client,
    folder: Scratch,
    patroni: Process,
}

impl Patroni {
    pub fn start(is_synchronous: bool) -> Self {
        let etcd = Etcd::start();
        let mut primary = Member::start("primary", &etcd, is_synchronous);
        primary
            .patroni
            .wait_until(|| primary.api.code("/primary") == 200);
        let mut standby = Member::start("standby", &etcd, is_synchronous);
        let role = if is_synchronous {
            "/synchronous"
        } else {
            "/replica"
        };
        standby.patroni.wait_until(|| standby.api.code(role) == 200);
        Self {
            members: [primary, standby],
            stopped_sender: None,
            _etcd: etcd,
        }
    }

    pub fn url(&self) -> String {
        let [primary, standby] = self.members.each_ref().map(|member| member.port);
        format!("postgres://postgres@127.0.0.1:{primary},127.0.0.1:{standby}/postgres")
    }

    /// Lets the standby have all that is written so far, and nothing more.
    pub fn cut_off_standby(&mut self) {
        let caught_up =
            "SELECT pid FROM pg_stat_replication WHERE flush_lsn >= pg_current_wal_flush_lsn()";
        let sender = eventually_some("the standby has caught up", || {
            Some(self.sql(caught_up)).filter(|it| !it.is_empty())
        });
        signal("STOP", &sender);
        self.stopped_sender = Some(sender);
    }

    /// Kills the primary and its Patroni, and waits until the standby has been promoted.
    pub fn fail_over(&mut self) {
        let [primary, standby] = &mut self.members;
        primary.patroni.kill();
        self.stopped_sender
            .take()
            .inspect(|sender| signal("KILL", sender));
        primary.stop_postgres();
        eventually("the standby is promoted", || {
            standby.api.code("/primary") == 200
        });
    }

    fn sql(&self, statement: &str) -> String {
        let url = format!(
            "postgres://postgres@127.0.0.1:{}/postgres",
            self.members[0].port
        );
        Output::of(Command::new(binaries().join("psql")).args(["-XAtq", "-c", statement, &url]))
            .ok()
            .trim()
            .into()
    }
}

impl Drop for Patroni {
    fn drop(&mut self) {
        self.stopped_sender
            .take()
            .inspect(|sender| signal("KILL", sender));
        for member in &mut self.members {
            member.patroni.kill();
            member.stop_postgres();
        }
    }
}

impl Member {
    fn start(name: &str, etcd: &Etcd, is_synchronous: bool) -> Self {
        let (folder, port, api_port) = (scratch(), free_port(), free_port());
        let owner = (fs::metadata(folder.path()).unwrap().uid() == 0).then_some(NOBODY);
        chown(folder.path(), owner, owner).unwrap();
        let address = |port| format!("127.0.0.1:{port}");
        let user = json!({"username": "postgres"});
        let configuration = json!({
            "scope": "test",
            "name": name,
            "etcd3": {"host": address(etcd.port)},
            "restapi": {"listen": address(api_port), "connect_address": address(api_port)},
            "watchdog": {"mode": "off"},
            "bootstrap": {
                "dcs": {"ttl": 20, "loop_wait": 1, "retry_timeout": 5, "synchronous_mode": is_synchronous},
                "initdb": [{"encoding": "UTF8"}, {"auth": "trust"}, "no-locale", "no-sync"],
            },
            "postgresql": {
                "listen": address(port),
                "connect_address": address(port),
                "bin_dir": binaries(),
                "data_dir": folder.join("data"),
                "pgpass": folder.join("pgpass"),
                "authentication": {"superuser": user, "replication": {"username": "replicator"}},
                "parameters": {"unix_socket_directories": ""},
                "basebackup": {"checkpoint": "fast"},
            },
        });
        let mut command = Command::new("patroni");
        command.arg(folder.write("patroni.yaml", configuration.to_string()));
        command
            .current_dir(folder.path())
            .env("HOME", folder.path());
        if let Some(owner) = owner {
            command.uid(owner).gid(owner);
        }
        Self {
            port,
            api: Client::plain(api_port),
            folder,
            patroni: Process::spawn(&mut command),
        }
    }

    /// As a crash would. Patroni starts PostgreSQL in a session of its own, so it outlives Patroni.
    fn stop_postgres(&self) {
        let file = self.folder.join("data/postmaster.pid");
        if let Ok(contents) = fs::read_to_string(&file) {
            signal("QUIT", contents.lines().next().unwrap());
            let _ = fs::remove_file(file);
        }
    }
}

/// The process may have ended already.
fn signal(signal: &str, id: &str) {
    Output::of(Command::new("sh").args(["-c", r#"kill -s "$0" "$1""#, signal, id]));
}
