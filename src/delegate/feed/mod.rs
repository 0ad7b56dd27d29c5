//! Lists and watches for data that is kept somewhere else, from a feed of its changes.

mod cursor;
mod history;

use std::{fmt, marker::PhantomData, ops::Bound, time::Duration};

use tokio::sync::watch;

use self::{
    cursor::{Cursor, Selection},
    history::{History, Objects, Position},
};
use crate::{
    api::{
        context::Context,
        store::{List, ListOptions, WatchOptions, from_token, to_token},
        watch::Watch,
    },
    base::{
        error::{Error, Result},
        object::{Encoded, Object, key_of},
    },
    rest::content_version::content_version,
};

/// How long a request waits for a state that another replica may have reached first.
const CATCH_UP: Duration = Duration::from_secs(2);

/// Answers a [`Store`](crate::Store)'s `list` and `watch`, if it is told of every change to the Store's data.
///
/// It keeps the objects in memory, with the last 30,000 changes or 32 MiB of them. Lists are paged, watches resume,
/// and a client that falls further behind is told to list again. A version stands for the content of all the
/// objects, so replicas that are told of the same changes understand each other's, also after a restart.
///
/// If several replicas write, each object needs a resourceVersion of its own, for `update` to compare at the source.
/// One whose name can be used again needs a uid.
///
/// It has no `get`, because it can lag, and a wrong 404 makes the cluster delete things. Ask the source.
///
/// ```
/// use kube_delegate::{Context, Feed, ListOptions, User};
/// # #[derive(kube::CustomResource, Clone, Debug, serde::Deserialize, serde::Serialize, schemars::JsonSchema)]
/// # #[kube(group = "demo.example.com", version = "v1", kind = "Note")]
/// # struct NoteSpec {}
///
/// # #[tokio::main] async fn main() -> kube_delegate::Result<()> {
/// let feed = Feed::new();
/// let writer = feed.fill([Note::new("a", NoteSpec {})])?;
/// writer.set(&Note::new("b", NoteSpec {}))?;
/// writer.remove(None, "a");
///
/// let ctx = Context::new(User::new("alice"));
/// let notes = feed.list(&ctx, &ListOptions::default()).await?.try_collect().await?;
/// assert_eq!(notes[0].metadata.name.as_deref(), Some("b"));
/// # Ok(()) }
/// ```
pub struct Feed<T> {
    state: watch::Sender<State>,
    object: PhantomData<fn(T) -> T>,
}

#[derive(Default)]
struct State {
    history: History,
    /// How many writers there have been. Only the last counts.
    writers: u64,
    has_writer: bool,
}

/// Tells a [`Feed`] of changes, in the order in which they happen. Once it is dropped, the Feed answers 503
/// until it is [filled](Feed::fill) again.
#[must_use = "a Feed answers 503 once its writer is dropped"]
pub struct FeedWriter<T> {
    feed: Feed<T>,
    number: u64,
}

impl<T: Object> Feed<T> {
    /// One that answers 503 until it is filled. Clones share the objects.
    pub fn new() -> Self {
        Self::default()
    }

    /// Takes every object that there is now, and gives the writer for the changes that follow. Begin to listen for
    /// those first, so that none is missed.
    ///
    /// Call it again whenever some may have been, as after a lost connection. Watches are then told what differs,
    /// and the earlier writer no longer counts.
    pub fn fill(&self, objects: impl IntoIterator<Item = T>) -> Result<FeedWriter<T>> {
        let keyed = objects.into_iter().map(|object| {
            let object = versioned(&object)?;
            Ok((object.key(), object))
        });
        let objects: Objects = keyed.collect::<Result<_>>()?;
        let mut number = 0;
        self.state.send_modify(|state| {
            state.history.replace_all(objects);
            number = state.writers + 1;
            (state.writers, state.has_writer) = (number, true);
        });
        let feed = self.clone();
        Ok(FeedWriter { feed, number })
    }

