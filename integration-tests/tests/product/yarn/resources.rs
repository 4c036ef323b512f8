//! YARN's local resources: what they become in a container's folder, and whose rights they are read with.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{MetadataExt, PermissionsExt, symlink},
    path::Path,
};

use integration_tests::{Cluster, as_root, host_has, own_address, until};
use nix::sys::{signal::Signal, stat::Mode};
use yarn_player::{
    hadoop::{LocalResourceType::*, *},
    *,
};

use super::launch::output;
use crate::packages::{
    archives::{Item, gzip, tar, zip},
    server::{Server, reply},
};

const TEXT: Item<'_> = Item::File(0o644, b"text\n");
/// Lists the files of the resources whose names are one letter.
const LIST: &str = "find ? ! -type d -printf '%p %y %m\\n' | LC_ALL=C sort";

fn having(resources: impl Into<Vec<StringLocalResourceMap>>, command: &str) -> ContainerLaunchContext {
    ContainerLaunchContext { local_resources: resources.into(), ..shell(command) }
}

fn changed(
    mut resource: StringLocalResourceMap,
    change: impl FnOnce(&mut LocalResource),
) -> StringLocalResourceMap {
    change(resource.value.as_mut().unwrap());
    resource
}

fn check_every_form(cluster: &Cluster) {
    let admin = User::admin(cluster);
    admin.until_nodes_serve(1);
    fs::create_dir_all(cluster.path("folder/inner")).unwrap();
    symlink(cluster.write("plain", "text\n"), cluster.path("folder/inner/link")).unwrap();
    let jar = cluster.write("job.jar", zip(&[("lib/a", TEXT), ("not/lib/b", TEXT)]));
    let env = cluster.write(
        "env.TGZ",
        gzip(&tar(&[("bulk", Item::File(0o600, &[0; 1 << 20])), ("sh", Item::Symlink("/bin/sh"))])),
    );
    let resources = [
        local_file("a/plain", &cluster.path("plain"), Archive),
        local_file("a/whole.jar", &jar, File),
        local_file("b", &jar, Archive),
        changed(local_file("c", &jar, Pattern), |it| it.pattern = Some("(?:classes/|lib/).*".into())),
        local_file("d", &cluster.path("folder"), File),
        local_file("e", &env, Archive),
    ];
    let command = format!("{LIST}; cat a/plain b/lib/a d/inner/link; touch a/new b/new");
    let expected = "a/plain f 500\na/whole.jar f 500\nb/lib/a f 500\nb/not/lib/b f 500\nc/job.jar f 500\nc/lib/a f 500\n\
        d/inner/link f 500\ne/bulk f 500\ne/sh l 777\ntext\ntext\ntext";
    let mut master = admin.play();
    // The second finds nothing of what the first added.
    for _ in 0..2 {
        assert_eq!(output(cluster, &mut master, having(resources.clone(), &command)), expected);
    }
}

#[test]
fn each_kind_of_resource_becomes_what_it_would_in_hadoop() {
    check_every_form(&Cluster::with_yarn(1, &[]));
    check_every_form(&Cluster::unprivileged(1, &["--yarn", &own_address()]));
}

#[test]
fn a_cache_on_another_file_system_gives_the_same_folders() {
    let mut cluster = Cluster::with_yarn(0, &[]);
    let device = |path: &Path| path.metadata().map(|found| found.dev()).ok();
    let other = device(Path::new("/dev/shm")).is_some_and(|it| Some(it) != device(&cluster.path("")));
    if !host_has("/dev/shm on a file system of its own", other) {
        return;
    }
    let work = tempfile::tempdir_in("/dev/shm").unwrap();
    fs::set_permissions(&work, Permissions::from_mode(0o755)).unwrap();
    cluster.add_node("n1", &["--work-dir", work.path().to_str().unwrap()]);
    check_every_form(&cluster);
    drop(cluster);
}

