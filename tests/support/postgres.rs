use std::{
    fs,
    os::unix::{
        fs::{MetadataExt, PermissionsExt, chown},
        process::CommandExt,
    },
    path::PathBuf,
    process::Command,
    sync::LazyLock,
};

use super::{Output, Process, Scratch, free_port, scratch, unique};

/// PostgreSQL refuses to run as root.
pub(super) const NOBODY: u32 = 65534;

/// A PostgreSQL server of its own, where `postgres` needs no password.
pub struct Postgres {
    pub port: u16,
    data: Scratch,
    owner: Option<u32>,
    process: Option<Process>,
}

impl Postgres {
    /// One for the whole test binary. Keep to a `new_database` of your own.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Postgres> = LazyLock::new(Postgres::start);
        &SHARED
    }

    /// One for a test that changes or stops it.
    pub fn start() -> Self {
        let data = scratch();
        let owner = (fs::metadata(data.path()).unwrap().uid() == 0).then_some(NOBODY);
        chown(data.path(), owner, owner).unwrap();
        let mut postgres = Self {
            port: free_port(),
            data,
            owner,
            process: None,
        };
        let flags = [
            "--pgdata=.",
            "--username=postgres",
            "--auth=trust",
            "--encoding=UTF8",
            "--no-locale",
            "--no-sync",
        ];
        Output::of(postgres.command("initdb").args(flags)).ok();
        postgres.restart();
        postgres
    }

    pub fn process_id(&self) -> Option<u32> {
        self.process.as_ref().map(Process::id)
    }

    /// The URL of the default database.
    pub fn url(&self) -> String {
        self.url_of("postgres")
    }

    /// Creates an empty database, and gives its URL.
    pub fn new_database(&self) -> String {
        let name = unique("test");
        self.sql(&self.url(), &format!("CREATE DATABASE \"{name}\""));
        self.url_of(&name)
    }

    /// Runs a statement in the database at `url`. Rows come one to a line, with `|` between columns.
    #[track_caller]
    pub fn sql(&self, url: &str, statement: &str) -> String {
        Output::of(self.command("psql").args(["-XAtq", "-c", statement, url]))
            .ok()
            .trim_end()
            .into()
    }

    /// Writes a private file in the data folder, such as `pg_hba.conf` or `server.key`.
    pub fn write(&self, name: &str, contents: &str) -> PathBuf {
        let path = self.data.write(name, contents);
        fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).unwrap();
        chown(&path, self.owner, self.owner).unwrap();
        path
    }

    /// Runs PgBouncer in front of it with these settings, and gives what `url` becomes.
    pub fn pooler(&self, url: &str, settings: &str) -> (Process, String) {
        let port = free_port();
        let databases = format!(
            "[databases]\n* = host=127.0.0.1 port={} user=postgres",
            self.port
        );
        let listen = format!(
            "listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any"
        );
        let file = self.write(
            &unique("pooler"),
            &format!("{databases}\n[pgbouncer]\n{listen}\n{settings}\n"),
        );
        let program = std::env::var("PGBOUNCER").unwrap_or("/usr/sbin/pgbouncer".into());
        let mut process = Process::spawn(self.command(&program).arg(file));
        process.wait_until(|| std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());
        (
            process,
            url.replace(&format!(":{}/", self.port), &format!(":{port}/")),
        )
    }

    /// Stops it as a crash would: connections drop, and the next start runs recovery.
    pub fn stop(&mut self) {
        self.end_with("QUIT");
    }

    /// Stops it with all its pages written to their files.
    pub fn shut_down(&mut self) {
        self.end_with("INT");
    }

    fn end_with(&mut self, signal: &str) {
        if let Some(mut process) = self.process.take() {
            process.signal(signal);
            process.wait();
        }
    }

    /// Starts it on the same port and data, stopping it first if it is running.
    pub fn restart(&mut self) {
        self.stop();
        let address = ["-h", "127.0.0.1", "-p", &self.port.to_string()];
        let mut process = Process::spawn(
            self.command("postgres")
                .args(["-D", ".", "-k", ""])
                .args(address),
        );
        process.wait_until(|| {
            Output::of(
                self.command("pg_isready")
                    .args(["-U", "postgres"])
                    .args(address),
            )
            .success
        });
        self.process = Some(process);
    }

    fn url_of(&self, database: &str) -> String {
        format!("postgres://postgres@127.0.0.1:{}/{database}", self.port)
    }

    /// One of PostgreSQL's programs, such as `pg_dump`, run in the data folder as its owner.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(binaries().join(program));
        command
            .current_dir(self.data.path())
            .env("HOME", self.data.path());
        if let Some(owner) = self.owner {
            command.uid(owner).gid(owner);
        }
        command
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.stop();
        }
    }
}

/// `POSTGRES_BIN`, or where Debian puts them.
pub(super) fn binaries() -> PathBuf {
    std::env::var_os("POSTGRES_BIN")
        .map(PathBuf::from)
        .unwrap_or_else(|| {
            let versions = fs::read_dir("/usr/lib/postgresql")
                .into_iter()
                .flatten()
                .flatten();
            let folders = versions.map(|version| version.path().join("bin"));
            folders
                .filter(|bin| bin.join("initdb").exists())
                .max()
                .expect("PostgreSQL is missing; use tests/run")
        })
}
