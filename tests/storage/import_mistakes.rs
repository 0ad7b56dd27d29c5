//! Files of which `import` could lose a part, and what it says of an object that it refuses.

use std::{fs::File, io::Write, process::Command};

use flate2::{Compression, write::GzEncoder};
use serde_json::{Value, json};

use super::import::{exported, import, old_note, run, says, sqlite};
use crate::support::{Output, binary, note_crd, scratch};

fn yaml_list(note: &Value) -> String {
    format!("apiVersion: v1\nitems:\n- {note}\nkind: List\n")
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

fn prune_from_stdin(store: &str, bytes: impl AsRef<[u8]>) -> Output {
    let folder = scratch();
    let crd = folder.write("crd.json", note_crd("storage.example.com").to_string());
    let mut command = Command::new(binary());
    command
        .args([
            "import",
            "--prune",
            "--from-file=-",
            "--store",
            store,
            "--crd",
        ])
        .arg(crd);
    let ended = command
        .stdin(File::open(folder.write("input", bytes)).unwrap())
        .output()
        .unwrap();
    let [stdout, stderr] =
        [ended.stdout, ended.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Output {
        success: ended.status.success(),
        stdout,
        stderr,
    }
}

#[test]
fn a_list_appended_to_another_prunes_nothing() {
    // The second size is read one item at a time.
    for size in [1, 600_000] {
        let store = sqlite();
        let notes = ["a", "b"].map(|name| old_note(name, &"x".repeat(size)));
        let [a, b] = notes.each_ref().map(yaml_list);
        says(
            prune_from_stdin(&store, format!("{a}---\n{b}")),
            true,
            "2 created",
        );

        let refusal = "standard input: line 5: the key \"apiVersion\" is given twice; if one object or list was appended";
        says(prune_from_stdin(&store, format!("{a}{b}")), false, refusal);
        says(
            prune_from_stdin(&store, [gzip(&a), gzip(&b)].concat()),
            false,
            refusal,
        );
        says(
            prune_from_stdin(&store, [gzip(&a), b.into_bytes()].concat()),
            false,
            "has plain text appended",
        );

        let [a, b] = notes.map(|note| {
            format!(
                "{:#}\n",
                json!({"apiVersion": "v1", "items": [note], "kind": "List"})
            )
        });
        says(
            prune_from_stdin(&store, format!("{a}{b}")),
            true,
            "0 deleted, 2 unchanged",
        );
        says(
            prune_from_stdin(&store, [gzip(&a), gzip(&b)].concat()),
            true,
            "0 deleted, 2 unchanged",
        );
    }
}

#[test]
fn a_folder_that_is_read_in_part_prunes_nothing() {
    let (store, folder) = (sqlite(), scratch());
    let [a, b] = ["a", "b"].map(|name| old_note(name, ""));
    says(import(&store, json!([a, b]), &[]), true, "2 created");
    folder.write("a.yaml", yaml_list(&a));
    let from_folder = format!("--from-file={}", folder.path().display());
    let prune = |more: &[&str]| {
        run(
            "import",
            &store,
            &[&["--prune", &from_folder], more].concat(),
        )
    };

    let empty = folder.write("b.yaml", "");
    says(prune(&[]), false, "b.yaml is empty");
    std::fs::remove_file(empty).unwrap();
    std::fs::create_dir(folder.join("more")).unwrap();
    says(prune(&[]), false, "more is not read with its folder");
    std::fs::remove_dir(folder.join("more")).unwrap();
    let packed = folder.write("b.yaml.gz", gzip(&yaml_list(&b)));
    says(prune(&[]), false, "b.yaml.gz is not read with its folder");
    says(
        prune(&["--from-file", packed.to_str().unwrap()]),
        true,
        "0 deleted, 2 unchanged",
    );
    assert_eq!(exported(&store).as_array().unwrap().len(), 2);
}

#[test]
fn a_refusal_names_the_object_the_field_and_the_cause() {
    let (store, good) = (sqlite(), old_note("a", "").to_string());
    let uid = r#""uid":"uid-a""#;
    for (right, wrong, expected) in [
        (
            "2020-01-02T03:04:05Z",
            "2020-01-02",
            r#"metadata.creationTimestamp is "2020-01-02", but must be a time in"#,
        ),
        (
            uid,
            r#""managedFields":[{},{"time":5}]"#,
            "metadata.managedFields[1].time is 5, but must be a time in",
        ),
        (
            uid,
            r#""labels":{"a":"b","ready":true}"#,
            "metadata.labels.ready is true, but must be a string, in quotes",
        ),
        (
            uid,
            r#""finalizers":"a/b""#,
            r#"metadata.finalizers is "a/b", but must be a list"#,
        ),
        (
            uid,
            r#""annotations":["a"]"#,
            "metadata.annotations is a list, but must be a map",
        ),
        (
            r#""generation":7"#,
            r#""generation":"7""#,
            r#"metadata.generation is "7", but must be an integer"#,
        ),
        (
            uid,
            r#""lables":{}"#,
            r#"unknown field "metadata.lables"; correct its name, or drop it"#,
        ),
        (
            uid,
            r#""ownerReferences":[{"UID":"u"}]"#,
            r#"unknown field "metadata.ownerReferences[0].UID", and"#,
        ),
        (
            r#""Note""#,
            r#""note""#,
            r#"kind "note" must be written "Note""#,
        ),
        (
            r#""Note""#,
            r#""Notes""#,
            r#"kind "Notes" must be written "Note""#,
        ),
        (r#""Note""#, "1", "kind must be a string"),
        (
            r#""kind""#,
            r#""Kind""#,
            r#"the field "Kind" must be written "kind""#,
        ),
        ("apiVersion", "version", "apiVersion is missing"),
        (
            "storage.example.com/v1",
            "v1",
            r#"apiVersion "v1" is not in the group of notes.storage.example.com; write"#,
        ),
        (
            "/v1",
            "/V1",
            "apiVersion: notes.storage.example.com has no version storage.example.com/V1, only v1",
        ),
    ] {
        says(
            import(&store, good.replace(right, wrong), &[]),
            false,
            &format!("\"default/a\": {expected}"),
        );
    }
    for (right, wrong, expected) in [
        (
            "namespace",
            "namespce",
            r#"Note "a": unknown field "metadata.namespce", and metadata.namespace is missing"#,
        ),
        (
            r#""name""#,
            r#""Name""#,
            r#"Note: unknown field "metadata.Name", and metadata.name is missing"#,
        ),
        (
            r#""name""#,
            r#""generateName""#,
            "Note: metadata.name is missing, and import generates no names",
        ),
        (
            "metadata",
            "metdata",
            r#"Note: unknown field "metdata", and metadata.name is missing"#,
        ),
    ] {
        says(
            import(&store, good.replace(right, wrong), &[]),
            false,
            &format!("notes.yaml, line 1: {expected}"),
        );
    }
    let list = yaml_list(&old_note("a", ""));
    says(
        import(&store, list.replace("kind: List", "kind: list"), &[]),
        false,
        "write \"List\"",
    );
    says(
        import(&store, list.replace("kind: List", ""), &[]),
        false,
        "cut short",
    );
}
