use std::{fs, process::Command};

use serde_json::json;

use super::*;
use crate::{PreparedJob, description::describe, prepared::Package};

const RUNNABLE: &str = "job.name=a\ntask.execute=run\nyarn.package.path=dist\n";

/// The file is beside a folder `dist`. In its text, `HERE` is the folder of both.
fn with_file<T>(text: &str, read: impl Fn(&Path) -> Result<T, crate::Error>) -> Result<T, String> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("job.properties");
    fs::create_dir(folder.path().join("dist")).unwrap();
    fs::write(&path, text.replace("HERE", &folder.path().to_string_lossy())).unwrap();
    read(&path).map_err(|error| error.to_string().replace(&*path.to_string_lossy(), "FILE"))
}

/// `cm.` is short for `cluster-manager.container.`.
fn load(lines: &str) -> Result<PreparedJob, String> {
    let text = format!("{RUNNABLE}{}", lines.replace("cm.", "cluster-manager.container."));
    with_file(&text, |path| PreparedJob::load(path))
}

#[test]
fn keys_have_samzas_defaults_and_precedence() {
    let counts = "job.autosizing.container.count=4\njob.container.count=3\nyarn.container.count=2\n";
    let resource = "yarn.resources.x.path=job.properties\nyarn.resources.x.local";
    let retry = json!({
        "count": 8, "window": "5m", "backoff": "0s", "max_backoff": "0s", "last_delay": "6m 1s", "fail_job": true
    });
    for (lines, key, expected) in [
        ("", "/name", json!("a_1")),
        ("job.id=i7", "/name", json!("a_i7")),
        ("", "/kind", json!("service")),
        ("", "/task_kind", json!("batch")),
        ("", "/tasks", json!(1)),
        ("yarn.container.count=2", "/tasks", json!(2)),
        (counts, "/tasks", json!(3)),
        (&format!("{counts}job.autosizing.enabled=TRUE"), "/tasks", json!(4)),
        ("job.autosizing.enabled=true\ncm.cpu.cores=3", "/cpus", json!(3.0)),
        ("yarn.container.cpu.cores=2", "/cpus", json!(2.0)),
        ("", "/memory", json!("1GiB")),
        ("", "/limit_memory", json!(true)),
        ("cm.memory.mb=64\nyarn.container.memory.mb=32", "/memory", json!("64MiB")),
        ("", "/retry", retry),
        ("yarn.container.retry.count=-5", "/retry/count", json!(-1)),
        ("cm.retry.window.ms=-1\nyarn.container.retry.window.ms=5", "/retry/window", json!("0s")),
        ("cm.preferred-host.last.retry.delay.ms=0", "/retry/last_delay", json!("1s")),
        ("cm.fail.job.after.retries=false", "/retry/fail_job", json!(false)),
        ("", "/stateful", json!(false)),
        ("yarn.samza.host-affinity.enabled=true", "/affinity_wait", json!("5s")),
        ("job.host-affinity.enabled=false\nyarn.samza.host-affinity.enabled=true", "/stateful", json!(false)),
        ("job.host-affinity.enabled=true\ncm.request.timeout.ms=20", "/affinity_wait", json!("20ms")),
        ("job.standbytasks.replication.factor=3", "/standbys", json!(2)),
        ("yarn.container.label=ssd", "/labels", json!({"partition": "ssd"})),
        ("yarn.am.container.label=ssd", "/master/labels", json!({"partition": "ssd"})),
        ("yarn.queue=root.default", "/queue", json!("default")),
        ("yarn.queue=root.a.root.b", "/queue", json!("a.root.b")),
        ("yarn.queue=rooted ", "/queue", json!("rooted")),
        ("", "/master/memory", json!("8MiB")),
        ("yarn.am.container.memory.mb=64", "/master/memory", json!("64MiB")),
        ("yarn.am.container.cpu.cores=2", "/master/cpus", json!(2.0)),
        ("yarn.package.path=file://HERE/dist", "/files/0/name", json!("__package")),
        ("yarn.package.path=file:HERE/%64ist", "/files/0/cache", json!("job")),
        ("yarn.package.path=https://h/a.tgz", "/files/0/url", json!("https://h/a.tgz")),
        ("yarn.resources.x.local.name=y", "/files/0/name", json!("__package")),
        (&format!("{resource}.name=y"), "/files/0/name", json!("y")),
        (&format!("{resource}.visibility=Private"), "/files/0/cache", json!("user")),
        (&format!("{resource}.name=__package"), "/files/1/name", json!(CONFIG_FILE)),
        (
            "yarn.resources.x.path=s3://b/k\nyarn.resources.x.local.visibility=PUBLIC",
            "/files/0/cache",
            json!("job"),
        ),
    ] {
        assert_eq!(describe(&load(lines).expect(lines).spec).pointer(key), Some(&expected), "{lines}: {key}");
    }
}

