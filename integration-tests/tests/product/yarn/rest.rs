//! YARN's REST API, and applications as jobs in the JSON, the tables and the pages.

use std::{fs, os::unix::fs::MetadataExt};

use integration_tests::{Cluster, HTTP, Http, Reply, eventually, token_in};
use serde_json::{Value, json};
use yarn_player::{hadoop::FinalApplicationStatus, yarn_cluster};

fn rest(cluster: &Cluster) -> Http {
    let mut http = cluster.http();
    http.url += "/ws/v1/cluster";
    http
}

fn new_id(rest: &Http) -> String {
    rest.send("POST", "/apps/new-application", "").json()["application-id"].as_str().unwrap().to_owned()
}

fn submit_unmanaged(rest: &Http, name: &str, kind: &str) -> String {
    let id = new_id(rest);
    let tags = json!({ "tag": name });
    let body = json!({
        "application-id": id, "application-name": name, "application-type": kind, "application-tags": tags,
        "unmanaged-AM": true,
    });
    rest.post("/apps", body).ok();
    id
}

#[track_caller]
fn throws(reply: Reply, status: u16, class: &str, words: &str) {
    let thrown = &serde_json::from_slice::<Value>(&reply.body).unwrap()["RemoteException"];
    assert_eq!(
        (reply.status, thrown["exception"].as_str()),
        (status, Some(class)),
        "{}: {thrown}",
        reply.request
    );
    assert!(thrown["javaClassName"].as_str().unwrap().ends_with(class), "{thrown}");
    assert!(thrown["message"].as_str().unwrap().contains(words), "{thrown}");
}

#[test]
fn an_application_is_submitted_with_its_files_and_killed() {
    let (cluster, _) = yarn_cluster(1, &HTTP);
    let (rest, file) = (rest(&cluster), cluster.write("a word", "shipped\n"));
    let (id, facts) = (new_id(&rest), fs::metadata(&file).unwrap());
    let resource = json!({
        "resource": format!("file://{}", file.display()).replace(' ', "%20"), "type": "FILE",
        "visibility": "APPLICATION", "size": "8", "timestamp": facts.mtime() * 1000 + facts.mtime_nsec() / 1_000_000,
    });
    let command = "(cat word; echo $WORD; grep -ao hush $HADOOP_TOKEN_FILE_LOCATION) 1><LOG_DIR>/stderr; exec sleep 999";
    let mut submission = json!({
        "application-id": id, "application-name": "By <b>hand", "resource": { "memory": 128, "vCores": "1" },
        "am-container-spec": {
            "commands": { "command": command },
            "environment": { "entry": [{ "key": "WORD", "value": "swordfish" }] },
            "local-resources": { "entry": { "key": "word", "value": resource } },
            "credentials": { "secrets": { "entry": { "key": "secret", "value": "aHVzaA" } } },
        },
    });
    let accepted = rest.post("/apps?user.name=eve", submission.clone());
    assert_eq!((accepted.status, accepted.header("location")), (202, &*format!("/ws/v1/cluster/apps/{id}")));
    eventually("the master's output", || {
        cluster
            .heddle(["logs", &id, "--master"])
            .stdout
            .ends_with(b"shipped\nswordfish\nhush\n")
            .then_some(())
    });

    let shown = rest.get(&format!("/apps/{id}"));
    let app = &shown.json()["app"];
    let keys =
        ["user", "name", "queue", "state", "finalStatus", "trackingUI", "allocatedMB", "runningContainers"];
    let expected =
        json!(["admin", "By <b>hand", "root.default", "ACCEPTED", "UNDEFINED", "UNASSIGNED", 128, 1]);
    assert_eq!(Value::from_iter(keys.map(|key| app[key].clone())), expected);
    assert!(!shown.text().contains("swordfish"));

    let state = format!("/apps/{id}/state");
    throws(rest.put(&state, json!({ "state": "RUNNING" })), 400, "BadRequestException", "KILLED");
    let other = rest.with_token(&token_in(&cluster.heddle(["token", "create", "--user", "bob"]).ok()));
    throws(other.put(&state, json!({ "state": "KILLED" })), 403, "ForbiddenException", "admin");
    let killed = eventually("the kill", || {
        Some(rest.put(&state, json!({ "state": "KILLED" }))).filter(|it| it.status != 202)
    });
    assert_eq!(
        [killed.json(), rest.get(&state).json()],
        [json!({ "state": "KILLED" }), json!({ "state": "KILLED" })]
    );

    submission["application-id"] = new_id(&rest).into();
    for (key, value, words) in [
        ("reservation-id", "reservation_1_0001", "no reservations"),
        ("am-container-node-label-expression", "a && b || !c", "label"),
    ] {
        let mut submission = submission.clone();
        submission[key] = value.into();
        throws(rest.post("/apps", submission), 400, "BadRequestException", words);
    }
    submission["am-container-spec"]["local-resources"]["entry"]["value"]["resource"] =
        "hdfs://nn/word".into();
    throws(rest.post("/apps", submission), 400, "BadRequestException", "hdfs");
}

