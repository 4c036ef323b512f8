//! Turns `s3://BUCKET/KEY` into a URL that a plain GET can fetch.

use std::time::Duration;

use heddle_protocol::{
    s3::{ADDRESS_HINT, Site},
    shipping::unescaped_path,
    wire::Variable,
};
use rusty_s3::{Bucket, Credentials, S3Action, UrlStyle};
use url::Url;

use super::failure::Failure;

/// Only the start of a download must fall within it. It allows for a clock that is somewhat off.
const SIGNATURE_LIFE: Duration = Duration::from_secs(900);

/// The URL is signed if the job's variables hold a key.
pub fn locate(object: &Url, variables: &[Variable]) -> Result<Url, Failure> {
    let get = |name: &str| {
        let variable = variables.iter().rfind(|variable| variable.name == name.as_bytes())?;
        // A secret that was piped in ends with a newline.
        Some(String::from_utf8_lossy(&variable.value).trim().to_owned()).filter(|value| !value.is_empty())
    };
    let credentials = match (get("AWS_ACCESS_KEY_ID"), get("AWS_SECRET_ACCESS_KEY"), get("AWS_SESSION_TOKEN"))
    {
        (Some(id), Some(secret), Some(token)) => Some(Credentials::new_with_token(id, secret, token)),
        (Some(id), Some(secret), None) => Some(Credentials::new(id, secret)),
        (None, None, _) => None,
        _ => {
            return Err(Failure::Resource(
                "the job has half of a key\nhint: set both AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
                    .into(),
            ));
        }
    };
    let name = object.host_str().unwrap_or_default().to_owned();
    let Site { endpoint, region, is_path_style } = Site::of(&name, get);
    let style = if is_path_style { UrlStyle::Path } else { UrlStyle::VirtualHost };
    let bucket =
        Url::parse(&endpoint).ok().and_then(|endpoint| Bucket::new(endpoint, style, name, region).ok());
    let bucket = bucket
        .ok_or_else(|| Failure::Resource(format!("its bucket has no valid address\n{ADDRESS_HINT}")))?;
    let path = unescaped_path(object);
    let key = String::from_utf8_lossy(path.strip_prefix(b"/").unwrap_or(&path));
    Ok(bucket.get_object(credentials.as_ref(), &key).sign(SIGNATURE_LIFE))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn located(object: &str, variables: &[(&str, &str)]) -> Result<String, Failure> {
        let variables: Vec<_> = variables
            .iter()
            .map(|&(name, value)| Variable { name: name.into(), value: value.into() })
            .collect();
        locate(&object.parse().unwrap(), &variables).map(String::from)
    }

    #[test]
    fn an_object_is_at_amazon_unless_an_endpoint_is_named() {
        assert_eq!(located("s3://b/a b", &[]).unwrap(), "https://b.s3.us-east-1.amazonaws.com/a%20b");
        let regions = [("AWS_REGION", "overridden"), ("AWS_REGION", "eu-west-1\n")];
        assert_eq!(located("s3://b.c/k", &regions).unwrap(), "https://s3.eu-west-1.amazonaws.com/b.c/k");
        assert_eq!(located("s3://b/k", &[("AWS_ENDPOINT_URL", "http://h:9")]).unwrap(), "http://h:9/b/k");
        assert!(located("s3://b/k", &[("AWS_ENDPOINT_URL", "h:9")]).is_err());
        assert!(located("s3://b/k", &[("AWS_ACCESS_KEY_ID", "id")]).is_err());
    }
}
