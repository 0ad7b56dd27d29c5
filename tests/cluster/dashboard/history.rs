//! An object's timeline, and the deleted objects.

use serde_json::{Value, json};

use super::{COUNT, COUNTS, Dashboard, ENTER, ESCAPE, FOCUSED, HEADINGS, PROBLEM, ROWS, TAB, YAML};
use crate::support::ControlPlane;

const KEEP_ALL: &[&str] = &["--keep-revisions=*=7d", "--keep-deleted=*=90d"];
const VERBS: &str = "[...document.querySelectorAll('#steps .verb')].map(verb => verb.textContent)";
const USERS: &str = "[...document.querySelectorAll('#steps .user')].map(user => user.textContent)";
/// The lines of each step.
const STEPS: &str = "[...document.querySelectorAll('#steps .difference')].map(lines => [...lines.children].map(line => line.textContent))";
const NOTE: &str = "document.querySelector('#timeline-note').innerText";
const CHOSEN: &str = "document.querySelector('#existence [aria-pressed=true]').textContent";
/// Without what a deleted object's name ends with.
const OLD_NAMES: &str = "[...document.querySelectorAll('tbody a')].slice(0, 3).map(link => link.textContent.replace(/-[0-9a-f]{13}$/, '-…'))";
/// Counts the page's sockets, and the revisions that it has been sent.
const SPY: &str = "
    Object.assign(window, {sockets: 0, revisions: 0});
    window.WebSocket = class extends WebSocket {
        constructor(url) { super(url); sockets++; }
    };
    const realFetch = fetch;
    window.fetch = async (path, options) => {
        if (!path.includes('/history?')) return realFetch(path, options);
        if (window.isDown) return new Response('down', {status: 503});
        const response = await realFetch(path, options);
        const {items} = await response.clone().json();
        revisions += items?.length ?? 0;
        return response;
    };";

fn is_shown(selector: &str) -> String {
    format!("document.querySelector('{selector}').checkVisibility()")
}

impl Dashboard {
    /// Alice may read all that is kept.
    fn with_history() -> Self {
        let page = Self::start_with("alice", KEEP_ALL);
        page.allow(&["notes/history", "deletednotes"]);
        page.browser.preload(SPY);
        page
    }

    fn allow(&self, resources: &[&str]) {
        let Self { notes, .. } = self;
        let rule =
            json!({"apiGroups": [notes.group], "resources": resources, "verbs": ["get", "list"]});
        ControlPlane::shared().grant("alice", Some(&notes.namespace), json!([rule]));
    }

    fn open_note(&self, name: &str) {
        let (url, namespace) = (self.notes_url(), &self.notes.namespace);
        self.browser
            .open(&format!("{url}&object={namespace}/{name}"));
    }

    #[track_caller]
    fn last_step_is(&self, lines: Value) {
        self.browser.expect(&format!("{STEPS}[0]"), lines);
    }
}

#[test]
#[ignore = "needs a control plane and Chromium; use tests/run"]
fn a_server_is_shown_whole_before_the_aggregator_has_noticed_that_it_is_back() {
    // What kube-apiserver answers for up to a minute, if its last look at the server failed.
    const STALE_DISCOVERY: &str = "{
        const realFetch = fetch;
        window.fetch = async (path, options) => {
            const response = await realFetch(path, options);
            if (path !== '/apis') return response;
            const {items} = await response.json();
            for (const group of items) group.versions = group.versions.map(({version}) => ({version, freshness: 'Stale'}));
            return Response.json({items});
        };
    }";
    let page = Dashboard::with_history();
    page.browser.preload(STALE_DISCOVERY);
    page.write("a", "first");
    page.open_note("a");
    page.shows(json!([["a", "first"]]));
    page.is("Live");
    page.browser.expect(VERBS, json!(["create"]));
    page.browser.expect(&is_shown("#existence"), json!(true));
}

