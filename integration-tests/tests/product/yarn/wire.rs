//! Hadoop's IPC: who may log in, and what bad bytes cost.

use std::{fs, time::Duration};

use heddle_protocol::Clock;
use heddle_yarn::tokens;
use integration_tests::{eventually, token_in, until};
use rustix::process::{Pid, Resource as Limit, Rlimit, getrlimit, prlimit};
use yarn_player::{hadoop::*, *};

fn metrics(connection: &mut Connection) -> Result<GetClusterMetricsResponse, Thrown> {
    connection.call("getClusterMetrics", &())
}

fn sent(user: &User, bytes: &[u8]) -> Connection {
    let mut connection = Connection::open(&user.address, Protocol::Client);
    connection.send(bytes);
    connection
}

#[track_caller]
fn ends_with(mut connection: Connection, class: &str, words: &str) {
    connection.receive::<()>().fails(class, words);
    assert_eq!(connection.rest(), b"");
}

#[test]
fn bad_bytes_close_their_own_connection_and_no_other() {
    let (_cluster, admin) = yarn_cluster(0, &[]);
    let mut bystander = admin.connect().unwrap();
    let call = call_packet(0, (Protocol::Client.name(), 1), "getClusterMetrics", &());
    let mut stalled = admin.connect().unwrap();
    stalled.send(&call[..20]);

    assert_eq!(sent(&admin, b"\x16\x03\x01 a TLS hello").rest(), b"");
    let page = String::from_utf8(sent(&admin, b"GET / HTTP/1.1\r\n\r\n").rest()).unwrap();
    assert!(page.starts_with("HTTP/1.1 404") && page.contains("Hadoop IPC port"), "{page}");
    ends_with(sent(&admin, b"hrpc\x08\x00\xdf"), "RPC$VersionMismatch", "not 8");
    ends_with(sent(&admin, &[PREAMBLE, &8193_u32.to_be_bytes()].concat()), "YarnException", "limit is 8192");
    for (bytes, words) in [
        (&b"\0\0\0\0"[..], "ends before"),
        (b"\0\0\0\x03\x7f\x08\x02", "ends before"),
        (b"\0\0\0\x03\x02\xff\xff", "a packet is bad"),
        (b"\x01\0\0\x01", "limit is 16777216"),
        (b"\xff\xff\xff\xff", "limit is 16777216"),
    ] {
        let mut connection = admin.connect().unwrap();
        connection.send(bytes);
        ends_with(
            connection,
            if words.contains("limit") { "YarnException" } else { "RpcServerException" },
            words,
        );
    }
    admin.connect().unwrap().send(&call[..call.len() - 1]);

    metrics(&mut bystander).unwrap();
    stalled.send(&call[20..]);
    stalled.receive::<GetClusterMetricsResponse>().unwrap();
}

#[test]
fn a_call_that_is_not_understood_gets_hadoops_error_and_the_connection_lives() {
    let (_cluster, admin) = yarn_cluster(0, &[]);
    let mut connection = admin.connect().unwrap();
    connection.call::<()>("makeTea", &()).fails("RpcNoSuchMethodException", "makeTea");
    connection.call::<()>("getApplicationReport", &7_u32).fails("RpcServerException", "getApplicationReport");
    for (protocol, class) in [
        (("org.example.Tea", 1), "RpcNoSuchProtocolException"),
        ((Protocol::Client.name(), 2), "VersionMismatch"),
    ] {
        connection.send(&call_packet(9, protocol, "getClusterMetrics", &()));
        connection.receive::<()>().fails(class, protocol.0);
    }
    metrics(&mut connection).unwrap();
}

#[test]
fn a_client_with_no_good_token_is_told_how_to_get_one() {
    let ((_cluster, admin), (_other, stranger)) = (yarn_cluster(0, &[]), yarn_cluster(0, &[]));
    let call = call_packet(0, (Protocol::Client.name(), 1), "getClusterMetrics", &());
    for preamble in [b"hrpc\x09\x00\x00", PREAMBLE] {
        ends_with(sent(&admin, &[preamble, &call].concat()), "AccessControlException", "heddle yarn-config");
    }
    let token = &admin.token;
    // An expiry of its own choosing, added to the identifier.
    let altered = [&token.identifier[..], b"\xe0\x3e\xff\xff\xff\xff\xff\xff\xff\x7f"].concat();
    for bad in [
        Token { password: vec![0; 32], ..token.clone() },
        Token { identifier: altered, ..token.clone() },
        Token { identifier: b"junk".into(), ..token.clone() },
        stranger.token,
    ] {
        admin.with_token(bad).connect().fails("InvalidToken", "heddle yarn-config");
    }
}

#[test]
fn a_token_that_expires_or_is_revoked_is_refused_even_on_an_open_connection() {
    let (cluster, admin) = yarn_cluster(1, &[]);
    let native = token_in(&fs::read_to_string(cluster.admin()).unwrap());
    let soon = Some(Clock::wall() + Duration::from_secs(3));
    let brief = admin.with_token(tokens::derive(&native, Purpose::Client, None, soon, "").unwrap());
    let mut open = brief.connect().unwrap();
    eventually("the token to expire", || metrics(&mut open).err().map(Err::<(), _>))
        .fails("InvalidToken", "expired");
    assert_eq!(open.rest(), b"");
    brief.connect().fails("InvalidToken", "expired");

    let ada = User::create(&cluster, "ada", &[]);
    let (mut open, id) = (ada.connect().unwrap(), ada.new_id().unwrap());
    cluster.heddle(["token", "revoke", "--user", "ada"]).ok();
    for method in ["getClusterMetrics", "getNewApplication", "getApplications", "getClusterNodes"] {
        open.call::<()>(method, &()).fails("InvalidToken", "revoked");
    }
    ada.submit(ApplicationSubmissionContext { application_id: Some(id), ..submission("true") })
        .fails("InvalidToken", "revoked");
    ada.connect().fails("InvalidToken", "revoked");
}

