//! What jobs ship, and the nodes' cache of it.

pub mod archives;
pub mod server;

use std::{
    fs::{self, File, Permissions},
    os::unix::{
        fs::{MetadataExt, PermissionsExt, chown, symlink},
        process::CommandExt,
    },
    process::Command,
    sync::{
        Arc, RwLock,
        atomic::{AtomicUsize, Ordering},
    },
    time::UNIX_EPOCH,
};

use integration_tests::{Cluster, Outcome, Run, as_root, programs, until};
use nix::sys::signal::Signal;

use self::{
    archives::{Item, gzip, long_name_header, pax_sparse, tar, zip},
    server::{Request, Server, reply, sha256},
};

/// Enough to be mounted rather than copied.
static BULK: [u8; 1 << 20] = [0; 1 << 20];
const TEXT: Item<'_> = Item::File(0o644, b"text\n");

fn run(cluster: &Cluster, flags: &[&str], script: &str) -> Outcome {
    cluster.heddle([&["run"], flags, &["sh", "-c", script]].concat())
}

/// Starts a job that stays, and gives a way into its task's folder.
fn hold(cluster: &Cluster, name: &str, flags: &[&str]) -> String {
    run(cluster, &[&["-d", "--name", name], flags].concat(), "exec sleep 999").ok();
    format!("/proc/{}/cwd", cluster.pids(name)[0])
}

#[track_caller]
fn assert_launch_fails(cluster: &Cluster, flags: &[&str], words: &[&str]) -> String {
    let said = run(cluster, &[&["--name", "bad"], flags].concat(), "true").fails(1, words).stderr;
    assert_eq!(cluster.status("bad")["tasks"][0]["reason"], "launch_failed", "{said}");
    said
}

fn until_empty(cluster: &Cluster, folder: &str) {
    until(&format!("{folder} to be empty"), || fs::read_dir(cluster.path(folder)).unwrap().count() == 0);
}

fn bulky_package(path: &str) -> Vec<u8> {
    tar(&[("name", Item::File(0o644, path.as_bytes())), ("bulk", Item::File(0o644, &BULK))])
}

/// Serves a large package at every path, which holds that path in the file `name`.
fn bulky_server() -> Server {
    Server::http(|request: &Request| reply("200 OK", &bulky_package(&request.target)))
}

fn checked_url(server: &Server, path: &str) -> String {
    format!("{}{path}#sha256={}", server.url, sha256(&bulky_package(path)))
}

