//! The expected values are kube-apiserver 1.34's.

use serde_json::{Value, json};

use super::{Env, Error, Program, Result};
use crate::semantics::schema::Node;

fn evaluate<T>(
    source: &str,
    read: impl for<'a> Fn(&mut Env<'a>, &'a Program) -> Result<T>,
) -> Result<T> {
    let string = |format: &str| json!({"type": "string", "format": format});
    let keyed = json!({
        "type": "array", "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["k"],
        "items": {"type": "object", "required": ["k"], "properties": {"k": string(""), "v": {"type": "integer"}}},
    });
    let schema = json!({"type": "object", "properties": {
        "n": {"type": "number"}, "t": string("date-time"), "day": string("date"), "d": string("duration"),
        "b": string("byte"), "nothing": {"type": "string", "nullable": true}, "ab": keyed, "ba": keyed,
        "set": {"type": "array", "items": string(""), "x-kubernetes-list-type": "set"},
        "m": {"type": "object", "additionalProperties": {"type": "integer"}},
    }});
    let object = json!({
        "n": 2, "i": 3, "s": "héllo", "t": "2020-01-02T03:00:00.5+01:00", "day": "2020-01-01", "d": "2 days", "b": "YQ==",
        "nothing": null, "set": ["a", "b"], "l": [3, 1, 2], "m": {"a-b": 1, "c": 2}, "x-y.z": 1, "namespace": "n",
        "ab": [{"k": "a", "v": 1}, {"k": "b", "v": 2}], "ba": [{"k": "b", "v": 2}, {"k": "a", "v": 1}],
    });
    let node = Node::compile(&schema).unwrap();
    let program = Program::compile(source, &["self"]).map_err(|why| Error::Other(why.into()))?;
    let mut env = Env::new(Env::BUDGET);
    env.bind("self", &object, Some(&node));
    read(&mut env, &program)
}

fn test(source: &str) -> Result<bool> {
    evaluate(source, |env, program| env.bool(program))
}

fn assert_all_hold(sources: &str) {
    for source in sources.trim().lines() {
        assert_eq!(test(source), Ok(true), "{source}");
    }
}

#[test]
fn syntax_and_operators() {
    assert_all_hold(
        r#"
        1 + 2 * 3 == 7 && 10 - 2 - 3 == 5 && -self.i % 2 == -1 && --1 == 1 && !!true && (false ? 1 : true ? 2 : 3) == 2
        -9223372036854775808 < 0 && 0x1F == 31 && 1e3 == 1000.0 && .5 == 0.5 && self.i > 2.5 && 1u < self.i
        r'\d' == '\\d' && '''a'b''' == "a'b" && '\u00e9\x41\101' == 'éAA' && size(b'\xff') == 1 // comment
        (self.missing == 1 || true) && !(self.missing == 1 && false) && !self.l.all(x, 1 / (x - 3) > 0)
        int('-5') == -5 && int(2.9) == 2 && double('1e2') == 100.0 && bool('true') && uint(2.0) == 2u
        2 in self.l && 'c' in self.m && {1: 'a'}[1u] == 'a' && type(self.m) == map && type(self.i) == int
        "#,
    );
}

/// The values are those of Kubernetes 1.37's source.
#[test]
fn includes_looks_in_a_list_and_compares_anything_else() {
    assert_all_hold(
        "
        self.l.includes(2) && self.l.includes(2.0) && !self.l.includes(4) && !self.l.includes('2') && ![].includes(1)
        self.ab.includes(self.ba[0]) && [[1]].includes([1]) && ![1].includes([1])
        'model-a'.includes('model-a') && !'model-a'.includes('model') && self.i.includes(3) && !self.m.includes('c')
        ",
    );
}

#[test]
fn the_schema_types_values() {
    assert_all_hold(
        "
        type(self.n) == double && self.n / 4.0 == 0.5 && self.b == b'a' && self.d == duration('48h')
        self.t - self.day == duration('26h0m0.5s') && type(self.t) == google.protobuf.Timestamp
        self.t.getHours() == 2 && self.t.getHours('+02:00') == 4 && self.t.getDayOfWeek() == 4 && int(self.t) == 1577930400
        timestamp('9999-12-31T23:59:59Z') > self.t && string(timestamp(253402300799)) == '9999-12-31T23:59:59Z'
        timestamp('9999-12-31T12:00:00.5-02:00').getHours('+01:00') == 15 && int(timestamp('1969-12-31T23:59:59.5Z')) == -1
        string(timestamp('2020-01-01T01:00:00.123456789123+01:00')) == '2020-01-01T00:00:00.123456789Z'
        self.x__dash__y__dot__z == 1 && self.__namespace__ == self.namespace && self.m['a-b'] == 1 && !has(self.m.a__dash__b)
        !has(self.nothing) && !self.?nothing.hasValue()
        self.set == ['b', 'a'] && ['b', 'a'] != self.set && self.set + ['a', 'c'] == ['c', 'b', 'a'] && self.l != [1, 2, 3]
        self.ab == self.ba && (self.ab + self.ba).size() == 2 && self.ab[0] in self.ba
        ",
    );
}

