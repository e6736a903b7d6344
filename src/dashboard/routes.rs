//! From a request to its page, past the checks.

use std::sync::Arc;

use actix_web::{
    HttpRequest, HttpResponse,
    http::{Method, StatusCode, header},
    web,
};

#[cfg(any(feature = "sqlite", feature = "postgres"))]
use super::stored;
use super::{
    access::Verdict,
    guard, overview, process,
    state::DashboardState,
    trial,
    visit::{FormFields, Trouble, Visit},
};

const ASSETS: [(&str, &str, &str); 3] = [
    ("style.css", "text/css; charset=utf-8", include_str!("assets/style.css")),
    ("script.js", "text/javascript; charset=utf-8", include_str!("assets/script.js")),
    ("icon.svg", "image/svg+xml", include_str!("assets/icon.svg")),
];

pub(super) async fn serve(
    state: &Arc<DashboardState>,
    request: HttpRequest,
    body: web::Payload,
) -> HttpResponse {
    let refusal =
        |why| guard::protect(HttpResponse::Forbidden().content_type("text/plain").body(why));
    if guard::is_cross_site(&request) {
        return refusal("Requests from other sites are refused.\n");
    }
    let (who, may_act) = match state.access.decide(&request).await {
        Verdict::Admitted { who, may_act } => (who, may_act),
        Verdict::Refused(Some(response)) => return response,
        Verdict::Refused(None) => return refusal("You may not see this dashboard.\n"),
    };
    if let Some(token) = state.token.filter(|token| !token.is_shown_by(&request)) {
        token.print_link(&request);
        return refusal("Open the link that the process has printed on its standard error.\n");
    }
    let linked = state.token.filter(|token| token.is_in_link(&request));
    let Some(page) = request.match_info().unprocessed().strip_prefix('/').map(String::from) else {
        // Relative links need a slash. A bare one would be taken off again by `NormalizePath::trim`.
        // This one is relative too, since a proxy may have taken the start off the path.
        let overview =
            format!("./{}/overview", request.path().rsplit('/').next().unwrap_or_default());
        // A cookie that was set here would be sent to the dashboard's neighbours too.
        let overview = linked.map_or(overview.clone(), |token| token.add_to(&overview));
        let location = (header::LOCATION, overview);
        return guard::protect(HttpResponse::SeeOther().insert_header(location).finish());
    };
    let cookie = linked.map(|token| token.cookie(&request));
    let (query, now) = (FormFields::parse(request.query_string()), state.timers.wall_time());
    let visit = Visit { state: state.clone(), request, page, query, who, may_act, now };
    let response = route(&visit, body).await;
    let mut response = response.unwrap_or_else(|it| visit.answer(it.status, it.error, &it));
    cookie.into_iter().for_each(|(name, value)| response.headers_mut().append(name, value));
    guard::protect(response)
}

#[cfg_attr(not(any(feature = "sqlite", feature = "postgres")), expect(unused_variables))]
async fn route(visit: &Visit, body: web::Payload) -> Result<HttpResponse, Trouble> {
    let method = visit.request.method();
    let is_allowed = match &*visit.page {
        "act" => method == Method::POST,
        _ => method == Method::GET || method == Method::HEAD,
    };
    if !is_allowed {
        let trouble =
            Trouble::bad("Pages are read with GET, and actions are sent to `act` with POST.");
        let mut response = visit.answer(StatusCode::METHOD_NOT_ALLOWED, trouble.error, &trouble);
        let allowed = if visit.page == "act" { "POST" } else { "GET, HEAD" };
        response.headers_mut().insert(header::ALLOW, header::HeaderValue::from_static(allowed));
        return Ok(response);
    }
    if let Some(&(_, kind, text)) = ASSETS.iter().find(|it| it.0 == visit.page) {
        let caching = (header::CACHE_CONTROL, "private, max-age=300");
        return Ok(HttpResponse::Ok().content_type(kind).insert_header(caching).body(text));
    }
    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    if let Some(response) = stored::route(visit, body).await {
        return response;
    }
    match &*visit.page {
        "" | "overview" => overview::page(visit).await,
        "process" => process::page(visit).await,
        "schedules" => Ok(visit.show("Schedules", &trial::CalendarTrial::new(visit).await)),
        _ => {
            let cause =
                "Check the address. The pages of stored jobs need `DashboardBuilder::jobs`.";
            Err(Trouble::new(StatusCode::NOT_FOUND, "There is no such page", cause))
        }
    }
}
