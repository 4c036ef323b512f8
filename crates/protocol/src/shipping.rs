//! The rules for what a job ships to its containers' folders.

use std::{
    collections::BTreeSet,
    fs::File,
    io::{self, Read, Seek},
    path::{Component, Path, PathBuf},
};

use percent_encoding::percent_decode_str;
use regex_lite::{Regex, RegexBuilder};
use url::Url;

use crate::{
    packages::is_digest,
    spec::Invalid,
    wire::{LocalResource, Resource, ResourceForm, Visibility},
};

/// The longest name that Linux gives a file, in bytes.
const FILE_NAME_LIMIT: usize = 255;
/// The longest name of a local resource, which may have slashes, and the longest pattern.
const LOCAL_LIMIT: usize = 1024;
/// What a pattern may compile to, in bytes. Counted repeats make a short one slow both to compile and to match.
const COMPILED_LIMIT: usize = 16 * 1024;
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

impl LocalResource {
    /// What the whole name of an archive's entry must match, if not every entry is wanted.
    pub fn filter(&self) -> Result<Option<Regex>, String> {
        let compile = |pattern: &str| match pattern.len() {
            ..=LOCAL_LIMIT => RegexBuilder::new(&format!("^(?:{pattern})$"))
                .size_limit(COMPILED_LIMIT)
                .build()
                .map_err(|error| error.to_string()),
            _ => Err(format!("it is longer than the limit of {LOCAL_LIMIT} bytes")),
        };
        self.pattern.as_deref().map(compile).transpose()
    }
}

impl Resource {
    /// The path that its `file:` URL names. Only a local resource may have one.
    pub fn file_path(&self) -> Option<PathBuf> {
        let url = self.local.as_ref().and_then(|_| Url::parse(&self.url).ok())?;
        url.to_file_path().ok().filter(|_| url.scheme() == "file")
    }

    /// The last part of its URL's path.
    pub fn source_name(&self) -> String {
        let path = Url::parse(&self.url).map(|url| unescaped_path(&url)).unwrap_or_default();
        String::from_utf8_lossy(path.rsplit(|&byte| byte == b'/').next().unwrap_or_default()).into()
    }

    /// Whether it becomes the folder's contents, rather than one thing in it.
    pub fn is_package(&self) -> bool {
        self.name.is_empty()
    }

    /// Its URL, without the parts that may be secret.
    pub fn shown_url(&self) -> Option<String> {
        let url = Url::parse(&self.url).ok()?;
        let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
        let host = url.host_str().or((url.scheme() == "file").then_some(""))?;
        Some(format!("{}://{host}{port}{}", url.scheme(), url.path()))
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
        match self.local {
            Some(_) => "localResources",
            None if self.is_package() => "package",
            None => "files",
        }
    }

    fn validate(&self) -> Result<(), Invalid> {
        let invalid =
            |problem: &str| Err(Invalid::new(self.key(), format!("names {}, {problem}", self.label())));
        if !self.url.is_empty() && self.file_path().is_none() {
            parse_url(&self.url).map_err(|problem| Invalid::new(self.key(), problem))?;
        }
        let unchecked_url = !self.url.is_empty() && self.digest.is_empty();
        let is_inside = || {
            let mut steps = self.name.split(|&byte| byte == b'/');
            self.name.len() <= LOCAL_LIMIT && steps.all(|step| !step.is_empty() && is_file_name(step))
        };
        if self.local.is_none() && !is_file_name(&self.name) {
            invalid("whose name cannot be a file's")
        } else if self.local.is_some() && !is_inside() {
            invalid("whose name is too long, or is not a path inside the container's folder")
        } else if self.local.is_some() && !unchecked_url {
            invalid("which must have a URL and no checksum")
        } else if let Some(Err(cause)) = self.local.as_ref().map(LocalResource::filter) {
            invalid(&format!("whose pattern cannot be used: {cause}"))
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

fn is_file_name(name: &[u8]) -> bool {
    !matches!(name, b"." | b"..")
        && name.len() <= FILE_NAME_LIMIT
        && !name.iter().any(|byte| b"/\0".contains(byte))
}

/// Checks the resources of one container.
pub(crate) fn validate(resources: &[Resource]) -> Result<(), Invalid> {
    let mut names = BTreeSet::new();
    for resource in resources {
        resource.validate()?;
        if !names.insert(&*resource.name) {
            let name = String::from_utf8_lossy(&resource.name);
            return Err(Invalid::new(
                resource.key(),
                format!("has two files named `{}`", name.escape_debug()),
            ));
        }
    }
    for resource in resources {
        let name = &*resource.name;
        let mut folders = (0..name.len()).filter(|&at| name[at] == b'/').map(|at| &name[..at]);
        if let Some(outer) = folders.find(|folder| names.contains(folder)) {
            let [inner, outer] =
                [name, outer].map(|name| String::from_utf8_lossy(name).escape_debug().to_string());
            return Err(Invalid::new(
                resource.key(),
                format!("puts `{inner}` inside the resource `{outer}`"),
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
    fn local_resources_may_nest_in_folders_but_not_in_each_other() {
        let local = |name: &str| Resource {
            name: name.into(),
            url: "file:///a".into(),
            local: Some(LocalResource::default()),
            ..Resource::default()
        };
        for (names, expected) in [
            (&["lib/a.jar", "lib/b.jar", "li"][..], None),
            (&["lib/a/b", "lib"], Some("inside the resource `lib`")),
            (&["a/b", "a/b"], Some("two files")),
            (&["a/../../b"], Some("not a path inside")),
            (&["/a"], Some("not a path inside")),
            (&["a//b"], Some("not a path inside")),
            (&[""], Some("not a path inside")),
        ] {
            let found = validate(&Vec::from_iter(names.iter().map(|name| local(name)))).err();
            assert_eq!(found.is_some(), expected.is_some(), "{names:?}");
            assert!(found.zip(expected).is_none_or(|(found, it)| found.problem.contains(it)), "{names:?}");
        }
        let native = Resource { local: None, ..local("a") };
        assert!(validate(&[native]).unwrap_err().problem.contains("of the kind `file`"));
    }

    #[test]
    fn a_short_pattern_cannot_be_a_costly_one() {
        let filter = |pattern: &str| LocalResource { pattern: Some(pattern.into()), modified_ms: 0 }.filter();
        assert!(filter(r"(?:classes/|lib/|META-INF/services/).*|.*\.(so|xml|properties)").is_ok());
        assert!(filter("(?:.{0,100}){100}").unwrap_err().contains("size limit"));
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
