//! The services that monitoring reads: one of this process, and one of the cluster.

use std::{path::PathBuf, time::Duration};

use heddle_protocol::{
    transport,
    wire::{monitoring_server::Monitoring, node_meters_client::NodeMetersClient, vitals_server::Vitals, *},
};
use tokio::time::timeout;
use tonic::{Request, Response, Status};

use super::{Front, Reply, Services};
use crate::blocking::blocking;

/// A node that has gone silent, and is not yet known to have, holds up its own scrape for this long.
const NODE_PATIENCE: Duration = Duration::from_secs(1);

/// What a standby can tell too.
pub struct OwnVitals {
    pub front: Front,
    pub data_dir: PathBuf,
}

#[tonic::async_trait]
impl Vitals for OwnVitals {
    async fn read_vitals(&self, _: Request<VitalsRequest>) -> Reply<ManagerVitals> {
        let folder = self.data_dir.clone();
        let measure = move || Ok((ProcessFigures::measure()?, DiskFigures::measure("data", &folder)));
        let (process, disk) = blocking(measure).await?;
        let (standing, disks) = (Some(self.front.standing()), Vec::from_iter(disk));
        Ok(Response::new(ManagerVitals { standing, process: Some(process), disks }))
    }
}

#[tonic::async_trait]
impl Monitoring for Services {
    async fn report_cluster(&self, request: Request<ClusterReportRequest>) -> Reply<ClusterReport> {
        Ok(Response::new(match request.get_ref().only_nodes {
            true => {
                let nodes = self.core.at_once(|core, now| Ok(core.node_reports(now))).await?;
                ClusterReport { nodes, ..ClusterReport::default() }
            }
            false => self.core.report().await?,
        }))
    }

    async fn report_node(&self, request: Request<NodeFiguresRequest>) -> Reply<NodeFigures> {
        let (request, away) =
            (request.into_inner(), |why: &str| Status::unavailable(format!("the node {why}")));
        let name = request.node.clone();
        let is_heard = self.core.at_once(move |core, now| core.is_node_heard(&name, now)).await?;
        let channel = if is_heard { self.nodes.connect(&request.node).await } else { None };
        let mut node = NodeMetersClient::new(channel.ok_or_else(|| away("is away"))?);
        match timeout(NODE_PATIENCE, node.read_figures(request)).await {
            Ok(Ok(figures)) => Ok(Response::new(figures.into_inner())),
            Ok(Err(status)) => Err(away(&format!("gave no figures: {}", transport::root_cause(&status)))),
            Err(_) => Err(away("did not answer in time")),
        }
    }
}
