//! `yarn.package.path` and `yarn.resources.*`.

use std::{collections::BTreeSet, ffi::OsStr, os::unix::ffi::OsStrExt, path::Path};

use heddle_protocol::settings::FileError;
use percent_encoding::percent_decode_str;

use super::{
    CONFIG_FILE, PACKAGE,
    config::{Config, Found},
    properties,
};
use crate::{
    Cache, Source,
    resources::{Attachment, Content, Files},
};

/// All that goes in a task's folder, the file of properties among them.
pub fn attachments(config: &mut Config<'_>) -> Result<Vec<Attachment>, FileError> {
    let (mut attachments, mut names) = (Vec::new(), BTreeSet::from([CONFIG_FILE.to_owned()]));
    for key in config.properties.keys() {
        let Some(id) = key.strip_prefix("yarn.resources.").and_then(|rest| rest.strip_suffix(".path")) else {
            continue;
        };
        let Some(path) = config.take(key, &[key]).or(config.find(key)) else { continue };
        let attachment = resource(config, id, path)?;
        if !names.insert(attachment.name.clone()) {
            let name = attachment.name.escape_debug();
            return Err(path.error(format!("has the local name `{name}`, which another resource has too")));
        }
        attachments.push(attachment);
    }
    if !names.contains(PACKAGE) {
        let key = "yarn.package.path";
        let path = config.take(key, &[key]).ok_or_else(|| config.missing(key, "dist/my-job.tar.gz"))?;
        let content = Content::Archive(source(config, path)?);
        attachments.push(Attachment { key: key.into(), name: PACKAGE.into(), content, cache: Cache::Job });
    }
    let content = Content::Text(properties::write(config.properties));
    attachments.push(Attachment { key: String::new(), name: CONFIG_FILE.into(), content, cache: Cache::Job });
    Ok(attachments)
}

fn resource(config: &Config<'_>, id: &str, path: Found<'_>) -> Result<Attachment, FileError> {
    let local = |what| config.text(&format!("yarn.resources.{id}.local.{what}"));
    let is = |found: Found<'_>, word| found.value.eq_ignore_ascii_case(word);
    let source = source(config, path)?;
    let content = match local("type") {
        Some(form) if is(form, "archive") => Content::Archive(source),
        Some(form) if !is(form, "file") => return Err(form.is_not("FILE or ARCHIVE")),
        _ => Content::File(source),
    };
    let cache = match local("visibility") {
        Some(shared) if is(shared, "public") => Cache::Public,
        Some(shared) if is(shared, "private") => Cache::User,
        Some(shared) if !is(shared, "application") => {
            return Err(shared.is_not("APPLICATION, PRIVATE or PUBLIC"));
        }
        _ => Cache::Job,
    };
    let name = local("name").map_or(id, |name| name.value);
    if matches!(name, "" | "." | "..") || name.contains(['/', '\0']) {
        let problem = format!("gives the local name `{}`, which cannot be a file's", name.escape_debug());
        return Err(local("name").unwrap_or(path).error(problem));
    }
    Ok(Attachment { key: path.key.into(), name: name.into(), content, cache })
}

fn source(config: &Config<'_>, found: Found<'_>) -> Result<Source, FileError> {
    let (text, folder) = (found.value, config.path.parent().unwrap_or(Path::new("")));
    if text.is_empty() {
        return Err(found.error("has an empty path"));
    } else if text.contains("${") {
        let problem =
            "has a `${…}` that its build has yet to fill in\nhint: use the file that the build writes";
        return Err(found.error(problem));
    }
    let url = text.split_once(':').filter(|(scheme, rest)| !scheme.contains('/') && rest.starts_with('/'));
    let Some((scheme, rest)) = url else { return Ok(Source::Path(folder.join(text))) };
    match &*scheme.to_ascii_lowercase() {
        "http" | "https" | "s3" => Ok(Source::Url(text.to_owned())),
        "file" => {
            let path = rest.strip_prefix("//").map_or(rest, |rest| rest.strip_prefix("localhost").unwrap_or(rest));
            if !path.starts_with('/') {
                return Err(found.error("names a file on another host\nhint: write file:///PATH, or a plain path"));
            }
            // Hadoop takes a `%` as it stands, and tools that write URLs mean an escape by it.
            let unescaped: Vec<_> = percent_decode_str(path).collect();
            let is_as_written = config.files == Files::Uploaded || Path::new(path).exists();
            let path = if is_as_written { OsStr::new(path) } else { OsStr::from_bytes(&unescaped) };
            Ok(Source::Path(path.into()))
        }
        other => Err(found.error(format!(
            "has a URL of the kind `{}`, which Heddle cannot fetch\nhint: use a path, or file, http, https or s3",
            other.escape_debug()
        ))),
    }
}
