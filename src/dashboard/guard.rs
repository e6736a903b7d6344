//! What keeps other sites from using a viewer's browser.

use actix_web::{
    HttpRequest, HttpResponse,
    http::{
        Method,
        header::{self, HeaderName, HeaderValue},
    },
};

const POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; \
    connect-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'";

pub(super) fn header_text<'a>(request: &'a HttpRequest, name: &str) -> Option<&'a str> {
    request.headers().get(name).map(|value| value.to_str().unwrap_or_default())
}

/// The values of the cookies with this name. Each path can have set one.
pub(super) fn cookies<'a>(request: &'a HttpRequest, name: &str) -> impl Iterator<Item = &'a str> {
    let headers = request.headers().get_all(header::COOKIE).filter_map(|it| it.to_str().ok());
    let all = headers.flat_map(|it| it.split(';')).filter_map(|it| it.trim().split_once('='));
    all.filter(move |it| it.0 == name).map(|it| it.1)
}

/// HTTP/2 has it in the URI.
pub(super) fn host(request: &HttpRequest) -> Option<&str> {
    header_text(request, "host").or(request.uri().authority().map(|it| it.as_str()))
}

/// Whether another site made a browser send this, other than by a link that somebody followed.
///
/// Browsers send `Sec-Fetch-Site` only over HTTPS and to loopback, and `Origin` with every POST. A
/// request with neither comes from a program, which has nobody's cookies but its own.
pub(super) fn is_cross_site(request: &HttpRequest) -> bool {
    let header = |name| header_text(request, name);
    let is_link = request.method() == Method::GET && header("sec-fetch-dest") == Some("document");
    match (header("sec-fetch-site"), header("origin")) {
        (Some("same-origin" | "none"), _) | (None, None) => false,
        (Some(_), _) => !is_link,
        (None, Some(origin)) => {
            let hosts = origin.split_once("://").zip(host(request));
            !hosts.is_some_and(|((_, theirs), ours)| theirs.eq_ignore_ascii_case(ours))
        }
    }
}

pub(super) fn protect(mut response: HttpResponse) -> HttpResponse {
    let headers = response.headers_mut();
    for (name, value) in [
        ("content-security-policy", POLICY),
        ("x-content-type-options", "nosniff"),
        ("cross-origin-resource-policy", "same-origin"),
        // With `no-referrer`, a browser would send its forms with `Origin: null`.
        ("referrer-policy", "same-origin"),
    ] {
        headers.insert(HeaderName::from_static(name), HeaderValue::from_static(value));
    }
    if !headers.contains_key(header::CACHE_CONTROL) {
        headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    }
    response
}
