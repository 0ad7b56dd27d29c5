//! `examples/dashboard` in Chromium, through `kubectl proxy` and kube-apiserver.

use serde_json::{Value, json};

use crate::{
    notes::Notes,
    support::{Browser, ControlPlane, Process, Registered, Server, free_port, note_crd, scratch},
};

/// As in the example's README.
const PROXY_FLAGS: &[&str] = &[
    concat!("--www=", env!("CARGO_MANIFEST_DIR"), "/examples/dashboard"),
    "--accept-paths=^/apis,^/api/v1/namespaces$",
    "--reject-methods=POST,PUT,PATCH,DELETE",
];
const HEADINGS: &str = "[...document.querySelectorAll('thead th')].map(cell => cell.innerText)";
/// Without the last column, which is the age.
const ROWS: &str =
    "[...document.querySelectorAll('tbody tr')].map(row => [...row.cells].slice(0, -1).map(cell => cell.textContent))";
const STATE: &str = "document.querySelector('[role=status]').innerText";
const PROBLEM: &str = "document.querySelector('[role=alert]').innerText";
const LISTS: &str = "performance.getEntriesByType('resource').filter(({name}) => name.includes('/notes?limit')).length";

struct Dashboard {
    browser: Browser,
    proxy: Process,
    port: u16,
    notes: Notes,
    _registered: Registered,
    server: Server,
}

impl Dashboard {
    /// Notes with a column for their text, and a proxy with the rights of `user`.
    fn start(user: &str) -> Self {
        let (plane, port) = (ControlPlane::shared(), free_port());
        let mut notes = Notes::new(plane);
        let mut crd = note_crd(&notes.group);
        crd["spec"]["versions"][0]["additionalPrinterColumns"] = json!([
            {"name": "<i>Text</i>", "type": "string", "jsonPath": ".spec.text"},
            {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
        ]);
        notes.flag = format!("--crd={}", scratch().write("crd.json", crd.to_string()).display());
        let server = notes.serve(plane, &[]);
        let (_registered, proxy) = (plane.register(&server), plane.kubectl(user).proxy(port, PROXY_FLAGS));
        Self { browser: Browser::start(), proxy, port, notes, _registered, server }
    }

    fn open(&self, query: &str) {
        self.browser.open(&format!("http://127.0.0.1:{}/static/?{query}", self.port));
    }

    fn open_notes(&self) {
        self.open(&format!("resource=notes.{}&namespace={}", self.notes.group, self.notes.namespace));
        self.browser.expect(STATE, json!("Live"));
    }

    fn write(&self, name: &str, text: &str) {
        self.server
            .admin
            .apply(&format!("{}/{name}?fieldManager=test", self.notes.path), &self.notes.note(name, text))
            .ok();
    }

    fn delete(&self, name: &str) {
        self.server.admin.delete(&format!("{}/{name}", self.notes.path)).ok();
    }

    #[track_caller]
    fn shows(&self, rows: Value) {
        self.browser.expect(ROWS, rows);
    }

    /// Does `work` while the page has no connection.
    fn while_disconnected(&mut self, work: impl FnOnce(&mut Self)) {
        self.proxy.kill();
        self.browser.expect(STATE, json!("Reconnecting"));
        work(self);
        self.proxy = ControlPlane::shared().kubectl("alice").proxy(self.port, PROXY_FLAGS);
    }
}

#[test]
#[ignore = "needs a control plane and Chromium; use tests/run"]
fn changes_appear_live_and_as_text() {
    let page = Dashboard::start("admin");
    page.write("b", "listed");
    page.open_notes();
    page.shows(json!([["b", "listed"]]));
    assert_eq!(page.browser.eval(HEADINGS), json!(["Name", "<i>Text</i>", "Age"]));

    // Long enough to arrive in pieces that end within a character.
    let (markup, long) = ("<b>bold</b> &amp; <img src=x onerror=alert(1)>", "語".repeat(40_000));
    page.write("c", &long);
    page.write("a", markup);
    page.shows(json!([["a", markup], ["b", "listed"], ["c", long]]));
    assert_eq!(page.browser.eval("document.querySelectorAll('td *, th *').length"), 0);
    page.write("b", "changed");
    page.delete("c");
    page.shows(json!([["a", markup], ["b", "changed"]]));
    assert_eq!(page.browser.eval(LISTS), 1);

    page.browser.eval("(now => { Date.now = () => now() + 3600_000 * 30.5 })(Date.now)");
    page.browser.expect("document.querySelector('tbody td:last-child').innerText", json!("30h"));

    // More than one page of a list, and more than the table holds.
    (0..1000).for_each(|n| page.write(&format!("n{n}"), ""));
    page.open_notes();
    let summary = format!("{} · first 1000 of 1002 objects", page.notes.api_version());
    page.browser.expect("document.querySelector('#summary').innerText", json!(summary));
}

#[test]
#[ignore = "needs a control plane and Chromium; use tests/run"]
fn a_dropped_watch_resumes_and_an_expired_one_lists_again() {
    let mut page = Dashboard::start("alice");
    page.write("a", "before");
    page.open_notes();
    page.write("b", "before");
    page.shows(json!([["a", "before"], ["b", "before"]]));

    page.while_disconnected(|page| {
        page.delete("a");
        page.write("b", "meanwhile");
    });
    page.shows(json!([["b", "meanwhile"]]));
    assert_eq!([STATE, PROBLEM, LISTS].map(|what| page.browser.eval(what)), [json!("Live"), json!(""), json!(1)]);

    // The last event before a shutdown is a bookmark.
    let version = page.server.admin.get(&page.notes.path).ok()["metadata"]["resourceVersion"].take();
    page.server.process.signal("TERM");
    page.server.process.wait();
    page.browser.expect(STATE, json!("Reconnecting"));
    page.shows(json!([["b", "meanwhile"]]));

    // A memory store forgets everything in a restart, so no event says that b is gone.
    page.while_disconnected(|page| {
        page.server.restart();
        page.write("c", "after");
        let watch = format!("{}?watch=true&resourceVersion={}", page.notes.path, version.as_str().unwrap());
        assert_eq!(page.server.admin.watch(&watch).event()["object"]["code"], 410);
    });
    page.shows(json!([["c", "after"]]));
    page.write("d", "live again");
    page.shows(json!([["c", "after"], ["d", "live again"]]));
    assert_eq!(page.browser.eval(PROBLEM), "");
}

#[test]
#[ignore = "needs a control plane and Chromium; use tests/run"]
fn a_user_with_one_namespace_finds_the_resource_and_is_told_of_a_403() {
    let page = Dashboard::start("alice");
    let Dashboard { browser, notes, .. } = &page;
    page.write("a", "hers");
    page.open("");
    browser.expect(STATE, json!("Not allowed"));
    let groups = browser.eval("[...document.querySelectorAll('optgroup')].map(group => group.label)");
    let place = |group: &str| groups.as_array().unwrap().iter().position(|label| label == group).unwrap();
    assert!(place(&notes.group) < place("apps"), "{groups}");

    browser.click(&format!("option[value='notes.{}']", notes.group));
    let refusal = ControlPlane::shared().client("alice").get(&format!("/apis/{}/notes", notes.api_version())).json();
    browser.expect(&format!("{PROBLEM}.split(/\\n+/).slice(0, 2)"), json!(["403 Forbidden", refusal["message"]]));
    page.shows(json!([]));

    browser.enter("#namespace", &notes.namespace);
    page.shows(json!([["a", "hers"]]));
    browser.expect(PROBLEM, json!(""));
}
