//! One admitted request, and the ways to answer it.

use std::{sync::Arc, time::Duration};

use actix_web::{
    HttpRequest, HttpResponse,
    http::{StatusCode, header},
};
use askama::Template;
use jiff::Timestamp;
use serde::Serialize;

#[cfg(any(feature = "sqlite", feature = "postgres"))]
use super::text::RelativeTime;
use super::{
    guard::{cookies, header_text},
    state::DashboardState,
};

/// How long a page waits for the store or the timers before it says that they are down.
pub(super) const PAGE_PATIENCE: Duration = Duration::from_secs(3);

/// It takes what an action did to the next page, whichever replica serves that.
const SAID_COOKIE: &str = "chime_said";

/// Each section's page and title, and whether it needs a store.
const SECTIONS: [(&str, &str, bool); 7] = [
    ("overview", "Overview", false),
    ("jobs", "Jobs", true),
    ("schedules", "Schedules", false),
    ("failures", "Failures", true),
    ("limits", "Limits", true),
    ("replicas", "Replicas", true),
    ("process", "This process", false),
];

/// The pairs of a query string or a form.
#[derive(Debug, Clone, Default)]
pub(super) struct FormFields(pub(super) Vec<(String, String)>);

impl FormFields {
    pub(super) fn parse(encoded: impl AsRef<[u8]>) -> Self {
        // Any bytes are some pairs of strings.
        FormFields(serde_urlencoded::from_bytes(encoded.as_ref()).unwrap_or_default())
    }

    /// The last value, or an empty one.
    pub(super) fn exact(&self, name: &str) -> &str {
        self.0.iter().rfind(|it| it.0 == name).map_or("", |it| &it.1)
    }

    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    pub(super) fn has(&self, name: &str) -> bool {
        self.0.iter().any(|it| it.0 == name)
    }

    /// The last value, trimmed, for what somebody has typed or pasted.
    pub(super) fn typed(&self, name: &str) -> &str {
        self.exact(name).trim()
    }
}

/// Why there is no page.
#[derive(Debug, Template, Serialize)]
#[template(path = "trouble.html")]
pub(super) struct Trouble {
    #[serde(skip)]
    pub(super) status: StatusCode,
    pub(super) error: &'static str,
    pub(super) cause: String,
    /// The field of a form that is to blame, if one is.
    #[serde(skip_serializing_if = "str::is_empty")]
    pub(super) field: &'static str,
}

impl Trouble {
    pub(super) fn new(status: StatusCode, error: &'static str, cause: impl Into<String>) -> Self {
        Trouble { status, error, cause: cause.into(), field: "" }
    }

    pub(super) fn bad(cause: impl Into<String>) -> Self {
        Trouble::new(StatusCode::BAD_REQUEST, "That does not work", cause)
    }

    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    pub(super) fn in_field(field: &'static str, cause: impl Into<String>) -> Self {
        Trouble { field, ..Trouble::bad(cause) }
    }

    pub(super) fn down(error: &'static str, cause: impl Into<String>) -> Self {
        Trouble::new(StatusCode::SERVICE_UNAVAILABLE, error, cause)
    }
}

pub(super) struct Visit {
    pub(super) state: Arc<DashboardState>,
    pub(super) request: HttpRequest,
    pub(super) page: String,
    pub(super) query: FormFields,
    pub(super) who: String,
    pub(super) may_act: bool,
    pub(super) now: Timestamp,
}

#[derive(Template)]
#[template(path = "layout.html")]
struct PageFrame<'a> {
    visit: &'a Visit,
    title: &'a str,
    /// Each one's page and title, and whether this page is in it.
    sections: Vec<(&'a str, &'a str, bool)>,
    said: FormFields,
    is_live: bool,
    json: String,
    body: String,
}

impl Visit {
    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    pub(super) fn relative(&self, at: Timestamp) -> RelativeTime {
        RelativeTime { at, now: self.now }
    }

    /// The request's, without the token, which must not spread to the page's links.
    pub(super) fn query_string(&self) -> String {
        let is_token = |pair: &&str| self.state.token.is_some_and(|it| it.is_in_pair(pair));
        Vec::from_iter(self.request.query_string().split('&').filter(|it| !is_token(it))).join("&")
    }

    /// Whether the script asks, for only the parts of the page that change by themselves.
    pub(super) fn is_refresh(&self) -> bool {
        self.request.headers().contains_key("chime-refresh")
    }

    pub(super) fn wants_json(&self) -> bool {
        self.query.typed("format").eq_ignore_ascii_case("json")
            || header_text(&self.request, "accept")
                .is_some_and(|it| it.starts_with("application/json"))
    }

    pub(super) fn show(&self, title: &str, view: &(impl Template + Serialize)) -> HttpResponse {
        self.answer(StatusCode::OK, title, view)
    }

    pub(super) fn answer(
        &self,
        status: StatusCode,
        title: &str,
        view: &(impl Template + Serialize),
    ) -> HttpResponse {
        let mut response = HttpResponse::build(status);
        if self.wants_json() {
            return response.json(view);
        }
        let said = self.said();
        if said.is_some() {
            response.append_header((header::SET_COOKIE, format!("{SAID_COOKIE}=; Max-Age=0")));
        }
        let section = match &*self.page {
            "" => "overview",
            "job" => "jobs",
            page => page,
        };
        // A search may read every job, so it is not repeated.
        let is_search = ["find", "error"].iter().any(|it| !self.query.typed(it).is_empty());
        let sections = SECTIONS.iter().filter(|it| !it.2 || self.state.has_store());
        let page = view.render().and_then(|body| {
            let frame = PageFrame {
                visit: self,
                title,
                sections: sections.map(|it| (it.0, it.1, it.0 == section)).collect(),
                said: said.unwrap_or_default(),
                is_live: self.page != "act" && !status.is_client_error() && !is_search,
                json: format!("?{}&format=json", self.query_string()).replace("?&", "?"),
                body,
            };
            frame.render()
        });
        match page {
            Ok(page) => response.content_type("text/html; charset=utf-8").body(page),
            Err(error) => HttpResponse::InternalServerError().body(error.to_string()),
        }
    }

    /// What the last action did. A refresh in another tab must not take it.
    fn said(&self) -> Option<FormFields> {
        cookies(&self.request, SAID_COOKIE).find(|_| !self.is_refresh()).map(FormFields::parse)
    }

    /// Sends the browser to the page `back`, which then says what was done.
    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    pub(super) fn go_back(&self, back: &str, said: &str, has_changed: bool) -> HttpResponse {
        // Encoded, this fits in the 4,096 bytes of a cookie.
        let said = &said[..said.floor_char_boundary(1000)];
        let tone = if has_changed { "good" } else { "warn" };
        let said = super::text::query_string(&[("text", said), ("tone", tone)]);
        let cookie = format!("{SAID_COOKIE}={said}; Max-Age=30; HttpOnly; SameSite=Strict");
        let mut response = HttpResponse::SeeOther();
        response.insert_header((header::LOCATION, Visit::own_page(back)));
        response.append_header((header::SET_COOKIE, cookie)).finish()
    }

    /// `url` if it is one of the dashboard's pages, and otherwise the overview.
    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    pub(super) fn own_page(url: &str) -> &str {
        let page = url.split('?').next().unwrap_or_default();
        let is_known = page == "job" || SECTIONS.iter().any(|it| it.0 == page);
        if is_known && url.bytes().all(|it| it.is_ascii_graphic()) { url } else { "overview" }
    }
}