#[test]
fn macros_and_optionals() {
    assert_all_hold(
        "
        self.ab.all(x, self.ab.exists_one(y, x.k == y.k)) && self.l.exists(i, v, i == 0 && v == 3) && self.m.all(k, v, v > 0)
        self.l.map(x, x > 1, x * 2) == [6, 4] && self.l.filter(x, x < 3) == [1, 2] && self.m.filter(k, k == 'c') == ['c']
        self.m.transformMap(k, v, v + 1) == {'a-b': 2, 'c': 3} && self.l.transformList(i, v, i > 0, v * i) == [1, 4]
        self.m.transformMapEntry(k, v, {v: k})[2] == 'c' && self.ab.sortBy(x, -x.v)[0].k == 'b'
        self.?missing.a.orValue(9) == 9 && self.m[?'z'].or(self.m[?'c']).value() == 2 && self.l[?7] == optional.none()
        self.?s.optMap(x, x.size()).value() == 5 && !self.?s.optFlatMap(x, self.?missing).hasValue()
        [?self.?missing, ?self.?s].size() == 1 && {?'a': self.?missing} == {} && !optional.ofNonZeroValue('').hasValue()
        self.l.first().value() == 3 && self.l.last().value() == 2 && [optional.of(1), optional.none()].unwrapOpt() == [1]
        ",
    );
}

#[test]
fn libraries() {
    assert_all_hold(
        r#"
        self.s.size() == 5 && self.s.charAt(1) == 'é' && self.s.substring(1, 3) == 'él' && self.s.charAt(5) == ''
        self.s.indexOf('l', 3) == 3 && self.s.lastIndexOf('l') == 3 && self.s.lastIndexOf('l', 2) == 2 && self.s.indexOf('l', 9) == -1
        'a,b,c'.split(',', 2) == ['a', 'b,c'] && 'abc'.split('', 2) == ['a', 'bc'] && self.set.join('-') == 'a-b'
        'aaa'.replace('a', 'b', 2) == 'bba' && ' a\n'.trim() == 'a' && 'éa'.upperAscii() == 'éA' && strings.quote('"') == '"\\""'
        '%s %d %f %X %b %%'.format([self.m, 1000, 1234.5, 'é', true]) == '{"a-b":1, "c":2} 1000 1,234.500000 C3A9 1 %'
        self.s.matches('^h.llo$') && !self.s.matches('^\\w+$') && self.s.matches(self.s) && 'a1b22'.findAll('[0-9]+') == ['1', '22']
        self.l.sum() == 6 && self.l.min() == 1 && self.l.max() == 3 && !self.l.isSorted() && self.l.indexOf(1) == 1
        self.l.sort() == [1, 2, 3] && self.l.slice(1, 2) == [1] && [[1], [1, 2]].flatten().distinct().reverse() == [2, 1]
        sets.contains(self.l, [1]) && sets.equivalent([1, 1], [1]) && !sets.intersects(self.l, [9])
        url('https://u@[::1]:80/').getHostname() == '::1' && url('/a b').getEscapedPath() == '/a%20b' && !isURL('a.com')
        url('https://a/?x=1&x=2&y#f').getQuery() == {'x': ['1', '2'], 'y': ['']} && url('HTTP://a').getScheme() == 'http'
        !isIP('01.2.3.4') && !isIP('::ffff:1.2.3.4') && !ip.isCanonical('2001:DB8::1') && ip('10.0.0.1').isGlobalUnicast()
        cidr('10.0.0.0/8').containsCIDR('10.1.0.0/16') && !cidr('10.0.0.0/8').containsIP('::1') && string(cidr('10.1.1.1/8').masked()) == '10.0.0.0/8'
        quantity('1Gi').isGreaterThan(quantity('1G')) && quantity('1000m') == quantity('1') && quantity('0.1n') == quantity('1n')
        quantity('1.5k').asInteger() == 1500 && !quantity('1000m').isInteger() && !quantity('1.5Gi').isInteger() && !isQuantity('1K')
        quantity('1').add(2).sub(quantity('500m')).asApproximateFloat() == 2.5
        semver('1.0.0-a').isLessThan(semver('1.0.0')) && !isSemver('v1.0.0') && semver('v01.2', true).minor() == 2
        !format.dns1123LabelPrefix().validate('a-').hasValue() && format.named('dns1035Label').value().validate('1').hasValue()
        "#,
    );
}

