//! What a query's term is about: a path, or a printer column.

use std::sync::Arc;

use compact_str::CompactString;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::{
    cell::{self, Number, Scalar},
    path::{Flaw, Path, field_names},
};
use crate::{
    api::{
        definition::{CellType, Heading, Version},
        table::{Cells, Table, print},
    },
    base::{
        error::{Error, Result},
        object::Encoded,
        weight::while_parsed,
    },
    semantics::{
        jsonpath::{JsonPath, Projection, text::next},
        schema::{Node, Type},
    },
};

#[derive(Clone)]
pub(crate) struct Key {
    /// The same for two keys of one version only if they find the same.
    pub id: String,
    pub(super) heading: Heading,
    pub(super) kind: Kind,
    source: Source,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Text,
    Number,
    Bool,
    Time,
    /// A list or a map, which is taken as its JSON.
    Composite,
    /// The schema does not say, so each value counts as what it looks like.
    Any,
}

#[derive(Clone)]
enum Source {
    Name,
    Namespace,
    Label(String),
    Path(Path),
    Column(JsonPath, Arc<Projection>),
    /// One of the cells that the program computes.
    Computed(Cells, usize),
}

impl Kind {
    pub(super) fn of(node: &Node) -> Self {
        match node.r#type {
            Some(Type::String) if matches!(node.format(), Some("date-time" | "date")) => Self::Time,
            Some(Type::String) => Self::Text,
            Some(Type::Integer | Type::Number) => Self::Number,
            Some(Type::Boolean) => Self::Bool,
            Some(Type::Array | Type::Object) => Self::Composite,
            None => Self::Any,
        }
    }

    fn cell_type(self) -> CellType {
        match self {
            Self::Number => CellType::Number,
            Self::Bool => CellType::Boolean,
            Self::Text | Self::Time | Self::Composite => CellType::String,
            Self::Any => CellType::Any,
        }
    }
}

impl Key {
    pub(crate) fn name() -> Self {
        Self::new("metadata.name", Kind::Text, Source::Name)
    }

    pub(crate) fn namespace() -> Self {
        Self::new("metadata.namespace", Kind::Text, Source::Namespace)
    }

    /// For a resource that has no column of this name.
    fn age() -> Self {
        let created = Path::of_fields(&["metadata", "creationTimestamp"]);
        Self {
            heading: Heading::new("Age", CellType::Date),
            ..Self::new("Age", Kind::Time, Source::Path(created))
        }
    }

    pub(super) fn label(label: &str) -> Self {
        let id = format!("metadata.labels[{label}]");
        Self::new(&id, Kind::Text, Source::Label(label.into()))
    }

    fn new(text: &str, kind: Kind, source: Source) -> Self {
        Self {
            id: text.into(),
            heading: Heading::new(text, kind.cell_type()),
            kind,
            source,
        }
    }

