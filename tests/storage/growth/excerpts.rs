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
