//! The document around a page, and the two that need no credentials.

use axum::response::{IntoResponse, Response};
use heddle_client::{Identity, UserRole};
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::{assets, confirm, page::Page, visit::Address};

/// Each with the key that follows `g` to go there.
const SECTIONS: [(&str, &str, char); 5] = [
    ("/", "Cluster", 'c'),
    ("/jobs", "Jobs", 'j'),
    ("/nodes", "Nodes", 'n'),
    ("/queues", "Queues", 'q'),
    ("/events", "Events", 'e'),
];
const FOR_ADMINS: [(&str, &str, char); 2] = [("/tokens", "Tokens", 't'), ("/audit", "Audit", 'a')];

/// There is no `who` if the cluster could not be asked.
pub fn around(page: Page, address: &Address, who: Option<&Identity>) -> Response {
    let is_admin = who.is_some_and(|who| who.role == UserRole::Admin);
    let sections = || SECTIONS.into_iter().chain(FOR_ADMINS.into_iter().filter(|_| is_admin));
    let is_current = |path: &str| address.path.split('/').nth(1) == path.strip_prefix('/');
    let body = html! {
        a.skip.button href="#main" { "Skip to the content" }
        header.top { div {
            a.brand href="/" { (brand()) }
            nav.tabs aria-label="Sections" {
                @for (path, name, key) in sections() {
                    a href=(path) data-key=(key) aria-current=[is_current(path).then_some("page")] { (name) }
                }
            }
            form role="search" action="/jobs" {
                input #find type="search" name="q" placeholder="Find a job  ( / )" aria-label="Find a job" autocomplete="off";
            }
            @if let Some(who) = who {
                span.minor { (who.user) @if who.user != who.role.to_string() { span.soft { " · " (who.role) } } }
            }
            button #show-keys.minor type="button" { "Keys" }
            button #sign-out type="button" { "Sign out" }
        } }
        div #cut-off role="alert" {}
        main #main tabindex="-1" data-status=(page.status.as_u16()) { (PreEscaped(page.main)) }
        div #toast role="status" {}
        div #reading aria-hidden="true" {}
        (confirm::dialog())
        dialog #keys aria-labelledby="keys-title" { form method="dialog" {
            h2 #keys-title { "Keys" }
            dl.keys {
                dt { kbd { "/" } } dd { "Search" }
                dt { kbd { "j" } " " kbd { "k" } } dd { "Next and previous row" }
                @for (_, name, key) in sections() { dt { kbd { "g" } " " kbd { (key) } } dd { (name) } }
                dt { kbd { "?" } } dd { "This list" }
                dt { kbd { "Esc" } } dd { "Close a dialog, or leave a field" }
            }
            div.row { button.end { "Close" } }
        } }
    };
    (page.status, document(&page.title, "/assets/controls.js", body)).into_response()
}

pub async fn sign_in() -> Markup {
    let body = html! {
        main { section.card.alone {
            div.brand { (brand()) }
            h1 { "Sign in" }
            p { "Run " code { "heddle ui" } " to open these pages signed in, or give a token here." }
            form #sign-in method="post" {
                label.field {
                    "Token"
                    input name="token" type="password" required autofocus autocomplete="current-password";
                    small { "The " code { "token" } " of a credentials file, such as " code { "admin.toml" } "." }
                }
                p #sign-in-problem.error.prose role="alert" hidden {}
                button.primary { "Sign in" }
            }
        } }
    };
    document("Sign in", "/assets/session.js", body)
}

/// A browser that follows a link sends only the cookie. This asks for the page again, with the proof.
pub fn loader() -> Markup {
    let body = html! {
        @for script in assets::scripts() { link rel="modulepreload" href={ "/assets/" (script) }; }
        noscript { "These pages need JavaScript." }
    };
    document("Loading", "/assets/load.js", body)
}

fn brand() -> Markup {
    html! { img src="/assets/icon.svg" alt="" width="22" height="22"; "Heddle" }
}

fn document(title: &str, script: &str, body: Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · Heddle" }
                link rel="icon" href="/assets/icon.svg";
                link rel="stylesheet" href="/assets/heddle.css";
                script type="module" src=(script) {}
            }
            body { (body) }
        }
    }
}
