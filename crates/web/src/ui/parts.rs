//! What pages are made of.

use std::fmt::Display;

use heddle_client::JobId;
use jiff::Timestamp;
use maud::{Markup, Render, html};
use url::form_urlencoded::byte_serialize;

use super::visit::{Address, Choice, START};

/// How many rows a list has on one page.
pub const ROWS: u32 = 50;

/// How a state looks: a colour and a shape.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tone {
    Good,
    Done,
    Wait,
    Warn,
    Bad,
    Off,
}

impl Tone {
    /// The tone of the word for any state: a job's, a task's, a node's, a container's or an action's.
    pub fn of(state: &str) -> Self {
        match state {
            "running" => Self::Good,
            "succeeded" | "done" => Self::Done,
            "failed" | "lost" | "refused" | "unhealthy" => Self::Bad,
            "unready" | "draining" | "away" => Self::Warn,
            "killed" | "stopped" | "decommissioned" | "expired" => Self::Off,
            _ => Self::Wait,
        }
    }
}

/// As a class.
impl Render for Tone {
    fn render_to(&self, buffer: &mut String) {
        buffer.push_str(match self {
            Self::Good => "good",
            Self::Done => "done",
            Self::Wait => "wait",
            Self::Warn => "warn",
            Self::Bad => "bad",
            Self::Off => "off",
        });
    }
}

pub fn state(word: impl Display) -> Markup {
    let word = word.to_string();
    toned(Tone::of(&word), word.replace('_', " "))
}

pub fn toned(tone: Tone, words: impl Render) -> Markup {
    html! { span.state.(tone) { (words) } }
}

pub fn job_path(job: JobId) -> String {
    format!("/jobs/{job}")
}

pub fn node_path(node: &str) -> String {
    format!("/nodes/{}", String::from_iter(byte_serialize(node.as_bytes())).replace('+', "%20"))
}

pub fn node_link(node: &str) -> Markup {
    html! { a href=(node_path(node)) { (node) } }
}

/// "5m ago". The browser writes times, so that they are in its zone, and so that a page does not change as it ages.
pub fn ago(at: Timestamp) -> Markup {
    time(at, "ago")
}

/// The time of day, and the date if that is not today.
pub fn moment(at: Timestamp) -> Markup {
    time(at, "moment")
}

fn time(at: Timestamp, style: &str) -> Markup {
    html! { time datetime=(format_args!("{at:.3}")) data-style=(style) { (at.strftime("%F %T UTC")) } }
}

/// A message of the cluster's: its `hint:` lines are set apart, and what it has in backticks is code.
pub fn prose(message: &str) -> Markup {
    html! {
        @for (place, part) in message.split("\nhint: ").enumerate() {
            p.prose.soft[place > 0] { @if place > 0 { "Hint: " } (with_code(part)) }
        }
    }
}

pub fn with_code(text: &str) -> Markup {
    if text.matches('`').count() % 2 == 1 {
        return text.render();
    }
    html! { @for (place, part) in text.split('`').enumerate() { @if place % 2 == 1 { code { (part) } } @else { (part) } } }
}

pub fn heading(title: &str, about: impl Render) -> Markup {
    html! { header.heading { h1 { (title) } span.soft { (about) } } }
}

/// What stands in for a list that has nothing in it.
pub fn empty(what: &str, next_step: &str) -> Markup {
    html! { div.empty { strong { (what) } span { (with_code(next_step)) } } }
}

/// A name and its value, in a `dl.facts`.
pub fn fact(name: &str, value: impl Render) -> Markup {
    html! { div { dt { (name) } dd { (value) } } }
}

/// A column's title may end with its classes, each after a dot.
pub fn table(columns: &[&str], rows: Markup) -> Markup {
    html! {
        div.scroll { table {
            thead { tr {
                @for (title, classes) in columns.iter().map(|column| column.split_once('.').unwrap_or((column, ""))) {
                    th scope="col" class=(classes.replace('.', " ")) { (title) }
                }
            } }
            tbody { (rows) }
        } }
    }
}

/// Links that set one parameter.
pub fn choices<T>(address: &Address, name: &str, table: &[Choice<T>]) -> Markup {
    html! {
        nav.choices aria-label=(name) {
            @for (value, label, _) in table {
                a href=(address.with(name, value)) aria-current=[(address.text(name) == *value).then_some("true")] { (label) }
            }
        }
    }
}

/// Fields that filter a list as one types: each a parameter and its label.
pub fn filters(address: &Address, fields: &[(&str, &str)]) -> Markup {
    let is_kept = |name: &String| name != START && fields.iter().all(|(field, _)| field != name);
    html! {
        form data-filter action=(address.path) {
            @for (name, label) in fields {
                input type="search" name=(name) value=(address.text(name)) placeholder=(label) aria-label=(label) autocomplete="off";
            }
            @for (name, value) in address.parameters.iter().filter(|(name, _)| is_kept(name)) {
                input type="hidden" name=(name) value=(value);
            }
            button hidden { "Filter" }
        }
    }
}

/// Nothing, for a list that fits on one page.
pub fn pager(address: &Address, next: Option<impl Display>) -> Markup {
    let is_first = address.text(START).is_empty();
    html! {
        @if !is_first || next.is_some() {
            footer {
                @if !is_first { a.button href=(address.with(START, "")) { "First page" } }
                @if let Some(next) = next { a.button.end rel="next" href=(address.with(START, next)) { "Next page" } }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_keeps_its_hint_apart_and_stays_text() {
        for (message, expected) in [
            (
                "<b>\nhint: `<i>`",
                r#"<p class="prose">&lt;b&gt;</p><p class="prose soft">Hint: <code>&lt;i&gt;</code></p>"#,
            ),
            ("a`b", r#"<p class="prose">a`b</p>"#),
        ] {
            assert_eq!(prose(message).into_string(), expected);
        }
    }
}
