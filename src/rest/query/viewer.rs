//! One client's watch of a window or of counts: the difference between the answer that it has and each later one.

use std::sync::Arc;

use foldhash::HashMap;
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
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
        list::{PageMeta, too_old},
        marked_version,
    },
};

struct Viewer {
    held: Arc<Answer>,
    answers: Answers,
    /// If the answers are shared, some may be from before this revision, which the client has.
    began_at: Option<u64>,
    /// Set if the query compares ages.
    now: Option<Timestamp>,
    /// For counts, when the next Table may be sent.
    next_table: Option<Instant>,
}

impl Inquiry {
    pub(super) async fn watch(self, mut start: WatchStart) -> Result<Watcher> {
        let is_counts = self.query.counted.is_some();
        if is_counts {
            start = WatchStart::Objects;
        }
        let now = self.query.ages_from();
        let held = Arc::new(self.as_the_client_has_it(start)?.answer().await?);
        let began_at = held
            .version
            .parse()
            .ok()
            .filter(|_| self.reader.endpoint.is_built_in);
        // A client that resumes has the rows of an earlier moment, until the first difference.
        let resumed_from = self
            .options
            .resource_version
            .clone()
            .filter(|it| start == WatchStart::Nothing && it != "0");
        let resource_version =
            resumed_from.unwrap_or_else(|| marked_version::of_window(&held.version, now));
        let mut answers = self.answers().await?;
        answers.mark_changed();

        let meta = PageMeta {
            resource_version: resource_version.clone(),
            ..PageMeta::default()
        };
        let initial = Page::of(held.objects.clone(), meta);
        let next_table = is_counts.then(|| Instant::now() + SECOND);
        let viewer = Viewer {
            held,
            answers,
            began_at,
            now,
            next_table,
        };
        let events = stream::try_unfold(viewer, |mut viewer| async {
            let events = viewer.next().await?;
            Result::<_>::Ok(events.map(|events| (stream::iter(events).map(Ok), viewer)))
        });
        let events = Watch::from_stream(events.try_flatten());
        Ok(Watcher::passing_on(events, resource_version).after(initial, start))
    }

    /// The query for the rows that the client has, or is to be sent first.
    fn as_the_client_has_it(&self, start: WatchStart) -> Result<Self> {
        let mut first = self.clone();
        let given = first.options.resource_version.take();
        let Some(given) = given.filter(|it| it != "0" && self.query.counted.is_none()) else {
            return Ok(first);
        };
        if start != WatchStart::Nothing {
            first.options = first
                .options
                .not_older_than(marked_version::unmarked(&given));
            return Ok(first);
        }
        let (version, then) = marked_version::window_in(&given)?;
        first.options = first.options.exactly_at(version);
        if self.query.ages_from().is_some() {
            first.query = self.query.with_ages_from(then.ok_or_else(too_old)?).into();
        }
        Ok(first)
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
        let Some(answer) = self.answers.borrow_and_update().clone().transpose()? else {
            return Ok(Some(Vec::new()));
        };
        let window = marked_version::of_window(&answer.version, self.now);
        let mut events = match (self.next_table, &self.held.objects[..], &answer.objects[..]) {
            (Some(_), [old], [new]) => {
                let has_changed =
                    old.with_resource_version("").json() != new.with_resource_version("").json();
                Vec::from_iter(has_changed.then(|| Event::Modified(new.clone())))
            }
            _ => difference(&self.held, &answer, &window),
        };
        if answer.version.parse().ok() < self.began_at {
            // If it is the same, the client needs no copy of its own.
            if std::mem::take(&mut events).is_empty() {
                self.held = answer;
            }
            return Ok(Some(events));
        }
        self.held = answer;
        match &mut self.next_table {
            Some(due) if !events.is_empty() => *due = Instant::now() + SECOND,
            _ => events.push(Event::Bookmark(window)),
        }
        Ok(Some(events))
    }
}

/// What leaves comes first, so that the client never has more than its window.
fn difference(old: &Answer, new: &Answer, window: &str) -> Vec<Event<Encoded>> {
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
    // If the newest change comes last, its version needs no mark.
    let is_newest = |object: &Encoded| object.resource_version() == Some(&new.version);
    arrived.sort_by_key(|event| event.object().is_some_and(is_newest));
    let gone = old
        .objects
        .iter()
        .filter(|it| left.contains_key(&identity(it)));
    let gone = gone.map(|it| Event::Deleted(it.with_resource_version(&new.version)));
    let all = Vec::from_iter(gone.chain(arrived));

    let count = all.len();
    let mark = |n: usize, object: Encoded| {
        let own = object.resource_version().unwrap_or_default();
        let version = marked_version::of_event(own, (n + 1 == count).then_some(window));
        Ok(object.with_resource_version(&version))
    };
    let events = all.into_iter().enumerate();
    events
        .flat_map(|(n, event)| event.try_map(|object| mark(n, object)))
        .collect()
}
