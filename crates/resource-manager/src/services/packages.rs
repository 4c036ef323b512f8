//! The service for packages.

use std::io;

use futures_util::{StreamExt, TryStreamExt};
use heddle_protocol::{
    JobId,
    auth::caller,
    packages::{SIZE_LIMIT, chunks},
    wire::{Digests, DownloadRequest, PackageChunk, claims, packages_server::Packages},
};
use tonic::{Request, Response, Status, Streaming};

use super::{Replies, Reply, Services};
use crate::refusal::Refusal;

#[tonic::async_trait]
impl Packages for Services {
    type DownloadStream = Replies<PackageChunk>;

    async fn find_missing(&self, request: Request<Digests>) -> Reply<Digests> {
        let missing = self.packages.find_missing(&user_of(&request)?, request.into_inner().digests).await;
        Ok(Response::new(Digests { digests: missing.map_err(disk_error)? }))
    }

    async fn upload(&self, request: Request<Streaming<PackageChunk>>) -> Reply<Digests> {
        let (user, mut content) = (user_of(&request)?, request.into_inner());
        let (mut upload, mut size) = (self.packages.begin_upload().map_err(disk_error)?, 0);
        while let Some(PackageChunk { data }) = content.message().await? {
            size += data.len() as u64;
            if size > SIZE_LIMIT.0 {
                return Err(Refusal::PackageTooLarge(SIZE_LIMIT).into());
            }
            if !self.packages.has_room() {
                return Err(Refusal::DiskFull.into());
            }
            upload.write(&data).await.map_err(disk_error)?;
        }
        Ok(Response::new(Digests {
            digests: vec![self.packages.keep(&user, upload).await.map_err(disk_error)?],
        }))
    }

    async fn download(&self, request: Request<DownloadRequest>) -> Reply<Self::DownloadStream> {
        let (master, node) = (caller::<claims::Master, _>(&request).ok(), caller(&request).ok());
        let DownloadRequest { job, digest } = request.into_inner();
        let wanted = digest.clone();
        let owner = self.core.read(move |core| {
            let job = master.map_or(Ok(JobId(job)), |master| core.job_of_master(&master))?;
            core.package_owner(job, &wanted, node.as_ref())
        });
        let content =
            self.packages.read(&owner.await?, &digest).await.map_err(|error| match error.kind() {
                io::ErrorKind::NotFound => {
                    Status::not_found("the resource manager does not have it\nhint: submit the job again")
                }
                _ => disk_error(error),
            })?;
        Ok(Response::new(chunks(content).map_err(disk_error).boxed()))
    }
}

fn user_of<T>(request: &Request<T>) -> Result<String, Status> {
    Ok(caller::<claims::Client, _>(request)?.user.unwrap_or_default().name)
}

pub fn disk_error(error: io::Error) -> Status {
    Status::data_loss(format!("the resource manager cannot use its package store: {error}"))
}
