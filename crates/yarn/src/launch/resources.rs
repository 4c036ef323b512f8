//! Hadoop's local resources, as native ones.

use heddle_protocol::{
    contract::SCRIPT,
    wire::{self, Resource, ResourceForm, Visibility},
};
use url::Url;

use super::{LOG_FOLDER, TOKENS_FILE};
use crate::hadoop::{
    self, LocalResource, LocalResourceType, LocalResourceVisibility, StringLocalResourceMap,
};

/// Any other source is left as it is, even if it is said to be an archive.
const ARCHIVE_ENDINGS: [&str; 5] = [".jar", ".zip", ".tar", ".tar.gz", ".tgz"];

pub fn translate(resources: &[StringLocalResourceMap]) -> Result<Vec<Resource>, String> {
    let translate = |entry: &StringLocalResourceMap| {
        resource(entry.key(), &entry.value.clone().unwrap_or_default()).map_err(|problem| {
            format!("the local resource `{:.200}` {problem}", entry.key().escape_debug().to_string())
        })
    };
    resources.iter().map(translate).collect()
}

fn resource(key: &str, given: &LocalResource) -> Result<Resource, String> {
    let steps = Vec::from_iter(key.split('/').filter(|step| !matches!(*step, "" | ".")));
    if key.starts_with('/') {
        return Err("must have a relative name".into());
    } else if steps.first().is_some_and(|first| [SCRIPT, TOKENS_FILE, LOG_FOLDER].contains(first)) {
        return Err("has a name that the node uses\nhint: give it another".into());
    }
    let source = given.resource.clone().unwrap_or_default();
    let (url, file) = (url(&source)?, source.file().to_lowercase());
    // Unlike its getter, which would take a missing type for an archive.
    let kind = given.r#type.map_or(LocalResourceType::File, |_| given.r#type());
    let is_archive = kind != LocalResourceType::File && ARCHIVE_ENDINGS.iter().any(|it| file.ends_with(it));
    let has_pattern = kind == LocalResourceType::Pattern && file.ends_with(".jar");
    let pattern = has_pattern.then(|| given.pattern.clone().unwrap_or_else(|| ".*".into()));
    // A file's time is checked. A server's is not, so only a time that the user vouches for keeps a download fresh.
    let stays_fresh = url.scheme() == "file" || given.timestamp() > 0;
    // Containers can change the files that they share, so an application's own are kept from the user's others.
    let is_shared = stays_fresh && given.visibility() != LocalResourceVisibility::Application;
    Ok(Resource {
        name: steps.join("/").into(),
        form: if is_archive { ResourceForm::Archive } else { ResourceForm::Executable }.into(),
        visibility: if is_shared { Visibility::User } else { Visibility::Job }.into(),
        local: Some(wire::LocalResource { modified_ms: given.timestamp(), pattern }),
        url: url.into(),
        digest: String::new(),
    })
}

/// The error never repeats it, since it may hold a password.
fn url(source: &hadoop::Url) -> Result<Url, String> {
    match &*source.scheme().to_lowercase() {
        "" | "file" if matches!(source.host(), "" | "localhost") => {
            Url::from_file_path(source.file()).map_err(|()| "must have an absolute path".into())
        }
        "" | "file" => Err("has a `file:` URL with a host\nhint: write file:///PATH".into()),
        scheme @ ("http" | "https") if !source.host().is_empty() => {
            let user = source.user_info.as_ref().map(|user| format!("{user}@")).unwrap_or_default();
            let port =
                source.port.filter(|&port| port > 0).map(|port| format!(":{port}")).unwrap_or_default();
            let mut url = Url::parse(&format!("{scheme}://{user}{}{port}", source.host()))
                .map_err(|error| format!("has a URL that cannot be read: {error}"))?;
            // Hadoop's path is not escaped.
            url.set_path(&source.file().replace('%', "%25"));
            Ok(url)
        }
        "http" | "https" => Err("has a URL with no host".into()),
        other => Err(format!(
            "has a URL with the scheme `{:.40}`, which Heddle does not support\n\
             hint: use file:// on a folder that every node mounts, or http:// or https://",
            other.escape_debug().to_string()
        )),
    }
}

#[cfg(test)]
mod tests {
    use LocalResourceType::{Archive, File, Pattern};

    use super::*;

    fn given(scheme: &str, host: &str, file: &str, kind: LocalResourceType) -> LocalResource {
        let [scheme, host, file] = [scheme, host, file].map(|text| Some(text.into()));
        let resource = Some(hadoop::Url { scheme, host, port: Some(-1), file, user_info: None });
        LocalResource { resource, r#type: Some(kind.into()), ..LocalResource::default() }
    }

    #[test]
    fn the_sources_ending_decides_what_is_unpacked() {
        for (file, kind, form, pattern) in [
            ("/a.ZIP", Archive, ResourceForm::Archive, None),
            ("/a.tar.gz", Archive, ResourceForm::Archive, None),
            ("/a.gz", Archive, ResourceForm::Executable, None),
            ("/a.jar", File, ResourceForm::Executable, None),
            ("/a.jar", Pattern, ResourceForm::Archive, Some(".*")),
            ("/a.tgz", Pattern, ResourceForm::Archive, None),
        ] {
            let found = resource("key.zip", &given("file", "", file, kind)).unwrap();
            assert_eq!(
                (found.form(), found.local.unwrap().pattern.as_deref()),
                (form, pattern),
                "{file} {kind:?}"
            );
        }
    }

    #[test]
    fn keys_and_urls_are_made_plain_or_refused() {
        for (key, [scheme, host, file], expected) in [
            ("./lib//a.jar", ["file", "", "/x y/a#b"], "lib/a.jar file:///x%20y/a%23b User"),
            ("a", ["", "", "/a"], "a file:///a User"),
            ("a", ["HTTP", "h", "/50%"], "a http://h/50%25 Job"),
            ("a", ["hdfs", "h", "/a"], "the scheme `hdfs`"),
            ("a", ["s3", "h", "/a"], "the scheme `s3`"),
            ("a", ["file", "h", "/a"], "with a host"),
            ("a", ["file", "", "a"], "absolute path"),
            ("/a", ["file", "", "/a"], "relative name"),
            ("./container_tokens", ["file", "", "/a"], "that the node uses"),
        ] {
            let shown = |it: Resource| format!("{} {} {:?}", it.name.escape_ascii(), it.url, it.visibility());
            let found = resource(key, &given(scheme, host, file, File)).map_or_else(|problem| problem, shown);
            assert!(found.contains(expected), "{key}: {found}");
        }
    }
}
