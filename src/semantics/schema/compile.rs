//! Reads an `openAPIV3Schema`, and refuses one that kube-apiserver would refuse in a CRD.

use std::sync::Arc;

use foldhash::HashMap;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{
    ListType, Node, Type,
    constraints::{Constraints, Format, Limit, NumericFormat, Size},
    node::Contains,
    path::Path,
    rules::{self, Declaration, Rule},
    validate::Scope,
    values,
};
use crate::{
    base::error::Cause,
    semantics::{
        cel::Program,
        codec,
        text::{Pattern, format},
        version::KubernetesVersion,
    },
};

const UNSUPPORTED: [&str; 7] = [
    "$ref",
    "$schema",
    "id",
    "additionalItems",
    "definitions",
    "dependencies",
    "patternProperties",
];

/// These give a schema its structure, so they cannot stand inside allOf, anyOf, oneOf or not.
const STRUCTURAL: [&str; 13] = [
    "type",
    "additionalProperties",
    "default",
    "title",
    "description",
    "nullable",
    "x-kubernetes-preserve-unknown-fields",
    "x-kubernetes-embedded-resource",
    "x-kubernetes-int-or-string",
    "x-kubernetes-list-map-keys",
    "x-kubernetes-list-type",
    "x-kubernetes-map-type",
    "x-kubernetes-validations",
];

