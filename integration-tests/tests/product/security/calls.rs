//! Every method of both daemons, against every kind of credential.

use std::{collections::BTreeSet, net::TcpListener};

use heddle_protocol::{
    token::Key,
    transport::{self, Bearer, Peer},
    wire::{claims::Holder, nodes_client::NodesClient, sign_in_client::SignInClient, *},
};
use integration_tests::{Cluster, HTTP, PATIENCE, until};
use nix::sys::signal::Signal;
use prost::{
    Message,
    bytes::{Buf, BufMut},
};
use protox::prost_reflect::prost_types::FileDescriptorSet;
use tokio::time::timeout;
use tonic::{
    Code, Request, Status,
    codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder},
    transport::Channel,
};

use super::{credentials, run_as, stored};

/// It is in the command, the variables, the logs and the diagnostics of ada's jobs.
const PRIVATE: &str = "hunter2";
const LISTS: &str = "cpus = 0.1\naccess = { view = ['viewer'], modify = ['modifier'] }";
/// Ada's service, her job that has failed, and her other service, whose master is one of the callers.
const LIVE: u64 = 1;
const FAILED: u64 = 2;
const OTHER: u64 = 3;

/// `read-only` is a token of the owner's. `host` is the node that the job is on, and `node` is another.
const ANYONE: &str =
    "expired revoked joiner node host master manager stranger read-only viewer modifier owner admin";
const CLIENTS: &str = "stranger read-only viewer modifier owner admin";
const WRITERS: &str = "stranger viewer modifier owner admin";
const VIEWERS: &str = "read-only viewer modifier owner admin";
const MODIFIERS: &str = "modifier owner admin";
const NODE_SERVICES: [&str; 3] = ["Containers", "StateFolders", "NodeMeters"];

/// A method, the messages to send it, and the callers that it must not refuse.
type Row = (&'static str, Vec<Vec<u8>>, &'static str);

fn one(message: impl Message) -> Vec<Vec<u8>> {
    vec![message.encode_to_vec()]
}

/// What the rows are aimed at.
struct Targets {
    container: u64,
    /// That of the state which another job of hers has left.
    generation: u64,
    package: String,
    token: u64,
    ticket: String,
    join: JoinRequest,
}

