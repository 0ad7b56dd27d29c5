use fastrand::Rng;
use serde_json::{Value, json};

use super::*;
use crate::base::object::Encoded;

fn object() -> Value {
    json!({
        "labels": {"app.kubernetes.io/part-of": "shop"},
        "metadata": {"name": "a\"}", "n": 4},
        "none": null,
        "list": [
            {"type": "A", "n": 1, "on": true, "tags": []},
            {"type": "B)", "n": 2, "on": false, "tags": ["x", "z"], "rare": 0.5},
            {"type": "C", "n": 3},
        ],
    })
}

#[test]
fn paths_find_what_they_do_in_kubernetes() {
    let object = object();
    for (path, expected) in [
        (r".labels.app\.kubernetes\.io/part-of", Some(json!("shop"))),
        (
            r".labels['app\.kubernetes\.io/part-of']",
            Some(json!("shop")),
        ),
        (".labels['app.kubernetes.io/part-of']", None),
        (".labels.*", Some(json!("shop"))),
        (".none", Some(Value::Null)),
        (".none.a", None),
        (".list[-1].n", Some(json!(3))),
        (".list[3].n", None),
        (".list[1:].n", Some(json!(2))),
        (".list[1:9].n", None),
        (".list[::2].rare", None),
        (".list[2,0].n", Some(json!(3))),
        (".list[*].rare", Some(json!(0.5))),
        (".list[*].tags[*]", None),
        ("..rare", Some(json!(0.5))),
        (r#".list[?(@.type=="B)")].n"#, Some(json!(2))),
        (".list[?(@.type != 'A')].n", Some(json!(2))),
        (".list[?(@.n>=3)].type", Some(json!("C"))),
        (".list[?(@.on==false)].n", Some(json!(2))),
        (".list[?(@.rare<0.75)].n", Some(json!(2))),
        (".list[?(@.rare)].n", Some(json!(2))),
        (".list[?(@.n=='1')].n", None),
        (".list[?(@.type==A)].n", None),
        (".list[?(@.type='A')].n", None),
    ] {
        assert_eq!(
            path.parse::<JsonPath>().unwrap().first(&object),
            expected.as_ref(),
            "{path}"
        );
    }
    for bad in [
        ".a[",
        ".a[b]",
        r#".a["b"]"#,
        ".a[?(@.b",
        ".a[?(@.b)",
        ".a[?(@.b=='c)]",
        "....a",
        ".a[1:2:3:4]",
        ".a,.b",
    ] {
        assert!(bad.parse::<JsonPath>().is_err(), "{bad}");
    }
}

#[test]
fn a_projection_changes_nothing_that_any_path_finds() {
    const PIECES: &str = r#".list .list .labels .metadata .none .n .tags .* .. [0] [-2] [*] [1:] [0,1] [?(@.n>1)] [?( ) ] [ ' " \ é = @ 1"#;
    let (pieces, object, mut random) = (
        PIECES.split(' ').collect::<Vec<_>>(),
        object(),
        Rng::with_seed(1),
    );
    let texts =
        [format!("{object}"), format!("{object:#}")].map(|text| Encoded::from_json(&text).unwrap());
    let mut found = 0;
    for _ in 0..10_000 {
        let text = &texts[random.usize(..texts.len())];
        let mut path = || {
            (0..random.usize(1..5))
                .map(|_| pieces[random.usize(..pieces.len())])
                .collect::<String>()
        };
        let paths: Vec<JsonPath> = [path(), path()]
            .iter()
            .filter_map(|path| path.parse().ok())
            .collect();
        let projected = Projection::new(&paths).read(text);
        for path in &paths {
            assert_eq!(path.first(&projected), path.first(&object), "{path:?}");
            found += usize::from(path.first(&object).is_some());
        }
    }
    assert!(found > 1_000);
}
