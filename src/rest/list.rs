use std::iter::Peekable;

use super::{
    Call,
    filter::Filter,
    versions::{hash, version_from},
};
use crate::{
    api::store::{ContinueToken, List, ListOptions},
    base::{
        error::{Error, Result},
        object::Encoded,
    },
};

type Items = Box<dyn Iterator<Item = Result<Encoded>> + Send>;

/// One page of a list, produced as it is sent. Its metadata is complete once the items are exhausted.
pub(crate) struct Page {
    items: Peekable<Items>,
    filter: Option<Filter>,
    meta: PageMeta,
    /// The snapshot and the page size, if the page is cut here.
    cut: Option<(u64, usize)>,
    sent: usize,
    last: Option<Encoded>,
    /// How many items there were in all, if that is known.
    len: Option<u64>,
}

#[derive(Clone, Default)]
pub(crate) struct PageMeta {
    pub resource_version: String,
    pub continue_token: Option<String>,
    pub remaining: Option<u64>,
}

impl Call<'_> {
    pub(crate) async fn list(self, options: &ListOptions) -> Result<Page> {
        let filter = Filter::new(self, &options.label_selector, &options.field_selector)?;
        let list = self.endpoint.backend.list(self.ctx, options).await?;
        Page::new(list, filter, options)
    }
}

impl Page {
    pub(super) fn new(List { mut items, meta }: List<Encoded>, filter: Filter, options: &ListOptions) -> Result<Self> {
        let Some(resource_version) = meta.resource_version else {
            let selected = select(items, &filter, meta.unordered)?;
            let resource_version = state_version(&selected);
            if options.exact && options.resource_version() != Some(&resource_version) {
                return Err(too_old());
            }
            return Ok(Self::of(
                selected,
                PageMeta { resource_version, continue_token: meta.continue_token, remaining: None },
            ));
        };
        check_version(&resource_version, options)?;
        let mut filter = Some(filter);
        if let Some(filter) = filter.take_if(|_| meta.unordered) {
            items = Box::new(select(items, &filter, true)?.into_iter().map(Ok));
        }
        let selects = !options.label_selector.is_empty() || !options.field_selector.is_empty();
        Ok(Self {
            items: items.peekable(),
            filter,
            cut: resource_version.parse().ok().zip(options.limit).filter(|_| meta.resumable),
            meta: PageMeta { resource_version, continue_token: meta.continue_token, remaining: None },
            sent: 0,
            last: None,
            len: meta.len.filter(|_| !selects),
        })
    }

    /// Objects that have been selected already.
    pub(super) fn of(objects: Vec<Encoded>, meta: PageMeta) -> Self {
        let items: Items = Box::new(objects.into_iter().map(Ok));
        Self { items: items.peekable(), filter: None, meta, cut: None, sent: 0, last: None, len: None }
    }

    pub(crate) fn meta(&mut self) -> PageMeta {
        if let (Some((revision, _)), Some(last)) = (self.cut, self.last.take())
            && self.items.peek().is_some()
        {
            let remaining = self.len.map(|len| len.saturating_sub(self.sent as u64));
            self.meta.continue_token = Some(ContinueToken { revision, after: last.key(), remaining }.encode());
            self.meta.remaining = remaining;
        }
        self.meta.clone()
    }
}

impl Iterator for Page {
    type Item = Result<Encoded>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.last.is_some() {
            return None;
        }
        let Some(filter) = &self.filter else { return self.items.next() };
        let object = self.items.find_map(|stored| stored.and_then(|stored| filter.select(stored)).transpose())?;
        self.sent += 1;
        if self.cut.is_some_and(|(_, limit)| self.sent >= limit) {
            self.last = object.as_ref().ok().cloned();
        }
        Some(object)
    }
}

fn select(items: Items, filter: &Filter, sort: bool) -> Result<Vec<Encoded>> {
    let mut selected = items
        .filter_map(|stored| stored.and_then(|stored| filter.select(stored)).transpose())
        .collect::<Result<Vec<_>>>()?;
    if sort {
        selected.sort_by_cached_key(Encoded::key);
    }
    Ok(selected)
}

/// Catches a Store that ignored the version asked for.
fn check_version(given: &str, options: &ListOptions) -> Result<()> {
    let Some(wanted) = options.resource_version().filter(|wanted| *wanted != "0") else { return Ok(()) };
    match (wanted.parse::<u64>(), given.parse::<u64>()) {
        (Ok(wanted), Ok(given)) if given < wanted => Err(Error::version_too_large(wanted, given)),
        _ if options.exact && given != wanted => Err(too_old()),
        _ => Ok(()),
    }
}

pub(super) fn too_old() -> Error {
    Error::expired("too old resource version")
}

/// Stands in for the version of a list whose Store gave none. It changes whenever the list does,
/// which is how a watch from it knows whether it has missed anything.
fn state_version(objects: &[Encoded]) -> String {
    match objects {
        // Clients also watch one object from that object's own version.
        [only] => only.resource_version().unwrap_or_default().into(),
        _ => version_from(
            objects
                .iter()
                .map(|it| hash((it.namespace(), it.name(), it.resource_version())))
                .fold(0, u64::wrapping_add),
        ),
    }
}
