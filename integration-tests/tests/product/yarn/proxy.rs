//! The proxy to an application's own web UI.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    thread,
};

use integration_tests::{
    Browser, Cluster, Etcd, HTTP, Http, Outcome, eventually, own_address, programs, token_in, until,
    with_etcd,
};
use nix::sys::signal::Signal;
use serde_json::json;
use yarn_player::{Master, User, hadoop::*, submission, yarn_cluster};

const HOSTILE: &str = "set-cookie: heddle-pass=x; Path=/\r\nclear-site-data: \"*\"\r\nservice-worker-allowed: /\r\n\
    access-control-allow-origin: *\r\nx-frame-options: ALLOWALL\r\ncontent-security-policy: report-uri /\r\n";

/// Serves a UI until the process ends, and gives its address. Most of its pages show the request that they got.
fn mock_ui() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    thread::spawn(move || {
        listener.incoming().for_each(|socket| drop(thread::spawn(|| answer(socket.unwrap()))))
    });
    address
}

fn answer(mut socket: TcpStream) {
    let mut reader = BufReader::new(socket.try_clone().unwrap());
    let head = Vec::from_iter((&mut reader).lines().map(Result::unwrap).take_while(|line| !line.is_empty()));
    let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut request = head.join("\n") + "\n";
    (&mut reader).take(length.unwrap_or(0)).read_to_string(&mut request).unwrap();
    let own = socket.local_addr().unwrap();
    let response = match head[0].split(' ').nth(1).unwrap() {
        "/" => format!("302 Found\r\nlocation: http://{own}/jobs/\r\n\r\n"),
        "/away" => "302 Found\r\nlocation: http://elsewhere.invalid/\r\n\r\n".into(),
        page if page.starts_with("/to?") => {
            format!("302 Found\r\nlocation: {}\r\n\r\n", page[4..].replace("%5C", "\\"))
        }
        "/endless" => "200 OK\r\n\r\nfirst\n".into(),
        "/worker.js" => "200 OK\r\ncontent-type: text/javascript\r\n\r\n".into(),
        _ => format!("200 OK\r\ncontent-type: text/html\r\n{HOSTILE}\r\n<pre id=got>{request}</pre>"),
    };
    socket.write_all(format!("HTTP/1.0 {response}").as_bytes()).unwrap();
    if request.starts_with("GET /endless") {
        let _ = reader.read(&mut [0]);
    }
}

/// The unmanaged master of a new application, which has said that its UI is at `url`.
fn application(user: &User, url: &str) -> Master {
    let unmanaged =
        ApplicationSubmissionContext { unmanaged_am: Some(true), am_container_spec: None, ..submission("") };
    let id = user.submit(unmanaged).unwrap();
    let mut credentials = heddle_yarn::credentials::Credentials::default();
    credentials.add("", eventually("the master's token", || user.report(id).unwrap().am_rm_token));
    let mut master = Master::new(&user.address, id, credentials, None);
    let request = RegisterApplicationMasterRequest { tracking_url: Some(url.into()), ..Default::default() };
    master.register_as(&request).unwrap();
    user.report_when(id, YarnApplicationState::Running);
    master
}

/// The admin, at the proxy's port.
fn proxy_of(cluster: &Cluster) -> Http {
    proxy_beside(cluster.http())
}

fn proxy_beside(mut http: Http) -> Http {
    http.url =
        http.anonymous().get("/proxy/x").header("location").strip_suffix("/proxy/x").unwrap().to_owned();
    http
}

/// What a browser does: it gives the voucher, and the cookie that it got for that.
fn obtain_pass(heddle: &Http, proxy: &Http, id: &str) -> (String, String) {
    let page = heddle.get(&format!("/jobs/{id}/ui")).ok();
    let link = page.split('"').find_map(|it| it.strip_prefix(&proxy.url)).unwrap().replace("&amp;", "&");
    let entered = proxy.anonymous().get(&link);
    let (cookie, attributes) = entered.header("set-cookie").split_once(';').unwrap();
    assert!(
        attributes.contains(&format!("Path=/proxy/{id}/;")) && attributes.contains("HttpOnly"),
        "{attributes}"
    );
    (link.split(['=', '&']).nth(1).unwrap().to_owned(), cookie.to_owned())
}

