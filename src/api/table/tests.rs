use jiff::SignedDuration;
use serde_json::json;

use super::*;
use crate::api::definition::tests::{define, manifest};

const CREATED: &str = "2020-01-01T00:00:00Z";

fn table(columns: Value, computed: Option<Computed>) -> Table {
    let mut manifest = manifest();
    manifest["spec"]["versions"][0]["additionalPrinterColumns"] = columns;
    Table::new(&define(&manifest).unwrap().storage, computed)
}

fn object(spec: Value) -> Encoded {
    Encoded::new(&json!({"metadata": {"name": "a", "creationTimestamp": CREATED}, "spec": spec}))
        .unwrap()
}

fn cells(table: &Table, object: &Encoded, age_seconds: i64) -> Result<Value> {
    let (mut out, now) = (
        Vec::new(),
        CREATED.parse::<Timestamp>().unwrap() + SignedDuration::from_secs(age_seconds),
    );
    table
        .write_cells(object, now, &mut out)
        .map(|()| serde_json::from_slice(&out).unwrap())
}

fn names(table: &Table) -> Value {
    let headings: Vec<Value> = serde_json::from_str(table.definitions()).unwrap();
    headings
        .iter()
        .map(|heading| heading["name"].clone())
        .collect()
}

#[test]
fn a_cell_takes_its_columns_type() {
    let types = ["string", "integer", "number", "boolean", "date"];
    let table = table(
        types
            .iter()
            .map(|r#type| json!({"name": r#type, "type": r#type, "jsonPath": ".spec"}))
            .collect(),
        None,
    );
    for (spec, expected) in [
        (
            json!("\u{1}\u{2}"),
            json!(["a", "\u{1}\u{2}", null, null, null, "<invalid>"]),
        ),
        (json!(""), json!(["a", "", null, null, null, "<unknown>"])),
        (
            json!("2020-01-01T01:00:00+01:00"),
            json!(["a", "2020-01-01T01:00:00+01:00", null, null, null, "5s"]),
        ),
        (
            json!("2020-01-01 00:00:00Z"),
            json!(["a", "2020-01-01 00:00:00Z", null, null, null, "<invalid>"]),
        ),
        (json!(7), json!(["a", "7", 7, 7, null, null])),
        (
            json!(1_500_000.5),
            json!(["a", "1.5000005e+06", 1_500_000, 1_500_000.5, null, null]),
        ),
        (json!(true), json!(["a", "true", null, null, true, null])),
        (
            json!({"b": ["<"]}),
            json!(["a", r#"{"b":["\u003c"]}"#, null, null, null, null]),
        ),
    ] {
        assert_eq!(cells(&table, &object(spec), 5).unwrap(), expected);
    }
}

#[test]
fn a_cached_row_still_ages() {
    let (table, object) = (table(json!([]), None), object(json!({})));
    let (hour, day) = (3_600, 86_400);
    for (seconds, expected) in [
        (-2, "<invalid>"),
        (-1, "0s"),
        (119, "119s"),
        (120, "2m"),
        (599, "9m59s"),
        (601, "10m"),
        (3 * hour + 60, "3h1m"),
        (47 * hour + 60, "47h"),
        (2 * day + hour, "2d1h"),
        (729 * day, "729d"),
        (731 * day, "2y1d"),
        (3_000 * day, "8y"),
    ] {
        assert_eq!(
            cells(&table, &object, seconds).unwrap(),
            json!(["a", expected])
        );
    }
}

#[test]
fn computed_columns_come_before_a_trailing_age() {
    let computed = Computed {
        columns: vec![Column::integer("Length").wide(), Column::date("Since")],
        cells: Arc::new(|object| Ok(vec![object.name().len().into(), CREATED.into()])),
    };
    let own = json!({"name": "Text", "type": "string", "jsonPath": ".spec.text"});
    let age = json!({"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"});
    let object = object(json!({"text": "t"}));

    let with_age = table(json!([own, age]), Some(computed.clone()));
    assert_eq!(
        names(&with_age),
        json!(["Name", "Text", "Length", "Since", "Age"])
    );
    assert_eq!(
        cells(&with_age, &object, 3).unwrap(),
        json!(["a", "t", 1, "3s", "3s"])
    );
    let without = table(json!([own]), Some(computed.clone()));
    assert_eq!(
        cells(&without, &object, 3).unwrap(),
        json!(["a", "t", 1, "3s"])
    );

    let too_few = table(
        json!([]),
        Some(Computed {
            cells: Arc::new(|_| Ok(Vec::new())),
            ..computed
        }),
    );
    assert_eq!(cells(&too_few, &object, 3).unwrap_err().code(), 500);
}

#[test]
fn columns_stop_at_a_path_that_cannot_be_parsed() {
    let column = |name: &str, path: &str| json!({"name": name, "type": "string", "jsonPath": path});
    let table = table(
        json!([column("A", ".a"), column("B", ".b["), column("C", ".c")]),
        None,
    );
    assert_eq!(names(&table), json!(["Name", "A"]));
}
