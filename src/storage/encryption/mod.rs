//! Encryption at rest: the file of `--encryption-provider-config`, and how far the database agrees with it.
//!
//! Bodies are compressed first. `durable/reencryption.rs` brings those that were written earlier up to date.
#![cfg_attr(not(feature = "database"), allow(dead_code, unused_imports))]

mod cipher;
mod configuration;
mod keys;

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    sync::Arc,
};

use arc_swap::ArcSwap;
use parking_lot::Mutex;

pub(super) use self::{
    cipher::{Header, KeyId, is_encrypted},
    keys::{Keys, Place, Table, Undecryptable},
};

#[derive(Default)]
pub(super) struct Encryption {
    pub keys: ArcSwap<Keys>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    file: Option<PathBuf>,
    problem: Option<String>,
    in_use: Vec<Header>,
    /// The [hash](Keys::hash) of the configuration that every row was last seen to agree with.
    complete_for: Option<i64>,
}

/// Keys are given by name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct EncryptionStatus {
    /// Every row is as the configuration says.
    pub is_complete: bool,
    /// In the file, and needed for nothing.
    pub unused_keys: BTreeSet<String>,
    /// Needed for some rows, and not in the file.
    pub missing_keys: BTreeSet<String>,
    /// Why the file's latest contents are not in force.
    pub problem: Option<String>,
}

impl Encryption {
    /// It applies from the next [`reload`](Self::reload).
    pub(super) fn set_file(&self, file: &Path) {
        self.state.lock().file = Some(file.into());
    }

    pub(super) fn has_file(&self) -> bool {
        self.state.lock().file.is_some()
    }

    /// Tells whether the configuration has changed. After a failure, the earlier one stays.
    pub(super) fn reload(&self) -> Result<bool, String> {
        let Some(file) = self.state.lock().file.clone() else {
            return Ok(false);
        };
        let read = configuration::read(&file)
            .map_err(|why| format!("cannot use --encryption-provider-config: {why}"));
        let mut state = self.state.lock();
        state.problem = read.as_ref().err().cloned();
        let next = Arc::new(self.keys.load().followed_by(read?));
        Ok(self.keys.swap(next.clone()).hash() != next.hash())
    }

    /// Notes which keys the database's rows have, and whether they all agree with `keys`.
    pub(super) fn note(&self, keys: &Keys, in_use: Vec<Header>, is_complete: bool) {
        let mut state = self.state.lock();
        (state.in_use, state.complete_for) = (in_use, is_complete.then(|| keys.hash()));
    }

    /// `None` if there is no configuration.
    pub(super) fn status(&self) -> Option<EncryptionStatus> {
        let (state, keys) = (self.state.lock(), self.keys.load());
        let is_complete = state.complete_for == Some(keys.hash());
        let is_needed = |id: &KeyId| {
            !is_complete || keys.writes_with(id) || state.in_use.iter().any(|it| it.id == *id)
        };
        // Two entries may give one name to different keys.
        let is_name_needed = |name: &str| {
            keys.configured()
                .any(|key| *key.name == *name && is_needed(&key.id))
        };
        let unused = keys
            .configured()
            .map(|key| key.name.to_string())
            .filter(|name| !is_name_needed(name));
        let missing = state
            .in_use
            .iter()
            .filter(|it| !keys.configured().any(|key| key.id == it.id));
        (keys.is_configured() || state.problem.is_some()).then(|| EncryptionStatus {
            is_complete,
            unused_keys: unused.collect(),
            missing_keys: missing.map(|it| it.name.clone()).collect(),
            problem: state.problem.clone(),
        })
    }
}
