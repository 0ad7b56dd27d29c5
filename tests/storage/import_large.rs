//! Imports that are too large to hold in memory, or to record in one piece.

use std::{
    fs::File,
    io::{BufWriter, Write},
    path::Path,
    process::{Command, Stdio},
};

use serde_json::{Value, json};

use super::import::{exported, import, old_note, run, says, sqlite};
use crate::support::{Output, binary, note_crd, scratch};

fn notes(count: usize) -> Vec<Value> {
    // Namespaces whose order is not that of their keys, since `-` sorts before `/`.
    let namespaces = ["a", "a-b", "a0"];
    let note = |n: usize| {
        let mut note = old_note(&format!("note-{}", n * 7919 % count), "first");
        note["metadata"]["namespace"] = namespaces[n % 3].into();
        note
    };
    (0..count).map(note).collect()
}

#[test]
fn a_ledger_of_several_pages_remembers_every_object() {
    let store = sqlite();
    let mut notes = notes(4_500);
    says(import(&store, json!(notes), &[]), true, "4500 created");
    notes[17]["spec"]["text"] = "second".into();
    notes.truncate(2_100);
    says(
        import(&store, json!(notes), &["--prune"]),
        true,
        "0 created, 1 updated, 2400 deleted, 2099 unchanged",
    );
    says(
        import(&store, json!(notes[..1]), &[]),
        true,
        "1 unchanged, 2099 gone from the source",
    );
    assert_eq!(exported(&store).as_array().unwrap().len(), 2_100);
}

/// The most memory that an import has taken by the time that it ends, in bytes.
#[cfg(target_os = "linux")]
fn peak_of_dry_run(file: &Path) -> u64 {
    let crd = scratch().write("crd.json", note_crd("storage.example.com").to_string());
    let mut command = Command::new(binary());
    command
        .args([
            "import",
            "--dry-run",
            "--from-file=-",
            "--store",
            &sqlite(),
            "--crd",
        ])
        .arg(crd);
    let mut child = command
        .stdin(File::open(file).unwrap())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let mut peak = 0;
    while child.try_wait().unwrap().is_none() {
        let status =
            std::fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap_or_default();
        let kib = status.lines().find_map(|line| {
            line.strip_prefix("VmHWM:")?
                .trim_end_matches("kB")
                .trim()
                .parse()
                .ok()
        });
        peak = peak.max(kib.unwrap_or(0u64) << 10);
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
    assert!(child.wait().unwrap().success() && peak > 0);
    peak
}

#[test]
#[cfg(target_os = "linux")]
fn memory_does_not_grow_with_a_list() {
    let text = "x".repeat(50_000);
    let list = |count: usize| {
        let path = scratch().join("list.json");
        let mut file = BufWriter::new(File::create(&path).unwrap());
        write!(file, r#"{{"apiVersion": "v1", "items": [null"#).unwrap();
        (0..count)
            .for_each(|n| write!(file, ",{}", old_note(&format!("note-{n}"), &text)).unwrap());
        write!(file, r#"], "kind": "List"}}"#).unwrap();
        path
    };
    let small = peak_of_dry_run(&list(100));
    let large = peak_of_dry_run(&list(700));
    assert!(
        large < small + 15_000_000,
        "30 MB more of input took {small} bytes to {large}"
    );
}

#[test]
fn a_large_file_that_is_cut_short_writes_nothing() {
    let store = sqlite();
    let notes: Vec<_> = (0..30)
        .map(|n| old_note(&format!("note-{n}"), &"x".repeat(50_000)))
        .collect();
    let yaml: String = notes.iter().map(|note| format!("- {note}\n")).collect();
    let json = json!({"apiVersion": "v1", "kind": "List", "items": notes}).to_string();
    says(
        import(&store, format!("apiVersion: v1\nitems:\n{yaml}"), &[]),
        false,
        "cut short",
    );
    says(
        import(&store, &json[..json.len() - 100], &[]),
        false,
        "cut short",
    );
    says(run("export", &store, &[]), false, "does not exist");
    says(
        import(
            &store,
            format!("apiVersion: v1\nitems:\n{yaml}kind: List\n"),
            &[],
        ),
        true,
        "30 created",
    );
    says(import(&store, json, &[]), true, "30 unchanged");
}

#[test]
fn a_crd_in_the_file_that_is_left_out_is_named() {
    let mut memos = note_crd("storage.example.com");
    memos["metadata"]["name"] = "memos.storage.example.com".into();
    let file = json!([
        note_crd("storage.example.com"),
        note_crd("other.example.com"),
        memos
    ]);
    let Output {
        stderr, success, ..
    } = import(&sqlite(), file, &[]);
    assert!(
        success && stderr.contains("memos.storage.example.com is left out"),
        "{stderr}"
    );
    assert_eq!(stderr.matches("is left out").count(), 1, "{stderr}");
}
