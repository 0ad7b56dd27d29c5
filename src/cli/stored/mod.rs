//! What `import` and `export` work on: the resources that are in built-in storage.

mod output;

use std::path::{Path, PathBuf};

pub(super) use self::output::Output;
pub(super) use super::logging::say;
use super::{logging::show_warnings, resources::add_crds};
use crate::{
    Context, Encoded, Error, List, ListOptions, ServerBuilder, ServerError, Storage, Store, User,
    delegate::Registration, rest::Endpoint, server::default_store, storage::INTERNAL_GROUP,
};

/// Where `import` keeps its records. No CRD has a name without a dot, so this is never served.
pub(super) const LEDGERS: &str = "imports";

const TOKENS: &str = "tokens.delegate.example.com";

/// Each object is read or written once, so a server's cache would only take up memory.
const CACHE_BYTES: usize = 32 << 20;

/// Not `Debug`, since the store's URL may hold a password.
#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Storage")]
pub(super) struct StoredOptions {
    /// Where objects are kept: sqlite:PATH, whose server must be stopped for an import, or postgres://… [default: sqlite:kube-delegate.db]
    #[arg(
        long,
        value_name = "URL",
        env = "KUBE_DELEGATE_STORE",
        hide_env_values = true
    )]
    pub store: Option<String>,

    /// The resources to copy: the CRDs in this file or folder, as given to `serve`; may be repeated
    #[arg(long, value_name = "PATH")]
    crd: Vec<PathBuf>,
    /// The server's EncryptionConfiguration, if the store is encrypted
    #[arg(long, value_name = "FILE")]
    encryption_provider_config: Option<PathBuf>,
}

pub(super) struct StoredResource {
    pub name: String,
    pub endpoint: Endpoint,
    pub storage: Storage,
    /// All that is known of it is the Rust type of a `Stored` or a `Collection`.
    pub is_of_a_handle: bool,
}

impl StoredOptions {
    /// The resources of the program and of `--crd` that are in built-in storage, served or not. Nothing is opened yet.
    pub(super) fn resources(
        &self,
        server: ServerBuilder,
    ) -> Result<Vec<StoredResource>, ServerError> {
        show_warnings();
        let mut server = add_crds(server, &self.crd)?;
        let own = server.storage().with_cache_size(CACHE_BYTES);
        own.set_location(
            &self
                .store
                .clone()
                .unwrap_or_else(|| default_store(Path::new(""))),
        )?;
        let registrations = server.take_registrations()?;
        let storages = [server.storages(&registrations), Storage::all_with_handles()].concat();

        storages.iter().for_each(Storage::set_guest);
        if let Some(file) = &self.encryption_provider_config {
            storages
                .iter()
                .try_for_each(|storage| storage.encrypt_as(file))?;
        }
        let mut resources: Vec<StoredResource> = Vec::new();
        for Registration {
            endpoint, storage, ..
        } in registrations
        {
            let name = endpoint.definition.name();
            if endpoint.definition.group == INTERNAL_GROUP {
                return Err(ServerError::new(format!(
                    "{name} is the server's own, and is never copied: leave it out"
                )));
            }
            if resources.iter().any(|other| other.name == name) {
                return Err(ServerError::new(format!(
                    "{name} is defined twice: give it to --crd once"
                )));
            }
            match storage {
                Some(storage) => resources.push(StoredResource {
                    name,
                    endpoint,
                    storage,
                    is_of_a_handle: false,
                }),
                None => say(format_args!(
                    "{name}: left out, as its Store is not known to keep it in built-in storage"
                )),
            }
        }
        // A Store, a hook or a task may keep data as a kind that is not served.
        for storage in storages.iter().filter(|storage| storage.is_durable()) {
            for (name, definition) in storage.resources().with_handles() {
                match resources.iter().find(|other| other.name == name) {
                    _ if name.ends_with(INTERNAL_GROUP) => {}
                    Some(other) if other.storage.is(storage) => {}
                    Some(other) => {
                        let places = format!("{} and in {storage}", other.storage);
                        return Err(ServerError::new(format!(
                            "{name} is both in {places}, and only one can be copied"
                        )));
                    }
                    None => {
                        let endpoint = storage.endpoint(definition()?);
                        resources.push(StoredResource {
                            name: name.into(),
                            endpoint,
                            storage: storage.clone(),
                            is_of_a_handle: true,
                        });
                    }
                }
            }
        }
        for resource in &mut resources {
            crate::cluster::use_conversion_webhook(&mut resource.endpoint, None);
        }
        if resources.is_empty() {
            return Err(ServerError::new(
                "no resource is in built-in storage, so there is nothing to copy: pass --crd",
            ));
        }
        match resources
            .iter()
            .find(|resource| !resource.storage.is_durable())
        {
            Some(StoredResource { name, .. }) => Err(ServerError::new(format!(
                "{name} is kept in memory, which no other process shares: use sqlite:PATH or postgres://…"
            ))),
            None => Ok(resources),
        }
    }
}

impl StoredResource {
    /// Its objects as they are stored: now, or at exactly one version.
    pub(super) async fn list(&self, at: Option<String>) -> Result<List<Encoded>, ServerError> {
        self.storage.open().await?;
        let options = ListOptions {
            exact: at.is_some(),
            resource_version: at,
            ..ListOptions::default()
        };
        self.storage
            .raw(&self.name)
            .list(&everywhere(), &options)
            .await
            .map_err(|error| self.unreadable(error))
    }

    pub(super) fn unreadable(&self, error: Error) -> ServerError {
        ServerError::caused_by(
            format!("cannot read {} from {}", self.name, self.storage),
            error,
        )
    }
}

/// Names what the storages hold besides `resources`. Unless `--crd` has chosen a part, that is an incomplete backup.
pub(super) fn check_the_rest(
    storages: &[Storage],
    resources: &[StoredResource],
    options: &StoredOptions,
) -> Result<(), ServerError> {
    let counts = storages.iter().flat_map(|storage| {
        storage
            .counts()
            .into_iter()
            .map(move |count| (storage, count))
    });
    for (storage, (name, count)) in counts {
        let is_copied = resources
            .iter()
            .any(|resource| resource.name == name && resource.storage.is(storage));
        if count == 0 || is_copied || name == LEDGERS || name.ends_with(INTERNAL_GROUP) {
            continue;
        }
        let rest = format!("{name}: {count} in the store, but not exported: give its CRD to --crd");
        // Tokens are of no use without their key, which is never exported.
        if options.crd.is_empty() && name != TOKENS {
            return Err(ServerError::new(rest));
        }
        say(format_args!("{rest}"));
    }
    Ok(())
}

/// A context that spans all namespaces. The storage does not ask who is calling.
pub(super) fn everywhere() -> Context {
    Context::new(User::new("kube-delegate"))
}

/// Leaves each SQLite file whole, with no `-wal` beside it.
pub(super) async fn close(resources: &[StoredResource]) {
    for resource in resources {
        resource.storage.close().await;
    }
}
