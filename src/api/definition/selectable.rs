//! A version's `selectableFields`.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::SelectableField;
use serde_json::Value;

use super::Version;
use crate::{
    base::{
        error::Cause,
        object::{Encoded, Memo},
    },
    semantics::{
        jsonpath::{JsonPath, Projection},
        schema::{Node, Type},
        selector::FieldRequirement,
    },
};

const MAX_FIELDS: usize = 8;

/// Ends each value in the memo. UTF-8 never has this byte.
const END: u8 = 0xFF;

/// Where the selectable fields are, in their order.
#[derive(Clone, Debug)]
pub(super) struct Paths {
    paths: Vec<JsonPath>,
    projection: Projection,
}

pub(super) fn compile(
    given: &[SelectableField],
    schema: &Node,
    causes: &mut Vec<Cause>,
) -> (Vec<String>, Paths) {
    let (mut names, mut paths) = (Vec::new(), Vec::new());
    for (n, SelectableField { json_path }) in given.iter().enumerate() {
        let field = format!("selectableFields[{n}].jsonPath");
        match check(json_path, schema) {
            Err(why) => causes.push(Cause::invalid(field, json_path, why)),
            Ok(name) if names.iter().any(|other| other == name) => {
                causes.push(Cause::duplicate(field, json_path))
            }
            Ok(name) => {
                names.push(name.to_owned());
                paths.push(JsonPath::of_fields(name.split('.')));
            }
        }
    }
    if names.len() > MAX_FIELDS {
        causes.push(Cause::too_many("selectableFields", names.len(), MAX_FIELDS));
    }
    (
        names,
        Paths {
            projection: Projection::new(&paths),
            paths,
        },
    )
}

/// The path as a selector names it.
fn check<'a>(path: &'a str, schema: &Node) -> Result<&'a str, &'static str> {
    let name = path.strip_prefix('.').ok_or("must start with .")?;
    if name.contains(['[', ']']) {
        return Err("array notation is not allowed");
    }
    if name.split('.').next() == Some("metadata") {
        return Err("must not point to fields in metadata");
    }
    let node = name.split('.').try_fold(schema, |node, field| {
        node.properties.get(field).or(node
            .additional_properties
            .as_deref()
            .filter(|_| !field.is_empty()))
    });
    match node.ok_or("does not refer to a valid field")?.r#type {
        Some(Type::String | Type::Boolean | Type::Integer) => Ok(name),
        _ => Err("must point to a field of type string, boolean or integer"),
    }
}

impl Version {
    /// Whether `object` meets a requirement on one of `selectable_fields`. Any other field counts as empty.
    pub(crate) fn field_matches(&self, object: &Encoded, requirement: &FieldRequirement) -> bool {
        self.with_field(object, requirement.field(), |value| {
            requirement.matches(value)
        })
        .unwrap_or_else(|| requirement.matches(""))
    }

    /// Lends `read` the value of one of `selectable_fields`. `None` for any other field.
    pub(crate) fn with_field<T>(
        &self,
        object: &Encoded,
        path: &str,
        read: impl FnOnce(&str) -> T,
    ) -> Option<T> {
        let n = self
            .selectable_fields
            .iter()
            .position(|field| field == path)?;
        let values = object.memo(Memo::SelectableFields, self.view, || {
            self.selectable_paths.values(object)
        });
        let value = values.split(|byte| *byte == END).nth(n).unwrap_or_default();
        Some(read(str::from_utf8(value).unwrap_or_default()))
    }
}

impl Paths {
    fn values(&self, object: &Encoded) -> Vec<u8> {
        let (root, mut values) = (self.projection.read(object), Vec::new());
        for path in &self.paths {
            match path.first(&root) {
                None | Some(Value::Null) => {}
                Some(Value::String(text)) => values.extend(text.bytes()),
                Some(other) => values.extend(other.to_string().bytes()),
            }
            values.push(END);
        }
        values
    }
}
