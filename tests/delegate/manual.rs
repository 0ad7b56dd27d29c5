//! The manual holds together.

use std::{
    fs,
    path::{Path, PathBuf},
};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// Every Markdown file that users read, with its text.
fn pages() -> Vec<(PathBuf, String)> {
    let examples = fs::read_dir(Path::new(ROOT).join("examples")).unwrap();
    let folders =
        ["", "docs", "docs/guides", "docs/reference"].map(|name| Path::new(ROOT).join(name));
    let folders = folders
        .into_iter()
        .chain(examples.map(|entry| entry.unwrap().path()));
    let files = folders
        .filter(|folder| folder.is_dir())
        .flat_map(|folder| fs::read_dir(folder).unwrap());
    files
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.extension().is_some_and(|extension| extension == "md"))
        .map(|path| (path.clone(), fs::read_to_string(path).unwrap()))
        .collect()
}

/// The anchor that GitHub gives a heading.
fn anchor(heading: &str) -> String {
    let kept = heading
        .chars()
        .filter(|&letter| letter.is_alphanumeric() || " -_".contains(letter));
    kept.collect::<String>()
        .trim()
        .to_lowercase()
        .replace(' ', "-")
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let mut broken = Vec::new();
    for (page, text) in pages() {
        let links = text
            .split("](")
            .skip(1)
            .map(|rest| rest.split(')').next().unwrap());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() {
                page.clone()
            } else {
                page.with_file_name(file)
            };
            let has_heading = |text: String| {
                text.lines()
                    .any(|line| line.starts_with('#') && anchor(line) == heading)
            };
            if !target.exists()
                || !(heading.is_empty() || fs::read_to_string(target).is_ok_and(has_heading))
            {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}

#[test]
fn all_its_rust_is_compiled() {
    let library = include_str!("../../src/lib.rs");
    for (page, text) in pages().iter().filter(|(_, text)| text.contains("```rust")) {
        let path = page.strip_prefix(ROOT).unwrap().display();
        assert!(
            library.contains(&format!("include_str!(\"../{path}\")")),
            "add {path} to src/lib.rs"
        );
        assert!(
            !text.contains("```rust,ignore"),
            "{path} has code that is not compiled"
        );
    }
}
