//! `/scale`: the replica count of any resource, as an `autoscaling/v1` Scale.

use std::{
    pin::pin,
    sync::{Arc, LazyLock},
};

use serde_json::{Value, json};

use super::{
    Body, Call, Outcome, Part, UpdateKind,
    commit::Attempt,
    decode::{check_name, check_type, report},
    fields,
    update::{check_uid, invalid_patch},
};
use crate::{
    api::{
        admission::{Operation, Review},
        definition::{Definition, ScalePaths, Version},
        table::Table,
    },
    base::{
        blocking,
        error::{Cause, Error, Result},
        object::Encoded,
    },
    semantics::{
        codec::Parsed,
        jsonpath::{JsonPath, Projection},
    },
};

const API_VERSION: &str = "autoscaling/v1";
const KIND: &str = "Scale";

/// Scale's schema and columns, in the form in which any other kind's are known.
static SCALE: LazyLock<Arc<Version>> = LazyLock::new(|| {
    let replicas = json!({"type": "integer", "format": "int32"});
    let crd = json!({"metadata": {"name": "scales.autoscaling.invalid"}, "spec": {
        "group": "autoscaling.invalid", "scope": "Namespaced", "names": {"kind": KIND, "plural": "scales"},
        "versions": [{
            "name": "v1", "served": true, "storage": true,
            "schema": {"openAPIV3Schema": {"type": "object", "properties": {
                "spec": {"type": "object", "properties": {"replicas": replicas}},
                "status": {"type": "object", "properties": {"replicas": replicas, "selector": {"type": "string"}}},
            }}},
            "additionalPrinterColumns": [
                {"name": "Desired", "type": "integer", "jsonPath": ".spec.replicas", "description": "Number of desired replicas"},
                {"name": "Available", "type": "integer", "jsonPath": ".status.replicas", "description": "Number of actual replicas"},
                {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
            ],
        }],
    }});
    let crd = serde_json::from_value(crd).expect("this is a CRD");
    Definition::from_crd(&crd)
        .expect("this CRD is valid")
        .storage
});

pub(crate) fn scale_table() -> Arc<Table> {
    static TABLE: LazyLock<Arc<Table>> = LazyLock::new(|| Arc::new(Table::new(&SCALE, None)));
    TABLE.clone()
}

impl Call<'_> {
    pub(crate) fn scale_of(self, object: &Encoded) -> Result<Encoded> {
        let paths = self.scale_paths()?;
        let object = read_for_scale(object, paths);
        if at(&object, &paths.spec_replicas).is_null() {
            return Err(Error::internal_shown(format!(
                "the spec replicas field {:?} does not exist",
                dotted(&paths.spec_replicas)
            )));
        }
        Encoded::new(&scale(&object, paths))
    }

    pub(crate) async fn update_scale(
        self,
        name: &str,
        kind: UpdateKind,
        body: &Body,
    ) -> Result<Outcome> {
        let updated = self
            .with_retries(name, || self.try_update_scale(name, kind, body))
            .await?;
        let paths = self.scale_paths()?;
        Encoded::new(&scale(
            &read_for_scale(&updated.into_object(), paths),
            paths,
        ))
        .map(Outcome::Kept)
    }

    async fn try_update_scale(self, name: &str, kind: UpdateKind, body: &Body) -> Result<Attempt> {
        let stored = self.find(name).await?.ok_or_else(Error::not_found)?;
        let write = pin!(self.scale_stored(name, &stored, kind, body));
        self.with_memory(Some(&stored), Some((body, kind)), write)
            .await
    }

    async fn scale_stored(
        self,
        name: &str,
        stored: &Encoded,
        kind: UpdateKind,
        body: &Body,
    ) -> Result<Attempt> {
        let paths = self.scale_paths()?;
        let live = self.parse_live(stored).await?;
        let (old, mut object) = (scale(&live.value, paths), live.value.clone());
        let manager = self.field_manager(Part::Main);
        let mut new = match kind {
            UpdateKind::Replace => self
                .parse(body)
                .and_then(|parsed| self.normalize_scale(parsed))
                .map_err(Error::bad_request)?,
            UpdateKind::Apply => {
                let patch = self.apply_configuration(body, API_VERSION)?;
                manager
                    .apply_scale(&mut object, &old, patch, self.is_forced(Some(&live.value)))
                    .await?
            }
            _ => self
                .normalize_scale(self.patched(&old, kind, body)?)
                .map_err(|why| invalid_patch(&why))?,
        };
        self.ensure_namespace(&mut new)?;
        check_name(&new, name)?;
        check_uid(&new, &old)?;
        if kind != UpdateKind::Apply {
            manager.update_scale(&mut object, &old, &new).await?;
        }

        let review = Review {
            api_version: API_VERSION,
            kind: KIND,
            ..self.review(Operation::Update, name, Some(&old))
        };
        if let Some(admission) = self.admission
            && admission.mutate(review, Some(&mut new)).await?
        {
            new = self
                .normalize_scale(Parsed {
                    value: new,
                    duplicates: Vec::new(),
                })
                .map_err(Error::internal_shown)?;
        }
        let replicas = new["spec"]["replicas"].as_i64();
        if replicas.is_none()
            && kind != UpdateKind::Replace
            && at(&live.value, &paths.spec_replicas).is_null()
        {
            return Err(Error::bad_request(format!(
                "the spec replicas field {:?} cannot be empty",
                dotted(&paths.spec_replicas)
            )));
        }
        let slot = paths.spec_replicas.iter().fold(&mut object, |parent, key| {
            fields::map(parent).entry(key).or_insert(Value::Null)
        });
        *slot = replicas.unwrap_or_default().into();
        // Unlike the object itself, a Scale may be written without a version.
        if !fields::meta(&new, "resourceVersion").is_empty() {
            fields::copy(
                &new["metadata"],
                fields::metadata(&mut object),
                "resourceVersion",
            );
        }
        // The count may have brought its parents into being. Only the storage version's defaults reach those.
        if self.version.view == self.endpoint.definition.storage.view {
            self.version.schema.apply_defaults(&mut object);
        }
        self.prepare_for_update(&live.value, &mut object, Part::Main)
            .await?;
        self.validate(Some(&live.value), &object, Part::Main)
            .await?;
        if let Some(admission) = self.admission {
            admission
                .validate(review, Some(&scale(&object, paths)))
                .await?;
        }
        self.commit(&live, object).await
    }

    fn normalize_scale(
        self,
        Parsed {
            mut value,
            duplicates,
        }: Parsed,
    ) -> Result<Value, String> {
        for (key, default) in [("apiVersion", API_VERSION), ("kind", KIND)] {
            value
                .as_object_mut()
                .map(|scale| scale.entry(key).or_insert(default.into()));
        }
        check_type(&value, API_VERSION)?;
        let mut unknown = Vec::new();
        SCALE.schema.prune(&mut value, &mut unknown)?;
        let replicas = &value["spec"]["replicas"];
        let fits = replicas.is_null()
            || replicas
                .as_i64()
                .is_some_and(|count| i32::try_from(count).is_ok());
        if value["kind"] != KIND
            || !fits
            || !matches!(value["spec"], Value::Null | Value::Object(_))
        {
            return Err("the body must be a Scale, with a 32-bit integer in spec.replicas".into());
        }
        report(self.ctx, duplicates, &unknown).map(|()| value)
    }

    fn scale_paths(&self) -> Result<&ScalePaths> {
        self.version.scale.as_ref().ok_or_else(Error::not_found)
    }
}

