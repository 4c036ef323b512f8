//! What a node promises YARN's containers, and the port at which their masters start and stop them.

use std::{
    fs,
    net::{TcpListener, TcpStream},
    path::Path,
};

use integration_tests::{
    Cluster, Etcd, eventually, is_alive, own_address, own_host, programs, until, with_etcd,
};
use nix::sys::signal::Signal;
use yarn_player::{hadoop::*, *};

fn with_variables(command: &str, variables: &[(&str, &str)]) -> ContainerLaunchContext {
    let entry =
        |&(key, value): &(&str, &str)| StringStringMap { key: Some(key.into()), value: Some(value.into()) };
    ContainerLaunchContext { environment: variables.iter().map(entry).collect(), ..shell(command) }
}

/// Runs a container to a good end, and gives what it printed.
#[track_caller]
pub fn output(cluster: &Cluster, master: &mut Master, context: ContainerLaunchContext) -> String {
    let [container] = master.obtain();
    master.start(&container, context).unwrap();
    let (end, job) = (master.end_of(&container), master.job());
    let last = cluster.status(&job)["tasks"].as_array().unwrap().len() - 1;
    let log =
        |flags: &[&str]| cluster.heddle([&["logs", &job, "--task", &last.to_string()], flags].concat()).ok();
    assert_eq!(end.exit_status(), 0, "{}: {}", end.diagnostics(), log(&["--stderr"]));
    log(&[])
}

/// Starts a container that says its pid and then sleeps.
fn sleeper(cluster: &Cluster, master: &Master, container: &Container) -> i32 {
    let file = cluster.path(container.id.unwrap().to_string());
    master.run(container, &format!("echo $$ >> {}; exec sleep 999", file.display()));
    eventually("its pid", || fs::read_to_string(&file).ok()?.strip_suffix('\n')?.parse().ok())
}

fn statuses(master: &Master, container: &Container) -> GetContainerStatusesResponse {
    let request = GetContainerStatusesRequest { container_id: Vec::from_iter(container.id) };
    master.node_of(container).unwrap().call("getContainerStatuses", &request).unwrap()
}

#[test]
fn a_container_gets_hadoops_variables_and_the_nodes_java_and_site() {
    let (mut cluster, admin) = yarn_cluster(0, &[]);
    fs::create_dir(cluster.path("jdk")).unwrap();
    cluster.write("jdk/release", "JAVA_VERSION=\"21.0.1\"\n");
    cluster.add_node("n1", &["--java-home", "jdk", "--hadoop-classpath", "/opt/hadoop/*"]);
    let mut master = admin.play();
    let variables =
        [("A", "{{B}}<CPS>a"), ("B", "$HADOOP_CLASSPATH"), ("USER", "root"), ("O", "<ADD_OPENS>")];
    let command = "printenv A USER JAVA_HOME O CONTAINER_ID NM_HOST NM_PORT; ls -A . $HADOOP_CONF_DIR; \
        stat -c %a container_tokens launch_container.sh; cat $HADOOP_CONF_DIR/*; touch tmp/a $LOG_DIRS/a $LOCAL_DIRS/a";
    let found = output(&cluster, &mut master, with_variables(command, &variables));

    let lines = Vec::from_iter(found.lines());
    assert_eq!(lines[..3], ["/opt/hadoop/*:a", "admin", cluster.path("jdk").to_str().unwrap()]);
    assert!(lines[3].starts_with("--add-opens="), "{found}");
    let attempt = lines[4].parse::<ContainerId>().unwrap().attempt();
    assert_eq!((attempt.application_id, attempt.number()), (Some(master.application), 1));
    assert!(master.node_tokens.contains_key(&lines[5..7].join(":")), "{found}");
    for expected in [
        ".logs\ncontainer_tokens\nlaunch_container.sh\ntmp\n",
        ":\nyarn-site.xml\n600\n600\n",
        &admin.address,
    ] {
        assert!(found.contains(expected), "{expected:?} is not in {found}");
    }
}

