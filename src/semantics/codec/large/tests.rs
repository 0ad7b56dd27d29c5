use serde_json::json;

use super::*;
use crate::semantics::codec::yaml::to_string;

type Objects = Result<Vec<(String, Value)>, String>;

/// With every document taken for a large one.
fn in_pieces(bytes: &[u8]) -> Objects {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(bytes).unwrap();
    let mut objects = Vec::new();
    let mut keep = |place, object| {
        objects.push((place, object));
        Ok(())
    };
    split(Path::new("a.yaml"), &file, 0, &mut keep).map_err(|error| error.to_string())?;
    Ok(objects)
}

fn at_once(bytes: &[u8]) -> Objects {
    files::documents_in(Path::new("a.yaml"), bytes).map_err(|error| error.to_string())
}

/// Its text looks like all that the splitter looks for.
fn note(random: &mut fastrand::Rng) -> Value {
    let pieces = [
        "\n",
        "\n---\n",
        "\n...\n",
        "\n- ",
        "\nitems:\n",
        "\"",
        "\\",
        "]",
        "}",
        "{",
        ",",
        " &a ",
        "#",
        "é",
        "x",
    ];
    let text: String = (0..random.usize(..8))
        .map(|_| random.choice(pieces).unwrap())
        .collect();
    json!({"apiVersion": "a/v1", "kind": "Note", "items": [text, {"items": []}], "long": "y".repeat(random.usize(..400))})
}

fn manifest(random: &mut fastrand::Rng) -> String {
    let notes: Vec<Value> = (0..random.usize(..4)).map(|_| note(random)).collect();
    let list = json!({"apiVersion": "v1", "items": notes, "kind": "List", "metadata": {}});
    let indented = |text: String| {
        text.lines()
            .map(|line| format!("  {line}\n"))
            .collect::<String>()
    };
    match random.u8(..8) {
        0 => list.to_string(),
        1 => serde_json::to_string_pretty(&list).unwrap(),
        2 => json!(notes).to_string(),
        3 => notes.iter().map(|note| format!("{note}\n")).collect(),
        4 => notes
            .iter()
            .map(|note| format!("--- # next\n{note}\n"))
            .collect(),
        5 => notes
            .iter()
            .map(|note| format!("# note\n---\n{}", to_string(note)))
            .collect(),
        6 => format!(
            "kind: List\nitems: # all\n\n# first\n{}",
            indented(to_string(&json!(notes)))
        ),
        _ => format!("{0}...\n%YAML 1.1\n---\n{0}", to_string(&list)),
    }
}

#[test]
fn a_file_means_the_same_in_pieces_however_it_was_saved() {
    let mut random = fastrand::Rng::with_seed(11);
    for _ in 0..400 {
        let text = manifest(&mut random);
        let expected = at_once(text.as_bytes());
        assert!(expected.is_ok(), "{text}: {expected:?}");
        let windows = format!("\u{FEFF}{}", text.replace('\n', "\r\n"));
        let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [text.as_bytes(), windows.as_bytes(), &utf16] {
            assert_eq!(in_pieces(bytes), expected, "{text}");
        }
    }
}

#[test]
fn a_damaged_file_is_refused_or_means_the_same() {
    let mut random = fastrand::Rng::with_seed(12);
    let values =
        |objects: Vec<(String, Value)>| Vec::from_iter(objects.into_iter().map(|(_, value)| value));
    for _ in 0..1_500 {
        let mut bytes = manifest(&mut random).into_bytes();
        let at = random.usize(..=bytes.len());
        if random.bool() {
            bytes.truncate(at);
        } else {
            bytes.insert(at, random.choice(*b"\n -,:[]{}\"\\").unwrap());
        }
        if let (Ok(split), Ok(whole)) = (in_pieces(&bytes), at_once(&bytes)) {
            assert_eq!(
                values(split),
                values(whole),
                "{}",
                String::from_utf8_lossy(&bytes)
            );
        }
    }
}

/// One object or a list, as kubectl or a person would save it, with the ids of its objects.
fn saved(random: &mut fastrand::Rng) -> (Vec<u8>, Vec<u64>) {
    let ids: Vec<u64> = (0..random.usize(1..3))
        .map(|_| random.u64(..1 << 40))
        .collect();
    let notes: Vec<_> = ids
        .iter()
        .map(|id| json!({"apiVersion": "a/v1", "kind": "Note", "spec": {"id": id}}))
        .collect();
    let value = match notes.as_slice() {
        [note] if random.bool() => note.clone(),
        _ => {
            json!({"apiVersion": "v1", "items": notes, "kind": "List", "metadata": {"resourceVersion": ""}})
        }
    };
    let text = match random.u8(..8) {
        0 => value.to_string(),
        1 => format!("{value:#}\n"),
        2 => format!("---\n{}", to_string(&value)),
        3 => format!("{}# end\n", to_string(&value)),
        4 => format!("{}...\n", to_string(&value)),
        5 => to_string(&value).replace('\n', random.choice(["\r\n", "\r"]).unwrap()),
        _ => to_string(&value),
    };
    let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let bytes = match random.u8(..12) {
        0 => format!("\u{FEFF}{text}").into(),
        1 => utf16(&format!("\u{FEFF}{text}")),
        // A crash can leave a hole in a file.
        2 => format!("{text}\0\0\0\0").into(),
        _ => text.into(),
    };
    (bytes, ids)
}

