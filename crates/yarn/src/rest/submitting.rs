//! Submitting: from the JSON to the message that Hadoop's other clients send.

use axum::{
    Json,
    body::Bytes,
    extract::OriginalUri,
    http::{StatusCode, header},
    response::IntoResponse,
};
use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD};
use heddle_protocol::wire::ApplicationId;
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

use super::{
    Answer,
    cluster::amounts,
    parameters::{application_id, json_body},
    words::Word,
};
use crate::{
    credentials::Credentials,
    hadoop::{self, ApplicationAccessType, LocalResourceType, LocalResourceVisibility},
    ids,
    manager::Caller,
    refusal::Refusal,
};

/// As in Hadoop, a key that is not known is ignored.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Submission {
    application_id: String,
    application_name: Option<String>,
    application_type: Option<String>,
    application_tags: Option<Tags>,
    queue: Option<String>,
    priority: Option<Number>,
    am_container_spec: Option<Launch>,
    #[serde(rename = "unmanaged-AM")]
    unmanaged: Option<Flag>,
    max_app_attempts: Option<Number>,
    attempt_failures_validity_interval: Option<Number>,
    keep_containers_across_application_attempts: Option<Flag>,
    resource: Option<Size>,
    app_node_label_expression: Option<String>,
    am_container_node_label_expression: Option<String>,
    reservation_id: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Launch {
    local_resources: Option<Map<LocalResource>>,
    environment: Option<Map<String>>,
    commands: Option<Commands>,
    service_data: Option<Map<String>>,
    credentials: Option<Secrets>,
    application_acls: Option<Map<String>>,
}

#[derive(Deserialize)]
struct LocalResource {
    resource: String,
    r#type: String,
    visibility: String,
    size: Option<Number>,
    timestamp: Option<Number>,
    pattern: Option<String>,
}

#[derive(Deserialize)]
struct Secrets {
    tokens: Option<Map<String>>,
    secrets: Option<Map<String>>,
}

#[derive(Deserialize)]
struct Size {
    memory: Number,
    #[serde(rename = "vCores")]
    cores: Number,
}

#[derive(Deserialize)]
struct Commands {
    command: Option<List<String>>,
}

#[derive(Deserialize)]
struct Tags {
    tag: Option<List<String>>,
}

#[derive(Deserialize)]
struct Map<T> {
    entry: Option<List<Entry<T>>>,
}

#[derive(Deserialize)]
struct Entry<T> {
    key: String,
    value: T,
}

// Hadoop's JSON is XML underneath. So one item can stand for a list, and text for a number or a flag.

#[derive(Deserialize)]
#[serde(untagged, expecting = "a list has an item that lacks a key, or is of the wrong type")]
enum List<T> {
    Many(Vec<T>),
    One(T),
}

#[derive(Deserialize)]
#[serde(try_from = "Value")]
pub struct Number(pub i64);

#[derive(Deserialize)]
#[serde(try_from = "Value")]
struct Flag(bool);

pub async fn new_application(caller: Caller) -> Answer {
    let new = caller.new_application().await?;
    Ok(Json(json!({
        "application-id": ApplicationId::from(new.application_id.unwrap_or_default()).to_string(),
        "maximum-resource-capability": amounts(&new.maximum_capability.unwrap_or_default()),
    })))
}

pub async fn submit(
    caller: Caller,
    OriginalUri(uri): OriginalUri,
    body: Bytes,
) -> Result<impl IntoResponse, Refusal> {
    let submission: Submission = json_body(&body)?;
    let id = application_id(&submission.application_id)?;
    caller.submit(submission.translate(id)?).await?;
    Ok((StatusCode::ACCEPTED, [(header::LOCATION, format!("{}/{id}", uri.path()))]))
}

impl Submission {
    fn translate(self, id: ApplicationId) -> Result<hadoop::ApplicationSubmissionContext, Refusal> {
        let size = |Size { memory, cores }| hadoop::Resource {
            memory: Some(memory.0),
            virtual_cores: Some(cores.narrow()),
            resource_value_map: Vec::new(),
        };
        let master_request = |expression| hadoop::ResourceRequest {
            resource_name: Some("*".into()),
            node_label_expression: Some(expression),
            ..Default::default()
        };
        let master_labels = self.am_container_node_label_expression.filter(|it| !it.is_empty());
        Ok(hadoop::ApplicationSubmissionContext {
            application_id: Some(ids::application(id)),
            application_name: self.application_name,
            application_type: self.application_type,
            application_tags: items(self.application_tags.and_then(|tags| tags.tag)),
            queue: self.queue,
            priority: self.priority.map(|priority| hadoop::Priority { priority: Some(priority.narrow()) }),
            am_container_spec: self.am_container_spec.map(Launch::translate).transpose()?,
            unmanaged_am: self.unmanaged.map(|flag| flag.0),
            max_app_attempts: self.max_app_attempts.map(Number::narrow),
            attempt_failures_validity_interval: self
                .attempt_failures_validity_interval
                .map(|millis| millis.0),
            keep_containers_across_application_attempts: self
                .keep_containers_across_application_attempts
                .map(|it| it.0),
            resource: self.resource.map(size),
            node_label_expression: self.app_node_label_expression,
            am_container_resource_request: Vec::from_iter(master_labels.map(master_request)),
            reservation_id: self.reservation_id.filter(|it| !it.is_empty()).map(Into::into),
            ..Default::default()
        })
    }
}