const METADATA: [&str; 5] = [
    "name",
    "namespace",
    "uid",
    "resourceVersion",
    "creationTimestamp",
];

/// As much of an object as its Scale shows.
fn read_for_scale(object: &Encoded, paths: &ScalePaths) -> Value {
    let fields = [&paths.spec_replicas, &paths.status_replicas]
        .into_iter()
        .chain(&paths.label_selector);
    let mut wanted =
        Vec::from_iter(fields.map(|path| JsonPath::of_fields(path.iter().map(String::as_str))));
    wanted.extend(METADATA.map(|key| JsonPath::of_fields(["metadata", key])));
    blocking::if_large(object.json().len(), || {
        Projection::new(&wanted).read(object)
    })
}

fn scale(object: &Value, paths: &ScalePaths) -> Value {
    let count = |path| at(object, path).as_i64().unwrap_or_default();
    let mut scale = json!({
        "apiVersion": API_VERSION, "kind": KIND, "spec": {}, "status": {"replicas": count(&paths.status_replicas)},
    });
    for key in METADATA {
        fields::copy(&object["metadata"], fields::metadata(&mut scale), key);
    }
    fields::set(
        &mut scale["spec"],
        "replicas",
        Some(count(&paths.spec_replicas)).filter(|count| *count != 0),
    );
    let selector = paths
        .label_selector
        .as_ref()
        .and_then(|path| at(object, path).as_str());
    fields::set(
        &mut scale["status"],
        "selector",
        selector.filter(|selector| !selector.is_empty()),
    );
    scale
}

/// Whatever the schema says, the fields that a Scale shows must fit one.
pub(super) fn causes(paths: &ScalePaths, object: &Value, part: Part) -> Vec<Cause> {
    let counts = [&paths.spec_replicas, &paths.status_replicas]
        .into_iter()
        .skip(usize::from(part == Part::Status));
    let is_count = |count: &Value| {
        count
            .as_i64()
            .is_some_and(|count| (0..=i32::MAX.into()).contains(&count))
    };
    let mut causes: Vec<_> = counts
        .filter_map(|path| {
            misfit(
                object,
                path,
                is_count,
                "should be a non-negative 32-bit integer",
            )
        })
        .collect();
    causes.extend(
        paths
            .label_selector
            .as_ref()
            .and_then(|path| misfit(object, path, Value::is_string, "should be a string")),
    );
    causes
}

/// A field may be absent, but not because what should hold it is no object.
fn misfit(
    object: &Value,
    path: &[String],
    fits: fn(&Value) -> bool,
    demand: &str,
) -> Option<Cause> {
    let mut value = object;
    for key in path {
        if !value.is_object() {
            return Some(Cause::invalid(
                dotted(path),
                value,
                "should be inside an object",
            ));
        }
        value = value.get(key).filter(|value| !value.is_null())?;
    }
    (!fits(value)).then(|| Cause::invalid(dotted(path), value, demand))
}

fn at<'a>(object: &'a Value, path: &[String]) -> &'a Value {
    path.iter().fold(object, |parent, key| &parent[key])
}

fn dotted(path: &[String]) -> String {
    format!(".{}", path.join("."))
}
