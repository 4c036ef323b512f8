//! What an operator can set.

use std::net::SocketAddr;

use anyhow::ensure;
use heddle_protocol::transport::parse_address;

/// The flags of `heddle-rm` that are about YARN.
#[derive(Debug, clap::Args)]
#[group(id = "yarn_front")]
pub struct Options {
    /// Serve Hadoop's clients, such as Spark and Flink, here. Each node then serves them too, on a port of its own.
    /// Port 0 takes a free port, and the same one next time [default: they are not served]
    #[arg(long, value_name = "HOST:PORT", value_parser = parse_address)]
    pub(super) yarn: Option<String>,

    /// Let --yarn, and the nodes' ports for it, be off loopback, though Hadoop's RPC is not encrypted
    #[arg(long)]
    pub(super) yarn_unencrypted: bool,
}

impl Options {
    /// Refuses flags that make no sense, before anything is changed.
    pub async fn check(&self) -> anyhow::Result<()> {
        let Some(address) = &self.yarn else {
            let problem = "--yarn-unencrypted has nothing to apply to\nhint: give --yarn HOST:PORT too";
            ensure!(!self.yarn_unencrypted, problem);
            return Ok(());
        };
        // One that does not resolve is refused when it is listened on.
        tokio::net::lookup_host(address).await.into_iter().flatten().try_for_each(|it| self.allow(it))
    }

    pub(super) fn allow(&self, address: SocketAddr) -> anyhow::Result<()> {
        ensure!(
            self.yarn_unencrypted || address.ip().to_canonical().is_loopback(),
            "--yarn {address} is not on loopback, and Hadoop's RPC is not encrypted: whoever is on the network between \
             two machines can read and change its calls, and take the tokens in them\n\
             hint: add --yarn-unencrypted if you trust that network, or listen on 127.0.0.1"
        );
        Ok(())
    }
}
