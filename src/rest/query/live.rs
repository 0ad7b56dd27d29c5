//! The answer to a window or to counts, worked out again whenever a change may have altered it.
//!
//! That needs nothing of a Store but its lists and its watch. The pause between two rounds grows with their cost, and
//! all who watch one query of the built-in storage share its rounds.

use std::{
    pin::pin,
    sync::{Arc, Weak},
    time::Duration,
};

use foldhash::HashMap;
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use super::Inquiry;
use crate::{
    api::{
        auth::User,
        context::Context,
        store::{ListOptions, WatchOptions},
    },
    base::{
        error::{Error, Result},
        memory::Reservation,
        object::Encoded,
        timing::Timing,
    },
    rest::{WatchEvent, WatchStart, Watcher},
};

const MAX_WINDOW_BYTES: usize = 16 << 20;
const ROW_OVERHEAD: usize = 512;
/// A round is followed by a pause of this many times its length, if that is under a second, and at least the second.
const USUAL_PAUSE: u32 = 50;
const SHORTEST_PAUSE: u32 = 5;
/// Even with no change there is a round this often, so that bookmarks stay within the history.
const QUIET_ROUND: Duration = Duration::from_secs(60);
const MAX_ROUND: Duration = Duration::from_secs(60);
pub(super) const SECOND: Duration = Duration::from_secs(1);

pub(super) struct Answer {
    pub version: String,
    /// The objects of the window, or the one Table of counts.
    pub objects: Vec<Encoded>,
    _memory: Option<Reservation>,
}

/// `None` until the first round is over. It closes when the Store's watch ends.
pub(super) type Answers = watch::Receiver<Option<Result<Arc<Answer>>>>;
type Publisher = watch::Sender<Option<Result<Arc<Answer>>>>;

/// The queries of one resource that are being watched.
#[derive(Default)]
pub(crate) struct LiveQueries(Mutex<HashMap<Identity, Weak<Publisher>>>);

/// The query, and the caller if anything is hidden from them.
type Identity = (String, Option<Arc<User>>);

impl Inquiry {
    pub(super) async fn answer(&self) -> Result<Answer> {
        let (mut objects, mut bytes) = (Vec::new(), 0);
        let version = if self.query.counted.is_some() {
            let table = self.counts().await?;
            bytes = table.json().len();
            objects.push(table.clone());
            table.resource_version().unwrap_or_default().into()
        } else {
            let (mut page, _) = self.clone().page(&ListOptions::default()).await?;
            while let Some(object) = page.try_next().await? {
                let object = self.query.kept(object)?;
                bytes += object.json().len() + ROW_OVERHEAD;
                if bytes > MAX_WINDOW_BYTES && !objects.is_empty() {
                    return Err(Error::bad_request(
                        "a window that is watched may hold 16 MiB at most; give a lower @top",
                    ));
                }
                objects.push(object);
            }
            page.meta().resource_version.clone()
        };
        let full = || {
            Error::too_many_requests("Too many queries are being watched, please try again later.")
        };
        let reserve = |memory: &super::Memory| {
            let reserved = memory
                .windows
                .try_reserve(&self.reader.ctx.user().name, bytes);
            reserved.ok_or_else(full)
        };
        let _memory = self.reader.memory.as_deref().map(reserve).transpose()?;
        Ok(Answer {
            version,
            objects,
            _memory,
        })
    }

