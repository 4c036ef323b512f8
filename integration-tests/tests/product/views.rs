//! Looking at a cluster: `top`, `list`, `inspect`, and the client's views.

use std::{fs, pin::pin, time::Duration};

use heddle_client::{Client, Error, EventScope, ExitReason, News};
use integration_tests::{Cluster, signal};
use nix::sys::signal::Signal;
use tokio_stream::StreamExt;

use crate::screen::Screen;

const SERVICE: &str = "kind = 'service'\ntasks = 2\ncpus = 0.1\ncommand = ['sleep', '1000']";
const LEAVE_SCREEN: &str = "\x1b[?1049l";

#[test]
fn top_follows_the_cluster_through_an_outage_and_opens_what_is_chosen() {
    let mut cluster = Cluster::start(1);
    cluster.add_node("n2", &["--label", "pool=night"]);
    cluster.heddle(["drain", "n2", "--wait"]).ok();
    let mut top = Screen::start(&cluster, &["top"]);
    top.expect_now("No job is active");
    cluster.submit("web", SERVICE);
    cluster.submit("later", "command = ['true']\nmaster.labels.pool = 'night'");
    top.expect_now("2/2 up");
    top.expect_now("- admin/later waits: its master needs");
    top.press("\r");
    top.expect_now("Jobs › j2");
    top.expect_now("hint:");

    top.press("1/WE\r");
    top.expect_now("/WE · 1 of 1");
    top.press("2");
    top.expect_now("CONTAINERS");
    top.press("\r");
    top.expect_now("admin/web  task 1  running");

    cluster.stop_daemon("rm", Signal::SIGKILL);
    top.expect_now("The resource manager is away");
    cluster.start_daemon("rm");
    cluster.heddle(["kill", "web"]).ok();
    top.expect_now("There are no containers");
    assert!(!top.now().contains("is away"));

    top.resize(2, 5);
    top.resize(30, 100);
    top.press("q");
    assert_eq!(top.finish(), 0);
    assert!(top.text().contains(LEAVE_SCREEN));
}