#[test]
#[ignore = "needs a control plane and Chromium; use tests/run"]
fn a_timeline_says_who_changed_what_and_follows_the_object() {
    let page = Dashboard::with_history();
    let Dashboard { browser, notes, .. } = &page;
    let change = |spec: Value| page.patch("a", json!({"spec": spec}));
    let markup = "<b>bold</b><img src=x>";
    page.write("a", "first");
    ControlPlane::shared()
        .client("alice")
        .patch(
            &format!("{}/a", notes.path),
            &json!({"spec": {"text": markup}}),
        )
        .ok();
    page.open_notes();
    browser.click("tbody a");
    browser.expect(VERBS, json!(["patch", "create"]));
    assert_eq!(browser.eval(USERS), json!(["alice", "admin"]));
    assert_eq!(
        browser.eval(STEPS),
        json!([
            ["spec.text", "- \"first\"", format!("+ \"{markup}\"")],
            ["spec.text", "+ \"first\""]
        ])
    );
    assert_eq!(
        browser.eval("document.querySelectorAll('b, img').length"),
        0
    );
    let history = page
        .server
        .admin
        .get(&format!("{}/a/history", notes.path))
        .ok();
    assert_eq!(
        browser.eval("document.querySelector('#steps time').dateTime"),
        history["items"][0]["time"]
    );
    assert_eq!(browser.eval(&is_shown("#older")), false);

    // Text is compared by its lines, a list by its items, and a number with every digit.
    change(
        json!({"text": "a\nb\nc\nd", "list": [{"n": 1}, {"n": 2}], "size": 9007199254740992u64}),
    );
    change(json!({"text": "a\nB\nc\nd\ne", "size": 9007199254740993u64}));
    page.last_step_is(json!([
        "spec.size",
        "- 9007199254740992",
        "+ 9007199254740993",
        "spec.text, line 2",
        "- b",
        "+ B",
        "spec.text, line 5",
        "+ e",
    ]));
    change(json!({"list": [{"n": 0}, {"n": 1}, {"n": 2}], "size": null, "constructor": {}}));
    page.last_step_is(json!([
        "spec.constructor",
        "+ {}",
        "spec.list[0].n",
        "+ 0",
        "spec.size",
        "- 9007199254740993",
    ]));

    // A failure leaves the steps, and is made up for.
    browser.eval("window.isDown = true");
    page.patch("a", json!({"metadata": {"labels": {"a.io/b": "c"}}}));
    page.says(NOTE, "503");
    assert_eq!(browser.eval(&format!("{STEPS}.length")), 5);
    browser.eval("window.isDown = false");
    page.last_step_is(json!(["metadata.labels[a.io/b]", "+ \"c\""]));
    browser.expect(NOTE, json!(""));

    // It outlasts the object, which is not compared with a later one of its name.
    page.delete("a");
    page.says(YAML, "404 Not Found");
    browser.expect(&format!("{VERBS}[0]"), json!("delete"));
    page.write("a", "again");
    page.last_step_is(json!(["spec.text", "+ \"again\""]));
    page.says(
        "document.querySelector('#steps').innerText",
        "An earlier object of this name",
    );

    // What has been erased leaves the page at the next change.
    page.server
        .admin
        .delete(&format!("{}/a/history", notes.path))
        .ok();
    change(json!({"text": "clean"}));
    page.last_step_is(json!(["spec.text", "- \"again\"", "+ \"clean\""]));
    assert_eq!(browser.eval(&format!("{STEPS}.length")), 2);
}

#[test]
#[ignore = "needs a control plane and Chromium; use tests/run"]
fn a_long_timeline_is_read_on_demand_by_keyboard_in_a_narrow_window() {
    let page = Dashboard::with_history();
    let browser = &page.browser;
    let added = format!("{STEPS}.map(lines => lines.at(-1))");
    let down_from = |newest: usize, count: usize| {
        Value::from_iter((0..count).map(|n| format!("+ \"{}\"", newest - n)))
    };
    (1..=200).for_each(|n| page.write("a", &n.to_string()));
    browser.resize(380, 700);
    page.open_note("a");
    browser.expect(&added, down_from(200, 22));
    assert_eq!(browser.eval("revisions"), 23);
    let fit = "['#yaml', '#timeline'].map(selector => {
        const {right, bottom, height} = document.querySelector(selector).getBoundingClientRect();
        return right <= innerWidth && bottom <= innerHeight && height > 100;
    })";
    assert_eq!(browser.eval(fit), json!([true, true]));

    // The focus goes to the first of the older steps, and stays there when a new one comes.
    page.says(YAML, "managedFields:");
    browser.press(&TAB.repeat(2));
    assert_eq!(browser.eval(FOCUSED), "timeline");
    for count in (42..200).step_by(20).chain([200]) {
        browser.press(TAB);
        assert_eq!(browser.eval(FOCUSED), "older");
        browser.press(ENTER);
        browser.expect(&added, down_from(200, count));
    }
    assert_eq!(browser.eval(&is_shown("#older")), false);
    page.write("a", "201");
    browser.expect(&added, down_from(201, 201));
    page.says(FOCUSED, "+ \"18\"");
    browser.press(ESCAPE);
    browser.expect(FOCUSED, json!("a"));
}