impl Node {
    /// Compiles a version's `openAPIV3Schema`. The fields of the causes are relative to it.
    pub(crate) fn compile(open_api: &Value) -> Result<Node, Vec<Cause>> {
        let mut compiler = Compiler::default();
        let root = compiler.node(open_api, &Path::Root, Place::Root);
        if compiler.causes.is_empty() {
            Ok(root)
        } else {
            Err(compiler.causes)
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Root,
    Member,
    /// Inside allOf, anyOf, oneOf or not.
    Alternative,
}

#[derive(Default)]
struct Compiler {
    causes: Vec<Cause>,
    // Large CRDs repeat a few patterns and rules many times.
    patterns: HashMap<String, Arc<Pattern>>,
    programs: HashMap<String, Arc<Program>>,
    /// How many `additionalProperties` enclose the schema being read.
    maps: usize,
}

impl Compiler {
    fn node(&mut self, schema: &Value, path: &Path, place: Place) -> Node {
        if !schema.is_object() {
            self.causes.push(Cause::invalid(
                path.to_string(),
                schema,
                "must be a schema object",
            ));
            return Node::default();
        }
        let below = if place == Place::Alternative {
            place
        } else {
            Place::Member
        };
        let type_name = self
            .read::<String>(schema, "type", path)
            .unwrap_or_default();
        let mut node = Node {
            r#type: Type::ALL
                .into_iter()
                .find(|known| known.name() == type_name),
            default: given(schema, "default").cloned().map(with_integers),
            nullable: self.flag(schema, "nullable", path),
            int_or_string: self.flag(schema, "x-kubernetes-int-or-string", path),
            preserve_unknown_fields: self.flag(
                schema,
                "x-kubernetes-preserve-unknown-fields",
                path,
            ),
            resource: self.flag(schema, "x-kubernetes-embedded-resource", path)
                || place == Place::Root,
            list_type: match self.choice(
                schema,
                "x-kubernetes-list-type",
                &["atomic", "set", "map"],
                path,
            ) {
                Some("set") => ListType::Set,
                Some("map") => ListType::Map(
                    self.read(schema, "x-kubernetes-list-map-keys", path)
                        .unwrap_or_default(),
                ),
                _ => ListType::Atomic,
            },
            atomic_map: self.choice(
                schema,
                "x-kubernetes-map-type",
                &["atomic", "granular"],
                path,
            ) == Some("atomic"),
            ..Node::default()
        };
        if node.r#type.is_none() && !type_name.is_empty() {
            self.causes.push(Cause::not_supported(
                path.child("type"),
                &type_name,
                &Type::ALL.map(Type::name),
            ));
        }
        let properties = Path::Field(path, "properties");
        match given(schema, "properties") {
            Some(Value::Object(schemas)) => {
                for (name, schema) in schemas {
                    node.properties.insert(
                        name.clone(),
                        self.node(schema, &Path::Key(&properties, name), below),
                    );
                }
            }
            Some(other) => self.causes.push(Cause::invalid(
                properties.to_string(),
                other,
                "must be an object",
            )),
            None => {}
        }
        self.maps += 1;
        node.additional_properties =
            given(schema, "additionalProperties").map(|schema| match schema {
                Value::Bool(_) => Box::new(Node {
                    nullable: true,
                    ..Node::default()
                }),
                schema => {
                    Box::new(self.node(schema, &Path::Field(path, "additionalProperties"), below))
                }
            });
        self.maps -= 1;
        node.items = given(schema, "items")
            .map(|items| Box::new(self.node(items, &Path::Field(path, "items"), below)));
        node.constraints = self.constraints(schema, node.r#type, path);
        node.rules = self.rules(schema, &node, path);
        let any =
            |wanted: fn(&Contains) -> bool| node.children().any(|child| wanted(&child.contains));
        node.contains = Contains {
            defaults: node.default.is_some() || any(|below| below.defaults),
            keyed_lists: node.list_type != ListType::Atomic || any(|below| below.keyed_lists),
            resources: (node.resource && place != Place::Root) || any(|below| below.resources),
            rules: !node.rules.is_empty() || any(|below| below.rules),
        };
        // So that nothing depends on the order in which the schema was written.
        node.properties.sort_keys();
        node.defaulted = (0..node.properties.len())
            .filter(|at| node.properties[*at].contains.defaults)
            .collect();
        for key in UNSUPPORTED.into_iter().filter(|key| is_set(schema, key)) {
            self.forbid(path, key, &format!("{key} is not supported"));
        }
        if schema["uniqueItems"] == true {
            self.forbid(
                path,
                "uniqueItems",
                "uniqueItems cannot be set to true since the runtime complexity becomes quadratic",
            );
        }
        if place == Place::Alternative {
            // Int-or-string may be spelled out as `anyOf: [{type: integer}, {type: string}]`.
            let is_int_or_string = matches!(node.r#type, Some(Type::Integer | Type::String))
                && matches!(path, Path::Index(Path::Field(_, "anyOf"), 0 | 1));
            for key in STRUCTURAL
                .into_iter()
                .skip(usize::from(is_int_or_string))
                .filter(|key| is_set(schema, key))
            {
                self.forbid(path, key, "must be empty to be structural");
            }
        } else {
            self.check_structure(schema, &node, path, place);
            self.check_list(schema, &node, path);
            self.check_default(&node, path);
        }
        node
    }

    fn constraints(&mut self, schema: &Value, r#type: Option<Type>, path: &Path) -> Constraints {
        let mut size = |min, max| {
            let mut bound = |key| {
                self.read::<f64>(schema, key, path)
                    .map(|bound| bound as usize)
            };
            Size {
                min: bound(min),
                max: bound(max),
            }
        };
        let (length, items) = (size("minLength", "maxLength"), size("minItems", "maxItems"));
        let properties = size("minProperties", "maxProperties");
        let mut limit = |key, exclusive| {
            Some(Limit {
                value: self.read(schema, key, path)?,
                exclusive: self.flag(schema, exclusive, path),
            })
        };
        let (minimum, maximum) = (
            limit("minimum", "exclusiveMinimum"),
            limit("maximum", "exclusiveMaximum"),
        );
        let mut alternatives = |key| {
            let schemas = self
                .read::<Vec<Value>>(schema, key, path)
                .unwrap_or_default();
            let path = Path::Field(path, key);
            let compile =
                |(index, schema)| self.node(schema, &Path::Index(&path, index), Place::Alternative);
            schemas.iter().enumerate().map(compile).collect()
        };
        Constraints {
            all_of: alternatives("allOf"),
            any_of: alternatives("anyOf"),
            one_of: alternatives("oneOf"),
            not: given(schema, "not")
                .map(|not| Box::new(self.node(not, &Path::Field(path, "not"), Place::Alternative))),
            required: self.read(schema, "required", path).unwrap_or_default(),
            r#enum: self
                .read::<Vec<_>>(schema, "enum", path)
                .into_iter()
                .flatten()
                .map(with_integers)
                .collect(),
            format: self
                .read::<String>(schema, "format", path)
                .and_then(|name| {
                    Some(Format {
                        check: format::checker(&name)?,
                        name,
                    })
                }),
            numeric_format: schema["format"]
                .as_str()
                .and_then(|name| NumericFormat::of(r#type, name)),
            pattern: self
                .read(schema, "pattern", path)
                .and_then(|source| self.pattern(source, path)),
            closed: schema["additionalProperties"] == false,
            multiple_of: self.read(schema, "multipleOf", path),
            length,
            items,
            properties,
            minimum,
            maximum,
        }
    }

    fn rules(&mut self, schema: &Value, node: &Node, path: &Path) -> Vec<Rule> {
        const KEY: &str = "x-kubernetes-validations";
        let declarations: Vec<Declaration> = self.read(schema, KEY, path).unwrap_or_default();
        let mut compile = |source: &str| match self.programs.get(source) {
            Some(program) => Ok(program.clone()),
            None => {
                let program = Arc::new(Program::compile(source, &["self", "oldSelf"])?);
                Ok(self
                    .programs
                    .entry(source.to_owned())
                    .or_insert(program)
                    .clone())
            }
        };
        let rules = declarations
            .into_iter()
            .enumerate()
            .filter_map(|(index, declared)| {
                let rule = Rule::new(
                    declared,
                    node,
                    &Path::Index(&Path::Field(path, KEY), index),
                    &mut compile,
                );
                rule.map_err(|cause| self.causes.push(cause)).ok()
            });
        rules.collect()
    }

    fn pattern(&mut self, source: String, path: &Path) -> Option<Arc<Pattern>> {
        if let Some(pattern) = self.patterns.get(&source) {
            return Some(pattern.clone());
        }
        match Pattern::new(&source, Pattern::LARGE) {
            Ok(pattern) => Some(
                self.patterns
                    .entry(source)
                    .or_insert(Arc::new(pattern))
                    .clone(),
            ),
            Err(why) => {
                let detail = format!("must be a valid regular expression, but isn't: {why}");
                self.causes
                    .push(Cause::invalid(path.child("pattern"), &source, &detail));
                None
            }
        }
    }

    fn check_structure(&mut self, schema: &Value, node: &Node, path: &Path, place: Place) {
        let is_embedded = node.resource && place != Place::Root;
        if !is_set(schema, "type")
            && (is_embedded || !node.int_or_string && !node.preserve_unknown_fields)
        {
            self.causes.push(Cause::required(
                path.child("type"),
                "must not be empty in a structural schema",
            ));
        }
        if node.resource && node.r#type.is_some_and(|found| found != Type::Object) {
            let detail = "must be object at the root and in embedded resources";
            self.causes
                .push(Cause::invalid(path.child("type"), &schema["type"], detail));
        }
        if node.r#type == Some(Type::Array) && node.items.is_none() {
            self.causes
                .push(Cause::required(path.child("items"), "must be specified"));
        }
        if node.additional_properties.is_some() {
            if node.resource {
                self.forbid(
                    path,
                    "additionalProperties",
                    "must not be used at the root or in embedded resources",
                );
            } else if !node.properties.is_empty() && schema["additionalProperties"] != true {
                self.forbid(
                    path,
                    "additionalProperties",
                    "additionalProperties and properties are mutual exclusive",
                );
            }
        }
        if is_embedded && node.properties.is_empty() && !node.preserve_unknown_fields {
            let detail = "must not be empty if x-kubernetes-embedded-resource is true without \
                          x-kubernetes-preserve-unknown-fields";
            self.causes
                .push(Cause::required(path.child("properties"), detail));
        }
        for (name, wanted) in [
            ("apiVersion", Type::String),
            ("kind", Type::String),
            ("metadata", Type::Object),
        ] {
            if node.resource
                && node
                    .properties
                    .get(name)
                    .is_some_and(|found| found.r#type != Some(wanted))
            {
                let (field, found) = (
                    format!("properties[{name}].type"),
                    &schema["properties"][name]["type"],
                );
                self.causes.push(Cause::invalid(
                    path.child(&field),
                    found,
                    &format!("must be {}", wanted.name()),
                ));
            }
        }
        if let Some(metadata) = node
            .properties
            .get("metadata")
            .filter(|_| place == Place::Root)
            && (metadata.contains.defaults
                || metadata
                    .properties
                    .keys()
                    .any(|name| name != "name" && name != "generateName"))
        {
            let detail = "must not specify anything other than name and generateName, but metadata is implicitly specified";
            self.forbid(path, "properties[metadata]", detail);
        }
    }

    fn check_list(&mut self, schema: &Value, node: &Node, path: &Path) {
        const KEYS: &str = "x-kubernetes-list-map-keys";
        for (key, wanted) in [
            ("x-kubernetes-list-type", Type::Array),
            ("x-kubernetes-map-type", Type::Object),
        ] {
            if is_set(schema, key) && node.r#type != Some(wanted) {
                let detail = format!("must be {} if {key} is specified", wanted.name());
                self.causes
                    .push(Cause::invalid(path.child("type"), &schema["type"], &detail));
            }
        }
        let Some(items) = &node.items else { return };
        let ListType::Map(keys) = &node.list_type else {
            if items.uses_old_self() {
                self.forbid(
                    path,
                    "items",
                    "oldSelf cannot be used in the items of a list that is not a map list",
                );
            }
            if is_set(schema, KEYS) {
                self.forbid(
                    path,
                    KEYS,
                    "must be empty if x-kubernetes-list-type is not map",
                );
            }
            let is_granular = items.list_type != ListType::Atomic
                || items.r#type == Some(Type::Object) && !items.atomic_map;
            if node.list_type == ListType::Set && is_granular {
                self.forbid(
                    path,
                    "items",
                    "must be atomic as item of a list with x-kubernetes-list-type=set",
                );
            }
            return;
        };
        if keys.is_empty() {
            self.causes.push(Cause::required(
                path.child(KEYS),
                "must not be empty if x-kubernetes-list-type is map",
            ));
        }
        for (index, name) in keys.iter().enumerate() {
            let fault = match items.properties.get(name) {
                None => "entries must all be names of item properties",
                Some(_) if keys[..index].contains(name) => "must not contain duplicate entries",
                Some(key) if matches!(key.r#type, Some(Type::Object | Type::Array)) => {
                    "entries must be of a scalar type"
                }
                Some(key) if key.nullable => "entries cannot be nullable",
                Some(key)
                    if key.default.is_none() && !items.constraints.required.contains(name) =>
                {
                    "entries must have a default or be a required property"
                }
                Some(_) => continue,
            };
            self.causes
                .push(Cause::invalid(path.child(KEYS), name, fault));
        }
    }

    fn check_default(&mut self, node: &Node, path: &Path) {
        // kube-apiserver checks no default in a map's values, so CRDs in use have bad ones there.
        let Some(default) = node.default.as_ref().filter(|_| self.maps == 0) else {
            return;
        };
        let field = path.child("default");
        // The metadata of a resource is pruned as an ObjectMeta, whatever its schema says.
        let unknown = if field.contains("properties[metadata]") {
            Ok(false)
        } else {
            node.has_unknown_fields(default)
        };
        match unknown {
            Ok(false) => {
                let mut causes = Vec::new();
                values::check(
                    node,
                    default,
                    None,
                    Scope::Object,
                    KubernetesVersion::BASELINE,
                    &mut causes,
                );
                if causes.is_empty() {
                    rules::check(node, default, None, &mut causes, &mut Vec::new());
                }
                for cause in causes {
                    let below = if cause.field == Path::Root.field() {
                        String::new()
                    } else {
                        format!(".{}", cause.field)
                    };
                    self.causes.push(Cause {
                        field: format!("{field}{below}"),
                        ..cause
                    });
                }
            }
            Ok(true) => self.causes.push(Cause::invalid(
                field,
                default,
                "must not have unknown fields",
            )),
            Err(why) => self.causes.push(Cause::invalid(field, default, &why)),
        }
    }

    fn read<T: DeserializeOwned>(&mut self, schema: &Value, key: &str, path: &Path) -> Option<T> {
        let value = given(schema, key)?;
        T::deserialize(value)
            .map_err(|why| {
                self.causes
                    .push(Cause::invalid(path.child(key), value, &why.to_string()))
            })
            .ok()
    }

    fn flag(&mut self, schema: &Value, key: &str, path: &Path) -> bool {
        self.read(schema, key, path).unwrap_or(false)
    }

    fn choice(
        &mut self,
        schema: &Value,
        key: &str,
        choices: &[&'static str],
        path: &Path,
    ) -> Option<&'static str> {
        let value = given(schema, key)?;
        let choice = choices.iter().copied().find(|choice| value == choice);
        self.causes.extend(
            choice
                .is_none()
                .then(|| Cause::not_supported(path.child(key), value, choices)),
        );
        choice
    }

    fn forbid(&mut self, path: &Path, key: &str, detail: &str) {
        self.causes.push(Cause::forbidden(path.child(key), detail));
    }
}

fn given<'a>(schema: &'a Value, key: &str) -> Option<&'a Value> {
    schema.get(key).filter(|value| !value.is_null())
}

/// Objects spell whole numbers as integers, but a schema derived from a Rust type may have `1.0`.
fn with_integers(value: Value) -> Value {
    match value {
        Value::Array(items) => items.into_iter().map(with_integers).collect(),
        Value::Object(fields) => fields
            .into_iter()
            .map(|(name, value)| (name, with_integers(value)))
            .collect(),
        _ => value
            .as_f64()
            .filter(|_| value.is_f64())
            .map_or(value, codec::number),
    }
}

/// Whether a keyword has more than Go's zero value.
fn is_set(schema: &Value, key: &str) -> bool {
    given(schema, key).is_some_and(|value| match value {
        Value::Bool(set) => *set,
        Value::String(text) => !text.is_empty(),
        Value::Array(values) => !values.is_empty(),
        Value::Object(fields) => !fields.is_empty(),
        _ => true,
    })
}
