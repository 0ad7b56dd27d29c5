use std::sync::LazyLock;

use serde_json::{Map, Value};

use super::{Node, path::Path, validate::MAX_CAUSES};
use crate::{base::error::Cause, semantics::metadata};

impl Node {
    /// Drops unknown fields, noting their paths, and nulls that are neither allowed nor defaulted. Metadata is reduced
    /// to what an ObjectMeta holds, and the root always has some afterwards. An error is a value of the wrong type there.
    pub(crate) fn prune(
        &self,
        object: &mut Value,
        unknown: &mut Vec<String>,
    ) -> Result<(), String> {
        let Value::Object(fields) = object else {
            return Err("the object must be a JSON object".to_owned());
        };
        if !fields.contains_key("metadata") {
            fields.insert("metadata".to_owned(), Value::Null);
        }
        coerce_resource(fields, &Path::Root, unknown)?;
        let mut pruner = Pruner::default();
        pruner.prune(self, object, &Path::Root, false)?;
        pruner.unknown.sort();
        unknown.append(&mut pruner.unknown);
        unknown.append(&mut pruner.unknown_metadata);
        Ok(())
    }

    /// A null with a default is replaced later.
    fn keeps_null(&self) -> bool {
        self.nullable || self.default.is_some()
    }

    /// Whether pruning would drop a field of this value, which is not the root.
    pub(super) fn has_unknown_fields(&self, value: &Value) -> Result<bool, String> {
        let mut pruner = Pruner::default();
        pruner.prune(
            self,
            &mut value.clone(),
            &Path::Field(&Path::Root, "default"),
            false,
        )?;
        Ok(!pruner.unknown.is_empty())
    }
}

#[derive(Default)]
struct Pruner {
    unknown: Vec<String>,
    unknown_metadata: Vec<String>,
}

impl Pruner {
    /// `preserve` carries `x-kubernetes-preserve-unknown-fields` from a list to its items.
    fn prune(
        &mut self,
        node: &Node,
        value: &mut Value,
        path: &Path,
        preserve: bool,
    ) -> Result<(), String> {
        let preserve = preserve || node.preserve_unknown_fields;
        match value {
            Value::Object(fields) => {
                if node.resource && !matches!(path, Path::Root) {
                    // Coercion would turn a null into an empty ObjectMeta.
                    fields.retain(|name, value| {
                        !value.is_null() || node.member(name).is_none_or(Node::keeps_null)
                    });
                    coerce_resource(fields, path, &mut self.unknown_metadata)?;
                }
                let mut result = Ok(());
                fields.retain(|name, value| match node.member(name) {
                    _ if node.resource
                        && matches!(name.as_str(), "apiVersion" | "kind" | "metadata") =>
                    {
                        true
                    }
                    Some(member) if value.is_null() => member.keeps_null(),
                    Some(member) => {
                        if result.is_ok() {
                            result = self.prune(member, value, &Path::Field(path, name), false);
                        }
                        true
                    }
                    None => {
                        if !preserve && self.unknown.len() < MAX_CAUSES {
                            self.unknown.push(path.child(name));
                        }
                        preserve
                    }
                });
                result
            }
            Value::Array(values) if node.items.is_some() || !preserve => {
                static NOTHING: LazyLock<Node> = LazyLock::new(Node::default);
                let items = node.items.as_deref().unwrap_or_else(|| &NOTHING);
                let mut values = values.iter_mut().enumerate();
                values.try_for_each(|(index, value)| {
                    self.prune(items, value, &Path::Index(path, index), preserve)
                })
            }
            _ => Ok(()),
        }
    }
}

fn coerce_resource(
    fields: &mut Map<String, Value>,
    path: &Path,
    unknown: &mut Vec<String>,
) -> Result<(), String> {
    let is_root = matches!(path, Path::Root);
    for name in ["apiVersion", "kind"] {
        if let Some(value) = fields.get(name).filter(|value| !value.is_string()) {
            return Err(Cause::invalid(path.child(name), value, "must be a string").to_string());
        }
    }
    let Some(value) = fields.get_mut("metadata") else {
        return Ok(());
    };
    let mut found = Vec::new();
    let result = metadata::coerce(value, &mut found);
    let left_to_report = MAX_CAUSES.saturating_sub(unknown.len());
    unknown.extend(
        found
            .iter()
            .take(left_to_report)
            .map(|name| Path::Field(path, "metadata").child(name)),
    );
    result.map_err(|why| {
        if is_root {
            why
        } else {
            Cause::invalid(path.child("metadata"), value, &why).to_string()
        }
    })
}
