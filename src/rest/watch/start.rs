//! Joins a Store's list and its watch, so that no change falls between them.
//!
//! | The client wants | The Store's lists have a version | They have none |
//! |---|---|---|
//! | The objects, then the changes | List, then watch from the list's version | Watch, then list |
//! | The changes after a version | Watch from it | Watch, then list. The list must have that [content version](crate::rest::content_version) |
//!
//! What a client may ask for is at <https://kubernetes.io/docs/reference/using-api/api-concepts/#semantics-for-watch>.

use std::sync::atomic::Ordering::Relaxed;

use super::{ClientView, InitialEvents, Seen, WatchStart, Watcher};
use crate::{
    api::{
        store::{Capability, List, ListOptions, Verb, WatchOptions},
        watch::Watch,
    },
    base::{error::Result, object::Encoded},
    rest::{
        Call, Page, content_version::is_content_version, filter::Filter, list::too_old,
        visibility::Restriction,
    },
};

impl Watcher {
    /// A version that is too old or too new is told as the first event, since kube-rs lists again only then.
    pub(in crate::rest) fn or_failing(started: Result<Self>) -> Result<Self> {
        match started {
            Err(error) if matches!(error.code(), 410 | 504) => Ok(Self {
                initial: None,
                changes: Watch::from_stream(futures::stream::iter([Err(error)])),
                view: None,
                progress: None,
            }),
            started => started,
        }
    }

    /// For events after `version` that are as the client is to get them.
    pub(in crate::rest) fn passing_on(events: Watch<Encoded>, version: String) -> Self {
        Self {
            initial: None,
            changes: events.map(Seen::visible),
            view: None,
            progress: Some(version.into()),
        }
    }

    /// Begins with `objects`, if `start` asks for any.
    pub(in crate::rest) fn after(mut self, objects: Page, start: WatchStart) -> Self {
        let ends_with_bookmark = start == WatchStart::ObjectsAndBookmark;
        self.initial = (start != WatchStart::Nothing).then(|| {
            InitialEvents {
                objects,
                ends_with_bookmark,
            }
            .into()
        });
        self
    }

    fn resuming(changes: Watch<Seen>, view: ClientView, version: Option<String>) -> Self {
        Self {
            initial: None,
            changes,
            view: Some(view),
            progress: version.map(Into::into),
        }
    }
}

#[derive(Clone, Copy)]
pub(in crate::rest) struct WatchRequest<'a> {
    pub call: Call<'a>,
    pub filter: &'a Filter,
    pub selectors: &'a WatchOptions,
    pub restriction: Option<&'a Restriction>,
}

