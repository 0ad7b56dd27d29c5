use std::fs;

use fastrand::Rng;
use serde_json::{Value, json};

use super::*;

fn parse_yaml(bytes: &[u8]) -> Result<Parsed, String> {
    yaml::parse(bytes, crate::base::object_size::DEFAULT)
}

fn from_json(text: impl AsRef<[u8]>) -> Value {
    json::parse(text.as_ref()).unwrap().value
}

fn from_yaml(text: impl AsRef<[u8]>) -> Value {
    parse_yaml(text.as_ref()).unwrap().value
}

/// Made of pieces that mean something to YAML.
fn random_text(random: &mut Rng) -> String {
    const PIECES: &str = "a|yes|N|null|~|0|1|7|e|x|o|_|.|-|+|:| |  |\n|\r|\t|#|'|\"|\\|<<|&|*|!|%|@|[|]|{|}|,|?|>|é|😀|\
                          \u{85}|\u{2028}|\u{feff}|\0|---|...|2001-01-01|inf|/|=";
    let pieces: Vec<_> = PIECES.split('|').chain(["|"]).collect();
    (0..random.usize(..6))
        .map(|_| pieces[random.usize(..pieces.len())])
        .collect()
}

fn random_value(random: &mut Rng, depth: usize) -> Value {
    match random.u8(..if depth == 0 { 6 } else { 10 }) {
        0 => random
            .choice([Value::Null, true.into(), false.into()])
            .unwrap(),
        1 => (random.i64(..) >> random.u8(..64)).into(),
        2 => number((random.f64() - 0.5) * 10f64.powi(random.i32(-30..30))),
        3..6 => random_text(random).into(),
        6 | 7 => (0..random.usize(..4))
            .map(|_| random_value(random, depth - 1))
            .collect(),
        _ => (0..random.usize(..4))
            .map(|_| (random_text(random), random_value(random, depth - 1)))
            .collect(),
    }
}

#[test]
fn any_value_survives_both_formats() {
    let mut random = Rng::with_seed(1);
    for _ in 0..5_000 {
        let value = random_value(&mut random, 3);
        assert_eq!(from_json(value.to_string()), value);
        assert_eq!(
            from_yaml(yaml::from_json(format!("{value:#}").as_bytes())),
            value
        );
        let text = yaml::to_string(&value);
        assert_eq!(
            parse_yaml(text.as_bytes()).map(|parsed| parsed.value),
            Ok(value),
            "{text}"
        );
    }
    let long_key = json!({"a": {"k".repeat(2_000): {"b": [1]}, "l".repeat(2_000): "x\ny"}});
    assert_eq!(from_yaml(yaml::to_string(&long_key)), long_key);
}

#[test]
fn damaged_input_is_refused_or_gives_a_value_that_survives() {
    let mut random = Rng::with_seed(2);
    for _ in 0..5_000 {
        let value = random_value(&mut random, 2);
        let mut bytes = if random.bool() {
            value.to_string()
        } else {
            yaml::to_string(&value)
        }
        .into_bytes();
        let at = random.usize(..bytes.len());
        bytes.splice(at..at + 1, random_text(&mut random).into_bytes());
        for parsed in [json::parse(&bytes), parse_yaml(&bytes)]
            .into_iter()
            .flatten()
        {
            assert_eq!(from_json(parsed.value.to_string()), parsed.value);
        }
    }
}

