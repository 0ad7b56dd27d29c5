use std::{fs, path::Path, process::Command};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::json;

use super::{Client, Output, Process, Scratch, free_port, scratch, tool};

/// One member, on loopback.
pub(super) struct Etcd {
    pub port: u16,
    folder: Scratch,
    command: Command,
    process: Process,
}

impl Etcd {
    pub(super) fn start() -> Self {
        let (folder, port, peer) = (
            scratch(),
            free_port(),
            format!("http://127.0.0.1:{}", free_port()),
        );
        let url = format!("http://127.0.0.1:{port}");
        let mut command = Command::new(tool("etcd"));
        command.arg("--data-dir").arg(folder.join("etcd"));
        command.args([
            "--listen-client-urls",
            &url,
            "--advertise-client-urls",
            &url,
        ]);
        command.args([
            "--listen-peer-urls",
            &peer,
            "--initial-advertise-peer-urls",
            &peer,
        ]);
        command.args(["--initial-cluster", &format!("default={peer}")]);
        command.arg("--experimental-watch-progress-notify-interval=1s");
        Self {
            port,
            folder,
            process: launch(&mut command, port),
            command,
        }
    }

    pub(super) fn process_id(&self) -> u32 {
        self.process.id()
    }

    /// How many keys begin with `folder` and a slash.
    pub(super) fn count(&self, folder: &str) -> u64 {
        // `0` is the character after `/`.
        let [key, end] = ["/", "0"].map(|last| BASE64_STANDARD.encode(format!("{folder}{last}")));
        let range = json!({"key": key, "range_end": end, "count_only": true});
        let answer = Client::plain(self.port).post("/v3/kv/range", &range).ok();
        answer["count"]
            .as_str()
            .map_or(0, |count| count.parse().unwrap())
    }

    pub(super) fn snapshot(&mut self) -> Scratch {
        let snapshot = scratch();
        self.while_stopped(|data| copy(data, snapshot.path()));
        snapshot
    }

    pub(super) fn restore(&mut self, snapshot: &Scratch) {
        self.while_stopped(|data| {
            fs::remove_dir_all(data).unwrap();
            copy(snapshot.path(), data);
        });
    }

    /// Renumbers the newest change in its file, from which etcd counts on. This version has no command for that.
    pub(super) fn set_revision(&mut self, revision: u64) {
        let written = Client::plain(self.port)
            .post(
                "/v3/kv/put",
                &json!({"key": BASE64_STANDARD.encode("newest")}),
            )
            .ok();
        let key = |revision: u64| [&revision.to_be_bytes()[..], b"_", &[0; 8]].concat();
        let (old, new) = (
            key(written["header"]["revision"]
                .as_str()
                .unwrap()
                .parse()
                .unwrap()),
            key(revision),
        );
        self.while_stopped(|data| {
            let file = data.join("member/snap/db");
            let mut bytes = fs::read(&file).unwrap();
            for at in Vec::from_iter(memchr::memmem::find_iter(&bytes, &old)) {
                bytes[at..at + new.len()].copy_from_slice(&new);
            }
            fs::write(file, bytes).unwrap();
        });
    }

    fn while_stopped(&mut self, work: impl FnOnce(&Path)) {
        self.process.signal("TERM");
        self.process.wait();
        work(&self.folder.join("etcd"));
        self.process = launch(&mut self.command, self.port);
    }
}

fn launch(command: &mut Command, port: u16) -> Process {
    let mut process = Process::spawn(command);
    process.wait_until(|| std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());
    process
}

fn copy(from: &Path, to: &Path) {
    Output::of(Command::new("cp").arg("-aT").args([from, to])).ok();
}
