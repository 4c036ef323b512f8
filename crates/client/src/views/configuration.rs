//! What a job on the cluster has been asked to be.

use std::fmt;

use heddle_protocol::{JobId, wire};
use serde::Serialize;
use serde_json::Value;

use crate::{Client, Error, description::describe};

/// A job under the keys of a job file, with every default filled in. It serialises as `heddle check --json` prints.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(transparent)]
pub struct Configuration(Value);

impl Client {
    /// A job's present version. Only for whoever may see inside it.
    pub async fn configuration(&self, job: JobId) -> Result<Configuration, Error> {
        let request = wire::JobRequest { job: job.0 };
        let spec = self.view(request, async |mut views, request| views.get_spec(request).await).await?;
        Ok(Configuration(describe(&spec)))
    }
}

impl Configuration {
    /// The keys that have a value, such as `retry.count`, each with that value as JSON.
    pub fn entries(&self) -> Vec<(String, String)> {
        let mut entries = Vec::new();
        flatten(String::new(), &self.0, &mut entries);
        entries
    }
}

/// A line for each of the [entries](Configuration::entries).
impl fmt::Display for Configuration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.entries().iter().try_for_each(|(key, value)| writeln!(f, "{key} = {value}"))
    }
}

fn flatten(key: String, value: &Value, entries: &mut Vec<(String, String)>) {
    let beneath = |name: &str| {
        let is_bare = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
        let name = if is_bare { name.to_owned() } else { Value::from(name).to_string() };
        if key.is_empty() { name } else { format!("{key}.{name}") }
    };
    match value {
        Value::Null => {}
        Value::Object(table) => table.iter().for_each(|(name, value)| flatten(beneath(name), value, entries)),
        Value::Array(items) if items.iter().all(Value::is_object) => {
            items.iter().enumerate().for_each(|(at, item)| flatten(beneath(&at.to_string()), item, entries));
        }
        value => entries.push((key, value.to_string())),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn tables_become_dotted_keys_and_what_is_unset_is_left_out() {
        let configuration = Configuration(json!({
            "command": ["a", "b"],
            "after": [],
            "schedule": null,
            "env": {"A.B": "x\ny"},
            "files": [{"name": "f", "url": null}],
        }));
        let expected = "command = [\"a\",\"b\"]\nenv.\"A.B\" = \"x\\ny\"\nfiles.0.name = \"f\"\n";
        assert_eq!(configuration.to_string(), expected);
    }
}
