//! A replica's connections. They are opened when they are needed, and all are to the same server.

use std::{
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore, SemaphorePermit};

use super::{
    Target,
    connection::{Connection, Instance, Notifications},
    duplicates::Reindexer,
    migration,
};
use crate::storage::durable::Failure;

/// While the server has connections to spare, these share none, so that none waits behind another's work.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    /// Checking the head, which every consistent read waits for.
    Follow,
    Write,
    /// Reading rows, and upkeep.
    Other,
}

const CONNECTIONS: [usize; 3] = [1, 1, 4];
/// How long to share connections after the server has refused a further one.
const SHARING: Duration = Duration::from_secs(5);

pub(super) struct Pool {
    target: Target,
    /// If so, it has one connection, which shows one state.
    is_read_only: bool,
    pub notifications: Arc<Notifications>,
    pub reindexer: Reindexer,
    /// By [`Purpose`].
    permits: [Semaphore; 3],
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    idle: [Vec<Arc<Connection>>; 3],
    /// Those that nothing has cast doubt on, idle or not.
    sound: Vec<Weak<Connection>>,
    refused_at: Option<Instant>,
    /// The one that the newest connection reached.
    server: Option<Instance>,
    /// It is another than before, and the follower has not been told. Until then nothing is sent to it.
    has_moved: bool,
}

/// A connection that is in use. Unless it is [given back](Self::finish), it is closed.
pub(super) struct Borrowed<'a> {
    pub connection: Arc<Connection>,
    /// It belongs to other work. Each call is one statement, so calls can follow one another on it.
    is_shared: bool,
    pub pool: &'a Pool,
    purpose: Purpose,
    _permit: SemaphorePermit<'a>,
}

impl State {
    fn close_all(&mut self) {
        self.idle = Default::default();
        self.sound.clear();
    }

    fn any_sound(&self) -> Option<Arc<Connection>> {
        let open = self.sound.iter().filter_map(Weak::upgrade);
        fastrand::choice(Vec::from_iter(open.filter(|it| !it.client.is_closed())))
    }
}

impl Pool {
    pub(super) fn new(target: Target, is_read_only: bool) -> Self {
        let notifications = Arc::new(Notifications {
            arrived: Notify::new(),
            replica: uuid::Uuid::new_v4().to_string(),
        });
        Self {
            target,
            is_read_only,
            notifications,
            reindexer: Reindexer::default(),
            permits: CONNECTIONS.map(Semaphore::new),
            state: Mutex::default(),
        }
    }

    pub(super) async fn take(&self, purpose: Purpose) -> Result<Borrowed<'_>, Failure> {
        let purpose = if self.is_read_only {
            Purpose::Follow
        } else {
            purpose
        };
        let permit = self.permits[purpose as usize]
            .acquire()
            .await
            .map_err(|_| Failure::Closed)?;
        let idle = {
            let idle = &mut self.state.lock().idle[purpose as usize];
            idle.retain(|connection| !connection.client.is_closed());
            idle.pop()
        };
        let (connection, is_shared) = match idle {
            Some(connection) => (connection, false),
            None => self.connect_or_share().await?,
        };
        let mut state = self.state.lock();
        if state.has_moved {
            state.has_moved = purpose != Purpose::Follow;
            return Err(Failure::Other(
                "it has restarted, or another server has taken over".into(),
            ));
        }
        Ok(Borrowed {
            connection,
            is_shared,
            pool: self,
            purpose,
            _permit: permit,
        })
    }

    async fn connect_or_share(&self) -> Result<(Arc<Connection>, bool), Failure> {
        let shared = {
            let state = self.state.lock();
            let was_refused = state.refused_at.is_some_and(|at| at.elapsed() < SHARING);
            was_refused.then(|| state.any_sound()).flatten()
        };
        if let Some(shared) = shared {
            return Ok((shared, true));
        }
        let failure = match self.connect().await {
            Ok(connection) => return Ok((connection, false)),
            Err(failure) => failure,
        };
        let mut state = self.state.lock();
        let Some(shared) = state.any_sound() else {
            return Err(failure);
        };
        if state.refused_at.replace(Instant::now()).is_none() {
            tracing::warn!(%failure, "cannot open a further connection to the database, so sharing those that are open");
        }
        Ok((shared, true))
    }

    async fn connect(&self) -> Result<Arc<Connection>, Failure> {
        let mut connection =
            Connection::open(&self.target, Some(self.notifications.clone())).await?;
        if self.is_read_only {
            connection.pin().await?;
            migration::show_as_current(&mut connection).await?;
        }
        let mut state = self.state.lock();
        let earlier = state.server.replace(connection.server.clone());
        if earlier.is_some_and(|earlier| earlier != connection.server) {
            state.close_all();
            state.has_moved = true;
            self.notifications.arrived.notify_one();
        }
        let connection = Arc::new(connection);
        state.refused_at = None;
        state.sound.retain(|other| other.strong_count() > 0);
        state.sound.push(Arc::downgrade(&connection));
        Ok(connection)
    }

    pub(super) fn close(&self) {
        self.permits.iter().for_each(Semaphore::close);
        self.state.lock().close_all();
    }
}

impl Borrowed<'_> {
    /// Keeps the connection for the next, unless the outcome of its work casts doubt on it.
    pub(super) fn finish<T>(self, outcome: Result<T, Failure>) -> Result<T, Failure> {
        let mut state = self.pool.state.lock();
        match &outcome {
            // What has silenced this connection has probably silenced the others.
            Err(Failure::Other(_)) if self.purpose == Purpose::Follow => state.close_all(),
            Err(Failure::Disconnected(_)) => state.idle[self.purpose as usize].clear(),
            // After `ReadOnly`, a new connection may find a host that takes writes.
            Err(Failure::Other(_) | Failure::ReadOnly) => {}
            _ if self.is_shared || state.server.as_ref() != Some(&self.connection.server) => {}
            _ => state.idle[self.purpose as usize].push(self.connection),
        }
        outcome
    }
}
