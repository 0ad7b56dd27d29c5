//! A key that is a path, such as `status.conditions[Ready].status`.

use std::sync::LazyLock;

use serde_json::{Value, json};

use super::key::Kind;
use crate::{
    base::object::Encoded,
    semantics::{
        jsonpath::text::{elements, members, next},
        schema::{ListType, Node, Type},
    },
};

/// No object is nested deeper.
const MAX_STEPS: usize = 110;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Path(Vec<Step>);

#[derive(Clone, Debug, PartialEq)]
enum Step {
    Field(String),
    /// `[*]`
    Each,
    /// `[text]`: a map's entry, or the element in which the first of these fields has that value.
    Entry(String, Vec<String>),
}

/// Why a path leads nowhere.
pub(super) enum Flaw<'a> {
    Malformed,
    /// What comes before the step that is unknown, that step, and the names that it could have had.
    Unknown(&'a str, &'a str, Vec<String>),
}

/// What every object has, and no schema says.
static RESOURCE: LazyLock<Node> = LazyLock::new(|| {
    let of = |r#type: &str| json!({"type": r#type});
    let (text, time) = (
        of("string"),
        json!({"type": "string", "format": "date-time"}),
    );
    let list = |items: Value| json!({"type": "array", "items": items});
    let object = |properties: Value| json!({"type": "object", "properties": properties});
    let map = json!({"type": "object", "additionalProperties": text});
    let metadata = object(json!({
        "name": text, "generateName": text, "namespace": text, "uid": text, "resourceVersion": text,
        "generation": of("integer"), "creationTimestamp": time, "deletionTimestamp": time,
        "deletionGracePeriodSeconds": of("integer"), "labels": map, "annotations": map,
        "finalizers": list(text.clone()),
        "ownerReferences": list(object(json!({
            "apiVersion": text, "kind": text, "name": text, "uid": text,
            "controller": of("boolean"), "blockOwnerDeletion": of("boolean"),
        }))),
        "managedFields": list(object(json!({
            "manager": text, "operation": text, "apiVersion": text, "time": time, "subresource": text,
        }))),
    }));
    // At the root, a schema may say next to nothing of `metadata`.
    let inner = object(json!({"apiVersion": text, "kind": text, "metadata": metadata}));
    let root = Node::compile(&object(json!({"inner": inner})));
    root.ok()
        .and_then(|mut root| root.properties.swap_remove("inner"))
        .expect("the schema above is structural")
});

/// The schema of a field. `Some(None)` if it is preserved and has none.
fn member<'a>(node: &'a Node, name: &str) -> Option<Option<&'a Node>> {
    let common = RESOURCE.properties.get(name).filter(|_| node.resource);
    match common.or(node.member(name)) {
        None => node.preserve_unknown_fields.then_some(None),
        found => Some(found),
    }
}

pub(super) fn field_names(node: &Node) -> Vec<String> {
    let common = RESOURCE.properties.keys().filter(|_| node.resource);
    common.chain(node.properties.keys()).cloned().collect()
}

impl Path {
    pub(super) fn of_fields(fields: &[&str]) -> Self {
        Self(fields.iter().map(|it| Step::Field((*it).into())).collect())
    }