#[test]
fn a_users_applications_share_one_copy_and_eviction_takes_nothing_from_a_container() {
    let (mut cluster, admin) = yarn_cluster(0, &[]);
    cluster.add_node("n1", &["--cache-limit", "1MiB"]);
    let [first, second] =
        ["first", "second"].map(|name| local_file("a", &cluster.write(name, [b'x'; 600_000]), File));
    let inode = |master: &mut Master| output(&cluster, master, having([first.clone()], "stat -c %i a"));
    let (shared, mut master) = (inode(&mut admin.play()), admin.play());
    fs::remove_file(cluster.path("first")).unwrap();
    assert_eq!(inode(&mut master), shared);

    let [holder] = master.obtain();
    let [ready, go] = ["ready", "go"].map(|name| cluster.path(name).display().to_string());
    let command = format!("touch {ready}; until [ -e {go} ]; do sleep 0.02; done; grep -q x a");
    master.start(&holder, having([first.clone()], &command)).unwrap();
    until("it to start", || Path::new(&ready).exists());
    // The next node manager does not know that it is in use.
    cluster.restart_daemon("n1", Signal::SIGKILL);
    output(&cluster, &mut master, having([second], "true"));
    let [late] = master.obtain();
    master.start(&late, having([first], "true")).unwrap();
    assert!(master.end_of(&late).diagnostics().contains("is not on this node"));
    cluster.write("go", "");
    assert_eq!(master.end_of(&holder).exit_status(), 0);
}

#[test]
fn an_archive_of_many_files_is_mounted_beside_the_other_resources() {
    if !as_root() {
        return;
    }
    let (cluster, admin) = yarn_cluster(1, &[]);
    let names = Vec::from_iter((0..1000).map(|number| format!("lib/{number}")));
    let many = tar(&Vec::from_iter(names.iter().map(|name| (&**name, TEXT))));
    let resources = [
        local_file("a/env", &cluster.write("env.tar", many), Archive),
        local_file("a/plain", &cluster.write("plain", "text\n"), File),
    ];
    let command = "stat -f -c %T a; ls a/env/lib | wc -l; cat a/plain a/env/lib/7; rm -f a/env/lib/7";
    let mut master = admin.play();
    for _ in 0..2 {
        let seen = output(&cluster, &mut master, having(resources.clone(), command));
        assert_eq!(seen, "overlayfs\n1000\ntext\ntext");
    }
    until("the mounts to go", || cluster.mounts().is_empty());
}

#[test]
fn an_archive_may_start_with_the_folder_that_its_key_is_in() {
    let (cluster, admin) = yarn_cluster(1, &[]);
    let archive = local_file("lib/a", &cluster.write("a.zip", zip(&[("lib/b", TEXT)])), Archive);
    assert_eq!(output(&cluster, &mut admin.play(), having([archive], "cat lib/a/lib/b")), "text");
}

#[test]
fn what_an_application_does_to_its_own_resource_does_not_reach_the_next() {
    let (cluster, admin) = yarn_cluster(1, &[]);
    let own = changed(local_file("a", &cluster.write("plain", "text\n"), File), |it| {
        it.set_visibility(LocalResourceVisibility::Application)
    });
    for mut master in [admin.play(), admin.play()] {
        let context = having([own.clone()], "cat a; chmod u+w a; echo changed > a");
        assert_eq!(output(&cluster, &mut master, context), "text");
    }
}

#[test]
fn a_download_is_kept_for_one_application_unless_it_has_a_time() {
    let (cluster, admin) = yarn_cluster(1, &[]);
    let server = Server::http(|_| reply("200 OK", &gzip(&tar(&[("run", TEXT)]))));
    let (host, port) =
        server.url.trim_start_matches("http://").trim_end_matches('/').split_once(':').unwrap();
    let at = |name: &str, file: &str, timestamp| {
        let [scheme, host, file] = ["http", host, file].map(|text| Some(text.into()));
        let resource = Some(Url { scheme, host, port: port.parse().ok(), file, user_info: None });
        changed(local_file(name, Path::new("/"), Archive), |it| {
            (it.resource, it.timestamp) = (resource, Some(timestamp))
        })
    };
    for mut master in [admin.play(), admin.play()] {
        for _ in 0..2 {
            let context = having([at("a", "/a.tar.gz", 0), at("b", "/b.tar.gz", 7)], "cat a/run b/run");
            assert_eq!(output(&cluster, &mut master, context), "text\ntext");
        }
    }
    assert_eq!(["/a.tar.gz", "/b.tar.gz"].map(|target| server.requests_for(target)), [2, 1]);
}

