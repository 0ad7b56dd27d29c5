//! What the layers below the wire add to a request's audit event.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use serde_json::{Map, Value, value::RawValue};

/// As kube-apiserver's limit on the value of a policy's annotation.
const MAX_ANNOTATION_BYTES: usize = 10 * 1024;
const MAX_ANNOTATIONS: usize = 256;
const MAX_REFERENCE_BYTES: usize = 1024;

pub(crate) struct AuditNotes {
    /// The event's level has the request's body.
    wants_body: bool,
    omits_managed_fields: bool,
    pub noted: Mutex<Noted>,
}

#[derive(Default)]
pub(crate) struct Noted {
    /// What the body's metadata adds to `objectRef`.
    pub reference: Map<String, Value>,
    pub body: Option<Box<RawValue>>,
    pub annotations: BTreeMap<String, String>,
    /// What ValidatingAdmissionPolicies with the action `Audit` have found.
    pub validation_failures: Vec<Value>,
}

impl AuditNotes {
    pub(crate) fn new(wants_body: bool, omits_managed_fields: bool) -> Self {
        Self {
            wants_body,
            omits_managed_fields,
            noted: Mutex::default(),
        }
    }

    /// The object of a create or an update, pruned and defaulted. It is left as it was.
    pub(crate) fn object(&self, object: &mut Value) {
        for field in ["namespace", "name", "uid", "resourceVersion"] {
            let value = object["metadata"][field].as_str();
            if let Some(value) = value.filter(|it| (1..=MAX_REFERENCE_BYTES).contains(&it.len())) {
                self.noted
                    .lock()
                    .reference
                    .insert(field.into(), value.into());
            }
        }
        let metadata = object.get_mut("metadata").and_then(Value::as_object_mut);
        let omitted = metadata
            .filter(|_| self.omits_managed_fields)
            .and_then(|it| it.remove("managedFields"));
        self.body(object);
        if let Some(managed_fields) = omitted {
            object["metadata"]["managedFields"] = managed_fields;
        }
    }

    /// A patch, or the options of a delete. The first counts, since a write may be tried again.
    pub(crate) fn body(&self, body: &(impl serde::Serialize + ?Sized)) {
        let mut noted = self.noted.lock();
        if self.wants_body && noted.body.is_none() {
            noted.body = serde_json::value::to_raw_value(body).ok();
        }
    }

    /// The same for JSON as it was sent, so that a patch is noted even if it is never applied.
    pub(crate) fn json(&self, json: &[u8]) {
        if self.wants_body
            && let Ok(raw) = serde_json::from_slice::<&RawValue>(json)
        {
            self.body(raw);
        }
    }

    /// As in kube-apiserver, the first value of a key stays.
    pub(crate) fn annotate(&self, key: String, value: &str) {
        let annotations = &mut self.noted.lock().annotations;
        if annotations.len() < MAX_ANNOTATIONS && key.len() <= MAX_REFERENCE_BYTES {
            annotations
                .entry(key)
                .or_insert_with(|| value[..value.floor_char_boundary(MAX_ANNOTATION_BYTES)].into());
        }
    }

    pub(crate) fn validation_failure(&self, failure: Value) {
        let failures = &mut self.noted.lock().validation_failures;
        if failures.len() < MAX_ANNOTATIONS && !failures.contains(&failure) {
            failures.push(failure);
        }
    }
}