    /// The path, and what `schema` says is at its end.
    pub(super) fn parse<'a>(text: &'a str, schema: &Node) -> Result<(Self, Kind), Flaw<'a>> {
        let (mut steps, mut node, mut rest) = (Vec::new(), Some(schema), text);
        while steps.is_empty() || !rest.is_empty() {
            let before = &text[..text.len() - rest.len()];
            let (name, is_bracketed);
            (name, is_bracketed, rest) = split(rest, steps.is_empty()).ok_or(Flaw::Malformed)?;
            let unknown = |node| Flaw::Unknown(before, name, field_names(node));
            let (step, inner) = match node {
                _ if steps.len() == MAX_STEPS => return Err(Flaw::Malformed),
                Some(list) if is_bracketed && list.r#type == Some(Type::Array) => {
                    let step = in_brackets(name, list.items.as_deref(), &list.list_type);
                    (step.ok_or_else(|| unknown(list))?, list.items.as_deref())
                }
                Some(map) if is_bracketed && name == "*" => {
                    (Step::Each, member(map, "*").ok_or_else(|| unknown(map))?)
                }
                Some(object) => {
                    let inner = member(object, name).ok_or_else(|| unknown(object))?;
                    let is_any = is_bracketed && object.r#type.is_none();
                    let entry = is_any.then(|| in_brackets(name, None, &ListType::Atomic));
                    (entry.flatten().unwrap_or(Step::Field(name.into())), inner)
                }
                None if is_bracketed => {
                    let step = in_brackets(name, None, &ListType::Atomic);
                    (step.ok_or(Flaw::Malformed)?, None)
                }
                None => (Step::Field(name.into()), None),
            };
            steps.push(step);
            node = inner;
        }
        Ok((Self(steps), node.map_or(Kind::Any, Kind::of)))
    }

    pub(super) fn finds_several(&self) -> bool {
        self.0.contains(&Step::Each)
    }

    /// If the path is in the metadata, the field of it that it is in. That is empty for all of the metadata.
    pub(super) fn in_metadata(&self) -> Option<&str> {
        match &self.0[..] {
            [Step::Field(first), Step::Field(field), ..] if first == "metadata" => Some(field),
            [Step::Field(first), ..] if first == "metadata" => Some(""),
            _ => None,
        }
    }

    /// Calls `found` with the text from each value that the path leads to. Nothing else is parsed.
    pub(super) fn find(&self, object: &Encoded, found: &mut dyn FnMut(&str)) {
        let metadata = object.metadata_json();
        match self.in_metadata() {
            Some(_) => walk(&self.0[1..], metadata, metadata, found),
            None => walk(&self.0, object.json(), metadata, found),
        }
    }
}

/// The first step's name, whether that is in brackets, and what follows.
fn split(text: &str, is_first: bool) -> Option<(&str, bool, &str)> {
    let (name, is_bracketed, rest) = match text.strip_prefix('[') {
        Some(inside) => inside
            .split_once(']')
            .map(|(name, rest)| (name, true, rest))?,
        None => {
            let text = text.strip_prefix('.').or(is_first.then_some(text))?;
            let (name, rest) = text.split_at(text.find(['.', '[', ']']).unwrap_or(text.len()));
            (name, false, rest)
        }
    };
    (!name.is_empty()).then_some((name, is_bracketed, rest))
}

/// `None` if nothing tells the items apart.
fn in_brackets(name: &str, items: Option<&Node>, list_type: &ListType) -> Option<Step> {
    if name == "*" {
        return Some(Step::Each);
    }
    let mut fields = match list_type {
        ListType::Map(keys) => keys.clone(),
        _ => Vec::new(),
    };
    for usual in ["type", "name"].map(String::from) {
        if !fields.contains(&usual) && items.is_none_or(|items| member(items, &usual).is_some()) {
            fields.push(usual);
        }
    }
    (!fields.is_empty()).then(|| Step::Entry(name.into(), fields))
}

fn walk(steps: &[Step], json: &str, metadata: &str, found: &mut dyn FnMut(&str)) {
    let Some((step, rest)) = steps.split_first() else {
        return found(json);
    };
    let field = |json, name: &str| members(json, metadata).find(|(key, _)| key == name);
    let inner = match step {
        Step::Each => {
            let values = members(json, metadata).map(|(_, value)| value);
            return values
                .chain(elements(json))
                .for_each(|inner| walk(rest, inner, metadata, found));
        }
        Step::Entry(wanted, fields) if json.starts_with('[') => fields.iter().find_map(|name| {
            elements(json).find(|item| field(item, name).is_some_and(|(_, it)| says(it, wanted)))
        }),
        Step::Field(name) | Step::Entry(name, _) => field(json, name).map(|(_, value)| value),
    };
    if let Some(inner) = inner {
        walk(rest, inner, metadata, found);
    }
}

/// Whether `json` starts with a scalar that is written as `text`.
fn says(json: &str, text: &str) -> bool {
    !json.starts_with(['{', '['])
        && next(json).is_some_and(|(value, _): (Value, _)| match value {
            Value::String(value) => value == text,
            other => text.parse::<Value>().is_ok_and(|it| it == other),
        })
}
