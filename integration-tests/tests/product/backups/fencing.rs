//! What the cluster did after the backup is neither disturbed without need, nor taken for what comes next.

use heddle_protocol::{ContainerId, JobId};
use integration_tests::as_root;

use super::*;
use crate::pid;

fn job_number(id: &str) -> JobId {
    id.parse().unwrap()
}

#[test]
fn known_jobs_run_on_under_new_masters_and_unknown_ones_are_stopped() {
    let mut cluster = Cluster::start(1);
    cluster.submit("web", &format!("{SLEEPER}\ntasks = 2\nmax_per_node = 1"));
    cluster.submit("fragile", &format!("{SLEEPER}\nmaster.attempts = 1"));
    let fragile = cluster.pids("fragile");
    let script = "echo $HEDDLE_TASK >> ran; until [ -e go$HEDDLE_TASK ]; do sleep 0.02; done";
    cluster.submit("batch", &format!("tasks = 2\ncpus = 0.1\ncommand = '{script}'"));
    cluster.pids("batch");
    back_up(&cluster);

    // A node that the backup does not know, one with a new address, a later master, a later job and a result.
    cluster.add_node("n2", &[]);
    let web = cluster.pids("web");
    cluster.restart_daemon("n1", Signal::SIGKILL);
    cluster.restart_daemon("rm", Signal::SIGKILL);
    cluster.replace_master("web");
    let late = job_number(&cluster.submit("late", SLEEPER));
    let mut doomed = cluster.pids("late");
    doomed.extend(["late", "web"].map(|job| pid(&cluster.status(job)["master"]["pid"])));
    cluster.write("go0", "");
    cluster.status_when("batch", |status| status["counts"]["succeeded"] == 1);

    lose_manager_and_restore(&mut cluster);
    until_gone(&doomed);
    assert!(until_resumed(&cluster, "web") > 2 && until_resumed(&cluster, "fragile") > 1);
    assert_eq!((cluster.pids("web"), cluster.pids("fragile")), (web.clone(), fragile));
    cluster.heddle(["status", &late.to_string()]).fails(1, &["there is no job"]);
    assert!(job_number(&cluster.submit("late", SLEEPER)) > late);

    // Work that was finished after the backup is done again, and the rest only once.
    cluster.write("go1", "");
    cluster.heddle(["wait", "batch"]).ok();
    assert_eq!(crate::sorted(&cluster.lines("ran").join("\n")), ["0", "0", "1"]);
    // Its master can reach both nodes.
    cluster.heddle(["restart", "web", "--wait"]).ok();
    until_gone(&web);
}

#[test]
fn no_number_is_given_twice_when_one_backup_is_restored_twice() {
    let mut cluster = Cluster::start(1);
    let apply = |cluster: &Cluster, mark: u32| {
        cluster.write("web.toml", format!("name = 'web'\nmin_uptime = '0s'\nenv.MARK = '{mark}'\n{SLEEPER}"));
        cluster.heddle(["apply", "web.toml", "--wait"]).ok();
    };
    apply(&cluster, 0);
    back_up(&cluster);
    let mut last = Vec::from([0; 6]);
    for round in 1..=3 {
        if round > 1 {
            lose_manager_and_restore(&mut cluster);
            // The update is undone, since the backup does not have it.
            until_resumed(&cluster, "web");
            until("the first version", || {
                cluster.heddle(["exec", "web", "--", "printenv", "MARK"]).stdout == b"0\n"
            });
        }
        apply(&cluster, round);
        let action = cluster.heddle(["restart", "web", "--wait", "--json"]).json();
        let status = cluster.status("web");
        let container: ContainerId = status["tasks"][0]["container"].as_str().unwrap().parse().unwrap();
        let job = job_number(&cluster.submit("other", "command = 'true'"));
        let event = &cluster.heddle(["events", "other", "--json"]).json()[0];
        let counters = [&status["master"]["attempt"], &status["version"], &action["id"], &event["sequence"]];
        let numbers = [&counters.map(|number| number.as_u64().unwrap())[..], &[container.0, job.0]].concat();
        assert!(numbers.iter().zip(&last).all(|(new, old)| new > old), "{numbers:?} after {last:?}");
        last = numbers;
        // Each start raises the epoch that the node has seen.
        cluster.restart_daemon("rm", Signal::SIGKILL);
        until("n1 to connect", || cluster.node("n1")["connected"] == true);
    }
}

#[test]
fn a_user_keeps_their_uid_and_no_other_gets_it() {
    if !as_root() {
        return;
    }
    let mut cluster = Cluster::start(1);
    let create = |cluster: &Cluster, user| {
        cluster.write(user, cluster.heddle(["token", "create", "--user", user]).bytes())
    };
    let uid = |cluster: &Cluster, user| {
        cluster.heddle(["--config", user, "run", "--isolated", "--", "id", "-u"]).ok()
    };
    back_up(&cluster);
    create(&cluster, "ada");
    let adas = uid(&cluster, "ada");

    lose_manager_and_restore(&mut cluster);
    create(&cluster, "bob");
    assert_ne!(uid(&cluster, "bob"), adas);
    assert_eq!(uid(&cluster, "ada"), adas);
    create(&cluster, "ada");
    assert_eq!(uid(&cluster, "ada"), adas);
}
