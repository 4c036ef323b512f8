//! What a request has in its path, its query and its body.

use std::{collections::BTreeMap, convert::Infallible};

use axum::{
    extract::{FromRequestParts, Path},
    http::request::Parts,
};
use heddle_protocol::wire::ApplicationId;
use serde::de::DeserializeOwned;
use url::form_urlencoded;

use super::words::Word;
use crate::refusal::Refusal;

/// The application that the path names.
pub struct Named(pub ApplicationId);

/// As in Hadoop, one that is empty or unknown is ignored. So is `user.name`.
pub struct Parameters(Vec<(String, String)>);

impl<S: Send + Sync> FromRequestParts<S> for Named {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Refusal> {
        let path = Path::<BTreeMap<String, String>>::from_request_parts(parts, state).await;
        let Path(names) = path.map_err(|rejection| Refusal::bad_request(rejection.body_text()))?;
        application_id(names.get("application").map_or("", String::as_str)).map(Self)
    }
}

impl<S: Sync> FromRequestParts<S> for Parameters {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        Ok(Self(
            form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes()).into_owned().collect(),
        ))
    }
}

impl Parameters {
    pub fn text(&self, name: &str) -> Option<String> {
        self.values(name).next().map(str::to_owned)
    }

    /// It may be repeated, and each may have commas.
    pub fn list(&self, name: &str) -> Vec<String> {
        let items = self.values(name).flat_map(|list| list.split(',')).map(str::trim);
        items.filter(|item| !item.is_empty()).map(str::to_owned).collect()
    }

    pub fn words<T: Word>(&self, name: &str) -> Result<Vec<T>, Refusal> {
        self.list(name).iter().map(|text| T::read(name, text)).collect()
    }

    pub fn number(&self, name: &str, least: i64) -> Result<Option<i64>, Refusal> {
        let read = |text: String| {
            let wrong =
                || Refusal::bad_request(format!("`{name}` must be a whole number, and at least {least}"));
            text.parse().ok().filter(|&number| number >= least).ok_or_else(wrong)
        };
        self.text(name).map(read).transpose()
    }

    fn values(&self, name: &str) -> impl Iterator<Item = &str> {
        self.0
            .iter()
            .filter(move |(other, value)| other == name && !value.is_empty())
            .map(|(_, value)| &**value)
    }
}

pub fn application_id(text: &str) -> Result<ApplicationId, Refusal> {
    text.parse()
        .map_err(|expected| Refusal::bad_request(format!("`{text:.100}` is no application's id: {expected}")))
}

pub fn json_body<T: DeserializeOwned>(body: &[u8]) -> Result<T, Refusal> {
    serde_json::from_slice(body).map_err(|error| {
        Refusal::bad_request(format!(
            "the body cannot be read: {error}\nhint: send JSON, as YARN's REST API has it"
        ))
    })
}
