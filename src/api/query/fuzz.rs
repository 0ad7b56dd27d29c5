//! A resource with every kind of key, for the tests and the fuzzer.

use std::sync::{Arc, LazyLock};

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Query, Ranking, Tally};
use crate::{
    api::{
        definition::{Definition, Version},
        table::Table,
    },
    base::{error::Result, object::Encoded},
    semantics::selector::FieldSelector,
};

static VERSION: LazyLock<Arc<Version>> = LazyLock::new(|| {
    let of = |r#type: &str| json!({"type": r#type});
    let object = |properties: Value| json!({"type": "object", "properties": properties});
    let spec = object(json!({
        "text": of("string"), "size": of("number"), "open": of("boolean"),
        "due": {"type": "string", "format": "date-time"},
        "free": {"x-kubernetes-preserve-unknown-fields": true},
        "tags": {"type": "array", "items": of("string")},
        "ports": {"type": "array", "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["port"], "items": {
            "type": "object", "required": ["port"], "properties": {"port": of("integer"), "name": of("string")},
        }},
    }));
    let column = |name, r#type, path| json!({"name": name, "type": r#type, "jsonPath": path});
    let crd = json!({"metadata": {"name": "notes.demo.example.com"}, "spec": {
        "group": "demo.example.com", "scope": "Cluster", "names": {"plural": "notes", "kind": "Note"},
        "versions": [{
            "name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": object(json!({"spec": spec}))},
            "additionalPrinterColumns": [
                column("Spec", "string", ".spec.text"),
                column("Whole Size", "integer", ".spec.size"),
                column("Due", "date", ".spec.due"),
            ],
        }],
    }});
    let crd = serde_json::from_value(crd).expect("it is a CRD");
    Definition::from_crd(&crd).expect("it is valid").storage
});

/// At noon on the tenth, they are a day old, a week old, and not yet due.
fn objects() -> [Encoded; 4] {
    let conditions =
        json!([{"type": "Synced", "status": "True"}, {"type": "Ready", "status": "False"}]);
    [
        ("a", json!({"text": "Çelik, Ltd", "size": 10, "open": true, "due": "2025-01-09T17:00:00+05:00", "tags": ["x", "y", "x"],
            "ports": [{"port": 80, "name": "web"}], "free": {"n": 9_007_199_254_740_993_i64, "conditions": conditions}})),
        ("b", json!({"text": "", "size": 9.5, "open": false, "due": "2025-01-03T12:00:00Z", "tags": ["y"],
            "free": {"n": 9_007_199_254_740_992.0, "at": "2025-01-10T11:00:00Z"}})),
        ("c", json!({"text": "celik", "size": -2, "due": "2025-02-01T00:00:00Z", "tags": [], "free": {"n": "many"}})),
        ("d", json!({})),
    ]
    .map(|(name, spec)| {
        let metadata = json!({"name": name, "labels": {"example.com/a|b": name}});
        Encoded::new(&json!({"metadata": metadata, "spec": spec})).expect("it has metadata")
    })
}

/// The names that `selector` gives, in order; or the cells of its Table.
pub(crate) fn answer(selector: &str) -> Result<Value> {
    let now = Timestamp::constant(1_736_510_400, 0);
    let terms: FieldSelector = selector.parse()?;
    let query = Query::parse(
        terms.requirements(),
        &VERSION,
        &Table::new(&VERSION, None),
        now,
    )?;
    let mut ranking = Ranking::new(&query.order, &[], usize::MAX, usize::MAX);
    let mut tally = Tally::new(&query, usize::MAX);
    for object in objects() {
        if !query.selects(&object)? {
            continue;
        }
        let mut cells = vec![Vec::new(); query.arranging_keys().len()];
        for (key, cell) in query.arranging_keys().into_iter().zip(&mut cells) {
            key.pack(&object, cell)?;
        }
        match (&query.counted, query.has_columns()) {
            (Some(_), _) => tally.offer(|n| &cells[n])?,
            (None, true) => {
                let shown = json!(query.cells_of(&object)?);
                ranking.offer(|n| &cells[n], || shown)
            }
            (None, false) => ranking.offer(|n| &cells[n], || json!(object.name())),
        }
    }
    if query.counted.is_none() {
        return Ok(ranking.into_rows().into_iter().map(|it| it.row).collect());
    }
    let table: Value = serde_json::from_str(&format!("{{{}}}", tally.into_table().0))?;
    Ok(table["rows"]
        .as_array()
        .into_iter()
        .flatten()
        .map(|row| row["cells"].clone())
        .collect())
}