impl Launch {
    fn translate(self) -> Result<hadoop::ContainerLaunchContext, Refusal> {
        Ok(hadoop::ContainerLaunchContext {
            local_resources: each(self.local_resources, |key, resource| {
                Ok(hadoop::StringLocalResourceMap { value: Some(resource.translate(&key)?), key: Some(key) })
            })?,
            environment: each(self.environment, |key, value| {
                Ok(hadoop::StringStringMap { key: Some(key), value: Some(value) })
            })?,
            command: items(self.commands.and_then(|commands| commands.command)),
            service_data: each(self.service_data, |key, value| {
                Ok(hadoop::StringBytesMap { value: Some(decode(&key, &value)?), key: Some(key) })
            })?,
            tokens: self.credentials.map(Secrets::translate).transpose()?,
            application_acls: each(self.application_acls, |key, users| {
                let access = ApplicationAccessType::read("application-acls", &key)?;
                Ok(hadoop::ApplicationAclMap { access_type: Some(access.into()), acl: Some(users) })
            })?,
            ..Default::default()
        })
    }
}

impl LocalResource {
    fn translate(self, key: &str) -> Result<hadoop::LocalResource, Refusal> {
        let url = Url::parse(&self.resource).map_err(|error| {
            Refusal::bad_request(format!(
                "the resource `{key:.100}` has no URL: {error}\nhint: write file:///PATH"
            ))
        })?;
        let path = percent_encoding::percent_decode_str(url.path()).decode_utf8_lossy();
        Ok(hadoop::LocalResource {
            resource: Some(hadoop::Url {
                scheme: Some(url.scheme().into()),
                host: url.host_str().map(Into::into),
                port: Some(url.port().map_or(-1, Into::into)),
                file: Some(path.into()),
                user_info: None,
            }),
            size: self.size.map(|bytes| bytes.0),
            timestamp: self.timestamp.map(|millis| millis.0),
            r#type: Some(LocalResourceType::read("type", &self.r#type)?.into()),
            visibility: Some(LocalResourceVisibility::read("visibility", &self.visibility)?.into()),
            pattern: self.pattern,
        })
    }
}

impl Secrets {
    fn translate(self) -> Result<Vec<u8>, Refusal> {
        let mut credentials = Credentials::default();
        each(self.tokens, |alias, token| Ok(credentials.add_written(&alias, &decode(&alias, &token)?)?))?;
        each(self.secrets, |alias, secret| {
            decode(&alias, &secret).map(|it| credentials.add_secret(&alias, it))
        })?;
        Ok(credentials.to_bytes())
    }
}

impl Number {
    fn narrow(self) -> i32 {
        self.0.clamp(i32::MIN.into(), i32::MAX.into()) as i32
    }
}

impl TryFrom<Value> for Number {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        value.as_i64().or_else(|| value.as_str()?.parse().ok()).map(Self).ok_or("expected a whole number")
    }
}

impl TryFrom<Value> for Flag {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        value.as_bool().or_else(|| value.as_str()?.parse().ok()).map(Self).ok_or("expected true or false")
    }
}

fn items<T>(list: Option<List<T>>) -> Vec<T> {
    match list {
        None => Vec::new(),
        Some(List::One(item)) => vec![item],
        Some(List::Many(items)) => items,
    }
}

fn each<T, U>(
    map: Option<Map<T>>,
    mut translate: impl FnMut(String, T) -> Result<U, Refusal>,
) -> Result<Vec<U>, Refusal> {
    items(map.and_then(|map| map.entry))
        .into_iter()
        .map(|Entry { key, value }| translate(key, value))
        .collect()
}

/// Hadoop takes either alphabet, padded or not.
fn decode(key: &str, text: &str) -> Result<Vec<u8>, Refusal> {
    let standard = text.trim().trim_end_matches('=').replace('-', "+").replace('_', "/");
    let wrong = |_| Refusal::bad_request(format!("the value of `{key:.100}` is not in base64"));
    BASE64_STANDARD_NO_PAD.decode(standard).map_err(wrong)
}
