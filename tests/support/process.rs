use std::{
    fs::{self, File},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    sync::LazyLock,
};

use super::{eventually_some, scratch, scratch::ROOT};

/// The first child leads the process group that all others join. The second waits for its input to
/// close, which happens however the test binary ends, then kills that group and removes the files.
static REAPER: LazyLock<[Child; 2]> = LazyLock::new(|| {
    let spawn = |command: &mut Command| {
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .unwrap()
    };
    let leader = spawn(&mut Command::new("cat"));
    let script = r#"read -r _; kill -s KILL -- "-$1"; [ -n "$KUBE_DELEGATE_KEEP" ] || rm -rf "$2" || rm -rf "$2""#;
    let reaper = spawn(
        Command::new("sh")
            .args(["-c", script, "reaper", &leader.id().to_string()])
            .arg(&*ROOT),
    );
    [leader, reaper]
});

/// Gives the process group that ends with the test binary.
pub(super) fn start_reaper() -> i32 {
    REAPER[0].id() as i32
}

/// kube-apiserver, kube-controller-manager, kubectl or etcd.
pub fn tool(name: &str) -> PathBuf {
    let folder = std::env::var_os("KUBEBUILDER_ASSETS")
        .expect("KUBEBUILDER_ASSETS is not set; use tests/run");
    let path = Path::new(&folder).join(name);
    assert!(
        path.exists(),
        "{} is missing; use tests/run",
        path.display()
    );
    path
}

/// A child with its output in a log. It is killed when this is dropped or the test binary ends.
pub struct Process {
    child: Child,
    name: String,
    log: PathBuf,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let name = Path::new(command.get_program())
            .file_name()
            .unwrap()
            .to_string_lossy()
            .into_owned();
        let log = scratch().join(&format!("{name}.log"));
        let file = File::options()
            .create(true)
            .append(true)
            .open(&log)
            .unwrap();
        command
            .stdin(Stdio::null())
            .stdout(file.try_clone().unwrap())
            .stderr(file)
            .process_group(start_reaper());
        let child = command
            .spawn()
            .unwrap_or_else(|error| panic!("cannot run {:?}: {error}", command.get_program()));
        Self { child, name, log }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Standard output and standard error so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// Sends a signal such as `TERM` or `STOP`, unless the process has ended.
    pub fn signal(&mut self, signal: &str) {
        if self.exited().is_none() {
            let script = format!("kill -s {signal} {}", self.id());
            assert!(
                Command::new("sh")
                    .args(["-c", &script])
                    .status()
                    .unwrap()
                    .success(),
                "{script} failed"
            );
        }
    }

    pub fn exited(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap()
    }

    /// Waits for it to end by itself.
    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        eventually_some(&format!("{} exits", self.name), || self.exited())
    }

    /// Waits until `ready`, failing at once if the process ends.
    #[track_caller]
    pub fn wait_until(&mut self, mut ready: impl FnMut() -> bool) {
        super::eventually(&format!("{} is ready", self.name), || {
            assert_eq!(self.exited(), None, "{} has exited", self.name);
            ready()
        });
    }

    /// As `kill -9`.
    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!(
                "--- the end of {}\n{}",
                self.log.display(),
                lines[lines.len().saturating_sub(20)..].join("\n")
            );
        }
    }
}
