//! What `--shared` names.

use std::{fmt, path::PathBuf, str::FromStr};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Location {
    Folder(PathBuf),
    /// The prefix is empty, or ends with a slash.
    Bucket {
        name: String,
        prefix: String,
    },
}

impl FromStr for Location {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let Some(path) = text.strip_prefix("s3://") else {
            return match text.is_empty() || text.starts_with("s3:") || text.contains("://") {
                true => Err("it must be a folder, or s3://BUCKET/PREFIX"),
                false => Ok(Self::Folder(text.into())),
            };
        };
        let mut parts = path.split_terminator('/');
        let name = parts.next().unwrap_or_default();
        if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || ".-_".contains(c)) {
            return Err("a bucket's name has only letters, digits, `.`, `-` and `_`\n\
                        hint: a store other than Amazon's is named by AWS_ENDPOINT_URL");
        }
        // A URL would lose these.
        if path.split_terminator('/').any(|part| matches!(part, "" | "." | "..")) {
            return Err("no part of it may be empty, `.` or `..`");
        }
        Ok(Self::Bucket { name: name.to_owned(), prefix: parts.map(|part| format!("{part}/")).collect() })
    }
}

impl fmt::Display for Location {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Folder(path) => path.display().fmt(formatter),
            Self::Bucket { name, prefix } => {
                formatter.write_str(format!("s3://{name}/{prefix}").trim_end_matches('/'))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slip_in_a_url_is_not_taken_for_a_folder() {
        let bucket = |prefix: &str| Ok(Location::Bucket { name: "b".into(), prefix: prefix.into() });
        assert_eq!("s3://b".parse(), bucket(""));
        assert_eq!("s3://b/".parse(), bucket(""));
        assert_eq!("s3://b/x/y/".parse(), bucket("x/y/"));
        assert_eq!("/mnt/s3:x".parse(), Ok(Location::Folder("/mnt/s3:x".into())));
        for bad in ["", "s3:/b", "s3://", "s3:///x", "gs://b", "s3://host:9000/b", "s3://b//x", "s3://b/../c"]
        {
            assert!(bad.parse::<Location>().is_err(), "{bad}");
        }
    }
}
