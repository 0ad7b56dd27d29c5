//! Objects that exist only for some callers.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};

use super::{Call, Endpoint, content_version::with_discreet_version, filter::Filter, watch::Seen};
use crate::{
    api::{auth::User, store::List, watch::Watch},
    base::{
        error::{Error, Result},
        object::Encoded,
    },
};

/// Given a caller and an object in the storage version.
pub(crate) type Visibility = Arc<dyn Fn(&User, Encoded) -> Result<bool> + Send + Sync>;

/// The program's test, for a caller who may not see everything.
#[derive(Clone)]
pub(super) struct Restriction {
    visibility: Visibility,
    user: Arc<User>,
    endpoint: Arc<Endpoint>,
    /// The request's namespace, in the storage version.
    stored: Filter,
}

impl Call<'_> {
    /// `found`, unless it is hidden from the caller.
    pub(super) async fn if_visible(self, found: Option<Encoded>) -> Result<Option<Encoded>> {
        self.unless_hidden(found.filter(|object| self.is_of_this_namespace(object)))
            .await
    }

    /// As far as the program's test goes.
    pub(super) async fn unless_hidden(self, found: Option<Encoded>) -> Result<Option<Encoded>> {
        let (Some(visibility), Some(object)) = (&self.endpoint.visibility, &found) else {
            return Ok(found);
        };
        let storage = &self.endpoint.definition.storage;
        let stored = Box::pin(self.endpoint.present(object.clone(), storage)).await;
        let is_own = stored.and_then(|stored| visibility(self.ctx.user(), stored));
        // An object that cannot be tested must still reach the garbage collector.
        let is_visible =
            matches!(is_own, Ok(true)) || Box::pin(self.ctx.may_see_everything()).await? || is_own?;
        Ok(found.filter(|_| is_visible))
    }

    /// `None` if nothing is hidden from the caller.
    pub(super) async fn restriction(self) -> Result<Option<Restriction>> {
        let Some(visibility) = self.endpoint.visibility.clone() else {
            return Ok(None);
        };
        let is_restricted = !self.ctx.may_see_everything().await?;
        Ok(is_restricted.then(|| Restriction {
            visibility,
            user: self.ctx.user.clone(),
            endpoint: self.endpoint.clone(),
            stored: Filter::in_storage_version(self),
        }))
    }
}

impl Restriction {
    pub(super) fn apply_to_list(self, list: List<Encoded>) -> List<Encoded> {
        let unnamed = |error: Error| match error.is_unreadable() {
            true => Error::unreadable("a stored object cannot be read").with_source(error),
            false => error,
        };
        let items = self
            .stored
            .convert_items(list.items.map_err(unnamed).boxed());
        List { items, ..list }.try_filter(move |stored| self.allows(stored))
    }

    /// Hidden objects are marked and not dropped, since the client may have had them before the change.
    pub(super) fn apply_to_watch(self, watch: Watch<Encoded>) -> Watch<Seen> {
        let watch = self.stored.convert_events(watch.map(Seen::visible));
        watch.try_map(move |Seen { object, .. }| {
            if self.allows(&object)? {
                return Ok(Seen::visible(object));
            }
            Ok(Seen {
                object: with_discreet_version(object),
                is_visible: false,
            })
        })
    }

    fn allows(&self, stored: &Encoded) -> Result<bool> {
        if !self.stored.covers(stored) {
            return Ok(false);
        }
        let storage = &self.endpoint.definition.storage;
        let object = self
            .endpoint
            .present_without_converter(stored.clone(), storage)?;
        (self.visibility)(&self.user, object)
    }
}
