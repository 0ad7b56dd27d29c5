//! Following the encryption configuration, and writing the rows again that do not agree with it.
//!
//! Rows keep their revisions, so no client notices. The database notes whose configuration it is being brought to. A
//! replica claims that when its own changes, and otherwise leaves it to the one that has, so that replicas do not undo
//! each other's work while a new file reaches them one by one. Meanwhile it disputes the claim, so that no replica
//! calls a key unused which another still writes with.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::{
    Engine,
    database::{BATCH_BYTES, Body, EncryptionProgress, LOG_ROWS},
    failure::Failure,
};
use crate::storage::encryption::{Header, KeyId, Keys, Place, Table, Undecryptable};

/// Reading the file again, unlike a file watch, also sees a Secret volume swap its symlink.
const FILE_PERIOD: Duration = Duration::from_secs(1);
/// Longer than a changed Secret takes to reach every pod. The replica that made the claim may have gone.
const CLAIM_AGAIN: Duration = Duration::from_mins(3);
/// Long enough for every replica to make a few passes.
const TIME_TO_DISPUTE: Duration = Duration::from_secs(6);

/// What one process remembers between passes.
#[derive(Default)]
pub(super) struct Reencryption {
    /// The configuration that it last claimed for, and when that claim was last seen to stand.
    claimed: Option<(i64, Instant)>,
    /// Since when that claim has stood without a break.
    standing: Option<Instant>,
    /// When it last went back to the first row.
    began: Option<Instant>,
    /// The files may still have the earlier form of some rows.
    has_rewritten: bool,
}

impl Engine {
    /// Without the configuration, what is meant to be encrypted would be written in the clear.
    pub(super) async fn check_keys(&self) -> Result<(), Failure> {
        if self.cache.settings().is_read_only {
            return Ok(());
        }
        let (keys, in_use) = (self.keys(), self.keys_in_use().await?);
        if let Some(Header { name, .. }) = in_use.first().filter(|_| !keys.is_configured()) {
            return Err(Failure::Other(format!(
                "it is encrypted with the key {name:?}: give --encryption-provider-config"
            )));
        }
        self.cache.encryption.note(&keys, in_use, false);
        Ok(())
    }

    /// It never returns.
    pub(super) async fn follow_encryption_file(&self) {
        let (encryption, mut last) = (
            &self.cache.encryption,
            self.cache.encryption.status().unwrap_or_default(),
        );
        last.missing_keys.clear();
        loop {
            sleep(FILE_PERIOD).await;
            let cache = self.cache.clone();
            if encryption.has_file()
                && let Ok(Ok(true)) =
                    tokio::task::spawn_blocking(move || cache.encryption.reload()).await
            {
                tracing::info!("loaded a new encryption configuration");
                // What could not be read for lack of a key may be readable now.
                self.cache.forget_unreadable();
            }
            let now = encryption.status().unwrap_or_default();
            if let Some(problem) = now.problem.as_ref().filter(|_| now.problem != last.problem) {
                tracing::error!("{problem}; the earlier configuration stays in force");
            }
            for name in now.missing_keys.difference(&last.missing_keys) {
                tracing::error!(
                    "the encryption key {name:?} is still needed, and --encryption-provider-config lacks it"
                );
            }
            for name in now.unused_keys.difference(&last.unused_keys) {
                tracing::info!(
                    "no row needs the encryption key {name:?}, so it can go unless a backup needs it"
                );
            }
            last = now;
        }
    }