#[test]
fn the_cluster_and_a_running_application_have_hadoops_shapes() {
    let (cluster, admin) = yarn_cluster(2, &HTTP);
    let (rest, mut master) = (rest(&cluster), admin.play());
    let (id, [container]) = (master.job(), master.obtain());
    master.run(&container, "exec sleep 999");
    cluster.status_when(&id, |job| job["counts"]["running"] == 1);

    assert_eq!(cluster.http().get("/cluster").status, 200);
    assert_eq!(rest.get("").json(), rest.get("/info").json());
    assert_eq!(rest.get("/info").json()["clusterInfo"]["haState"], "ACTIVE");
    let sums = &rest.get("/metrics").json()["clusterMetrics"];
    let keys = ["appsSubmitted", "appsRunning", "activeNodes", "containersAllocated", "allocatedMB"];
    assert_eq!(keys.map(|key| sums[key].as_u64().unwrap()), [1, 1, 2, 2, 256]);
    assert_eq!(sums["availableMB"], sums["totalMB"].as_u64().unwrap() - 256);
    let queue = &rest.get("/scheduler").json()["scheduler"]["schedulerInfo"]["queues"]["queue"][0];
    assert_eq!(
        [&queue["queueName"], &queue["resourcesUsed"]],
        [&json!("default"), &json!({ "memory": 256, "vCores": 2 })]
    );

    let node = cluster.node("n1")["yarn_address"].as_str().unwrap().to_owned();
    assert!(
        cluster.heddle(["nodes"]).ok().contains(&node)
            && cluster.http().get("/nodes/n1").ok().contains(&node)
    );
    assert_eq!(rest.get(&format!("/nodes/{node}")).json()["node"]["state"], "RUNNING");
    for (states, count) in [("", 2), ("running,LOST", 2), ("LOST", 0)] {
        assert_eq!(
            rest.get(&format!("/nodes?states={states}")).json()["nodes"]["node"].as_array().unwrap().len(),
            count
        );
    }

    let attempts = format!("/apps/{id}/appattempts");
    let attempt = &rest.get(&attempts).json()["appAttempts"]["appAttempt"][0];
    let path = format!("{attempts}/{}", attempt["appAttemptId"].as_str().unwrap());
    assert_eq!(rest.get(&path).json()["rpcPort"], 7077);
    let containers = &rest.get(&format!("{path}/containers")).json()["container"];
    assert_eq!(
        [&containers[0]["containerId"], &containers[0]["nodeId"]],
        [&attempt["containerId"], &attempt["nodeId"]]
    );
    let one = rest.get(&format!("{path}/containers/{}", container.id.unwrap())).json();
    assert_eq!(one["containerId"], containers[1]["containerId"]);
    assert_eq!(one["containerState"], "RUNNING");
    throws(rest.get(&format!("{attempts}/2")), 404, "NotFoundException", "no attempt");

    let (queue, priority) = (format!("/apps/{id}/queue"), format!("/apps/{id}/priority"));
    assert_eq!(rest.put(&queue, json!({ "queue": "default" })).json(), rest.get(&queue).json());
    assert_eq!(rest.put(&priority, json!({ "priority": 0 })).json(), rest.get(&priority).json());
    throws(rest.put(&queue, json!({ "queue": "other" })), 400, "BadRequestException", "cannot be changed");
    throws(rest.put(&priority, json!({ "priority": 3 })), 400, "BadRequestException", "cannot be changed");

    assert!(cluster.heddle(["list"]).ok().contains("1 running"));
    master.finish(FinalApplicationStatus::Failed, "");
    rest.put(&format!("/apps/{id}/state"), json!({ "state": "KILLED" })).ok();
    cluster.status_when(&id, |job| !job["finished_at"].is_null());
    let app = &rest.get("/apps?finalStatus=FAILED").json()["apps"]["app"][0];
    assert_eq!([&app["state"], &app["trackingUI"]], ["FINISHED", "History"]);
}

