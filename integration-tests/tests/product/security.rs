//! Who may call what.

use std::{collections::BTreeMap, io::Read, net::TcpStream};

use heddle_protocol::{
    credentials::Credentials,
    transport::{self, Bearer, Peer},
    wire::{self, nodes_client::NodesClient},
};
use integration_tests::Cluster;
use prost::Message;
use protox::prost_reflect::prost_types::FileDescriptorSet;
use tonic::{Code, Request, transport::Channel};
use tonic_reflection::pb::v1::{
    ServerReflectionRequest, server_reflection_client::ServerReflectionClient,
    server_reflection_request::MessageRequest, server_reflection_response::MessageResponse,
};

/// Calls a method with an empty message, and says whether the caller got past authentication.
async fn is_admitted(channel: &Channel, token: &str, path: &str) -> bool {
    let mut grpc = tonic::client::Grpc::new(Bearer::new(token).unwrap().on(channel.clone()));
    grpc.ready().await.unwrap();
    let (path, codec) =
        (path.parse::<http::uri::PathAndQuery>().unwrap(), tonic_prost::ProstCodec::<(), ()>::default());
    let refusal = grpc.streaming(Request::new(tokio_stream::once(())), path, codec).await.err();
    !refusal.is_some_and(|status| matches!(status.code(), Code::Unauthenticated | Code::PermissionDenied))
}

#[tokio::test]
async fn every_method_admits_only_its_own_kind_of_caller() {
    let cluster = Cluster::start(1);
    let (admin, join) = (
        Credentials::load(&cluster.admin()).unwrap(),
        Credentials::load(&cluster.path("rm/join.toml")).unwrap(),
    );
    let manager = admin.endpoint().unwrap().connect().await.unwrap();
    let address = cluster.node("n1")["address"].as_str().unwrap().to_owned();
    let node =
        transport::endpoint(&address, &admin.authority, Peer::Node("n1")).unwrap().connect().await.unwrap();
    let info = wire::NodeInfo {
        name: "played".into(),
        address: "127.0.0.1:1".into(),
        protocol: heddle_protocol::PROTOCOL,
        ..Default::default()
    };
    let joined = NodesClient::new(Bearer::new(&join.token).unwrap().on(manager.clone()))
        .join(wire::JoinRequest { node: Some(info), public_key: vec![4; 65], renews: true })
        .await;
    let user = cluster.write("ada", cluster.heddle(["token", "create", "--user", "ada"]).bytes());
    let callers = [
        ("forged", "AAAA".to_owned()),
        ("joiner", join.token),
        ("node", joined.unwrap().into_inner().token),
        ("user", Credentials::load(&user).unwrap().token),
        ("admin", admin.token),
    ];

    let mut admitted = BTreeMap::<String, Vec<&str>>::new();
    for service in
        FileDescriptorSet::decode(wire::DESCRIPTORS).unwrap().file.into_iter().flat_map(|file| file.service)
    {
        let channel = if ["Containers", "StateFolders"].contains(&service.name()) { &node } else { &manager };
        for method in &service.method {
            let mut kinds = Vec::new();
            for (kind, token) in &callers {
                kinds.extend(
                    is_admitted(channel, token, &format!("/heddle.v1.{}/{}", service.name(), method.name()))
                        .await
                        .then_some(*kind),
                );
            }
            admitted
                .entry(kinds.join(" "))
                .or_default()
                .push(format!("{}.{}", service.name(), method.name()).leak());
        }
    }
    let table: Vec<_> =
        admitted.iter().map(|(kinds, methods)| format!("{kinds}: {}", methods.join(" "))).collect();
    assert_eq!(
        table,
        [
            ": Masters.Manage Containers.Start Containers.Control Containers.Measure Containers.OpenSession \
         Containers.ReadLogs Containers.CollectLogs StateFolders.List StateFolders.Delete StateFolders.Read",
            "admin: Cluster.Drain Cluster.Undrain Cluster.SetHosts Cluster.GetHosts Cluster.SetQueues \
         Cluster.ForgetNodes Cluster.CreateToken Cluster.Backup",
            "joiner: Nodes.Join",
            "joiner node user admin: Managers.Follow",
            "node: Packages.Download Nodes.Attach Nodes.FetchSecrets Nodes.Renew",
            "user admin: Cluster.Submit Cluster.Rerun Cluster.GetJob Cluster.WatchJob Cluster.KillJob Cluster.PauseJob \
         Cluster.Apply Cluster.Rollback Cluster.Scale Cluster.Act Cluster.WatchAction Cluster.ReadEvents \
         Cluster.ListState Cluster.DeleteState \
         Cluster.ListJobs Cluster.ListTasks Cluster.ReadLogs Cluster.OpenSession Cluster.PutSecret Cluster.ListSecrets \
         Cluster.ListNodes Cluster.WatchDrain Cluster.ListQueues Cluster.Explain Cluster.Promote Cluster.Purge \
         Packages.FindMissing Packages.Upload",
        ]
    );
    assert_eq!(cluster.heddle(["run", "echo", "unharmed"]).ok(), "unharmed");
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
    cluster.write("ada", cluster.heddle(["token", "create", "--user", "ada"]).bytes());
    cluster.heddle(["run", "--name", "private", "secret-program"]).fails(127, &[]);
    let ada = |arguments: &[&str]| cluster.heddle([&["--config", "ada"], arguments].concat());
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