#[test]
fn appended_files_are_read_whole_or_refused() {
    let mut random = fastrand::Rng::with_seed(13);
    let (mut read, mut refused) = (0, 0);
    for _ in 0..2_000 {
        let (parts, ids): (Vec<_>, Vec<_>) =
            (0..random.usize(2..4)).map(|_| saved(&mut random)).unzip();
        let bytes = parts.concat();
        for outcome in [at_once(&bytes), in_pieces(&bytes)] {
            let Ok(objects) = outcome else {
                refused += 1;
                continue;
            };
            let found: Vec<_> = objects
                .iter()
                .filter_map(|(_, object)| object["spec"]["id"].as_u64())
                .collect();
            assert_eq!(found, ids.concat(), "{:?}", String::from_utf8_lossy(&bytes));
            read += 1;
        }
    }
    assert!(
        read > 200 && refused > 200,
        "{read} were read, and {refused} refused"
    );
}

#[test]
fn what_would_be_dropped_is_refused_with_its_place_and_the_cure() {
    let list = "apiVersion: v1\nitems:\n- a: 1\nkind: List\n";
    for (text, place, cure) in [
        (
            list.repeat(2).as_str(),
            "line 5",
            "put a line of `---` between them",
        ),
        (
            "kind: A\nspec: 1\nkind: A\nspec: 2\n",
            "line 3",
            "put a line of `---` between them",
        ),
        (
            "kind: List\nitems:\n- a: 1\n  a: 2\n",
            "line 4",
            "\"a\" is given twice; keep one",
        ),
        (
            "a: &a {b: 1}\nc:\n  <<: *a\n  b: 2\n  b: 3\n",
            "line 5",
            "\"b\" is given twice; keep one",
        ),
        (
            "{\"kind\": \"List\", \"items\": [{}],\n\"items\": [{}]}",
            "line 2",
            "\"items\" is given twice; keep one",
        ),
        (
            "{}\n{\"kind\": \"List\", \"items\": [\n{\"a\": 1, \"a\": 2}]}",
            "line 3",
            "\"a\" is given twice; keep one",
        ),
        (
            "kind: List\nitems:\n- a: 1\nspec: 2\n",
            "line 1",
            "no field \"spec\"; correct its name, or indent it",
        ),
        (
            &format!("{list}{{\"kind\": \"List\"}}\n"),
            "line ",
            "where JSON and YAML follow each other",
        ),
        (
            "kind: A\n---\nNo resources found\n",
            "line 3",
            "this is text, not an object",
        ),
        (
            "kind: List\nitems:\n  a: 1\n",
            "line 1",
            "begin each with `- `",
        ),
    ] {
        for refusal in
            [at_once(text.as_bytes()), in_pieces(text.as_bytes())].map(Result::unwrap_err)
        {
            assert!(
                refusal.contains(place) && refusal.contains(cure),
                "{text}: {refusal}"
            );
        }
    }
}

#[test]
fn items_get_their_lists_type_and_may_share_anchors() {
    for text in [
        "apiVersion: a/v1\nitems:\n- spec: &one {a: 1}\n- spec: 2\n- spec: *one\nkind: NoteList\n",
        r#"{"items": [{"spec": 1}, null, {"spec": 2}], "kind": "NoteList", "apiVersion": "a/v1"}"#,
        "kind: List\nmetadata: {name: all}\nitems:\n- &one {a: 1, b: 1}\n- {<<: *one, a: 2}\n",
        "{kind: NoteList, apiVersion: a/v1, items: [{spec: it's}]}",
    ] {
        assert_eq!(
            in_pieces(text.as_bytes()).unwrap(),
            at_once(text.as_bytes()).unwrap()
        );
    }
}

#[test]
fn a_fault_is_reported_at_its_line_in_the_file() {
    for (text, expected) in [
        (
            "a: 1\n---\nkind: List\nitems:\n- a: 1\n- a: b: c\n",
            "line 6",
        ),
        ("items:\n- a: 1\n- a: 2\nkind: b: c\n", "line 4"),
        ("apiVersion: v1\nitems:\n- a: 1\n", "cut short"),
        ("{\"kind\": \"List\",\n\"items\": [{},\n{}", "cut short"),
        (
            "{\"kind\": \"List\",\n\"items\": [{}\n{}]}",
            "line 3: expected `,`",
        ),
    ] {
        let fault = in_pieces(text.as_bytes()).unwrap_err();
        assert!(fault.contains(expected), "{text}: {fault}");
    }
}
