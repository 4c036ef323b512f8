//! Turns a job's `package` and `files` into resources, and notes which must be uploaded.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, Write},
    os::unix::{ffi::OsStrExt, fs::PermissionsExt},
    path::{Path, PathBuf},
};

use heddle_protocol::{
    packages::{Hasher, SIZE_LIMIT, is_digest},
    shipping::{ArchiveFormat, parse_url, unescaped_path},
    spec::{Invalid, TASK_LIMIT},
    wire::{Resource, ResourceForm, Visibility},
};

use crate::{Cache, Job, Source, folder_archive, inputs::read_lines, prepared::Package};

/// What an upload's name starts with, in a job that has [`Files::Uploaded`].
pub const UPLOAD_PREFIX: &str = "sha256:";

/// What a job's paths mean.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Files {
    /// They are on this machine.
    #[default]
    Local,
    /// The job is from another machine, and each must be `sha256:DIGEST`, with or without `/NAME`.
    Uploaded,
}

/// Something to ship under a name of its own, as Samza's job files can ask.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Attachment {
    /// What to blame if it cannot be read.
    pub key: String,
    pub name: String,
    pub content: Content,
    pub cache: Cache,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Content {
    File(Source),
    /// It is unpacked.
    Archive(Source),
    Text(String),
}

/// What a job uploads. Each path is read once, however many roles name it.
#[derive(Default)]
pub struct Shipment {
    files: Files,
    /// By digest.
    pub packages: BTreeMap<String, Package>,
    measured: BTreeMap<PathBuf, Resource>,
    inputs: BTreeMap<PathBuf, (String, u32)>,
}

impl Shipment {
    pub fn of(files: Files) -> Self {
        Self { files, ..Self::default() }
    }

    /// A job's `workdir`, from the root.
    pub fn workdir(&self, path: &Path) -> Result<PathBuf, String> {
        if self.files == Files::Uploaded && path.is_relative() {
            return Err("must start with `/`, since the job has no file for it to be relative to".into());
        }
        std::path::absolute(path).map_err(|cause| unreadable(path, &cause))
    }

    pub fn resources(&mut self, job: &Job) -> Result<Vec<Resource>, Invalid> {
        let mut resources = Vec::new();
        if let Some(source) = &job.package {
            let hint = "hint: ship a single file with `files`";
            resources.push(self.archive(source, hint).map_err(|problem| Invalid::new("package", problem))?);
        }
        for source in &job.files {
            resources.push(self.file(source).map_err(|problem| Invalid::new("files", problem))?);
        }
        resources.iter_mut().for_each(|resource| resource.set_visibility(visibility(job.cache)));
        for attachment in &job.attachments {
            resources
                .push(self.attach(attachment).map_err(|problem| Invalid::new(&attachment.key, problem))?);
        }
        Ok(resources)
    }

    /// The digest of an `each_line` file's lines, and their count.
    pub fn inputs(&mut self, path: &Path) -> Result<(String, u32), Invalid> {
        if self.files == Files::Uploaded {
            let counted = upload_at(path).and_then(|(digest, count)| match count.parse() {
                Ok(count @ 1..=TASK_LIMIT) => Ok((digest.to_owned(), count)),
                _ => Err(format!("must end in `/` and its number of lines, from 1 to {TASK_LIMIT}")),
            });
            return counted.map_err(|problem| Invalid::new("each_line", problem));
        }
        if !self.inputs.contains_key(path) {
            let (lines, count) = read_lines(path)?;
            let digest = self.add_bytes(lines);
            self.inputs.insert(path.to_owned(), (digest, count));
        }
        Ok(self.inputs[path].clone())
    }

    fn attach(&mut self, Attachment { name, content, cache, .. }: &Attachment) -> Result<Resource, String> {
        let mut resource = match content {
            Content::File(source) => self.locate(source)?,
            Content::Archive(source) => self.archive(source, "hint: only those can be unpacked")?,
            Content::Text(text) => {
                Resource { digest: self.add_bytes(text.clone().into()), ..Default::default() }
            }
        };
        // Only what has a checksum can be shared beyond its job.
        resource.set_visibility(visibility(if resource.digest.is_empty() { Cache::Job } else { *cache }));
        Ok(Resource { name: name.clone().into(), ..resource })
    }

    fn archive(&mut self, source: &Source, hint: &str) -> Result<Resource, String> {
        let resource = self.locate(source)?;
        if let (Source::Path(path), Files::Local) = (source, self.files) {
            let format = || File::open(path).and_then(|file| ArchiveFormat::of(&file));
            if !path.is_dir() && format().map_err(|cause| unreadable(path, &cause))?.is_none() {
                let path = path.display();
                return Err(format!(
                    "names {path}, which is not a folder, or a tar, tar.gz, zip or jar archive\n{hint}"
                ));
            }
        }
        Ok(Resource { name: Vec::new(), form: ResourceForm::Archive.into(), ..resource })
    }

    fn file(&mut self, source: &Source) -> Result<Resource, String> {
        let resource = self.locate(source)?;
        if !resource.name.is_empty() {
            return Ok(resource);
        }
        let shown = match source {
            Source::Url(_) => resource.label(),
            Source::Path(path) => path.display().to_string(),
        };
        Err(format!(
            "names {shown}, which does not end in a name\nhint: to ship what it holds, use `package`"
        ))
    }

    fn locate(&mut self, source: &Source) -> Result<Resource, String> {
        let path = match source {
            Source::Url(url) => return remote(url),
            Source::Path(path) if self.files == Files::Uploaded => return uploaded(path),
            Source::Path(path) => path,
        };
        if !self.measured.contains_key(path) {
            let (resource, upload) = local(path)?;
            self.packages.insert(resource.digest.clone(), upload);
            self.measured.insert(path.clone(), resource);
        }
        Ok(self.measured[path].clone())
    }

    fn add_bytes(&mut self, content: Vec<u8>) -> String {
        let mut hasher = Hasher::default();
        hasher.update(&content);
        let digest = hasher.finish();
        self.packages.insert(digest.clone(), Package::Bytes(content.into()));
        digest
    }
}

fn visibility(cache: Cache) -> Visibility {
    match cache {
        Cache::User => Visibility::User,
        Cache::Job => Visibility::Job,
        Cache::Public => Visibility::Public,
    }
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

/// As with a URL, a file may be run. A name that ends in `/` is a folder's, and the upload is unpacked there.
fn uploaded(path: &Path) -> Result<Resource, String> {
    let (digest, name) = upload_at(path)?;
    let (name, form) =
        name.strip_suffix('/').map_or((name, ResourceForm::Executable), |name| (name, ResourceForm::Archive));
    Ok(Resource { name: name.into(), digest: digest.into(), form: form.into(), ..Default::default() })
}

/// An upload's digest, and what follows its `/`.
fn upload_at(path: &Path) -> Result<(&str, &str), String> {
    let rest = path.to_str().and_then(|text| text.strip_prefix(UPLOAD_PREFIX));
    let parts = rest.map(|rest| rest.split_once('/').unwrap_or((rest, "")));
    parts.filter(|(digest, _)| is_digest(digest)).ok_or_else(|| {
        format!(
            "names {}, which is not an upload\n\
             hint: a job sent over HTTP has no paths; docs/http-api.md says how to upload its files",
            path.display()
        )
    })
}

fn local(path: &Path) -> Result<(Resource, Package), String> {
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
    let name = path.file_name().unwrap_or_default().as_bytes().to_vec();
    Ok((Resource { name, digest, form: form.into(), ..Default::default() }, upload))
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
