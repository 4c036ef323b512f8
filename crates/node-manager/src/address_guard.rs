//! Keeps downloads and copies of state from link-local addresses, where clouds hand out the machine's own credentials.

use std::net::{IpAddr, SocketAddr};

use heddle_protocol::transport::is_link_local;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use url::{Host, Url};

const REDIRECT_LIMIT: usize = 10;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("{0} is a link-local address\nhint: serve it from an ordinary one")]
    LinkLocal(IpAddr),
    #[error("it redirects from https to plain http\nhint: use the URL that it redirects to")]
    Downgrade,
    #[error("it redirects more than {REDIRECT_LIMIT} times")]
    TooManyRedirects,
}

/// Checks the very addresses that are then dialled, so a name cannot change its answer in between.
pub struct Resolver;

impl Resolve for Resolver {
    fn resolve(&self, name: Name) -> Resolving {
        Box::pin(async move {
            let found = check_answer(tokio::net::lookup_host((name.as_str(), 0)).await?.collect())?;
            Ok(Box::new(found.into_iter()) as Addrs)
        })
    }
}

/// An address in a URL never reaches the resolver.
pub fn check_url(url: &Url) -> Result<(), Refusal> {
    match url.host() {
        Some(Host::Ipv4(address)) => check(address.into()),
        Some(Host::Ipv6(address)) => check(address.into()),
        Some(Host::Domain(_)) | None => Ok(()),
    }
}

pub fn check_redirect(earlier: &[Url], next: &Url) -> Result<(), Refusal> {
    if earlier.len() > REDIRECT_LIMIT {
        Err(Refusal::TooManyRedirects)
    } else if next.scheme() != "https" && earlier.iter().any(|url| url.scheme() == "https") {
        Err(Refusal::Downgrade)
    } else {
        check_url(next)
    }
}

pub fn check_answer(addresses: Vec<SocketAddr>) -> Result<Vec<SocketAddr>, Refusal> {
    addresses.iter().try_for_each(|address| check(address.ip())).map(|()| addresses)
}

fn check(address: IpAddr) -> Result<(), Refusal> {
    if is_link_local(address) { Err(Refusal::LinkLocal(address)) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn url(text: &str) -> Url {
        text.parse().unwrap()
    }

    #[test]
    fn a_link_local_address_is_refused_however_it_is_written() {
        for host in [
            "169.254.0.7",
            "0xa9fe0007",
            "2851995655",
            "[::ffff:169.254.0.7]",
            "[fe80::7]",
            "[fd00:ec2::254]",
        ] {
            let target = url(&format!("http://{host}/"));
            assert!(matches!(check_url(&target), Err(Refusal::LinkLocal(_))), "{host}");
            assert_eq!(check_redirect(&[url("http://a.test/")], &target), check_url(&target));
        }
        for host in ["169.253.0.7", "10.0.0.7", "[::1]", "a.test"] {
            assert_eq!(check_url(&url(&format!("http://{host}/"))), Ok(()));
        }
    }

    #[test]
    fn one_such_address_spoils_a_names_answer() {
        let [ordinary, link_local] = ["10.0.0.7:0", "169.254.0.7:0"].map(|text| text.parse().unwrap());
        assert_eq!(check_answer(vec![ordinary]), Ok(vec![ordinary]));
        assert_eq!(check_answer(vec![ordinary, link_local]), Err(Refusal::LinkLocal(link_local.ip())));
    }

    #[test]
    fn redirects_are_bounded_and_never_drop_tls() {
        let (plain, secure) = (url("http://a.test/"), url("https://a.test/"));
        assert_eq!(check_redirect(&vec![plain.clone(); 10], &secure), Ok(()));
        assert_eq!(check_redirect(&vec![plain.clone(); 11], &secure), Err(Refusal::TooManyRedirects));
        assert_eq!(check_redirect(&[secure], &plain), Err(Refusal::Downgrade));
    }
}
