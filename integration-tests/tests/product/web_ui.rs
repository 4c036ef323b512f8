//! The web UI: in a real browser, and as the HTML and the streams that it is made of.

use std::fs;

use integration_tests::{Browser, Cluster, eventually, token_in, until};
use nix::sys::signal::Signal;
use serde_json::json;

use crate::AWAIT_GO;

const SERVICE: &str = "kind = 'service'\ncpus = 0.1\ncommand = 'exec sleep 999'";
const IS_SHOWN: &str = "document.querySelector('#main').checkVisibility()";
const MARKUP: &str = "<img src=x onerror=alert(1)>";

/// Opens the link that `heddle ui` prints, and marks the document, so that a reload would show.
fn sign_in(browser: &Browser, cluster: &Cluster, arguments: &[&str]) {
    browser.go(&cluster.heddle([&["ui", "--print"], arguments].concat()).ok());
    browser.until(&format!("window.isSame = {IS_SHOWN}"));
}

fn go(browser: &Browser, cluster: &Cluster, path: &str) {
    browser.go(&format!("{}{path}", cluster.http().url));
    browser.until(IS_SHOWN);
}

fn ask(browser: &Browser, question: &str) {
    browser.click(&format!("button[aria-label^='{question}']"));
    browser.sees("#confirm[open] h2", question);
}

fn confirm(browser: &Browser) {
    browser.click("#go");
    browser.until("!document.querySelector('dialog[open]')");
}

#[test]
fn a_job_and_its_log_change_with_no_reload_and_users_text_stays_text() {
    let Some(browser) = Browser::start() else { return };
    let cluster = Cluster::with_http(1);
    // Names and labels cannot hold markup. Notes, inputs, variables and output can.
    cluster.heddle(["token", "create", "--user", "bob", "--note", MARKUP]).ok();
    let script =
        format!(r"seq 200000; printf '\033[31m{MARKUP}\033[0m\377\n'; {AWAIT_GO}; echo late; exit 3");
    cluster.write("inputs", MARKUP);
    let lines = format!("command = '''{script}'''\neach_line = 'inputs'\nenv = {{ NOTE = '{MARKUP}' }}");
    let job = cluster.submit("talker", &lines);
    until("the output", || cluster.heddle(["logs", &job, "--tail", "1"]).ok().contains(MARKUP));
    sign_in(&browser, &cluster, &[&job]);
    browser.sees("#state", "running");

    browser.click("#task-0 a[href*=logs]");
    browser.sees("#log", &format!("200000\n{MARKUP}\u{fffd}"));
    assert!(browser.text("#log").contains("are not shown here") && !browser.text("#log").contains("\n5\n"));
    browser.until("window.isSame = true");
    cluster.write("go", "");
    browser.sees("#log", "late");
    browser.sees("#state", "failed");
    browser.sees("#why", &format!("({MARKUP}) on n1 exited with code 3"));
    browser.sees("#log-state", "ended");
    assert_eq!(browser.value("window.isSame"), true);
    let submitted = "new Date(document.querySelector('time').dateTime).toLocaleTimeString('en-GB')";
    browser.sees("time", browser.value(submitted).as_str().unwrap());
    let folder = json!({ "behavior": "allow", "downloadPath": cluster.path("") });
    browser
        .call("/goog/cdp/execute", json!({ "cmd": "Browser.setDownloadBehavior", "params": folder }))
        .unwrap();
    browser.click("a[download]");
    // Chromium makes an empty file by that name, and then puts the whole one in its place.
    let download = cluster.path(format!("{job}-0-stdout.log"));
    let whole = eventually("the download", || fs::read(&download).ok().filter(|bytes| !bytes.is_empty()));
    assert!(whole == cluster.heddle(["logs", &job, "--task", "0"]).bytes());

    for path in ["/", "/jobs", "/events", "/tokens", "/jobs/talker", "/jobs/talker/configuration"] {
        go(&browser, &cluster, path);
        browser.sees("main", MARKUP);
        assert_eq!(browser.value("document.querySelector('main img')"), json!(null), "{path}");
    }
    for path in ["/queues", "/nodes", "/nodes/n1", "/audit", "/jobs/talker/timeline", "/jobs/talker/master"] {
        go(&browser, &cluster, path);
    }
    assert_eq!(browser.complaints(), [""; 0]);
}

