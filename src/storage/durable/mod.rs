//! Storage in a database, which is the truth. What is here holds for SQLite and PostgreSQL alike.
//!
//! Each storage has one task, its [`Engine`]. All that changes the cache happens there: commits (`write`), other
//! replicas' changes (`follow`) and `upkeep`. Requests read the cache, and go to the database (`read`) for what it
//! does not hold.

mod compression;
pub(super) mod conformed;
pub(super) mod count;
mod damage;
pub(super) mod database;
mod derive;
pub(super) mod excerpt;
mod failure;
mod follow;
mod index;
mod pace;
mod preparation;
mod queue;
mod read;
mod reencryption;
mod retention;
pub(super) mod revisions;
pub(super) mod row;
pub(super) mod upgrade;
mod upkeep;
mod walk;
mod write;

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicI64, Ordering::SeqCst},
    },
    time::Duration,
};

use arc_swap::ArcSwap;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc, oneshot};

pub(super) use self::failure::Failure;
use self::{
    damage::Shortfalls,
    database::{Database, Mark},
    failure::{CLOSED, DOWN},
    follow::Waiter,
    index::Index,
    preparation::Served,
    queue::{Inbox, Queue},
};
use super::{
    backend::{Backend, Disk, Memory},
    cache::Cache,
    change::Write,
    encryption::Keys,
    version::StorageVersion,
};
use crate::base::{
    blocking,
    error::{Error, Result},
    object::Encoded,
};

/// Past this many requests that wait for the cache to be current, the next waits for room.
const WAITERS: usize = 1024;
/// While the database is down, how long a request waits to hear that it is back.
const PATIENCE_WHILE_DOWN: Duration = Duration::from_secs(1);

/// A database, and the cache in front of it.
struct Engine {
    database: Box<dyn Database>,
    cache: Arc<Cache>,
    /// How far the cache has come. Whoever moves the cache on holds this.
    applied: tokio::sync::Mutex<Mark>,
    /// Held by whoever commits: the writes of requests, or the removal of deleted objects.
    committing: tokio::sync::Mutex<()>,
    /// The last commit of this process that was left for the follower to apply.
    acknowledged: Mutex<Mark>,
    /// Tells the follower of such a commit.
    left_to_follower: Notify,
    /// The follower expects changes, and looks for them without being told.
    is_polling: AtomicBool,
    index: ArcSwap<Index>,
    /// Lists do without the index while it is known to lack entries.
    is_index_sound: AtomicBool,
    shortfalls: Shortfalls,
    /// Held while the log is read back into the cache.
    recalling: tokio::sync::Mutex<()>,
    /// Since upkeep was last told that the log has grown.
    written_bytes: AtomicI64,
    log_has_grown: Notify,
    has_started_over: Notify,
    /// The last attempt to follow the database worked, so the cache is of its history.
    is_up: AtomicBool,
    served: Served,
}

/// What requests use. The engine's task ends when the last of these is dropped.
struct Durable {
    engine: Arc<Engine>,
    queue: Queue,
    waiters: mpsc::Sender<Waiter>,
}

pub(super) enum Opened {
    Database(Box<dyn Database>),
    /// It is in an older format and is only to be read, so all of it has been loaded into the cache.
    Loaded,
}

/// Starts the engine's task, and there `connect`s to the database.
pub(super) async fn open(
    cache: Arc<Cache>,
    connect: impl Future<Output = Result<Opened, Failure>> + Send + 'static,
) -> Result<Box<dyn Backend>, String> {
    let (queue, mut inbox) = queue::channel();
    let (waiters, waiting) = mpsc::channel(WAITERS);
    let (report, opened) = oneshot::channel();
    let loaded = Memory::new(cache.clone());
    let run = async move {
        let opened = Engine::open(cache, connect).await;
        let engine = opened.as_ref().ok().cloned().flatten();
        // If nobody hears this, the queue has been dropped too, and the engine ends at once.
        let _ = report.send(opened.map_err(|failure| failure.to_string()));
        if let Some(engine) = engine {
            engine.run(&mut inbox, waiting).await;
        }
    };
    let mut run = Box::pin(run);
    tokio::spawn(async move { blocking::in_steps(run.as_mut()).await });
    let Some(engine) = opened.await.map_err(|_| "its task ended")?? else {
        return Ok(Box::new(loaded));
    };
    Ok(Box::new(Arc::new(Durable {
        engine,
        queue,
        waiters,
    })))
}

