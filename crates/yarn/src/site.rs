//! What Hadoop's clients are told of the cluster, on users' machines and on nodes alike.

use std::{
    io,
    net::{IpAddr, SocketAddr, ToSocketAddrs},
    time::Duration,
};

use heddle_protocol::wire::YarnFront;
use quick_xml::escape::escape;

use crate::ids;

/// Hadoop's own is 30 s, which every restart of a resource manager would cost.
const RETRY_INTERVAL: Duration = Duration::from_millis(500);
/// How long an application outlives an outage of every resource manager.
const LONGEST_OUTAGE: Duration = Duration::from_mins(15);

/// The text of `yarn-site.xml`. The first front is tried first.
pub fn yarn_site(fronts: &[YarnFront]) -> String {
    configuration(properties(fronts))
}

/// The text of any of Hadoop's site files.
pub fn configuration(properties: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>) -> String {
    let lines = properties.into_iter().map(|(name, value)| {
        let (name, value) = (escape(name.as_ref()), escape(value.as_ref()));
        format!("  <property><name>{name}</name><value>{value}</value></property>\n")
    });
    format!("<?xml version=\"1.0\"?>\n<configuration>\n{}</configuration>\n", String::from_iter(lines))
}

/// What a token for these fronts must name: every `ip:port` that a client may dial. It blocks while names resolve.
///
/// The name of a resource manager that is down may not resolve, so it fails only if none does.
pub fn token_service(fronts: &[YarnFront]) -> io::Result<String> {
    let (mut services, mut failure) = (Vec::new(), io::Error::other("the cluster has no YARN front"));
    for YarnFront { address, .. } in fronts {
        match address.to_socket_addrs() {
            Ok(found) => services.extend(found.map(as_java_writes)),
            Err(cause) => {
                failure = io::Error::new(cause.kind(), format!("cannot resolve {address}: {cause}"))
            }
        }
    }
    if services.is_empty() { Err(failure) } else { Ok(services.join(",")) }
}

/// Even one resource manager is given as a list. Otherwise each of the client's retries would be ten tries of a second.
fn properties(fronts: &[YarnFront]) -> Vec<(String, String)> {
    let manager = |key: &str, value: &str| (format!("yarn.resourcemanager.{key}"), value.to_owned());
    let names = Vec::from_iter((1..=fronts.len()).map(|number| format!("rm{number}")));
    let mut properties = vec![
        ("yarn.application.classpath".into(), "$HADOOP_CONF_DIR,$HADOOP_CLASSPATH".into()),
        // A JVM drops a request for any type that its own files do not name.
        ("yarn.resource-types".into(), ids::GPUS.into()),
        manager("connect.retry-interval.ms", &RETRY_INTERVAL.as_millis().to_string()),
        manager("connect.max-wait.ms", &LONGEST_OUTAGE.as_millis().to_string()),
        manager("ha.enabled", "true"),
        manager("ha.rm-ids", &names.join(",")),
        // Or a client looks for the one on its own machine, and fails if there are two.
        manager("ha.id", "rm1"),
    ];
    let mut proxies = Vec::new();
    for (id, front) in names.iter().zip(fronts) {
        properties.push(manager(&format!("address.{id}"), &front.address));
        properties.push(manager(&format!("scheduler.address.{id}"), &front.address));
        if let Some((scheme, address)) = front.proxy_url.split_once("://") {
            let key = if scheme == "https" { "webapp.https.address" } else { "webapp.address" };
            properties.push(manager(&format!("{key}.{id}"), address));
            proxies.push((scheme, address));
        }
    }
    if proxies.first().is_some_and(|&(scheme, _)| scheme == "https") {
        properties.push(("yarn.http.policy".into(), "HTTPS_ONLY".into()));
    }
    // Masters take this as it is written, and resolve the others. It cannot be a list.
    if let [(_, address)] = proxies[..] {
        properties.push(("yarn.web-proxy.address".into(), address.into()));
    }
    properties
}

fn as_java_writes(address: SocketAddr) -> String {
    let host = match address.ip().to_canonical() {
        IpAddr::V4(ip) => ip.to_string(),
        IpAddr::V6(ip) => ip.segments().map(|segment| format!("{segment:x}")).join(":"),
    };
    format!("{host}:{}", address.port())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn front(address: &str, proxy_url: &str) -> YarnFront {
        YarnFront { address: address.into(), proxy_url: proxy_url.into(), ..YarnFront::default() }
    }

    #[test]
    fn every_front_and_proxy_is_named() {
        let one = &[front("a:1", "http://a:2")][..];
        let two = &[front("a:1", "https://a:2"), front("b:3", "https://b:4")][..];
        for (fronts, key, expected) in [
            (one, "yarn.resourcemanager.ha.rm-ids", Some("rm1")),
            (one, "yarn.resourcemanager.address.rm1", Some("a:1")),
            (one, "yarn.web-proxy.address", Some("a:2")),
            (one, "yarn.http.policy", None),
            (two, "yarn.resourcemanager.ha.rm-ids", Some("rm1,rm2")),
            (two, "yarn.resourcemanager.scheduler.address.rm2", Some("b:3")),
            (two, "yarn.resourcemanager.webapp.https.address.rm2", Some("b:4")),
            (two, "yarn.web-proxy.address", None),
            (two, "yarn.http.policy", Some("HTTPS_ONLY")),
            (&[front("a:1", "")], "yarn.resourcemanager.webapp.address.rm1", None),
        ] {
            let found = properties(fronts).into_iter().find(|(name, _)| name == key);
            assert_eq!(found.map(|(_, value)| value).as_deref(), expected, "{key}");
        }
    }

    #[test]
    fn a_value_stays_text() {
        assert!(configuration([("a", "</value>&")]).contains("<value>&lt;/value&gt;&amp;</value>"));
    }

    #[test]
    fn a_token_names_each_front_that_resolves_as_java_would() {
        let fronts = [front("127.0.0.1:1", ""), front("no port", ""), front("[::1]:2", "")];
        assert_eq!(token_service(&fronts).unwrap(), "127.0.0.1:1,0:0:0:0:0:0:0:1:2");
        assert!(token_service(&fronts[1..2]).unwrap_err().to_string().contains("no port"));
    }
}
