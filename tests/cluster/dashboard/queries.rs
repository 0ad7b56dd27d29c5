//! The page asks only for what it shows.

use serde_json::json;

use super::{COUNT, COUNTS, FIRST_NAMES, PROBLEM, ROWS, finding::numbered_notes};

/// Records the page's sockets and the most rows in any answer, and gives 429 to queries while `busy` is set.
const SPY: &str = "
    Object.assign(window, {sockets: [], mostRows: 0, busy: true, refused: 0});
    window.WebSocket = class extends WebSocket {
        constructor(url) { super(url); sockets.push(this); }
    };
    const realFetch = fetch;
    window.fetch = async (path, options) => {
        if (!path.includes('/notes?')) return realFetch(path, options);
        if (busy) return refused++, new Response('{}', {status: 429, headers: {'retry-after': '1'}});
        const response = await realFetch(path, options);
        const {rows} = await response.clone().json();
        mostRows = Math.max(mostRows, rows?.length ?? 0);
        return response;
    };";
const SOCKETS: &str = "sockets.filter(socket => socket.readyState <= WebSocket.OPEN).length";
const RANGE: &str = "document.querySelector('#range').textContent";

#[test]
#[ignore = "needs a control plane and Chromium; use tests/run"]
fn one_window_is_held_and_is_filtered_and_counted_live() {
    let page = numbered_notes(1000);
    let browser = &page.browser;
    let filter = |column: &str, operator: &str, value: &str| {
        browser.click(&format!("#column option[value='{column}']"));
        browser.click(&format!("#operator option[value='{operator}']"));
        browser.enter("#value", value);
    };

    // A busy server is asked again, and a page past the end becomes the last.
    browser.preload(SPY);
    browser.open(&format!("{}&sort=Size&page=99", page.notes_url()));
    browser.expect("refused > 1", json!(true));
    page.is("Loading");
    assert_eq!(browser.eval(PROBLEM), "");
    browser.eval("busy = false");
    browser.expect(RANGE, json!("901–1,000"));
    browser.click("#previous");
    browser.expect(FIRST_NAMES, json!(["n801", "n802", "n803"]));
    page.is("Live");
    browser.expect(SOCKETS, json!(1));

    // A change before the window shifts it, and one after it shows in the total.
    page.delete("n1");
    browser.expect(FIRST_NAMES, json!(["n802", "n803", "n804"]));
    assert_eq!(browser.eval(COUNT), "999 objects");
    page.delete("n1000");
    browser.expect(COUNT, json!("998 objects"));

    // A watch that ends, as after a 410, is replaced.
    browser.eval("sockets.at(-1).close()");
    browser.expect(SOCKETS, json!(1));
    page.is("Live");

    filter("Size", "<=", "many");
    page.says(PROBLEM, "the value must be a number");
    browser.click("#filters button");
    browser.expect(COUNT, json!("998 objects"));
    filter("Size", "<=", "10");
    browser.expect(COUNT, json!("9 objects"));

    browser.click("#count-by option[value='<i>Text</i>']");
    browser.expect(COUNTS, json!(["(none) 6", "fizz 3"]));
    let odd = r"<b>a,b=c\d|e</b>";
    page.patch("n2", json!({"spec": {"text": odd}}));
    page.patch("n4", json!({"spec": {"text": null}}));
    let counts = json!(["(none) 5", "fizz 3", format!("{odd} 1")]);
    browser.expect(COUNTS, counts.clone());
    browser.click("#values button:nth-child(2)");
    browser.expect(FIRST_NAMES, json!(["n3", "n6", "n9"]));
    browser.click("#values button:nth-child(3)");
    page.shows(json!([["n2", "2", odd]]));
    assert_eq!(browser.eval(COUNTS), counts);
    assert_eq!(browser.eval("document.querySelectorAll('b, i').length"), 0);
    browser.click("#values button:nth-child(1)");
    browser.expect(COUNT, json!("5 objects"));
    browser.click("#values [aria-pressed=true]");
    browser.expect(COUNT, json!("9 objects"));
    browser.expect(SOCKETS, json!(2));
    browser.click("#count-by option[value='']");
    browser.expect(SOCKETS, json!(1));

    // What is typed is never read as more terms.
    filter("<i>Text</i>", "~=", r"A,B=C\D");
    browser.expect(&format!("{ROWS}.map(row => row[0])"), json!(["n2"]));
    browser.enter("#search", "n2,@top=1");
    browser.expect(COUNT, json!("0 objects"));
    assert_eq!(browser.eval(PROBLEM), "");
    assert_eq!(browser.eval("mostRows"), 100);
}
