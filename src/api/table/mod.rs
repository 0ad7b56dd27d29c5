//! The columns and cells that `kubectl get` shows.

mod cell;
mod column;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub(crate) use cell::print;
pub use column::Column;
use jiff::Timestamp;
use serde_json::Value;

use crate::{
    api::definition::{CellType, Heading, Version, metadata_description},
    base::{
        error::{Error, Result},
        object::{Encoded, Memo, View},
    },
    semantics::jsonpath::{JsonPath, Projection},
};

/// In a cached row, stands where the computed cells go. JSON text has no control characters.
const COMPUTED: u8 = 2;

/// Gives one cell for each of its columns.
pub(crate) type Cells = Arc<dyn Fn(&Encoded) -> Result<Vec<Value>> + Send + Sync>;

/// Columns whose cells come from code. They are never cached.
#[derive(Clone)]
pub(crate) struct Computed {
    pub columns: Vec<Column>,
    pub cells: Cells,
}

/// Turns the objects of one version into rows.
pub(crate) struct Table {
    /// `None` if all its columns are computed, and none is the name.
    view: Option<View>,
    headings: Vec<Heading>,
    definitions: String,
    columns: Vec<(JsonPath, CellType)>,
    projection: Projection,
    /// How many of `columns` come before the computed ones.
    leading: usize,
    computed: Option<Computed>,
}

impl Table {
    pub(crate) fn new(version: &Version, computed: Option<Computed>) -> Self {
        let own = &version.columns;
        let leading = own.len() - usize::from(own.last().is_some_and(|last| last.shows_creation()));
        let name = Heading {
            format: "name".into(),
            description: metadata_description("name"),
            ..Heading::new("Name", CellType::String)
        };
        let headings: Vec<_> = std::iter::once(&name)
            .chain(own[..leading].iter().map(|column| &column.heading))
            .chain(
                computed
                    .iter()
                    .flat_map(|computed| &computed.columns)
                    .map(|column| &column.0),
            )
            .chain(own[leading..].iter().map(|column| &column.heading))
            .cloned()
            .collect();
        Self {
            view: Some(version.view),
            definitions: serde_json::json!(headings).to_string(),
            headings,
            columns: own
                .iter()
                .map(|column| (column.path.clone(), column.heading.r#type))
                .collect(),
            projection: Projection::new(own.iter().map(|column| &column.path)),
            leading,
            computed,
        }
    }

    /// A Table of these columns alone.
    pub(crate) fn of_cells(headings: Vec<Heading>, cells: Cells) -> Self {
        let columns = headings.iter().cloned().map(Column).collect();
        Self {
            view: None,
            definitions: serde_json::json!(headings).to_string(),
            headings,
            columns: Vec::new(),
            projection: Projection::new([]),
            leading: 0,
            computed: Some(Computed { columns, cells }),
        }
    }

    pub(crate) fn headings(&self) -> &[Heading] {
        &self.headings
    }

    /// If the `n`th column is computed: what by, and which of those cells it is.
    pub(crate) fn computed_at(&self, n: usize) -> Option<(Cells, usize)> {
        let (computed, n) = self
            .computed
            .as_ref()
            .zip(n.checked_sub(self.leading + 1))?;
        (n < computed.columns.len()).then(|| (computed.cells.clone(), n))
    }

    pub(crate) fn has_computed(&self) -> bool {
        self.computed.is_some()
    }

    /// The JSON array for `columnDefinitions`.
    pub(crate) fn definitions(&self) -> &str {
        &self.definitions
    }

    /// Appends the JSON array for a row's `cells`. After an error, `out` may end in part of one.
    pub(crate) fn write_cells(
        &self,
        object: &Encoded,
        now: Timestamp,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        let Some(view) = self.view else {
            let mut row = self
                .computed
                .as_ref()
                .map_or(Ok(Vec::new()), |it| it.row(object))?;
            // Each cell has a comma before it.
            row.splice(..row.len().min(1), *b"[");
            row.push(b']');
            cell::render(&row, now, out);
            return Ok(());
        };
        let row = object.memo(Memo::TableCells, view, || self.row(object));
        let mut rest = &*row;
        loop {
            rest = match cell::render(rest, now, out) {
                [COMPUTED, rest @ ..] => rest,
                _ => return Ok(()),
            };
            if let Some(computed) = &self.computed {
                cell::render(&computed.row(object)?, now, out);
            }
        }
    }

    /// The JSON array, but for what changes from one request to the next.
    fn row(&self, object: &Encoded) -> Vec<u8> {
        let (root, mut row) = (self.projection.read(object), Vec::with_capacity(128));
        let compile = |columns: &[(JsonPath, CellType)], row: &mut Vec<u8>| {
            for (path, r#type) in columns {
                cell::compile(path.first(&root), *r#type, row);
            }
        };
        row.push(b'[');
        cell::write_json(object.name(), &mut row);
        compile(&self.columns[..self.leading], &mut row);
        row.push(COMPUTED);
        compile(&self.columns[self.leading..], &mut row);
        row.push(b']');
        row
    }
}

impl Computed {
    fn row(&self, object: &Encoded) -> Result<Vec<u8>> {
        let cells = match (self.cells)(object) {
            // A bookmark, which is no object of the program's type.
            Err(_) if object.name().is_empty() => vec![Value::Null; self.columns.len()],
            cells => cells?,
        };
        let mut row = Vec::new();
        if cells.len() != self.columns.len() {
            return Err(Error::internal(format!(
                "{} cells were computed for {} columns",
                cells.len(),
                self.columns.len()
            )));
        }
        for (value, column) in cells.iter().zip(&self.columns) {
            cell::compile(
                Some(value).filter(|value| !value.is_null()),
                column.0.r#type,
                &mut row,
            );
        }
        Ok(row)
    }
}