    /// The answer to [`Store::list`](crate::Store::list). Every page shows the objects as the first did.
    pub async fn list(&self, ctx: &Context, options: &ListOptions) -> Result<List<T>> {
        let token = options.continue_token().map(read_token).transpose()?;
        let (version, after) = match &token {
            Some((version, after)) => (Some(version.as_str()), after.as_str()),
            None => (options.resource_version(), ""),
        };
        let count = match self.locate(version).await {
            Err(error) if error.code() == 410 && token.is_some() => {
                return Err(Error::continue_expired(write_token("", after)));
            }
            located => located?.filter(|_| token.is_some() || options.is_exact()),
        };
        let (objects, version) = {
            let history = &self.state.borrow().history;
            match count.zip(version) {
                Some((count, _)) if count < history.count() && history.change(count).is_none() => {
                    return Err(too_old());
                }
                Some((count, version)) => (history.objects_at(count), version.to_owned()),
                None => (
                    history.objects_at(history.count()),
                    list_version(history.position()),
                ),
            }
        };

        let selection = Selection::new(ctx, options.label_selector(), options.field_selector());
        let prefix = key_of(ctx.namespace(), "");
        let rest = (Bound::Excluded(after.max(&prefix)), Bound::Unbounded);
        let mut selected = objects
            .range::<_, str>(rest)
            .take_while(|(key, _)| key.starts_with(&prefix))
            .filter(|(_, object)| selection.has(object))
            .map(|(_, object)| object.clone());
        let page = Vec::from_iter(
            selected
                .by_ref()
                .take(options.limit().unwrap_or(usize::MAX)),
        );
        let last = page.last().filter(|_| selected.next().is_some());
        let next = last.map(|last| write_token(&version, &last.key()));
        let mut list = List::new(page).try_map(Encoded::into_object);
        list.meta.continue_token = next;
        Ok(list.with_resource_version(version))
    }

    /// The answer to [`Store::watch`](crate::Store::watch).
    pub async fn watch(&self, ctx: &Context, options: &WatchOptions) -> Result<Watch<T>> {
        let located = self.locate(options.resource_version()).await?;
        let cursor = Cursor {
            next: located.unwrap_or_else(|| self.state.borrow().history.count()),
            state: self.state.subscribe(),
            selection: Selection::new(ctx, options.label_selector(), options.field_selector()),
        };
        let events = futures::stream::try_unfold(cursor, |mut cursor| async {
            Ok(Some((cursor.next_event().await?, cursor)))
        });
        let mut watch = Watch::from_stream(events).try_map(Encoded::into_object);
        watch.knows_old = true;
        Ok(watch)
    }

    /// How many changes had been made at `version`. `None` if any version will do.
    async fn locate(&self, version: Option<&str>) -> Result<Option<u64>> {
        self.state.borrow().check()?;
        let Some(version) = version.filter(|version| !matches!(*version, "" | "0")) else {
            return Ok(None);
        };
        let position = Position::parse(version).ok_or_else(too_old)?;
        let mut count = None;
        let mut changes = self.state.subscribe();
        let reached = changes.wait_for(|state| {
            count = state.history.locate(position);
            count.is_some()
        });
        drop(tokio::time::timeout(CATCH_UP, reached).await);
        count.map(Some).ok_or_else(too_old)
    }
}

impl<T: Object> FeedWriter<T> {
    /// Says that an object has been created or changed. If it is as the Feed has it, nothing happens.
    pub fn set(&self, object: &T) -> Result<()> {
        let object = versioned(object)?;
        self.write(object.key(), Some(object));
        Ok(())
    }

    /// Says that an object has been deleted. Watches are sent its last state.
    pub fn remove(&self, namespace: Option<&str>, name: &str) {
        self.write(key_of(namespace, name), None);
    }

    fn write(&self, key: String, object: Option<Encoded>) {
        self.feed.state.send_if_modified(|state| {
            state.writers == self.number && state.history.set(key.into(), object)
        });
    }
}

impl<T> Drop for FeedWriter<T> {
    fn drop(&mut self) {
        self.feed.state.send_modify(|state| {
            state.has_writer &= state.writers != self.number;
        });
    }
}

impl State {
    fn check(&self) -> Result<()> {
        let out_of_step = || Error::unavailable("the server is not in step with its data source");
        self.has_writer.then_some(()).ok_or_else(out_of_step)
    }
}

/// With the version that the Delegate gives the same object when `get` returns it.
fn versioned(object: &impl Object) -> Result<Encoded> {
    Ok(Encoded::new(object)?.or_at_version(content_version))
}

fn list_version(position: Position) -> String {
    format!("list{position}")
}

fn write_token(version: &str, after: &str) -> String {
    to_token(&(version, after))
}

fn read_token(token: &str) -> Result<(String, String)> {
    from_token(token).ok_or_else(|| Error::bad_request("invalid continue token"))
}

fn too_old() -> Error {
    Error::expired("too old resource version")
}

impl<T> Default for Feed<T> {
    fn default() -> Self {
        Self {
            state: watch::Sender::default(),
            object: PhantomData,
        }
    }
}

impl<T> Clone for Feed<T> {
    fn clone(&self) -> Self {
        Self {
            state: self.state.clone(),
            object: PhantomData,
        }
    }
}

impl<T> fmt::Debug for Feed<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Feed").finish_non_exhaustive()
    }
}

impl<T> fmt::Debug for FeedWriter<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FeedWriter").finish_non_exhaustive()
    }
}