impl Engine {
    async fn open(
        cache: Arc<Cache>,
        connect: impl Future<Output = Result<Opened, Failure>>,
    ) -> Result<Option<Arc<Self>>, Failure> {
        let Opened::Database(database) = connect.await? else {
            return Ok(None);
        };
        let engine = Arc::new(Self {
            database,
            cache,
            applied: tokio::sync::Mutex::default(),
            committing: tokio::sync::Mutex::default(),
            acknowledged: Mutex::default(),
            left_to_follower: Notify::new(),
            is_polling: false.into(),
            index: ArcSwap::default(),
            is_index_sound: true.into(),
            shortfalls: Shortfalls::default(),
            recalling: tokio::sync::Mutex::default(),
            written_bytes: 0.into(),
            log_has_grown: Notify::new(),
            has_started_over: Notify::new(),
            is_up: true.into(),
            served: Served::default(),
        });
        let start = async || {
            engine.check_keys().await?;
            engine.start_over(&mut *engine.applied.lock().await).await?;
            engine.advance().await?;
            engine.is_up.store(true, SeqCst);
            engine.load_what_fits().await?;
            engine.check().await
        };
        let started = match start().await {
            // Damage has been mended, which ends the history.
            Err(Failure::Restored) => start().await,
            started => started,
        };
        match started {
            // Another replica has jumped meanwhile, which is followed in due course.
            Ok(()) | Err(Failure::Compacted { .. }) => Ok(Some(engine)),
            Err(failure) => {
                engine.database.close().await;
                Err(failure)
            }
        }
    }

    /// Returns once the storage is closed. Should any part panic, all stop, and `/readyz` fails.
    async fn run(self: Arc<Self>, inbox: &mut Inbox, waiters: mpsc::Receiver<Waiter>) {
        tokio::select! {
            () = self.commit_all(inbox) => {}
            () = self.follow(waiters) => {}
            () = self.run_upkeep(), if !self.cache.settings().is_read_only => {}
        }
        self.database.close().await;
    }

    fn keys(&self) -> Arc<Keys> {
        self.cache.encryption.keys.load_full()
    }

    fn is_up(&self) -> bool {
        self.is_up.load(SeqCst)
    }
}

impl Durable {
    async fn catch_up(&self) -> Result<()> {
        let current = async {
            let (waiter, current) = oneshot::channel();
            self.waiters
                .send(waiter)
                .await
                .map_err(|_| Error::unavailable(CLOSED))?;
            current.await.map_err(|_| Error::unavailable(DOWN))
        };
        if self.engine.is_up() {
            return current.await;
        }
        tokio::time::timeout(PATIENCE_WHILE_DOWN, current)
            .await
            .map_err(|_| Error::unavailable(DOWN))?
    }
}

impl Backend for Arc<Durable> {
    fn write(&self, write: Write) -> BoxFuture<'_, Result<Encoded>> {
        Box::pin(async move {
            if !self.engine.is_up() {
                self.catch_up().await?;
            }
            self.queue.submit(write).await
        })
    }

    fn refresh(&self) -> Option<BoxFuture<'_, Result<()>>> {
        self.engine
            .database
            .is_shared()
            .then(|| Box::pin(self.catch_up()) as _)
    }

    fn is_shared(&self) -> bool {
        self.engine.database.is_shared()
    }

    fn acknowledged(&self) -> u64 {
        self.engine.acknowledged.lock().revision
    }

    fn health(&self) -> Result<(), String> {
        self.queue.health()?;
        if self.engine.is_up() {
            Ok(())
        } else {
            Err(DOWN.into())
        }
    }

    fn disk(&self) -> Option<Arc<dyn Disk>> {
        Some(self.clone())
    }

    fn announce(&self, resource: &Arc<str>, version: &Arc<StorageVersion>) {
        self.engine.served.set(resource, version);
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        Box::pin(self.queue.close())
    }
}
