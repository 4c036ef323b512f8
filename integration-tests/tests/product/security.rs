//! Who may call what.

mod audit;
mod calls;
mod lists;
mod tokens;

use std::{fs, io::Read, net::TcpStream};

use heddle_protocol::{credentials::Credentials, transport::Bearer};
use heddle_store::{Contents, Store};
use integration_tests::{Cluster, Outcome};
use tonic::Code;
use tonic_reflection::pb::v1::{
    ServerReflectionRequest, server_reflection_client::ServerReflectionClient,
    server_reflection_request::MessageRequest, server_reflection_response::MessageResponse,
};

fn credentials(cluster: &Cluster, file: &str) -> Credentials {
    Credentials::load(&cluster.path(file)).unwrap()
}

#[track_caller]
fn run_as(cluster: &Cluster, file: &str, arguments: &[&str]) -> Outcome {
    cluster.heddle([&["--config", file], arguments].concat())
}

/// The records of a resource manager that is stopped.
async fn stored(cluster: &Cluster) -> Contents {
    let marker = fs::read_to_string(cluster.path("rm/store/marker")).unwrap().leak();
    let (store, records) = Store::open(&cluster.path("rm/store"), marker.lines().next().unwrap()).unwrap();
    store.close().await;
    records
}

#[tokio::test]
async fn health_and_reflection_answer_those_with_a_token() {
    let cluster = Cluster::start(0);
    let admin = Credentials::load(&cluster.admin()).unwrap();
    let channel = admin.endpoint().unwrap().connect().await.unwrap();
    let authorized = Bearer::new(&admin.token).unwrap().on(channel.clone());
    let check = tonic_health::pb::HealthCheckRequest::default;
    let health = tonic_health::pb::health_client::HealthClient::new(authorized.clone()).check(check()).await;
    assert_eq!(
        health.unwrap().into_inner().status(),
        tonic_health::pb::health_check_response::ServingStatus::Serving
    );
    let anonymous = tonic_health::pb::health_client::HealthClient::new(channel).check(check()).await;
    assert_eq!(anonymous.unwrap_err().code(), Code::Unauthenticated);

    let request = ServerReflectionRequest {
        host: String::new(),
        message_request: Some(MessageRequest::ListServices(String::new())),
    };
    let mut replies = ServerReflectionClient::new(authorized)
        .server_reflection_info(tokio_stream::once(request))
        .await
        .unwrap();
    let Some(MessageResponse::ListServicesResponse(list)) =
        replies.get_mut().message().await.unwrap().unwrap().message_response
    else {
        panic!("expected a list of services");
    };
    assert!(list.service.iter().any(|service| service.name == "heddle.v1.Cluster"));
}

#[test]
fn plain_text_is_not_served() {
    let cluster = Cluster::start(0);
    let mut socket = TcpStream::connect(Credentials::load(&cluster.admin()).unwrap().address).unwrap();
    std::io::Write::write_all(&mut socket, b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n").unwrap();
    let mut reply = Vec::new();
    let _ = socket.read_to_end(&mut reply);
    assert_eq!(reply.first(), Some(&21), "a TLS alert");
    cluster.heddle(["list"]).ok();
}

#[test]
fn another_user_sees_that_a_job_exists_and_no_more() {
    let cluster = Cluster::start(1);
    cluster.add_user("ada", "ada", &[]);
    cluster.heddle(["run", "--name", "private", "secret-program"]).fails(127, &[]);
    let ada = |arguments: &[&str]| run_as(&cluster, "ada", arguments);
    for arguments in [&["status", "admin/private", "--json"][..], &["list", "--all", "--json"]] {
        let shown = ada(arguments).ok();
        assert!(shown.contains("private") && !shown.contains("secret-program"), "{shown}");
    }
    for command in ["logs", "kill", "rerun"] {
        ada(&[command, "j1"]).fails(1, &["job j1 belongs to admin"]);
    }
    ada(&["status", "private"]).fails(1, &["there is no job"]);
    ada(&["token", "create", "--user", "admin"]).fails(1, &["only an admin"]);
}