#[test]
fn a_source_that_cannot_be_used_fails_its_container_and_says_why() {
    let (cluster, admin) = yarn_cluster(1, &[]);
    let (plain, mut master) = (cluster.write("plain", ""), admin.play());
    nix::unistd::mkfifo(&cluster.path("pipe"), Mode::from_bits_truncate(0o644)).unwrap();
    let escaping = tar(&[
        ("out", Item::Symlink(cluster.path("").to_str().unwrap())),
        ("x", Item::HardLink("out/plain")),
    ]);
    for (resource, expected) in [
        (changed(local_file("a", &plain, File), |it| it.timestamp = Some(1)), "it has changed"),
        (local_file("a", &cluster.path("pipe"), File), "not an ordinary file"),
        (local_file("a", Path::new("/proc/self/status"), File), "not an ordinary file"),
        (local_file("a", Path::new("/proc/self/cwd/Cargo.toml"), File), "leads through /proc"),
        (
            local_file("a", &cluster.write("climbs.tar", tar(&[("../x", TEXT)])), Archive),
            "has `..` in its path",
        ),
        (local_file("a", &cluster.write("escapes.tar", escaping), Archive), "not an earlier file"),
    ] {
        let [container] = master.obtain();
        master.start(&container, having([resource], "true")).unwrap();
        let end = master.end_of(&container);
        assert!(end.exit_status() == -1000 && end.diagnostics().contains(expected), "{expected}: {end:?}");
    }

    let [container] = master.obtain();
    let named = |name| local_file(name, &plain, File);
    master.start(&container, having([named("../a")], "true")).fails("YarnException", "not a path inside");
    master
        .start(&container, having([named("a"), named("a/b")], "true"))
        .fails("YarnException", "inside the resource");
    let hdfs = changed(named("a"), |it| it.resource.as_mut().unwrap().scheme = Some("hdfs".into()));
    let context =
        ApplicationSubmissionContext { am_container_spec: Some(having([hdfs], "true")), ..submission("") };
    admin.submit(context).fails("YarnException", "the scheme `hdfs`");
}

#[test]
fn a_source_is_read_with_its_jobs_rights_alone() {
    if !as_root() {
        return;
    }
    let (cluster, _) = yarn_cluster(1, &[]);
    let [mut ada, mut bob] = ["ada", "bob"].map(|name| User::create(&cluster, name, &[]).play());
    let adas = cluster.path("adas");
    output(&cluster, &mut ada, shell(&format!("umask 077; echo mine > {}", adas.display())));
    let public =
        changed(local_file("a", &adas, File), |it| it.set_visibility(LocalResourceVisibility::Public));
    assert_eq!(output(&cluster, &mut ada, having([public.clone()], "cat a")), "mine");

    let of_roots_group = cluster.write("grouped", "");
    fs::set_permissions(&of_roots_group, Permissions::from_mode(0o640)).unwrap();
    fs::create_dir(cluster.path("folder"))
        .and_then(|()| symlink(&adas, cluster.path("folder/link")))
        .unwrap();
    for resource in
        [public, local_file("a", &of_roots_group, File), local_file("a", &cluster.path("folder"), File)]
    {
        let [container] = bob.obtain();
        bob.start(&container, having([resource], "true")).unwrap();
        let end = bob.end_of(&container);
        assert!(end.diagnostics().contains("cannot be read by uid 2000000002"), "{end:?}");
    }
}