    /// The answers from now on. Of the built-in storage, the first may be from a little earlier.
    pub(super) async fn answers(mut self) -> Result<Answers> {
        (self.options.resource_version, self.options.exact) = (None, false);
        let (endpoint, identity) = (self.reader.endpoint.clone(), self.identity().await?);
        if let Some((_, None)) = identity {
            // Other viewers must not come to see less if this one loses a right.
            let ctx = &self.reader.ctx;
            let mut unrestricted =
                Context::new(ctx.user().clone()).with_request(ctx.request().clone());
            unrestricted.ignores_hold = ctx.ignores_hold;
            self.reader.ctx = unrestricted;
            let memory = &mut self.reader.conversion_memory;
            *memory = memory.as_ref().map(|it| it.of_server());
        }
        let shared = |live: &HashMap<_, Weak<Publisher>>| {
            Some(live.get(identity.as_ref()?)?.upgrade()?.subscribe())
        };
        if let Some(answers) = shared(&endpoint.live_queries.0.lock()) {
            return Ok(answers);
        }
        let options = WatchOptions {
            label_selector: self.options.label_selector.clone(),
            field_selector: self.options.field_selector.clone(),
            query: Some(self.query.clone()),
            resource_version: None,
        };
        let changes = self
            .reader
            .call()
            .plain_watch(options, WatchStart::Nothing)
            .await?;
        let mut live = endpoint.live_queries.0.lock();
        if let Some(answers) = shared(&live) {
            return Ok(answers);
        }
        let (publisher, answers) = watch::channel(None);
        let publisher = Arc::new(publisher);
        live.extend(
            identity
                .clone()
                .map(|identity| (identity, Arc::downgrade(&publisher))),
        );
        drop(live);
        tokio::spawn(async move {
            let mut rounds = pin!(self.publish(changes, &publisher));
            let mut rounds = pin!(Timing::new(None).run(rounds.as_mut()));
            loop {
                let outcome = tokio::select! {
                    outcome = &mut rounds => Some(outcome),
                    () = publisher.closed() => None,
                };
                // Under the lock, so that nobody joins a query that has ended.
                let mut live = endpoint.live_queries.0.lock();
                if outcome.is_some() || publisher.is_closed() {
                    identity
                        .iter()
                        .for_each(|identity| drop(live.remove(identity)));
                    if let Some(Err(error)) = outcome {
                        publisher.send_replace(Some(Err(error)));
                    }
                    return;
                }
            }
        });
        Ok(answers)
    }

    /// `None` if the Store may give each caller another answer.
    async fn identity(&self) -> Result<Option<Identity>> {
        let Self {
            reader,
            query,
            options,
        } = self;
        if !reader.endpoint.is_built_in {
            return Ok(None);
        }
        let (labels, fields) = (
            options.label_selector.to_string(),
            options.field_selector.to_string(),
        );
        let what = format!(
            "{:?}",
            (
                &reader.version.name,
                reader.ctx.namespace(),
                reader.ctx.ignores_hold,
                labels,
                fields,
                &query.id
            )
        );
        let who = reader
            .call()
            .restriction()
            .await?
            .map(|_| reader.ctx.user.clone());
        Ok(Some((what, who)))
    }

    async fn publish(&self, mut changes: Watcher, publisher: &Publisher) -> Result<()> {
        let mut next = self.clone();
        loop {
            let began = Instant::now();
            let answer = Timing::new(Some(began + MAX_ROUND))
                .run(pin!(next.answer()))
                .await;
            let answer = match answer {
                // What is short of memory now may have it soon, and its viewers keep what they have.
                Err(error) if error.code() == 429 => {
                    sleep(SECOND).await;
                    next.options = self.options.clone();
                    continue;
                }
                answer => Arc::new(answer?),
            };
            let shown_to = answer
                .version
                .parse()
                .ok()
                .filter(|_| self.reader.endpoint.is_built_in);
            publisher.send_replace(Some(Ok(answer)));
            let took = began.elapsed();
            let shortest = if self.query.counted.is_some() {
                SECOND
            } else {
                Duration::ZERO
            };
            let pause = (took * USUAL_PAUSE)
                .clamp(shortest, SECOND)
                .max(took * SHORTEST_PAUSE);
            next.options = match changes_after(&mut changes, shown_to, pause)
                .await?
                .as_deref()
            {
                None => return Ok(()),
                // A lone change is shown at its own version, so that its event needs no mark.
                Some([Some(revision)]) => self.options.clone().exactly_at(revision.to_string()),
                Some(_) => self.options.clone(),
            };
        }
    }
}

/// Waits for `pause`, and for a change after the revision `shown_to`, if the Store has revisions. It gives those of the first
/// two changes, or `None` if the watch has ended.
async fn changes_after(
    changes: &mut Watcher,
    shown_to: Option<u64>,
    pause: Duration,
) -> Result<Option<Vec<Option<u64>>>> {
    let (began, mut revisions) = (Instant::now(), Vec::new());
    let mut due = pin!(sleep(QUIET_ROUND.max(pause)));
    loop {
        let event = tokio::select! {
            biased;
            () = &mut due, if shown_to.is_some() || !revisions.is_empty() => return Ok(Some(revisions)),
            event = changes.next() => event,
        };
        let object = match event.transpose()? {
            Some(WatchEvent::Object(_, object)) => object,
            Some(WatchEvent::Bookmark { .. }) => continue,
            None => return Ok(None),
        };
        let revision = shown_to.and_then(|_| object.resource_version()?.parse().ok());
        if (shown_to.is_none() || revision > shown_to) && revisions.len() < 2 {
            revisions.push(revision);
            due.as_mut().reset(began + pause);
        }
    }
}
