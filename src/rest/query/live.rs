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
use futures::{FutureExt, StreamExt, TryStreamExt};
use parking_lot::Mutex;
use tokio::{sync::watch, time::Instant};

use super::Inquiry;
use crate::{
    api::{
        auth::User,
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
            let answer = Arc::new(next.answer().await?);
            let shown_to = answer
                .version
                .parse::<u64>()
                .ok()
                .filter(|_| self.reader.endpoint.is_built_in);
            publisher.send_replace(Some(Ok(answer)));
            let took = began.elapsed();
            let pause = (took * USUAL_PAUSE).min(SECOND).max(took * SHORTEST_PAUSE);
            let mut pause = pin!(
                tokio::time::sleep(if self.query.counted.is_some() {
                    pause.max(SECOND)
                } else {
                    pause
                })
                .fuse()
            );

            let mut changed_at = Vec::new();
            while changed_at.is_empty() || !futures::future::FusedFuture::is_terminated(&*pause) {
                let event = tokio::select! {
                    biased;
                    () = &mut pause => continue,
                    event = changes.next() => event,
                };
                match event.transpose()? {
                    Some(WatchEvent::Object(_, object)) => {
                        let revision = object
                            .resource_version()
                            .and_then(|it| it.parse::<u64>().ok());
                        if (shown_to.is_none() || revision > shown_to) && changed_at.len() < 2 {
                            changed_at.push(revision.filter(|_| shown_to.is_some()));
                        }
                    }
                    Some(WatchEvent::Bookmark { .. }) => {}
                    None => return Ok(()),
                }
            }
            // A lone change is shown at its own version, so that its event needs no mark to be resumed from.
            next.options = match changed_at[..] {
                [Some(revision)] => self.options.clone().exactly_at(revision.to_string()),
                _ => self.options.clone(),
            };
        }
    }
}
