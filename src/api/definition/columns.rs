//! A version's printer columns.

use k8s_openapi::{
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceColumnDefinition,
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use serde::{Deserialize, Serialize};

use crate::{base::error::Cause, semantics::jsonpath::JsonPath};

const FORMATS: [&str; 8] = [
    "byte",
    "date",
    "date-time",
    "double",
    "float",
    "int32",
    "int64",
    "password",
];

/// A column whose cells are found in the object.
#[derive(Clone, Debug)]
pub(crate) struct PrinterColumn {
    pub heading: Heading,
    pub path: JsonPath,
}

/// One of a Table's `columnDefinitions`.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Heading {
    pub name: String,
    pub r#type: CellType,
    pub format: String,
    pub description: String,
    pub priority: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum CellType {
    Boolean,
    /// A time, shown as how long ago it was.
    Date,
    Integer,
    Number,
    String,
    /// A time, shown as it is.
    #[serde(rename(serialize = "date"), skip_deserializing)]
    Timestamp,
    /// Whatever is found.
    #[serde(rename(serialize = "string"), skip_deserializing)]
    Any,
}

impl Heading {
    pub(crate) fn new(name: impl Into<String>, r#type: CellType) -> Self {
        Self {
            name: name.into(),
            r#type,
            format: String::new(),
            description: String::new(),
            priority: 0,
        }
    }
}

impl PrinterColumn {
    pub(super) fn age() -> Self {
        Self::creation("Age", CellType::Date)
    }

    pub(super) fn created_at() -> Self {
        Self::creation("Created At", CellType::Timestamp)
    }

    fn creation(name: &str, r#type: CellType) -> Self {
        let heading = Heading {
            description: metadata_description("creationTimestamp"),
            ..Heading::new(name, r#type)
        };
        Self {
            heading,
            path: creation_path(),
        }
    }

    /// Whether it says when the object was made, which by custom comes last.
    pub(crate) fn shows_creation(&self) -> bool {
        self.path == creation_path()
    }
}

fn creation_path() -> JsonPath {
    JsonPath::of_fields(["metadata", "creationTimestamp"])
}

/// Kubernetes' own description of a field of `metadata`.
pub(crate) fn metadata_description(field: &str) -> String {
    schemars::schema_for!(ObjectMeta).as_value()["properties"][field]["description"]
        .as_str()
        .unwrap_or_default()
        .into()
}

pub(super) fn compile(
    given: &[CustomResourceColumnDefinition],
    causes: &mut Vec<Cause>,
) -> Vec<PrinterColumn> {
    let headings: Vec<_> = given
        .iter()
        .enumerate()
        .map(|(n, column)| heading(n, column, causes))
        .collect();
    // kube-apiserver takes a CRD with a path that it cannot parse, and shows the columns before that one.
    let columns = headings
        .into_iter()
        .zip(given)
        .map_while(|(heading, column)| match column.json_path.parse() {
            Ok(path) => Some(PrinterColumn { heading, path }),
            Err(why) => {
                tracing::warn!(
                    column = column.name,
                    "invalid jsonPath; this column and later ones are left out: {why}"
                );
                None
            }
        });
    columns.collect()
}

fn heading(n: usize, column: &CustomResourceColumnDefinition, causes: &mut Vec<Cause>) -> Heading {
    let field = |name: &str| format!("additionalPrinterColumns[{n}].{name}");
    if column.name.is_empty() {
        causes.push(Cause::required(field("name"), ""));
    }
    let r#type = serde_json::from_value(column.type_.as_str().into()).unwrap_or_else(|_| {
        let types = ["boolean", "date", "integer", "number", "string"];
        causes.push(Cause::not_supported(field("type"), &column.type_, &types));
        CellType::String
    });
    let format = column.format.clone().unwrap_or_default();
    if !format.is_empty() && !FORMATS.contains(&&*format) {
        causes.push(Cause::not_supported(field("format"), &format, &FORMATS));
    }
    if !column.json_path.starts_with('.') {
        causes.push(Cause::invalid(
            field("jsonPath"),
            &column.json_path,
            "must be a simple json path starting with .",
        ));
    }
    let description = column
        .description
        .clone()
        .filter(|description| !description.is_empty());
    let description = description.unwrap_or_else(|| {
        format!(
            "Custom resource definition column (in JSONPath format): {}",
            column.json_path
        )
    });
    Heading {
        name: column.name.clone(),
        r#type,
        format,
        description,
        priority: column.priority.unwrap_or(0),
    }
}