#[test]
fn a_request_that_is_too_large_is_refused_for_good() {
    let (_cluster, admin) = yarn_cluster(1, &[]);
    admin.submit(submission(&"x".repeat(5 << 20))).fails("YarnException", "the limit is 1048576");
    let filter = GetApplicationsRequest { queues: vec!["a".into(); 2000], ..Default::default() };
    admin.call::<()>("getApplications", &filter).fails("YarnException", "the filter is longer");
}

#[test]
fn a_token_opens_only_its_own_protocol_and_port() {
    let (_cluster, admin) = yarn_cluster(1, &[]);
    let mut master = admin.play();
    let [container] = master.obtain();
    let (node, node_token) = master.node_tokens.first_key_value().unwrap();
    let master_token = token_of_kind(&master.credentials, Purpose::Master);
    let limited = token_of_kind(&master.credentials, Purpose::Client);
    for (address, token, protocol, method) in [
        (&admin.address, &admin.token, Protocol::Master, "allocate"),
        (&admin.address, &limited, Protocol::Master, "allocate"),
        (&admin.address, &master_token, Protocol::Client, "getApplicationReport"),
        (&admin.address, &master_token, Protocol::Containers, "stopContainers"),
        (node, node_token, Protocol::Master, "allocate"),
    ] {
        let mut connection = Connection::log_in(address, protocol, token).unwrap();
        connection.call::<()>(method, &()).fails("AccessControlException", &token.kind);
    }
    let ticket = container.container_token.as_ref().unwrap();
    for (address, token) in
        [(node, &admin.token), (node, &master_token), (node, ticket), (&admin.address, node_token)]
    {
        Connection::log_in(address, Protocol::Containers, token).fails("InvalidToken", "");
    }
}

#[test]
fn an_applications_token_reaches_only_that_application() {
    let (_cluster, admin) = yarn_cluster(1, &[]);
    let (mut ours, mut theirs) = (admin.play(), admin.play());
    let limited = admin.with_token(token_of_kind(&ours.credentials, Purpose::Client));
    assert_eq!(limited.report(ours.application).unwrap().application_id, Some(ours.application));
    limited.report(theirs.application).fails("AccessControlException", "");
    limited.kill(theirs.application).fails("AccessControlException", "");
    let context = ApplicationSubmissionContext { application_id: admin.new_id().ok(), ..submission("true") };
    limited.submit(context).fails("AccessControlException", "");
    let listed = limited.call::<GetApplicationsResponse>("getApplications", &()).unwrap_or_default();
    assert!(listed.applications.iter().all(|report| report.application_id == Some(ours.application)));

    let ([_], [container]) = (ours.obtain(), theirs.obtain());
    ours.start(&container, shell("true")).fails("", "");
    theirs.run(&container, "exec sleep 999");
    // A node need not say whether it has a container that is not the caller's.
    let _ = ours.stop(&container);
    ours.release(&container);
    let request = GetContainerStatusesRequest { container_id: Vec::from_iter(container.id) };
    let [to_us, to_them] = [&ours, &theirs].map(|master| -> GetContainerStatusesResponse {
        master.node_of(&container).unwrap().call("getContainerStatuses", &request).unwrap()
    });
    assert_eq!((to_us.status.len(), to_them.status[0].state()), (0, ContainerState::Running));
}

#[test]
fn connections_that_never_log_in_keep_nobody_out() {
    let (_cluster, admin) = yarn_cluster(0, &[]);
    let mut earlier = admin.connect().unwrap();
    let began = Clock::wall();
    let mut idlers = Vec::from_iter((0..600).map(|_| sent(&admin, PREAMBLE)));
    metrics(&mut earlier).unwrap();
    metrics(&mut admin.connect().unwrap()).unwrap();
    assert_eq!(idlers.remove(0).rest(), b"");
    assert!(Clock::wall().since(began) < Duration::from_secs(10), "the oldest should go before its deadline");
}

#[test]
fn the_port_is_served_again_once_there_are_file_descriptors() {
    let (cluster, admin) = yarn_cluster(0, &["--log-level", "debug"]);
    let (manager, ours) = (Pid::from_raw(cluster.daemon("rm").pid()), getrlimit(Limit::Nofile));
    let former = prlimit(manager, Limit::Nofile, Rlimit { current: Some(0), ..ours }).unwrap();
    let waiting = sent(&admin, b"GET / HTTP/1.1\r\n\r\n");
    until("accepting to fail", || {
        cluster.daemon("rm").stderr().contains("cannot accept a connection to the YARN")
    });
    prlimit(manager, Limit::Nofile, former).unwrap();
    assert!(waiting.rest().starts_with(b"HTTP/1.1 404"));
    metrics(&mut admin.connect().unwrap()).unwrap();
}
