//! `examples/dashboard` in Chromium, through `kubectl proxy` and kube-apiserver.

mod finding;
mod foreign;
mod handling;
mod history;
mod outages;
mod queries;

use serde_json::{Value, json};

use crate::{
    notes::Notes,
    support::{
        Browser, ControlPlane, Kubectl, Process, Registered, Scratch, Server, binary, free_port,
        note_crd, scratch,
    },
};

/// As in the example's README.
const PROXY_FLAGS: &[&str] = &[
    concat!("--www=", env!("CARGO_MANIFEST_DIR"), "/examples/dashboard"),
    "--accept-paths=^/apis,^/api/v1/namespaces$",
    "--reject-methods=POST,PUT,PATCH,DELETE",
];
const ENTER: &str = "\u{e007}";
const TAB: &str = "\u{e004}";
const ESCAPE: &str = "\u{e00c}";
const FOCUSED: &str = "document.activeElement.id || document.activeElement.textContent.trim()";
const HEADINGS: &str = "[...document.querySelectorAll('thead th')].map(cell => cell.textContent)";
/// Without the last column, which is the age.
const ROWS: &str = "[...document.querySelectorAll('tbody tr')].map(row => [...row.cells].slice(0, -1).map(cell => cell.textContent))";
const STATE: &str = "document.querySelector('[role=status]').innerText";
const PROBLEM: &str = "document.querySelector('[role=alert]').innerText";
const COUNT: &str = "document.querySelector('#count').innerText";
const YAML: &str = "document.querySelector('#yaml').innerText";
const COUNTS: &str =
    "[...document.querySelectorAll('#values button')].map(button => button.textContent)";
const FIRST_NAMES: &str =
    "[...document.querySelectorAll('tbody a')].slice(0, 3).map(link => link.textContent)";

/// Notes in SQLite, with a column for their text, and a browser whose proxy has the rights of one user.
struct Dashboard {
    browser: Browser,
    proxy: Process,
    port: u16,
    notes: Notes,
    /// Holds `crd.json` and `notes.db`, which the server reads when it starts.
    folder: Scratch,
    _registered: Registered,
    server: Server,
}

impl Dashboard {
    fn start(user: &str) -> Self {
        Self::start_with(user, &[])
    }

    /// The server is given `flags` too.
    fn start_with(user: &str, flags: &[&str]) -> Self {
        Self::start_at("Namespaced", user, flags)
    }

    fn start_at(scope: &str, user: &str, flags: &[&str]) -> Self {
        let plane = ControlPlane::shared();
        let notes = Notes::new(plane);
        let folder = scratch();
        let mut crd = crd_with(&notes, json!([]));
        crd["spec"]["scope"] = json!(scope);
        let crd = folder.write("crd.json", crd.to_string());
        let store = format!("--store=sqlite:{}", folder.join("notes.db").display());
        let crd = format!("--crd={}", crd.display());
        let server = plane.serve(binary(), &[&[&*store, &crd], flags].concat());
        let _registered = plane.register(&server);
        let port = free_port();
        let proxy = plane.kubectl(user).proxy(port, PROXY_FLAGS);
        Self {
            browser: Browser::start(),
            proxy,
            port,
            notes,
            folder,
            _registered,
            server,
        }
    }

    fn url(&self, query: &str) -> String {
        format!("http://127.0.0.1:{}/static/?{query}", self.port)
    }

    fn notes_url(&self) -> String {
        self.url(&format!(
            "resource=notes.{}&namespace={}",
            self.notes.group, self.notes.namespace
        ))
    }

    #[track_caller]
    fn open_notes(&self) {
        self.browser.open(&self.notes_url());
        self.is("Live");
    }

    fn write(&self, name: &str, text: &str) {
        self.apply(self.notes.note(name, text));
    }

    fn apply(&self, note: Value) {
        let name = note["metadata"]["name"].as_str().unwrap();
        self.server
            .admin
            .apply(
                &format!("{}/{name}?fieldManager=test", self.notes.path),
                &note,
            )
            .ok();
    }

