//! A MutatingAdmissionPolicy's ApplyConfiguration: the merge of an apply, with no owners and nothing removed.
//! <https://github.com/kubernetes/kubernetes/blob/master/staging/src/k8s.io/apiserver/pkg/admission/plugin/policy/mutating/patch/smd.go>

use serde_json::Value;

use super::{check::check, merge::merge, shape::Shape};
use crate::semantics::schema::Node;

/// Lays `configuration` over `object`. With no `schema`, any field is allowed.
pub(crate) fn overlay(
    object: &mut Value,
    configuration: Value,
    schema: Option<&Node>,
) -> Result<(), String> {
    let anything = Node::default();
    let shape = Shape::of(schema.unwrap_or(&anything));
    check(&configuration, shape)
        .map_err(|why| format!("failed to convert patch object to typed object: {why}"))?;
    let mut atomic = Vec::new();
    find_atomic(&configuration, shape, "", &mut atomic);
    if !atomic.is_empty() {
        let paths = atomic.join(", ");
        return Err(format!(
            "invalid ApplyConfiguration: may not mutate atomic arrays, maps or structs: {paths}"
        ));
    }
    check(object, shape)
        .map_err(|why| format!("failed to convert original object to typed object: {why}"))?;
    merge(object, configuration, shape);
    Ok(())
}

/// Notes what a merge would replace whole. Kubernetes looks only in the fields that the schema names.
fn find_atomic(value: &Value, shape: Shape<'_>, path: &str, found: &mut Vec<String>) {
    match value {
        Value::Object(fields) => {
            if shape.is_atomic() {
                found.push(path.to_owned());
            }
            for (name, field) in fields {
                if let Some(shape) = shape.named(name) {
                    find_atomic(field, shape, &format!("{path}.{name}"), found);
                }
            }
        }
        Value::Array(items) => {
            if !shape.is_keyed() {
                found.push(path.to_owned());
            }
            for (index, item) in items.iter().enumerate() {
                find_atomic(item, shape.item(), &format!("{path}[{index}]"), found);
            }
        }
        _ => {}
    }
}
