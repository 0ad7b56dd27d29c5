//! The `history` subresource: an object's revisions, and their erasure.

mod access;
mod changed;

use std::{
    ops::RangeInclusive,
    sync::{Arc, LazyLock},
};

use futures::{
    StreamExt, TryStreamExt,
    future::ready,
    stream::{self, BoxStream},
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Call, Endpoint, Page, list::PageMeta, query::Reader};
use crate::{
    api::{
        definition::{CellType, Heading},
        store::{Store, from_token, to_token},
        table::Table,
    },
    base::{
        error::{Error, Result},
        object::Encoded,
        timing,
        weight::while_parsed,
    },
    storage::{Erasure, RawStore, Revision, deleted},
};

pub(crate) const HISTORY: &str = "history";
/// A row of the Table names this many paths.
const PATHS_IN_A_CELL: usize = 6;

/// What an endpoint serves of the past.
pub(crate) enum Past {
    /// The subresource `history`. Without revisions it has only the object as it is, and is there for erasing.
    Revisions(Arc<Source>),
    /// Its objects are another resource's deleted ones.
    Deleted(Arc<Source>),
}

/// The resource whose past it is.
pub(crate) struct Source {
    pub store: RawStore,
    /// It prunes, converts and hides the stored objects, and has no Store.
    pub as_stored: Arc<Endpoint>,
    /// Clients reach the objects through a Store of the program's, which is not asked about their past.
    pub is_behind_a_store: bool,
}

/// Where the next page begins.
#[derive(Deserialize, Serialize)]
struct Place {
    below: u64,
}

impl<'a> Call<'a> {
    /// The changes to the objects that have had this name, the newest first.
    pub(crate) async fn history(
        self,
        name: &str,
        limit: Option<usize>,
        token: Option<&str>,
    ) -> Result<Page> {
        let below = match token {
            Some(token) => {
                from_token::<Place>(token)
                    .ok_or_else(|| Error::bad_request("invalid continue token"))?
                    .below
            }
            None => u64::MAX,
        };
        let (source, reader) = self.source(name).await?;
        let (revisions, reached) = source.store.revisions(self.ctx, name).await?;
        let earlier = reader
            .with_namespaces(revisions)
            .try_skip_while(move |it| ready(Ok(number(it) >= below)));
        let mut items = items(earlier.boxed(), reader).peekable();
        if std::pin::Pin::new(&mut items).peek().await.is_none() && token.is_none() {
            return Err(Error::not_found());
        }
        let meta = PageMeta {
            resource_version: reached.to_string(),
            ..PageMeta::default()
        };
        let page = Page::streaming(items.boxed(), meta);
        Ok(page.cut(limit, |last| {
            to_token(&Place {
                below: last
                    .resource_version()
                    .and_then(|it| it.parse().ok())
                    .unwrap_or(0),
            })
        }))
    }

    /// Erases as much of the name's past as the caller may see. An object that exists stays as it is.
    pub(crate) async fn erase_history(self, name: &str) -> Result<()> {
        let options = &self.ctx.options;
        if options.precondition_uid.is_some() || options.precondition_resource_version.is_some() {
            return Err(Error::bad_request(
                "a history is erased by name, and takes no preconditions",
            ));
        }
        let (Source { store, .. }, reader) = self.source(name).await?;
        // Deleted objects have no verb of their own by which to get rid of one that is damaged.
        let mut has_discarded = false;
        if options.ignores_read_errors
            && let Err(error) = store.copies().get(self.ctx, name).await
            && error.is_unreadable()
        {
            self.delete_unreadable(name, error).await?;
            has_discarded = true;
        }
        let current = match store.get(self.ctx, name).await {
            Err(error) if error.is_not_found() => None,
            found => reader.if_visible(found?).await?,
        };
        timing::check_deadline()?;
        if let Some(current) = current.clone().filter(|_| !self.ctx.is_dry_run()) {
            store.part_from_earlier_states(self.ctx, current).await?;
        }
        let mut erasure = Erasure {
            is_of_live_object: current.is_some(),
            ..Erasure::default()
        };
        let mut copies = store.deleted_copies(self.ctx, name).await?;
        while let Some(copy) = copies.try_next().await? {
            if reader.call().is_of_this_namespace(&copy)
                && reader
                    .if_visible(deleted::original(&copy)?)
                    .await?
                    .is_some()
            {
                erasure.copies.push(Encoded::from_json(&format!(
                    r#"{{"metadata":{}}}"#,
                    copy.metadata_json()
                ))?);
            }
        }
        let sees_all =
            reader.ctx.namespace_uid.is_none() && reader.call().restriction().await?.is_none();
        erasure.chains = match sees_all && !self.ctx.is_dry_run() {
            // They are not read, so damaged ones go too.
            true => vec![0..=i64::MAX as u64],
            false => {
                let (revisions, _) = store.revisions(self.ctx, name).await?;
                visible_chains(reader.with_namespaces(revisions), &reader).await?
            }
        };
        let is_found = match self.ctx.is_dry_run() {
            true => current.is_some() || !erasure.copies.is_empty() || !erasure.chains.is_empty(),
            false => store.erase(self.ctx, name, erasure).await?,
        };
        (is_found || has_discarded)
            .then_some(())
            .ok_or_else(Error::not_found)
    }

