//! Programs that know nothing of Heddle, run from the files in `examples/`.

use std::{
    fs,
    io::{self, BufRead, BufReader, Write},
    net::TcpStream,
    os::unix::fs::symlink,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::SeqCst},
    },
    thread,
    time::{Duration, Instant},
};

use integration_tests::{Cluster, PATIENCE, eventually, host_has, programs, signal, until};
use nix::{sys::signal::Signal, unistd::Uid};
use serde_json::{Value, json};

use crate::{
    examples::{copy_example, edit},
    pid,
};

/// Whether a program is where a task would look.
fn is_installed(program: &str) -> bool {
    host_has(program, ["/usr/local/bin", "/usr/bin"].iter().any(|bin| Path::new(bin).join(program).exists()))
}

fn connect(port: &Value) -> io::Result<BufReader<TcpStream>> {
    let stream = TcpStream::connect(format!("127.0.0.1:{port}"))?;
    stream.set_read_timeout(Some(PATIENCE))?;
    Ok(BufReader::new(stream))
}

/// Sends a request, and gives the first line of the reply.
fn ask(server: &mut BufReader<TcpStream>, request: &str) -> io::Result<String> {
    server.get_mut().write_all(format!("{request}\r\n").as_bytes())?;
    server.lines().next().unwrap_or(Err(io::ErrorKind::UnexpectedEof.into()))
}

/// Runs `client` on a thread for each of `targets` while `scenario` runs. It is told whether to go on.
fn with_clients<T: Sync, R: Send>(
    targets: &[T],
    client: impl Fn(&T, &dyn Fn() -> bool) -> R + Sync,
    scenario: impl FnOnce(),
) -> Vec<R> {
    thread::scope(|scope| {
        // Dropped even if the scenario panics.
        let running = Arc::new(());
        let clients = targets.iter().map(|target| {
            let (client, running) = (&client, Arc::downgrade(&running));
            scope.spawn(move || client(target, &|| running.strong_count() > 0))
        });
        let clients: Vec<_> = clients.collect();
        scenario();
        drop(running);
        clients.into_iter().map(|client| client.join().unwrap()).collect()
    })
}

#[test]
fn redis_keeps_every_acknowledged_write() {
    if !is_installed("redis-server") {
        return;
    }
    let cluster = Cluster::start(2);
    let file = copy_example(&cluster, "redis");
    let apply = || cluster.heddle(["apply", &file, "--wait"]).ok();
    let task = || cluster.status("redis")["tasks"][0].clone();
    // A key is written until Redis acknowledges it and never again, so one that is lost stays lost.
    let acknowledged = AtomicU32::new(0);
    let write = |_: &(), go_on: &dyn Fn() -> bool| {
        while go_on() {
            let Ok(mut redis) = connect(&task()["ports"]["db"]) else { continue };
            let mut set = |key| ask(&mut redis, &format!("SET {key} x")).is_ok_and(|reply| reply == "+OK");
            while go_on() && set(acknowledged.load(SeqCst)) {
                acknowledged.fetch_add(1, SeqCst);
            }
        }
    };
    // Waits for a process other than the one `before` to take writes, and checks it for all so far.
    let survived = |what: &str, before: &Value| {
        let is_new = |task: &Value| task["ready"] == true && task["pid"] != before["pid"];
        let after = eventually(&format!("Redis after {what}"), || Some(task()).filter(is_new));
        let keys = acknowledged.load(SeqCst) + 20;
        until(&format!("writes after {what}"), || acknowledged.load(SeqCst) >= keys);
        let mut redis = connect(&after["ports"]["db"]).unwrap();
        for key in 0..keys {
            assert_eq!(ask(&mut redis, &format!("EXISTS {key}")).unwrap(), ":1", "key {key} after {what}");
        }
        after
    };

    apply();
    with_clients(&[()], write, || {
        let first = survived("its start", &Value::Null);
        signal(pid(&first["pid"]), Signal::SIGKILL);
        let restarted = survived("a crash", &first);

        edit(&cluster, &file, r#""--save", "","#, r#""--save", "", "--loglevel", "warning","#);
        apply();
        let updated = survived("an update", &restarted);
        assert_eq!(updated["container"], restarted["container"]);

        edit(&cluster, &file, "256MiB", "320MiB");
        apply();
        let grown = survived("an update of its memory", &updated);
        assert_ne!(grown["container"], updated["container"]);
        assert_eq!(grown["node"], first["node"]);

        cluster.heddle(["move", "redis", "--to", "any", "--wait"]).ok();
        let moved = survived("a move", &grown);
        assert_ne!(moved["node"], first["node"]);

        cluster.heddle(["kill", "redis"]).ok();
        apply();
        assert_eq!(survived("a new submit", &moved)["node"], moved["node"]);
    });
}

#[test]
fn two_of_three_web_servers_answer_throughout_an_update() {
    if !is_installed("python3") {
        return;
    }
    let cluster = Cluster::start(2);
    let file = copy_example(&cluster, "web");
    cluster.heddle(["apply", &file, "--wait"]).ok();
    let ready = cluster.status_when("web", |status| status["roles"][0]["ready"] == 3);
    let ports = [0, 1, 2].map(|task| ready["tasks"][task]["ports"]["http"].clone());
    let get = |port: &Value| {
        let mut server = connect(port).ok()?;
        ask(&mut server, "GET / HTTP/1.0\r\n").ok().filter(|status| status.contains(" 200 "))?;
        Some(io::read_to_string(server).ok()?.split_once("\r\n\r\n")?.1.to_owned())
    };
    assert_eq!(ports.each_ref().map(get), ["version 1\n"; 3].map(|page| Some(page.into())));

    // A server was surely down from the end of its first failed request to the start of its last.
    let load = |port: &Value, go_on: &dyn Fn() -> bool| {
        let mut outage = None;
        while go_on() {
            let began = Instant::now();
            if get(port).is_none() {
                outage.get_or_insert(Instant::now()..began).end = began;
            }
            // Leaves the machine's other tests some CPU, and some ports.
            thread::sleep(Duration::from_millis(5));
        }
        outage
    };
    let outages = with_clients(&ports, load, || {
        cluster.write("web/site/index.html", "version 2\n");
        cluster.heddle(["apply", &file, "--wait"]).ok();
    });
    let mut outages: Vec<_> = outages.into_iter().flatten().collect();
    outages.sort_by_key(|outage| outage.start);
    assert!(!outages.is_empty(), "the clients saw nothing of the update");
    assert!(outages.is_sorted_by(|one, next| one.end < next.start), "two were down at once: {outages:?}");
    assert_eq!(ports.each_ref().map(get), ["version 2\n"; 3].map(|page| Some(page.into())));
}

/// The hosts on which a process listens, in the kernel's hex.
fn listening_hosts(pid: i32) -> Vec<String> {
    const LISTENING: &str = "0A";
    let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).unwrap().flatten();
    let open: Vec<_> = descriptors.filter_map(|entry| fs::read_link(entry.path()).ok()).collect();
    let tables =
        ["tcp", "tcp6"].map(|name| fs::read_to_string(format!("/proc/net/{name}")).unwrap_or_default());
    let sockets =
        tables.iter().flat_map(|table| table.lines()).map(|row| Vec::from_iter(row.split_whitespace()));
    let its =
        sockets.filter(|row| row[3] == LISTENING && open.contains(&format!("socket:[{}]", row[9]).into()));
    its.map(|row| row[1].split(':').next().unwrap().to_owned()).collect()
}

