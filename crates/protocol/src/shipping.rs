//! The rules for what a job ships to its containers' folders.

use std::{
    collections::BTreeSet,
    fs::File,
    io::{self, Read, Seek},
    path::{Component, Path},
};

use percent_encoding::percent_decode_str;
use url::Url;

use crate::{
    packages::is_digest,
    spec::Invalid,
    wire::{Resource, ResourceForm, Visibility},
};

/// The longest name that Linux gives a file, in bytes.
const FILE_NAME_LIMIT: usize = 255;
const TAR_BLOCK: usize = 512;

/// How an archive is packed. A jar is a zip.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum ArchiveFormat {
    Tar,
    TarGz,
    Zip,
}

impl ArchiveFormat {
    /// Tells by the first bytes, since a URL's name need not say. It leaves the file at its start.
    pub fn of(mut file: &File) -> io::Result<Option<Self>> {
        let mut head = Vec::new();
        file.take(TAR_BLOCK as u64).read_to_end(&mut head)?;
        file.rewind()?;
        Ok(match &*head {
            _ if head.get(257..262) == Some(b"ustar") || head == [0; TAR_BLOCK] => Some(Self::Tar),
            [0x1f, 0x8b, ..] => Some(Self::TarGz),
            [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => Some(Self::Zip),
            _ => None,
        })
    }
}

/// Whether a link at `path` in a tree is sure to lead to somewhere in that tree.
///
/// A `..` after a name does not pass, since that name may itself be a link.
pub fn link_stays_inside(path: &Path, target: &Path) -> bool {
    let steps = || target.components().filter(|step| *step != Component::CurDir);
    let climbs = steps().take_while(|step| *step == Component::ParentDir).count();
    climbs < path.components().count()
        && steps().skip(climbs).all(|step| matches!(step, Component::Normal(_)))
}

/// Reads a URL that nodes can download. The error never repeats it, since it may hold a password.
pub fn parse_url(text: &str) -> Result<Url, String> {
    let url = Url::parse(text).map_err(|error| format!("has a URL that cannot be read: {error}"))?;
    match url.scheme() {
        "http" | "https" => Ok(url),
        "s3" if url.has_host() && url.path().len() > 1 => Ok(url),
        "s3" => Err("has an S3 URL that names no object\nhint: write s3://BUCKET/KEY".into()),
        other => Err(format!("has a URL of the kind `{other}`\nhint: use http, https or s3")),
    }
}

/// A URL's path, as it was before it was escaped.
pub fn unescaped_path(url: &Url) -> Vec<u8> {
    percent_decode_str(url.path()).collect()
}

impl Resource {
    /// Whether it becomes the folder's contents, rather than one thing in it.
    pub fn is_package(&self) -> bool {
        self.name.is_empty()
    }

    /// Its URL, without the parts that may be secret.
    pub fn shown_url(&self) -> Option<String> {
        let url = Url::parse(&self.url).ok()?;
        let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
        Some(format!("{}://{}{port}{}", url.scheme(), url.host_str()?, url.path()))
    }

    /// What to call it in a message.
    pub fn label(&self) -> String {
        match self.shown_url() {
            Some(url) => url,
            None if self.is_package() => "the package".into(),
            None => format!("`{}`", String::from_utf8_lossy(&self.name).escape_debug()),
        }
    }

    fn key(&self) -> &'static str {
        if self.is_package() { "package" } else { "files" }
    }

    fn validate(&self) -> Result<(), Invalid> {
        let invalid = |problem| Err(Invalid::new(self.key(), format!("names {}, {problem}", self.label())));
        if !self.url.is_empty() {
            parse_url(&self.url).map_err(|problem| Invalid::new(self.key(), problem))?;
        }
        let unchecked_url = !self.url.is_empty() && self.digest.is_empty();
        if matches!(&*self.name, b"." | b"..")
            || self.name.len() > FILE_NAME_LIMIT
            || self.name.iter().any(|byte| b"/\0".contains(byte))
        {
            invalid("whose name cannot be a file's")
        } else if !unchecked_url && !is_digest(&self.digest) {
            invalid("whose checksum is not 64 hex digits\nhint: use what sha256sum prints")
        } else if self.is_package() && self.form() != ResourceForm::Archive {
            invalid("which is not an archive")
        } else if unchecked_url && self.visibility() == Visibility::Public {
            invalid("which cannot be public without a checksum\nhint: add #sha256=… to the URL")
        } else {
            Ok(())
        }
    }
}

/// Checks the resources of one container.
pub(crate) fn validate(resources: &[Resource]) -> Result<(), Invalid> {
    let mut names = BTreeSet::new();
    for resource in resources {
        resource.validate()?;
        if !names.insert(&resource.name) {
            let name = String::from_utf8_lossy(&resource.name);
            return Err(Invalid::new(
                resource.key(),
                format!("has two files named `{}`", name.escape_debug()),
            ));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_may_climb_only_as_far_as_the_top() {
        for (path, target, inside) in [
            ("a", "b/c", true),
            ("a", ".", true),
            ("a/b/c", "./../../d", true),
            ("a", "..", false),
            ("a/b", "../../c", false),
            ("a", "/etc", false),
            ("a", "link-to-top/..", false),
        ] {
            assert_eq!(link_stays_inside(Path::new(path), Path::new(target)), inside, "{path} -> {target}");
        }
    }

    #[test]
    fn a_name_that_is_not_one_file_is_refused() {
        let named = |name: &str| Resource { name: name.into(), digest: "0".repeat(64), ..Default::default() };
        assert!(validate(&[named("a"), named("b")]).is_ok());
        assert!(validate(&[named("a"), named("a")]).is_err());
        for name in ["", ".", "..", "a/b", "a\0", &"a".repeat(256)] {
            assert!(validate(&[named(name)]).is_err(), "{name:?}");
        }
    }
}
