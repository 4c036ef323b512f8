//! What a job's pages have if it is a YARN application, and the way to its own web UI.

use axum::{
    extract::{Path, State},
    http::StatusCode,
};
use heddle_client::{ApplicationStatus, JobStatus};
use maud::{Markup, html};

use super::job::OpenJob;
use crate::{
    Problem, Web,
    ui::{
        page::Shown,
        parts::{empty, fact, job_path},
        visit::Visit,
    },
    yarn,
};

/// Hands a browser over to the proxy. Any site can link here, and some UIs act on a mere GET. So only the first page
/// is opened unasked.
pub async fn web_ui(
    State(web): State<Web>,
    Visit { client, address, .. }: Visit,
    Path(job): Path<String>,
) -> Shown {
    let open = OpenJob::find(&client, &job).await?;
    let (job, page) = (&open.job, address.text("page"));
    let Some(application) = job.application.as_ref().and_then(|application| application.id.parse().ok())
    else {
        return Err(
            Problem::new(StatusCode::NOT_FOUND, "only a YARN application has a web UI of its own").into()
        );
    };
    let content = if job.state.is_final() {
        html! { div.empty { strong { "It has ended" } a #onward href=(job_path(job.id)) { "See how" } } }
    } else if has_web_ui(job) {
        let passes = web.passes.as_ref().ok_or_else(yarn::is_off)?;
        let link = passes.link(&client.credentials().token, application, page)?;
        html! {
            div #handover.empty {
                strong { "The application makes these pages itself" }
                span { "You are about to open " code { "/" (page) } "." }
                a.button id=[page.is_empty().then_some("onward")] href=(link) { "Continue" }
            }
        }
    } else {
        empty("It has no web UI now", "Its master has not said where one is.")
    };
    Ok(open.page("", html! { section.card { (content) } }))
}

pub fn link(job: &JobStatus) -> Markup {
    html! { @if has_web_ui(job) { a #web-ui.button href={ (job_path(job.id)) "/ui" } { "Open its web UI" } } }
}

pub fn facts(job: &JobStatus, application: &ApplicationStatus) -> Markup {
    let ApplicationStatus { id, name, r#type: kind, tags, progress, .. } = application;
    html! {
        (fact("YARN application", id))
        @if *name != job.name { (fact("Named", name)) }
        (fact("Type", kind))
        @if !tags.is_empty() { (fact("Tags", html! { @for tag in tags { code.tag { (tag) } } })) }
        @if let Some(percent) = progress.filter(|_| !job.state.is_final()) { (fact("Progress", format!("{percent}%"))) }
    }
}

fn has_web_ui(job: &JobStatus) -> bool {
    !job.state.is_final()
        && job.application.as_ref().is_some_and(|application| application.tracking_url.is_some())
}