fn varied_entries(bulk: &[u8]) -> [(&str, Item<'_>); 8] {
    [
        ("bin/run", Item::File(0o4755, b"#!/bin/sh\necho ran\n")),
        ("empty", Item::Folder(0o750)),
        ("sealed", Item::Folder(0o555)),
        ("sealed/text", TEXT),
        ("bin/link", Item::Symlink("../sealed/text")),
        ("one", TEXT),
        ("two", Item::HardLink("one")),
        ("bulk", Item::File(0o600, bulk)),
    ]
}

const DESCRIBE: &str = "echo $(bin/run) $(stat -c %a bin/run empty sealed) $(readlink bin/link) $(cat bin/link) \
                        $(wc -c < bulk) $(find . ! -uid $(id -u) | wc -l) $(find . -samefile one | wc -l)";

#[test]
fn archives_keep_their_types_and_modes_for_twenty_tasks_at_once() {
    let cluster = Cluster::start(1);
    for bulk in [&BULK[..0], &BULK] {
        let entries = varied_entries(bulk);
        for (archive, names) in [(tar(&entries), 2), (gzip(&tar(&entries)), 2), (zip(&entries), 1)] {
            cluster.write("same-name", archive);
            let seen =
                run(&cluster, &["--package", "same-name", "--tasks", "20", "--cpus", "0.1"], DESCRIBE).ok();
            let expected = format!("ran 755 750 555 ../sealed/text text {} 0 {names}", bulk.len());
            assert_eq!(Vec::from_iter(seen.lines()), [&*expected; 20]);
        }
    }
    until_empty(&cluster, "n1/work");
}

#[test]
fn a_node_that_is_not_root_copies_a_large_package_and_clears_it_away() {
    if !as_root() {
        return;
    }
    let cluster = Cluster::start(0);
    for program in ["heddle-nm", "heddle-am"] {
        Outcome::of(Command::new("cp").arg(programs("debug").join(program)).arg(cluster.path(""))).ok();
    }
    let join = cluster.write("join.toml", fs::read(cluster.path("rm/join.toml")).unwrap());
    chown(join, Some(4321), Some(4321)).unwrap();
    let mut command = Command::new(cluster.path("heddle-nm"));
    command
        .args(["--join", "join.toml", "--data-dir", "plain"])
        .current_dir(cluster.path(""))
        .uid(4321)
        .gid(4321);
    let node = Run::start(&mut command);
    cluster.write("package", tar(&varied_entries(&BULK)));
    let seen = run(&cluster, &["--package", "package"], &format!("{DESCRIBE}; id -u"));
    until_empty(&cluster, "plain/work");
    let keeper = cluster.keeper("plain").unwrap();
    drop(node);
    integration_tests::signal(keeper, Signal::SIGTERM);
    assert_eq!(seen.ok(), "ran 755 750 555 ../sealed/text text 1048576 0 2\n4321");
}

#[test]
fn an_entry_that_would_escape_fails_the_task_by_name() {
    let cluster = Cluster::start(1);
    let (outside, marker) = (cluster.path("").display().to_string(), cluster.path("marker"));
    let absolute = marker.to_str().unwrap();
    // From a tree in the making, this is the scratch folder.
    let climbing = "../../../../../marker";
    let in_both: [(&[_], _); 6] = [
        (&[(climbing, TEXT)], format!("`{climbing}` has `..`")),
        (&[(absolute, TEXT)], format!("`{absolute}` has an absolute path")),
        (&[("out", Item::Symlink(&outside)), ("out/marker", TEXT)], "`out` links to".into()),
        (&[("a/up", Item::Symlink("../.."))], "`a/up` links to".into()),
        (&[("here", Item::Symlink(".")), ("up", Item::Symlink("here/.."))], "`up` links to".into()),
        (&[("here", Item::Symlink(".")), ("here/marker", TEXT)], "`here/marker` is beneath a link".into()),
    ];
    for (entries, problem) in in_both {
        for archive in [tar(entries), zip(entries)] {
            cluster.write("bad", archive);
            assert_launch_fails(&cluster, &["--package", "bad"], &[&problem]);
        }
    }
    let kept = cluster.write("kept", "");
    for (item, problem) in
        [(Item::HardLink(kept.to_str().unwrap()), "`x` links to"), (Item::Device, "`x` is a device")]
    {
        cluster.write("bad", tar(&[("x", item)]));
        assert_launch_fails(&cluster, &["--package", "bad"], &[problem]);
    }
    assert!(!marker.exists());
    until_empty(&cluster, "n1/cache/scratch");
}

#[test]
fn a_corrupt_oversized_or_missing_package_fails_only_its_own_task() {
    let cluster = Cluster::with_flags(1, &[], &["--cache-limit", "512KiB"]);
    let bystander = hold(&cluster, "bystander", &["--isolated"]);
    let (small, large) =
        ([("small", Item::File(0o644, &BULK[..5000]))], [("large", Item::File(0o644, &BULK))]);
    let flipped = |mut archive: Vec<u8>, at: fn(usize) -> usize| {
        let at = at(archive.len());
        archive[at] ^= 0xff;
        archive
    };
    for (archive, problem) in [
        (tar(&small)[..2000].to_vec(), "`small` is cut short"),
        (tar(&small)[..5632].to_vec(), "cut short, before the zeros that end a tar"),
        (pax_sparse(), "is a sparse file in the pax format"),
        (flipped(tar(&small), |_| 0), "the archive cannot be read"),
        (flipped(gzip(&tar(&small)), |length| length - 6), "the archive cannot be read"),
        (zip(&small)[..60].to_vec(), "the archive cannot be read"),
        (flipped(zip(&small), |_| 40), "`small` is damaged"),
        (gzip(&[&long_name_header()[..], &BULK, &BULK].concat()), "a header is too long"),
        (gzip(&tar(&large)), "`large` takes it past the limit of 512KiB"),
        (zip(&large), "`large` takes it past the limit of 512KiB"),
    ] {
        cluster.write("bad", archive);
        assert_launch_fails(&cluster, &["--package", "bad"], &["the package", problem]);
    }

    let server = Server::http(|request: &Request| match &*request.target {
        "/large" => reply("200 OK", &BULK),
        "/unmeasured" => [b"HTTP/1.1 200 OK\r\n\r\n", &BULK[..]].concat(),
        "/short" => reply("200 OK", &BULK[..5000])[..2000].to_vec(),
        "/page" => reply("200 OK", b"<html>"),
        "/loop" => reply("302 Found\r\nlocation: /loop", b""),
        _ => reply("404 Not Found", b""),
    });
    for (path, suffix, problem) in [
        ("/absent", "?key=hunter2", "404 Not Found"),
        ("/large", "", "larger than the limit of 512KiB"),
        ("/unmeasured", "", "larger than the limit of 512KiB"),
        ("/short", "", "end of file"),
        ("/page", "", "not a tar, tar.gz, zip or jar"),
        ("/page", &format!("#sha256={}", sha256(b"")), &format!("its checksum is {}", sha256(b"<html>"))),
        ("/loop", "", "redirects more than 10 times"),
    ] {
        let shown = format!("{}{path}", server.url);
        let url = format!("{shown}{suffix}").replace("//", "//ada:hunter2@");
        assert!(!assert_launch_fails(&cluster, &["--package", &url], &[&shown, problem]).contains("hunter2"));
    }
    assert!(fs::exists(bystander).unwrap());
    until_empty(&cluster, "n1/cache/scratch");
}

#[test]
fn an_upload_that_is_lost_or_damaged_fails_the_task() {
    let mut cluster = Cluster::start(0);
    for name in ["lost", "damaged"] {
        cluster.write(name, name);
        run(&cluster, &["-d", "--name", name, "--file", name], "true").ok();
    }
    let stored = |content: &[u8]| format!("rm/packages/admin/{}", sha256(content));
    fs::remove_file(cluster.path(stored(b"lost"))).unwrap();
    cluster.write(stored(b"damaged"), "other");
    cluster.add_node("n1", &[]);
    for (name, problem) in [("lost", "does not have it"), ("damaged", "does not match its checksum")] {
        cluster.heddle(["wait", name]).fails(1, &[&format!("cannot fetch `{name}`"), problem]);
        assert_eq!(cluster.status(name)["tasks"][0]["reason"], "launch_failed");
    }
}

#[test]
fn a_cache_that_cannot_be_written_is_the_nodes_fault() {
    let cluster = Cluster::start(1);
    fs::remove_dir(cluster.path("n1/cache/scratch")).unwrap();
    cluster.write("n1/cache/scratch", "in the way");
    cluster.write("text", "text");
    run(&cluster, &["-d", "--name", "job", "--file", "text"], "true").ok();
    cluster.status_when("job", |status| status["tasks"][0]["reason"] == "node_fault");
}

#[test]
fn folders_ship_whole_and_are_not_uploaded_again_unless_they_change() {
    let cluster = Cluster::start(1);
    let long = format!("app/conf/{}", "n".repeat(150));
    ["app/conf", "app/empty", "conf"].iter().for_each(|name| fs::create_dir_all(cluster.path(name)).unwrap());
    fs::set_permissions(cluster.write("app/run", "#!/bin/sh\necho ran"), Permissions::from_mode(0o755))
        .unwrap();
    fs::hard_link(cluster.write(&long, "long"), cluster.path("app/twin")).unwrap();
    symlink("../run", cluster.path("app/conf/link")).unwrap();
    let script = "echo $(conf/link) $(cat conf/nn*) $(stat -c %h twin) $(ls)";
    let ship = || run(&cluster, &["--package", "app"], script).ok();
    let uploads = || {
        let stored = fs::read_dir(cluster.path("rm/packages/admin")).unwrap();
        Vec::from_iter(stored.map(|file| file.unwrap().metadata().unwrap().ino()))
    };
    assert_eq!(ship(), "ran long 2 conf empty run twin");
    let first = uploads();
    File::open(cluster.path("app/run")).unwrap().set_modified(UNIX_EPOCH).unwrap();
    ship();
    assert_eq!(uploads(), first);
    cluster.write(&long, "changed");
    assert_eq!(ship(), "ran changed 2 conf empty run twin");

    // Small or large, what `files` names replaces what the package has, and an archive there stays packed.
    cluster.write("lib.jar", zip(&[("inner", TEXT)]));
    for (in_package, in_file) in [(0, 0), (0, BULK.len()), (BULK.len(), 0), (BULK.len(), BULK.len())] {
        cluster.write("app/bulk", &BULK[..in_package]);
        cluster.write("conf/own", &BULK[..in_file]);
        let flags = ["--package", "app", "--file", "conf", "--file", "lib.jar"];
        assert_eq!(run(&cluster, &flags, "echo $(ls conf) $(head -c2 lib.jar) $(./run)").ok(), "own PK ran");
    }

    symlink("../conf", cluster.path("app/out")).unwrap();
    run(&cluster, &["--package", "app"], "true").fails(2, &["`out`", "outside the folder", "hint:"]);
}

#[test]
fn no_task_can_alter_what_another_sees() {
    if !as_root() {
        return;
    }
    // A data folder whose name means something among a mount's options.
    let mut cluster = Cluster::start(0);
    fs::create_dir(cluster.path("a,b:c")).unwrap();
    symlink("a,b:c", cluster.path("n1")).unwrap();
    cluster.add_node("n1", &[]);
    for (bulk, mounts) in [(&BULK[..0], 0), (&BULK[..], 1)] {
        cluster.write("package", tar(&varied_entries(bulk)));
        let flags = ["--package", "package"];
        let (before, held) = (run(&cluster, &flags, DESCRIBE).ok(), hold(&cluster, "held", &flags));
        let change =
            "echo new > one && chmod 0 bin/run && mv empty moved && rm bulk && : > $TMPDIR/x && cat two";
        assert_eq!(run(&cluster, &flags, change).ok(), "new");
        assert_eq!(fs::read_to_string(format!("{held}/one")).unwrap(), "text\n");
        assert_eq!(run(&cluster, &flags, DESCRIBE).ok(), before);
        until("only the held task's folder to be left", || crate::task_folders(&cluster) == 1);
        assert_eq!(cluster.mounts().len(), mounts);
        cluster.heddle(["kill", "held"]).ok();
        until_empty(&cluster, "n1/work");
    }
}

#[test]
fn what_cannot_be_mounted_is_copied() {
    if !as_root() {
        return;
    }
    // More layers than the options of one mount can name.
    let (cluster, names) = (Cluster::start(1), Vec::from_iter((0..50).map(|number| number.to_string())));
    names.iter().for_each(|name| drop(cluster.write(name, &BULK[..200_000])));
    let flags = Vec::from_iter(names.iter().flat_map(|name| ["--file", name]));
    assert_eq!(run(&cluster, &flags, "cat * | wc -c").ok(), "10000000");
    assert!(cluster.daemon("n1").stderr().contains("cannot mount an overlay"));
    until_empty(&cluster, "n1/work");
}

#[test]
fn one_download_serves_twenty_waiting_tasks() {
    let (cluster, gate) = (Cluster::start(1), Arc::new(RwLock::new(())));
    let (closed, waiting) = (gate.write().unwrap(), gate.clone());
    let server = Server::http(move |request: &Request| {
        drop(waiting.read());
        reply("200 OK", &bulky_package(&request.target))
    });
    let url = format!("{}/a", server.url);
    let job = cluster.background([
        "run",
        "--package",
        &url,
        "--tasks",
        "20",
        "--cpus",
        "0.1",
        "sh",
        "-c",
        "cat name; echo",
    ]);
    until("the master and its tasks", || {
        cluster.node("n1")["containers"] == 21 && server.requests_for("/a") > 0
    });
    drop(closed);
    assert_eq!(job.finish().ok(), ["/a"; 20].join("\n"));
    assert_eq!(server.requests_for("/a"), 1);
}

#[test]
fn visibility_decides_who_shares_a_download() {
    if !as_root() {
        return;
    }
    let (cluster, server) = (Cluster::start(1), bulky_server());
    for user in ["ada", "bob"] {
        cluster.write(user, cluster.heddle(["token", "create", "--user", user]).bytes());
    }
    for (path, url, cache, downloads) in [
        ("/job", checked_url(&server, "/job"), "cache=job", 3),
        ("/user", checked_url(&server, "/user"), "cache=user", 2),
        ("/public", checked_url(&server, "/public"), "cache=public", 1),
        ("/unchecked", format!("{}/unchecked", server.url), "cache=user", 3),
    ] {
        for user in ["ada", "bob", "ada"] {
            let flags = ["--config", user, "--package", &url, "--set", cache];
            assert_eq!(run(&cluster, &flags, "cat name && echo mine > name").ok(), path);
        }
        assert_eq!(server.requests_for(path), downloads, "{path}");
    }
}

#[test]
fn eviction_takes_the_least_recently_used_and_spares_what_is_in_use_across_a_restart() {
    if !as_root() {
        return;
    }
    // Room for three packages.
    let (mut cluster, server) = (Cluster::with_flags(1, &[], &["--cache-limit", "3.5MiB"]), bulky_server());
    let held = hold(&cluster, "held", &["--package", &checked_url(&server, "/held")]);
    let use_in_turn = |cluster: &Cluster, paths: &[&str]| {
        for path in paths {
            assert_eq!(run(cluster, &["--package", &checked_url(&server, path)], "cat name").ok(), *path);
            until("its folder to go", || crate::task_folders(cluster) == 1);
        }
    };
    use_in_turn(&cluster, &["/a", "/b", "/a"]);
    cluster.stop_daemon("n1", Signal::SIGKILL);
    cluster.start_daemon("n1");
    use_in_turn(&cluster, &["/c", "/a", "/b", "/held"]);
    assert_eq!(["/held", "/a", "/b", "/c"].map(|path| server.requests_for(path)), [1, 1, 2, 1]);
    assert_eq!(fs::read_to_string(format!("{held}/name")).unwrap(), "/held");

    let task = cluster.pids("held")[0];
    cluster.stop_daemon("n1", Signal::SIGKILL);
    integration_tests::signal(task, Signal::SIGKILL);
    assert_eq!(cluster.mounts().len(), 1);
    cluster.start_daemon("n1");
    until_empty(&cluster, "n1/work");
}

#[test]
fn https_needs_a_trusted_certificate_and_takes_nothing_else_from_the_node() {
    let failures = AtomicUsize::new(0);
    let (server, certificate) = Server::https(move |request: &Request| match &*request.target {
        "/my%20tool" => reply("302 Found\r\nlocation: /moved", b""),
        _ if failures.fetch_add(1, Ordering::Relaxed) == 0 => reply("503 Service Unavailable", b""),
        _ if request.header("authorization") == Some("Basic YWRhOnB3") => {
            reply("200 OK", b"#!/bin/sh\necho ran")
        }
        _ => reply("401 Unauthorized", b""),
    });
    let (mut cluster, url) = (Cluster::start(1), format!("{}/my%20tool", server.url));
    assert_launch_fails(&cluster, &["--file", &url], &[&url, "certificate"]);

    let (roots, proxy) = (cluster.write("roots.pem", certificate), Server::http(|_: &Request| Vec::new()));
    cluster.stop_daemon("n1", Signal::SIGTERM);
    cluster.daemon_command("n1").env("SSL_CERT_FILE", roots).env("HTTPS_PROXY", &proxy.url);
    cluster.start_daemon("n1");
    assert_eq!(run(&cluster, &["--file", &url.replace("//", "//ada:pw@")], "'./my tool'").ok(), "ran");
}

#[test]
fn s3_requests_are_signed_with_the_jobs_key_and_never_the_nodes() {
    let server = Server::http(|request: &Request| {
        let expected =
            ["/bucket/in/a%20b%2Bc?", "Credential=ID%2F", "%2Feu-west-1%2Fs3%2F", "Token=to%2Fken"];
        if request.is_signed_with("right") && expected.iter().all(|part| request.target.contains(part)) {
            reply("200 OK", b"object")
        } else {
            reply("403 Forbidden", request.target.as_bytes())
        }
    });
    let mut cluster = Cluster::start(1);
    cluster.stop_daemon("n1", Signal::SIGTERM);
    let key =
        [("AWS_ACCESS_KEY_ID", "ID"), ("AWS_SECRET_ACCESS_KEY", "right"), ("AWS_SESSION_TOKEN", "to/ken")];
    cluster.daemon_command("n1").envs(key);
    cluster.start_daemon("n1");
    let endpoint = format!("--env=AWS_ENDPOINT_URL={}", server.url);
    let anonymous = ["--file", "s3://bucket/in/a b+c", &endpoint, "--env=AWS_REGION=eu-west-1"];
    let with = |secret| {
        [&anonymous[..], &["--env=AWS_ACCESS_KEY_ID=ID", "--env=AWS_SESSION_TOKEN=to/ken", secret]].concat()
    };
    assert_eq!(run(&cluster, &with("--env=AWS_SECRET_ACCESS_KEY=right"), "cat 'a b+c'").ok(), "object");
    for flags in [with("--env=AWS_SECRET_ACCESS_KEY=wrong"), anonymous.to_vec()] {
        assert!(!assert_launch_fails(&cluster, &flags, &["s3://bucket/in/a", "403"]).contains("X-Amz"));
    }
}
