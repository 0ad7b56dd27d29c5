//! Moving a CRD's objects out of etcd, and back. Each move is mostly waiting, so it is made once, by both sides at once.

use std::{process::Command, sync::LazyLock, thread, time::Duration};

use super::sizes::Sizes;
use crate::{
    cpu,
    load::{Until, Work},
    order::{self, GROUP},
    rounds::Row,
    support::{ControlPlane, Process, SERVER_USER, binary, eventually, free_port},
    target::sqlite,
};

const USUAL: u64 = 200;

/// A release begins where an adoption ends, so the two rows share one.
static ADOPTED: LazyLock<[Adopted; 2]> = LazyLock::new(|| Sizes::usually(USUAL).start(adopt));

struct Adopted {
    objects: u64,
    /// The server's, from its start until the objects had moved.
    cpu: f64,
    server: Process,
    plane: ControlPlane,
}

pub(super) fn adoption() -> Vec<Row> {
    let name = format!("adoption: {} objects", Sizes::usually(USUAL));
    vec![Row::once(name, &*ADOPTED, |side| side.cpu)]
}

/// The CPU of the command and of the server together.
pub(super) fn release() -> Vec<Row> {
    let releasing = ADOPTED.each_ref().map(|side| {
        let before = cpu::of_process(side.server.id());
        let mut command = Command::new(binary());
        command.args([
            "release",
            GROUP,
            "--accept-new-uids",
            &as_admin(&side.plane),
        ]);
        (side, before, Process::spawn(&mut command))
    });
    let name = format!("release: {} objects", Sizes::usually(USUAL));
    vec![Row::once(name, releasing, |(side, before, command)| {
        let command = wait_for(command);
        assert_eq!(side.plane.objects_in_etcd(GROUP), side.objects);
        command + cpu::of_process(side.server.id()) - *before
    })]
}

fn adopt(objects: u64) -> Adopted {
    let (plane, port) = (ControlPlane::start(), free_port());
    plane.install_crd(&order::crd());
    Work::Create("default", "common").run(&plane.admin, 16, Until::Count(objects));
    let flags: [&str; _] = [
        &format!("--adopt={GROUP}"),
        "--adopt-drain-time=1s",
        "--register",
        &format!("--store={}", sqlite()),
        &as_admin(&plane),
        &format!("--service-name={SERVER_USER}"),
        &format!("--service-namespace={SERVER_USER}"),
        &format!("--service-port={port}"),
    ];
    let mut server = Process::spawn(&mut plane.serve_command(binary(), port, &flags));
    eventually("the group is adopted", || {
        assert_eq!(server.exited(), None, "the server has exited");
        server.log().contains("has been adopted")
    });
    let cpu = cpu::of_process(server.id());

    assert_eq!(plane.objects_in_etcd(GROUP), 0);
    let served = plane.admin.get(&order::path("default")).ok();
    assert_eq!(served["items"].as_array().unwrap().len() as u64, objects);
    Adopted {
        objects,
        cpu,
        server,
        plane,
    }
}

/// Gives the command's CPU. A release can outlast the patience of `Process::wait`.
fn wait_for(command: &mut Process) -> f64 {
    let before = cpu::of_commands();
    while command.exited().is_none() {
        thread::sleep(Duration::from_millis(100));
    }
    assert!(command.wait().success(), "{}", command.log());
    cpu::of_commands() - before
}

fn as_admin(plane: &ControlPlane) -> String {
    format!("--kubeconfig={}", plane.kubeconfig("admin").display())
}
