//! Records who owns which fields after an update or an apply.

use std::{borrow::Cow, collections::BTreeMap, sync::LazyLock};

use serde_json::{Value, json};

use super::{
    Versions,
    check::check,
    compare::{Changes, compare},
    conflict,
    entries::{self, Entry, OperationType},
    fields_v1, last_applied,
    merge::merge,
    prune::{claims, prune},
    set::Set,
    shape::Shape,
};
use crate::{
    base::{
        error::{Error, Result},
        timestamp,
    },
    semantics::version::KubernetesVersion,
};

/// Owns what an object with no managedFields had when it was first applied to.
const BEFORE_FIRST_APPLY: &str = "before-first-apply";

/// The least that a map adds to an object, with its entry in managedFields: `"":{}` and `"f:":{".":{},}`.
const LEAST_BYTES_PER_MAP: usize = 18;

/// What identifies an object, or is set by the server, belongs to nobody.
static UNOWNED: LazyLock<Set> = LazyLock::new(|| {
    let top = ["apiVersion", "kind", "metadata"].map(|name| Set::of_path(&[name]));
    let metadata = [
        "name",
        "namespace",
        "creationTimestamp",
        "selfLink",
        "uid",
        "generation",
        "managedFields",
        "resourceVersion",
    ];
    let metadata = metadata.map(|name| Set::of_path(&["metadata", name]));
    Set::union(top.into_iter().chain(metadata).chain([Set::leaf(true)]))
});

/// One manager's write to one object. The objects that it is given are all in `api_version`.
#[derive(Clone, Copy)]
pub(crate) struct FieldManager<'a> {
    pub versions: &'a dyn Versions,
    pub api_version: &'a str,
    /// Empty for the object itself.
    pub subresource: &'a str,
    pub manager: &'a str,
    pub kubernetes: KubernetesVersion,
    pub max_object_bytes: usize,
}

/// What a write changes, as seen from each version that some manager wrote in.
type ChangesByVersion = BTreeMap<String, Changes>;

/// Why the changes of a write cannot be told.
enum Untracked {
    /// The object cannot be had in some manager's version.
    Conversion(Error),
    /// A value is not of its schema's type.
    Unfit(String),
    /// The managedFields would not fit in the object, and would take more memory than it does.
    TooMany,
}

impl Untracked {
    fn into_error(self) -> Error {
        match self {
            Self::Conversion(error) => error,
            Self::Unfit(problem) => unmergeable(format!("failed to compare objects: {problem}")),
            Self::TooMany => Error::too_large(
                "the object has too many maps and lists for its managedFields to be kept",
            ),
        }
    }
}

