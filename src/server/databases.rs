//! Which of a server's own resources are kept in which storage.

use super::ServerBuilder;
use crate::{
    api::definition::Definition,
    delegate::Registration,
    storage::{INTERNAL_GROUP, Storage},
};

pub(crate) struct Database {
    pub storage: Storage,
    pub definitions: Vec<Definition>,
}

impl ServerBuilder {
    /// Each storage once, beginning with the one that `--store` names, if anything uses that.
    pub(crate) fn storages(&self, resources: &[Registration]) -> Vec<Storage> {
        let named = resources
            .iter()
            .filter_map(|resource| resource.storage.as_ref());
        let mut storages: Vec<Storage> = Vec::new();
        for storage in self
            .storage
            .get()
            .into_iter()
            .chain(named)
            .chain(&self.other_storages)
        {
            if !storages.iter().any(|other| other.is(storage)) {
                storages.push(storage.clone());
            }
        }
        storages
    }

    /// Takes a hand-written Store to keep its objects in the storage that has a handle to its resource.
    pub(super) fn find_storages(&mut self, resources: &mut [Registration]) {
        let known = self.storages(resources);
        match_by_handles(resources, &known);
        let may_wrap_one =
            |it: &Registration| it.storage.is_none() && it.endpoint.definition.is_resource();
        if self.owns_process && resources.iter().any(may_wrap_one) {
            self.other_storages = Storage::all_with_handles();
            match_by_handles(resources, &self.other_storages);
        }
    }

    pub(crate) fn databases(&self, resources: &[Registration]) -> Vec<Database> {
        let database = |storage: Storage| {
            let is_in_it = |resource: &&Registration| {
                resource
                    .storage
                    .as_ref()
                    .is_some_and(|its| its.is(&storage))
            };
            let mut users: Vec<_> = resources.iter().filter(is_in_it).collect();
            // Any other Store may keep its objects here as another kind, or through the storage itself.
            let is_served = |name: &&str| {
                resources
                    .iter()
                    .any(|it| it.endpoint.definition.name() == *name)
            };
            let is_internal = |name: &&str| name.ends_with(INTERNAL_GROUP);
            let has_other_kinds = storage
                .resources()
                .with_handles()
                .keys()
                .any(|it| !is_served(it) && !is_internal(it));
            if has_other_kinds || (users.is_empty() && !self.adopts) {
                users.extend(
                    resources
                        .iter()
                        .filter(|resource| resource.storage.is_none()),
                );
            }
            Database {
                definitions: users
                    .into_iter()
                    .map(|it| it.endpoint.definition.clone())
                    .collect(),
                storage,
            }
        };
        self.storages(resources).into_iter().map(database).collect()
    }
}

fn match_by_handles(resources: &mut [Registration], storages: &[Storage]) {
    for resource in resources
        .iter_mut()
        .filter(|resource| resource.storage.is_none())
    {
        let name = resource.endpoint.definition.name();
        if let Some(storage) = storages
            .iter()
            .find(|it| it.resources().with_handles().contains_key(&*name))
        {
            resource.set_storage(storage);
        }
    }
}
