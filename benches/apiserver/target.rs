//! A server under measurement, with the processes whose CPU and memory count as its own.

use std::{fs, time::Duration};

use kube::CustomResourceExt;
use serde_json::json;

use crate::{
    load::{Until, Work},
    median,
    order::{self, Order},
    support::{Client, ControlPlane, Postgres, Scratch, Server, binary, scratch},
};

const WINDOW: Duration = Duration::from_secs(1);
/// The unit of the times in `/proc`.
const TICK_MICROS: f64 = 10_000.0;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Native,
    Sqlite,
    Postgres,
    Typed,
    TypedShared,
}

pub(crate) struct Target {
    pub server: Option<Server>,
    postgres: Option<Postgres>,
    pub plane: ControlPlane,
    /// Calls the server directly, as a user whom RBAC must be asked about.
    pub client: Client,
    _folder: Scratch,
}

impl Kind {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Native => "kube-apiserver + etcd",
            Self::Sqlite => "SQLite",
            Self::Postgres => "PostgreSQL",
            Self::Typed => "Store of structs",
            Self::TypedShared => "Store of `Arc`s",
        }
    }
}

impl Target {
    /// Holds `objects` in the namespace `big`, of which 10 are `tier=rare`, and 200 in `small`.
    pub(crate) fn start(kind: Kind, objects: u64) -> Self {
        eprintln!("filling {}", kind.name());
        // kube-apiserver at its best: reads come from its cache, and nothing is queued.
        let plane = ControlPlane::start_with(&[
            "--watch-cache=true",
            "--enable-priority-and-fairness=false",
        ]);
        for namespace in ["big", "small", "made", "idle"] {
            plane
                .admin
                .post(
                    "/api/v1/namespaces",
                    &json!({"metadata": {"name": namespace}}),
                )
                .ok();
        }
        plane.grant(
            "alice",
            None,
            json!([{"apiGroups": ["bench.example.com"], "resources": ["orders"], "verbs": ["*"]}]),
        );
        let (folder, crd, postgres) = (
            scratch(),
            json!(Order::crd()),
            (kind == Kind::Postgres).then(Postgres::start),
        );
        let store = postgres.as_ref().map_or_else(
            || format!("sqlite:{}", folder.join("orders.db").display()),
            Postgres::url,
        );
        let server = match kind {
            Kind::Native => None,
            Kind::Typed => Some(plane.serve(std::env::current_exe().unwrap(), &[])),
            Kind::TypedShared => Some(plane.serve(std::env::current_exe().unwrap(), &["--shared"])),
            _ => Some(plane.serve(
                binary(),
                &[
                    "--store",
                    &store,
                    "--crd",
                    folder.write("crd.json", crd.to_string()).to_str().unwrap(),
                ],
            )),
        };
        if server.is_none() {
            plane.install_crd(&crd);
        }
        let client = server
            .as_ref()
            .map_or_else(|| plane.client("alice"), |server| server.client("alice"));
        order::fill_small(&client);
        Work::Create("big", "rare").run(&client, 1, Until::Count(10));
        Work::Create("big", "common").run(&client, 16, Until::Count(objects - 10));
        Self {
            server,
            postgres,
            plane,
            client,
            _folder: folder,
        }
    }

    fn processes(&self) -> Vec<u32> {
        let Some(server) = &self.server else {
            return self.plane.process_ids().into();
        };
        let mut ids = vec![server.process.id()];
        if let Some(id) = self.postgres.as_ref().and_then(Postgres::process_id) {
            let children = fs::read_to_string(format!("/proc/{id}/task/{id}/children")).unwrap();
            ids.extend(
                children
                    .split_whitespace()
                    .map(|child| child.parse::<u32>().unwrap())
                    .chain([id]),
            );
        }
        ids
    }

    /// Microseconds on a CPU so far, in user space and in the kernel. Threads that have ended count too.
    pub(crate) fn cpu(&self) -> f64 {
        let stats = self
            .processes()
            .into_iter()
            .flat_map(|id| fs::read_to_string(format!("/proc/{id}/stat")));
        stats.map(|stat| ticks(&stat)).sum::<f64>() * TICK_MICROS
    }

    /// MiB. `field` is `VmRSS` or `VmHWM`. PostgreSQL's processes share their pages, so they are left out.
    pub(crate) fn memory(&self, field: &str) -> f64 {
        let own = self
            .server
            .as_ref()
            .map_or_else(|| self.processes(), |server| vec![server.process.id()]);
        let kib = |id: &u32| {
            let status = fs::read_to_string(format!("/proc/{id}/status")).unwrap();
            status
                .lines()
                .find(|line| line.starts_with(field))
                .unwrap()
                .split_whitespace()
                .nth(1)
                .unwrap()
                .parse::<f64>()
                .unwrap()
        };
        own.iter().map(kib).sum::<f64>() / 1024.0
    }

    /// Microseconds of CPU for one request: the median of three windows, after one request to warm up.
    pub(crate) fn cost(&self, work: &Work, at_once: usize) -> f64 {
        work.run(&self.client, 1, Until::Count(1));
        median([(); 3].map(|()| {
            let before = self.cpu();
            let done = work
                .run(&self.client, at_once, Until::Elapsed(WINDOW))
                .len();
            (self.cpu() - before) / done as f64
        }))
    }
}

/// `resourceVersion=0` lets kube-apiserver answer from its cache.
pub(crate) fn cached(namespace: &str, rest: &str, query: &str) -> String {
    format!("{}{rest}?resourceVersion=0{query}", order::path(namespace))
}

/// `utime`, `stime`, and those of children that have ended: fields 14 to 17 in proc_pid_stat(5).
fn ticks(stat: &str) -> f64 {
    let (_, after_name) = stat.rsplit_once(')').unwrap();
    after_name
        .split_whitespace()
        .skip(11)
        .take(4)
        .map(|field| field.parse::<f64>().unwrap())
        .sum()
}