#[test]
fn a_mistake_is_reported_under_the_files_own_key() {
    let resource = "yarn.resources.x.path=job.properties\nyarn.resources.x.local";
    for (lines, expected) in [
        ("job.name=", "FILE: `job.name` is required"),
        ("job.name=a b", "FILE:4: `job.name` may hold only"),
        ("yarn.container.count=0", "FILE:4: `yarn.container.count` must be from 1"),
        ("job.container.count=2 # two", "hint: a comment needs a line of its own"),
        ("cm.memory.mb=1g", "FILE:4: `cluster-manager.container.memory.mb` must be a whole number"),
        ("cm.cpu.cores=0", "FILE:4: `cluster-manager.container.cpu.cores` must be more than 0"),
        ("job.host-affinity.enabled=yes", "FILE:4: `job.host-affinity.enabled` must be true or false"),
        ("job.standbytasks.replication.factor=0", "must be from 1 to 8, not `0`"),
        ("yarn.container.label=a&&b", "FILE:4: `yarn.container.label` may hold only"),
        ("yarn.package.path=", "FILE: `yarn.package.path` is required"),
        ("yarn.package.path=absent", "FILE:4: `yarn.package.path` names"),
        ("yarn.package.path=hdfs://nn/a.tgz", "FILE:4: `yarn.package.path` has a URL of the kind `hdfs`"),
        ("yarn.package.path=file://${basedir}/a.tgz", "its build has yet to fill in"),
        ("yarn.package.path=file://dist/a.tgz", "names a file on another host"),
        ("yarn.resources.x.path=", "FILE:4: `yarn.resources.x.path` has an empty path"),
        ("yarn.resources.x.path=absent", "FILE:4: `yarn.resources.x.path` names"),
        (&format!("{resource}.type=archive"), "which is not a folder, or a tar"),
        (
            &format!("{resource}.type=pattern"),
            "FILE:5: `yarn.resources.x.local.type` must be FILE or ARCHIVE",
        ),
        (&format!("{resource}.visibility=all"), "must be APPLICATION, PRIVATE or PUBLIC"),
        (&format!("{resource}.name=../y"), "FILE:5: `yarn.resources.x.local.name` gives the local name"),
        (
            &format!("{resource}.name=y\nyarn.resources.y.path=dist"),
            "FILE:6: `yarn.resources.y.path` has the local",
        ),
        ("yarn.queue=a b", "FILE:4: `yarn.queue` may hold only"),
        ("yarn.kerberos.keytab=k", "FILE:4: `yarn.kerberos.keytab` asks for Kerberos"),
        ("task.execute=", "needs Samza's own JVM job coordinator"),
    ] {
        let error = load(lines).unwrap_err();
        assert!(error.contains(expected), "{lines}: {error}");
    }
}

