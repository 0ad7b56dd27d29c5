//! Stops a storage from answering while it may have lost writes that it acknowledged.
//!
//! A lost object would look deleted, and the garbage collector would delete what it owned. The storage only knows
//! when there is cause for doubt. Whoever [takes charge](Hold::take_charge) finds out whether anything is lost.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::base::error::{Error, Result};

/// How long a request waits for a doubt to be settled. Most then need not be refused at all.
const PATIENCE: Duration = Duration::from_secs(5);

/// One commit of one history. A volume's snapshot gives the same revisions out again, but at other times.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub(crate) struct Mark {
    pub revision: u64,
    /// In microseconds since 1970. `None` if no row has this revision.
    pub written: Option<i64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) enum Status {
    /// Nobody is in charge, so requests are always served.
    #[default]
    Unchecked,
    /// Requests are served, until there is cause for doubt.
    Trusted,
    /// Requests wait until the database has been checked.
    InDoubt,
    /// Requests get 503 with this message.
    Held(Arc<str>),
}

#[derive(Clone, Debug, Default)]
pub(crate) struct State {
    pub status: Status,
    /// The newest commit that this process had seen when the storage was last trusted.
    pub last_trusted: Mark,
    /// Counts the causes for doubt, so that a check cannot settle one that came after it began.
    doubts: u64,
}

#[derive(Default)]
pub(crate) struct Hold {
    state: watch::Sender<State>,
    newest: watch::Sender<Mark>,
}

impl Hold {
    /// From now on, requests are served only while the storage is [trusted](Self::settle).
    pub(crate) fn take_charge(&self) {
        self.state
            .send_modify(|state| state.status = Status::InDoubt);
    }

    /// Says that the database may no longer be the one that was last checked.
    pub(crate) fn doubt(&self) {
        self.state.send_modify(|state| {
            state.doubts += 1;
            if state.status == Status::Trusted {
                state.status = Status::InDoubt;
                state.last_trusted = *self.newest.borrow();
            }
        });
    }

    /// Gives the outcome of a check that began in the state `checked`. A later doubt keeps it from giving trust.
    pub(crate) fn settle(&self, checked: &State, status: Status) {
        self.state.send_if_modified(|state| {
            let is_outdated = status == Status::Trusted && state.doubts != checked.doubts;
            !is_outdated && std::mem::replace(&mut state.status, status.clone()) != status
        });
    }

    pub(crate) fn state(&self) -> State {
        self.state.borrow().clone()
    }

    /// Waits until the status is one that `is_awaited` accepts.
    pub(crate) async fn until(&self, is_awaited: impl Fn(&Status) -> bool) {
        // The sender is `self`, so the channel stays open.
        let _ = self
            .state
            .subscribe()
            .wait_for(|state| is_awaited(&state.status))
            .await;
    }

    /// The newest commit that this process has made or read.
    pub(crate) fn newest(&self) -> Mark {
        *self.newest.borrow()
    }

    /// Waits until there is a commit after `revision`.
    pub(crate) async fn until_after(&self, revision: u64) {
        let _ = self
            .newest
            .subscribe()
            .wait_for(|newest| newest.revision > revision)
            .await;
    }

    pub(super) fn note_commit(&self, commit: Mark) {
        self.newest.send_if_modified(|newest| {
            let is_newer = commit.revision > newest.revision;
            if is_newer {
                *newest = commit;
            }
            is_newer
        });
    }

    /// Fails unless the storage may answer now.
    pub(super) fn check(&self) -> Result<()> {
        match &self.state.borrow().status {
            Status::Unchecked | Status::Trusted => Ok(()),
            Status::InDoubt => Err(Error::unavailable(
                "the database is being checked for lost writes",
            )
            .retry_after(1)),
            Status::Held(message) => Err(Error::unavailable(&**message)),
        }
    }

    /// As [`check`](Self::check), after waiting a while for a doubt to be settled.
    pub(crate) async fn admit(&self) -> Result<()> {
        if self.check().is_ok() {
            return Ok(());
        }
        let _ = Box::pin(tokio::time::timeout(
            PATIENCE,
            self.until(|status| *status != Status::InDoubt),
        ))
        .await;
        self.check()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_check_settles_only_the_doubts_that_came_before_it() {
        let hold = Hold::default();
        hold.doubt();
        assert!(hold.check().is_ok(), "nobody is in charge");

        hold.take_charge();
        let first_check = hold.state();
        hold.doubt();
        hold.settle(&first_check, Status::Trusted);
        assert_eq!(hold.check().unwrap_err().code(), 503);
        hold.settle(&hold.state(), Status::Trusted);
        assert!(hold.check().is_ok());
    }

    #[test]
    fn commits_after_a_doubt_are_not_taken_for_trusted_ones() {
        let hold = Hold::default();
        hold.take_charge();
        hold.settle(&hold.state(), Status::Trusted);
        for revision in [7, 1_000] {
            hold.note_commit(Mark {
                revision,
                written: Some(1),
            });
            hold.doubt();
        }
        assert_eq!(hold.state().last_trusted.revision, 7);
    }
}