    fn patch(&self, name: &str, patch: Value) {
        self.server
            .admin
            .patch(&format!("{}/{name}", self.notes.path), &patch)
            .ok();
    }

    fn delete(&self, name: &str) {
        self.server
            .admin
            .delete(&format!("{}/{name}", self.notes.path))
            .ok();
    }

    #[track_caller]
    fn is(&self, state: &str) {
        self.browser.expect(STATE, json!(state));
    }

    #[track_caller]
    fn shows(&self, rows: Value) {
        self.browser.expect(ROWS, rows);
    }

    /// Waits until the text of `expression` has `part` in it.
    #[track_caller]
    fn says(&self, expression: &str, part: &str) {
        let part = json!(part);
        self.browser.expect(
            &format!("(text => text.includes({part}) || text)({expression})"),
            json!(true),
        );
    }
}

/// The CRD, with `columns` before the usual ones.
fn crd_with(notes: &Notes, mut columns: Value) -> Value {
    columns.as_array_mut().unwrap().extend([
        json!({"name": "<i>Text</i>", "type": "string", "jsonPath": ".spec.text"}),
        json!({"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}),
    ]);
    let mut crd = note_crd(&notes.group);
    crd["spec"]["versions"][0]["additionalPrinterColumns"] = columns;
    crd
}

#[test]
#[ignore = "needs a control plane and Chromium; use tests/run"]
fn changes_appear_live_and_as_text_in_any_number_of_windows() {
    let page = Dashboard::start("alice");
    let browser = &page.browser;
    page.write("b", "listed");
    page.open_notes();
    page.shows(json!([["b", "listed"]]));
    assert_eq!(
        browser.eval(HEADINGS),
        json!(["Name", "<i>Text</i>", "Age"])
    );

    // Long enough to arrive in pieces that end within a character.
    let long = "語".repeat(40_000);
    let markup = "<b>bold</b> &amp; <img src=x onerror=alert(1)>";
    page.write("c", &long);
    page.write("a", markup);
    page.shows(json!([["a", markup], ["b", "listed"], ["c", long]]));
    browser.click("tbody a");
    page.says("document.querySelector('#yaml').innerText", markup);
    assert_eq!(
        browser.eval("document.querySelectorAll('b, i, img').length"),
        0
    );

    page.write("b", "changed");
    page.delete("c");
    page.delete("a");
    page.shows(json!([["b", "changed"]]));

    browser.eval("(now => { Date.now = () => now() + 3600_000 * 30.5 })(Date.now)");
    browser.expect(
        "document.querySelector('tbody td:last-child').innerText",
        json!("30h"),
    );

    // A browser has six connections for each address.
    for _ in 1..7 {
        browser.open_window(&page.notes_url());
        page.is("Live");
    }
    page.write("b", "everywhere");
    browser.each_window(|| {
        assert_eq!(browser.eval("document.hidden"), false);
        page.shows(json!([["b", "everywhere"]]));
        page.is("Live");
    });
}

#[test]
#[ignore = "needs a control plane and Chromium; use tests/run"]
fn a_user_is_told_what_is_refused_or_cannot_exist() {
    let page = Dashboard::start("alice");
    let Dashboard { browser, notes, .. } = &page;
    page.write("a", "hers");
    browser.open(&page.url(""));
    browser.expect(
        "document.querySelectorAll('optgroup').length > 0",
        json!(true),
    );
    let groups =
        browser.eval("[...document.querySelectorAll('optgroup')].map(group => group.label)");
    let place = |group: &str| {
        groups
            .as_array()
            .unwrap()
            .iter()
            .position(|label| label == group)
            .unwrap()
    };
    assert!(place(&notes.group) < place("apps"), "{groups}");

    // RBAC gives her one namespace.
    browser.open(&page.url("resource=deployments.apps"));
    page.says(PROBLEM, "deployments.apps is forbidden");
    browser.click(&format!("option[value='notes.{}']", notes.group));
    let refusal = ControlPlane::shared()
        .client("alice")
        .get(&format!("/apis/{}/notes", notes.api_version()))
        .json();
    browser.expect(
        &format!("{PROBLEM}.split(/\\n+/).slice(0, 2)"),
        json!(["403 Forbidden", refusal["message"]]),
    );
    page.is("Not allowed");
    page.shows(json!([]));
    browser.enter("#namespace", &notes.namespace);
    page.shows(json!([["a", "hers"]]));
    browser.expect(PROBLEM, json!(""));

    browser.enter("#labels", "tier in (");
    page.says(PROBLEM, "400 Bad Request");
    browser.enter("#namespace", "Not A Namespace");
    page.says(PROBLEM, "\"Not A Namespace\" cannot be a namespace");
    assert_eq!(browser.eval(COUNT), "");

    browser.open(&page.url("resource=gadgets.example.com"));
    page.says(PROBLEM, "\"gadgets.example.com\" is not served");
    assert_eq!(browser.eval(HEADINGS), json!([]));
    assert_eq!(
        browser.eval("location.search"),
        "?resource=gadgets.example.com"
    );
}

#[test]
#[ignore = "needs a control plane and Chromium; use tests/run"]
fn a_user_who_may_not_watch_is_served_by_polling() {
    let page = Dashboard::start("alice");
    let Dashboard { browser, notes, .. } = &page;
    page.write("a", "hers");
    // This user may also see which namespaces there are.
    let port = free_port();
    let plane = ControlPlane::shared();
    let rules = json!([
        {"apiGroups": [notes.group], "resources": ["notes"], "verbs": ["list"]},
        {"apiGroups": [""], "resources": ["namespaces"], "verbs": ["list"]},
    ]);
    let account = format!("system:serviceaccount:{}:lister", notes.namespace);
    let accounts = format!("/api/v1/namespaces/{}/serviceaccounts", notes.namespace);
    plane
        .admin
        .post(&accounts, &json!({"metadata": {"name": "lister"}}))
        .ok();
    plane.grant(&account, None, rules);
    let kubectl = Kubectl::new(plane.service_account_kubeconfig(&notes.namespace, "lister"));
    let _proxy = kubectl.proxy(port, PROXY_FLAGS);
    browser.open(&format!(
        "http://127.0.0.1:{port}/static/?resource=notes.{}",
        notes.group
    ));
    page.is("Polling");
    page.write("a", "polled");
    page.shows(json!([[notes.namespace, "a", "polled"]]));
    // The server has no column for the namespace.
    browser.click("thead button");
    browser.click("#count-by option[value='metadata.namespace']");
    browser.expect(
        "document.querySelector('#values').textContent",
        json!(format!("{} 1", notes.namespace)),
    );
    page.write("a", "sorted");
    page.shows(json!([[notes.namespace, "a", "sorted"]]));
    browser.enter("#namespace", "misspelt");
    page.says(
        "document.querySelector('#hint').innerText",
        "\"misspelt\" was not found",
    );
}

/// Tokens have one group, so this needs a control plane of its own.
#[test]
#[ignore = "needs a control plane and Chromium; use tests/run"]
fn a_token_is_seen_to_expire() {
    let plane = ControlPlane::start();
    let server = plane.serve(binary(), &["--store=memory", "--tokens"]);
    let _registered = plane.register(&server);
    let port = free_port();
    let _proxy = plane.kubectl("admin").proxy(port, PROXY_FLAGS);
    let tokens = "/apis/delegate.example.com/v1/tokens";
    let token = json!({"apiVersion": "delegate.example.com/v1", "kind": "Token", "metadata": {"name": "brief"}, "spec": {}});
    plane.admin.post(tokens, &token).ok();
    let made = std::time::Instant::now();

    let browser = Browser::start();
    browser.open(&format!("http://127.0.0.1:{port}/static/"));
    let expired = format!("{ROWS}.map(row => row[{HEADINGS}.indexOf('Expired')])");
    browser.expect(&expired, json!(["false"]));
    let soon = made.elapsed().as_secs() + 4;
    plane
        .admin
        .patch(
            &format!("{tokens}/brief"),
            &json!({"spec": {"ttlSeconds": soon}}),
        )
        .ok();
    browser.expect(&expired, json!(["true"]));
    browser.expect(STATE, json!("Live"));
}
