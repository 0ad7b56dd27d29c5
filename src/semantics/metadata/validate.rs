use std::collections::BTreeSet;

use serde_json::Value;

use crate::base::{error::Cause, names};

pub(crate) const MAX_ANNOTATION_BYTES: usize = 256 << 10;
pub(crate) const MAX_MANAGER_BYTES: usize = 128;
const MAX_SUBRESOURCE_BYTES: usize = 256;
/// So that a huge bad object gets a small refusal.
const MAX_CAUSES: usize = 1000;

type NameCheck = fn(&str) -> Vec<&'static str>;

/// What is wrong with coerced metadata, or with the change from `old`.
pub(crate) fn validate(new: &Value, old: Option<&Value>, namespaced: bool) -> Vec<Cause> {
    let mut checker = Checker {
        metadata: new,
        causes: Vec::new(),
    };
    if text(new, "name").is_empty() {
        checker.add(Cause::required(
            "metadata.name",
            "name or generateName is required",
        ));
    }
    // An object that exists keeps its name, whatever the rules were when it got it.
    match old {
        None => checker.names(names::dns_subdomain, names::dns_subdomain_prefix),
        Some(_) => checker.names(names::path_segment, path_segment_prefix),
    }
    match (namespaced, text(new, "namespace")) {
        (true, "") => checker.add(Cause::required("metadata.namespace", "")),
        (false, namespace) if !namespace.is_empty() => {
            checker.add(Cause::forbidden(
                "metadata.namespace",
                "not allowed on this type",
            ));
        }
        _ => {}
    }
    checker.contents();
    if let Some(old) = old {
        checker.update(old);
    }
    checker.causes
}

/// The same for a resource embedded in another, which may be of any kind and needs no name.
pub(crate) fn validate_embedded(metadata: &Value) -> Vec<Cause> {
    let mut checker = Checker {
        metadata,
        causes: Vec::new(),
    };
    checker.names(names::path_segment, path_segment_prefix);
    checker.contents();
    checker.causes
}

/// Advice on the finalizers that a write adds.
pub(crate) fn warnings(new: &Value, old: Option<&Value>) -> Vec<String> {
    let unqualified = added_finalizers(new, old).into_iter().filter(|name| {
        !name.contains('/') && !matches!(*name, "kubernetes" | "orphan" | "foregroundDeletion")
    });
    let advise = |name: &str| {
        let path = if name.contains('.') {
            " including a path (/)"
        } else {
            ""
        };
        format!(
            "metadata.finalizers: {name:?}: prefer a domain-qualified finalizer name{path} to avoid accidental \
             conflicts with other finalizer writers"
        )
    };
    unqualified.take(MAX_CAUSES).map(advise).collect()
}

struct Checker<'a> {
    metadata: &'a Value,
    causes: Vec<Cause>,
}