#[test]
fn pages_pass_both_ways_and_credentials_do_not() {
    let (mut cluster, admin) = yarn_cluster(1, &HTTP);
    let (ui, proxy) = (mock_ui(), proxy_of(&cluster));
    let id = application(&admin, &ui).job();
    let path = |page: &str| format!("/proxy/{id}/{page}");
    assert_eq!(cluster.status(&id)["application"]["tracking_url"], ui);

    let page = proxy.with_header("cookie", "a=b").send("POST", &path("a%20b?c=d"), "the body");
    let got = page.ok();
    assert!(
        got.contains("POST /a%20b?c=d HTTP")
            && got.contains(&format!("host: {ui}"))
            && got.contains("the body"),
        "{got}"
    );
    assert!(!got.contains("cookie") && !got.contains("Bearer"), "{got}");
    for name in ["set-cookie", "clear-site-data", "service-worker-allowed", "access-control-allow-origin"] {
        assert_eq!(page.header(name), "", "{name}");
    }
    assert_eq!(page.header("x-frame-options"), "DENY");
    assert!(page.header("content-security-policy").starts_with(&format!(
        "default-src {}{}",
        proxy.url,
        path(" ")
    )));
    assert_eq!(proxy.lines(&path("endless")).next().unwrap(), "first");

    for (from, to) in
        [(path(""), "jobs/"), (format!("/proxy/{id}"), ""), (format!("/proxy/redirect/{id}/a?b"), "a?b")]
    {
        assert_eq!(proxy.get(&from).header("location"), path(to), "{from}");
    }
    let away = proxy.get(&path("away"));
    assert_eq!((away.status, away.header("location")), (502, ""));
    let sideways = proxy.get(&path(&format!("to?x:{}", path("..%5Cother/"))));
    assert_eq!((sideways.status, sideways.header("location")), (502, ""));
    assert_eq!(proxy.get(&path("..%2Fother/")).status, 400);
    assert_eq!(proxy.get("/api/v1/whoami").status, 404);

    cluster.heddle(["kill", &id]).ok();
    assert_eq!(proxy.get(&path("jobs/")).header("location"), format!("{}/jobs/{id}", cluster.http().url));
    cluster.restart_daemon("rm", Signal::SIGTERM);
    assert_eq!(proxy_of(&cluster).url, proxy.url);
}

#[test]
fn a_pass_opens_one_application_for_as_long_as_its_token_would() {
    let (cluster, admin) = yarn_cluster(1, &HTTP);
    let (ui, proxy) = (mock_ui(), proxy_of(&cluster));
    let [id, other] = [(); 2].map(|()| application(&admin, &ui).job());
    let token =
        |user, role| token_in(&cluster.heddle(["token", "create", "--user", user, "--role", role]).ok());
    let (heddle, page) = (cluster.http().with_token(&token("ada", "admin")), format!("/proxy/{id}/jobs/"));

    proxy.anonymous().get(&page).fails(401, &["pass"]);
    let sent_on = proxy.anonymous().with_header("accept", "text/html").get(&page);
    assert_eq!(sent_on.header("location"), format!("{}/jobs/{id}/ui?page=jobs%2F", heddle.url));
    let outsider = token("bob", "user");
    assert_eq!(proxy.with_token(&outsider).get(&page).status, 403);
    assert!(!heddle.with_token(&outsider).get(&format!("/jobs/{id}/ui")).text().contains("voucher"));

    let (voucher, cookie) = obtain_pass(&heddle, &proxy, &id);
    let (holder, pass) =
        (proxy.anonymous().with_header("cookie", &cookie), cookie.split_once('=').unwrap().1);
    assert!(!holder.get(&page).ok().contains(pass));
    holder.get(&format!("/proxy/{other}/jobs/")).fails(401, &[]);
    holder.with_header("sec-fetch-site", "same-site").get(&page).fails(401, &[]);
    holder.with_header("cookie", &format!("heddle-pass={voucher}")).get(&page).fails(401, &[]);
    assert_eq!(holder.get(&format!("/enter/{other}?voucher={voucher}&page=")).header("set-cookie"), "");
    heddle.with_token(pass).get("/api/v1/whoami").fails(401, &[]);

    cluster.heddle(["token", "revoke", "--user", "ada"]).ok();
    until("the pass to end", || holder.get(&page).status == 401);
}

#[test]
fn an_application_cannot_aim_the_proxy_at_the_resource_manager() {
    let (cluster, admin) = yarn_cluster(1, &HTTP);
    let (proxy, closed) = (proxy_of(&cluster), own_address());
    for (url, status, words) in [
        (cluster.http().url, 502, "resource manager's own"),
        (proxy.url.clone(), 502, "resource manager's own"),
        (cluster.yarn_address(), 502, "resource manager's own"),
        (format!("https://{closed}"), 502, "only http://"),
        (closed, 502, "cannot be reached"),
        (String::new(), 404, "no web UI"),
    ] {
        let reply = proxy.get(&format!("/proxy/{}/healthz", application(&admin, &url).job()));
        assert!(
            reply.status == status && reply.text().contains(words),
            "{url}: {} {}",
            reply.status,
            reply.text()
        );
    }
}

