//! The schemas of Kubernetes' own types.

use std::sync::LazyLock;

use k8s_openapi::{
    api::autoscaling::v1::Scale,
    apimachinery::pkg::apis::meta::v1::{
        DeleteOptions, ListMeta, ObjectMeta, OwnerReference, Patch, Status,
    },
};
use schemars::{JsonSchema, generate::SchemaSettings};
use serde_json::{Map, Value, json};

use super::schema::{GROUP_VERSION_KIND, described_reference, reference, visit};
use crate::describe::discovery::scale_kind;

/// By name, under the names that the cluster has for them.
pub(super) static SCHEMAS: LazyLock<Map<String, Value>> = LazyLock::new(|| {
    let mut generator = SchemaSettings::openapi3().into_generator();
    generator.subschema_for::<ObjectMeta>();
    generator.subschema_for::<ListMeta>();
    generator.subschema_for::<DeleteOptions>();
    generator.subschema_for::<Patch>();
    generator.subschema_for::<Status>();
    generator.subschema_for::<Scale>();
    let mut schemas = Value::from(generator.take_definitions(true));

    // k8s-openapi leaves out how lists merge, which clients that predict an apply need.
    let object_meta = &mut schemas[name::<ObjectMeta>()]["properties"];
    for (field, extension, value) in [
        ("finalizers", "list-type", json!("set")),
        ("finalizers", "patch-strategy", json!("merge")),
        ("managedFields", "list-type", json!("atomic")),
        ("ownerReferences", "list-type", json!("map")),
        ("ownerReferences", "list-map-keys", json!(["uid"])),
        ("ownerReferences", "patch-strategy", json!("merge")),
        ("ownerReferences", "patch-merge-key", json!("uid")),
    ] {
        object_meta[field][format!("x-kubernetes-{extension}")] = value;
    }
    schemas[name::<OwnerReference>()]["x-kubernetes-map-type"] = "atomic".into();
    // Nor does Kubernetes require a Scale's metadata, as k8s-openapi does.
    schemas[name::<Scale>()]
        .as_object_mut()
        .and_then(|scale| scale.remove("required"));
    schemas[name::<Scale>()][GROUP_VERSION_KIND] = json!([scale_kind()]);
    schemas
        .as_object_mut()
        .map(std::mem::take)
        .unwrap_or_default()
});

fn name<T: JsonSchema>() -> String {
    T::schema_name().into()
}

pub(super) fn reference_to<T: JsonSchema>() -> Value {
    reference(&name::<T>())
}

/// `apiVersion`, `kind`, and a `metadata` of type `M`.
pub(super) fn standard_properties<M: JsonSchema>(about_metadata: &str) -> [(String, Value); 3] {
    let standard = |field: &str| {
        (
            field.to_owned(),
            SCHEMAS[&name::<Scale>()]["properties"][field].clone(),
        )
    };
    let metadata = described_reference(&name::<M>(), &about_metadata.into());
    [
        standard("apiVersion"),
        standard("kind"),
        ("metadata".into(), metadata),
    ]
}

/// The name and schema of the type that a `$ref` points to, if it is one of these.
pub(super) fn resolve(reference: &Value) -> Option<(&'static str, &'static Value)> {
    let (name, schema) = SCHEMAS.get_key_value(reference.as_str()?.rsplit('/').next()?)?;
    Some((name, schema))
}

/// Adds every one of these types that `schema` needs to `schemas`.
pub(super) fn collect(schema: &Value, schemas: &mut Map<String, Value>) {
    visit(&mut schema.clone(), &mut |schema| {
        if let Some((name, target)) = schema.get("$ref").and_then(resolve)
            && schemas.insert(name.into(), target.clone()).is_none()
        {
            collect(target, schemas);
        }
    });
}