#[test]
#[ignore = "needs a control plane and Chromium; use tests/run"]
fn of_a_large_object_few_revisions_are_read_and_only_the_changes_are_drawn() {
    let page = Dashboard::with_history();
    let browser = &page.browser;
    let mut lines = Vec::from_iter((1..=20_000).map(|n| format!("{n:040}")));
    page.write("a", "");
    for n in 0..12 {
        lines[n] = "early".into();
        lines[19_000 + n] = "late".into();
        let blob = format!("{}<{n}>", "x".repeat(150_000));
        page.patch(
            "a",
            json!({"spec": {"blob": blob, "file": lines.join("\n")}}),
        );
    }
    page.open_note("a");
    let kept = "x".repeat(38);
    page.last_step_is(json!([
        "spec.blob",
        format!("- …{kept}<10>\""),
        format!("+ …{kept}<11>\""),
        "spec.file, line 12",
        format!("- {:040}", 12),
        "+ early",
        "spec.file, line 19012",
        format!("- {:040}", 19_012),
        "+ late",
    ]));
    assert_eq!(browser.eval(&is_shown("#older")), true);
    assert!(browser.eval("revisions").as_u64().unwrap() <= 7);

    // A long difference is folded, and a very long one is cut.
    page.patch("a", json!({"spec": {"file": null}}));
    browser.expect(&format!("{STEPS}[0].length"), json!(12));
    browser.click("#steps button");
    browser.expect(
        &format!("{STEPS}[0].at(-1)"),
        json!("and 19,900 more lines"),
    );
}

#[test]
#[ignore = "needs a control plane and Chromium; use tests/run"]
fn deleted_objects_are_queried_beside_the_live_ones() {
    let page = Dashboard::with_history();
    let Dashboard { browser, notes, .. } = &page;
    for n in 100..205 {
        page.write(&format!("n{n}"), if n % 5 == 0 { "buzz" } else { "plain" });
        page.delete(&format!("n{n}"));
    }
    page.write("living", "here");
    page.open_notes();
    let offered = format!(
        "[...document.querySelectorAll('optgroup[label=\"{}\"] option')].map(option => option.text)",
        notes.group
    );
    assert_eq!(browser.eval(&offered), json!(["notes"]));
    assert_eq!(browser.eval(CHOSEN), "Live");

    browser.eval("sockets = 0");
    browser.click("#deleted");
    browser.expect(COUNT, json!("105 objects"));
    page.is("Polling");
    assert_eq!(browser.eval(FOCUSED), "deleted");
    assert_eq!(
        browser.eval(HEADINGS),
        json!(["Name", "<i>Text</i>", "Age", "Deleted", "Deleted By"])
    );
    browser.click("#next");
    browser.expect(OLD_NAMES, json!(["n200-…", "n201-…", "n202-…"]));
    browser.click("thead th:nth-child(1) button");
    browser.expect(OLD_NAMES, json!(["n100-…", "n101-…", "n102-…"]));
    browser.click("thead th:nth-child(1) button");
    browser.expect(OLD_NAMES, json!(["n204-…", "n203-…", "n202-…"]));

    // The rows and the counts are polled.
    browser.click("#count-by option[value='Deleted By']");
    browser.expect(COUNTS, json!(["admin 105"]));
    page.write("hers", "draft");
    page.write("hers", "final");
    ControlPlane::shared()
        .client("alice")
        .delete(&format!("{}/hers", notes.path))
        .ok();
    browser.expect(COUNTS, json!(["admin 105", "alice 1"]));
    browser.expect(COUNT, json!("106 objects"));
    browser.enter("#search", "n20");
    browser.expect(COUNT, json!("5 objects"));
    browser.enter("#search", "");
    browser.expect(COUNT, json!("106 objects"));
    browser.expect(COUNTS, json!(["admin 105", "alice 1"]));
    browser.click("#values button:nth-child(2)");
    browser.expect(OLD_NAMES, json!(["hers-…"]));
    browser.click("thead th:nth-child(4) button");
    assert_eq!(browser.eval("sockets"), 0);

    // The panel has the timeline of the old name.
    browser.click("tbody a");
    page.says(YAML, "kind: DeletedNote\n");
    browser.expect(VERBS, json!(["delete", "patch", "create"]));
    assert_eq!(browser.eval(USERS), json!(["alice", "admin", "admin"]));

    // A later object of that name is told apart from it.
    page.write("hers", "namesake");
    page.delete("hers");
    browser.expect(
        "[...document.querySelectorAll('.namesake')].map(mark => mark.textContent)",
        json!(["Another object of this name", "", "This object", "", ""]),
    );

    // The live objects lack the columns that were chosen, and Back brings those choices back.
    browser.click("#live");
    browser.expect(ROWS, json!([["living", "here"]]));
    page.is("Live");
    browser.back();
    browser.expect(OLD_NAMES, json!(["hers-…"]));
    browser.reload();
    browser.expect(&format!("{VERBS}.length"), json!(5));
    assert_eq!(browser.eval(CHOSEN), "Deleted");

    // The name that kubectl takes leads to the same view.
    browser.open(&page.notes_url().replace("=notes.", "=deletednotes."));
    browser.expect(COUNT, json!("107 objects"));
    assert_eq!(browser.eval(CHOSEN), "Deleted");
}

