//! Finding one object among many.

use std::{process::Command, thread, time::Duration};

use serde_json::json;

use super::{COUNT, Dashboard, FIRST_NAMES, ROWS, YAML, crd_with};
use crate::support::{Output, binary};

/// The first integer that a JavaScript number rounds.
const LARGE: u64 = (1 << 53) + 1;

/// `n1` to `nCOUNT`. Each has a size, and a label for its last two digits. Every third says `fizz`.
pub(super) fn numbered_notes(count: u32) -> Dashboard {
    let mut page = Dashboard::start("alice");
    let size = json!([{"name": "Size", "type": "integer", "jsonPath": ".spec.size"}]);
    page.folder
        .write("crd.json", crd_with(&page.notes, size).to_string());
    let notes = (1..=count).map(|n| {
        let mut note = page
            .notes
            .note(&format!("n{n}"), if n % 3 == 0 { "fizz" } else { "" });
        note["metadata"]["labels"] = json!({"ending": (n % 100).to_string()});
        note["spec"]["size"] = json!(n);
        note
    });
    let list = json!({"apiVersion": "v1", "kind": "List", "items": notes.collect::<Vec<_>>()});
    page.folder.write("notes.json", list.to_string());

    page.server.process.kill();
    let import = [
        "import",
        "--store=sqlite:notes.db",
        "--crd=crd.json",
        "--from-file=notes.json",
    ];
    Output::of(
        Command::new(binary())
            .args(import)
            .current_dir(page.folder.path()),
    )
    .ok();
    page.server.restart();
    page
}

#[test]
#[ignore = "needs a control plane and Chromium; use tests/run"]
fn any_object_is_found_and_the_view_is_kept_in_the_address() {
    let page = numbered_notes(3000);
    let browser = &page.browser;
    let resize = |name: &str, size: u64| page.patch(name, json!({"spec": {"size": size}}));
    page.open_notes();
    browser.expect(COUNT, json!("3,000 objects"));
    browser.expect(FIRST_NAMES, json!(["n1", "n10", "n100"]));

    // Numbers are sorted as numbers, with every digit, and a row that changes moves.
    browser.click("thead th:nth-child(2) button");
    browser.expect(FIRST_NAMES, json!(["n1", "n2", "n3"]));
    browser.click("#next");
    browser.expect(FIRST_NAMES, json!(["n101", "n102", "n103"]));
    browser.click("thead th:nth-child(2) button");
    browser.expect(FIRST_NAMES, json!(["n3000", "n2999", "n2998"]));
    resize("n7", LARGE - 1);
    resize("n8", LARGE);
    let largest = json!([
        ["n8", LARGE.to_string(), ""],
        ["n7", (LARGE - 1).to_string(), ""]
    ]);
    browser.expect(&format!("{ROWS}.slice(0, 2)"), largest.clone());
    browser.reload();
    browser.expect(COUNT, json!("3,000 objects"));
    browser.expect(&format!("{ROWS}.slice(0, 2)"), largest);

    browser.enter("#labels", "ending in (0,50)");
    browser.expect(COUNT, json!("60 objects"));
    browser.enter("#search", "N2500");
    page.shows(json!([["n2500", "2500", ""]]));
    assert_eq!(browser.eval(COUNT), "1 object");

    // The YAML follows the object.
    browser.click("tbody a");
    page.says(YAML, "size: 2500\n");
    resize("n2500", LARGE);
    page.says(YAML, &format!("size: {LARGE}\n"));
    browser.reload();
    page.says(YAML, "name: n2500\n");
    page.shows(json!([["n2500", LARGE.to_string(), ""]]));
    page.delete("n2500");
    page.says(YAML, "404 Not Found");

    // Back undoes the object, the name, the labels and the order, in turn.
    let fields = "['#search', '#labels'].map(field => document.querySelector(field).value)";
    browser.back();
    browser.expect("document.querySelector('#details').hidden", json!(true));
    assert_eq!(browser.eval(fields), json!(["N2500", "ending in (0,50)"]));
    browser.back();
    browser.expect(COUNT, json!("59 objects"));
    browser.back();
    browser.expect(COUNT, json!("2,999 objects"));
    assert_eq!(browser.eval(fields), json!(["", ""]));
    browser.back();
    browser.expect(FIRST_NAMES, json!(["n103", "n104", "n105"]));

    // While nothing changes, the page touches only the ages.
    page.is("Live");
    browser.eval(
        "new MutationObserver(changes => window.touched.push(...changes.filter(({target}) => !target.matches('td:last-child'))))
            .observe(document.querySelector('table'), {subtree: true, childList: true, attributes: true}), window.touched = []",
    );
    thread::sleep(Duration::from_secs(2));
    assert_eq!(browser.eval("window.touched.length"), 0);
}
