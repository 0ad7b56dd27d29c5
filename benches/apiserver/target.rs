//! A server under measurement, with the processes whose CPU and memory count as its own.

use std::{fs, sync::Arc};

use serde_json::json;

use crate::{
    cpu::{self, Spent},
    load::{Until, Work},
    order, program,
    support::{Client, ControlPlane, Postgres, Server, binary, scratch},
};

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
    /// What the server calls, such as a webhook. Its CPU does not count.
    pub helper: Option<Server>,
    postgres: Option<Postgres>,
    pub plane: Arc<ControlPlane>,
    /// Calls the server directly, as a user whom RBAC must be asked about.
    pub client: Client,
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
    pub(crate) fn start(plane: &Arc<ControlPlane>, kind: Kind) -> Self {
        let postgres = (kind == Kind::Postgres).then(Postgres::start);
        let store = postgres.as_ref().map_or_else(sqlite, Postgres::url);
        let server = match kind {
            Kind::Native => {
                plane.install_crd(&order::crd());
                None
            }
            Kind::Sqlite | Kind::Postgres => {
                let crd = order::crd_flag(&order::crd());
                Some(plane.serve(binary(), &["--store", &store, &crd]))
            }
            Kind::Typed => Some(program::start(plane, &["--role=structs"])),
            Kind::TypedShared => Some(program::start(plane, &["--role=arcs"])),
        };
        Self {
            postgres,
            ..Self::new(plane, server, None)
        }
    }

    /// Fills the namespace `small`. With no server, it is kube-apiserver that is measured.
    pub(crate) fn new(
        plane: &Arc<ControlPlane>,
        server: Option<Server>,
        helper: Option<Server>,
    ) -> Self {
        let client = server
            .as_ref()
            .map_or_else(|| plane.client("alice"), |server| server.client("alice"));
        order::fill_small(&client);
        Self {
            server,
            helper,
            postgres: None,
            plane: plane.clone(),
            client,
        }
    }

    /// Puts `objects` in the namespace `big`, of which 10 are `tier=rare`.
    pub(crate) fn holding(self, objects: u64) -> Self {
        let rare = objects.min(10);
        Work::Create("big", "rare").run(&self.client, 1, Until::Count(rare));
        Work::Create("big", "common").run(&self.client, 16, Until::Count(objects - rare));
        self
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

    /// Its CPU during `work`, which says how many operations it did.
    pub(crate) fn spent(&self, work: impl FnOnce() -> usize) -> Spent {
        Spent::on(
            || self.processes().into_iter().map(cpu::of_process).sum(),
            work,
        )
    }

    pub(crate) fn spent_on(&self, work: &Work, at_once: usize, until: Until) -> Spent {
        self.spent(|| work.run(&self.client, at_once, until).len())
    }

    /// MiB. PostgreSQL's processes share their pages, so they are left out.
    pub(crate) fn peak_memory(&self) -> f64 {
        let own = self
            .server
            .as_ref()
            .map_or_else(|| self.processes(), |server| vec![server.process.id()]);
        let kib = |id: &u32| {
            let status = fs::read_to_string(format!("/proc/{id}/status")).unwrap();
            let (_, rest) = status.split_once("VmHWM:").unwrap();
            rest.split_whitespace()
                .next()
                .unwrap()
                .parse::<f64>()
                .unwrap()
        };
        own.iter().map(kib).sum::<f64>() / 1024.0
    }
}

/// kube-apiserver at its best: reads come from its cache, and nothing is queued.
pub(crate) fn plane() -> Arc<ControlPlane> {
    let plane =
        ControlPlane::start_with(&["--watch-cache=true", "--enable-priority-and-fairness=false"]);
    for name in ["big", "small", "made", "idle"] {
        let namespace = json!({"metadata": {"name": name}});
        plane.admin.post("/api/v1/namespaces", &namespace).ok();
    }
    let resources = ["orders", "orders/download", "orders/proxy"];
    let rule = json!({"apiGroups": [order::GROUP], "resources": resources, "verbs": ["*"]});
    plane.grant("alice", None, json!([rule]));
    Arc::new(plane)
}

/// A new database.
pub(crate) fn sqlite() -> String {
    format!("sqlite:{}", scratch().join("orders.db").display())
}

/// `resourceVersion=0` lets kube-apiserver answer from its cache.
pub(crate) fn cached(namespace: &str, rest: &str, query: &str) -> String {
    format!("{}{rest}?resourceVersion=0{query}", order::path(namespace))
}
