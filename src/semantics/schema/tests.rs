//! The expected results are kube-apiserver 1.34's.

use serde_json::{Value, json};

use super::Node;
use crate::{
    base::error::Cause,
    semantics::{
        text::{Pattern, format::checker},
        version::KubernetesVersion,
    },
};

const BASELINE: KubernetesVersion = KubernetesVersion::BASELINE;

fn root(field: &Value) -> Value {
    json!({"type": "object", "properties": {"f": field}})
}

/// Each cause as `field reason`.
fn summary(causes: Vec<Cause>) -> String {
    let each = causes.iter().map(|cause| {
        format!(
            "{} {}",
            cause.field,
            cause.reason.trim_start_matches("FieldValue")
        )
    });
    each.collect::<Vec<_>>().join(", ")
}

fn check(schema: &Value, new: &Value, old: Option<&Value>) -> (String, Vec<String>) {
    let (node, mut warnings) = (Node::compile(&root(schema)).unwrap(), Vec::new());
    let causes = node.validate(
        &json!({"f": new}),
        old.map(|old| json!({"f": old})).as_ref(),
        BASELINE,
        Vec::new(),
        &mut warnings,
    );
    (summary(causes), warnings)
}

fn keyed_list(value: Value) -> Value {
    json!({
        "type": "array", "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["k"],
        "items": {"type": "object", "required": ["k"], "properties": {"k": {"type": "string"}, "v": value}},
    })
}

