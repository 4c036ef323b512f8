//! The service for packages.

use std::io;

use futures_util::{StreamExt, TryStreamExt};
use heddle_protocol::{
    JobId,
    auth::{Call, caller},
    packages::{SIZE_LIMIT, chunks},
    wire::{Digests, DownloadRequest, PackageChunk, claims, packages_server::Packages},
};
use tonic::{Code, Request, Response, Status, Streaming};

use super::{Replies, Reply, Services};
use crate::{depot::FileError, refusal::Refusal};

#[tonic::async_trait]
impl Packages for Services {
    type DownloadStream = Replies<PackageChunk>;

    async fn find_missing(&self, request: Request<Digests>) -> Reply<Digests> {
        let user = user_of(&request)?;
        let missing = self.packages.find_missing(&user, request.into_inner().digests);
        Ok(Response::new(Digests { digests: self.core.while_running(missing).await?? }))
    }

    async fn upload(&self, request: Request<Streaming<PackageChunk>>) -> Reply<Digests> {
        let (user, call) = (user_of(&request)?, Call::of(&request)?);
        let digest = self.core.while_running(self.take_in(&user, request.into_inner())).await??;
        call.set_subject(0, &digest);
        self.core.audit(call.done()).await?;
        Ok(Response::new(Digests { digests: vec![digest] }))
    }

    async fn download(&self, request: Request<DownloadRequest>) -> Reply<Self::DownloadStream> {
        let (master, node) = (caller::<claims::Master, _>(&request).ok(), caller(&request).ok());
        let DownloadRequest { job, digest } = request.into_inner();
        let wanted = digest.clone();
        let owner = self.core.read(move |core| {
            let job = master.map_or(Ok(JobId(job)), |master| core.job_of_master(&master))?;
            core.package_owner(job, &wanted, node.as_ref())
        });
        let content = self.core.while_running(self.packages.read(&owner.await?, &digest)).await?;
        let content = content.map_err(|error| match error {
            FileError::Disk(error) if error.kind() == io::ErrorKind::NotFound => FileError::Missing.into(),
            // The node waits and asks again, and its task spends no retry.
            error if error.may_pass() => {
                tracing::warn!(job = %JobId(job), digest, cause = error.summary(), "a node is waiting for a package");
                Status::unavailable(error.to_string())
            }
            error => error.into(),
        })?;
        Ok(Response::new(chunks(content).map_err(disk_error).boxed()))
    }
}

impl Services {
    async fn take_in(&self, user: &str, mut content: Streaming<PackageChunk>) -> Result<String, Status> {
        let (mut upload, mut size) = (self.packages.begin_upload().map_err(disk_error)?, 0);
        while let Some(PackageChunk { data }) = content.message().await? {
            size += data.len() as u64;
            if size > SIZE_LIMIT.0 {
                return Err(Refusal::PackageTooLarge(SIZE_LIMIT).into());
            }
            self.packages.check_size(size)?;
            if !self.packages.has_room() {
                return Err(Refusal::DiskFull.into());
            }
            upload.write(&data).await.map_err(disk_error)?;
        }
        Ok(self.packages.keep(user, upload).await?)
    }
}

fn user_of<T>(request: &Request<T>) -> Result<String, Status> {
    Ok(caller::<claims::Client, _>(request)?.user.unwrap_or_default().name)
}

impl From<FileError> for Status {
    fn from(error: FileError) -> Self {
        use heddle_store::Error::{EtcdFull, EtcdRefuses};
        let code = match error {
            FileError::Disk(error) => return disk_error(error),
            FileError::Etcd(error @ (EtcdFull | EtcdRefuses(_))) => {
                return Refusal::StoreFailing(error).into();
            }
            // If it lasts, another leads in a moment.
            FileError::Etcd(_) => Code::Unavailable,
            FileError::Missing => Code::NotFound,
            FileError::Damaged => Code::DataLoss,
            FileError::TooLargeForEtcd(_) => Code::InvalidArgument,
            // As for a store that is failing. A client would take `Unavailable` for our own absence.
            FileError::OutOfReach { .. } | FileError::Refused { .. } | FileError::NoRoomInEtcd(_) => {
                Code::ResourceExhausted
            }
        };
        Self::new(code, error.to_string())
    }
}

fn disk_error(error: io::Error) -> Status {
    Status::data_loss(format!("the resource manager cannot use its package store: {error}"))
}
