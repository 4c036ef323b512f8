//! Setting up the daemons.

use std::{fs, os::unix::fs::PermissionsExt};

use heddle_protocol::credentials::Credentials;
use integration_tests::{Cluster, Outcome, Run, repository, until};

#[test]
fn credentials_are_private() {
    let cluster = Cluster::start(0);
    for file in ["rm/admin.toml", "rm/join.toml"] {
        assert_eq!(cluster.path(file).metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
}

#[test]
fn copies_of_the_credentials_are_written_for_nodes_and_for_a_client_outside() {
    let outside = ["--client-address", "127.0.0.1:1,127.0.0.1:2"];
    let files = ["--join-file", "for-nodes.toml", "--client-file", "for-client.toml"];
    let cluster = Cluster::with_flags(0, &[&files[..], &outside].concat(), &[]);
    let load = |file| Credentials::load(&cluster.path(file)).unwrap();
    assert_eq!(load("for-nodes.toml"), load("rm/join.toml"));
    let expected = Credentials { address: outside[1].into(), isolated: true, ..load("rm/admin.toml") };
    assert_eq!(load("for-client.toml"), expected);

    let start = |flags: [&str; 2]| {
        let mut manager = cluster.command("heddle-rm");
        Outcome::of(manager.args(["--data-dir", "other", "--listen", "127.0.0.1:0"]).args(flags))
    };
    start(outside).fails(1, &["give --client-file too"]);
    start(["--client-file", "absent/admin.toml"]).fails(1, &["absent/admin.toml", "its folder must exist"]);
}

#[test]
fn a_flag_beats_a_variable_which_beats_the_file() {
    let mut cluster = Cluster::start(0);
    fs::create_dir(cluster.path("etc")).unwrap();
    cluster.write(
        "etc/nm.toml",
        "\u{feff}name = 'file'\r\ncpus = 1\r\nlog-dir = '../kept'\r\nallow_account = ['a', 'b']\r\n",
    );
    // The harness gives the name as a flag, and 4 CPUs as a variable.
    cluster.add_node("n1", &["--config", "etc/nm.toml"]);
    assert_eq!(cluster.node("n1")["cpus"], 4.0);
    assert!(cluster.path("kept").is_dir(), "a path in the file is relative to the file");
}

#[test]
fn a_mistake_in_a_config_file_names_its_line() {
    let cluster = Cluster::start(0);
    for (line, words) in [
        ("node_timout = '1s'", "nearest known key is `node_timeout`"),
        ("node_timeout = 8", "needs a unit"),
        ("keep_jobs = ''", "`keep_jobs` is empty"),
        ("keep_jobs = 0", "`keep_jobs` is wrong: 0 is not in"),
        ("colour = 1", "--help lists the options"),
    ] {
        cluster.write("rm.toml", format!("data_dir = 'other'\n{line}\n"));
        Outcome::of(cluster.command("heddle-rm").env("HEDDLE_RM_CONFIG", "rm.toml"))
            .fails(2, &["rm.toml:2", words]);
    }
}

#[test]
fn the_files_in_deploy_start_a_cluster() {
    let cluster = Cluster::start(0);
    let daemon = |program: &str, flags: &[&str]| {
        Run::start(
            cluster
                .command(program)
                .arg("--config")
                .arg(repository().join(format!("deploy/{program}.toml")))
                .args(flags),
        )
    };
    let _manager = daemon("heddle-rm", &["--data-dir", "second", "--listen", "127.0.0.1:0"]);
    until("the join file", || cluster.path("second/join.toml").exists());
    let _node = daemon("heddle-nm", &["--data-dir", "node", "--join", "second/join.toml"]);
    let nodes = || cluster.heddle(["nodes", "--json", "--config", "second/admin.toml"]).json();
    until("the node to join", || nodes()[0]["connected"] == true);
    assert_eq!(nodes()[0]["name"], *nix::unistd::gethostname().unwrap().to_string_lossy());
}
