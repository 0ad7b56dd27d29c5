//! The page never shows old rows as current, and recovers by itself.

use std::fs;

use serde_json::json;

use super::{Dashboard, HEADINGS, PROBLEM, PROXY_FLAGS, crd_with};
use crate::support::ControlPlane;

const LOOKS_STALE: &str = "getComputedStyle(document.querySelector('tbody')).opacity < 1";

#[test]
#[ignore = "needs a control plane and Chromium; use tests/run"]
fn a_server_that_comes_back_different_is_shown_as_it_is() {
    let mut page = Dashboard::start("alice");
    page.write("a", "before");

    page.server.process.kill();
    page.browser.open(&page.notes_url());
    page.says(PROBLEM, "503 Service Unavailable");
    page.server.restart();
    page.shows(json!([["a", "before"]]));
    page.is("Live");

    page.server.process.signal("TERM");
    page.server.process.wait();
    page.says(PROBLEM, "503 Service Unavailable");
    page.is("Reconnecting");
    page.shows(json!([["a", "before"]]));
    assert_eq!(page.browser.eval(LOOKS_STALE), true);
    let column = json!([{"name": "Kind", "type": "string", "jsonPath": ".kind"}]);
    page.folder
        .write("crd.json", crd_with(&page.notes, column).to_string());
    page.server.restart();
    page.write("b", "after");
    page.shows(json!([["a", "Note", "before"], ["b", "Note", "after"]]));
    assert_eq!(
        page.browser.eval(HEADINGS),
        json!(["Name", "Kind", "<i>Text</i>", "Age"])
    );

    // The new database has had more writes than the old one by the time that the page sees it.
    page.proxy.kill();
    page.says(PROBLEM, "kubectl proxy is not running");
    page.server.process.kill();
    for file in fs::read_dir(page.folder.path())
        .unwrap()
        .map(|entry| entry.unwrap().path())
    {
        if file
            .file_name()
            .unwrap()
            .to_string_lossy()
            .starts_with("notes.db")
        {
            fs::remove_file(file).unwrap();
        }
    }
    page.server.restart();
    page.write("c", "fresh");
    (0..10).for_each(|n| page.write("d", &n.to_string()));
    page.proxy = ControlPlane::shared()
        .kubectl("alice")
        .proxy(page.port, PROXY_FLAGS);
    page.shows(json!([["c", "Note", "fresh"], ["d", "Note", "9"]]));
    page.is("Live");
    page.browser
        .expect(&format!("[{PROBLEM}, {LOOKS_STALE}]"), json!(["", false]));
}

#[test]
#[ignore = "needs a control plane and Chromium; use tests/run"]
fn the_rows_of_a_frozen_server_look_stale() {
    let mut page = Dashboard::start("alice");
    (0..100).for_each(|n| page.write(&format!("n{n}"), ""));
    page.open_notes();
    page.browser
        .eval("document.querySelector('tbody tr:last-child').scrollIntoView()");

    page.server.process.signal("STOP");
    page.is("Not answering");
    page.says(PROBLEM, "The server is slow, or has stopped");
    assert_eq!(page.browser.eval(LOOKS_STALE), true);
    let in_view = "['[role=status]', '[role=alert]', 'tbody tr:first-child'].map(selector => {
        const {top, bottom} = document.querySelector(selector).getBoundingClientRect();
        return top >= 0 && bottom <= innerHeight;
    })";
    assert_eq!(page.browser.eval(in_view), json!([true, true, false]));

    page.server.process.signal("CONT");
    page.is("Live");
    page.write("a", "thawed");
    page.browser.expect(
        "document.querySelector('tbody td').textContent",
        json!("thawed"),
    );
}
