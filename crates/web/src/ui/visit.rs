//! Who is looking, and at what address.

use std::{fmt::Display, str::FromStr};

use axum::{
    extract::{FromRequestParts, Query},
    http::{StatusCode, Uri, request::Parts},
};
use heddle_client::{Client, Identity, UserRole};
use url::form_urlencoded::Serializer;

use crate::{Problem, gate};

/// The parameter that says where in a list a page starts.
pub const START: &str = "start";

#[derive(Clone)]
pub struct Visit {
    pub client: Client,
    pub who: Identity,
    pub address: Address,
}

/// A path and its parameters. One that is empty counts as absent.
#[derive(Clone)]
pub struct Address {
    pub path: String,
    pub parameters: Vec<(String, String)>,
}

impl Visit {
    pub fn is_admin(&self) -> bool {
        self.who.role == UserRole::Admin
    }
}

impl<S: Sync> FromRequestParts<S> for Visit {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        parts.extensions.remove().ok_or_else(gate::no_credentials)
    }
}

impl Address {
    pub fn new(path: impl Into<String>) -> Self {
        Self { path: path.into(), parameters: Vec::new() }
    }

    pub fn of(uri: &Uri) -> Self {
        let Query(mut parameters): Query<Vec<(String, String)>> =
            Query::try_from_uri(uri).unwrap_or_default();
        parameters.retain(|(_, value)| !value.is_empty());
        Self { parameters, ..Self::new(uri.path()) }
    }

    /// Empty if it is absent.
    pub fn text(&self, name: &str) -> &str {
        self.parameters.iter().find(|(other, _)| other == name).map_or("", |(_, value)| value)
    }

    pub fn parsed<T: FromStr>(&self, name: &str) -> Result<Option<T>, Problem> {
        let text = Some(self.text(name)).filter(|text| !text.is_empty());
        text.map(|text| text.parse().map_err(|_| self.unreadable(name))).transpose()
    }

    /// What the parameter's value stands for in `table`.
    pub fn chosen<T: Copy>(&self, name: &str, table: &[Choice<T>]) -> Result<T, Problem> {
        let found = table.iter().find(|(value, ..)| *value == self.text(name));
        found.map(|&(.., meaning)| meaning).ok_or_else(|| self.unreadable(name))
    }

    /// A link to the start of the same list, with one parameter changed.
    pub fn with(&self, name: &str, value: impl Display) -> String {
        let value = value.to_string();
        let others = self.parameters.iter().filter(|(other, _)| other != name && other != START);
        let changed = (!value.is_empty()).then_some((name, value));
        let query = Serializer::new(String::new()).extend_pairs(others).extend_pairs(changed).finish();
        if query.is_empty() { self.path.clone() } else { format!("{}?{query}", self.path) }
    }

    pub fn unreadable(&self, name: &str) -> Problem {
        let message = format!("the address has `{name}={:.100}`, which means nothing here", self.text(name));
        Problem::new(StatusCode::BAD_REQUEST, format!("{message}\nhint: leave it out"))
    }
}

/// A parameter's value, its label, and what it stands for. The default's value is empty.
pub type Choice<T> = (&'static str, &'static str, T);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_keeps_the_other_filters_and_leaves_the_page() {
        let address = Address::of(&Uri::from_static("/jobs?q=a%26b&state=failed&user=&start=j9"));
        for (name, value, expected) in [
            ("state", "", "/jobs?q=a%26b"),
            ("user", "\"x y", "/jobs?q=a%26b&state=failed&user=%22x+y"),
            ("start", "j3", "/jobs?q=a%26b&state=failed&start=j3"),
        ] {
            assert_eq!(address.with(name, value), expected);
        }
    }
}
