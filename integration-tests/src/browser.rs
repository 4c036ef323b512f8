//! Headless Chromium, driven through chromedriver.

use std::{
    os::unix::process::CommandExt,
    process::Command,
    sync::{Mutex, MutexGuard, PoisonError},
    thread,
};

use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use serde_json::{Value, json};
use tempfile::TempDir;
use ureq::Agent;

use crate::{PATIENCE, Run, eventually, host_has, scratch, until};

const FLAGS: [&str; 9] = [
    "--headless",
    // Its sandbox refuses root, and it is shown only our own pages.
    "--no-sandbox",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--window-size=1280,900",
    // It reaches nothing but loopback.
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.*",
];

/// Starting one takes a small machine's whole attention, so tests take turns.
static TURN: Mutex<()> = Mutex::new(());

/// Dropping it leaves no process behind.
pub struct Browser {
    driver: Run,
    agent: Agent,
    /// The URL beneath which its commands are.
    session: String,
    _home: TempDir,
    _turn: MutexGuard<'static, ()>,
}

impl Browser {
    pub const TAB: &str = "\u{e004}";
    pub const ENTER: &str = "\u{e007}";
    pub const ESCAPE: &str = "\u{e00c}";

    /// None if the test must be skipped.
    pub fn start() -> Option<Self> {
        let is_there = Command::new("chromedriver").arg("--version").output().is_ok();
        if !host_has("chromium and chromium-driver", is_there) {
            return None;
        }
        let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let (home, mut command) = (scratch(), Command::new("chromedriver"));
        command.arg("--port=0").env("HOME", home.path()).env("TMPDIR", home.path()).process_group(0);
        // Not the server's, so that a time in the wrong zone shows.
        let mut driver = Run::start(command.env("TZ", "Asia/Kolkata"));
        let port: u16 = eventually("chromedriver to start", || {
            // It takes a free port of IPv6, and exits if the same of IPv4 is in use.
            if driver.has_ended() {
                driver = Run::start(&mut command);
            }
            driver.stdout().split_once("successfully on port ")?.1.split_once('.')?.0.parse().ok()
        });
        let agent = Agent::config_builder()
            .proxy(None)
            .http_status_as_error(false)
            .timeout_global(Some(2 * PATIENCE));
        let session = format!("http://127.0.0.1:{port}/session");
        let mut browser = Self { driver, agent: agent.build().into(), session, _home: home, _turn: turn };
        let wanted =
            json!({ "goog:chromeOptions": { "args": FLAGS }, "goog:loggingPrefs": { "browser": "ALL" } });
        let begun = browser.call("", json!({ "capabilities": { "alwaysMatch": wanted } })).unwrap();
        browser.session += &format!("/{}", begun["sessionId"].as_str().unwrap());
        Some(browser)
    }

    #[track_caller]
    pub fn go(&self, url: &str) {
        self.call("/url", json!({ "url": url })).unwrap();
    }

    /// The value of an expression in the page. It is null if that fails, as it does between two pages.
    pub fn value(&self, expression: &str) -> Value {
        let script = format!("return ({expression})");
        self.call("/execute/sync", json!({ "script": script, "args": [] })).unwrap_or_default()
    }

    #[track_caller]
    pub fn until(&self, expression: &str) {
        until(expression, || self.value(expression) == true);
    }

    /// What can be seen of the first element that `selector` matches.
    pub fn text(&self, selector: &str) -> String {
        let text = self.value(&format!("document.querySelector({}).innerText", json!(selector)));
        text.as_str().unwrap_or_default().to_owned()
    }

    #[track_caller]
    pub fn sees(&self, selector: &str, words: &str) {
        until(&format!("`{words}` in {selector}"), || self.text(selector).contains(words));
    }

    /// Waits until the element is there and can be clicked.
    #[track_caller]
    pub fn click(&self, selector: &str) {
        eventually(&format!("{selector} to be clicked"), || {
            let found = self.call("/element", json!({ "using": "css selector", "value": selector })).ok()?;
            let id = found.as_object()?.values().next()?.as_str()?;
            self.call(&format!("/element/{id}/click"), json!({})).ok()
        });
    }

    /// Presses keys, wherever the focus is.
    #[track_caller]
    pub fn press(&self, keys: &str) {
        let strokes =
            keys.chars().flat_map(|key| ["keyDown", "keyUp"].map(|it| json!({ "type": it, "value": key })));
        let keyboard = json!({ "type": "key", "id": "keyboard", "actions": Vec::from_iter(strokes) });
        self.call("/actions", json!({ "actions": [keyboard] })).unwrap();
    }

    /// The console's warnings and errors since this was last called. Breaches of the page's policy are among them.
    pub fn complaints(&self) -> Vec<String> {
        let entries = self.call("/se/log", json!({ "type": "browser" })).unwrap();
        let serious = entries
            .as_array()
            .unwrap()
            .iter()
            .filter(|it| it["level"] == "SEVERE" || it["level"] == "WARNING");
        serious.map(|entry| entry["message"].as_str().unwrap().to_owned()).collect()
    }

    /// Any command of WebDriver's that is a POST.
    pub fn call(&self, path: &str, body: Value) -> Result<Value, String> {
        let mut response = self
            .agent
            .post(format!("{}{path}", self.session))
            .send_json(body)
            .map_err(|it| it.to_string())?;
        let value = response.body_mut().read_json::<Value>().map_err(|it| it.to_string())?["value"].take();
        if response.status().is_success() { Ok(value) } else { Err(value["message"].to_string()) }
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        if thread::panicking() {
            let console = self.call("/se/log", json!({ "type": "browser" }));
            eprintln!("--- {}\n{}\n{console:?}", self.value("location.href"), self.text("body"));
        }
        let _ = self.agent.delete(&self.session).call();
        let _ = killpg(Pid::from_raw(self.driver.pid()), Signal::SIGKILL);
    }
}
