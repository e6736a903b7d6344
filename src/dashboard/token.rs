//! The secret by which a request proves that it comes from whoever can read this process's output.
//!
//! A link carries it once, and a cookie from then on.

use std::{
    io::{self, Write},
    sync::OnceLock,
    time::{Duration, Instant},
};

use actix_web::{
    HttpRequest,
    http::header::{self, HeaderValue},
};
use parking_lot::Mutex;
use subtle::ConstantTimeEq;

use super::guard::{cookies, header_text};

/// The least time between two links on standard error, since anybody can ask for one.
const PRINT_PAUSE: Duration = Duration::from_secs(60);

/// 128 random bits in hexadecimal.
pub(super) struct Token(String);

impl Token {
    /// All the dashboards of a process share one, so it does not matter which worker gets a request.
    pub(super) fn of_process() -> io::Result<&'static Token> {
        static TOKEN: OnceLock<Token> = OnceLock::new();
        let mut random = [0; 16];
        getrandom::fill(&mut random).map_err(io::Error::other)?;
        Ok(TOKEN.get_or_init(|| Token(format!("{:032x}", u128::from_ne_bytes(random)))))
    }

    pub(super) fn add_to(&self, url: &str) -> String {
        format!("{url}{}token={}", if url.contains('?') { '&' } else { '?' }, self.0)
    }

    fn is(&self, given: &str) -> bool {
        self.0.as_bytes().ct_eq(given.trim().as_bytes()).into()
    }

    /// Whether this is `token=…`, as a part of a query string.
    pub(super) fn is_in_pair(&self, pair: &str) -> bool {
        pair.strip_prefix("token=").is_some_and(|given| self.is(given))
    }

    pub(super) fn is_in_link(&self, request: &HttpRequest) -> bool {
        request.query_string().split('&').any(|pair| self.is_in_pair(pair))
    }

    pub(super) fn is_shown_by(&self, request: &HttpRequest) -> bool {
        let bearer = header_text(request, "authorization").and_then(|it| it.split_once(' '));
        let bearer = bearer.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        self.is_in_link(request)
            || bearer.is_some_and(|(_, given)| self.is(given))
            || cookies(request, &cookie_name(request)).any(|given| self.is(given))
    }

    /// With no `Path`, a browser sends it only to the dashboard's own folder. `Lax` lets a link on
    /// another site lead to a page, and `guard` refuses whatever else such a site asks for.
    pub(super) fn cookie(&self, request: &HttpRequest) -> (header::HeaderName, HeaderValue) {
        let cookie = format!("{}={}; HttpOnly; SameSite=Lax", cookie_name(request), self.0);
        (header::SET_COOKIE, cookie.try_into().expect("it is ASCII"))
    }

    /// Prints the link to the dashboard that a request came for. The address is the server's own, so
    /// the request cannot have the token lead anywhere else.
    pub(super) fn print_link(&self, request: &HttpRequest) {
        static PRINTED: Mutex<Option<Instant>> = Mutex::new(None);
        let mut printed = PRINTED.lock();
        if printed.is_some_and(|at| at.elapsed() < PRINT_PAUSE) {
            return;
        }
        *printed = Some(Instant::now());
        let (server, path) = (request.app_config(), request.match_info());
        let root = path.as_str().strip_suffix(path.unprocessed()).unwrap_or_default();
        let scheme = if server.secure() { "https" } else { "http" };
        let host = match server.local_addr() {
            any if any.ip().is_unspecified() => format!("localhost:{}", any.port()),
            address => address.to_string(),
        };
        let link = self.add_to(&format!("{scheme}://{host}{}/", root.escape_default()));
        writeln!(io::stderr(), "actix-chime's dashboard: {link}").ok();
    }
}

/// Cookies do not tell ports apart, and two processes must not overwrite each other's.
fn cookie_name(request: &HttpRequest) -> String {
    format!("chime_token_{}", request.app_config().local_addr().port())
}
