//! `docs/tutorial.md`, followed as it is written. It compiles a crate, so it runs apart from the other tests.

#[allow(dead_code)]
#[path = "../cluster/installed.rs"]
mod installed;
#[path = "../support/mod.rs"]
mod support;

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

use installed::Installed;
use support::{ControlPlane, Kubectl, Output, Process, scratch, tool};

const TUTORIAL: &str = include_str!("../../docs/tutorial.md");
const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// The blocks of code under a heading.
fn blocks(heading: &str) -> Vec<&'static str> {
    let (_, rest) = TUTORIAL
        .split_once(&format!("\n## {heading}\n"))
        .expect(heading);
    let section = rest.split("\n## ").next().unwrap();
    let fenced = section.split("```").skip(1).step_by(2);
    fenced
        .map(|block| block.split_once('\n').unwrap().1)
        .collect()
}

/// This tree's, where most of the dependencies are compiled already.
fn target_folder() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("..")
}

fn shell(folder: &Path, kubeconfig: &Path, script: &str) -> Command {
    let tools = tool("kubectl").parent().unwrap().display().to_string();
    let mut command = Command::new("bash");
    command
        .args(["-euo", "pipefail", "-c", script])
        .current_dir(folder)
        .env("PATH", format!("{tools}:{}", env::var("PATH").unwrap()))
        .env("KUBECONFIG", kubeconfig)
        .env("KUBECACHEDIR", scratch().path())
        .env("IMAGE", "unused")
        .env("CARGO_TARGET_DIR", target_folder())
        .env("CARGO_PROFILE_DEV_DEBUG", "false")
        .env("CARGO_INCREMENTAL", "0")
        .env("CARGO_NET_OFFLINE", "true");
    command
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn it_leads_from_cargo_new_to_a_resource_in_a_cluster() {
    let home = scratch();
    let folder = home.join("notes");
    let dev_kubeconfig = folder.join(".kube-delegate/kubeconfig");

    // This tree stands in for the published crate, with the versions that it has locked.
    fs::create_dir(home.join(".cargo")).unwrap();
    home.write(
        ".cargo/config.toml",
        format!("[patch.crates-io]\nkube-delegate.path = {ROOT:?}\n"),
    );
    Output::of(&mut shell(
        home.path(),
        &dev_kubeconfig,
        blocks("Make a crate")[0],
    ))
    .ok();
    fs::copy(
        Path::new(ROOT).join("Cargo.lock"),
        folder.join("Cargo.lock"),
    )
    .unwrap();
    fs::write(folder.join("src/main.rs"), blocks("Write the server")[0]).unwrap();
    // The helpers below do not wait as long as a build takes.
    assert!(
        shell(&folder, &dev_kubeconfig, "cargo build --quiet")
            .status()
            .unwrap()
            .success()
    );

    let [start, try_it] = blocks("Try it without a cluster")[..] else {
        panic!("the section has changed")
    };
    let mut dev = Process::spawn(&mut shell(
        &folder,
        &dev_kubeconfig,
        &format!("exec {start}"),
    ));
    let is_ready = || {
        Kubectl::new(&dev_kubeconfig)
            .run(&["get", "--raw=/readyz"])
            .success
    };
    dev.wait_until(|| dev_kubeconfig.exists() && is_ready());
    let printed = Output::of(&mut shell(&folder, &dev_kubeconfig, try_it)).ok();
    assert!(
        printed.contains("developer") && printed.ends_with(r#"{"notes":1}"#),
        "{printed}"
    );
    let emptied = [
        "patch",
        "note",
        "first",
        "--type=merge",
        r#"-p={"spec":{"text":" "}}"#,
    ];
    assert!(
        Kubectl::new(&dev_kubeconfig)
            .run(&emptied)
            .err()
            .contains("must say something")
    );
    drop(dev);

    // There is no registry or kubelet here, so no image is built, and the test runs the pod's command.
    let plane = ControlPlane::start();
    let [install, use_it] = blocks("Install it")[..] else {
        panic!("the section has changed")
    };
    Output::of(&mut shell(&folder, &plane.kubeconfig("admin"), install)).ok();
    let installed = Installed::new(&plane, "notes");
    let program = target_folder().join("debug/notes");
    let _pod = Process::spawn(&mut installed.command_of(&program, installed.port));
    let printed = Output::of(&mut shell(&folder, &plane.kubeconfig("admin"), use_it)).ok();
    assert!(
        printed
            .lines()
            .any(|line| line.starts_with("first") && line.contains("admin")),
        "{printed}"
    );
}