#[test]
fn json_numbers_and_strings_are_read_as_go_reads_them() {
    let numbers = "[1.0, -0, 1e3, 0.5, 9223372036854775807, 9223372036854775808, 1.2345678901234567e18, 1e30]";
    let expected = json!([
        1,
        0,
        1000,
        0.5,
        i64::MAX,
        9.223372036854776e18,
        1_234_567_890_123_456_800_i64,
        1e30
    ]);
    assert_eq!(from_json(numbers), expected);
    assert_eq!(
        from_json(b"\"a\xF0\x9F\x98b\""),
        "a\u{FFFD}\u{FFFD}\u{FFFD}b"
    );
    assert_eq!(
        from_json(r#""\ud800 \udc00 \ud83d\ude00 \\ud800 \ud800\u0041""#),
        "\u{FFFD} \u{FFFD} 😀 \\ud800 \u{FFFD}A"
    );
    for bad in ["", "{", "{} {}", "[1,]", "1e999", "\"\\ud80", "\"\\é\""] {
        assert!(json::parse(bad.as_bytes()).is_err(), "{bad}");
    }
}

#[test]
fn duplicates_are_named_and_the_last_wins() {
    let parsed = json::parse(br#"{"a":1,"a":2,"a":{"b":[0,{"c":1,"c":2}]}}"#).unwrap();
    assert_eq!(parsed.value, json!({"a": {"b": [0, {"c": 2}]}}));
    assert_eq!(
        parsed.duplicates,
        [r#"duplicate field "a""#, r#"duplicate field "a.b[1].c""#]
    );

    for text in ["a: 1\na: 2\n", "{\"a\": 1,\n\"a\": 2}"] {
        let parsed = parse_yaml(text.as_bytes()).unwrap();
        assert_eq!(parsed.value, json!({"a": 2}));
        assert_eq!(parsed.duplicates, [r#"line 2: key "a" already set in map"#]);
    }

    let pairs: Vec<_> = (0..1_000).map(|n| format!(r#""{n}":1,"{n}":2"#)).collect();
    let many = json::parse(format!("{{{}}}", pairs.join(",")).as_bytes()).unwrap();
    assert_eq!(many.duplicates.len(), MAX_DUPLICATES);
}

#[test]
fn yaml_scalars_mean_what_they_do_in_kubernetes() {
    for (text, expected) in [
        (
            "[y, No, ON, off, tRUE, ~, Null, '', 'yes']",
            json!([true, false, true, false, "tRUE", null, null, "", "yes"]),
        ),
        (
            "[0644, 0o17, 0x1F, 0b11, -0x10, 1_000, +5, 08, 1e3, .5, 1.]",
            json!([420, 15, 31, 3, -16, 1000, 5, 8, 1000, 0.5, 1]),
        ),
        (
            "[1:30, 1.2.3, 1e999, -inf, 0x, _1, 2001-12-14]",
            json!(["1:30", "1.2.3", "1e999", "-inf", "0x", "_1", "2001-12-14"]),
        ),
        (
            "[!!str 1, !!int '2', !!float 3, !!binary aGk=, !own 4]",
            json!(["1", 2, 3, "hi", "4"]),
        ),
        (
            "{1: a, yes: b, 0x10: c, 1.50: d, 1e7: e}",
            json!({"1": "a", "true": "b", "16": "c", "1.5": "d", "1e+07": "e"}),
        ),
        ("a: |\r\n  x\r\n  y", json!({"a": "x\ny"})),
        ("a: 1\n---\n[", json!({"a": 1})),
        ("# nothing", Value::Null),
        (
            "é: [cat, -]#c\nb: {c: -, d: '[-]'}\ne: \"f\"#g",
            json!({"é": ["cat", "-"], "b": {"c": "-", "d": "[-]"}, "e": "f"}),
        ),
    ] {
        assert_eq!(from_yaml(text), expected, "{text}");
    }
    for bad in [
        ".inf",
        "~: 1",
        "[1]: 2",
        "!!int x",
        "!!binary '*'",
        "*a",
        "&a [*a]",
        "<<: 1",
        "a: b: c",
    ] {
        assert!(
            parse_yaml(bad.as_bytes())
                .unwrap_err()
                .starts_with("yaml: line 1: "),
            "{bad}"
        );
    }
}

#[test]
fn a_merge_applies_where_it_stands() {
    let text = "a: &a {p: 1, q: 1}\nb: &b {q: 2, r: 2}\nc: {p: 0, <<: [*a, *b], r: 3, '<<': 4}";
    assert_eq!(
        from_yaml(text)["c"],
        json!({"p": 1, "q": 1, "r": 3, "<<": 4})
    );
}

#[test]
fn nesting_is_bounded() {
    let nested = |depth: usize| "[".repeat(depth) + &"]".repeat(depth);
    for parse in [json::parse, parse_yaml] {
        assert!(parse(nested(MAX_DEPTH).as_bytes()).is_ok());
        assert!(
            parse(nested(MAX_DEPTH + 1).as_bytes())
                .unwrap_err()
                .contains("max depth")
        );
        assert!(parse(nested(100_000).as_bytes()).is_err());
    }
    let through_alias = format!("- &a {}\n- [[*a]]", nested(MAX_DEPTH - 1));
    assert!(
        parse_yaml(through_alias.as_bytes())
            .unwrap_err()
            .contains("max depth")
    );
}

#[test]
fn aliases_are_bounded_but_size_alone_is_not() {
    let levels: String = (1..40)
        .map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1))
        .collect();
    let wide = format!("a: &a {}\nb: [{}]", "x".repeat(100_000), "*a,".repeat(100));
    for bomb in [format!("a0: &a0 [x]\n{levels}"), wide] {
        assert!(
            parse_yaml(bomb.as_bytes())
                .unwrap_err()
                .contains("excessive aliasing")
        );
    }
    let honest = format!("- &a {{b: c}}\n{}", "- *a\n".repeat(20_000));
    assert_eq!(from_yaml(honest).as_array().unwrap().len(), 20_001);
}

#[test]
fn yaml_is_written_as_kubectl_prints_it() {
    let value = json!({"a": [{"b": 1, "c": ["yes", "1e3", "0o7", "12:30", "x y"]}, []], "d": {"e": "1\n2\n", "f": {}}});
    let expected = "a:\n- b: 1\n  c:\n  - \"yes\"\n  - \"1e3\"\n  - \"0o7\"\n  - \"12:30\"\n  - x y\n- []\n\
                    d:\n  e: |\n    1\n    2\n  f: {}\n";
    assert_eq!(yaml::to_string(&value), expected);
}

#[test]
fn files_are_read_however_they_were_saved() {
    let folder = tempfile::tempdir().unwrap();
    let utf16: Vec<_> = "\u{feff}id: 3\r\n"
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    for (name, bytes) in [
        (
            "a.yaml",
            "\u{feff}# first\r\n---\r\n---\r\nid: 1\r\n...\r\n---\r\n\u{feff}id: 2\r\n---\r\n"
                .as_bytes(),
        ),
        ("b.YML", &utf16),
        (
            "c.json",
            b"{\"id\": 4}\n\n{\"kind\": \"List\", \"items\": [{\"id\": 5}]} [{\"id\": 6}]",
        ),
        (
            "d.yaml",
            b"{kind: NoteList, apiVersion: a/v1, items: [{id: 7}]}\n---\n{kind: List, items: null}",
        ),
        (
            "e.yaml",
            b"{id: 8, kind: AllowList, metadata: {name: a}, items: [1]}",
        ),
        (".hidden.yaml", b"["),
        ("README.md", b"["),
    ] {
        fs::write(folder.path().join(name), bytes).unwrap();
    }
    let found = documents(folder.path()).unwrap();
    assert_eq!(
        found
            .iter()
            .map(|(_, value)| &value["id"])
            .collect::<Vec<_>>(),
        [1, 2, 3, 4, 5, 6, 7, 8]
    );
    assert!(
        found[4].0.ends_with("c.json, line 3, item 1"),
        "{}",
        found[4].0
    );
    assert_eq!(
        found[6].1,
        json!({"id": 7, "kind": "Note", "apiVersion": "a/v1"})
    );
}

#[test]
fn a_broken_file_is_named_with_its_line() {
    let folder = tempfile::tempdir().unwrap();
    for (name, bytes) in [
        ("a.yaml", &b"a: 1\n---\nb: c: d\n"[..]),
        ("b.json", b"{}\n{\n\"a\" 1}"),
        ("c.yaml", b"a: 1\n\nb: \xE9\n"),
    ] {
        fs::write(folder.path().join(name), bytes).unwrap();
        let message = documents(&folder.path().join(name))
            .unwrap_err()
            .to_string();
        assert!(
            message.contains(name) && message.contains("line 3"),
            "{message}"
        );
    }
    let absent = documents(&folder.path().join("absent"))
        .unwrap_err()
        .to_string();
    assert!(
        absent.starts_with("cannot read") && absent.contains("; correct the path"),
        "{absent}"
    );
}