#[test]
fn errors_say_why() {
    for (source, why) in [
        ("self.missing == 1", "no such key: missing"),
        ("self.l[3] == 1", "index out of bounds: 3"),
        ("self.s > 1", "no such overload"),
        ("self.i + 9223372036854775807 > 0", "integer overflow"),
        ("self.l.exists(x, 1 / (x - 3) > 0)", "division by zero"),
        ("self.?missing.value() == 1", "optional.none() dereference"),
        ("self.s.substring(9) == ''", "index out of range: 9"),
        ("self.i", "must evaluate to bool, but got int"),
        (
            "true &&\n other",
            "ERROR: <input>:2:7: undeclared reference to 'other'",
        ),
        (
            "self.s.nope()",
            "ERROR: <input>:1:14: undeclared reference to 'nope'",
        ),
        (
            "self ==",
            "ERROR: <input>:1:8: Syntax error: unexpected end of expression",
        ),
        (
            "has(self)",
            "ERROR: <input>:1:10: invalid argument to has() macro",
        ),
    ] {
        assert_eq!(test(source).unwrap_err().to_string(), why, "{source}");
    }
}

#[test]
fn cost_is_bounded() {
    let doubling =
        |seed: &str, step: &str| format!("[{seed}]{}", format!(".map(x, {step})").repeat(60));
    for source in [
        "lists.range(9999999999).size() > 0".to_owned(),
        "lists.range(999).all(a, lists.range(999).all(b, true)) || true".to_owned(),
        format!("{}.size() > 0", doubling("'a'", "x + x")),
        format!("{}.size() > 0", doubling("[1]", "x + x")),
        format!("{}.size() > 0", doubling("'aa'", "x.replace('a', x)")),
        format!("{}.flatten(99).size() > 0", doubling("1", "[x, x]")),
        format!("'%s'.format({}) == ''", doubling("1", "[x, x]")),
        format!("{}.all(x, x == x)", doubling("1", "[x, x]")),
    ] {
        assert_eq!(test(&source), Err(Error::CostLimit), "{source}");
    }
    let program = Program::compile("lists.range(60).size() > 0", &[]).unwrap();
    let mut env = Env::new(100);
    assert_eq!(
        [env.bool(&program), env.bool(&program)],
        [Ok(true), Err(Error::Budget)]
    );
}

#[test]
fn depth_is_bounded() {
    let shapes = [
        ("(", ")"),
        ("dyn(", ")"),
        ("[", "][0]"),
        ("{1: ", "}[1]"),
        ("", " == true"),
        ("[1].all(x, ", ")"),
        ("false ? false : ", ""),
    ];
    for (before, after) in shapes {
        let nested = |depth| {
            test(&format!(
                "{}true{}",
                before.repeat(depth),
                after.repeat(depth)
            ))
        };
        let deepest = (1..)
            .take_while(|depth| nested(*depth) == Ok(true))
            .last()
            .unwrap();
        assert!(
            (120..250).contains(&deepest),
            "{before} nests {deepest} deep"
        );
        assert!(
            nested(5000)
                .unwrap_err()
                .to_string()
                .ends_with("max recursion depth exceeded"),
            "{before}"
        );
    }
    assert_eq!(test(&format!("{}true", "false || ".repeat(5000))), Ok(true));
}

#[test]
fn variables_are_lazy() {
    let compile = |source: &str| Program::compile(source, &["object", "variables"]).unwrap();
    let sources = [
        ("a", "object.n + 1"),
        ("b", "variables.a * 2"),
        ("broken", "1 / 0"),
        ("cycle", "variables.cycle"),
    ];
    let mut variables: Vec<_> = sources
        .map(|(name, source)| (name.to_owned(), compile(source)))
        .into();
    variables
        .extend((0..2000).map(|n| (format!("v{n}"), compile(&format!("[variables.v{}]", n + 1)))));
    let programs = [
        "string(variables.b)",
        "variables.broken",
        "variables.cycle",
        "variables.v0",
        "null",
    ]
    .map(compile);
    let (object, mut env) = (json!({"n": 1}), Env::new(Env::BUDGET));
    env.bind("object", &object, None);
    variables
        .iter()
        .for_each(|(name, program)| env.compose(name, program));
    let [good, broken, cycle, chain, null] = programs
        .each_ref()
        .map(|program| env.string(program).map_err(|e| e.to_string()));
    assert_eq!((good, null), (Ok(Some("4".to_owned())), Ok(None)));
    assert_eq!(
        broken.unwrap_err(),
        "composited variable \"broken\" fails to evaluate: division by zero"
    );
    assert!(cycle.unwrap_err().ends_with("depends on itself"));
    assert!(chain.is_err());
}