impl FieldManager<'_> {
    /// Sets `new`'s managedFields for a create (`live` is `None`), a PUT, or a patch other than apply.
    ///
    /// Call it before resetting what this subresource may not change. It fails only if the object cannot be converted
    /// to another manager's version, since that manager's fields would go untracked. An object that does not fit its
    /// schema is stored with no managedFields, or from 1.37 with those that it had.
    pub(crate) async fn update(&self, live: Option<&Value>, new: &mut Value) -> Result<()> {
        let mut entries = self.starting_entries(
            live.map_or(&Value::Null, entries::of),
            entries::take_from(new),
        );
        // Once its managedFields are cleared, an object is not tracked until the next apply.
        if live.is_some() && entries.is_empty() {
            return Ok(());
        }
        match self.record_update(live, new, &mut entries).await {
            Err(Untracked::Conversion(error)) => return Err(error),
            // It would lose them as it is stored, like any object that they make too large.
            Err(Untracked::TooMany) => {}
            Err(Untracked::Unfit(_)) => {
                if let Some(live) = live.filter(|_| self.kubernetes.keeps_untracked_managers()) {
                    entries::write(
                        entries::read(entries::of(live).clone()).unwrap_or_default(),
                        new,
                    );
                }
            }
            Ok(()) => entries::write(entries, new),
        }
        Ok(())
    }

    /// A client may replace the entries, or clear them with `[{}]`, but not through a subresource.
    fn starting_entries(&self, stored: &Value, sent: Value) -> Vec<Entry> {
        if sent == *stored {
            return entries::read(sent).unwrap_or_default();
        }
        if self.subresource.is_empty() && !sent.is_null() {
            if sent == json!([{}]) {
                return Vec::new();
            }
            if let Some(entries) = entries::read_untrusted(sent)
                .ok()
                .filter(|entries| !entries.is_empty())
            {
                return entries;
            }
        }
        entries::read(stored.clone()).unwrap_or_default()
    }

    async fn record_update(
        &self,
        live: Option<&Value>,
        new: &Value,
        entries: &mut Vec<Entry>,
    ) -> Result<(), Untracked> {
        self.follow_schema(entries);
        let mut changes = self
            .changes(OperationType::Update, live, new, entries)
            .await?;
        let mut own = self.entry(OperationType::Update);
        if let Some(at) = entries.iter().position(|entry| entry.id() == own.id()) {
            own = entries.swap_remove(at);
        }
        take_over(entries, &changes);
        let Changes {
            mut written,
            removed,
        } = changes.remove(self.api_version).unwrap_or_default();
        written.subtract(&UNOWNED);
        own.give_up(&removed);
        if !written.is_empty() {
            own.claim(written);
            own.time = timestamp::now();
        }
        entries.extend(Some(own).filter(|own| !own.is_empty()));
        entries::cap_updaters(entries);
        Ok(())
    }

    /// Merges `patch` into `live`, or into nothing if the apply creates the object. The result has its
    /// managedFields, and is not yet defaulted.
    pub(crate) async fn apply(
        &self,
        live: Option<&Value>,
        patch: Value,
        force: bool,
    ) -> Result<Value> {
        let shape = self.shape(self.api_version)?;
        self.check_patch(live, &patch, shape)?;
        let mut merged = live.cloned().unwrap_or_default();
        let mut entries = entries::read(entries::take_from(&mut merged)).unwrap_or_default();
        if entries.is_empty() && live.is_some() {
            let earlier = Self {
                manager: BEFORE_FIRST_APPLY,
                ..*self
            };
            earlier
                .record_update(None, &merged, &mut entries)
                .await
                .map_err(Untracked::into_error)?;
        }
        self.follow_schema(&mut entries);

        let mut claimed = claims(&patch, shape);
        claimed.drop_fields(self.reset_fields());
        let by_kubectl = (self.manager == last_applied::MANAGER).then(|| patch.clone());
        merge(&mut merged, patch, shape);

        let mut own = self.entry(OperationType::Apply);
        if let Some(at) = entries.iter().position(|entry| entry.id() == own.id()) {
            let last = entries.swap_remove(at);
            // Nothing can be pruned if all that was claimed still is, which is the usual case.
            if last.api_version != self.api_version || !fields_v1::is_subset(&last.fields, &claimed)
            {
                let mut owned = BTreeMap::from([(self.api_version, vec![claimed.clone()])]);
                entries.iter().for_each(|entry| {
                    owned
                        .entry(&entry.api_version)
                        .or_default()
                        .push(entry.set())
                });
                merged = prune(
                    self.versions,
                    self.api_version,
                    merged,
                    (&last.api_version, last.set()),
                    owned,
                )
                .await?;
            } else {
                own.fields = last.fields;
            }
            own.time = last.time;
        }

        let changes = self
            .changes(OperationType::Apply, live, &merged, &entries)
            .await
            .map_err(Untracked::into_error)?;
        if !force {
            let heir = live.filter(|_| by_kubectl.is_some());
            let inherited =
                heir.and_then(|live| last_applied::unchanged(live, self.api_version, shape));
            refuse_conflicts(&entries, &changes, &inherited.unwrap_or_default())?;
        }
        take_over(&mut entries, &changes);
        claimed.subtract(&UNOWNED);
        own.claim(claimed);
        if !live.is_some_and(|live| entries::same_content(live, &merged)) {
            own.time = timestamp::now();
        }
        entries.extend(Some(own).filter(|own| !own.is_empty()));
        if let Some(applied) = by_kubectl {
            last_applied::refresh(&mut merged, applied);
        }
        entries::write(entries, &mut merged);
        Ok(merged)
    }

    fn check_patch(&self, live: Option<&Value>, patch: &Value, shape: Shape<'_>) -> Result<()> {
        let [api_version, kind] =
            ["apiVersion", "kind"].map(|key| patch[key].as_str().unwrap_or_default());
        let type_name = || {
            format!(
                "{}{api_version}, Kind={kind}",
                if api_version.contains('/') { "" } else { "/" }
            )
        };
        if api_version != self.api_version
            || kind.is_empty()
            || live.is_some_and(|live| live["kind"] != kind)
        {
            return Err(Error::bad_request(format!(
                "invalid object type: {}",
                type_name()
            )));
        }
        if entries::of(patch).is_array() {
            return Err(Error::bad_request("metadata.managedFields must be nil"));
        }
        check(patch, shape).map_err(|problem| {
            let [namespace, name] = ["namespace", "name"]
                .map(|key| patch["metadata"][key].as_str().unwrap_or_default());
            let object = format!("{namespace}/{name}; {}", type_name());
            unmergeable(format!(
                "failed to create typed patch object ({object}): {problem}"
            ))
        })
    }

    /// This manager's entry, owning nothing.
    fn entry(&self, operation: OperationType) -> Entry {
        Entry {
            manager: if self.manager.is_empty() {
                "unknown"
            } else {
                self.manager
            }
            .into(),
            operation,
            api_version: self.api_version.into(),
            subresource: self.subresource.into(),
            time: String::new(),
            fields: Value::Null,
        }
    }

    fn shape(&self, api_version: &str) -> Result<Shape<'_>> {
        let schema = self.versions.schema(api_version);
        schema
            .map(Shape::of)
            .ok_or_else(|| Error::internal(format!("there is no schema for {api_version}")))
    }

    /// The top-level fields that this write cannot change, and so cannot come to own.
    fn reset_fields(&self) -> &'static [&'static str] {
        match self.subresource {
            "status" => &["spec"],
            "" if self.versions.has_status(self.api_version) => &["status"],
            _ => &[],
        }
    }

    /// The schema may have changed since the entries were written, and a version may be gone.
    fn follow_schema(&self, entries: &mut Vec<Entry>) {
        entries.retain_mut(|entry| {
            let schema = self.versions.schema(&entry.api_version);
            schema
                .map(|schema| fields_v1::collapse_atomic(&mut entry.fields, Shape::of(schema)))
                .is_some()
        });
    }

    async fn changes(
        &self,
        operation: OperationType,
        old: Option<&Value>,
        new: &Value,
        entries: &[Entry],
    ) -> Result<ChangesByVersion, Untracked> {
        let mut by_version = ChangesByVersion::new();
        let mut versions = vec![self.api_version];
        versions.extend(entries.iter().map(|entry| &*entry.api_version));
        for version in versions {
            if by_version.contains_key(version) {
                continue;
            }
            let old = match old {
                Some(old) => Some(self.in_version(operation, old, version).await?),
                None => None,
            };
            let new = self.in_version(operation, new, version).await?;
            let shape = self.shape(version).map_err(Untracked::Conversion)?;
            // A field that only one version declares must not stop the others from being tracked.
            let mut changes =
                compare(old.as_deref(), Some(&new), shape.opened()).map_err(Untracked::Unfit)?;
            // As in kube-apiserver, the reset fields are known only for the version of the request.
            if version == self.api_version {
                changes.written.drop_fields(self.reset_fields());
                changes.removed.drop_fields(self.reset_fields());
            }
            if changes.written.branches() > self.max_object_bytes / LEAST_BYTES_PER_MAP {
                return Err(Untracked::TooMany);
            }
            changes.written.member = false;
            by_version.insert(version.into(), changes);
        }
        Ok(by_version)
    }

    async fn in_version<'v>(
        &self,
        operation: OperationType,
        object: &'v Value,
        version: &str,
    ) -> Result<Cow<'v, Value>, Untracked> {
        let converted = match operation {
            _ if version == self.api_version => return Ok(Cow::Borrowed(object)),
            OperationType::Apply => self.versions.convert(object, version).await,
            OperationType::Update => self.versions.convert_for_update(object, version).await,
        };
        converted.map(Cow::Owned).map_err(Untracked::Conversion)
    }
}

/// Refuses to write another manager's paths, other than those `allowed`.
fn refuse_conflicts(others: &[Entry], changes: &ChangesByVersion, allowed: &Set) -> Result<()> {
    let conflicts = others.iter().filter_map(|entry| {
        let mut paths = entry.shared(&changes.get(&entry.api_version)?.written);
        paths.subtract(allowed);
        (!paths.is_empty()).then_some((entry, paths))
    });
    let conflicts: Vec<_> = conflicts.collect();
    if conflicts.is_empty() {
        Ok(())
    } else {
        Err(conflict::refusal(conflicts))
    }
}

/// The other managers lose what was written or removed.
fn take_over(others: &mut Vec<Entry>, changes: &ChangesByVersion) {
    others.retain_mut(|entry| {
        if let Some(changes) = changes.get(&entry.api_version) {
            entry.give_up(&changes.written);
            entry.give_up(&changes.removed);
        }
        !entry.is_empty()
    });
}

/// kube-apiserver answers so, with a 500 that has no reason, although the fault is the caller's.
fn unmergeable(message: String) -> Error {
    Error::new(500, "", message)
}
