//! Brings a resource into the cache, once for all the containers that wait for it.

use std::{
    collections::HashMap,
    ffi::OsStr,
    fs::{self, File},
    io,
    os::unix::ffi::OsStrExt,
    path::Path,
    sync::Arc,
};

use futures_util::{
    FutureExt,
    future::{BoxFuture, WeakShared},
};
use heddle_protocol::{
    JobId,
    packages::{Hasher, SIZE_LIMIT},
    wire::{Account, Exit, Resource, ResourceForm, Variable, Visibility},
};
use prost::Message;
use tokio::task::spawn_blocking;

use super::{
    Cache, Pinned, archive,
    failure::Failure,
    local, manager,
    shelf::{Draft, Entry},
    tree::Tree,
    web,
};

/// By key and URL, so that nobody waits on a server that they did not name. The waiters own each
/// download, and it stops when the last has gone.
pub type Downloads = HashMap<(String, String), WeakShared<BoxFuture<'static, Outcome>>>;

/// A failure says whose request it was.
type Outcome = Result<Arc<Entry>, (JobId, Failure)>;

#[derive(Clone)]
struct Request {
    job: JobId,
    account: Option<Account>,
    resource: Resource,
    variables: Vec<Variable>,
}

impl Cache {
    /// Gives a resource, ready for `account`. S3's settings are read from `variables`, where the last
    /// of a name wins. It may be dropped at any time.
    pub async fn fetch(
        self: &Arc<Self>,
        job: JobId,
        user: &str,
        account: Option<&Account>,
        resource: &Resource,
        variables: &[Variable],
    ) -> Result<Pinned, Exit> {
        let key = tree_key(job, user, account, resource);
        let build = || {
            let (account, resource, variables) = (account.cloned(), resource.clone(), variables.to_vec());
            self.clone().build(key.clone(), Request { job, account, resource, variables }).boxed()
        };
        let entry =
            self.once(&key, job, resource, build).await.map_err(|failure| failure.into_exit(resource))?;
        let name = OsStr::from_bytes(&resource.name).to_owned();
        Ok(Pinned { entry, name, is_shared: resource.local.is_some() })
    }

    /// Finds an entry, or waits for whoever is making it, or else makes it.
    async fn once(
        &self,
        key: &str,
        job: JobId,
        resource: &Resource,
        make: impl Fn() -> BoxFuture<'static, Result<Arc<Entry>, Failure>>,
    ) -> Result<Arc<Entry>, Failure> {
        loop {
            let download = {
                let mut downloads = self.downloads.lock();
                if let Some(entry) = self.shelf.find(key) {
                    return Ok(entry);
                }
                downloads.retain(|_, download| download.upgrade().is_some_and(|it| it.peek().is_none()));
                let id = (key.to_owned(), resource.url.clone());
                downloads.get(&id).and_then(WeakShared::upgrade).unwrap_or_else(|| {
                    let download = make().map(move |made| made.map_err(|why| (job, why))).boxed().shared();
                    downloads.extend(download.downgrade().map(|weak| (id, weak)));
                    download
                })
            };
            match download.await {
                // That job may have ended, or have had the wrong credentials.
                Err((other, _)) if other != job => {}
                outcome => return outcome.map_err(|(_, failure)| failure),
            }
        }
    }

    async fn build(self: Arc<Self>, key: String, request: Request) -> Result<Arc<Entry>, Failure> {
        if let Some(source) = request.resource.file_path() {
            let (resource, account) = (request.resource, request.account);
            let read = move || {
                let account = account.as_ref();
                self.grow_tree(&key, account, &resource, |tree| {
                    local::read(&source, &resource, account, tree)
                })
            };
            return blocking(read).await;
        }
        if request.resource.visibility() != Visibility::Public {
            let download = self.download(&request).await?;
            return blocking(move || self.lay_out(&key, &download.content(), &request)).await;
        }
        // Each account needs a tree that it owns, but they can all be made from one download.
        let digest = &request.resource.digest;
        let keep = || self.clone().keep_download(request.clone()).boxed();
        let download = self.once(digest, request.job, &request.resource, keep).await?;
        blocking(move || {
            download.note_use()?;
            self.lay_out(&key, &download.content(), &request)
        })
        .await
    }

    async fn keep_download(self: Arc<Self>, request: Request) -> Result<Arc<Entry>, Failure> {
        let download = self.download(&request).await?;
        blocking(move || {
            let size = fs::metadata(download.content())?.len();
            Ok(self.shelf.admit(&request.resource.digest, download, size)?)
        })
        .await
    }

    async fn download(&self, request: &Request) -> Result<Draft, Failure> {
        let (draft, Request { job, resource, variables, .. }) = (self.shelf.draft()?, request);
        if resource.url.is_empty() {
            manager::download(&self.manager, *job, &resource.digest, &draft.content()).await?;
        } else {
            web::download(resource, variables, self.shelf.limit.min(SIZE_LIMIT), &draft.content()).await?;
        }
        Ok(draft)
    }

    /// Makes the entry that holds a resource just as a container's folder is to.
    fn lay_out(&self, key: &str, download: &Path, request: &Request) -> Result<Arc<Entry>, Failure> {
        let (Request { account, resource, .. }, download) = (request, File::open(download)?);
        let name = Path::new(OsStr::from_bytes(&resource.name));
        self.grow_tree(key, account.as_ref(), resource, |tree| match resource.form() {
            _ if resource.local.is_some() => local::lay_out(download, resource, tree),
            ResourceForm::File => tree.add_file(name, 0o644, None, download).map(drop),
            ResourceForm::Executable => tree.add_file(name, 0o755, None, download).map(drop),
            ResourceForm::Archive => tree.descend(name).and_then(|()| archive::unpack(download, tree)),
        })
    }

    fn grow_tree(
        &self,
        key: &str,
        account: Option<&Account>,
        resource: &Resource,
        fill: impl FnOnce(&mut Tree<'_>) -> Result<(), Failure>,
    ) -> Result<Arc<Entry>, Failure> {
        let draft = self.shelf.draft()?;
        let tree = Tree::create(draft.content(), account, self.shelf.limit)?;
        let mut tree = if resource.local.is_some() { tree.shared() } else { tree };
        fill(&mut tree)?;
        Ok(self.shelf.admit(key, draft, tree.finish()?)?)
    }
}

/// Names all that decides what a tree holds, and who may be given it.
fn tree_key(job: JobId, user: &str, account: Option<&Account>, resource: &Resource) -> String {
    let unchecked = resource.digest.is_empty();
    let audience = match resource.visibility() {
        Visibility::Public if !unchecked => String::new(),
        Visibility::User if !unchecked || resource.local.is_some() => user.to_owned(),
        Visibility::Public | Visibility::User | Visibility::Job => format!("{user}/{job}"),
    };
    let owner = account.map(|account| format!("{}:{}", account.uid, account.gid)).unwrap_or_default();
    let source = if unchecked { &resource.url } else { &resource.digest };
    let mut hasher = Hasher::default();
    hasher.update(format!("{audience}\0{owner}\0{source}\0{}\0", resource.form).as_bytes());
    hasher.update(&resource.name);
    resource.local.iter().for_each(|local| hasher.update(&[&[0], &*local.encode_to_vec()].concat()));
    format!("tree-{}", hasher.finish())
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Failure> + Send + 'static,
) -> Result<T, Failure> {
    spawn_blocking(work).await.map_err(io::Error::from)?
}
