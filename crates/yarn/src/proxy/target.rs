//! Where an application's pages are fetched from.
//!
//! The application names the place, and must not get to read through the proxy what it could not reach itself.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, UdpSocket};

use heddle_client::relay::Site;
use heddle_protocol::{
    transport::is_link_local,
    wire::{ApplicationId, ApplicationStatus},
};
use percent_encoding::percent_decode_str;
use url::{Position, Url};

use super::Proxy;
use crate::refusal::Refusal;

pub struct Target {
    /// What the master reported.
    url: Url,
    /// `/proxy/<application id>`.
    base: String,
    /// These have been checked. The name is not looked up again.
    pub addresses: Vec<SocketAddr>,
}

/// What is known of where an application is, and of where we are.
struct Bounds {
    /// Its master's node, and the machine that it was submitted from.
    hosts: Vec<IpAddr>,
    /// The resource manager's, and its etcd's. Any may be a wildcard.
    listeners: Vec<SocketAddr>,
    /// Only then is every application known to be on this machine. A tunnel or a proxy makes anyone look local.
    front_is_on_loopback: bool,
    is_own: fn(IpAddr) -> bool,
}

impl Target {
    pub(super) async fn find(
        Proxy { front, etcd_ports, names, .. }: &Proxy,
        site: &Site,
        id: ApplicationId,
        owner: &str,
        status: &ApplicationStatus,
    ) -> Result<Self, Refusal> {
        let reported = status.report.as_ref().map(|report| report.url.trim()).filter(|url| !url.is_empty());
        let none = || {
            Refusal::not_found(format!("{id} has no web UI now\nhint: its master may have yet to start one"))
        };
        let url = parse(reported.ok_or_else(none)?)?;

        let node = names.resolve(owner, &status.master_yarn_address).await;
        let submitter = status.application.as_ref().and_then(|it| it.submitted_from.parse::<IpAddr>().ok());
        // A URL does not say on which other addresses etcd listens.
        let etcd = etcd_ports.iter().map(|&port| SocketAddr::from((Ipv4Addr::UNSPECIFIED, port)));
        let bounds = Bounds {
            hosts: node.iter().map(SocketAddr::ip).chain(submitter.map(|ip| ip.to_canonical())).collect(),
            listeners: site.listeners.iter().copied().chain([*front]).chain(etcd).collect(),
            front_is_on_loopback: front.ip().to_canonical().is_loopback(),
            is_own,
        };
        let place = format!("{}:{}", url.host_str().unwrap_or_default(), url.port().unwrap_or(80));
        let (mut addresses, mut objection) =
            (names.resolve(owner, &place).await, "its name has no address here");
        addresses.retain(|&address| bounds.check(address).map_err(|cause| objection = cause).is_ok());
        if addresses.is_empty() {
            return Err(Refusal::bad_gateway(format!(
                "the proxy does not go to {place}, where {id} says that its web UI is: {objection}\n\
                 hint: serve it at the address of the master's node, or of the machine that submitted the application"
            )));
        }
        Ok(Self { url, base: format!("/proxy/{id}"), addresses })
    }

    pub fn authority(&self) -> &str {
        &self.url[Position::BeforeHost..Position::AfterPort]
    }

    /// The application's own path and query for one of the proxy's, unless that could climb out of its root.
    pub fn inward(&self, asked: &str) -> Option<String> {
        let path = percent_decode_str(asked.split('?').next()?).decode_utf8_lossy();
        match asked.strip_prefix(&self.base)? {
            _ if path.split(['/', '\\', ';']).any(|segment| segment == "..") => None,
            "/" => Some(self.url[Position::BeforePath..Position::AfterQuery].to_owned()),
            page => Some(format!("{}{page}", self.root())),
        }
    }

    /// The proxy's path for where a redirect from `from` leads, if that is a page of this application.
    ///
    /// A browser's policy checks no path after a redirect, so only this keeps a script from another application's.
    pub fn outward(&self, from: &str, location: &str) -> Option<String> {
        let to = Url::parse(&format!("http://{}{from}", self.authority())).ok()?.join(location).ok()?;
        // Any other scheme keeps a `\` in its path, which a browser would take for a `/`.
        if !matches!(to.scheme(), "http" | "https") {
            return None;
        }
        let (page, base) = (&to[Position::BeforePath..], &self.base);
        if beneath(base, page).is_some() {
            return Some(page.to_owned());
        }
        beneath(self.root(), page)
            .filter(|_| to.origin() == self.url.origin())
            .map(|page| format!("{base}{page}"))
    }

    fn root(&self) -> &str {
        self.url.path().trim_end_matches('/')
    }
}

impl Bounds {
    fn check(&self, address: SocketAddr) -> Result<(), &'static str> {
        let ip = address.ip();
        if is_link_local(ip) || ip.is_unspecified() || ip.is_multicast() {
            return Err("that address is link-local, or is no one machine's");
        } else if ip.is_loopback() && !self.front_is_on_loopback {
            return Err("that is a loopback address, and --yarn is not on one");
        }
        // An application that is on this machine may use any of its addresses.
        let is_here = (self.is_own)(ip);
        let mut hosts = self.hosts.iter().filter(|host| self.front_is_on_loopback || !host.is_loopback());
        if !hosts.any(|&host| host == ip || (is_here && (self.is_own)(host))) {
            Err("that is neither its master's node nor the machine that submitted it")
        } else if is_here && self.listeners.iter().any(|&listener| accepts(listener, address)) {
            Err("that is a port of the resource manager's own, or of its etcd")
        } else {
            Ok(())
        }
    }
}

