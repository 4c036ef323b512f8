//! Jobs that come from another machine. Nothing in one is ever looked for on this machine's disk.

use std::path::Path;

use heddle_protocol::settings::{self, FileError};
use serde_json::{Map, Value};

use crate::{Error, PreparedJob, description, job_file::JobFile, resources::Files, samza};

/// What errors call it.
const NAME: &str = "job";

/// How a job file is written.
#[derive(Clone, Copy, Debug)]
pub enum Notation {
    /// Heddle's own.
    Toml,
    /// Samza's `.properties`.
    Samza,
}

/// A job that has been read and checked. It names its files by URL, or by the digests of uploads.
pub struct PostedJob {
    file: JobFile,
    prepared: PreparedJob,
}

impl PostedJob {
    /// From the text of a job file.
    pub fn from_text(notation: Notation, text: &[u8]) -> Result<Self, Error> {
        let path = Path::new(NAME);
        Self::new(match notation {
            Notation::Samza => samza::parse(path, text, Files::Uploaded),
            Notation::Toml => settings::decode(path, text)
                .and_then(|text| settings::parse(path, &text))
                .and_then(|entries| JobFile::from_entries(path, entries, Files::Uploaded)),
        })
    }

    /// From the keys of one. A key that is null is left out.
    pub fn from_json(keys: &Map<String, Value>) -> Result<Self, Error> {
        let (path, mut entries) = (Path::new(NAME), Vec::new());
        flatten("", keys, &mut entries).map_err(Error::InvalidJob)?;
        Self::new(JobFile::from_entries(path, entries, Files::Uploaded))
    }

    /// Fails if the job is sound, and yet cannot be submitted.
    pub fn runnable(&self) -> Result<&PreparedJob, Error> {
        self.file.obstacle.map_or(Ok(&self.prepared), |obstacle| Err(Error::InvalidJob(obstacle.into())))
    }

    /// As `heddle check --json` prints it.
    pub fn resolved(&self) -> Value {
        description::resolved(&self.prepared.spec)
    }

    /// What it asks for and will not get.
    pub fn warnings(&self) -> impl Iterator<Item = &str> {
        self.file.warnings.iter().map(String::as_str).chain(self.file.obstacle)
    }

    fn new(file: Result<JobFile, FileError>) -> Result<Self, Error> {
        let file = file.map_err(Error::bad_job_file)?;
        Ok(Self { prepared: file.prepare()?, file })
    }
}

fn flatten(
    prefix: &str,
    keys: &Map<String, Value>,
    entries: &mut Vec<settings::Entry>,
) -> Result<(), String> {
    let text = |value: &Value| match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        Value::Null | Value::Array(_) | Value::Object(_) => None,
    };
    for (name, value) in keys.iter().filter(|(_, value)| !value.is_null()) {
        let key = format!("{prefix}{name}");
        let plain = match value {
            Value::Object(_) => Some(settings::Value::Table),
            Value::Array(items) => items.iter().map(text).collect::<Option<_>>().map(settings::Value::List),
            single => text(single).map(settings::Value::Text),
        };
        let plain =
            plain.ok_or_else(|| format!("`{}` may list only text and numbers", key.escape_debug()))?;
        entries.push(settings::Entry { key: key.clone(), value: plain, line: 0 });
        if let Value::Object(nested) = value {
            flatten(&settings::prefix_of(&key)?, nested, entries)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use heddle_protocol::wire::ResourceForm;
    use serde_json::json;

    use super::*;

    fn post(mut keys: Value) -> Result<PreparedJob, String> {
        (keys["name"], keys["command"]) = ("a".into(), "true".into());
        let posted = PostedJob::from_json(keys.as_object().unwrap());
        posted.map(|job| job.prepared).map_err(|error| error.to_string())
    }

    #[test]
    fn uploads_are_named_by_digest() {
        let upload = format!("sha256:{}", "a".repeat(64));
        let files = [format!("{upload}/tool"), format!("{upload}/conf/")];
        let job = post(
            json!({ "package": upload, "files": files, "each_line": format!("{upload}/3"), "gpus": null }),
        );
        let PreparedJob { spec, packages } = job.unwrap();
        let resources = &spec.roles[0].launch.as_ref().unwrap().resources;
        assert_eq!(
            Vec::from_iter(resources.iter().map(|it| (&*it.name, it.form()))),
            [
                (&b""[..], ResourceForm::Archive),
                (b"tool", ResourceForm::Executable),
                (b"conf", ResourceForm::Archive)
            ]
        );
        assert_eq!((spec.roles[0].tasks, packages.len()), (3, 0));
    }

    #[test]
    fn a_path_is_refused_even_if_it_is_there() {
        let here = env!("CARGO_MANIFEST_DIR").to_owned() + "/Cargo.toml";
        for (keys, expected) in [
            (json!({ "package": "src" }), "job: `package` names src, which is not an upload"),
            (json!({ "files": [here] }), "which is not an upload"),
            (json!({ "each_line": here }), "which is not an upload"),
            (json!({ "role": { "w": { "files": "Cargo.toml" } } }), "which is not an upload"),
            (json!({ "workdir": "src" }), "`workdir` must start with `/`"),
            (json!({ "files": [["a"]] }), "`files` may list only text and numbers"),
            (json!({ "a".repeat(600): { "b": 1 } }), "longer than the limit"),
        ] {
            let error = post(keys).unwrap_err();
            assert!(error.contains(expected), "{error}");
        }
        let samza = format!("job.name=a\ntask.execute=b\nyarn.package.path=file://{here}");
        let error = PostedJob::from_text(Notation::Samza, samza.as_bytes()).err().unwrap().to_string();
        assert!(error.contains("which is not an upload"), "{error}");
    }
}
