//! A replica's connections. They are opened when they are needed, and all are to the same server.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore, SemaphorePermit};

use super::{
    Target,
    connection::{Connection, Instance, Notifications},
};
use crate::storage::durable::Failure;

/// Connections are not shared between these, so that none waits behind another's work.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    /// Checking the head, which every consistent read waits for.
    Follow,
    Write,
    /// Reading rows, and upkeep.
    Other,
}

const CONNECTIONS: [usize; 3] = [1, 1, 4];

pub(super) struct Pool {
    target: Target,
    pub notifications: Arc<Notifications>,
    /// By [`Purpose`].
    permits: [Semaphore; 3],
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    idle: [Vec<Connection>; 3],
    /// The one that the newest connection reached.
    server: Option<Instance>,
    /// It is another than before, and the follower has not been told. Until then nothing is sent to it.
    has_moved: bool,
}

/// A connection that is in use. Unless it is [given back](Self::finish), it is closed.
pub(super) struct Borrowed<'a> {
    pub connection: Connection,
    pool: &'a Pool,
    purpose: Purpose,
    _permit: SemaphorePermit<'a>,
}

impl Pool {
    pub(super) fn new(target: Target) -> Self {
        let notifications = Arc::new(Notifications {
            arrived: Notify::new(),
            replica: uuid::Uuid::new_v4().to_string(),
        });
        Self {
            target,
            notifications,
            permits: CONNECTIONS.map(Semaphore::new),
            state: Mutex::default(),
        }
    }

    pub(super) async fn take(&self, purpose: Purpose) -> Result<Borrowed<'_>, Failure> {
        let permit = self.permits[purpose as usize]
            .acquire()
            .await
            .map_err(|_| Failure::Closed)?;
        let idle = {
            let idle = &mut self.state.lock().idle[purpose as usize];
            idle.retain(|connection| !connection.client.is_closed());
            idle.pop()
        };
        let connection = match idle {
            Some(connection) => connection,
            None => self.connect(purpose).await?,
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
            pool: self,
            purpose,
            _permit: permit,
        })
    }

    async fn connect(&self, purpose: Purpose) -> Result<Connection, Failure> {
        let notifications = (purpose == Purpose::Follow).then(|| self.notifications.clone());
        let connection = Connection::open(&self.target, notifications).await?;
        let mut state = self.state.lock();
        let earlier = state.server.replace(connection.server.clone());
        if earlier.is_some_and(|earlier| earlier != connection.server) {
            state.idle = Default::default();
            state.has_moved = true;
            self.notifications.arrived.notify_one();
        }
        Ok(connection)
    }

    pub(super) fn close(&self) {
        self.permits.iter().for_each(Semaphore::close);
        self.state.lock().idle = Default::default();
    }
}

impl Borrowed<'_> {
    /// Keeps the connection for the next, unless the outcome of its work casts doubt on it.
    pub(super) fn finish<T>(self, outcome: Result<T, Failure>) -> Result<T, Failure> {
        let mut state = self.pool.state.lock();
        match &outcome {
            // What has silenced this connection has probably silenced the others.
            Err(Failure::Other(_)) if self.purpose == Purpose::Follow => {
                state.idle = Default::default()
            }
            Err(Failure::Disconnected(_)) => state.idle[self.purpose as usize].clear(),
            // After `ReadOnly`, a new connection may find a host that takes writes.
            Err(Failure::Other(_) | Failure::ReadOnly) => {}
            _ if state.server.as_ref() != Some(&self.connection.server) => {}
            _ => state.idle[self.purpose as usize].push(self.connection),
        }
        outcome
    }
}
