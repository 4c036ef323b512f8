//! Prometheus's own tools take the metrics, the alerts and the scrape config, and the docs agree with them.

use std::{collections::BTreeSet, fs, process::Command};

use integration_tests::{Cluster, HTTP, Http, Outcome, Run, host_has, own_host, repository, until};

use super::{SERVICE, until_scraped};

fn with_prometheus() -> bool {
    let runs = |program| Command::new(program).arg("--version").output().is_ok();
    host_has("Prometheus and promtool", runs("prometheus") && runs("promtool"))
}

fn read(file: &str) -> String {
    fs::read_to_string(repository().join(file)).unwrap()
}

/// Runs a script in the cluster's folder, where `heddle` is the admin.
#[track_caller]
fn shell(cluster: &Cluster, script: &str) -> String {
    let heddle = cluster.command("heddle");
    let mut shell = Command::new("sh");
    shell.args(["-ec", &format!("heddle() {{ \"$0\" \"$@\"; }}\n{script}")]).arg(heddle.get_program());
    Outcome::of(shell.current_dir(cluster.path("")).env("HEDDLE_CONFIG", cluster.admin())).ok()
}

/// It has a service, a job that has ended, and a drain that waits, so that every family has a series.
fn busy_cluster(flags: &[&str]) -> Cluster {
    let mut cluster = Cluster::with_flags(1, flags, &[]);
    cluster.submit("last", "command = 'sleep 999'");
    cluster.pids("last");
    cluster.add_node("né2", &[]);
    cluster.heddle(["drain", "n1"]).ok();
    cluster.heddle(["run", "true"]).ok();
    cluster.submit("wéb", SERVICE);
    until_scraped(
        &cluster.http(),
        "/metrics",
        "heddle_tasks{state=running} = 3\nheddle_node_drain_status{node=n1,status=wait_container} = 1",
    );
    cluster
}

/// The families that a text names.
fn families(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let names = words.filter(|word| word.starts_with("heddle_") || word.starts_with("process_"));
    names
        .map(|name| ["_bucket", "_sum", "_count"].iter().find_map(|it| name.strip_suffix(it)).unwrap_or(name))
        .collect()
}

#[test]
fn the_docs_name_just_what_is_scraped_and_the_alerts_name_nothing_else() {
    let cluster = busy_cluster(&HTTP);
    let pages =
        ["/metrics", "/metrics", "/metrics/nodes/n1"].map(|path| cluster.http().get(path).ok()).concat();
    let samples = Vec::from_iter(pages.lines().filter(|line| !line.starts_with('#'))).join("\n");
    let (docs, alerts) = (read("docs/monitoring.md"), read("deploy/prometheus/alerts.yml"));
    let (scraped, none) = (families(&samples), Vec::<&&str>::new());
    assert_eq!(Vec::from_iter(scraped.symmetric_difference(&families(&docs))), none);
    assert_eq!(Vec::from_iter(families(&alerts).difference(&scraped)), none);
    let tests = read("deploy/prometheus/alerts.test.yml");
    for alert in alerts.lines().filter_map(|line| line.trim().strip_prefix("- alert: ")) {
        assert!(docs.contains(alert) && tests.contains(alert), "{alert} lacks its docs or its test");
    }
}

#[test]
fn promtool_finds_nothing_wrong_with_real_scrapes() {
    if !with_prometheus() {
        return;
    }
    let cluster = busy_cluster(&HTTP);
    for path in ["/metrics", "/metrics/nodes/n1"] {
        cluster.write("page", cluster.http().get(path).ok());
        assert_eq!(shell(&cluster, "promtool check metrics < page 2>&1"), "");
    }
}

#[test]
fn the_alerts_fire_when_they_should_and_not_before() {
    if !with_prometheus() {
        return;
    }
    for arguments in ["check rules --lint-fatal alerts.yml", "test rules alerts.test.yml"] {
        let mut promtool = Command::new("promtool");
        Outcome::of(promtool.args(arguments.split(' ')).current_dir(repository().join("deploy/prometheus")))
            .ok();
    }
}

#[test]
fn prometheus_scrapes_a_cluster_that_is_set_up_as_the_docs_say() {
    if !with_prometheus() {
        return;
    }
    // Only an address that is not loopback gets HTTPS under the cluster's own authority. It is called on loopback.
    let cluster = busy_cluster(&["--http", "0.0.0.0:0"]);
    let docs = read("docs/monitoring.md");
    shell(&cluster, docs.split("```").find_map(|block| block.strip_prefix("sh\n")).unwrap());
    let address = format!("127.0.0.1:{}", cluster.http().url.rsplit(':').next().unwrap());
    let config = read("deploy/prometheus/prometheus.yml");
    assert_eq!(config.matches("heddle.example.org:7480").count(), 2);
    cluster.write("prometheus.yml", config.replace("heddle.example.org:7480", &address).replace("15s", "1s"));
    cluster.write("alerts.yml", read("deploy/prometheus/alerts.yml"));
    shell(&cluster, "promtool check config prometheus.yml");

    let listen = format!("{}:9090", own_host());
    let mut command = Command::new("prometheus");
    command.current_dir(cluster.path("")).env_clear();
    command.args([
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=tsdb",
        "--web.listen-address",
        &listen,
    ]);
    let mut prometheus = Run::start(&mut command);
    until("Prometheus to start", || {
        assert!(!prometheus.has_ended(), "{}", prometheus.stderr());
        prometheus.stderr().contains("ready to receive web requests")
    });
    let api = Http::new(&format!("http://{listen}"), &fs::read_to_string(cluster.admin()).unwrap());
    let form = api.with_header("content-type", "application/x-www-form-urlencoded");
    for (query, expected) in [
        ("sum(up)", "3"),
        ("heddle_job_tasks_ready{job='heddle',name='wéb'}", "2"),
        ("heddle_node_reserved{node='né2',resource='cpus'}", "2"),
        ("heddle_jobs_start_seconds_count", "3"),
    ] {
        until(query, || {
            let answer = form.send("POST", "/api/v1/query", format!("query={query}")).json();
            answer["data"]["result"][0]["value"][1] == expected
        });
    }
    assert!(!prometheus.stderr().contains("level=error"), "{}", prometheus.stderr());
}