    /// With a reader of the stored objects, for this caller.
    async fn source(self, name: &str) -> Result<(&'a Source, Reader)> {
        let Some(Past::Revisions(source)) = &self.endpoint.past else {
            return Err(Error::not_found());
        };
        let mut reader = Reader {
            endpoint: source.as_stored.clone(),
            ..Reader::of(self)
        };
        reader.ctx.namespace_uid = self.confinement().await?;
        // An adopted resource says here that it is being moved.
        if self.endpoint.is_built_in
            && let Err(error) = self.endpoint.store.get(self.ctx, name).await
            && error.code() == 503
        {
            return Err(error);
        }
        Ok((source, reader))
    }
}

impl Reader {
    /// `state`, unless the program hides it from the caller.
    async fn if_visible(&self, state: Encoded) -> Result<Option<Encoded>> {
        self.call().unless_hidden(Some(state)).await
    }

    /// A state from when nothing was kept has no namespace noted. It is in that of its object's later states.
    fn with_namespaces(
        &self,
        revisions: BoxStream<'static, Result<Revision>>,
    ) -> BoxStream<'static, Result<Revision>> {
        let (mut object, mut namespace) =
            (None, self.ctx.namespace_uid.clone().unwrap_or_default());
        let complete = move |mut revision: Revision| {
            let uid = revision.object.uid().map(String::from);
            let goes_on = revision.replaced_by.is_none() || uid.is_some() && uid == object;
            if revision.author.namespace_uid.is_empty() && goes_on {
                revision.author.namespace_uid.clone_from(&namespace);
            }
            (object, namespace) = (uid, revision.author.namespace_uid.clone());
            revision
        };
        revisions.map_ok(complete).boxed()
    }

    async fn may_see(&self, revision: &Revision) -> Result<bool> {
        // The object that exists is no secret from its namespace, though its author may be.
        let is_here = self.is_author_here(revision) || revision.replaced_by.is_none();
        Ok(is_here && self.if_visible(revision.object.clone()).await?.is_some())
    }

    fn is_author_here(&self, revision: &Revision) -> bool {
        self.ctx
            .namespace_uid
            .as_ref()
            .is_none_or(|uid| *uid == revision.author.namespace_uid)
    }

    /// The revision with its object in the caller's version, unless it is hidden.
    async fn shown(&self, mut revision: Revision) -> Result<Option<Revision>> {
        // Nothing else waits while a long history is skipped or hidden.
        tokio::task::coop::consume_budget().await;
        if !self.may_see(&revision).await? {
            return Ok(None);
        }
        if !self.is_author_here(&revision) {
            revision.author = Default::default();
        }
        revision.object = self.present(revision.object).await?;
        Ok(Some(revision))
    }
}

fn number(revision: &Revision) -> u64 {
    revision
        .object
        .resource_version()
        .and_then(|it| it.parse().ok())
        .unwrap_or(0)
}