#[test]
fn changes_are_made_only_once_they_are_confirmed() {
    let Some(browser) = Browser::start() else { return };
    let cluster = Cluster::with_http(2);
    let job = cluster.submit("web", SERVICE);
    let first = cluster.pids(&job);
    sign_in(&browser, &cluster, &[&job]);

    ask(&browser, &format!("Kill admin/web ({job})"));
    browser.click("#cancel");
    ask(&browser, "Scale admin/web");
    browser.press("2");
    confirm(&browser);
    browser.sees("#task-1", "running");
    assert_eq!(cluster.pids(&job)[0], first[0]);

    ask(&browser, "Restart task 0 of");
    confirm(&browser);
    browser.sees("#action-1", "succeeded");
    assert_ne!(cluster.pids(&job)[0], first[0]);

    let to = if cluster.status(&job)["tasks"][0]["node"] == "n1" { "n2" } else { "n1" };
    ask(&browser, "Move task 0 of");
    browser.press(to);
    confirm(&browser);
    browser.sees("#action-2", "succeeded");
    browser.sees("#task-0", to);
    assert_eq!(browser.value("window.isSame"), true);

    cluster.submit("slow", &format!("nodes = ['{to}']\ncommand = '{AWAIT_GO}'"));
    cluster.pids("slow");
    browser.click(&format!("#task-0 a[href='/nodes/{to}']"));
    ask(&browser, &format!("Drain node {to}"));
    assert_eq!(browser.complaints(), [""; 0]);
    browser.press(&format!("soon{}", Browser::ENTER));
    browser.sees("#refusal", "is not a duration");
    browser.until("document.querySelector('[name=timeout]').select() ?? true");
    browser.press("1h");
    confirm(&browser);
    browser.sees("#drain", "admin/slow");
    browser.sees("#drain", "What is left in");
    cluster.write("go", "");
    browser.sees("#state", "decommissioned");
    ask(&browser, &format!("Undrain node {to}"));
    confirm(&browser);
    browser.sees("#state", "running");

    go(&browser, &cluster, "/jobs/web");
    ask(&browser, "Kill");
    confirm(&browser);
    browser.sees("#state", "killed");
    assert_eq!(browser.value("document.querySelectorAll('main button').length"), 0);
}

#[test]
fn the_keyboard_is_enough_and_a_refresh_disturbs_nothing() {
    let Some(browser) = Browser::start() else { return };
    let cluster = Cluster::with_http(1);
    let [other, job] = ["other", "web-a"].map(|name| cluster.submit(name, SERVICE));
    sign_in(&browser, &cluster, &[]);
    browser.press("?");
    browser.sees("#keys[open]", "Search");
    browser.press(&format!("{}gj", Browser::ESCAPE));
    browser.until(&format!("location.pathname == '/jobs' && {IS_SHOWN}"));

    browser.press("/web");
    browser.until(&format!("location.search == '?q=web' && !document.getElementById('{other}')"));
    cluster.submit("web-b", SERVICE);
    browser.sees("tbody", "web-b");
    browser.press("-");
    browser.until("location.search == '?q=web-'");
    browser.press(&format!("{}jj", Browser::ESCAPE));
    cluster.submit("web-c", SERVICE);
    browser.sees("tbody", "web-c");
    browser.press(Browser::ENTER);
    browser.sees("h1", "web-a");
    browser.until(IS_SHOWN);

    // Past the header by its skip link, and then past Scale and Restart.
    browser.press(
        &[Browser::TAB, Browser::ENTER, Browser::TAB, Browser::TAB, Browser::TAB, Browser::ENTER].concat(),
    );
    browser.sees("#confirm[open] h2", "Kill admin/web-a");
    cluster.heddle(["scale", &job, "2"]).ok();
    browser.sees("#task-1", "running");
    browser.press(&[Browser::TAB, Browser::ENTER].concat());
    browser.sees("#state", "killed");
    assert_eq!(browser.complaints(), [""; 0]);
}

