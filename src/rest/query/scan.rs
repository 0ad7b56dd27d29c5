//! One pass over the objects that a query selects, at one version.

use std::sync::Arc;

use compact_str::CompactString;
use futures::TryStreamExt;

use super::{
    Breaks, Inquiry,
    columns::{Cells, Columns},
    kept::Slot,
};
use crate::{
    api::{
        query::{Condition, Key, Ranking, Tally},
        store::ListOptions,
    },
    base::{
        error::{Error, Result},
        memory::Reservation,
        object::Encoded,
        timing,
    },
    rest::{
        Page, Shown,
        filter::Filter,
        list::{PageMeta, too_old},
    },
    semantics::selector::FieldSelector,
};

/// What a pass may keep: the ranks of the rows that are wanted, or the groups that are counted.
pub(super) const PASS_BYTES: usize = 8 << 20;
/// With more of Kubernetes' own requirements, the objects are read.
const MAX_REQUIREMENTS: usize = 16;
/// A query of one namespace has columns built for the whole resource only once it has read for this long.
const WORTH_COLUMNS: std::time::Duration = std::time::Duration::from_millis(20);

/// An object of the answer.
pub(super) enum Found {
    /// `namespace/name`. The built-in storage can give it again at the same version.
    Key(CompactString),
    Object(Encoded),
}

/// Is shown each object that is selected, in the order of a plain list.
pub(super) trait Sink: Send {
    /// `cell` gives its cell for each of the query's arranging keys.
    fn take<'c>(
        &mut self,
        cell: impl Fn(usize) -> &'c [u8],
        found: impl FnOnce() -> Found,
    ) -> Result<()>;
}

impl Sink for Ranking<'_, Found> {
    #[inline]
    fn take<'c>(
        &mut self,
        cell: impl Fn(usize) -> &'c [u8],
        found: impl FnOnce() -> Found,
    ) -> Result<()> {
        self.offer(cell, found);
        Ok(())
    }
}

impl Sink for Tally<'_> {
    #[inline]
    fn take<'c>(
        &mut self,
        cell: impl Fn(usize) -> &'c [u8],
        _: impl FnOnce() -> Found,
    ) -> Result<()> {
        self.offer(cell)
    }
}

/// A query in terms of columns.
struct Plan {
    slot: Arc<Slot>,
    conditions: Vec<Condition>,
    keys: Vec<Key>,
}

impl Inquiry {
    /// `None` if only the objects can answer.
    async fn plan(&self) -> Result<Option<Plan>> {
        let Self {
            reader,
            query,
            options,
        } = self;
        let slot = reader
            .endpoint
            .columns
            .as_ref()
            .and_then(|it| it.slot(&reader.version.name));
        let (labels, mut fields) = (
            options.label_selector.requirements(),
            options.field_selector.clone(),
        );
        let suits = !query.has_expressions()
            && fields.required_value("metadata.name").is_none()
            && labels.len() + fields.requirements().len() <= MAX_REQUIREMENTS;
        let Some(slot) = slot.filter(|_| suits && reader.endpoint.is_built_in) else {
            return Ok(None);
        };
        if reader.call().restriction().await?.is_some() {
            return Ok(None);
        }
        if let Some(namespace) = reader.ctx.namespace() {
            fields.require("metadata.namespace", namespace);
        }
        let Ok(mut conditions) = self.conditions_for(&fields) else {
            return Ok(None);
        };
        conditions.extend(labels.iter().map(Condition::of_label));
        conditions.extend_from_slice(&query.conditions);
        let keys = conditions
            .iter()
            .map(|it| &it.key)
            .chain(query.arranging_keys());
        let keys = Vec::from_iter(keys.cloned());
        Ok(keys.iter().all(Key::can_be_kept).then_some(Plan {
            slot,
            conditions,
            keys,
        }))
    }

    fn conditions_for(&self, fields: &FieldSelector) -> Result<Vec<Condition>> {
        fields
            .requirements()
            .iter()
            .map(|it| self.query.condition_for(it))
            .collect()
    }

    /// Gives the version that `sink` was shown, and the memory for what it has kept.
    pub(super) async fn scan(&self, sink: &mut impl Sink) -> Result<(String, Option<Reservation>)> {
        let plan = self.plan().await?;
        let columns = match &plan {
            Some(plan) => self.columns(plan).await?,
            None => None,
        };
        let reservation = match &self.reader.memory {
            Some(memory) => Some(
                memory
                    .passes
                    .reserve(&self.reader.ctx.user().name, PASS_BYTES)
                    .await?,
            ),
            None => None,
        };
        if let Some((plan, columns)) = plan.as_ref().zip(columns) {
            self.scan_columns(plan, &columns, sink).await?;
            return Ok((columns.revision.to_string(), reservation));
        }
        let began = std::time::Instant::now();
        let version = self.scan_objects(sink).await?;
        if let Some(plan) = plan.filter(|_| began.elapsed() > WORTH_COLUMNS) {
            plan.slot.prepare_later(&self.reader, &plan.keys);
        }
        Ok((version, reservation))
    }

