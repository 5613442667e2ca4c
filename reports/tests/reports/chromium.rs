//! Drives Chromium over its DevTools pipe, which needs neither a port nor a driver.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::MetadataExt;
use std::process::{Child, ChildStdout, Command, Stdio};

use exl3_reports::Report;
use serde_json::{Value, json};
use tempfile::TempDir;

const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
    --disable-component-update --disable-sync --window-size=1280,800 --remote-debugging-pipe";

pub struct Page {
    browser: Child,
    replies: BufReader<ChildStdout>,
    session: Value,
    last_id: u64,
    loaded: bool,
    folder: TempDir,
}

impl Page {
    /// Opens a report. From here on, any console message, script error or fetch fails the test.
    pub fn open(report: &Report, fragment: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("index.html"), report.html()).unwrap();
        let is_root = folder.path().metadata().unwrap().uid() == 0;
        // Chromium reads commands from descriptor 3 and answers on 4. The time limit ends a test that hangs.
        let mut browser = Command::new("sh")
            .args(["-c", r#"exec timeout 180 "${CHROMIUM:-chromium}" "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1"#, "sh"])
            .args(FLAGS.split_whitespace().chain(is_root.then_some("--no-sandbox")))
            .arg(format!("--user-data-dir={}/profile", folder.path().display()))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let replies = BufReader::new(browser.stdout.take().unwrap());
        let mut page = Self { browser, replies, session: Value::Null, last_id: 0, loaded: false, folder };
        let target = page.call("Target.createTarget", json!({"url": "about:blank"}))["targetId"].take();
        page.session =
            page.call("Target.attachToTarget", json!({"targetId": target, "flatten": true}))["sessionId"].take();
        for domain in ["Runtime", "Log", "Network", "Page", "Performance"] {
            page.call(&format!("{domain}.enable"), json!({}));
        }
        page.call("Emulation.setFocusEmulationEnabled", json!({"enabled": true}));
        page.loaded = false;
        page.call(
            "Page.navigate",
            json!({"url": format!("file://{}/index.html#{fragment}", page.folder.path().display())}),
        );
        while !page.loaded {
            page.receive();
        }
        page
    }

    fn receive(&mut self) -> Value {
        let mut bytes = Vec::new();
        self.replies.read_until(0, &mut bytes).unwrap();
        assert_eq!(bytes.pop(), Some(0), "Chromium ended, or is neither on PATH nor named by CHROMIUM");
        let message: Value = serde_json::from_slice(&bytes).unwrap();
        match message["method"].as_str().unwrap_or_default() {
            "Page.loadEventFired" => self.loaded = true,
            "Runtime.exceptionThrown" | "Runtime.consoleAPICalled" | "Log.entryAdded" => panic!("{message}"),
            "Network.requestWillBeSent" => {
                let url = message["params"]["request"]["url"].as_str().unwrap();
                assert!(url.ends_with("/index.html") || url.starts_with("data:"), "the page fetched {url}");
            }
            _ => {}
        }
        message
    }

    pub fn call(&mut self, method: &str, params: Value) -> Value {
        self.last_id += 1;
        let mut message = json!({"id": self.last_id, "method": method, "params": params});
        if !self.session.is_null() {
            message["sessionId"] = self.session.clone();
        }
        self.browser.stdin.as_ref().unwrap().write_all(format!("{message}\0").as_bytes()).unwrap();
        loop {
            let mut reply = self.receive();
            if reply["id"] == self.last_id {
                assert!(reply["error"].is_null(), "{method}: {reply}");
                return reply["result"].take();
            }
        }
    }

    /// The value of a script, run once the page has drawn what came before.
    pub fn eval(&mut self, script: &str) -> Value {
        let expression = format!("new Promise(requestAnimationFrame).then(() => {script})");
        let mut result = self
            .call("Runtime.evaluate", json!({"expression": expression, "awaitPromise": true, "returnByValue": true}));
        assert!(result["exceptionDetails"].is_null(), "{script}: {result}");
        result["result"]["value"].take()
    }

    pub fn each(&mut self, selector: &str, property: &str) -> Vec<Value> {
        let found = self.eval(&format!("[...document.querySelectorAll({})].map(e => e.{property})", json!(selector)));
        serde_json::from_value(found).unwrap()
    }

    pub fn texts(&mut self, selector: &str) -> Vec<String> {
        self.each(selector, "textContent").iter().map(|text| text.as_str().unwrap().into()).collect()
    }

    /// Clicks with the mouse, so that it misses an element that something else covers.
    pub fn click(&mut self, selector: &str) {
        self.eval(&format!("document.querySelector({}).scrollIntoView({{block: 'center'}})", json!(selector)));
        let rect = self.each(selector, "getBoundingClientRect().toJSON()").remove(0);
        let middle = |start: &str, size: &str| rect[start].as_f64().unwrap() + rect[size].as_f64().unwrap() / 2.0;
        let (x, y) = (middle("x", "width"), middle("y", "height"));
        for kind in ["mousePressed", "mouseReleased"] {
            self.call(
                "Input.dispatchMouseEvent",
                json!({"type": kind, "x": x, "y": y, "button": "left", "clickCount": 1}),
            );
        }
    }

    pub fn press(&mut self, key: &str) {
        let (code, text) = match key {
            "Tab" => (9, ""),
            "Enter" => (13, "\r"),
            "Escape" => (27, ""),
            _ => (0, if key.len() == 1 { key } else { "" }),
        };
        for kind in ["keyDown", "keyUp"] {
            self.call(
                "Input.dispatchKeyEvent",
                json!({"type": kind, "key": key, "windowsVirtualKeyCode": code, "text": text}),
            );
        }
    }

    pub fn type_text(&mut self, text: &str) {
        text.chars().for_each(|key| self.press(&key.to_string()));
    }

    /// Spent by the page's main thread, which a busy machine does not inflate.
    pub fn processor_seconds(&mut self) -> f64 {
        self.eval("0");
        let metrics = self.call("Performance.getMetrics", json!({}));
        let time = metrics["metrics"].as_array().unwrap().iter().find(|metric| metric["name"] == "ThreadTime");
        time.unwrap()["value"].as_f64().unwrap()
    }

    pub fn focused(&mut self) -> String {
        self.eval("document.activeElement.ariaLabel ?? document.activeElement.textContent").as_str().unwrap().into()
    }
}

impl Drop for Page {
    fn drop(&mut self) {
        // Waiting closes the pipe first, which ends Chromium.
        self.browser.wait().ok();
    }
}