#[test]
fn dask_finishes_a_computation_though_a_worker_is_killed() {
    let venv = programs("python");
    if !host_has("Dask, which `cargo xtask test` installs", venv.join("bin/dask").exists()) {
        return;
    }
    // Tasks run as we do, as under `heddle up`, since other accounts may not be able to read target/.
    let cluster = if Uid::effective().is_root() {
        Cluster::with_flags(2, &["--admin-account", "root"], &["--allow-account", "root"])
    } else {
        Cluster::start(2)
    };
    let file = copy_example(&cluster, "dask");
    symlink(venv, cluster.path("dask/venv")).unwrap();
    cluster.heddle(["apply", &file, "--wait"]).ok();
    let await_workers = |count| {
        until(&format!("{count} workers to have joined"), || {
            let log = cluster.heddle(["logs", "dask", "--role", "scheduler", "--stderr"]).ok();
            log.matches("Starting worker compute stream").count() == count
        });
    };
    await_workers(2);
    let [scheduler, victim, slow] = cluster.pids("dask")[..] else { panic!("there must be three tasks") };
    for process in [scheduler, victim, slow] {
        let hosts = listening_hosts(process);
        assert!(!hosts.is_empty() && hosts.iter().all(|host| host == "0100007F"), "{hosts:?}");
    }

    // While one worker is stopped the computation cannot end, and every result so far is on the other.
    signal(slow, Signal::SIGSTOP);
    let computation = cluster.background([
        "exec",
        "dask",
        "--role",
        "scheduler",
        "--",
        "venv/bin/python",
        "count_primes.py",
    ]);
    until("some results", || computation.stdout().contains("5 of 20 parts are done"));
    signal(victim, Signal::SIGKILL);
    await_workers(3);
    assert!(!computation.stdout().contains("20 of 20"));
    signal(slow, Signal::SIGCONT);
    assert_eq!(computation.finish().ok().lines().last(), Some("there are 17984 primes below 200000"));

    let (status, pids) = (cluster.status("dask"), cluster.pids("dask"));
    assert_eq!([0, 1, 2].map(|task| &status["tasks"][task]["restarts"]), [&json!(0), &json!(1), &json!(0)]);
    assert_eq!([pids[0], pids[2]], [scheduler, slow]);
}
