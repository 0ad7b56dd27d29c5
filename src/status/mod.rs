//! The state of each database and its resources, for kubectl ([`publish`]) and for Prometheus ([`metrics`]).

mod metrics;
mod publish;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub(crate) use self::{metrics::Collector, publish::publish};
use crate::{
    adopt::Move,
    storage::{EncryptionStatus, Status, Storage},
};

/// What is known of one database.
pub(crate) struct Source {
    pub storage: Storage,
    /// The names of the server's own resources in it.
    pub own: Vec<String>,
    /// One for each adopted group.
    pub moves: Vec<Box<dyn Fn() -> BTreeMap<String, Move> + Send + Sync>>,
}

/// The `status` of a StoredResource, which `crd.yaml` describes.
#[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct ResourceStatus {
    phase: String,
    objects: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    sealed: Option<bool>,
    held: bool,
    encryption: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    unused_keys: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    progress: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    problem: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    message: Option<String>,
}

impl Source {
    /// Why it is held, if it is.
    fn hold(&self) -> Option<String> {
        match self.storage.hold().state().status {
            Status::Held(message) => Some(message.to_string()),
            _ => None,
        }
    }

    fn moves(&self) -> BTreeMap<String, Move> {
        self.moves.iter().flat_map(|moves| moves()).collect()
    }

    fn resources(&self) -> BTreeMap<String, ResourceStatus> {
        let (hold, encryption, counts) = (
            self.hold(),
            self.storage.encryption(),
            BTreeMap::from_iter(self.storage.counts()),
        );
        let common_problem = hold
            .clone()
            .or(self.storage.health().err())
            .or_else(|| encryption.as_ref().and_then(encryption_problem));
        let status = |name: String, moving: Option<Move>| {
            let key = self.storage.encryption_key_for(&name);
            let key = key.as_deref().unwrap_or("none");
            let progress = moving.as_ref().and_then(|it| it.progress.clone());
            let problem = common_problem
                .clone()
                .or_else(|| moving.as_ref()?.problem.clone());
            let status = ResourceStatus {
                phase: moving.as_ref().map_or("Served", |it| it.phase).into(),
                objects: counts.get(&name).copied().unwrap_or(0),
                sealed: moving.map(|it| it.is_sealed),
                held: hold.is_some(),
                encryption: match &encryption {
                    Some(it) if !it.is_complete => format!("{key} (rewriting)"),
                    _ => key.into(),
                },
                unused_keys: encryption
                    .iter()
                    .flat_map(|it| it.unused_keys.clone())
                    .collect(),
                message: problem.clone().or(progress.clone()),
                progress,
                problem,
            };
            (name, status)
        };
        let own = self.own.iter().map(|name| status(name.clone(), None));
        own.chain(
            self.moves()
                .into_iter()
                .map(|(name, it)| status(name, Some(it))),
        )
        .collect()
    }
}

fn encryption_problem(status: &EncryptionStatus) -> Option<String> {
    let missing = status.missing_keys.first();
    let missing = missing.map(|name| {
        format!("the encryption key {name:?} is still needed, and the configuration lacks it")
    });
    missing.or(status.problem.clone())
}
