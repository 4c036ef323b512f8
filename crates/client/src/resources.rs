//! Turns a job's `package` and `files` into resources, and notes which must be uploaded.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, Write},
    os::unix::{ffi::OsStrExt, fs::PermissionsExt},
    path::Path,
};

use heddle_protocol::{
    packages::{Hasher, SIZE_LIMIT},
    shipping::{ArchiveFormat, parse_url, unescaped_path},
    spec::Invalid,
    wire::{Resource, ResourceForm, Visibility},
};

use crate::{Cache, Job, Source, folder_archive, prepared::Package};

/// By digest.
type Uploads = BTreeMap<String, Package>;

pub fn of(job: &Job, uploads: &mut Uploads) -> Result<Vec<Resource>, Invalid> {
    let visibility = match job.cache {
        Cache::User => Visibility::User,
        Cache::Job => Visibility::Job,
        Cache::Public => Visibility::Public,
    };
    let mut resources = Vec::new();
    if let Some(source) = &job.package {
        resources.push(package(source, uploads).map_err(|problem| Invalid::new("package", problem))?);
    }
    for source in &job.files {
        resources.push(file(source, uploads).map_err(|problem| Invalid::new("files", problem))?);
    }
    resources.iter_mut().for_each(|resource| resource.set_visibility(visibility));
    Ok(resources)
}

fn package(source: &Source, uploads: &mut Uploads) -> Result<Resource, String> {
    let resource = match source {
        Source::Url(url) => remote(url)?,
        Source::Path(path) => {
            let resource = local(path, uploads)?;
            let format = || File::open(path).and_then(|file| ArchiveFormat::of(&file));
            if !path.is_dir() && format().map_err(|cause| unreadable(path, &cause))?.is_none() {
                return Err(format!(
                    "names {}, which is not a folder, or a tar, tar.gz, zip or jar archive\n\
                     hint: ship a single file with `files`",
                    path.display()
                ));
            }
            resource
        }
    };
    Ok(Resource { name: Vec::new(), form: ResourceForm::Archive.into(), ..resource })
}

fn file(source: &Source, uploads: &mut Uploads) -> Result<Resource, String> {
    let (resource, shown) = match source {
        Source::Url(url) => remote(url).map(|resource| (resource.clone(), resource.label()))?,
        Source::Path(path) => (local(path, uploads)?, path.display().to_string()),
    };
    if resource.name.is_empty() {
        return Err(format!(
            "names {shown}, which does not end in a name\nhint: to ship what it holds, use `package`"
        ));
    }
    Ok(resource)
}

fn remote(text: &str) -> Result<Resource, String> {
    let mut url = parse_url(text)?;
    let digest = match url.fragment().map(|fragment| fragment.strip_prefix("sha256=")) {
        None => String::new(),
        Some(Some(digest)) if !digest.is_empty() => digest.to_ascii_lowercase(),
        Some(_) => return Err("has a URL with no checksum after its `#`\nhint: write #sha256=HEX".into()),
    };
    url.set_fragment(None);
    let name = unescaped_path(&url).rsplit(|&byte| byte == b'/').next().unwrap_or_default().to_vec();
    // A URL has no mode, and a program that could not be run would be of no use.
    Ok(Resource {
        name,
        digest,
        url: url.into(),
        form: ResourceForm::Executable.into(),
        ..Default::default()
    })
}

fn local(path: &Path, uploads: &mut Uploads) -> Result<Resource, String> {
    let cannot_read = |cause| unreadable(path, &cause);
    let (metadata, mut measure) = (path.metadata().map_err(cannot_read)?, Measure::default());
    let (form, upload) = if metadata.is_dir() {
        folder_archive::pack(path, &mut measure)
            .map_err(|cause| format!("names {}, which cannot be packed: {cause}", path.display()))?;
        (ResourceForm::Archive, Package::Folder { path: path.to_owned(), size: measure.size })
    } else if !metadata.is_file() {
        return Err(format!("names {}, which is not a plain file or a folder", path.display()));
    } else if metadata.len() > SIZE_LIMIT.0 {
        return Err(format!("names {}, which is larger than the limit of {SIZE_LIMIT}", path.display()));
    } else {
        File::open(path).and_then(|mut file| io::copy(&mut file, &mut measure)).map_err(cannot_read)?;
        let executable = metadata.permissions().mode() & 0o111 != 0;
        let form = if executable { ResourceForm::Executable } else { ResourceForm::File };
        (form, Package::File { path: path.to_owned(), size: measure.size })
    };
    let digest = measure.hasher.finish();
    uploads.insert(digest.clone(), upload);
    let name = path.file_name().unwrap_or_default().as_bytes().to_vec();
    Ok(Resource { name, digest, form: form.into(), ..Default::default() })
}

fn unreadable(path: &Path, cause: &io::Error) -> String {
    format!("names {}, which cannot be read: {cause}", path.display())
}

/// Keeps only the size and checksum of what is written to it.
#[derive(Default)]
struct Measure {
    hasher: Hasher,
    size: u64,
}

impl Write for Measure {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        self.size += data.len() as u64;
        if self.size > SIZE_LIMIT.0 {
            return Err(io::Error::other(format!("the whole is larger than the limit of {SIZE_LIMIT}")));
        }
        self.hasher.update(data);
        Ok(data.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
