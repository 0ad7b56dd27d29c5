//! A node changes firewall rules, mounts and kernel settings, so the test runs again in namespaces of its own.

use std::{
    fs,
    process::Command,
    thread,
    time::{Duration, Instant},
};

use crate::support::{Output, Process, scratch};

const INSIDE: &str = "KUBE_DELEGATE_TEST_ISOLATED";
/// Every step has a limit of its own. This one is for what hangs between them.
const LIMIT: Duration = Duration::from_secs(1200);

/// Where the kubelet, containerd and the network plugins keep their state.
const STATE_FOLDERS: [&str; 5] = [
    "/run",
    "/var/log",
    "/var/lib/kubelet",
    "/var/lib/containerd",
    "/var/lib/cni",
];
/// The kubelet changes these, and no namespace covers them.
const MACHINE_SETTINGS: [&str; 6] = [
    "vm/overcommit_memory",
    "vm/panic_on_oom",
    "kernel/panic",
    "kernel/panic_on_oops",
    "kernel/keys/root_maxkeys",
    "kernel/keys/root_maxbytes",
];

/// Runs `test` with a network, mounts and processes of its own, all of which end with it. `name` is the caller's.
pub(crate) fn isolated(name: &str, test: impl FnOnce()) {
    if std::env::var_os(INSIDE).is_some() {
        hide_the_machine();
        return test();
    }
    let mut command = Command::new("unshare");
    command.args([
        "--net",
        "--mount",
        "--uts",
        "--pid",
        "--mount-proc",
        "--fork",
        "--kill-child",
    ]);
    // The first process must collect orphans, which a shell does.
    command.args(["sh", "-c", r#""$@"; exit $?"#, "sh"]);
    command.arg(std::env::current_exe().unwrap()).args([
        name,
        "--exact",
        "--include-ignored",
        "--nocapture",
    ]);
    command.env(INSIDE, "1").env("TMPDIR", scratch().path());
    command.env(
        "PATH",
        format!("{}:/usr/sbin:/sbin", std::env::var("PATH").unwrap()),
    );
    for proxy in ["http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"] {
        command.env_remove(proxy);
    }

    let mut inner = Process::spawn(&mut command);
    let start = Instant::now();
    while inner.exited().is_none() && start.elapsed() < LIMIT {
        thread::sleep(Duration::from_millis(200));
    }
    println!("{}", inner.log());
    assert!(
        inner.log().contains("test result: ok. 1 passed"),
        "the test failed in its namespaces"
    );
}

/// Runs a command whose arguments have no spaces in them, and gives what it prints.
#[track_caller]
pub(crate) fn run(line: &str) -> String {
    let mut words = line.split_whitespace();
    Output::of(Command::new(words.next().unwrap()).args(words)).ok()
}

fn hide_the_machine() {
    assert_eq!(
        fs::read_to_string("/proc/net/route")
            .unwrap()
            .lines()
            .skip(1)
            .count(),
        0,
        "this network is not a new one"
    );
    for folder in STATE_FOLDERS {
        fs::create_dir_all(folder).unwrap();
        run(&format!("mount -t tmpfs tmpfs {folder}"));
    }
    for setting in MACHINE_SETTINGS.map(|name| format!("/proc/sys/{name}")) {
        if let Ok(value) = fs::read(&setting) {
            Output::of(
                Command::new("mount")
                    .arg("--bind")
                    .arg(scratch().write("value", value))
                    .arg(setting),
            )
            .ok();
        }
    }
    // A pod's mounts must reach the kubelet and containerd alike.
    run("mount --make-rshared /");
}