impl WatchRequest<'_> {
    pub(in crate::rest) async fn start(
        self,
        version: Option<String>,
        start: WatchStart,
    ) -> Result<Watcher> {
        let started = match start {
            WatchStart::Nothing => {
                self.changes_only(version.filter(|version| version != "0"))
                    .await
            }
            _ => self.objects_then_changes(version, start).await,
        };
        Watcher::or_failing(started)
    }

    /// The objects as they are, at least as new as `version`, and then the changes.
    async fn objects_then_changes(
        self,
        version: Option<String>,
        start: WatchStart,
    ) -> Result<Watcher> {
        let options = ListOptions {
            resource_version: version,
            ..self.list_options()
        };
        let mut list = self.list(&options).await?;
        let changes = self
            .changes_after(list.meta.resource_version.clone())
            .await?;
        let is_unversioned = self.is_unversioned(&list);
        if is_unversioned {
            // Only a list that is made after the watch began leaves no gap. The view drops the changes that it shows.
            list = self.list(&options).await?;
        }

        let mut objects = Page::new(list, self.filter.clone(), &options).await?;
        let mut view = ClientView::new(self.filter.clone());
        if is_unversioned || self.must_remember_objects(&changes) {
            let sent = objects.collect_objects().await?;
            view.remember_sent(&sent);
            objects = Page::of(sent, objects.meta().clone());
        }
        Ok(Watcher::resuming(changes, view, None).after(objects, start))
    }

    /// The changes after `version`, or from now on.
    async fn changes_only(self, version: Option<String>) -> Result<Watcher> {
        let endpoint = self.call.endpoint;
        let has_given_versions = version.is_some() && endpoint.listed_with_version.load(Relaxed);
        if endpoint.has(Capability::Versioned) || has_given_versions {
            return self.resume_versioned(version.clone(), version).await;
        }
        // Only a list tells whether this Store keeps versions.
        let list = self.list(&self.list_options()).await?;
        if self.is_unversioned(&list) {
            return self.resume_unversioned(version).await;
        }
        let after = version.clone().or(list.meta.resource_version);
        self.resume_versioned(version, after).await
    }

    /// `asked` is the version that the client gave, and `after` the one from which the Store is watched.
    async fn resume_versioned(
        self,
        asked: Option<String>,
        after: Option<String>,
    ) -> Result<Watcher> {
        // The Store versions its lists but not its objects, and the client has brought the version of an object.
        if self.can_list() && asked.as_deref().is_some_and(is_content_version) {
            return Err(too_old());
        }
        let changes = self.changes_after(after.clone()).await?;
        let mut view = ClientView::new(self.filter.clone());
        if self.must_remember_objects(&changes) {
            let list = self.list_at(after.as_deref()).await?;
            let listed_at = list.meta.resource_version.clone();
            let objects = self.select(list).await?.collect_objects().await?;
            // A client that gave no version has asked for the changes from any moment in this call.
            if after.is_none() || listed_at == after {
                view.remember_sent(&objects)
            } else {
                view.remember_newer(&objects, listed_at)
            }
        }
        Ok(Watcher::resuming(changes, view, asked))
    }

    /// A content version stands for a state. The watch can go on from it only if that is still the state.
    async fn resume_unversioned(self, asked: Option<String>) -> Result<Watcher> {
        let changes = self.changes_after(None).await?;
        let mut current = self.select(self.list(&self.list_options()).await?).await?;
        if asked
            .as_ref()
            .is_some_and(|version| *version != current.meta().resource_version)
        {
            return Err(too_old());
        }
        let mut view = ClientView::new(self.filter.clone());
        view.remember_sent(&current.collect_objects().await?);
        Ok(Watcher::resuming(changes, view, asked))
    }

    async fn changes_after(self, version: Option<String>) -> Result<Watch<Seen>> {
        let Call { endpoint, ctx, .. } = self.call;
        let mut options = WatchOptions {
            resource_version: version,
            ..self.selectors.clone()
        };
        self.call
            .adapt_selectors(&mut options.label_selector, &mut options.field_selector)?;
        let mut changes = endpoint.store.watch(ctx, &options).await?;
        if self.must_remember_objects(&changes) {
            changes = endpoint.earlier_states.add_to(changes);
        }
        let changes = match self.restriction.cloned() {
            Some(restriction) => restriction.apply_to_watch(changes),
            None => changes.map(Seen::visible),
        };
        Ok(self.filter.convert_events(changes))
    }

    /// To notice an object leaving the selection, its old state is needed, and not every Store's events carry that.
    fn must_remember_objects<T>(self, changes: &Watch<T>) -> bool {
        !changes.knows_old && self.filter.depends_on_content()
    }

    fn can_list(self) -> bool {
        self.call.endpoint.store_verbs.contains(Verb::List)
    }

    /// A Store that cannot list is trusted to understand the versions that clients bring.
    fn is_unversioned(self, list: &List<Encoded>) -> bool {
        self.can_list() && list.meta.resource_version.is_none()
    }

    fn list_options(self) -> ListOptions {
        ListOptions::default()
            .with_label_selector(self.selectors.label_selector.clone())
            .with_field_selector(self.selectors.field_selector.clone())
    }

    async fn list(self, options: &ListOptions) -> Result<List<Encoded>> {
        if self.can_list() {
            self.call.list_whole(options).await
        } else {
            Ok(List::new([]))
        }
    }

    /// The objects as they were at `version`, if the Store can tell. Otherwise as they are.
    async fn list_at(self, version: Option<&str>) -> Result<List<Encoded>> {
        if let Some(version) = version
            && let Ok(list) = self.list(&self.list_options().exactly_at(version)).await
        {
            return Ok(list);
        }
        self.list(&self.list_options()).await
    }

    async fn select(self, list: List<Encoded>) -> Result<Page> {
        Page::new(list, self.filter.clone(), &self.list_options()).await
    }
}