    /// Brings the rows up to the cache's revision into line with the configuration.
    pub(super) async fn reencrypt(
        &self,
        state: &tokio::sync::Mutex<Reencryption>,
    ) -> Result<(), Failure> {
        let (keys, target, state) = (self.keys(), self.cache.revision(), &mut *state.lock().await);
        let (configuration, encryption) = (keys.hash(), &self.cache.encryption);
        let start = EncryptionProgress {
            configuration,
            up_to: 0,
        };
        // A database that is held may be the wrong one, and is left as it is.
        let is_left_alone = self.cache.hold.check().is_err() || self.cache.settings().is_guest;
        if !keys.is_configured() || !self.is_up() || is_left_alone {
            return Ok(());
        }
        let progress = loop {
            let progress = self.database.encryption_progress().await?;
            let has_lost_claim = state.claimed.is_some_and(|(claimed, at)| {
                claimed == configuration && at.elapsed() < CLAIM_AGAIN
            });
            if self.keys().hash() != configuration
                || progress.configuration != configuration && has_lost_claim
            {
                state.standing = None;
                encryption.note(&keys, self.keys_in_use().await?, false);
                return self.database.dispute_encryption().await;
            }
            if progress.configuration != configuration {
                self.database.rewrite(progress, start, Vec::new()).await?;
                continue;
            }
            let before = state.claimed.replace((configuration, Instant::now()));
            if before.is_none_or(|(claimed, _)| claimed != configuration)
                || state.standing.is_none()
            {
                state.standing = Some(Instant::now());
            }
            if progress.up_to >= target {
                break progress;
            }
            state.has_rewritten |= self.reencrypt_next(&keys, progress, target).await?;
            tokio::task::yield_now().await;
        };
        if state.has_rewritten {
            self.served.check_again();
            state.has_rewritten = !self.database.reclaim().await?;
        }
        let is_agreed = !self.database.is_shared()
            || state
                .standing
                .is_some_and(|since| since.elapsed() > TIME_TO_DISPUTE)
                && !self
                    .database
                    .is_encryption_disputed(TIME_TO_DISPUTE)
                    .await?;
        let in_use = self.keys_in_use().await?;
        let is_outdated = |it: &Header| !keys.writes_with(&it.id);
        // A row that was passed over for lack of its key, on this replica or another, gets a further chance.
        if in_use
            .iter()
            .any(|it| is_outdated(it) && keys.can_decrypt(&it.id))
            && self.cache.revision() == target
            && state.began.is_none_or(|at| at.elapsed() > 20 * CLAIM_AGAIN)
        {
            state.began = Some(Instant::now());
            self.database.rewrite(progress, start, Vec::new()).await?;
        }
        let is_complete = is_agreed && !state.has_rewritten && !in_use.iter().any(is_outdated);
        encryption.note(&keys, in_use, is_complete);
        Ok(())
    }

    /// One step. Tells whether any row was written again.
    async fn reencrypt_next(
        &self,
        keys: &Keys,
        from: EncryptionProgress,
        mut up_to: u64,
    ) -> Result<bool, Failure> {
        let mut rewritten = Vec::new();
        for table in [Table::Changes, Table::Revisions] {
            let starts = self
                .database
                .bodies(table, from.up_to..up_to, size_of::<KeyId>() as i32)
                .await?;
            up_to = reached(&starts).unwrap_or(up_to);
            let Some(first) = starts
                .iter()
                .find(|it| !keys.is_current(&it.resource, &it.object))
            else {
                continue;
            };
            let bodies = self
                .database
                .bodies(table, first.revision - 1..up_to, 1 << 30)
                .await?;
            up_to = reached(&bodies).unwrap_or(up_to);
            rewritten.extend(
                bodies
                    .into_iter()
                    .filter_map(|it| brought_up_to_date(it, keys)),
            );
        }
        let has_rewritten = !rewritten.is_empty();
        let to = EncryptionProgress { up_to, ..from };
        match self.database.rewrite(from, to, rewritten).await {
            Err(Failure::DiskFull) if self.compact_for_room().await => Ok(false),
            written => written.map(|_| has_rewritten),
        }
    }

    async fn keys_in_use(&self) -> Result<Vec<Header>, Failure> {
        let (mut found, mut after) = (Vec::new(), KeyId::default());
        while let Some(start) = self.database.next_key(after).await? {
            let Some(id) = start.first_chunk() else { break };
            after = *id;
            found.extend(Header::of(&start));
        }
        Ok(found)
    }
}

/// The last revision of a batch, if more may follow it.
fn reached(bodies: &[Body]) -> Option<u64> {
    let bytes: usize = bodies.iter().map(|it| it.object.len()).sum();
    let is_full = bodies.len() as u64 >= LOG_ROWS || bytes as i64 >= BATCH_BYTES;
    bodies.last().filter(|_| is_full).map(|last| last.revision)
}

/// `None` if it is current, or cannot be read.
fn brought_up_to_date(mut body: Body, keys: &Keys) -> Option<Body> {
    if keys.is_current(&body.resource, &body.object) {
        return None;
    }
    let place = Place {
        table: body.table,
        resource: &body.resource,
        key: &body.key,
    };
    match keys.decrypt(
        place,
        body.revision,
        Some(&mut body.checksum),
        &mut body.object,
    ) {
        Ok(()) => {}
        Err(Undecryptable::MissingKey(_)) => return None,
        Err(Undecryptable::Damaged) => {
            tracing::error!(
                "{} {:?} is damaged at revision {}, so it keeps its old encryption key",
                body.resource,
                body.key,
                body.revision
            );
            return None;
        }
    }
    keys.encrypt(place, body.revision, &mut body.checksum, &mut body.object)
        .ok()?;
    Some(body)
}
