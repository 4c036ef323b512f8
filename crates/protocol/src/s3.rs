//! Where a bucket is, by the variables that Amazon's own tools read.

const DEFAULT_REGION: &str = "us-east-1";

/// What to say when [`Site::endpoint`] is of no use.
pub const ADDRESS_HINT: &str =
    "hint: check AWS_REGION, and that AWS_ENDPOINT_URL starts with http:// or https://";

/// How to reach one bucket.
pub struct Site {
    /// A URL, unless a variable is wrong.
    pub endpoint: String,
    /// It is part of each signature.
    pub region: String,
    /// The bucket's name goes in the path, and not in the host.
    pub is_path_style: bool,
}

impl Site {
    /// `variable` gives none for one that is empty.
    pub fn of(bucket: &str, variable: impl Fn(&str) -> Option<String>) -> Self {
        let region =
            variable("AWS_REGION").or(variable("AWS_DEFAULT_REGION")).unwrap_or(DEFAULT_REGION.into());
        let endpoint = variable("AWS_ENDPOINT_URL_S3").or(variable("AWS_ENDPOINT_URL"));
        // Amazon's certificates do not cover a bucket with a dot in its name.
        let is_path_style = endpoint.is_some() || bucket.contains('.');
        Self {
            endpoint: endpoint.unwrap_or(format!("https://s3.{region}.amazonaws.com")),
            region,
            is_path_style,
        }
    }
}
