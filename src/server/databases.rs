//! Which of a server's own resources are kept in which storage.

use super::ServerBuilder;
use crate::{api::definition::Definition, delegate::Registration, storage::Storage};

pub(crate) struct Database {
    pub storage: Storage,
    pub definitions: Vec<Definition>,
}

impl ServerBuilder {
    /// Each storage once, beginning with the one that `--store` names, if anything uses that.
    pub(crate) fn databases(&self, resources: &[Registration]) -> Vec<Database> {
        let mut databases: Vec<Database> = Vec::new();
        for storage in self.storage.get().into_iter().chain(resources.iter().flat_map(Registration::storages)) {
            if databases.iter().any(|other| other.storage.is(storage)) {
                continue;
            }
            let mut users: Vec<_> = resources.iter().filter(|it| it.storages().any(|its| its.is(storage))).collect();
            // The program asked for the storage, so any of its Stores may keep its objects there.
            if users.is_empty() && !self.adopts {
                users.extend(resources);
            }
            let definitions = users.into_iter().map(|it| it.endpoint.definition.clone()).collect();
            databases.push(Database { storage: storage.clone(), definitions });
        }
        databases
    }
}