/// Each revision is compared with the one that follows it, so the stream reads one ahead.
fn items(
    revisions: BoxStream<'static, Result<Revision>>,
    reader: Reader,
) -> BoxStream<'static, Result<Encoded>> {
    let step = |(mut revisions, reader, mut newer): (
        BoxStream<'static, _>,
        Reader,
        Option<Revision>,
    )| async move {
        loop {
            let next = revisions.try_next().await?;
            let is_last = next.is_none();
            let older = match next {
                Some(revision) => reader.shown(revision).await?,
                None => None,
            };
            let item = newer
                .map(|newer| item(&newer, older.as_ref(), &reader))
                .transpose()?;
            newer = older;
            if item.is_some() || is_last {
                return Ok(item.map(|item| (item, (revisions, reader, newer))));
            }
        }
    };
    stream::try_unfold((revisions.fuse().boxed(), reader, None), step).boxed()
}

fn item(revision: &Revision, older: Option<&Revision>, reader: &Reader) -> Result<Encoded> {
    let Revision {
        object,
        author,
        written,
        ..
    } = revision;
    let older = older.filter(|older| older.object.uid() == object.uid());
    let changed = older.map(|older| {
        while_parsed(object.as_ref(), || {
            Ok(changed::paths(older.object.json(), object.json()))
        })
    });
    let time = Timestamp::from_microsecond(*written).map_err(Error::internal)?;
    let mut item = json!({
        "apiVersion": reader.version.api_version,
        "kind": format!("{}Revision", reader.endpoint.definition.kind),
        "metadata": {"name": object.name(), "resourceVersion": object.resource_version()},
        "verb": author.verb,
        "user": author.user,
        "time": format!("{time:.0}"),
        "changed": changed.transpose()?.unwrap_or_default(),
    });
    if let Some(namespace) = object.namespace() {
        item["metadata"]["namespace"] = namespace.into();
    }
    if !author.subresource.is_empty() {
        item["subresource"] = author.subresource.as_str().into();
    }
    let fields = item.to_string();
    Encoded::from_json(&format!(
        r#"{},"object":{}}}"#,
        &fields[..fields.len() - 1],
        object.json()
    ))
}

/// The chains whose newest state the caller may see.
async fn visible_chains(
    mut revisions: BoxStream<'static, Result<Revision>>,
    reader: &Reader,
) -> Result<Vec<RangeInclusive<u64>>> {
    let (mut chains, mut is_visible) = (Vec::new(), false);
    while let Some(revision) = revisions.try_next().await? {
        if revision.starts_chain {
            is_visible = reader.may_see(&revision).await?;
            chains.push(None);
        }
        if let Some((change, chain)) = revision
            .replaced_by
            .filter(|_| is_visible)
            .zip(chains.last_mut())
        {
            *chain = Some(
                change
                    ..=chain
                        .take()
                        .map_or(change, |it: RangeInclusive<u64>| *it.end()),
            );
        }
    }
    Ok(chains.into_iter().flatten().collect())
}

/// The columns of `kubectl get --subresource=history`.
pub(crate) fn history_table() -> Arc<Table> {
    #[derive(Deserialize)]
    struct Item {
        time: String,
        user: String,
        verb: String,
        subresource: Option<String>,
        changed: Vec<String>,
    }
    fn cells(object: &Encoded) -> Result<Vec<Value>> {
        let Item {
            time,
            user,
            verb,
            subresource,
            mut changed,
        } = object.decode()?;
        if changed.len() > PATHS_IN_A_CELL {
            changed.splice(PATHS_IN_A_CELL.., ["...".into()]);
        }
        let verb = subresource.map_or(verb.clone(), |subresource| format!("{verb} {subresource}"));
        let version = object.resource_version().unwrap_or_default().into();
        Ok([version, time, user, verb, changed.join(",")]
            .map(Value::from)
            .into())
    }
    static TABLE: LazyLock<Arc<Table>> = LazyLock::new(|| {
        let headings = ["Revision", "Time", "User", "Verb", "Changed"]
            .map(|name| Heading::new(name, CellType::String));
        Table::of_cells(headings.into(), Arc::new(cells)).into()
    });
    TABLE.clone()
}