#[test]
fn a_master_has_two_logs_and_only_tokens_that_are_limited_to_it() {
    let (cluster, admin) = yarn_cluster(1, &[]);
    let mut given = heddle_yarn::credentials::Credentials::default();
    given.add("mine", admin.token.clone());
    given.add("other", Token { kind: "OTHER".into(), ..Token::default() });
    let mut context = admin.played();
    let launch = context.am_container_spec.as_mut().unwrap();
    launch.command.insert(0, "echo $APP_SUBMIT_TIME_ENV to stderr >&2;".into());
    launch.tokens = Some(given.to_bytes());
    let master = admin.master_of(admin.submit(context).unwrap());

    let kinds = Vec::from_iter(master.credentials.tokens().map(|token| &*token.kind));
    assert_eq!(crate::sorted(&kinds.join("\n")), ["OTHER", "RM_DELEGATION_TOKEN", "YARN_AM_RM_TOKEN"]);
    let limited = token_of_kind(&master.credentials, Purpose::Client);
    assert!(limited.identifier != admin.token.identifier && limited.service == admin.address);
    admin.with_token(limited).report(master.application).unwrap();
    assert_eq!(fs::read_link(format!("/proc/{}/fd/0", master.pid.unwrap())).unwrap(), Path::new("/dev/null"));
    let errors = cluster.heddle(["logs", &master.job(), "--master", "--stderr"]).ok();
    assert!(errors.strip_suffix(" to stderr").unwrap().parse::<u64>().unwrap() > 1 << 40, "{errors}");
    let both = cluster.heddle(["logs", &master.job(), "--master"]).ok();
    assert!(
        matches!(crate::sorted(&both)[..], [one, other] if one == errors && other.contains("_01_")),
        "{both}"
    );
}

#[test]
fn a_log_file_is_followed_to_its_last_line_even_in_a_stop() {
    let (cluster, admin) = yarn_cluster(1, &[]);
    let mut master = admin.play();
    let [container] = master.obtain();
    let command = "trap 'echo last >> <LOG_DIR>/a.log; exit' TERM; echo first > <LOG_DIR>/a.log; \
        echo again; grep -c again $LOG_DIRS/stdout >&2; sleep 999 & wait";
    master.run(&container, command);
    let stderr = |master: &Master| cluster.heddle(["logs", &master.job(), "--task", "0", "--stderr"]).ok();
    until("the first lines", || crate::sorted(&stderr(&master)) == ["1", "first"]);
    master.stop(&container).unwrap();
    assert_eq!(master.end_of(&container).exit_status(), -105);
    assert_eq!(crate::sorted(&stderr(&master)), ["1", "first", "last"]);
}

#[test]
fn a_ticket_starts_one_process_and_a_stop_may_come_late() {
    let (cluster, admin) = yarn_cluster(1, &[]);
    let mut master = admin.play();
    let [container] = master.obtain();
    let pid = sleeper(&cluster, &master, &container);
    let again = format!("touch {}", cluster.path("again").display());
    master.run(&container, &again);
    let running = statuses(&master, &container).status.remove(0);
    assert_eq!((running.state(), running.exit_status()), (ContainerState::Running, -1000));

    master.stop(&container).unwrap();
    assert_eq!(master.end_of(&container).exit_status(), -105);
    until("the node to forget it", || {
        master.heartbeat();
        !statuses(&master, &container).failed_requests.is_empty()
    });
    master.start(&container, shell(&again)).fails("YarnException", "has been used");
    master.finish(FinalApplicationStatus::Succeeded, "");
    master.stop(&container).unwrap();
    assert!(!is_alive(pid) && !cluster.path("again").exists());
}

#[test]
fn what_a_node_cannot_run_is_refused_with_its_cause() {
    let (mut cluster, admin) = yarn_cluster(0, &[]);
    cluster.define_node("n1", &[]);
    cluster.daemon_command("n1").env("PATH", "");
    cluster.start_daemon("n1");
    let (mut master, mut other) = (admin.play(), admin.play());
    let ([container], [_]) = (master.obtain(), other.obtain());
    other.start(&container, shell("true")).fails("YarnException", "not for this master");
    other.stop(&container).fails("YarnException", "does not belong");
    let service_data = vec![StringBytesMap { key: Some("spark_shuffle".into()), value: None }];
    let shuffling = ContainerLaunchContext { service_data, ..shell("true") };
    master.start(&container, shuffling).fails("InvalidAuxServiceException", "spark_shuffle");
    let in_image = with_variables("true", &[("YARN_CONTAINER_RUNTIME_TYPE", "docker")]);
    master.start(&container, in_image).fails("YarnException", "in an image");
    master.run(&container, "{{JAVA_HOME}}/bin/java");
    let end = master.end_of(&container);
    assert!(end.diagnostics().contains("--java-home"), "{end:?}");
}