/// Whether a listener would get a connection to one of this machine's addresses.
fn accepts(listener: SocketAddr, address: SocketAddr) -> bool {
    let ip = listener.ip().to_canonical();
    listener.port() == address.port() && (ip.is_unspecified() || ip == address.ip())
}

/// Whether this machine has the address. With `ip_nonlocal_bind` any can be bound, but nothing is routed from it.
pub fn is_own(ip: IpAddr) -> bool {
    UdpSocket::bind((ip, 0)).and_then(|socket| socket.connect(socket.local_addr()?)).is_ok()
}

fn parse(reported: &str) -> Result<Url, Refusal> {
    let whole = if reported.contains("://") { reported.to_owned() } else { format!("http://{reported}") };
    Url::parse(&whole).ok().filter(|url| url.scheme() == "http").ok_or_else(|| {
        Refusal::bad_gateway(format!(
            "the application says that its web UI is at `{reported:.200}`, and the proxy speaks only http://\n\
             hint: open that address itself"
        ))
    })
}

/// What follows `root` in a page's address, from the slash.
fn beneath<'a>(root: &str, page: &'a str) -> Option<&'a str> {
    page.strip_prefix(root).filter(|rest| rest.is_empty() || rest.starts_with(['/', '?', '#']))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_applications_own_machines_are_in_bounds() {
        const OWN: &str = "192.0.2.1";
        for (host, front_is_on_loopback, address, expected) in [
            ("192.0.2.7", false, "192.0.2.7:4040", "ok"),
            ("192.0.2.7", false, "192.0.2.7:8032", "ok"),
            ("192.0.2.7", false, "192.0.2.8:4040", "neither"),
            ("192.0.2.7", false, "192.0.2.1:4040", "neither"),
            ("169.254.0.9", false, "169.254.0.9:80", "link-local"),
            ("fe80::9", false, "[fe80::9]:80", "link-local"),
            ("127.0.0.1", true, "0.0.0.0:4040", "no one machine's"),
            ("127.0.0.1", true, "127.0.0.2:4040", "ok"),
            ("127.0.0.1", true, "192.0.2.1:4040", "ok"),
            ("127.0.0.1", true, "127.0.0.2:8032", "own"),
            ("127.0.0.1", true, "127.0.0.3:7410", "own"),
            ("127.0.0.1", true, "127.0.0.2:7410", "ok"),
            ("127.0.0.1", false, "127.0.0.1:4040", "loopback"),
            ("127.0.0.1", false, "192.0.2.1:4040", "neither"),
            (OWN, false, "192.0.2.1:4040", "ok"),
            (OWN, false, "192.0.2.1:8032", "own"),
        ] {
            let bounds = Bounds {
                hosts: vec![host.parse().unwrap()],
                listeners: ["[::]:8032", "[::ffff:127.0.0.3]:7410"].map(|it| it.parse().unwrap()).into(),
                front_is_on_loopback,
                is_own: |ip| ip.is_loopback() || ip.to_string() == OWN,
            };
            let verdict = bounds.check(address.parse().unwrap()).err().unwrap_or("ok");
            assert!(verdict.contains(expected), "{address} for {host}: {verdict}");
        }
    }

    #[test]
    fn paths_go_in_and_redirects_come_out_only_within_the_application() {
        let at = |url| Target { url: parse(url).unwrap(), base: "/proxy/a".into(), addresses: Vec::new() };
        let (plain, nested) = (at("n1:4040"), at("http://n1:4040/ui?x"));
        for (target, asked, expected) in [
            (&plain, "/proxy/a/", Some("/")),
            (&plain, "/proxy/a/b..c?d=/../", Some("/b..c?d=/../")),
            (&nested, "/proxy/a/", Some("/ui?x")),
            (&nested, "/proxy/a/b", Some("/ui/b")),
            (&nested, "/proxy/a/../b", None),
            (&nested, "/proxy/a/.%2E%2fb", None),
            (&nested, "/proxy/a/..;/b", None),
        ] {
            assert_eq!(target.inward(asked).as_deref(), expected, "{asked}");
        }
        for (target, location, expected) in [
            (&plain, "http://n1:4040/jobs/?id=1", Some("/proxy/a/jobs/?id=1")),
            (&plain, "next", Some("/proxy/a/ui/next")),
            (&plain, "/proxy/a/jobs/", Some("/proxy/a/jobs/")),
            (&plain, "https://rm/proxy/a/jobs/", Some("/proxy/a/jobs/")),
            (&plain, "/proxy/a/../b/", Some("/proxy/a/proxy/b/")),
            (&plain, "https://rm/proxy/ab/", None),
            (&plain, "x:/proxy/a/..\\b/", None),
            (&plain, "//n2:4040/", None),
            (&nested, "/ui/b", Some("/proxy/a/b")),
            (&nested, "/other", None),
        ] {
            assert_eq!(target.outward("/ui/page", location).as_deref(), expected, "{location}");
        }
    }
}
