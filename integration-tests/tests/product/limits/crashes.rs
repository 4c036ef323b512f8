//! Tasks stay in hand when the node manager or the keeper is killed.

use std::{env, fs, os::unix::process::CommandExt, path::Path, process::Command, thread};

use integration_tests::{Outcome, Run, as_root, eventually, host_has, is_alive, signal, until};
use nix::sys::signal::Signal;

use super::{
    assert_ended,
    node::{Mode, Node, Victim},
};
use crate::AWAIT_GO;

in_each_mode!(cgroups and watched:
    an_adopted_service_can_be_stopped_and_exits_are_not_missed,
    no_second_copy_starts_when_the_keeper_dies,
    a_process_that_has_a_lost_tasks_pid_is_left_alone,
);

fn an_adopted_service_can_be_stopped_and_exits_are_not_missed(mode: Mode) {
    let Some(mut node) = Node::start(mode) else { return };
    for victim in [Victim::Manager, Victim::Keeper, Victim::Both] {
        node.script("web", "kind = 'service'\nstop_grace = '100ms'", "trap '' TERM; echo $$ >web; sleep 999");
        node.script("batch", "", &format!("{AWAIT_GO}; exit 7"));
        let (web, batch) = (node.pids("web"), node.pids("batch")[0]);
        assert_eq!(node.recorded("web", 1), web);
        node.crash(victim, |node| {
            node.write("go", "");
            until("the task to exit", || !is_alive(batch));
        });

        match victim {
            Victim::Manager => assert_ended(&node.ended("batch"), "exited", Some(7)),
            _ => assert_ended(&node.ended("batch"), "exit_unknown", None),
        }
        assert_eq!((node.pids("web"), is_alive(web[0])), (web.clone(), true), "{victim:?}");
        node.heddle(["kill", "web"]).ok();
        assert!(!is_alive(web[0]), "{victim:?}");
        ["go", "web"].into_iter().for_each(|file| fs::remove_file(node.path(file)).unwrap());
    }
}

fn no_second_copy_starts_when_the_keeper_dies(mode: Mode) {
    let Some(mut node) = Node::start(mode) else { return };
    // The child holds the lock too.
    let script = "exec 9>>lock; flock -n 9 || echo $$ >>contended; sleep 999 & echo $$ >>copies; wait";
    node.script("locker", "kind = 'service'\nretry.backoff = '1ms'", script);
    for copies in 1..=3 {
        let copy = node.recorded("copies", copies)[copies - 1];
        node.crash(Victim::Keeper, |_| ());
        // Only the new keeper can run this, so by then it has dealt with the service.
        node.heddle(["run", "true"]).ok();
        assert_eq!((node.pids("locker"), node.lines("copies").len()), (vec![copy], copies));
        signal(copy, Signal::SIGKILL);
    }
    node.recorded("copies", 4);
    assert_eq!(node.lines("contended"), [""; 0]);
}

fn a_process_that_has_a_lost_tasks_pid_is_left_alone(mode: Mode) {
    if !in_own_pid_namespace() {
        return;
    }
    let Some(mut node) = Node::start(mode) else { return };
    node.script("lost", "", "exec sleep 999");
    let (task, mut sleeper) = (node.pids("lost")[0], None);
    node.crash(Victim::Both, |_| {
        signal(task, Signal::SIGKILL);
        until("the pid to be free", || !Path::new(&format!("/proc/{task}")).exists());
        sleeper = Some(eventually("a sleeper with that pid", || {
            fs::write("/proc/sys/kernel/ns_last_pid", (task - 1).to_string()).unwrap();
            // It leads a group, as the task did.
            Some(Run::start(Command::new("sleep").arg("999").process_group(0)))
                .filter(|run| run.pid() == task)
        }));
    });
    assert_ended(&node.ended("lost"), "exit_unknown", None);
    drop(node);
    assert!(!sleeper.unwrap().has_ended());
}

/// Unless this test is in a pid namespace of its own, runs it again in one.
fn in_own_pid_namespace() -> bool {
    const INSIDE: &str = "IN_OWN_PID_NAMESPACE";
    if env::var_os(INSIDE).is_some() {
        return true;
    }
    let unshare = |script: &str| {
        let mut command = Command::new("unshare");
        command.args(["--pid", "--kill-child", "--mount-proc", "sh", "-c", script, "sh"]);
        command
    };
    if as_root() && host_has("pid namespaces", Outcome::of(&mut unshare("true")).code == 0) {
        // The shell stays, to reap orphans.
        let mut again = unshare(r#""$@"; exit"#);
        again.env(INSIDE, "1").arg(env::current_exe().unwrap());
        let outcome =
            Outcome::of(again.args(["--include-ignored", "--exact", thread::current().name().unwrap()]));
        let report = String::from_utf8_lossy(&outcome.stdout);
        assert!(report.contains("ok. 1 passed"), "{report}{}", outcome.stderr);
        host_has("cgroups that it may write to", !outcome.stderr.contains("SKIPPED"));
    }
    false
}