/// Whatever does harm comes last.
fn rows(Targets { container, generation, package, token, ticket, join }: Targets) -> Vec<Row> {
    let (live, failed) = (|| one(JobRequest { job: LIVE }), || one(JobRequest { job: FAILED }));
    let (n1, played) = (|| "n1".to_owned(), || one(NodeNames { nodes: vec!["played".into()] }));
    let state = || one(StateRequest { reference: "ada/live".into(), only_set_aside: true });
    let folders = || one(FoldersRequest { user: "ada".into(), job_name: "live".into(), folders: vec![] });
    let outputs = vec![Output::Stdout.into()];
    let open = session_input::Open { job: LIVE, container, argv: vec!["env".into()], ..Default::default() };
    let exec = || one(SessionInput { input: Some(session_input::Input::Open(open.clone())) });
    let restart = Action { timeout_ms: 1000, ..Action::default() };
    let events =
        LatestEventsRequest { scope: Some(latest_events_request::Scope::Job(FAILED)), ..Default::default() };
    let purge = purge_request::Which::Named(purge_request::Named { jobs: vec![FAILED] });
    vec![
        ("Managers/Follow", one(()), ANYONE),
        ("Cluster/GetJob", one(GetJobRequest { reference: "ada/failed".into() }), CLIENTS),
        ("Cluster/WatchJob", failed(), CLIENTS),
        ("Cluster/ListJobs", one(()), CLIENTS),
        ("Cluster/ListTasks", one(ListTasksRequest { job: FAILED, ..Default::default() }), CLIENTS),
        ("Cluster/ListNodes", one(()), CLIENTS),
        ("Cluster/WatchDrain", one(NodeNames { nodes: vec![n1()] }), CLIENTS),
        ("Cluster/ListQueues", one(()), CLIENTS),
        ("Cluster/ListSecrets", one(()), CLIENTS),
        ("Cluster/WhoAmI", one(()), CLIENTS),
        ("Cluster/ListTokens", one(()), CLIENTS),
        ("Cluster/ReadEvents", one(()), CLIENTS),
        ("Views/GetOverview", one(()), CLIENTS),
        ("Views/GetUseHistory", one(UseHistoryRequest { span_ms: 60_000 }), CLIENTS),
        ("Views/SearchJobs", one(()), CLIENTS),
        ("Views/SearchNodes", one(()), CLIENTS),
        ("Views/GetNode", one(NodeRequest { node: n1() }), CLIENTS),
        ("Views/ListContainers", one(ListContainersRequest { node: n1(), ..Default::default() }), CLIENTS),
        ("Views/ListLatestEvents", one(()), CLIENTS),
        ("Views/GetTimeline", one(TimelineRequest { job: FAILED, limit: 0 }), CLIENTS),
        ("Views/WatchChanges", live(), CLIENTS),
        ("Applications/GetApplication", one(()), "master stranger read-only viewer modifier owner admin"),
        ("Applications/WatchHosts", one(()), "manager"),
        ("Applications/FindFinished", one(JobNumbers { jobs: vec![LIVE] }), "node host"),
        ("Vitals/ReadVitals", one(()), CLIENTS),
        ("Monitoring/ReportCluster", one(()), CLIENTS),
        ("Monitoring/ReportNode", one(NodeFiguresRequest { node: n1() }), CLIENTS),
        ("SignIn/IssueTicket", one(()), CLIENTS),
        ("SignIn/RedeemTicket", one(RedeemTicketRequest { ticket }), "manager"),
        ("Cluster/Explain", failed(), VIEWERS),
        ("Cluster/ReadEvents", one(EventsRequest { job: FAILED, ..Default::default() }), VIEWERS),
        ("Cluster/ReadLogs", one(LogRequest { job: LIVE, outputs, ..Default::default() }), VIEWERS),
        ("Cluster/ListState", state(), VIEWERS),
        ("Cluster/WatchAction", one(ActionRequest { job: LIVE, action: 1 }), VIEWERS),
        ("Views/GetSpec", live(), VIEWERS),
        ("Views/ListLatestEvents", one(events), VIEWERS),
        ("Cluster/Submit", one(()), WRITERS),
        ("Cluster/Apply", one(()), WRITERS),
        ("Cluster/PutSecret", one(PutSecretRequest { name: "new".into(), value: Some("a".into()) }), WRITERS),
        ("Packages/FindMissing", one(Digests { digests: vec![package.clone()] }), WRITERS),
        ("Packages/Upload", one(PackageChunk { data: "a".into() }), WRITERS),
        ("Cluster/OpenSession", exec(), "owner"),
        ("Cluster/Rerun", one(RerunRequest { job: FAILED, ..Default::default() }), "owner"),
        ("Cluster/DeleteState", state(), "owner admin"),
        ("Cluster/Revoke", one(RevokeRequest { tokens: vec![token], ..Default::default() }), "owner admin"),
        ("Cluster/Revoke", one(RevokeRequest { users: vec!["gone".into()], ..Default::default() }), "admin"),
        (
            "Cluster/CreateToken",
            one(CreateTokenRequest { user: "ada".into(), ..Default::default() }),
            "admin",
        ),
        ("Cluster/ReadAudit", one(()), "admin"),
        ("Cluster/Backup", one(()), "admin"),
        ("Cluster/GetHosts", one(()), "admin"),
        ("Cluster/SetHosts", one(()), "admin"),
        ("Cluster/SetQueues", one(()), "admin"),
        ("Cluster/Drain", one(DrainRequest { nodes: vec!["played".into()], ..Default::default() }), "admin"),
        ("Cluster/Undrain", played(), "admin"),
        ("Cluster/ForgetNodes", played(), "admin"),
        ("Nodes/Join", one(join), "joiner"),
        ("Nodes/Renew", one(RenewRequest { public_key: vec![4; 65] }), "node host"),
        ("Nodes/FetchSecrets", one(SecretsRequest { job: LIVE }), "host"),
        ("Packages/Download", one(DownloadRequest { job: LIVE, digest: package }), "host"),
        ("Containers/Start", one(()), "master"),
        ("Containers/Control", one(ControlRequest { container, action: None }), ""),
        ("StateFolders/Read", one(ReadStateRequest { role: "main".into(), index: 0, generation }), ""),
        ("Containers/Measure", one(MeasureRequest { containers: vec![container] }), "manager"),
        ("Containers/OpenSession", exec(), "manager"),
        ("Containers/ReadLogs", one(NodeLogRequest { job: LIVE, ..Default::default() }), "manager"),
        ("Containers/CollectLogs", one(()), "manager"),
        ("StateFolders/List", folders(), "manager"),
        ("StateFolders/Delete", folders(), "manager"),
        ("NodeMeters/ReadFigures", one(()), "manager"),
        ("Cluster/Promote", live(), MODIFIERS),
        ("Cluster/PauseJob", one(PauseRequest { job: LIVE, paused: false }), MODIFIERS),
        ("Cluster/Scale", one(ScaleRequest { job: LIVE, role: 0, tasks: 1 }), MODIFIERS),
        ("Cluster/Rollback", one(RollbackRequest { job: LIVE, version: 1 }), MODIFIERS),
        ("Cluster/Act", one(ActRequest { job: LIVE, action: Some(restart), key: "k".into() }), MODIFIERS),
        ("Cluster/KillJob", live(), MODIFIERS),
        ("Cluster/Purge", one(PurgeRequest { which: Some(purge), start: 0 }), "owner admin"),
        ("Masters/Manage", vec![], "master"),
        ("Nodes/Attach", vec![], "node host"),
        (
            "Cluster/Revoke",
            one(RevokeRequest { nodes: vec!["absent".into()], ..Default::default() }),
            "admin",
        ),
        ("Cluster/Revoke", one(RevokeRequest { join_file: true, ..Default::default() }), "admin"),
    ]
}