#[test]
fn a_page_outlasts_a_restart_and_not_its_token() {
    let Some(browser) = Browser::start() else { return };
    let mut cluster = Cluster::with_http(1);
    let token = token_in(&cluster.heddle(["token", "create", "--user", "oncall", "--role", "admin"]).ok());
    let job =
        cluster.submit("talker", &format!("command = 'echo early; {AWAIT_GO}; echo late; exec sleep 999'"));
    browser.go(&format!("{}/jobs/{job}/logs", cluster.http().url));
    browser.until("document.activeElement.name == 'token' && document.readyState == 'complete'");
    browser.press(&format!("{token}{}", Browser::ENTER));
    browser.sees("#log", "early");
    browser.until("window.isSame = true");

    cluster.stop_daemon("rm", Signal::SIGKILL);
    browser.sees("#cut-off", "Cut off");
    cluster.write("go", "");
    cluster.start_daemon("rm");
    browser.sees("#log", "late");
    browser.until("window.isSame && !document.querySelector('#cut-off').textContent");
    assert_eq!(browser.text("#log").trim(), "early\nlate");

    cluster.heddle(["token", "revoke", "--user", "oncall"]).ok();
    browser.sees("h1", "Sign in");
}

#[test]
fn pages_show_each_user_only_what_they_may_see_and_do() {
    let cluster = Cluster::with_http(1);
    let job = cluster.submit("web", &format!("{SERVICE}\nenv = {{ KEY = 'hush' }}"));
    cluster.pids(&job);
    let stranger =
        cluster.http().with_token(&token_in(&cluster.heddle(["token", "create", "--user", "bob"]).ok()));
    assert!(cluster.http().get(&format!("/jobs/{job}/configuration")).ok().contains("hush"));
    for tab in ["", "/logs", "/timeline", "/events", "/configuration", "/master"] {
        let page = stranger.get(&format!("/jobs/{job}{tab}")).ok();
        assert!(
            page.contains("belongs to admin") && !page.contains("hush") && !page.contains("data-url"),
            "{page}"
        );
    }
    assert!(!stranger.get("/nodes/n1").ok().contains("data-url"));
    for (path, status, words) in [
        (&*format!("/jobs/{job}/logs/stream"), 403, "error"),
        (&format!("/jobs/{job}/logs/download"), 403, "error"),
        ("/audit", 403, "Not allowed"),
        ("/jobs/j99", 404, "Not found"),
        ("/nowhere", 404, "Not found"),
        ("/jobs?state=%3Cb%3E", 400, "state=&lt;b&gt;"),
    ] {
        let reply = stranger.get(path);
        assert!(
            reply.status == status && reply.text().contains(words),
            "{path}: {} {}",
            reply.status,
            reply.text()
        );
    }
}

#[test]
fn a_stream_sends_a_page_only_when_it_differs() {
    let cluster = Cluster::with_http(1);
    let lines = cluster.http().with_header("accept", "text/event-stream").lines("/jobs");
    let mut data = lines.filter(|line| line.starts_with("data: "));
    assert!(data.next().unwrap().contains("No jobs yet"));
    // The cluster changes and this page does not, so the next thing is a heartbeat.
    cluster.heddle(["drain", "n1"]).ok();
    assert_eq!(data.next().unwrap(), "data: null");
    cluster.submit("late", "command = 'true'");
    assert!(data.any(|page| page.contains(">late</a>")));
}