    /// The columns of `version`'s Table, in their order.
    pub(super) fn columns(version: &Version, table: &Table) -> Vec<Self> {
        let mut own = version.columns.iter();
        let column = |(n, heading): (usize, &Heading)| {
            let source = match table.computed_at(n) {
                _ if n == 0 => Source::Name,
                Some((cells, n)) => Source::Computed(cells, n),
                None => {
                    let path = &own.next()?.path;
                    Source::Column(path.clone(), Projection::new([path]).into())
                }
            };
            let kind = match heading.r#type {
                CellType::Boolean => Kind::Bool,
                CellType::Date | CellType::Timestamp => Kind::Time,
                CellType::Integer | CellType::Number => Kind::Number,
                CellType::String | CellType::Any => Kind::Text,
            };
            let id = if n == 0 {
                Self::name().id
            } else {
                format!("[{n}")
            };
            let heading = heading.clone();
            Some(Self {
                id,
                heading,
                kind,
                source,
            })
        };
        table
            .headings()
            .iter()
            .enumerate()
            .filter_map(column)
            .collect()
    }

    pub(super) fn parse(text: &str, version: &Version, columns: &[Self]) -> Result<Self> {
        let text = text.trim();
        let is_field = field_names(&version.schema)
            .iter()
            .any(|field| field == text);
        let named = |is_same: &dyn Fn(&str) -> bool| {
            columns
                .iter()
                .find(|it| !is_field && is_same(&it.heading.name))
        };
        let in_any_case = || named(&|name| name.to_lowercase() == text.to_lowercase());
        if let Some(column) = named(&|name| name == text).or_else(in_any_case) {
            return Ok(column.clone());
        }
        if !is_field && text.eq_ignore_ascii_case("age") {
            return Ok(Self::age());
        }
        let (path, kind) = Path::parse(text, &version.schema).map_err(|flaw| {
            let advice = match flaw {
                Flaw::Malformed => "; it is not a path, such as spec.parts[*].name".into(),
                Flaw::Unknown("", name, mut known) => {
                    known.extend(columns.iter().map(|it| it.heading.name.clone()));
                    advice("", name, &known)
                }
                Flaw::Unknown(before, name, known) => advice(&format!("{before}."), name, &known),
            };
            Error::bad_request(format!("field label not supported: {text}{advice}"))
        })?;
        Ok(match () {
            () if path == Path::of_fields(&["metadata", "name"]) => Self::name(),
            () if path == Path::of_fields(&["metadata", "namespace"]) => Self::namespace(),
            () => Self::new(text, kind, Source::Path(path)),
        })
    }

    pub(super) fn finds_several(&self) -> bool {
        matches!(&self.source, Source::Path(path) if path.finds_several())
    }

    /// Whether it is shown as an age, which is the less the later the time is.
    pub(super) fn is_age(&self) -> bool {
        self.heading.r#type == CellType::Date
    }

    /// Whether what it finds can be kept from one request to the next, and be told from any event of a watch.
    pub(crate) fn can_be_kept(&self) -> bool {
        const VERSION: &str = "resourceVersion";
        match &self.source {
            Source::Name | Source::Namespace | Source::Label(_) => true,
            Source::Path(path) => !matches!(path.in_metadata(), Some("" | VERSION)),
            Source::Column(_, projection) => !projection.to_string().contains(VERSION),
            Source::Computed(..) => false,
        }
    }

    /// Whether the metadata and the printer columns are all that it reads.
    pub(crate) fn is_in_table(&self) -> bool {
        match &self.source {
            Source::Path(path) => path.in_metadata().is_some(),
            other => !matches!(other, Source::Computed(..)),
        }
    }

    /// Appends the cell of `object`.
    pub(crate) fn pack(&self, object: &Encoded, cell: &mut Vec<u8>) -> Result<()> {
        let mut text =
            |text: Option<&str>| text.into_iter().for_each(|it| self.pack_text(it, cell));
        match &self.source {
            Source::Name => text(Some(object.name())),
            Source::Namespace => text(object.namespace()),
            Source::Label(label) => text(object.label(label)),
            Source::Path(path) => path.find(object, &mut |json| self.pack_json(json, cell)),
            Source::Column(..) | Source::Computed(..) => {
                self.pack_shown(&self.shown(object)?, cell)
            }
        }
        Ok(())
    }

    /// The value for a Table's cell.
    pub(super) fn shown(&self, object: &Encoded) -> Result<Value> {
        match &self.source {
            Source::Column(path, projection) => while_parsed(object.as_ref(), || {
                let root = projection.read(object);
                Ok(path.first(&root).cloned().unwrap_or_default())
            }),
            Source::Computed(cells, n) => {
                Ok(cells(object)?.into_iter().nth(*n).unwrap_or_default())
            }
            _ => {
                let mut cell = Vec::new();
                self.pack(object, &mut cell)?;
                Ok(cell::shown(&cell))
            }
        }
    }

    fn pack_text(&self, text: &str, cell: &mut Vec<u8>) {
        let may_be_time = matches!(self.kind, Kind::Time | Kind::Any);
        match may_be_time.then(|| cell::instant(text)).flatten() {
            Some(micros) => Scalar::Time(micros, text.as_bytes()).pack(cell),
            None => Scalar::Text(text.as_bytes()).pack(cell),
        }
    }

    /// Of the value that `json` starts with.
    fn pack_json(&self, json: &str, cell: &mut Vec<u8>) {
        if json.starts_with(['{', '[']) {
            let rest = next::<IgnoredAny>(json).map_or("", |(_, rest)| rest);
            Scalar::Text(&json.as_bytes()[..json.len() - rest.len()]).pack(cell);
        } else if let Some((text, _)) = json
            .starts_with('"')
            .then(|| next::<CompactString>(json))
            .flatten()
        {
            self.pack_text(&text, cell);
        } else {
            match next(json) {
                Some((Value::Number(number), _)) => Scalar::Number(Number::of(&number)).pack(cell),
                Some((Value::Bool(value), _)) => Scalar::Bool(value).pack(cell),
                _ => {}
            }
        }
    }

    /// As in the Table, a value of another type than the column's is missing.
    fn pack_shown(&self, value: &Value, cell: &mut Vec<u8>) {
        match (self.kind, value) {
            (Kind::Text, Value::String(text)) => self.pack_text(text, cell),
            (Kind::Text, other) if !other.is_null() => self.pack_text(&print(other), cell),
            (Kind::Bool, Value::Bool(value)) => Scalar::Bool(*value).pack(cell),
            (Kind::Number, Value::Number(number)) => match Number::of(number) {
                Number::Float(float) if self.heading.r#type == CellType::Integer => {
                    Scalar::Number(Number::Integer(float as i64)).pack(cell)
                }
                number => Scalar::Number(number).pack(cell),
            },
            (Kind::Time, Value::String(text)) => {
                if let Some(micros) = cell::instant(text) {
                    Scalar::Time(micros, text.as_bytes()).pack(cell);
                }
            }
            _ => {}
        }
    }
}

/// The end of a refusal of `given`, which is not among `known`.
pub(super) fn advice(prefix: &str, given: &str, known: &[String]) -> String {
    let given: String = given
        .chars()
        .take(64)
        .flat_map(char::to_lowercase)
        .collect();
    let likeness = |word: &String| strsim::jaro_winkler(&given, &word.to_lowercase());
    let nearest = known
        .iter()
        .max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    match nearest {
        Some(nearest) => format!("; did you mean {prefix}{nearest}?"),
        None if prefix.is_empty() => String::new(),
        None => format!(
            "; {} has no such field (the elements of a list are [*])",
            prefix.trim_end_matches('.')
        ),
    }
}
