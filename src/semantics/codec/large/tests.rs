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
    let pieces =
        ["\n", "\n---\n", "\n...\n", "\n- ", "\nitems:\n", "\"", "\\", "]", "}", "{", ",", " &a ", "#", "é", "x"];
    let text: String = (0..random.usize(..8)).map(|_| random.choice(pieces).unwrap()).collect();
    json!({"apiVersion": "a/v1", "kind": "Note", "items": [text, {"items": []}], "long": "y".repeat(random.usize(..400))})
}

fn manifest(random: &mut fastrand::Rng) -> String {
    let notes: Vec<Value> = (0..random.usize(..4)).map(|_| note(random)).collect();
    let list = json!({"apiVersion": "v1", "items": notes, "kind": "List", "metadata": {}});
    let indented = |text: String| text.lines().map(|line| format!("  {line}\n")).collect::<String>();
    match random.u8(..8) {
        0 => list.to_string(),
        1 => serde_json::to_string_pretty(&list).unwrap(),
        2 => json!(notes).to_string(),
        3 => notes.iter().map(|note| format!("{note}\n")).collect(),
        4 => notes.iter().map(|note| format!("--- # next\n{note}\n")).collect(),
        5 => notes.iter().map(|note| format!("# note\n---\n{}", to_string(note))).collect(),
        6 => format!("kind: List\nitems: # all\n\n# first\n{}", indented(to_string(&json!(notes)))),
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
    let values = |objects: Vec<(String, Value)>| Vec::from_iter(objects.into_iter().map(|(_, value)| value));
    for _ in 0..1_500 {
        let mut bytes = manifest(&mut random).into_bytes();
        let at = random.usize(..=bytes.len());
        if random.bool() {
            bytes.truncate(at);
        } else {
            bytes.insert(at, random.choice(*b"\n -,:[]{}\"\\").unwrap());
        }
        if let (Ok(split), Ok(whole)) = (in_pieces(&bytes), at_once(&bytes)) {
            assert_eq!(values(split), values(whole), "{}", String::from_utf8_lossy(&bytes));
        }
    }
}

#[test]
fn items_get_their_lists_type_and_may_share_anchors() {
    for text in [
        "apiVersion: a/v1\nitems:\n- spec: &one {a: 1}\n- spec: 2\n- spec: *one\nkind: NoteList\n",
        r#"{"items": [{"spec": 1}, null, {"spec": 2}], "kind": "NoteList", "apiVersion": "a/v1"}"#,
        "{kind: NoteList, apiVersion: a/v1, items: [{spec: it's}]}",
    ] {
        assert_eq!(in_pieces(text.as_bytes()).unwrap(), at_once(text.as_bytes()).unwrap());
    }
}

#[test]
fn a_fault_is_reported_at_its_line_in_the_file() {
    for (text, expected) in [
        ("a: 1\n---\nkind: List\nitems:\n- a: 1\n- a: b: c\n", "line 6"),
        ("items:\n- a: 1\n- a: 2\nkind: b: c\n", "line 4"),
        ("apiVersion: v1\nitems:\n- a: 1\n", "cut short"),
        ("{\"kind\": \"List\",\n\"items\": [{},\n{}", "cut short"),
        ("{\"kind\": \"List\",\n\"items\": [{}\n{}]}", "line 3: expected `,`"),
    ] {
        let fault = in_pieces(text.as_bytes()).unwrap_err();
        assert!(fault.contains(expected), "{text}: {fault}");
    }
}