#[test]
fn every_method_has_a_row() {
    let (package, ticket, join) = Default::default();
    let rows = rows(Targets { container: 0, generation: 0, package, token: 0, ticket, join });
    let services = FileDescriptorSet::decode(DESCRIPTORS).unwrap().file.into_iter().flat_map(|it| it.service);
    let methods = services.flat_map(|service| {
        Vec::from_iter(service.method.iter().map(|method| format!("{}/{}", service.name(), method.name())))
    });
    let lacking = Vec::from_iter(methods.filter(|method| !rows.iter().any(|row| row.0 == method)));
    assert!(lacking.is_empty(), "{lacking:?} need rows here, and rules in crates/protocol/src/auth/rules.rs");
}

#[tokio::test]
async fn every_method_serves_only_those_with_a_right_to_it() {
    let mut cluster = Cluster::with_flags(1, &HTTP, &["--user", "ada"]);
    let package = start_jobs(&cluster);
    // Masters and resource managers show their tokens to nobody, so the test makes the like from the store.
    cluster.stop_daemon("rm", Signal::SIGTERM);
    let records = stored(&cluster).await;
    cluster.start_daemon("rm");
    until("the node to be back", || cluster.node("n1")["connected"] == true);
    let first_field = |key: &[u8]| Vec::<u8>::decode(&*records[key]).unwrap();
    let (key, host) = (Key::new(&first_field(b"c")), NodeInfo::decode(&*first_field(b"nn1")).unwrap());
    let node_key = Key::new(&key.node_secret("n1", &host.identity));

    let (admin, joiner) = (credentials(&cluster, "rm/admin.toml"), credentials(&cluster, "rm/join.toml"));
    let manager = admin.endpoint().unwrap().connect().await.unwrap();
    let node = transport::endpoint(&host.address, &admin.authority, Peer::Node("n1")).unwrap().connect_lazy();
    let on_manager = |token| Bearer::new(token).unwrap().on(manager.clone());
    let port = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, protocol) = (port.local_addr().unwrap().to_string(), heddle_protocol::PROTOCOL);
    let played = NodeInfo { name: "played".into(), address, protocol, ..NodeInfo::default() };
    let join = JoinRequest { node: Some(played), public_key: vec![4; 65] };
    let joined = NodesClient::new(on_manager(&joiner.token)).join(join.clone()).await.unwrap().into_inner();
    let ticket = SignInClient::new(on_manager(&admin.token)).issue_ticket(IssueTicketRequest {}).await;
    let containers = ListContainersRequest { node: "n1".into(), ..Default::default() };
    let containers =
        views_client::ViewsClient::new(on_manager(&admin.token)).list_containers(containers).await;
    let containers = containers.unwrap().into_inner().containers;
    let container_of =
        |job, task| containers.iter().find(|it| (it.job, it.task) == (job, task)).unwrap().container;

    let token = |file| credentials(&cluster, file).token;
    let (user, job_name) = ("ada".to_owned(), "other".to_owned());
    let master =
        claims::Master { job: OTHER, attempt: 1, container: container_of(OTHER, None), user, job_name };
    let daemons = [("master", Holder::Master(master)), ("manager", Holder::Manager(claims::Manager {}))];
    let host = Holder::Node(claims::Node { name: host.name, identity: host.identity, fingerprint: 0 });
    let before = [
        ("none", String::new()),
        ("garbage", "AAAA".into()),
        (
            "foreign",
            Key::new(b"other")
                .issue_token(Holder::Client(claims::Client { admin: true, ..Default::default() })),
        ),
        ("expired", token("expired")),
        ("revoked", token("revoked")),
        ("joiner", joiner.token.clone()),
        ("node", joined.token),
        ("host", key.issue_token(host)),
    ];
    let clients = Vec::from_iter(CLIENTS.split(' ').map(|name| match name {
        "admin" => (name, admin.token.clone()),
        _ => (name, token(name)),
    }));
    let spare =
        run_as(&cluster, "spare", &["whoami", "--json"]).json()["token"].as_str().unwrap()[1..].parse();
    let (container, ticket) = (container_of(LIVE, Some(0)), ticket.unwrap().into_inner().ticket);

    let left = cluster.heddle(["state", "list", "ada/done", "--json"]).json();
    let generation = left[0]["generation"].as_u64().unwrap();

    let (mut told, mut wrong) = (BTreeSet::new(), Vec::new());
    for (method, messages, allowed) in
        rows(Targets { container, generation, package, token: spare.unwrap(), ticket, join })
    {
        let is_nodes = NODE_SERVICES.iter().any(|service| method.split('/').next() == Some(service));
        let (channel, key) = if is_nodes { (&node, &node_key) } else { (&manager, &key) };
        let daemons = daemons.clone().map(|(name, holder)| (name, key.issue_token(holder)));
        for (caller, token) in before.iter().chain(&daemons).chain(&clients) {
            let is_among = |names: &str| names.split(' ').any(|name| name == *caller);
            let (code, said) = call(channel, token, method, messages.clone()).await;
            let refusal = match is_nodes {
                true if !is_among("master manager") => Code::Unauthenticated,
                _ if is_among("none garbage foreign expired revoked") => Code::Unauthenticated,
                // To a master, a node has nothing but its own job's.
                true if *caller == "master" && allowed.is_empty() => Code::NotFound,
                _ => Code::PermissionDenied,
            };
            let is_served =
                ![Code::Unauthenticated, Code::PermissionDenied, Code::Unimplemented].contains(&code);
            let is_right = if is_among(allowed) { is_served } else { code == refusal };
            wrong.extend((!is_right).then(|| format!("{method} gave {caller} {code:?}: {said}")));
            // What a node tells the resource manager, and a job's node is told, is not for us to judge.
            if said.contains(PRIVATE) && !(is_nodes && *caller == "manager") && *caller != "host" {
                assert!(is_among(VIEWERS), "{method} told {caller}: {said}");
                told.insert(method);
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
    // Or the check above would show nothing.
    for method in
        ["Cluster/GetJob", "Cluster/ListTasks", "Cluster/ReadLogs", "Cluster/ReadEvents", "Views/GetSpec"]
    {
        assert!(told.contains(method), "{method} told nobody; only {told:?} did");
    }
}

/// Makes the users' files and ada's jobs, and gives the digest of a file of hers.
fn start_jobs(cluster: &Cluster) -> String {
    for (file, user, flags) in [
        ("expired", "ada", &["--expires", "1ms"][..]),
        ("revoked", "gone", &["--role", "admin"]),
        ("read-only", "ada", &["--role", "read-only"]),
        ("owner", "ada", &[]),
        ("spare", "ada", &[]),
        ("stranger", "stranger", &[]),
        ("viewer", "viewer", &[]),
        ("modifier", "modifier", &[]),
    ] {
        cluster.add_user(file, user, flags);
    }
    cluster.heddle(["token", "revoke", "--user", "gone"]).ok();
    cluster.write("data", PRIVATE);
    crate::piped(cluster, &["--config", "owner", "secret", "set", "key"], PRIVATE.as_bytes()).ok();
    let service = format!(
        "kind = 'service'\nstateful = true\nenv.A = '{PRIVATE}'\nfiles = ['data']\nsecrets = ['key']"
    );
    for (name, lines) in [
        (
            "live",
            format!("{service}\ncommand = 'echo $A | tee $HEDDLE_STATE_DIR/a; exec sleep 999'\n{LISTS}"),
        ),
        ("failed", format!("command = ['{PRIVATE}']\n{LISTS}")),
        ("other", "kind = 'service'\ncommand = ['sleep', '999']".into()),
        ("done", format!("stateful = true\ncommand = 'echo {PRIVATE} > $HEDDLE_STATE_DIR/a'")),
    ] {
        cluster.write("job.toml", format!("name = '{name}'\n{lines}"));
        run_as(cluster, "owner", &["submit", "job.toml"]).ok();
    }
    until("the log", || cluster.heddle(["logs", "ada/live"]).ok().contains(PRIVATE));
    cluster.status_when("ada/failed", |status| status["state"] == "failed");
    cluster.pids("ada/other");
    cluster.heddle(["wait", "ada/done"]).ok();
    hex::encode(ring::digest::digest(&ring::digest::SHA256, PRIVATE.as_bytes()))
}

/// Gives the code, with the bytes of the first reply or the error's message.
async fn call(channel: &Channel, token: &str, method: &str, messages: Vec<Vec<u8>>) -> (Code, String) {
    let mut request = Request::new(tokio_stream::iter(messages));
    if !token.is_empty() {
        request.metadata_mut().insert("authorization", format!("Bearer {token}").parse().unwrap());
    }
    let mut grpc = tonic::client::Grpc::new(channel.clone());
    grpc.ready().await.unwrap();
    let path = format!("/heddle.v1.{method}").parse().unwrap();
    let first = async { grpc.streaming(request, path, Raw).await?.into_inner().message().await };
    match timeout(PATIENCE, first).await.expect(method) {
        Ok(reply) => (Code::Ok, String::from_utf8_lossy(&reply.unwrap_or_default()).into_owned()),
        Err(status) => (status.code(), status.message().to_owned()),
    }
}

/// Leaves messages as their bytes.
struct Raw;

impl Codec for Raw {
    type Encode = Vec<u8>;
    type Decode = Vec<u8>;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Raw {
    type Item = Vec<u8>;
    type Error = Status;

    fn encode(&mut self, message: Vec<u8>, out: &mut EncodeBuf<'_>) -> Result<(), Status> {
        out.put_slice(&message);
        Ok(())
    }
}

impl Decoder for Raw {
    type Item = Vec<u8>;
    type Error = Status;

    fn decode(&mut self, from: &mut DecodeBuf<'_>) -> Result<Option<Vec<u8>>, Status> {
        Ok(Some(from.copy_to_bytes(from.remaining()).into()))
    }
}
