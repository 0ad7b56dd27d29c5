//! One client's watch of a window or of counts: the difference between the answer that it has and each later one.
//!
//! A client resumes from the version in its last event. But an object that moves into a window has an old version, and
//! in the middle of a difference the client has no state that ever was. So such an event's version is *marked*:
//!
//! | Version | In | A watch from it |
//! |---|---|---|
//! | `V` | The last event of a difference, if that is of the change at `V` | Goes on from `V` |
//! | `OWN~at.V` | Any other last event | Goes on from `V` |
//! | `OWN~at.` | The events before the last | Gets 410 |
//!
//! A write takes a marked version for `OWN`.

use std::sync::Arc;

use foldhash::HashMap;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::time::{Instant, sleep_until};

use super::{
    Inquiry,
    live::{Answer, Answers, SECOND},
};
use crate::{
    api::watch::{Event, Watch},
    base::{error::Result, object::Encoded},
    rest::{
        Page, WatchStart, Watcher,
        content_version::POSITION_MARK,
        list::{PageMeta, too_old},
    },
};

const MARK: &str = "~at.";

struct Viewer {
    held: Arc<Answer>,
    answers: Answers,
    /// The answers are shared, and some may be older than the client's.
    compares_versions: bool,
    /// For counts, when the next Table may be sent.
    next_table: Option<Instant>,
}

/// The version that a watch which brings `given` goes on from.
pub(super) fn unmarked(given: String) -> Result<String> {
    match given.rsplit_once(MARK) {
        Some((_, "")) => Err(too_old()),
        Some((_, version)) => Ok(version.into()),
        None => Ok(given),
    }
}

impl Inquiry {
    pub(super) async fn watch(
        mut self,
        version: Option<String>,
        start: WatchStart,
    ) -> Result<Watcher> {
        let is_counts = self.query.counted.is_some();
        let version = version.filter(|it| it != "0" && !is_counts);
        self.options.exact = start == WatchStart::Nothing && version.is_some();
        self.options.resource_version = version;
        let held = Arc::new(self.answer().await?);
        let compares_versions = self.reader.endpoint.is_built_in;
        let mut answers = self.answers().await?;
        answers.mark_changed();

        let (objects, resource_version) = (held.objects.clone(), held.version.clone());
        let viewer = Viewer {
            held,
            answers,
            compares_versions,
            next_table: is_counts.then(|| Instant::now() + SECOND),
        };
        let events = stream::try_unfold(viewer, |mut viewer| async {
            let events = viewer.next().await?;
            Result::<_>::Ok(events.map(|events| (stream::iter(events).map(Ok), viewer)))
        });
        let watcher = Watcher::passing_on(
            Watch::from_stream(events.try_flatten()),
            resource_version.clone(),
        );
        let initial = Page::of(
            objects,
            PageMeta {
                resource_version,
                ..PageMeta::default()
            },
        );
        Ok(watcher.after(
            initial,
            if is_counts {
                WatchStart::Objects
            } else {
                start
            },
        ))
    }
}

impl Viewer {
    /// `None` once there are no more answers.
    async fn next(&mut self) -> Result<Option<Vec<Event<Encoded>>>> {
        if let Some(due) = self.next_table {
            sleep_until(due).await;
        }
        if self.answers.changed().await.is_err() {
            return Ok(None);
        }
        let answer = self.answers.borrow_and_update().clone().transpose()?;
        let revision = |answer: &Answer| answer.version.parse::<u64>().ok();
        let Some(answer) =
            answer.filter(|it| !self.compares_versions || revision(it) >= revision(&self.held))
        else {
            return Ok(Some(Vec::new()));
        };
        let held = std::mem::replace(&mut self.held, answer.clone());
        let (Some(due), [old], [new]) =
            (&mut self.next_table, &held.objects[..], &answer.objects[..])
        else {
            return Ok(Some(difference(&held, &answer)));
        };
        if old.with_resource_version("").json() == new.with_resource_version("").json() {
            return Ok(Some(Vec::new()));
        }
        *due = Instant::now() + SECOND;
        Ok(Some(vec![Event::Modified(new.clone())]))
    }
}

/// What leaves comes first, so that the client never has more than its window.
fn difference(old: &Answer, new: &Answer) -> Vec<Event<Encoded>> {
    let identity = |object: &Encoded| (object.key(), object.uid().map(String::from));
    let mut left: HashMap<_, _> = old.objects.iter().map(|it| (identity(it), it)).collect();
    let mut arrived = Vec::new();
    for object in &new.objects {
        match left.remove(&identity(object)) {
            None => arrived.push(Event::Added(object.clone())),
            Some(before) if before.json() != object.json() => {
                arrived.push(Event::Modified(object.clone()))
            }
            Some(_) => {}
        }
    }
    let is_current = |object: &Encoded| object.resource_version() == Some(&new.version);
    arrived.sort_by_key(|event| event.object().is_some_and(is_current));
    let gone = old
        .objects
        .iter()
        .filter(|it| left.contains_key(&identity(it)));
    let gone = gone.map(|it| Event::Deleted(it.with_resource_version(&new.version)));
    let all = Vec::from_iter(gone.chain(arrived));

    let count = all.len();
    let mark = |n: usize, object: Encoded| {
        let is_last = n + 1 == count;
        let position = if is_last && !new.version.contains(POSITION_MARK) {
            &*new.version
        } else {
            ""
        };
        let own = object.resource_version().unwrap_or_default();
        Ok(match is_last && is_current(&object) {
            true => object,
            false => object.with_resource_version(&format!("{own}{MARK}{position}")),
        })
    };
    let marked = all
        .into_iter()
        .enumerate()
        .flat_map(|(n, event)| event.try_map(|object| mark(n, object)));
    marked
        .chain([Event::Bookmark(new.version.clone())])
        .collect()
}