#[test]
fn a_job_for_samzas_own_coordinator_can_be_checked_before_its_build() {
    let text = "job.name=a\nyarn.package.path=file://${basedir}/a.tgz\nyarn.job.view.acl=ada,bob ops\nyarn.kerberos.keytab=k";
    let file = with_file(text, JobFile::read).unwrap();
    assert_eq!((&*file.prepare().unwrap().spec.name, file.obstacle), ("a_1", Some(NEEDS_COORDINATOR)));
    assert!(file.warnings[0].contains(":3: `yarn.job.view.acl` names groups"), "{:?}", file.warnings);
    assert_eq!(file.job.access.view, ["ada", "bob"]);
    assert!(file.warnings[1].contains(":4: `yarn.kerberos.keytab` asks for"), "{:?}", file.warnings);
}

#[test]
fn a_task_gets_samzas_environment_and_its_properties() {
    let folder = tempfile::tempdir().unwrap();
    let (here, program) = (folder.path().canonicalize().unwrap(), folder.path().join("__package/run"));
    fs::create_dir(here.join(PACKAGE)).unwrap();
    std::os::unix::fs::symlink("/usr/bin/env", &program).unwrap();
    let heap = "job.autosizing.enabled=true\njob.autosizing.container.maxheap.mb=64\ntask.opts=-Xmx1g -ea";
    for (lines, copy, expected) in [
        ("", "0", "SAMZA_CONTAINER_ID=3"),
        ("", "1", "SAMZA_CONTAINER_ID=3-0"),
        ("", "0", "EXECUTION_ENV_CONTAINER_ID=c1-9"),
        ("", "0", "SAMZA_COORDINATOR_URL=file://HERE/__config.properties"),
        ("", "0", "ADDITIONAL_CLASSPATH_DIR="),
        ("task.java.home=/opt/j 8", "0", "JAVA_HOME=/opt/j 8"),
        (
            "task.opts=$(echo a) ${b.c} ${SAMZA_LOG_DIR} $$ ${D",
            "0",
            "JAVA_OPTS=$(echo a) ${b.c} HERE/logs $$ ${D",
        ),
        (r#"task.opts=-Da="`b`" \\ 'c' $SAMZA_LOG_DIR"#, "0", r#"JAVA_OPTS=-Da="`b`" \ 'c' HERE/logs"#),
        (heap, "0", "JAVA_OPTS=-ea -Xmx64m"),
    ] {
        let script = load(lines).unwrap().spec.roles.remove(0).launch.unwrap().script;
        let output = Command::new("/bin/sh")
            .args(["-c", str::from_utf8(&script).unwrap()])
            .current_dir(&here)
            .env_clear()
            .envs([("HEDDLE_TASK", "3"), ("HEDDLE_COPY", copy), ("HEDDLE_CONTAINER_ID", "c1-9")])
            .output()
            .unwrap();
        let shown = String::from_utf8_lossy(&output.stdout).replace(&*here.to_string_lossy(), "HERE");
        assert!(shown.lines().any(|line| line == expected), "{lines}: {output:?}");
    }

    let job = load("systems.kafka.servers = k:9092").unwrap();
    let is_config = |package: &Package| matches!(package, Package::Bytes(text) if text.starts_with(b"job.name=a\nsystems.kafka.servers=k:9092\n"));
    assert!(job.packages.values().any(is_config));
}

#[test]
fn a_key_that_is_nearly_a_known_one_is_warned_of() {
    for (line, meant) in [
        ("job.container.cuont=3", Some("job.container.count")),
        ("cluster-manager.container.memory=4096", Some("cluster-manager.container.memory.mb")),
        ("app.name=a\ntask.inputs=b\ntask.class=C\njob.container.thread.pool.size=2", None),
        ("\u{feff}job.container.count=3", None),
    ] {
        let warnings = with_file(&format!("{RUNNABLE}{line}"), JobFile::read).unwrap().warnings;
        let hints = warnings.iter().filter_map(|warning| warning.split('`').nth(3));
        assert_eq!(
            (warnings.len(), Vec::from_iter(hints)),
            (meant.iter().len(), Vec::from_iter(meant)),
            "{line}"
        );
    }
}
