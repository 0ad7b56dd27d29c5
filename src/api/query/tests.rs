use serde_json::json;

use super::{
    Ranking, SortKey,
    cell::{Number, Scalar, scalars},
    fuzz::answer,
    key::Key,
};

#[test]
fn filters_and_orders() {
    for (selector, names) in [
        ("spec.text=", "bd"),
        (r"spec.text=Çelik\, Ltd", "a"),
        ("spec.text!=celik", "abd"),
        ("spec.text~=çEL", "a"),
        ("spec.text~=ELIK", "ac"),
        ("spec.text~=.", ""),
        ("spec.size=10.0", "a"),
        ("spec.size>=9.5", "ab"),
        ("spec.size<=9", "c"),
        ("whole size=9", "b"),
        ("spec.size|=10|-2|", "acd"),
        ("spec.open=false", "b"),
        ("spec.open!=true", "bcd"),
        ("Spec=celik", "c"),
        ("spec~=size", "abc"),
        ("spec.due=2025-01-09T12:00:00Z", "a"),
        ("spec.due>=2025-01-04", "ac"),
        ("Due<=1d", "ac"),
        ("Due<=23h59m", "c"),
        ("spec.due>=1w", "b"),
        ("spec.tags[*]=y", "ab"),
        ("spec.tags[*]!=x", "bcd"),
        ("spec.tags[*]=", "cd"),
        ("spec.ports[80].name=web", "a"),
        ("spec.ports[web].port=80", "a"),
        ("spec.free.conditions[Ready].status=False", "a"),
        ("spec.free.n>=9007199254740993", "a"),
        ("spec.free.n>=5", "ab"),
        ("spec.free.n>=m", "c"),
        ("spec.free[at]<=2h", "b"),
        ("metadata.labels[example.com/a|b]=c", "c"),
        ("metadata.labels[*]|=a|d", "ad"),
        ("@where=self.spec.size > 0.0", "ab"),
        (
            "@where=self.spec.tags[1] > 'a',@where=has(self.metadata.labels)",
            "a",
        ),
        ("@sort=spec.size", "cbad"),
        ("@sort=-spec.size", "abcd"),
        ("@sort=Due", "cabd"),
        ("@sort=spec.due", "bacd"),
        ("@sort=-spec.text", "acbd"),
        ("@sort=spec.free.n", "bacd"),
        ("@sort=spec.open|-metadata.labels[example.com/a|b]", "badc"),
    ] {
        let expected = Vec::from_iter(names.chars().map(String::from));
        assert_eq!(answer(selector).unwrap(), json!(expected), "{selector}");
    }
}

#[test]
fn counts_and_columns() {
    for (selector, cells) in [
        ("@count=", json!([[4]])),
        ("@count=,spec.size>=99", json!([[0]])),
        (
            "@count=spec.open",
            json!([[null, 2], [false, 1], [true, 1]]),
        ),
        (
            "@count=spec.tags[*]",
            json!([["y", 2], [null, 2], ["x", 1]]),
        ),
        (
            "@count=spec.open,@sort=count|-spec.open,@skip=1,@top=1",
            json!([[false, 1]]),
        ),
        (
            "@columns=name|spec.tags[*]|spec.size,name=a",
            json!([["a", "x,y,x", 10]]),
        ),
        (
            "@columns=*,name=c",
            json!([["c", "celik", -2, "2025-02-01T00:00:00Z"]]),
        ),
    ] {
        assert_eq!(answer(selector).unwrap(), cells, "{selector}");
    }
}

