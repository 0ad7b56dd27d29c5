//! Lists that the database's indexes answer must be those that memory would give.

use fastrand::Rng;

use super::*;

const EVERYWHERE: &str = "/apis/storage.example.com/v1/notes";
const QUERIES: [&str; 10] = [
    "",
    "labelSelector=tier%3D0",
    "labelSelector=tier+in+(0,2),zone%3D1",
    "labelSelector=tier!%3D1",
    "fieldSelector=spec.color%3Dred",
    "fieldSelector=spec.color%3Dblue&labelSelector=zone%3D0",
    "fieldSelector=spec.color%3D",
    "fieldSelector=spec.color!%3Dred",
    "fieldSelector=metadata.name%3Dn1",
    "fieldSelector=metadata.namespace%3Da%00b",
];

fn colored_crd(is_selectable: bool, default: Option<&str>) -> Value {
    let mut crd = note_crd("storage.example.com");
    let version = &mut crd["spec"]["versions"][0];
    let color = default.map_or(
        json!({"type": "string"}),
        |default| json!({"type": "string", "default": default}),
    );
    version["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"] =
        json!({"color": color});
    if is_selectable {
        version["selectableFields"] = json!([{"jsonPath": ".spec.color"}]);
    }
    crd
}

fn notes_in(namespace: &str) -> String {
    format!("/apis/storage.example.com/v1/namespaces/{namespace}/notes")
}

fn write_at_random(clients: &[&Client], random: &mut Rng, count: usize) {
    for _ in 0..count {
        let client = random.choice(clients).unwrap();
        let notes = notes_in(random.choice(["a", "a-b", "a0"]).unwrap());
        let name = format!("n{}", random.u8(..15));
        let mut object = note(
            &name,
            json!({"color": random.choice([Some("red"), Some("blue"), None]).unwrap()}),
        );
        object["metadata"]["labels"] =
            json!({"tier": random.u8(..3).to_string(), "zone": random.u8(..2).to_string()});
        // Too many to index one by one.
        for n in 0..if random.u8(..10) == 0 { 70 } else { 0 } {
            object["metadata"]["labels"][format!("extra-{n}")] = json!("");
        }
        let reply = match random.u8(..5) {
            0 => client.delete(&format!("{notes}/{name}")),
            1 | 2 => client.patch(&format!("{notes}/{name}"), &object),
            _ => client.post(&notes, &object),
        };
        assert!(
            matches!(reply.code, 200 | 201 | 404 | 409),
            "{}",
            reply.text()
        );
    }
}

/// Every page of every query, at one version.
fn answers(client: &Client, at: u64) -> Vec<Vec<Value>> {
    let answer = |path: String| {
        let mut page = client
            .get(&format!(
                "{path}&resourceVersion={at}&resourceVersionMatch=Exact"
            ))
            .ok();
        let mut items = Vec::new();
        loop {
            items.extend(page["items"].as_array().unwrap().clone());
            match page["metadata"]["continue"].as_str().unwrap() {
                "" => return items,
                token => page = client.get(&format!("{path}&continue={token}")).ok(),
            }
        }
    };
    let paths = QUERIES.iter().flat_map(|query| {
        [EVERYWHERE.into(), notes_in("a")].map(|it| format!("{it}?limit=9&{query}"))
    });
    paths.map(answer).collect()
}

fn now(client: &Client) -> u64 {
    version(&client.get(&format!("{EVERYWHERE}?limit=1")).ok())
}

#[test]
#[ignore = "needs PostgreSQL; use tests/run"]
fn a_replica_with_no_cache_answers_as_one_that_holds_everything() {
    let postgres = Postgres::shared();
    let url = postgres.new_database();
    let mut random = Rng::with_seed(9);
    // It goes on writing, as in a rolling update, and never hears of the field from its own CRD.
    let unaware = serve_crd(&url, "20Ki", &colored_crd(false, None));
    write_at_random(&[&unaware.admin], &mut random, 60);
    for default in [None, Some("red")] {
        let cached = serve_crd(&url, "256Mi", &colored_crd(true, default));
        let uncached = serve_crd(&url, "0", &colored_crd(true, default));
        let start = now(&cached.admin);
        let mut versions = vec![start];
        for _ in 0..2 {
            write_at_random(
                &[&unaware.admin, &cached.admin, &uncached.admin],
                &mut random,
                40,
            );
            let complete =
                "SELECT count(complete_from) FROM kube_delegate_fields WHERE path = 'spec.color'";
            eventually("the field is indexed", || {
                postgres.sql(&url, complete) == "1"
            });
            versions.push(now(&cached.admin));
        }
        for at in &versions {
            let expected = answers(&cached.admin, *at);
            assert!(!expected[8].is_empty(), "nothing is red");
            assert_eq!(answers(&uncached.admin, *at), expected);
        }
        // It follows the last change that is compared.
        create(&cached.admin, &support::unique("end"));
        let events = |server: &Server| {
            let events = server
                .admin
                .watch(&format!("{EVERYWHERE}?watch=true&resourceVersion={start}"));
            let mut is_over = false;
            Vec::from_iter(events.map_while(|event| {
                let was_over =
                    std::mem::replace(&mut is_over, version(&event["object"]) == versions[2]);
                (!was_over).then_some(event)
            }))
        };
        assert_eq!(events(&uncached), events(&cached));
    }
}

#[test]
fn a_field_that_becomes_selectable_is_indexed_and_other_objects_are_then_not_read() {
    let path = scratch().join("store.db");
    let store = format!("sqlite:{}", path.display());
    write_at_random(
        &[&serve_crd(&store, "0", &colored_crd(false, None)).admin],
        &mut Rng::with_seed(10),
        80,
    );
    let crd = colored_crd(true, Some("red"));
    let (at, expected) = {
        let cached = serve_crd(&store, "256Mi", &crd);
        let at = now(&cached.admin);
        (at, answers(&cached.admin, at))
    };
    let server = serve_crd(&store, "0", &crd);
    assert_eq!(answers(&server.admin, at), expected);

    let file = rusqlite::Connection::open(&path).unwrap();
    let complete = || {
        file.query_row(
            "SELECT count(complete_from) FROM fields WHERE path = 'spec.color'",
            [],
            |row| row.get::<_, bool>(0),
        )
    };
    eventually("the field is indexed", || complete().unwrap());
    let defaulted = || {
        file.query_row("SELECT count(difference) > 0 FROM conformed", [], |row| {
            row.get::<_, bool>(0)
        })
    };
    eventually("what the default adds is kept", || defaulted().unwrap());
    assert_eq!(answers(&server.admin, at), expected);
    drop(server);

    // What was kept must not outlive the default.
    let server = serve_crd(&store, "0", &colored_crd(true, None));
    assert!(
        !answers(&server.admin, at)[12].is_empty(),
        "nothing is without a color"
    );
    file.execute(
        "UPDATE changes SET checksum = 0 WHERE instr(object, CAST('blue' AS BLOB))",
        [],
    )
    .unwrap();
    eventually("the index is used", || {
        server.admin.code(&format!("{EVERYWHERE}?{}", QUERIES[4])) == 200
    });
    assert_eq!(server.admin.code(EVERYWHERE), 500);
}