#[test]
fn string_literals_read_back() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..200 {
        let text: String = (0..6)
            .map(|_| {
                random
                    .choice(['"', '\'', '\\', '\n', '\u{1}', 'é', 'u', '😀'])
                    .unwrap()
            })
            .collect();
        assert_eq!(
            evaluate(&Value::from(&*text).to_string(), |env, program| env
                .string(program)),
            Ok(Some(text))
        );
    }
}

#[test]
fn any_call_gives_a_value_or_an_error() {
    let operands = "self.s self.l self.m self.t self.d self.ab self.?x '' '%.2f%' 'é' '1e99999' '::/0' -1 0 2 1u 0.0/0.0 null \
                    9223372036854775807 -9223372036854775808 b'\\xff' [] [1,'a'] quantity('-9e40') ( ] . \\ '";
    let functions = "charAt substring indexOf lastIndexOf replace split join format findAll slice flatten sort sum min getHours \
                     add sub asInteger compareTo orValue int uint string timestamp duration quantity url cidr semver";
    let mut random = fastrand::Rng::with_seed(2);
    let mut pick = |words: &'static str| {
        random
            .choice(words.split_whitespace().collect::<Vec<_>>())
            .unwrap()
    };
    let mut values = 0;
    for round in 0..6000 {
        let (a, b, c, function) = (
            pick(operands),
            pick(operands),
            pick(operands),
            pick(functions),
        );
        let source = match round % 4 {
            0 => format!("({a}).{function}()"),
            1 => format!("({a}).{function}({b})"),
            2 => format!("({a}).{function}({b}, {c})"),
            _ => format!("{a} {} {b}", pick("+ - * / % < == in")),
        };
        values += usize::from(test(&format!("[{source}].size() == 1")).is_ok());
    }
    assert!(values > 200, "only {values} had a value");
}

fn mutation(source: &str) -> Result<Value> {
    let program =
        Program::compile_with_patch_types(source, &[]).map_err(|why| Error::Other(why.into()))?;
    let mut env = Env::new(Env::BUDGET);
    if source.starts_with('[') {
        env.json_patch(&program)
    } else {
        env.apply_configuration(&program)
    }
}

#[test]
fn mutations_build_json() {
    let object = "Object{spec: Object.spec{l: [Object.spec.l{n: 1.0}], m: {'k': Object.spec.m{}}, ?o: optional.none(),}}";
    assert_eq!(
        mutation(object),
        Ok(json!({"spec": {"l": [{"n": 1}], "m": {"k": {}}}}))
    );
    let patch = "[JSONPatch{op: 'add', path: '/' + jsonpatch.escapeKey('a/~'), value: Object.spec{b: b'a'}}]";
    assert_eq!(
        mutation(patch),
        Ok(json!([{"op": "add", "path": "/a~1~0", "value": {"b": "YQ=="}}]))
    );
    for wrong in [
        "Object{spec: Object.status{}}",
        "Object.spec{}",
        "[Object{}]",
        "Object{a: {1: 2}}",
        "Object{a: 1.0/0.0}",
    ] {
        assert!(mutation(wrong).is_err(), "{wrong}");
    }
    for only_in_a_mutation in ["Object{} == Object{}", "jsonpatch.escapeKey('') == ''"] {
        assert!(Program::compile(only_in_a_mutation, &[]).is_err());
    }
}

#[test]
fn a_mutation_cannot_build_a_value_without_bound() {
    let doubling = ".map(x, [x, x])".repeat(40);
    assert_eq!(
        mutation(&format!("Object{{a: ['text']{doubling}}}")),
        Err(Error::CostLimit)
    );
}

#[test]
fn no_mutation_panics() {
    let pieces = [
        "Object",
        "JSONPatch",
        ".",
        "spec",
        "{",
        "}",
        "[",
        "]",
        ":",
        ",",
        "?",
        "1",
        "'a'",
        " ",
        "Object{a: ",
    ];
    let mut random = fastrand::Rng::with_seed(1);
    let mut source = || {
        (0..random.usize(..8))
            .map(|_| pieces[random.usize(..pieces.len())])
            .collect::<String>()
    };
    let built = (0..50_000)
        .filter_map(|_| mutation(&source()).ok())
        .collect::<Vec<_>>();
    assert!(
        !built.is_empty()
            && built
                .iter()
                .all(|value| value.is_object() || value.is_array())
    );
}