#[test]
fn a_retry_context_starts_the_process_again_in_its_folder() {
    let (cluster, admin) = yarn_cluster(1, &[]);
    let retry = ContainerRetryContext {
        retry_policy: Some(ContainerRetryPolicy::RetryOnAllErrors.into()),
        max_retries: Some(1),
        ..ContainerRetryContext::default()
    };
    let context =
        ContainerLaunchContext { container_retry_context: Some(retry), ..shell("echo run; ! mkdir once") };
    assert_eq!(output(&cluster, &mut admin.play(), context), "run\nrun");
}

#[test]
fn containers_the_port_and_local_dirs_outlast_a_node_manager_and_the_last_go_with_the_job() {
    let (mut cluster, admin) = yarn_cluster(1, &[]);
    let mut master = admin.play();
    let shared = output(&cluster, &mut master, shell("echo kept > $LOCAL_DIRS/file; echo $LOCAL_DIRS"));
    let [container] = master.obtain();
    let pid = sleeper(&cluster, &master, &container);
    cluster.restart_daemon("n1", Signal::SIGKILL);
    assert!(is_alive(pid));
    master.stop(&container).unwrap();
    assert_eq!(master.end_of(&container).exit_status(), -105);
    assert_eq!(output(&cluster, &mut master, shell("cat $LOCAL_DIRS/file")), "kept");

    cluster.restart_daemon("n1", Signal::SIGTERM);
    admin.kill(master.application).unwrap();
    until("the application's folder to go", || !Path::new(&shared).exists());
}

#[test]
fn a_nodes_port_is_open_only_while_the_front_is_on_and_allows_its_address() {
    let (front, port) = (own_address(), own_address());
    let mut cluster = Cluster::with_flags(1, &[], &["--yarn-listen", &port]);
    assert!(TcpStream::connect(&port).is_err());
    cluster.daemon_command("rm").env("HEDDLE_YARN", front);
    cluster.restart_daemon("rm", Signal::SIGTERM);
    until("the port to open", || TcpStream::connect(&port).is_ok());

    let listen = format!("{}:0", own_host());
    cluster.add_node("n2", &["--listen", &listen, "--yarn-listen", "0.0.0.0:0"]);
    until("its refusal", || cluster.daemon("n2").stderr().contains("--yarn-listen is not on loopback"));

    cluster.daemon_command("rm").env_remove("HEDDLE_YARN");
    cluster.restart_daemon("rm", Signal::SIGTERM);
    until("the port to close", || TcpStream::connect(&port).is_err());
}

#[test]
fn a_node_serves_as_soon_as_its_port_is_free() {
    let ((mut cluster, admin), port) = (yarn_cluster(0, &[]), own_address());
    let holder = TcpListener::bind(&port).unwrap();
    cluster.add_node("n1", &["--yarn-listen", &port]);
    until("its complaint", || cluster.daemon("n1").stderr().contains("stop what is using the port"));
    drop(holder);
    admin.until_nodes_serve(1);
    assert_eq!(output(&cluster, &mut admin.play(), shell("echo $NM_HOST:$NM_PORT")), port);
}

#[test]
fn a_nodes_site_file_comes_to_name_a_standby_that_joins_later() {
    if !with_etcd() {
        return;
    }
    let (etcd, fronts) = (Etcd::start(1, &[]), [own_address(), own_address()]);
    let urls = etcd.urls();
    let mut cluster = Cluster::on_etcd(programs("debug"), etcd, 1, &["--yarn", &fronts[0]]);
    cluster.add_node("n1", &[]);
    let named = |cluster: &Cluster| {
        let site = cluster.lines("n1/work.masters/hadoop/yarn-site.xml").concat();
        fronts.each_ref().map(|front| site.contains(front))
    };
    assert_eq!(named(&cluster), [true, false]);
    cluster.add_manager("rm2", &["--etcd", &urls, "--yarn", &fronts[1]]);
    until("both to be named", || named(&cluster) == [true, true]);
}