#[test]
fn a_standby_serves_rest_and_the_proxy_before_and_after_it_takes_over() {
    if !with_etcd() {
        return;
    }
    let etcd = Etcd::start(1, &[]);
    let (urls, fronts) = (etcd.urls(), [own_address(), own_address()]);
    let flags = fronts.each_ref().map(|front| [&HTTP[..], &["--yarn", front]].concat());
    let mut cluster = Cluster::on_etcd(programs("debug"), etcd, 1, &flags[0]);
    cluster.add_node("n1", &[]);
    cluster.add_manager("rm2", &[&flags[1][..], &["--etcd", &urls]].concat());
    let (admin, standby) = (User::admin(&cluster), cluster.http_of("rm2"));
    admin.until_nodes_serve(1);
    let [id, prying] = [mock_ui(), urls].map(|url| application(&admin, &url).job());
    let (rest, page) = (|path: &str| format!("/ws/v1/cluster{path}"), format!("/proxy/{id}/jobs/"));
    let standing = || standby.get(&rest("/info")).json()["clusterInfo"]["haState"].clone();

    assert_eq!(standing(), "STANDBY");
    assert_eq!(standby.get(&rest(&format!("/apps/{id}/state"))).json()["state"], "RUNNING");
    let new = standby.send("POST", &rest("/apps/new-application"), "").json()["application-id"].clone();
    standby.post(&rest("/apps"), json!({ "application-id": new, "unmanaged-AM": true })).ok();
    assert_eq!(cluster.status(new.as_str().unwrap())["user"], "admin");

    let (_, cookie) = obtain_pass(&cluster.http(), &proxy_of(&cluster), &id);
    let proxy = proxy_beside(standby.clone());
    let holder = proxy.anonymous().with_header("cookie", &cookie);
    assert!(holder.get(&page).ok().contains("GET /jobs/"));
    let refused = proxy.get(&format!("/proxy/{prying}/version"));
    assert!(refused.status == 502 && refused.text().contains("etcd"), "{}", refused.text());

    cluster.stop_daemon("rm", Signal::SIGTERM);
    until("the standby to lead", || cluster.leader() == "rm2" && holder.get(&page).status == 200);
    assert_eq!(standing(), "ACTIVE");
}

#[test]
fn off_loopback_the_proxy_is_https_and_it_never_shares_heddles_origin() {
    let (mut cluster, admin) = yarn_cluster(1, &["--http", "0.0.0.0:0"]);
    let (id, proxy) = (application(&admin, &mock_ui()).job(), proxy_of(&cluster));
    assert!(proxy.url.starts_with("https://"), "{}", proxy.url);
    let (_, cookie) = obtain_pass(&cluster.http(), &proxy, &id);
    proxy.anonymous().with_header("cookie", &cookie).get(&format!("/proxy/{id}/jobs/")).ok();

    cluster.stop_daemon("rm", Signal::SIGTERM);
    let command = cluster.daemon_command("rm");
    command.args(["--http-url", "https://heddle.invalid", "--http-proxy-url", "https://heddle.invalid"]);
    Outcome::of(command).fails(1, &["could read a user's sign-in", "another host"]);
}

#[test]
fn a_browser_is_handed_over_and_the_page_reaches_nothing_but_its_own_application() {
    let Some(browser) = Browser::start() else { return };
    let (cluster, admin) = yarn_cluster(1, &HTTP);
    let (ui, heddle) = (mock_ui(), cluster.http().url);
    let [id, other] = [(); 2].map(|()| application(&admin, &ui).job());
    browser.go(&cluster.heddle(["ui", "--print", &other]).ok());
    browser.click("#web-ui");
    browser.sees("#got", "GET /jobs/");
    // A link to any page but the first is followed only when the viewer says so.
    browser.go(&format!("{heddle}/proxy/{id}/stages/?id=1"));
    browser.sees("#handover", "/stages/?id=1");
    browser.click("#handover a");
    browser.sees("#got", "GET /stages/?id=1");

    let outcome =
        |attempt: &str| browser.value(&format!("(async () => {attempt})().then(String, () => 'refused')"));
    let framed = format!(
        "new Promise(loaded => document.body.append(Object.assign(document.createElement('iframe'), \
         {{ src: '/proxy/{other}/jobs/', onload: ({{ target }}) => loaded(target.contentDocument) }})))"
    );
    for (attempt, expected) in [
        ("(await fetch('data')).status", "200"),
        ("/voucher/.test([document.referrer, navigation.activation.from?.url])", "false"),
        ("localStorage.length + document.cookie", "0"),
        (&format!("(await fetch('/proxy/{other}/jobs/')).status"), "refused"),
        (&format!("(await fetch('{heddle}/api/v1/whoami', {{ mode: 'no-cors' }})).status"), "refused"),
        (&format!("open('/proxy/{other}/jobs/')"), "null"),
        (&framed, "null"),
        (&format!("navigator.serviceWorker.register('/proxy/{id}/worker.js')"), "refused"),
    ] {
        assert_eq!(outcome(attempt), json!(expected), "{attempt}");
    }
}