#[test]
#[ignore = "needs a control plane and Chromium; use tests/run"]
fn an_object_at_cluster_scope_has_a_timeline_live_and_deleted() {
    let page = Dashboard::start_at("Cluster", "alice", KEEP_ALL);
    let Dashboard { browser, notes, .. } = &page;
    let rule =
        json!({"apiGroups": [notes.group], "resources": ["*"], "verbs": ["get", "list", "watch"]});
    ControlPlane::shared().grant("alice", None, json!([rule]));

    let (admin, path) = (
        &page.server.admin,
        format!("/apis/{}/v1/notes", notes.group),
    );
    admin.post(&path, &notes.note("a", "first")).ok();
    let (a, edit) = (format!("{path}/a"), json!({"spec": {"text": "second"}}));
    admin.patch(&a, &edit).ok();
    browser.open(&page.url(&format!("resource=notes.{}", notes.group)));
    page.shows(json!([["a", "second"]]));
    browser.click("tbody a");
    browser.expect(VERBS, json!(["patch", "create"]));

    admin.delete(&a).ok();
    browser.open(&page.url(&format!("resource=deletednotes.{}", notes.group)));
    browser.expect(OLD_NAMES, json!(["a-…"]));
    browser.click("tbody a");
    browser.expect(VERBS, json!(["delete", "patch", "create"]));
}

#[test]
#[ignore = "needs a control plane and Chromium; use tests/run"]
fn a_user_is_told_when_the_past_is_refused_or_missing() {
    let page = Dashboard::start_with("alice", KEEP_ALL);
    let browser = &page.browser;
    page.write("a", "hers");
    page.open_note("a");
    page.says(
        NOTE,
        "You may not read this history. It needs get on notes/history.",
    );
    page.says(YAML, "text: hers\n");
    browser.click("#deleted");
    page.says(PROBLEM, "cannot list resource \"deletednotes\"");
    page.is("Not allowed");
    browser.click("#live");
    page.shows(json!([["a", "hers"]]));

    // A refusal may be remembered for a while, so this asks about another name.
    page.allow(&["notes/history"]);
    page.open_note("b");
    browser.expect(NOTE, json!("No history is kept of this name."));
    page.write("b", "new");
    browser.expect(VERBS, json!(["create"]));
    browser.expect(NOTE, json!(""));
}

#[test]
#[ignore = "needs a control plane and Chromium; use tests/run"]
fn a_resource_that_keeps_nothing_has_no_timeline_and_no_switch() {
    let page = Dashboard::start("alice");
    let browser = &page.browser;
    page.write("a", "hers");
    page.open_note("a");
    page.says(YAML, "text: hers\n");
    assert_eq!(browser.eval(&is_shown("#timeline")), false);
    assert_eq!(browser.eval(&is_shown("#existence")), false);

    // A link can outlast the setting.
    browser.open(&format!("{}&deleted=true", page.notes_url()));
    page.says(PROBLEM, "are not kept");
    browser.click("#live");
    page.shows(json!([["a", "hers"]]));
}
