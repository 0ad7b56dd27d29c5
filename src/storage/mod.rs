//! The built-in storage. Reads go to a [`Cache`], and for what that does not hold, to the database. A
//! [`Backend`] makes each write durable before the cache shows it.

mod backend;
#[cfg(feature = "sqlite")]
mod backup;
mod cache;
mod change;
pub(crate) mod deleted;
#[cfg(feature = "database")]
mod durable;
mod encryption;
mod history;
mod hold;
mod keeping;
mod location;
#[cfg(feature = "postgres")]
mod postgres;
mod raw;
mod resources;
mod settings;
#[cfg(feature = "sqlite")]
mod sqlite;
#[cfg(test)]
mod tests;
mod version;

use std::{
    fmt,
    str::FromStr,
    sync::{Arc, OnceLock, Weak},
};

pub(crate) use cache::Mirror;
pub(crate) use change::new_history_after;
#[cfg(feature = "database")]
pub(crate) use encryption::EncryptionStatus;
pub(crate) use history::{Erasure, Revision};
pub(crate) use hold::{Hold, Mark, Status};
pub(crate) use keeping::{Keep, NamespaceUids, UidUse};
use parking_lot::Mutex;
pub(crate) use raw::RawStore;
pub(crate) use resources::{KnownResources, ServedAs};
use tokio::sync::OnceCell;

use self::{
    backend::Backend, cache::Cache, keeping::Keeping, location::Location, settings::Settings,
};
use crate::base::{
    error::{Error, Result, ServerError},
    room::Room,
};

/// The group of the server's own records, such as the key that signs Tokens. They are never served or exported.
pub(crate) const INTERNAL_GROUP: &str = "internal.delegate.example.com";

/// Ready-made storage for any number of resources: in memory, in SQLite or in PostgreSQL.
///
/// It is a handle, and clones share the data. Nothing is opened until [`open`](Self::open) or the
/// first use, after which it needs that Tokio runtime. It parses from what `--store` takes, and never shows a password.
/// [`ServerBuilder::storage`](crate::ServerBuilder::storage) gives the one that the flag names.
///
/// | To | Call |
/// |---|---|
/// | Serve a type with every verb | [`delegate`](Self::delegate) |
/// | Keep the objects of a Store of your own | [`store`](Self::store) |
/// | Read and write from actions, hooks and tasks | [`collection`](Self::collection) |
///
/// ```
/// use kube_delegate::Storage;
///
/// # #[tokio::main] async fn main() -> Result<(), kube_delegate::ServerError> {
/// let storage: Storage = "memory".parse()?;
/// storage.open().await?;
/// storage.close().await;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Storage(Arc<Shared>);

struct Shared {
    /// Empty in the server's own storage, until `--store` has been read.
    location: OnceLock<Location>,
    cache: Arc<Cache>,
    backend: OnceCell<Box<dyn Backend>>,
    resources: KnownResources,
    room_for_columns: OnceLock<Arc<Room>>,
}

/// How much a database takes, and when it was last backed up.
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "database"), allow(dead_code))]
pub(crate) struct Usage {
    pub bytes: i64,
    /// How many more bytes it could hold, and the size of its disk.
    pub room: Option<(i64, i64)>,
    pub backed_up: Option<jiff::Timestamp>,
}

/// Nothing can look inside a program's Stores, so this is how its commands find every storage that it has made.
static IN_PROCESS: Mutex<Vec<Weak<Shared>>> = Mutex::new(Vec::new());

impl Storage {
    /// Storage that lasts as long as the process.
    pub fn memory() -> Self {
        Self::at(Location::memory(), Settings::default())
    }

    /// Storage in one SQLite file, which is created if it is missing. One process can use it at a time.
    /// Needs the `sqlite` feature.
    #[cfg(feature = "sqlite")]
    pub fn sqlite(path: impl Into<std::path::PathBuf>) -> Self {
        Self::at(Location::Sqlite(path.into()), Settings::default())
    }

    /// Storage in PostgreSQL, which any number of replicas can share. The URL is read as libpq reads
    /// it, with `PGPASSWORD`; a malformed one is reported by [`open`](Self::open). Needs the `postgres` feature.
    #[cfg(feature = "postgres")]
    pub fn postgres(url: impl AsRef<str>) -> Self {
        Self::at(Location::postgres(url.as_ref()), Settings::default())
    }

    /// Sets how much memory is spent on objects and recent changes, for this storage and its clones. The
    /// default is 256 MiB. Call it before the storage is opened. For the server's own, `--storage-cache-size` overrides it.
    ///
    /// What does not fit is read from the database. In [`memory`](Self::memory), it limits only the history.
    #[must_use]
    pub fn with_cache_size(self, bytes: usize) -> Self {
        self.set_cache_size(bytes);
        self
    }

