//! The index, which is derived from the log. A commit does not write it, and so touches few pages. It follows in large
//! steps, and readers allow for the changes since the last.

use std::sync::Arc;

use super::{
    Engine,
    database::{Entry, IndexedField, LOG_ROWS, Select, Step, Work},
    failure::Failure,
    index::{Content, Entries, Index, LABELS},
    row::Row,
    walk::Walk,
};
use crate::storage::change::{Change, Key};

/// The most changes that one step takes from the cache.
const MAX_CHANGES: usize = 8 * LOG_ROWS as usize;

impl Engine {
    /// One step towards the cache's revision, from `after`. False if another replica has made one first.
    pub(super) async fn index_after(&self, after: u64) -> Result<bool, Failure> {
        let (index, known) = (self.index.load_full(), self.cache.revision());
        let mut entries = Entries::default();
        let up_to = if index.is_empty() {
            known
        } else if let Some(changes) = self.cache.changes_after(after, MAX_CHANGES) {
            note_all(&index, &changes, &mut entries);
            changes.last().map_or(known, |last| last.revision)
        } else {
            self.read_for_index(&index, after, &mut entries).await?
        };
        let work = Work::Index {
            after,
            up_to,
            entries: entries.into_vec(),
        };
        self.derive(&index, known, work).await
    }

    /// Notes the next changes in the database's log, and gives the revision that they reach.
    async fn read_for_index(
        &self,
        index: &Index,
        after: u64,
        entries: &mut Entries,
    ) -> Result<u64, Failure> {
        let known = self.cache.revision();
        let log = Select::Log {
            after,
            up_to: known,
            within: None,
        };
        let mut rows = self.database.rows(log, known).await?;
        let reached = rows.last().map_or(known, |last| last.revision);
        rows.retain(|row| index.has(&row.resource));
        match self.changes_of(&rows, known).await {
            Err(failure) if failure.is_damage() => {
                for row in rows {
                    self.note_alone(index, row, entries).await?;
                }
            }
            changes => note_all(index, &changes?, entries),
        }
        Ok(reached)
    }

    async fn note_alone(
        &self,
        index: &Index,
        row: Row,
        entries: &mut Entries,
    ) -> Result<(), Failure> {
        let known = self.cache.revision();
        match self.changes_of(std::slice::from_ref(&row), known).await {
            Err(failure) if failure.is_damage() => {
                let contents = match row.size {
                    0 => [Content::Unreadable, Content::Nothing],
                    _ => [Content::Nothing, Content::Unreadable],
                };
                index.note((&row.resource, &row.key, row.revision), contents, entries);
            }
            changes => note_all(index, &changes?, entries),
        }
        Ok(())
    }

    /// Has the labels and the selectable fields indexed, of each resource that is not held whole.
    pub(super) async fn index_what_is_on_disk(&self) -> Result<(), Failure> {
        for (resource, _) in self.cache.on_disk() {
            // As the cache starts over, every resource is on disk until it is loaded.
            if self.cache.next_to_load().is_some() {
                break;
            }
            while self.is_up()
                && self.shortfall(&resource).await?.is_zero()
                && let fields @ [_, ..] = &self.incomplete_fields(&resource)[..]
            {
                if self.set_fields(fields.to_vec()).await? {
                    self.fill(&resource, fields).await?;
                }
            }
        }
        Ok(())
    }

    fn incomplete_fields(&self, resource: &str) -> Vec<IndexedField> {
        let field = |api_version: &str, path: &str| IndexedField {
            resource: resource.into(),
            api_version: api_version.into(),
            path: path.into(),
            complete_from: None,
        };
        let mut fields = vec![field("", LABELS)];
        if let Some(served) = self.served.get(resource) {
            let paths = served.version.selectable_fields.iter();
            fields.extend(paths.map(|path| field(&served.version.api_version, path)));
        }
        let index = self.index.load();
        fields.retain(|field| {
            let known = index.field(resource, &field.api_version, &field.path);
            known.is_none_or(|known| known.complete_from.is_none())
        });
        fields
    }

    /// False if the indexed fields have changed meanwhile. Either way, the cache is current afterwards.
    async fn set_fields(&self, mut fields: Vec<IndexedField>) -> Result<bool, Failure> {
        let index = self.index.load_full();
        fields.retain(|it| index.field(&it.resource, &it.api_version, &it.path) != Some(it));
        let known = self.cache.revision();
        let is_set =
            fields.is_empty() || self.derive(&index, known, Work::SetFields(fields)).await?;
        self.catch_up().await?;
        Ok(is_set)
    }

    /// Adds the entries of the objects from before the fields were indexed. It gives up if those change meanwhile.
    async fn fill(&self, resource: &Arc<str>, fields: &[IndexedField]) -> Result<(), Failure> {
        let (index, history) = (self.index.load_full(), self.cache.history());
        let is_unchanged =
            || self.index.load().version == index.version && self.cache.history() == history;
        let mut after = None;
        loop {
            let known = self.cache.revision();
            let Some((entries, last)) = self.entries_after(&index, resource, &after).await? else {
                break;
            };
            if self.derive(&index, known, Work::Fill(entries)).await? {
                after = Some(last);
            } else {
                self.catch_up().await?;
            }
            // Selectable fields are known only from the resource's first request. One pass then does for all.
            if !is_unchanged() || self.incomplete_fields(resource).len() > fields.len() {
                return Ok(());
            }
        }
        // From now on a vanished row is known by its entry, so none may have vanished before it got one.
        let shortfall = self.compare_with_count(resource).await?;
        self.check_index().await?;
        self.catch_up().await?;
        if is_unchanged() && shortfall.is_zero() {
            let complete = fields.iter().map(|field| IndexedField {
                complete_from: Some(self.cache.revision()),
                ..field.clone()
            });
            self.set_fields(complete.collect()).await?;
        }
        Ok(())
    }

    /// The entries of some of the objects that follow a key, and the last of their keys.
    async fn entries_after(
        &self,
        index: &Index,
        resource: &Arc<str>,
        after: &Option<Key>,
    ) -> Result<Option<(Vec<Entry>, Key)>, Failure> {
        let (revision, after) = (self.cache.revision(), after.clone());
        let served = self.served.get(resource);
        let mut walk = match served.filter(|it| index.can_use_excerpts(resource, it)) {
            Some(served) => Walk::of_excerpts(resource, served, revision, after),
            None => Walk::of_all(resource, revision, after),
        };
        let mut entries = Entries::default();
        let mut last = None;
        // Several batches share one commit.
        for _ in 0..8 {
            let Some(found) = walk.next(self).await? else {
                break;
            };
            for (key, object) in found {
                let content = object.as_ref().map_or(Content::Unreadable, Content::Object);
                index.note(
                    (resource, &key, 0),
                    [Content::Nothing, content],
                    &mut entries,
                );
            }
            last = Some(walk.passed());
        }
        Ok(last.map(|last| (entries.into_vec(), last)))
    }

    pub(super) async fn derive(
        &self,
        index: &Index,
        known: u64,
        work: Work,
    ) -> Result<bool, Failure> {
        let step = Step {
            known,
            fields_version: index.version,
            work,
        };
        self.database.derive(step).await
    }
}

fn note_all(index: &Index, changes: &[Change], entries: &mut Entries) {
    for change in changes {
        let contents = [change.old.as_ref().into(), change.stored().into()];
        index.note(
            (&change.resource, &change.key, change.revision),
            contents,
            entries,
        );
    }
}