fn ruled(r#type: &str, rule: Value) -> Value {
    json!({"type": r#type, "x-kubernetes-validations": [rule]})
}

fn rows(table: &Value) -> &[Value] {
    table.as_array().unwrap()
}

#[test]
fn pruning_and_defaults() {
    let schema = json!({"type": "object", "properties": {
        "parts": {"type": "array", "items": {"type": "object", "properties": {"n": {"type": "number", "default": 1.0}}}},
        "dropped": {"type": "string"}, "kept": {"type": "string", "nullable": true},
        "free": {"x-kubernetes-preserve-unknown-fields": true, "properties": {"strict": {"type": "object"}}},
        "inner": {"type": "object", "x-kubernetes-embedded-resource": true, "x-kubernetes-preserve-unknown-fields": true},
    }});
    let mut object = json!({"kind": "K", "f": {
        "parts": [{"typo": 1}, {"n": null}], "dropped": null, "kept": null, "free": {"a": {"b": null}, "strict": {"c": 1}},
        "inner": {"kind": "Pod", "metadata": {"x": 1, "creationTimestamp": null}},
    }});
    let (node, mut unknown) = (Node::compile(&root(&schema)).unwrap(), Vec::new());
    node.prune(&mut object, &mut unknown).unwrap();
    node.apply_defaults(&mut object);
    let expected = json!({"kind": "K", "metadata": {}, "f": {
        "parts": [{"n": 1}, {"n": 1}], "kept": null, "free": {"a": {"b": null}, "strict": {}},
        "inner": {"kind": "Pod", "metadata": {}},
    }});
    assert_eq!(object, expected);
    assert_eq!(
        unknown,
        ["f.free.strict.c", "f.parts[0].typo", "f.inner.metadata.x"]
    );
    assert!(
        node.prune(&mut json!({"f": {"inner": {"kind": 1}}}), &mut unknown)
            .is_err()
    );
}

#[test]
fn values() {
    let integer = json!({"type": "integer"});
    let either = json!({"type": "object", "additionalProperties": integer, "oneOf": [{"required": ["a"]}, {"required": ["b"]}]});
    let embedded = json!({"type": "object", "x-kubernetes-embedded-resource": true, "x-kubernetes-preserve-unknown-fields": true});
    let table = json!([
        [integer, 1.5, "f TypeInvalid"],
        [{"type": "integer", "format": "int32"}, 3_000_000_000u32, ""],
        [{"type": "number", "minimum": 0.5}, 0, ""],
        [{"type": "number", "minimum": 0.5}, 0.3, "f Invalid"],
        [{"type": "number", "maximum": 1, "exclusiveMaximum": true}, 1, "f Invalid"],
        [{"type": "number", "multipleOf": 0.1}, 0.3, ""],
        [{"type": "integer", "multipleOf": 2}, 3, "f Invalid"],
        [{"x-kubernetes-int-or-string": true, "pattern": "%$"}, 1, ""],
        [{"x-kubernetes-int-or-string": true}, true, "f TypeInvalid"],
        [{"type": "string", "maxLength": 2}, "éé", ""],
        [{"type": "string", "maxLength": 2, "pattern": "^b"}, "abc", "f TooLong"],
        [{"type": "string", "format": "date"}, "x", "f TypeInvalid"],
        [{"type": "string", "nullable": true, "enum": ["a", null]}, null, "f NotSupported"],
        [{"type": "string", "not": {"enum": ["a"]}}, "a", "<nil> Invalid"],
        [{"type": "integer", "allOf": [{"minimum": 1}, {"maximum": 2}]}, 3, "f Invalid, <nil> Invalid"],
        [either, {"c": "x"}, "<nil> Invalid, f.a Required, f.c TypeInvalid"],
        [either, {"a": 1, "b": 1}, "<nil> Invalid"],
        [{"type": "array", "items": integer, "maxItems": 1}, [1, null], "f[1] TypeInvalid, f TooMany"],
        [{"type": "array", "items": integer, "x-kubernetes-list-type": "set"}, [1, 1, 1], "f[1] Duplicate"],
        [keyed_list(integer.clone()), [{"k": "a"}, {"k": "a", "v": 1}, {}], "f[2].k Required, f[1] Duplicate"],
        [embedded, {"kind": "a b", "metadata": {"name": "a/b"}}, "f.apiVersion Required, f.kind Invalid, f.metadata.name Invalid"],
        [ruled("integer", json!({"rule": "false"})), "x", "f TypeInvalid, <nil> Invalid"],
        [{"type": "object", "additionalProperties": ruled("integer", json!({"rule": "self > 1"}))}, {"k": 1}, "f[k] Invalid"],
    ]);
    for row in rows(&table) {
        assert_eq!(check(&row[0], &row[1], None).0, row[2], "{row}");
    }
}

#[test]
fn updates_may_keep_what_they_do_not_change() {
    let small = json!({"type": "integer", "maximum": 5});
    let growing = keyed_list(ruled("integer", json!({"rule": "self >= oldSelf"})));
    let first_zero = keyed_list(ruled(
        "integer",
        json!({"rule": "oldSelf.hasValue() || self == 0", "optionalOldSelf": true}),
    ));
    let (a, b) = (json!({"k": "a", "v": 9}), json!({"k": "b", "v": 1}));
    let table = json!([
        [small, 9, 9, ""],
        [small, 9, 8, "f Invalid"],
        [keyed_list(small.clone()), [a, b], [{"k": "c"}, a], ""],
        [{"type": "array", "items": small}, [9, 1], [9, 1], ""],
        [{"type": "array", "items": small}, [9, 1], [9, 2], "f[0] Invalid"],
        [{"type": "array", "items": small, "x-kubernetes-list-type": "set"}, [1, 1], [2, 2], ""],
        [growing, [a, b], [b, a], ""],
        [growing, [a, b], [{"k": "b", "v": 9}, {"k": "a", "v": 1}], "f[1].v Invalid"],
        [first_zero, [a], [a, b], "f[1].v Invalid"],
        [ruled("integer", json!({"rule": "self > oldSelf"})), 1, 1, "f Invalid"],
    ]);
    for row in rows(&table) {
        assert_eq!(check(&row[0], &row[2], Some(&row[1])).0, row[3], "{row}");
    }
    let kept = check(
        &ruled("integer", json!({"rule": "self < 5"})),
        &json!(9),
        Some(&json!(9)),
    );
    assert_eq!(
        kept,
        (
            String::new(),
            vec!["f: Invalid value: \"integer\": failed rule: self < 5".to_owned()]
        )
    );
}

/// The results for 1.36 are those of its source, and of the tests beside it.
#[test]
fn numeric_formats_are_enforced_from_1_36() {
    let causes = |minor, schema: &Value, new: &Value, old: Option<Value>| {
        let node = Node::compile(&root(schema)).unwrap();
        let (new, old) = (json!({"f": new}), old.map(|old| json!({"f": old})));
        node.validate(
            &new,
            old.as_ref(),
            KubernetesVersion(minor),
            Vec::new(),
            &mut Vec::new(),
        )
    };
    let typed = |r#type: &str, format: &str| json!({"type": r#type, "format": format});
    let (int32, float, over) = (
        typed("integer", "int32"),
        typed("number", "float"),
        json!(i64::from(i32::MAX) + 1),
    );
    let table = json!([
        [int32, i32::MAX, "", ""],
        [int32, i32::MIN, "", ""],
        [int32, over, "", "<nil> Invalid"],
        [int32, i64::from(i32::MIN) - 1, "", "<nil> Invalid"],
        [int32, "1", "f TypeInvalid", "f TypeInvalid"],
        [typed("integer", "int64"), i64::MAX, "", ""],
        [typed("integer", "int64"), 1e19, "f TypeInvalid", "f TypeInvalid, <nil> Invalid"],
        [{"type": "integer"}, 1.5, "f TypeInvalid", "f TypeInvalid, <nil> Invalid"],
        [float, f64::from(f32::MAX), "", ""],
        [float, 1e-60, "", ""],
        [float, -3.5e38, "", "<nil> Invalid"],
        [typed("number", "double"), 1e300, "", ""],
        [typed("number", "int32"), over, "", ""],
        [typed("integer", "uint32"), -1, "", ""],
        [{"x-kubernetes-int-or-string": true, "format": "int32"}, over, "", ""],
        [typed("boolean", "password"), "a", "", "f TypeInvalid"],
    ]);
    for row in rows(&table) {
        for (minor, expected) in [(35, &row[2]), (36, &row[3]), (37, &row[3])] {
            assert_eq!(
                summary(causes(minor, &row[0], &row[1], None)),
                *expected,
                "1.{minor}: {row}"
            );
        }
    }
    let refusal = causes(36, &int32, &over, Some(json!(1)))[0].to_string();
    assert_eq!(
        refusal,
        r#"<nil>: Invalid value: "": Checked value must be of type integer with format int32 in f"#
    );
    assert!(
        causes(36, &int32, &over, Some(over.clone())).is_empty(),
        "an unchanged value is kept"
    );
}

#[test]
fn a_status_write_checks_only_the_status() {
    let small = json!({"type": "object", "properties": {"n": {"type": "integer", "maximum": 5}}});
    let node =
        Node::compile(&json!({"type": "object", "properties": {"spec": small, "status": small}}))
            .unwrap();
    let causes = node.validate_status(
        &json!({"spec": {"n": 9}, "status": {"n": 9}}),
        &json!({}),
        BASELINE,
        Vec::new(),
        &mut Vec::new(),
    );
    assert_eq!(summary(causes), "status.n Invalid");
}

#[test]
fn rules_word_their_refusals() {
    let table = json!([
        [{"rule": "false", "message": "no"}, "f: Invalid value: \"object\": no"],
        [{"rule": "false", "messageExpression": "'got ' + string(self.k)"}, "f: Invalid value: \"object\": got 1"],
        [{"rule": "false", "messageExpression": "self.x", "message": "no", "reason": "FieldValueForbidden"}, "f: Forbidden: no"],
        [{"rule": "false", "fieldPath": "['a.b']", "reason": "FieldValueRequired"}, "f.[a.b]: Required value: failed rule: false"],
        [{"rule": "self.x > 0"}, "f: Invalid value: \"object\": no such key: x evaluating rule: self.x > 0"],
    ]);
    for row in rows(&table) {
        let schema = json!({"type": "object", "additionalProperties": {"type": "integer"}, "x-kubernetes-validations": [row[0]]});
        let causes = Node::compile(&root(&schema)).unwrap().validate(
            &json!({"f": {"k": 1}}),
            None,
            BASELINE,
            Vec::new(),
            &mut Vec::new(),
        );
        assert_eq!(causes[0].to_string(), row[1]);
    }
}

#[test]
fn a_huge_bad_object_gets_a_small_refusal() {
    let schema = json!({"type": "object", "additionalProperties": {"type": "array", "items": {"type": "string"}}});
    let (summary, _) = check(
        &schema,
        &json!({"k".repeat(100_000): vec![1; 20_000]}),
        None,
    );
    assert!(
        (1000..500_000).contains(&summary.len()),
        "{}",
        summary.len()
    );
}

#[test]
fn bad_schemas_are_refused() {
    let table = json!([
        [{}, "type Required"],
        [{"type": "array"}, "items Required"],
        [{"type": "string", "$ref": "#/a"}, "$ref Forbidden"],
        [{"type": "string", "pattern": "("}, "pattern Invalid"],
        [{"type": "string", "default": 1}, "default TypeInvalid"],
        [{"type": "object", "default": {"a": 1}}, "default Invalid"],
        [{"type": "string", "oneOf": [{"default": "a"}]}, "oneOf[0].default Forbidden"],
        [keyed_list(json!({"type": "text"})), "items.properties[v].type NotSupported"],
        [
            {"type": "array", "items": {"type": "object"}, "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["k"]},
            "x-kubernetes-list-map-keys Invalid"
        ],
        [ruled("string", json!({"rule": "self =="})), "x-kubernetes-validations[0].rule Invalid"],
        [ruled("string", json!({"rule": "true", "fieldPath": ".a"})), "x-kubernetes-validations[0].fieldPath Invalid"],
        [{"type": "array", "items": ruled("string", json!({"rule": "self == oldSelf"}))}, "items Forbidden"],
    ]);
    for row in rows(&table) {
        assert_eq!(
            summary(Node::compile(&root(&row[0])).unwrap_err())
                .trim_start_matches("properties[f]."),
            row[1]
        );
    }
}

#[test]
fn a_bad_default_in_a_map_fails_only_the_objects_that_get_it() {
    let value = json!({"type": "object", "properties": {"n": {"type": "integer", "default": "x"}}});
    let node = Node::compile(&root(
        &json!({"type": "object", "additionalProperties": value}),
    ))
    .unwrap();
    let mut object = json!({"f": {"a": {}, "b": {"n": 1}}});
    node.apply_defaults(&mut object);
    assert_eq!(
        summary(node.validate(&object, None, BASELINE, Vec::new(), &mut Vec::new())),
        "f.a.n TypeInvalid"
    );
}

#[test]
fn formats() {
    let table: [(&str, &[&str], &[&str]); 16] = [
        (
            "uri",
            &["http://[::1]:80/a b?c", "/a", "a:b"],
            &["a", "", "http://a:x", "http://a/%zz", "http://a#b"],
        ),
        (
            "email",
            &["a@b", "J. D <a@b>", "\"a b\"@c"],
            &["a", "a..b@c", "a@b, c@d"],
        ),
        (
            "hostname",
            &["a", "a-b", "a-b.com", "é.com"],
            &["ab-c", "a.b", "1.2.3.4", "a.com."],
        ),
        (
            "ipv4",
            &["01.2.3.004", "::ffff:1.2.3.4"],
            &["256.1.1.1", "::1"],
        ),
        ("ipv6", &["::1"], &["1.2.3.4", "fe80::1%eth0"]),
        (
            "cidr",
            &["01.2.3.4/08", "::/128"],
            &["1.2.3.4/33", "1.2.3.4"],
        ),
        (
            "mac",
            &["00-11-22-33-44-55", "0011.2233.4455"],
            &["001122334455"],
        ),
        (
            "uuid4",
            &["12345678123442348234123456789ABC"],
            &["12345678-1234-4234-1234-123456789abc"],
        ),
        ("isbn", &["080442957X", "978-0321751041"], &["0321751044"]),
        (
            "creditcard",
            &["4111 1111 1111 1111"],
            &["4111111111111112"],
        ),
        ("ssn", &["111-11-1111"], &["111111111"]),
        (
            "rgbcolor",
            &["rgb(1, 2,255)"],
            &["rgb(01,2,3)", "rgb(256,0,0)"],
        ),
        ("byte", &["YQ=="], &["", "YQ", "-_-_"]),
        ("date", &["2020-02-29"], &["2021-02-29", "20200101"]),
        (
            "date-time",
            &["2020-01-01t00:00:00.1z"],
            &["2020-01-01T00:00:00", "2020-01-01T00:00:60Z"],
        ),
        ("duration", &["-1.5s", "3 days", "P1D"], &["1", "1y"]),
    ];
    let mut random = fastrand::Rng::with_seed(1);
    for (name, good, bad) in table {
        let check = checker(name).unwrap();
        good.iter()
            .for_each(|text| assert!(check(text), "{name} {text}"));
        bad.iter()
            .for_each(|text| assert!(!check(text), "{name} {text}"));
        // Text that is cut and spliced anywhere may be valid or not, but must get an answer.
        for _ in 0..100 {
            let at = good[0].floor_char_boundary(random.usize(..=good[0].len()));
            check(&format!(
                "{}{}{}",
                &good[0][..at],
                random.choice(['é', '%', ':', '.', '-', '0', ' ']).unwrap(),
                &good[0][at..]
            ));
        }
    }
}

#[test]
fn patterns_mean_what_they_do_in_go() {
    for (source, good, bad) in [
        (r"^\d\w\s$", "1a ", "٣a "),
        (r"\ba", "éa", "ba"),
        (r"^\Qa.b\E$", "a.b", "axb"),
        ("^a{,2}{b}$", "a{,2}{b}", "aa"),
        (r"^[\w-.[]+$", "a-.[", ","),
        ("^[]a&&b~~]+$", "]&~", "c"),
        (r"^\<\141\x2e\x{62}$", "<a.b", "a.b"),
        (r"(?i)^(?P<a>[[:alpha:]])\p{^Greek}[^\p{Cs}]$", "Abc", "aβc"),
    ] {
        let regex = Pattern::new(source, Pattern::LARGE).unwrap().regex;
        assert!(regex.is_match(good) && !regex.is_match(bad), "{source}");
    }
    for source in [
        "(?=a)", r"(a)\1", "a**", "a{1001}", r"\u0041", r"a\Z", r"[a-\d]", "[a", "(?x)a",
    ] {
        assert!(Pattern::new(source, Pattern::LARGE).is_err(), "{source}");
    }
}

#[test]
fn any_text_can_be_quoted_in_a_pattern() {
    let mut random = fastrand::Rng::with_seed(2);
    let alphabet: Vec<char> = r"\[]{}()^-?*:,1pxé".chars().collect();
    for _ in 0..500 {
        let text: String = (0..5).map(|_| random.choice(&alphabet).unwrap()).collect();
        assert!(
            Pattern::new(&format!(r"^\Q{text}\E$"), Pattern::LARGE)
                .unwrap()
                .regex
                .is_match(&text),
            "{text}"
        );
        assert!(
            Pattern::new(&text, Pattern::LARGE)
                .map_or_else(|why| why.contains(&text), |pattern| pattern.source == text)
        );
    }
}
