//! Selectors, Tables and lists of metadata read only the excerpts of large objects, and give the same answers.

use super::*;

const TABLE: &str = "application/json;as=Table;g=meta.k8s.io;v=v1";
const METADATA: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";

fn crd_with_column(path: &str) -> Value {
    let mut crd = note_crd("storage.example.com");
    let column = json!({"name": "Shown", "type": "string", "jsonPath": path});
    crd["spec"]["versions"][0]["additionalPrinterColumns"] = json!([column]);
    crd
}

/// None of them needs more of `bulky` than its excerpt.
fn answers(client: &Client) -> Vec<Value> {
    let queries = [
        (TABLE, ""),
        (METADATA, ""),
        ("*/*", "rare"),
        ("*/*", "!common"),
        ("*/*", "common!%3Dyes"),
    ];
    let answer = |(accept, selector)| {
        let path = format!("{NOTES}?labelSelector={selector}");
        client.with_header("accept", accept).get(&path).ok()
    };
    queries.map(answer).into()
}

fn excerpts_stand_in(store: &str, sql: impl Fn(&str) -> String) {
    let server = serve_crd(store, "256Mi", &crd_with_column(".spec.first"));
    for (name, label, size) in [
        ("bulky", "common", 50_000),
        ("other", "rare", 50_000),
        ("small", "rare", 0),
    ] {
        let mut object = note(
            name,
            json!({"first": name, "second": label, "text": "x".repeat(size)}),
        );
        object["metadata"]["labels"] = json!({label: "yes"});
        server.admin.post(NOTES, &object).ok();
    }
    drop(server);

    for column in [".spec.first", ".spec.second"] {
        let crd = crd_with_column(column);
        let shapes =
            "SELECT count(*) || '' FROM {}excerpts WHERE shape IN (SELECT shape FROM {}prepared)";
        let before = sql("SELECT max(shape) || '' FROM {}excerpts");
        let expected = answers(&serve_crd(store, "256Mi", &crd).admin);
        let server = serve_crd(store, "0", &crd);
        assert_eq!(answers(&server.admin), expected);
        eventually("the excerpts have the column", || {
            let is_new = sql("SELECT max(shape) || '' FROM {}excerpts") != before;
            sql(shapes) == "2" && (is_new || column == ".spec.first")
        });

        let change = |by: i8| {
            sql(&format!(
                "UPDATE {{}}changes SET checksum = checksum + {by} WHERE key = 'default/bulky' RETURNING key"
            ))
        };
        change(1);
        assert_eq!(answers(&server.admin), expected);
        assert_eq!(server.admin.code(NOTES), 500);
        change(-1);
    }
}

/// An excerpt has the defaults of its day, and the index outlasts them.
#[test]
fn the_index_is_filled_from_excerpts_only_if_they_have_each_field_as_it_is_stored() {
    let crd = |default: Option<&str>| {
        let mut crd = note_crd("storage.example.com");
        let version = &mut crd["spec"]["versions"][0];
        version["selectableFields"] = json!([{"jsonPath": ".spec.tier"}]);
        let mut tier = json!({"type": "string"});
        if let Some(default) = default {
            tier["default"] = default.into();
        }
        version["schema"]["openAPIV3Schema"]["properties"]["spec"] =
            json!({"type": "object", "properties": {"tier": tier, "text": {"type": "string"}}});
        crd
    };
    let path = scratch().join("store.db");
    let store = format!("sqlite:{}", path.display());
    let sql = |sql: &str| {
        let file = rusqlite::Connection::open(&path).unwrap();
        file.query_row(sql, [], |row| row.get::<_, i64>(0)).unwrap()
    };
    let until_indexed = || {
        eventually("the index is complete", || {
            sql("SELECT count(complete_from) FROM fields") == 2
        })
    };
    let plain = crd(None);
    let server = serve_crd(&store, "0", &plain);
    for (name, tier) in [("bare", Value::Null), ("gold", json!("gold"))] {
        let object = note(name, json!({"tier": tier, "text": "x".repeat(50_000)}));
        server.admin.post(NOTES, &object).ok();
    }
    until_indexed();
    drop(server);

    for crd in [plain.clone(), crd(Some("tin"))] {
        let before = sql("SELECT shape FROM prepared");
        let server = serve_crd(&store, "0", &crd);
        server.admin.get(NOTES).ok();
        eventually("the excerpts are of this CRD", || {
            crd == plain || sql("SELECT shape FROM prepared") != before
        });
        sql("DELETE FROM entries RETURNING 1");
        until_indexed();
        drop(server);

        let server = serve_crd(&store, "0", &plain);
        for (name, tier) in [("bare", ""), ("gold", "gold")] {
            let selected = format!("{NOTES}?fieldSelector=spec.tier%3D{tier}");
            let list = server.admin.get(&selected).ok();
            assert_eq!(list["items"][0]["metadata"]["name"], name);
        }
    }
}

#[test]
fn in_sqlite() {
    let path = scratch().join("store.db");
    excerpts_stand_in(&format!("sqlite:{}", path.display()), |sql| {
        let file = rusqlite::Connection::open(&path).unwrap();
        file.query_row(&sql.replace("{}", ""), [], |row| row.get(0))
            .unwrap()
    });
}

#[test]
#[ignore = "needs PostgreSQL; use tests/run"]
fn in_postgres() {
    let url = Postgres::shared().new_database();
    excerpts_stand_in(&url, |sql| {
        Postgres::shared().sql(&url, &sql.replace("{}", "kube_delegate_"))
    });
}
