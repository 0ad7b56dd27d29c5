use std::{fs, os::unix::fs::MetadataExt, process::Command, time::Instant};

use serde_json::{Value, json};

use super::{Client, PATIENCE, Process, eventually, free_port, scratch};

const FLAGS: &[&str] = &[
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--disable-dev-shm-usage",
    "--no-first-run",
    "--window-size=1280,900",
    // Nothing leaves loopback.
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
];

/// Headless Chromium, driven through the `chromedriver` on PATH.
pub struct Browser {
    driver: Client,
    session: String,
    _process: Process,
}

impl Browser {
    pub fn start() -> Self {
        let (port, profile) = (free_port(), scratch());
        let mut command = Command::new("chromedriver");
        let mut process = Process::spawn(command.arg(format!("--port={port}")));
        let driver = Client::plain(port);
        process.wait_until(|| driver.code("/status") == 200);

        let folder = format!("--user-data-dir={}", profile.path().display());
        let mut args = [FLAGS, &[&folder]].concat();
        // Chromium's sandbox does not start under root.
        if fs::metadata(profile.path()).unwrap().uid() == 0 {
            args.push("--no-sandbox");
        }
        let wanted =
            json!({"capabilities": {"alwaysMatch": {"goog:chromeOptions": {"args": args}}}});
        let id = driver.post("/session", &wanted).ok()["value"]["sessionId"].take();
        Self {
            driver,
            session: format!("/session/{}", id.as_str().unwrap()),
            _process: process,
        }
    }

    #[track_caller]
    pub fn open(&self, url: &str) {
        self.command("url", json!({"url": url}));
    }

    /// Opens another window, so that the earlier ones stay in view, and drives that one from now on.
    #[track_caller]
    pub fn open_window(&self, url: &str) {
        let window = self.command("window/new", json!({"type": "window"}));
        self.command("window", json!({"handle": window["handle"]}));
        self.open(url);
    }

    /// Calls `visit` with each window as the one that is driven.
    #[track_caller]
    pub fn each_window(&self, mut visit: impl FnMut()) {
        let handles = self
            .driver
            .get(&format!("{}/window/handles", self.session))
            .ok();
        for handle in handles["value"].as_array().unwrap() {
            self.command("window", json!({"handle": handle}));
            visit();
        }
    }

    #[track_caller]
    pub fn back(&self) {
        self.command("back", json!({}));
    }

    #[track_caller]
    pub fn reload(&self) {
        self.command("refresh", json!({}));
    }

    /// The value of a JavaScript expression.
    #[track_caller]
    pub fn eval(&self, expression: &str) -> Value {
        self.command(
            "execute/sync",
            json!({"script": format!("return {expression}"), "args": []}),
        )
    }

    /// Waits until a JavaScript expression has this value.
    #[track_caller]
    pub fn expect(&self, expression: &str, expected: Value) {
        let start = Instant::now();
        eventually(expression, || {
            let value = self.eval(expression);
            assert!(
                start.elapsed() < PATIENCE / 2,
                "{expression} is {value}, not {expected}"
            );
            value == expected
        });
    }

    #[track_caller]
    pub fn click(&self, selector: &str) {
        self.command(
            &format!("element/{}/click", self.element(selector)),
            json!({}),
        );
    }

    /// Types `text` over what the field holds, and presses Enter.
    #[track_caller]
    pub fn enter(&self, selector: &str, text: &str) {
        // https://w3c.github.io/webdriver/#keyboard-actions
        const SELECT_ALL_AND_ERASE: &str = "\u{e009}a\u{e000}\u{e003}";
        const ENTER: char = '\u{e007}';
        let keys = format!("{SELECT_ALL_AND_ERASE}{text}{ENTER}");
        self.command(
            &format!("element/{}/value", self.element(selector)),
            json!({"text": keys}),
        );
    }

    /// Types into whatever has the focus.
    #[track_caller]
    pub fn press(&self, keys: &str) {
        let strokes = keys.chars().flat_map(|key| {
            ["keyDown", "keyUp"].map(|stroke| json!({"type": stroke, "value": key}))
        });
        let keyboard = json!({"type": "key", "id": "keyboard", "actions": Vec::from_iter(strokes)});
        self.command("actions", json!({"actions": [keyboard]}));
    }

    /// Sets the size of the page itself, which can be less than a window's least.
    #[track_caller]
    pub fn resize(&self, width: u32, height: u32) {
        let size =
            json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.devtools("Emulation.setDeviceMetricsOverride", size);
    }

    /// Runs `script` in each page that is opened from now on, before the page's own.
    #[track_caller]
    pub fn preload(&self, script: &str) {
        self.devtools(
            "Page.addScriptToEvaluateOnNewDocument",
            json!({"source": script}),
        );
    }

    #[track_caller]
    fn devtools(&self, method: &str, parameters: Value) {
        self.command(
            "goog/cdp/execute",
            json!({"cmd": method, "params": parameters}),
        );
    }

    #[track_caller]
    fn element(&self, selector: &str) -> String {
        let found = self.command(
            "element",
            json!({"using": "css selector", "value": selector}),
        );
        found
            .as_object()
            .unwrap()
            .values()
            .next()
            .unwrap()
            .as_str()
            .unwrap()
            .into()
    }

    #[track_caller]
    fn command(&self, name: &str, body: Value) -> Value {
        self.driver
            .post(&format!("{}/{name}", self.session), &body)
            .ok()["value"]
            .take()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = self.driver.try_send("DELETE", &self.session, "", "");
    }
}