#[test]
fn lists_are_filtered_and_counted() {
    let (cluster, _) = yarn_cluster(1, &HTTP);
    let rest = rest(&cluster);
    cluster.submit("native", "command = 'true'");
    let [first, ..] = [("a", "SPARK"), ("b", "SPARK"), ("c", "Flink")]
        .map(|(name, kind)| submit_unmanaged(&rest, name, kind));
    cluster.heddle(["kill", &first]).ok();
    for (query, expected) in [
        ("", "cba"),
        ("limit=2&deSelects=resourceRequests", "cb"),
        ("states=killed,FAILED", "a"),
        ("state=ACCEPTED", "cb"),
        ("finalStatus=KILLED&limit=1", "a"),
        ("applicationTypes=spark", "ba"),
        ("applicationTags=a&applicationTags=c", "ca"),
        ("name=b&user=admin&queue=default", "b"),
        ("user=bob", ""),
        ("finishedTimeBegin=1", "a"),
        ("startedTimeEnd=1", ""),
    ] {
        let apps = rest.get(&format!("/apps?{query}")).json();
        let names = apps["apps"]["app"].as_array().unwrap().iter().map(|app| app["name"].as_str().unwrap());
        assert_eq!(String::from_iter(names), expected, "{query}");
    }
    let counted = rest.get("/appstatistics?states=accepted,killed&applicationTypes=SPARK").json();
    let item = |state| json!({ "state": state, "type": "spark", "count": 1 });
    assert_eq!(counted["appStatInfo"]["statItem"], json!([item("ACCEPTED"), item("KILLED")]));
}

#[test]
fn an_unmanaged_application_with_no_tasks_reads_as_a_job() {
    let (cluster, _) = yarn_cluster(1, &HTTP);
    let id = submit_unmanaged(&rest(&cluster), "<i>pi", "SPARK");
    let job = cluster.status(&id);
    let expected = json!({
        "id": id, "name": "<i>pi", "type": "SPARK", "tags": ["<i>pi"], "unmanaged": true, "progress": null,
        "tracking_url": null,
    });
    assert_eq!([&job["application"], &job["master"]], [&expected, &Value::Null]);
    let status = cluster.heddle(["status", &id]).ok();
    for words in ["a YARN application of admin", &format!("{id}: <i>pi (SPARK)"), "no tasks yet", "unmanaged"]
    {
        assert!(status.contains(words), "{words}: {status}");
    }
    let http = cluster.http();
    assert_eq!(http.get(&format!("/cluster/app/{id}")).header("location"), format!("/jobs/{id}"));
    for (tab, words) in
        [("", "No tasks"), ("/master", "unmanaged"), ("/ui", "no web UI"), ("/logs", &id), ("/timeline", &id)]
    {
        let page = http.get(&format!("/jobs/{id}{tab}")).ok();
        assert!(
            page.contains(words) && page.contains("&lt;i&gt;pi") && page.contains("/kill"),
            "{tab}: {page}"
        );
        assert!(!["<i>", "/scale", "/restart", "/move"].iter().any(|it| page.contains(it)), "{tab}: {page}");
    }
    let keys = cluster.heddle(["inspect", &id]).ok();
    assert!(keys.contains("application.unmanaged = true") && !keys.contains("memory"), "{keys}");
}

#[test]
fn every_refusal_is_a_remote_exception() {
    let cluster = Cluster::with_yarn(0, &HTTP);
    let rest = rest(&cluster);
    let stranger = rest.anonymous().with_header("accept", "text/html");
    throws(stranger.get("/apps?user.name=admin"), 401, "AuthorizationException", "Bearer");
    for (path, status, class, words) in [
        ("/apps/application_1_0001", 404, "NotFoundException", "no application"),
        ("/apps/j1", 400, "BadRequestException", "application_"),
        ("/apps?states=asleep", 400, "BadRequestException", "NEW_SAVING"),
        ("/apps?limit=0", 400, "BadRequestException", "at least 1"),
        ("/appstatistics?applicationTypes=a,b", 400, "BadRequestException", "one type"),
        ("/nodes/absent:1", 404, "NotFoundException", "no node"),
        ("/reservation/list", 404, "NotFoundException", "does not offer"),
    ] {
        throws(rest.get(path), status, class, words);
    }
    throws(rest.delete("/apps"), 405, "YarnException", "does not offer");
    throws(rest.send("POST", "/apps", "<xml/>"), 400, "BadRequestException", "JSON");

    throws(self::rest(&Cluster::with_http(0)).get("/info"), 404, "NotFoundException", "--yarn HOST:PORT");
}