    /// Whether columns are there, or can be built.
    pub(super) async fn may_have_columns(&self) -> Result<bool> {
        let Some(plan) = self.plan().await? else {
            return Ok(false);
        };
        self.reader.revision(&self.options).await?;
        Ok(self.has_columns(&plan).await? || !plan.slot.is_refused(&plan.keys))
    }

    /// Whether there are columns for the query, once they have been built if that is worth waiting for.
    async fn has_columns(&self, plan: &Plan) -> Result<bool> {
        if self.reader.ctx.namespace().is_none() {
            let preparing = plan.slot.prepare(&self.reader, &plan.keys);
            timing::or_try_later(
                preparing,
                "The objects are being read for this query, please try again later.",
            )
            .await?;
        }
        Ok(plan.slot.has(&plan.keys))
    }

    async fn columns(&self, plan: &Plan) -> Result<Option<Arc<Columns>>> {
        // Asked first, as the caller, so that a storage which may not answer says so.
        let revision = self.reader.revision(&self.options).await?;
        if !self.has_columns(plan).await? {
            return Ok(None);
        }
        let columns = plan
            .slot
            .at(&self.reader, &plan.keys, revision, self.options.exact)
            .await;
        Ok(columns.filter(|it| plan.keys.iter().all(|key| it.position(key).is_some())))
    }

    async fn scan_columns(
        &self,
        plan: &Plan,
        columns: &Columns,
        sink: &mut impl Sink,
    ) -> Result<()> {
        let positions: Option<Vec<_>> = plan.keys.iter().map(|key| columns.position(key)).collect();
        let positions = positions.ok_or_else(|| Error::internal("a column is missing"))?;
        let mut breaks = Breaks::new();
        for chunk in columns.chunks(self.reader.ctx.namespace()) {
            let cells = Vec::from_iter(positions.iter().map(|n| chunk.column(*n)));
            let (tested, arranging) = cells.split_at(plan.conditions.len());
            for row in 0..chunk.len() {
                if plan
                    .conditions
                    .iter()
                    .zip(tested)
                    .all(|(it, cells)| it.holds(cells.get(row)))
                {
                    sink.take(|n| arranging[n].get(row), || Found::Key(chunk.key(row)))?;
                }
            }
            breaks.take().await?;
        }
        Ok(())
    }

    async fn scan_objects(&self, sink: &mut impl Sink) -> Result<String> {
        let (call, keys) = (self.reader.call(), self.query.arranging_keys());
        let mut options = ListOptions {
            query: Some(self.query.clone()),
            ..self.options.clone()
        };
        let mut all_keys = self
            .query
            .conditions
            .iter()
            .map(|it| &it.key)
            .chain(keys.iter().copied());
        if !self.query.has_expressions() && all_keys.all(Key::is_in_table) {
            call.allow_shortcuts(&mut options, Shown::Columns);
        }
        let mut filter = Filter::of_list(call, &options)?;
        filter.memory.clone_from(&self.reader.conversion_memory);
        let mut list = call.list_from_store(&options).await?;
        if list.meta.resource_version.is_none() || list.meta.unordered {
            // It takes all of its pages to give it a version, or an order.
            list = call.with_further_pages(list, &options).await?;
        }
        let (mut version, mut breaks) = (None, Breaks::new());
        loop {
            let mut objects = Page::new(list, filter.clone(), &options).await?;
            while let Some(object) = objects.try_next().await? {
                let row = Cells::of(keys.iter().copied(), &object)?;
                let found = || match call.endpoint.is_built_in {
                    true => Found::Key(object.key().into()),
                    false => Found::Object(object.clone()),
                };
                sink.take(|n| row.get(n), found)?;
                breaks.take().await?;
            }
            let PageMeta {
                resource_version,
                continue_token,
                ..
            } = objects.meta().clone();
            let version = version.get_or_insert(resource_version);
            // A Store may page unasked. One that gives the same token again has no more to give.
            if continue_token.is_none() || continue_token == options.continue_token {
                return Ok(version.clone());
            }
            options = ListOptions {
                continue_token,
                resource_version: None,
                exact: false,
                ..options
            };
            // The token in a 410 would skip objects.
            list = match call.list_from_store(&options).await {
                Err(error) if error.code() == 410 => return Err(too_old()),
                listed => listed?,
            };
        }
    }
}

impl super::Reader {
    /// The revision that the built-in storage would list.
    pub(super) async fn revision(&self, options: &ListOptions) -> Result<u64> {
        let options = ListOptions {
            resource_version: options.resource_version.clone(),
            exact: options.exact,
            ..ListOptions::default()
        };
        let list = self.endpoint.store.list(&self.ctx, &options).await?;
        list.resource_version()
            .unwrap_or_default()
            .parse()
            .map_err(Error::internal)
    }
}