    /// Encrypts objects at rest as a file with Kubernetes' `EncryptionConfiguration` says, for this storage and its
    /// clones. The file is read as the storage is opened, and again when it changes.
    ///
    /// `--encryption-provider-config` does this for every storage of a server. Call this for one that you open first.
    #[must_use]
    pub fn with_encryption_provider_config(self, file: impl AsRef<std::path::Path>) -> Self {
        self.0.cache.encryption.set_file(file.as_ref());
        self
    }

    /// The same, at once, even if it is open.
    pub(crate) fn encrypt_as(&self, file: &std::path::Path) -> Result<(), ServerError> {
        self.0.cache.encryption.set_file(file);
        self.0
            .cache
            .encryption
            .reload()
            .map(drop)
            .map_err(ServerError::new)
    }

    pub(crate) fn set_cache_size(&self, bytes: usize) {
        self.configure(|settings| settings.cache_bytes = bytes);
    }

    /// For a command that writes beside a server, whose encryption configuration may be another.
    pub(crate) fn set_guest(&self) {
        self.configure(|settings| settings.is_guest = true);
    }

    /// Before it is opened. A SQLite file can then be read while a server has it, and shows one revision for good.
    pub(crate) fn set_read_only(&self) {
        self.configure(|settings| settings.is_read_only = true);
    }

    pub(crate) fn max_object_bytes(&self) -> usize {
        self.0.cache.settings().max_object_bytes
    }

    pub(crate) fn set_max_object_bytes(&self, bytes: usize) {
        self.configure(|settings| settings.max_object_bytes = bytes);
    }

    /// The part of the cache that the columns of queries share.
    pub(crate) fn room_for_columns(&self) -> Arc<Room> {
        let cache = self.0.cache.clone();
        let room = || Room::new(move || cache.bytes_for_columns());
        self.0.room_for_columns.get_or_init(room).clone()
    }

    fn configure(&self, change: impl FnOnce(&mut Settings)) {
        self.0.cache.configure(change);
    }

    fn at(location: Location, settings: Settings) -> Self {
        let storage = Self::new(location.into(), settings);
        let mut in_process = IN_PROCESS.lock();
        in_process.retain(|other| other.strong_count() > 0);
        in_process.push(Arc::downgrade(&storage.0));
        storage
    }

    fn new(location: OnceLock<Location>, settings: Settings) -> Self {
        let cache = Arc::new(Cache::new(settings));
        Self(Arc::new(Shared {
            location,
            cache,
            backend: OnceCell::new(),
            resources: KnownResources::default(),
            room_for_columns: OnceLock::new(),
        }))
    }

    /// A storage to give out before `--store` is read. It works once its location is [set](Self::set_location).
    pub(crate) fn without_location() -> Self {
        Self::new(OnceLock::new(), Settings::default())
    }

    /// Takes what `--store` does. A storage that has a location keeps it.
    pub(crate) fn set_location(&self, url: &str) -> Result<(), ServerError> {
        let location = url.parse()?;
        self.0.location.get_or_init(|| location);
        Ok(())
    }

    /// The storages that the program has made itself, and has made a `Stored` or a `Collection` of.
    pub(crate) fn all_with_handles() -> Vec<Self> {
        let all = IN_PROCESS
            .lock()
            .iter()
            .filter_map(Weak::upgrade)
            .map(Self)
            .collect::<Vec<_>>();
        all.into_iter()
            .filter(|storage| !storage.resources().with_handles().is_empty())
            .collect()
    }

    pub(crate) fn resources(&self) -> &KnownResources {
        &self.0.resources
    }

    /// Whether both are handles to one storage.
    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// Opens the database, migrates it if it is old and fills the cache, unless that has been done. A server does this as it starts.
    pub async fn open(&self) -> Result<(), ServerError> {
        self.opened().await.map(drop)
    }

    /// Finishes the writes under way and lets go of the database, after which its requests get 503.
    pub async fn close(&self) {
        if let Some(backend) = self.backend() {
            backend.close().await;
        }
    }

    /// Why requests would fail now, as far as is known without asking the database.
    pub(crate) fn health(&self) -> Result<(), String> {
        self.backend().ok_or("the storage is not open")?.health()
    }

    /// Whether what is written outlives the process.
    pub(crate) fn is_durable(&self) -> bool {
        !matches!(self.0.location.get(), None | Some(Location::Memory(_)))
    }

    /// False too if its location is not known yet.
    pub(crate) fn is_memory(&self) -> bool {
        matches!(self.0.location.get(), Some(Location::Memory(_)))
    }

    /// Whether other processes may write to it. Call it once it is open.
    pub(crate) fn is_shared(&self) -> bool {
        self.backend().is_some_and(Backend::is_shared)
    }

