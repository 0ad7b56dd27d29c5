//! Scrolling, the keyboard, small windows and Back.

use serde_json::json;

use super::{COUNT, ENTER, ESCAPE, FIRST_NAMES, FOCUSED, TAB, YAML, finding::numbered_notes};

const SCROLLED: &str = "document.querySelector('#scroller').scrollTop";
/// Whether the first row's link is what a click on its place would hit.
const FIRST_IS_VISIBLE: &str = "(link => {
    const {x, y, width, height} = link.getBoundingClientRect();
    return document.elementFromPoint(x + width / 2, y + height / 2) === link;
})(document.querySelector('tbody a'))";

#[test]
#[ignore = "needs a control plane and Chromium; use tests/run"]
fn the_page_keeps_the_users_place_at_any_size() {
    let page = numbered_notes(300);
    let browser = &page.browser;
    let resize = |name: &str, size: i32| page.patch(name, json!({"spec": {"size": size}}));
    // An imported object has no `managedFields`.
    page.write("n21", "fizz");
    page.open_notes();

    // A new order or search starts at its first row.
    browser.eval(&format!("{SCROLLED} = 1500"));
    browser.click("thead th:nth-child(2) button");
    browser.expect(FIRST_NAMES, json!(["n1", "n2", "n3"]));
    assert_eq!(browser.eval(SCROLLED), 0);
    assert_eq!(browser.eval(FOCUSED), "Size");
    browser.eval(&format!("{SCROLLED} = 1500"));
    browser.enter("#search", "n2");
    browser.expect(FIRST_NAMES, json!(["n2", "n20", "n21"]));
    assert_eq!(browser.eval(SCROLLED), 0);

    // A row keeps the focus when it moves.
    browser.eval("document.querySelectorAll('tbody a')[2].focus()");
    resize("n21", 0);
    browser.expect(FIRST_NAMES, json!(["n21", "n2", "n20"]));
    assert_eq!(browser.eval(FOCUSED), "n21");

    // The panel takes the focus, keeps it through a change, and gives it back.
    browser.press(ENTER);
    page.says(YAML, "managedFields:");
    assert_eq!(browser.eval(FOCUSED), "yaml");
    browser.press(TAB);
    resize("n21", -1);
    page.says(YAML, "size: -1\n");
    assert_eq!(browser.eval(FOCUSED), "managedFields:");
    browser.press(ESCAPE);
    browser.expect("document.querySelector('#details').hidden", json!(true));
    assert_eq!(browser.eval(FOCUSED), "n21");

    // Back discards a label that was not entered.
    browser.click("#labels");
    browser.press("ending=5");
    browser.back();
    browser.expect("document.querySelector('#labels').value", json!(""));

    // The YAML follows an object that has left the rows.
    browser.enter("#labels", "ending=21");
    browser.expect(COUNT, json!("2 objects"));
    browser.click("tbody a");
    page.says(YAML, "name: n21\n");
    page.patch("n21", json!({"metadata": {"labels": null}}));
    browser.expect(COUNT, json!("1 object"));
    resize("n21", 77);
    page.says(YAML, "size: 77\n");
    page.delete("n21");
    page.says(YAML, "404 Not Found");

    // In a narrow window the panel covers the rows, so a search closes it.
    browser.resize(640, 300);
    browser.enter("#search", "n121");
    browser.expect(FIRST_NAMES, json!(["n121"]));
    browser.expect(FIRST_IS_VISIBLE, json!(true));

    page.open_notes();
    browser.expect(FIRST_IS_VISIBLE, json!(true));
    browser.click("#next");
    browser.expect(
        "document.querySelector('#range').innerText",
        json!("101–200"),
    );
}