#[test]
fn a_refusal_names_what_is_wrong() {
    let many_terms = "spec.size>=1,".repeat(33);
    for (selector, words) in [
        ("spec.sise=1", "spec.sise; did you mean spec.size?"),
        ("Dew<=1h", "did you mean Due?"),
        ("metadata.lables[a]=b", "did you mean metadata.labels?"),
        ("@where=self.spec.txt > ''", "did you mean spec.text?"),
        ("@sorted=Name", "did you mean @sort?"),
        ("spec.ports.name=web", "[*]"),
        ("spec.tags=x", "[*]"),
        ("spec..text=x", "not a path"),
        (
            "spec.size=many",
            "'spec.size=many'; the value must be a number",
        ),
        ("spec.size>=NaN", "a number"),
        ("spec.open=yes", "true or false"),
        ("Due=7d", "<= or >="),
        ("Due<=7", "an age"),
        ("spec.text~!=a", "not an operator"),
        ("@top=-1", "@top takes a whole number"),
        ("@top=1,@top=2", "twice"),
        ("@sort=", "from 1 to 8 keys"),
        ("@count=,@columns=*", "only one"),
        ("@count=Name,@sort=Due", "its keys or Count"),
        ("@count=spec.tags[*]|spec.ports[*].port", "only one key"),
        ("@where=self.spec.(", "does not compile"),
        ("@where=self.metadata.name", "must evaluate to bool"),
        (&many_terms, "32 terms"),
    ] {
        let refusal = answer(selector).unwrap_err();
        assert_eq!(refusal.code(), 400, "{selector}");
        assert!(refusal.to_string().contains(words), "{selector}: {refusal}");
    }
}

#[test]
fn any_selector_is_answered_or_refused_in_any_order_of_terms() {
    const PIECES: [&str; 36] = [
        "spec",
        ".text",
        ".size",
        ".due",
        ".free",
        ".tags",
        ".ports",
        "[*]",
        "[80]",
        "[",
        "]",
        ".",
        "Name",
        "Due",
        "metadata",
        "=",
        "!=",
        ">=",
        "<=",
        "~=",
        "|=",
        "|",
        "-",
        "*",
        "@sort=",
        "@count=",
        "@columns=",
        "@top=",
        "@where=",
        "self",
        "1",
        "7d",
        "é",
        r"\",
        "spec.size",
        "spec.text",
    ];
    let (mut random, mut answered) = (fastrand::Rng::with_seed(26), 0);
    for _ in 0..20_000 {
        let mut term =
            || String::from_iter((0..random.u8(2..5)).filter_map(|_| random.choice(PIECES)));
        let (first, second) = (term(), "@sort=-Name");
        match answer(&format!("{second},{first}")) {
            Ok(found) => {
                assert_eq!(
                    answer(&format!("{first},{second}")).unwrap(),
                    found,
                    "{first}"
                );
                answered += 1;
            }
            Err(refusal) => assert_eq!(refusal.code(), 400, "{first}"),
        }
    }
    assert!(answered > 100, "{answered}");
}

#[test]
fn passes_in_little_memory_find_the_order_of_a_stable_sort() {
    let mut random = fastrand::Rng::with_seed(26);
    for is_reversed in [false, true] {
        let texts = ["", "a", "a\0", "ab", "é", &"z".repeat(300)].map(String::from);
        let values = Vec::from_iter((0..400).map(|_| {
            (
                random.i64(-3..3) << random.u8(..62),
                random.choice(&texts).unwrap(),
            )
        }));
        let cells = Vec::from_iter(values.iter().map(|(number, text)| {
            [
                Scalar::Number(Number::Integer(*number)),
                Scalar::Text(text.as_bytes()),
            ]
            .map(|scalar| {
                let mut cell = Vec::new();
                scalar.pack(&mut cell);
                assert_eq!(Vec::from_iter(scalars(&cell)), [scalar]);
                cell
            })
        }));
        let order = [is_reversed, !is_reversed].map(|is_reversed| SortKey {
            key: Key::name(),
            is_reversed,
        });
        let (mut found, mut after) = (Vec::new(), Vec::new());
        while found.len() < values.len() {
            let mut ranking =
                Ranking::new(&order, &after, random.usize(1..60), random.usize(..9_000));
            for (n, row) in cells.iter().enumerate() {
                ranking.offer(|key| &row[key], || n);
            }
            let rows = ranking.into_rows();
            after = rows.last().unwrap().rank.to_vec();
            found.extend(rows.into_iter().map(|it| it.row));
        }
        let mut expected = Vec::from_iter(0..values.len());
        expected.sort_by(|a, b| {
            let (a, b) = if is_reversed {
                (values[*b], values[*a])
            } else {
                (values[*a], values[*b])
            };
            a.0.cmp(&b.0).then(b.1.cmp(a.1))
        });
        assert_eq!(found, expected);
    }
}