    /// Whether it is neither down nor held.
    pub(crate) fn is_answering(&self) -> bool {
        self.health().is_ok() && self.0.cache.hold.check().is_ok()
    }

    /// What decides whether it answers.
    pub(crate) fn hold(&self) -> Arc<Hold> {
        self.0.cache.hold.clone()
    }

    /// `None` if the database has this commit. Otherwise, the last commit before it that the database does have.
    pub(crate) async fn last_before_lost(&self, commit: Mark) -> Result<Option<Mark>> {
        match self.for_request().await?.1.disk() {
            Some(disk) => disk.last_before_lost(commit).await,
            None => Ok(None),
        }
    }

    /// Whether opening it would create a file.
    pub(crate) fn is_missing(&self) -> bool {
        match self.0.location.get() {
            #[cfg(feature = "sqlite")]
            Some(Location::Sqlite(path)) => !path.exists(),
            _ => false,
        }
    }

    /// How many objects each resource has, ordered by resource.
    pub(crate) fn counts(&self) -> Vec<(String, usize)> {
        let mut counts = self.0.cache.counts();
        counts.retain(|(resource, _)| !deleted::are_copies(resource));
        counts
    }

    /// Keeps this much of a resource from now on. `copies` serves its deleted objects.
    pub(crate) fn keep(&self, resource: &str, keep: Keep, copies: Option<&RawStore>) {
        let served = copies.and_then(|copies| copies.served.clone());
        self.0.cache.keeping.rcu(|keeping| {
            let mut keeping = Keeping::clone(keeping);
            keeping
                .resources
                .insert(resource.into(), (keep, served.clone()));
            keeping
        });
    }

    pub(crate) fn set_namespaces(&self, namespaces: &Arc<dyn NamespaceUids>) {
        self.0.cache.keeping.rcu(|keeping| Keeping {
            namespaces: Some(namespaces.clone()),
            ..Keeping::clone(keeping)
        });
    }

    async fn namespace_uid(
        &self,
        namespace: Option<&str>,
        usage: UidUse,
    ) -> Result<Option<String>> {
        let namespaces = self.0.cache.keeping.load().namespaces.clone();
        match namespaces.zip(namespace) {
            Some((namespaces, name)) => namespaces.uid(name, usage).await.map(Some),
            None => Ok(None),
        }
    }

    /// The objects of one resource, such as `widgets.shop.example.com`.
    pub(crate) fn raw(&self, resource: &str) -> RawStore {
        RawStore::new(self.clone(), resource)
    }

    fn backend(&self) -> Option<&dyn Backend> {
        self.0.backend.get().map(Box::as_ref)
    }

    async fn opened(&self) -> Result<(&Arc<Cache>, &dyn Backend), ServerError> {
        let Shared {
            location,
            cache,
            backend,
            ..
        } = &*self.0;
        let location = location
            .get()
            .ok_or_else(|| ServerError::new("the storage is not chosen until the server starts"))?;
        let backend = match backend.get() {
            Some(backend) => backend,
            // Boxed, so that every request's future need not have room for it.
            None => Box::pin(backend.get_or_try_init(|| location.open(cache.clone()))).await?,
        };
        Ok((cache, backend.as_ref()))
    }

    async fn for_request(&self) -> Result<(&Arc<Cache>, &dyn Backend)> {
        self.opened()
            .await
            .map_err(|error| Error::unavailable("the storage cannot be opened").with_source(error))
    }
}

/// What the server reports of a database.
#[cfg(feature = "database")]
impl Storage {
    /// `None` until it has been measured.
    pub(crate) fn usage(&self) -> Option<Usage> {
        *self.0.cache.usage.lock()
    }

    /// `None` if it has no encryption configuration.
    pub(crate) fn encryption(&self) -> Option<EncryptionStatus> {
        self.0.cache.encryption.status()
    }

    /// The name of the key that a resource is written with.
    pub(crate) fn encryption_key_for(&self, resource: &str) -> Option<Arc<str>> {
        self.0.cache.encryption.keys.load().name_for(resource)
    }

    /// Whether its encryption configuration speaks of a resource, if only to leave it in the clear.
    pub(crate) fn has_encryption_entry_for(&self, resource: &str) -> bool {
        self.0.cache.encryption.keys.load().covers(resource)
    }
}

/// Takes `memory`, `sqlite:PATH`, a `postgres://` or `postgresql://` URL, or `url-file:PATH` for a file that holds one.
impl FromStr for Storage {
    type Err = ServerError;

    fn from_str(text: &str) -> Result<Self, ServerError> {
        Ok(Self::at(text.parse()?, Settings::default()))
    }
}

impl fmt::Display for Storage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.location.get() {
            Some(location) => location.fmt(f),
            None => f.write_str("not chosen yet"),
        }
    }
}

impl fmt::Debug for Storage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Storage({self})")
    }
}
