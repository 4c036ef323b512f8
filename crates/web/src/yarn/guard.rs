//! The gate of the proxy's port. It knows nothing of sessions: only passes and bearer tokens count here.

use std::sync::Arc;

use axum::{
    Router,
    extract::{Query, Request, State},
    http::{HeaderMap, StatusCode, Uri, header},
    middleware::{Next, from_fn_with_state},
    response::{IntoResponse, Redirect, Response},
};
use heddle_client::relay::Visitor;
use heddle_protocol::wire::ApplicationId;
use url::{Url, form_urlencoded::byte_serialize};

use super::{PROXY, Passes, application_named, confinement::confine, is_off, passes::ENTRANCE};
use crate::{
    Problem, Web, caller::await_leader, finish::is_for_a_page, gate, limits::Limits, server::Connection,
};

/// Where Hadoop's filter sends whoever asks an application directly.
const BY_WAY_OF_FILTER: &str = "/proxy/redirect/";

struct Guard {
    web: Web,
    /// Its own, so that applications that are slow to answer take no places from the API.
    limits: Limits,
}

#[derive(serde::Deserialize)]
struct Arrival {
    voucher: String,
    page: String,
}

pub fn proxy_router(web: Web, pages: Router, limits: Limits) -> Router {
    pages.layer(from_fn_with_state(Arc::new(Guard { web, limits }), serve))
}

async fn serve(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Result<Response, Problem> {
    let passes = guard.web.passes.as_ref().ok_or_else(is_off)?;
    let uri = request.uri().clone();
    let beneath = [ENTRANCE, BY_WAY_OF_FILTER, PROXY]
        .into_iter()
        .find_map(|prefix| Some((prefix, uri.path().strip_prefix(prefix)?)));
    let (prefix, rest) = beneath.unwrap_or_default();
    let (name, path) = rest.split_once('/').map_or((rest, None), |(name, path)| (name, Some(path)));
    let application = application_named(name)?;
    let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
    let page = format!("{}{query}", path.unwrap_or_default());

    let response = if prefix == ENTRANCE {
        guard.enter(passes, application, &uri).into_response()
    } else if prefix == BY_WAY_OF_FILTER || path.is_none() {
        Redirect::temporary(&within(application, &page)).into_response()
    } else {
        let is_page = is_for_a_page(&request);
        match guard.admit(passes, application, request, next).await.into_response() {
            refusal if is_page && refusal.status() == StatusCode::UNAUTHORIZED => {
                guard.to_get_a_pass(application, &page)
            }
            response => response,
        }
    };
    Ok(confine(response, &passes.origin, application))
}

impl Guard {
    fn enter(&self, passes: &Passes, application: ApplicationId, uri: &Uri) -> Result<Response, Problem> {
        let Query(Arrival { voucher, page }) = Query::try_from_uri(uri)
            .map_err(|_| Problem::new(StatusCode::BAD_REQUEST, "this link is damaged"))?;
        let Some(cookie) = passes.trade(&voucher, application)? else {
            return Ok(self.to_get_a_pass(application, &page));
        };
        // Not a redirect, so that the next request is made by this origin, and has the cookie.
        let refresh = format!("0; url={}", within(application, &page));
        let headers = [
            (header::SET_COOKIE, cookie),
            (header::REFRESH, refresh),
            (header::CACHE_CONTROL, "no-store".into()),
        ];
        // The application's page can read the address that the tab had before, so the voucher is taken out of that.
        let page = maud::html! {
            (maud::DOCTYPE) title { (application) } script { "history.replaceState(null, '', location.pathname)" }
        };
        Ok((headers, page).into_response())
    }

    async fn admit(
        &self,
        passes: &Passes,
        application: ApplicationId,
        mut request: Request,
        next: Next,
    ) -> Result<Response, Problem> {
        let (Self { web, limits }, headers) = (self, request.headers());
        let connection: Connection = request.extensions().get().cloned().ok_or_else(no_pass)?;
        if headers.contains_key("service-worker") {
            // It would answer in place of the proxy, with pages that nothing confines.
            return Err(Problem::new(
                StatusCode::FORBIDDEN,
                "an application may not install a service worker",
            ));
        }
        let token = match headers.get(header::AUTHORIZATION) {
            Some(header) => gate::bearer(web, header),
            None => passes
                .token_of(headers, application)
                .filter(|_| !is_from_elsewhere(headers))
                .ok_or_else(no_pass),
        };
        let token = token.map_err(|problem| limits.refuse(&connection, problem))?;
        let admission = limits.admit(&token)?;
        let client = web.relay.client(&token, connection.peer())?;
        await_leader(web).await?;
        request.extensions_mut().insert(Visitor::new(&client, web.site.clone()));
        request.extensions_mut().insert(application);
        let response = admission.in_turn(next.run(request)).await;
        if response.status() != StatusCode::UNAUTHORIZED {
            admission.keep(&connection);
        }
        Ok(gate::holding(response, admission))
    }

    fn to_get_a_pass(&self, application: ApplicationId, page: &str) -> Response {
        let (site, page) = (&self.web.site.url, String::from_iter(byte_serialize(page.as_bytes())));
        Redirect::to(&format!("{site}/jobs/{application}/ui?page={page}")).into_response()
    }
}

/// The path of one of an application's pages, or else of its first.
fn within(application: ApplicationId, page: &str) -> String {
    let own = format!("{PROXY}{application}/");
    let url = Url::parse(&format!("http://proxy{own}{page}")).ok().filter(|url| url.path().starts_with(&own));
    url.map_or(own, |url| url[url::Position::BeforePath..].to_owned())
}

/// Whether a browser says that another site made the request, or another port of this one.
fn is_from_elsewhere(headers: &HeaderMap) -> bool {
    headers.get("sec-fetch-site").is_some_and(|site| site != "same-origin" && site != "none")
}

fn no_pass() -> Problem {
    Problem::new(
        StatusCode::UNAUTHORIZED,
        "this needs a pass or a token\nhint: reload the page in a browser, or send `Authorization: Bearer TOKEN`",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_page_leads_out_of_its_application() {
        let application = ApplicationId { cluster_timestamp: 1, number: 2 };
        for (page, expected) in [
            ("jobs/?id=1", "jobs/?id=1"),
            ("../application_1_0003/", ""),
            ("%2e%2e/x", ""),
            ("..\\..\\enter", ""),
            ("/other.example/", "/other.example/"),
            ("a\r\nb é", "ab%20%C3%A9"),
        ] {
            assert_eq!(within(application, page), format!("/proxy/application_1_0002/{expected}"), "{page}");
        }
    }
}
