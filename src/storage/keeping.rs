//! What a storage keeps of a resource beyond its objects, and what it notes of each write for that.

use std::{sync::Arc, time::Duration};

use compact_str::CompactString;
use foldhash::HashMap;
use futures::future::BoxFuture;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{change::Edit, version::StorageVersion};
use crate::{
    api::context::Context,
    base::{error::Result, object::Encoded},
};

/// For how long. With `None`, nothing more is kept, and what has been stays. With zero, that goes too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Keep {
    /// Counted from when a state is replaced.
    pub revisions: Option<Duration>,
    pub deleted: Option<Duration>,
}

impl Keep {
    pub(crate) fn has_revisions(self) -> bool {
        self.revisions.is_some_and(|time| !time.is_zero())
    }

    pub(crate) fn has_deleted(self) -> bool {
        self.deleted.is_some_and(|time| !time.is_zero())
    }

    pub(crate) fn has_any(self) -> bool {
        self.has_revisions() || self.has_deleted()
    }
}

/// Tells a namespace from an earlier one of the same name.
pub(crate) trait NamespaceUids: Send + Sync {
    /// It is empty if there is no such namespace.
    fn uid<'a>(&'a self, namespace: &'a str, usage: UidUse) -> BoxFuture<'a, Result<String>>;
}

/// What a namespace's uid is needed for, which decides how old the answer may be.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum UidUse {
    Read,
    /// A namespace that is terminating takes no creates, so this one must be in its successor.
    Create,
    OtherWrite,
}

/// The settings of one process. Other replicas may have others.
#[derive(Clone, Default)]
pub(super) struct Keeping {
    /// With the version that deleted objects are served in, if they are.
    pub resources: HashMap<Arc<str>, (Keep, Option<Arc<StorageVersion>>)>,
    /// `None` if there is no cluster.
    pub namespaces: Option<Arc<dyn NamespaceUids>>,
}

/// Who made a change. It is stored as JSON with the change.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Author {
    pub user: CompactString,
    pub verb: CompactString,
    #[serde(skip_serializing_if = "CompactString::is_empty")]
    pub subresource: CompactString,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub namespace_uid: String,
    /// Who asked for the object's deletion, if its finalizers have held that up.
    #[serde(skip_serializing_if = "Option::is_none")]
    deleted_by: Option<CompactString>,
    /// The change was noted only for `deleted_by`, and is no revision to keep.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    is_unkept: bool,
}

impl Author {
    /// A damaged one names nobody, and no namespace.
    pub(super) fn parse(json: &str) -> Self {
        serde_json::from_str(json).unwrap_or_default()
    }

    /// Whether this state is to become a revision when it is replaced, whatever the settings are by then.
    #[cfg(feature = "database")]
    pub(super) fn keeps(state: &Encoded) -> bool {
        state
            .author()
            .is_some_and(|json| !Self::parse(json).is_unkept)
    }

    /// Even if nobody is named, a deletion is known to be one.
    #[cfg(feature = "database")]
    pub(super) fn deleting(self) -> Self {
        Self {
            verb: "delete".into(),
            ..self
        }
    }

    pub(super) fn deleter(&self) -> &str {
        self.deleted_by.as_ref().unwrap_or(&self.user)
    }
}

/// What is kept of one write.
#[derive(Clone)]
pub(super) struct Kept {
    pub keep: Keep,
    pub at: Timestamp,
    author: Author,
}

impl Kept {
    pub(super) fn new(keep: Keep, ctx: &Context, edit: Edit, namespace_uid: String) -> Self {
        let verb = match (edit, ctx.request().verb()) {
            (Edit::Create, _) => "create",
            (Edit::Delete | Edit::Discard, _) | (_, "delete" | "deletecollection") => "delete",
            (_, "patch") => "patch",
            _ => "update",
        };
        let author = Author {
            user: ctx.user().name.as_str().into(),
            verb: verb.into(),
            subresource: ctx.request().subresource().into(),
            namespace_uid,
            deleted_by: None,
            is_unkept: !keep.has_revisions(),
        };
        Self {
            keep,
            at: Timestamp::now(),
            author,
        }
    }

    /// The author of the change from `old` to `new`, which it also notes on `new` if that is needed later.
    pub(super) fn sign(&self, old: Option<&Encoded>, new: &Encoded) -> Author {
        let is_marked = |it: &Encoded| it.metadata_json().contains(r#""deletionTimestamp":""#);
        let deleted_by = match old {
            Some(old) if is_marked(old) => old.author().and_then(|it| Author::parse(it).deleted_by),
            _ => is_marked(new).then(|| self.author.user.clone()),
        };
        let author = Author {
            deleted_by,
            ..self.author.clone()
        };
        if (!author.is_unkept || author.deleted_by.is_some())
            && let Ok(json) = serde_json::to_string(&author)
        {
            new.set_author(json.into());
        }
        author
    }
}
