use std::{
    fs::{self, File},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::Value;

use super::{Process, Scratch, eventually_some, process::start_reaper, scratch, tool};

/// kubectl with one kubeconfig, and a discovery cache of its own.
pub struct Kubectl {
    kubeconfig: PathBuf,
    cache: Scratch,
}

impl Kubectl {
    pub fn new(kubeconfig: impl AsRef<Path>) -> Self {
        Self {
            kubeconfig: kubeconfig.as_ref().into(),
            cache: scratch(),
        }
    }

    #[track_caller]
    pub fn run(&self, args: &[&str]) -> Output {
        self.run_with(args, "")
    }

    /// With `input` as standard input, for `-f -`.
    #[track_caller]
    pub fn run_with(&self, args: &[&str], input: impl ToString) -> Output {
        Output::with_input(&mut self.command(args), &input.to_string())
    }

    /// For `get --watch` and `proxy`. What it prints is in the log.
    pub fn spawn(&self, args: &[&str]) -> Process {
        Process::spawn(&mut self.command(args))
    }

    /// Runs `kubectl proxy` on `port`, and waits until it listens.
    pub fn proxy(&self, port: u16, args: &[&str]) -> Process {
        let mut proxy = self.spawn(&[&["proxy", &format!("--port={port}")], args].concat());
        proxy.wait_until(|| std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());
        proxy
    }

    fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(tool("kubectl"));
        command
            .arg("--kubeconfig")
            .arg(&self.kubeconfig)
            .arg("--cache-dir")
            .arg(self.cache.path())
            .args(args);
        command.env("KUBERC", "off");
        command
    }
}

/// What a finished command printed.
#[derive(Debug)]
pub struct Output {
    pub success: bool,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// Runs any command to its end.
    #[track_caller]
    pub fn of(command: &mut Command) -> Self {
        Self::with_input(command, "")
    }

    #[track_caller]
    #[allow(
        clippy::zombie_processes,
        reason = "one that hangs is left to the reaper"
    )]
    fn with_input(command: &mut Command, input: &str) -> Self {
        let folder = scratch();
        let (stdout, stderr) = (folder.join("stdout"), folder.join("stderr"));
        command
            .stdin(File::open(folder.write("stdin", input)).unwrap())
            .process_group(start_reaper());
        command
            .stdout(File::create(&stdout).unwrap())
            .stderr(File::create(&stderr).unwrap());
        let mut child = command
            .spawn()
            .unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
        let status = eventually_some(&format!("{command:?} exits"), || child.try_wait().unwrap());
        let read = |path| String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned();
        Self {
            success: status.success(),
            stdout: read(stdout),
            stderr: read(stderr),
        }
    }

    /// The standard output of what must be a success.
    #[track_caller]
    pub fn ok(self) -> String {
        assert!(
            self.success,
            "the command failed: {}{}",
            self.stdout, self.stderr
        );
        self.stdout
    }

    /// The same, parsed.
    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    /// The standard error of what must be a failure.
    #[track_caller]
    pub fn err(self) -> String {
        assert!(!self.success, "the command succeeded: {}", self.stdout);
        self.stderr
    }
}