#[test]
fn top_gives_the_terminal_back_at_any_signal_and_shows_text_as_text() {
    let cluster = Cluster::start(1);
    cluster.submit("odd", r#"command = ["\u001b]0;owned\u0007"]"#);
    cluster.heddle(["wait", "odd"]).fails(1, &[]);
    for how in [Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP, Signal::SIGQUIT] {
        let mut top = Screen::start(&cluster, &["top"]);
        top.expect_now("admin/odd failed");
        top.resize(24, 200);
        top.expect_now("owned");
        assert!(top.is_raw());
        signal(top.pid(), how);
        assert_eq!(top.finish(), 128 + how as i32);
        assert!(top.text().contains(LEAVE_SCREEN) && !top.text().contains("\x1b]"));
    }

    let snapshot = cluster.heddle(["top"]).ok();
    assert!(snapshot.contains("! admin/odd failed") && !snapshot.contains('\x1b'), "{snapshot}");
    let json = cluster.heddle(["top", "--json"]).json();
    assert_eq!(json["overview"]["concerns"][0]["kind"], "job_failed");
    assert_eq!((&json["overview"]["jobs"]["failed"], &json["nodes"][0]["name"]), (&1.into(), &"n1".into()));
}

#[test]
fn list_searches_and_a_long_one_is_whole() {
    let cluster = Cluster::start(0);
    for number in 1..=260 {
        cluster.submit(&format!("Job-{number}"), "command = ['true']");
    }
    cluster.heddle(["kill", "j26"]).ok();
    let ids = |flags: &str| {
        let jobs = cluster.heddle(["list", "--json"].into_iter().chain(flags.split(' '))).json();
        Vec::from_iter(jobs.as_array().unwrap().iter().map(|job| job["id"].as_str().unwrap().to_owned()))
    };
    assert_eq!(ids("--all"), Vec::from_iter((1..=260).rev().map(|number| format!("j{number}"))));
    assert_eq!(ids("--limit 255").len(), 255);
    assert_eq!(ids("--search job-26"), ["j260"]);
    assert_eq!(ids("--search job-26 --all --user admin --queue default"), ["j260", "j26"]);
    assert!(ids("--user ada").is_empty() && ids("--queue other").is_empty());
    cluster.heddle(["list", "--search", &"a".repeat(300)]).fails(1, &["256 bytes"]);
}

#[test]
fn inspect_shows_what_check_does_to_those_who_may_see_inside() {
    let cluster = Cluster::start(0);
    let package = "package = 'http://me:hunter2@127.0.0.1/a.tar?key=hunter2'";
    cluster.write("web.toml", format!("name = 'web'\n{SERVICE}\n{package}"));
    cluster.heddle(["submit", "web.toml"]).ok();
    let shown = cluster.heddle(["inspect", "web", "--json"]).json();
    assert_eq!(shown, cluster.heddle(["check", "web.toml", "--json"]).json());
    let text = cluster.heddle(["inspect", "web"]).ok();
    assert!(text.contains("\ntasks = 2\n") && text.contains("/a.tar") && !text.contains("hunter2"), "{text}");
    cluster.write("bob.toml", cluster.heddle(["token", "create", "--user", "bob"]).ok());
    cluster.heddle(["inspect", "admin/web", "--config", "bob.toml"]).fails(1, &["admin"]);
}

#[test]
fn completions_need_no_cluster_and_know_each_commands_flags() {
    let cluster = Cluster::start(0);
    fs::remove_file(cluster.admin()).unwrap();
    for shell in ["bash", "zsh", "fish"] {
        assert!(cluster.heddle(["completions", shell]).ok().contains("each-line"), "{shell}");
    }
    cluster.heddle(["completions", "csh"]).fails(2, &["bash"]);
}

#[tokio::test]
async fn changes_are_heard_and_a_timeline_is_kept_across_a_restart() {
    let mut cluster = Cluster::start(1);
    let client = Client::from_file(cluster.admin()).await.unwrap();
    let job =
        cluster.submit("flaky", "retry.count = 1\ncommand = 'until [ -e go ]; do sleep 0.02; done; exit 3'");
    let job = job.parse().unwrap();
    let mut changes = pin!(client.changes(Some(job)));
    assert_eq!(changes.try_next().await.unwrap(), Some(News::Changed));
    cluster.write("go", "");
    while !client.status(job).await.unwrap().state.is_final() {
        assert_eq!(changes.try_next().await.unwrap(), Some(News::Changed));
    }
    let ended = client.status(job).await.unwrap();
    let timeline = client.timeline(&ended, 0).await.unwrap();
    let runs = Vec::from_iter(timeline.runs.iter().map(|run| (&*run.label, run.reason, run.exit_code)));
    let failure = ("0", Some(ExitReason::Exited), Some(3));
    assert_eq!(runs, [("master", None, None), failure, failure]);
    let history = client.use_history(Duration::from_mins(1)).await.unwrap();
    assert!(history.samples.iter().any(|sample| sample.tasks_running > 0.0), "{history:?}");

    cluster.stop_daemon("rm", Signal::SIGKILL);
    while changes.try_next().await.unwrap() == Some(News::Changed) {}
    cluster.start_daemon("rm");
    assert_eq!(changes.try_next().await.unwrap(), Some(News::Changed));
    assert_eq!(client.timeline(&ended, 0).await.unwrap(), timeline);
    assert_eq!(client.latest_events(&EventScope::Job(job), None, 1).await.unwrap().items[0].kind, "ended");
    let unknown = pin!(client.changes(Some(heddle_client::JobId(99)))).try_next().await;
    assert!(matches!(unknown, Err(Error::NotFound(_))), "{unknown:?}");
}