impl Checker<'_> {
    fn add(&mut self, cause: Cause) {
        if self.causes.len() < MAX_CAUSES {
            self.causes.push(cause);
        }
    }

    fn invalid(&mut self, field: &str, value: &str, faults: Vec<&str>) {
        faults
            .into_iter()
            .for_each(|fault| self.add(Cause::invalid(field, value, fault)));
    }

    fn names(&mut self, name: NameCheck, prefix: NameCheck) {
        let checks = [
            ("metadata.generateName", prefix),
            ("metadata.name", name),
            ("metadata.namespace", names::dns_label),
        ];
        for (field, check) in checks {
            let value = text(self.metadata, &field["metadata.".len()..]);
            if !value.is_empty() {
                self.invalid(field, value, check(value));
            }
        }
    }

    fn contents(&mut self) {
        let metadata = self.metadata;
        if let Some(generation) = metadata["generation"]
            .as_i64()
            .filter(|generation| *generation < 0)
        {
            self.add(Cause::invalid(
                "metadata.generation",
                &generation,
                "must be greater than or equal to 0",
            ));
        }
        for (key, value) in pairs(metadata, "labels") {
            self.invalid("metadata.labels", key, names::qualified_name(key));
            self.invalid("metadata.labels", value, names::label_value(value));
        }
        let mut size = 0;
        for (key, value) in pairs(metadata, "annotations") {
            size += key.len() + value.len();
            if !names::qualified_name(key).is_empty() {
                self.invalid(
                    "metadata.annotations",
                    key,
                    names::qualified_name(&key.to_lowercase()),
                );
            }
        }
        if size > MAX_ANNOTATION_BYTES {
            self.add(Cause::too_long(
                "metadata.annotations",
                MAX_ANNOTATION_BYTES,
            ));
        }
        self.owner_references();
        for name in finalizers(metadata) {
            self.invalid("metadata.finalizers", name, names::qualified_name(name));
        }
        if ["orphan", "foregroundDeletion"]
            .iter()
            .all(|policy| finalizers(metadata).any(|name| name == *policy))
        {
            let detail = "finalizer orphan and foregroundDeletion cannot be both set";
            self.add(Cause::invalid(
                "metadata.finalizers",
                &metadata["finalizers"],
                detail,
            ));
        }
        self.managed_fields();
    }

    fn owner_references(&mut self) {
        const FIELD: &str = "metadata.ownerReferences";
        let mut controller = None;
        for owner in list(self.metadata, "ownerReferences") {
            let (api_version, kind, name) = (
                text(owner, "apiVersion"),
                text(owner, "kind"),
                text(owner, "name"),
            );
            let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
            if version.is_empty() || version.contains('/') {
                self.add(Cause::invalid(
                    format!("{FIELD}.apiVersion"),
                    api_version,
                    "version must not be empty",
                ));
            }
            for key in ["kind", "name", "uid"]
                .into_iter()
                .filter(|key| text(owner, key).is_empty())
            {
                self.add(Cause::invalid(
                    format!("{FIELD}.{key}"),
                    "",
                    "must not be empty",
                ));
            }
            if (group, version, kind) == ("", "v1", "Event") {
                self.add(Cause::invalid(
                    FIELD,
                    owner,
                    "/v1, Kind=Event is disallowed from being an owner",
                ));
            }
            match controller {
                _ if owner["controller"] != true || self.causes.len() >= MAX_CAUSES => {}
                None => controller = Some((kind, name)),
                Some((first_kind, first_name)) => {
                    let detail = format!(
                        "Only one reference can have Controller set to true. Found \"true\" in references for \
                         {first_kind:.253}/{first_name:.253} and {kind:.253}/{name:.253}"
                    );
                    let owners: Vec<_> = list(self.metadata, "ownerReferences").take(8).collect();
                    self.add(Cause::invalid(FIELD, &owners, &detail));
                }
            }
        }
    }

    fn managed_fields(&mut self) {
        for (index, entry) in list(self.metadata, "managedFields").enumerate() {
            let field = |name: &str| format!("metadata.managedFields[{index}].{name}");
            let (operation, fields_type) = (text(entry, "operation"), text(entry, "fieldsType"));
            if !matches!(operation, "Apply" | "Update") {
                self.add(Cause::invalid(
                    field("operation"),
                    operation,
                    "must be `Apply` or `Update`",
                ));
            }
            if !matches!(fields_type, "" | "FieldsV1") {
                self.add(Cause::invalid(
                    field("fieldsType"),
                    fields_type,
                    "must be `FieldsV1`",
                ));
            }
            let manager = text(entry, "manager");
            if manager.len() > MAX_MANAGER_BYTES {
                self.add(Cause::too_long(field("manager"), MAX_MANAGER_BYTES));
            }
            if let Some((at, c)) = manager.char_indices().find(|(_, c)| c.is_control()) {
                let detail = format!(
                    "invalid character U+{:04X} (at position {at})",
                    u32::from(c)
                );
                self.add(Cause::invalid(field("manager"), manager, &detail));
            }
            if text(entry, "subresource").len() > MAX_SUBRESOURCE_BYTES {
                self.add(Cause::too_long(field("subresource"), MAX_SUBRESOURCE_BYTES));
            }
        }
    }

    fn update(&mut self, old: &Value) {
        let new = self.metadata;
        if !old["deletionTimestamp"].is_null() {
            let added = added_finalizers(new, Some(old));
            if !added.is_empty() {
                let added = added
                    .iter()
                    .take(MAX_CAUSES)
                    .map(|name| format!("{name:?}"))
                    .collect::<Vec<_>>()
                    .join(", ");
                let detail = format!(
                    "no new finalizers can be added if the object is being deleted, found new finalizers []string{{{added}}}"
                );
                self.add(Cause::forbidden("metadata.finalizers", &detail));
            }
        }
        let generation = |metadata: &Value| metadata["generation"].as_i64().unwrap_or(0);
        if generation(new) < generation(old) {
            self.add(Cause::invalid(
                "metadata.generation",
                &generation(new),
                "must not be decremented",
            ));
        }
        for key in [
            "name",
            "namespace",
            "uid",
            "creationTimestamp",
            "deletionTimestamp",
            "deletionGracePeriodSeconds",
        ] {
            if new[key] != old[key] {
                self.add(Cause::invalid(
                    format!("metadata.{key}"),
                    &new[key],
                    "field is immutable",
                ));
            }
        }
    }
}

/// Something will be appended, so `.` and `..` will do.
fn path_segment_prefix(prefix: &str) -> Vec<&'static str> {
    names::path_segment(&format!("{prefix}a"))
}

fn added_finalizers<'a>(new: &'a Value, old: Option<&Value>) -> BTreeSet<&'a str> {
    let old: BTreeSet<_> = old.into_iter().flat_map(finalizers).collect();
    finalizers(new).filter(|name| !old.contains(name)).collect()
}

fn finalizers(metadata: &Value) -> impl Iterator<Item = &str> {
    list(metadata, "finalizers").filter_map(Value::as_str)
}

fn text<'a>(object: &'a Value, key: &str) -> &'a str {
    object[key].as_str().unwrap_or_default()
}

fn list<'a>(object: &'a Value, key: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    object[key].as_array().into_iter().flatten()
}

fn pairs<'a>(object: &'a Value, key: &str) -> impl Iterator<Item = (&'a str, &'a str)> + use<'a> {
    object[key]
        .as_object()
        .into_iter()
        .flatten()
        .map(|(key, value)| (key.as_str(), value.as_str().unwrap_or_default()))
}
