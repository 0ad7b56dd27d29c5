//! `import`, `export` and `backup`, on SQLite.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use super::sizes::Sizes;
use crate::{
    cpu::{self, Spent},
    load::{Until, Work},
    order,
    rounds::Row,
    support::{Output, Server, binary, scratch},
    target::sqlite,
};

const USUAL: u64 = 1_000;

/// A store of Orders, with its server running.
struct Filled {
    store: String,
    crd: String,
    objects: u64,
    _server: Server,
}

pub(super) fn import() -> Vec<Row> {
    let objects = Sizes::usually(USUAL);
    let sides = objects.start(|objects| {
        let filled = Filled::new(objects);
        (filled.export(), filled)
    });
    measure("import", objects, &sides, |(file, filled)| {
        let said = run(
            &["import", "--store", &sqlite(), &filled.crd, "--from-file"],
            file,
        );
        assert!(
            said.contains(&format!(" {} created", filled.objects)),
            "{said}"
        );
    })
}

pub(super) fn export() -> Vec<Row> {
    let objects = Sizes::usually(USUAL);
    measure("export", objects, &objects.start(Filled::new), |filled| {
        let yaml = fs::read_to_string(filled.export()).unwrap();
        assert_eq!(yaml.matches("kind: Order").count() as u64, filled.objects);
    })
}

pub(super) fn backup() -> Vec<Row> {
    let objects = Sizes::usually(USUAL);
    measure("backup", objects, &objects.start(Filled::new), |filled| {
        let file = scratch().join("backup.db");
        run(&["backup", "--store", &filled.store, "--to-file"], &file);
        fs::remove_file(file).expect("the backup is there");
    })
}

fn measure<S>(feature: &str, objects: Sizes, sides: &[S], command: impl Fn(&S)) -> Vec<Row> {
    let run_once = |side| {
        Spent::on(cpu::of_commands, || {
            command(side);
            1
        })
    };
    let name = format!("{feature}: {objects} objects");
    vec![Row::measure(name, sides, |side| {
        cpu::per_operation(|| run_once(*side))
    })]
}

/// Gives its report.
fn run(args: &[&str], file: &Path) -> String {
    let output = Output::of(Command::new(binary()).args(args).arg(file));
    assert!(output.success, "{args:?}: {}", output.stderr);
    output.stderr
}

impl Filled {
    fn new(objects: u64) -> Self {
        let (store, crd) = (sqlite(), order::crd_flag(&order::crd()));
        let server = Server::dev(binary(), &["--store", &store, &crd]);
        Work::Create("big", "common").run(&server.admin, 16, Until::Count(objects));
        Self {
            store,
            crd,
            objects,
            _server: server,
        }
    }

    fn export(&self) -> PathBuf {
        let file = scratch().join("orders.yaml");
        run(
            &["export", "--store", &self.store, &self.crd, "--to-file"],
            &file,
        );
        file
    }
}
