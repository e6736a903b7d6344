//! Who may look, and who may act.

use std::{fmt, net::IpAddr, sync::Arc};

use actix_web::{HttpRequest, HttpResponse, http::uri::Authority};
use futures::{FutureExt, future::LocalBoxFuture};

use super::guard;

/// Decides, for each request, who is asking and what they may do. A dashboard cannot start without
/// one.
#[derive(Clone)]
pub struct Access {
    decide: Arc<dyn Fn(HttpRequest) -> LocalBoxFuture<'static, Permit> + Send + Sync>,
    /// Whether a request that `decide` admits must show the process's token too.
    pub(super) needs_token: bool,
}

impl Access {
    /// Asks your own code, which can read a session or whatever a middleware has left in the
    /// request.
    ///
    /// ```
    /// # actix::System::new().block_on(async {
    /// # use actix_chime::{TimerActor, dashboard::*};
    /// use actix_web::{App, HttpMessage, HttpRequest, test};
    ///
    /// struct Staff { login: String, is_on_call: bool }
    ///
    /// let access = Access::by(async |request: HttpRequest| match request.extensions().get::<Staff>() {
    ///     Some(staff) if staff.is_on_call => Permit::act(&staff.login),
    ///     Some(staff) => Permit::look(&staff.login),
    ///     None => Permit::refuse(),
    /// });
    /// let dashboard = Dashboard::builder(&TimerActor::builder().start()?, access).start()?;
    /// let app = test::init_service(App::new().service(dashboard.at("/chime"))).await;
    /// let stranger = test::TestRequest::get().uri("/chime/").to_request();
    /// assert_eq!(test::call_service(&app, stranger).await.status(), 403);
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    pub fn by<F>(decide: impl Fn(HttpRequest) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Permit> + 'static,
    {
        Access {
            decide: Arc::new(move |request| decide(request).boxed_local()),
            needs_token: false,
        }
    }

    /// Lets in whoever is on this machine and has the process's [link](super::Dashboard::link), to
    /// look and to act.
    ///
    /// The link has a random token, which lasts until the process ends. A browser keeps it as a
    /// cookie, and a script sends it as `Authorization: Bearer TOKEN`. When a visitor on this machine
    /// comes without it, the link is printed on standard error. A loopback address alone proves
    /// nothing, since a proxy on this machine gives one to every visitor.
    ///
    /// ```
    /// # actix::System::new().block_on(async {
    /// # use actix_chime::{TimerActor, dashboard::*};
    /// # use actix_web::{App, test};
    /// # let timers = TimerActor::builder().start()?;
    /// let dashboard = Dashboard::builder(&timers, Access::loopback()).start()?;
    /// let app = test::init_service(App::new().service(dashboard.at("/chime"))).await;
    /// for (uri, status) in [(dashboard.link("/chime/"), 200), ("/chime/".into(), 403)] {
    ///     let request = test::TestRequest::get().uri(&uri).peer_addr("127.0.0.1:50000".parse()?);
    ///     let request = request.insert_header(("host", "localhost")).to_request();
    ///     assert_eq!(test::call_service(&app, request).await.status(), status);
    /// }
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    pub fn loopback() -> Self {
        let local = Access::by(async |request: HttpRequest| {
            let is_local = |ip: IpAddr| ip.to_canonical().is_loopback();
            // Another site can point its own name at 127.0.0.1, and is then the same origin.
            let host = guard::host(&request).and_then(|host| host.parse::<Authority>().ok());
            let names_loopback = host.is_some_and(|it| {
                it.host().eq_ignore_ascii_case("localhost")
                    || it.host().trim_matches(['[', ']']).parse().is_ok_and(is_local)
            });
            match request.peer_addr().map(|peer| peer.ip()) {
                Some(ip) if is_local(ip) && names_loopback && !is_forwarded(&request) => {
                    Permit::act(ip.to_string())
                }
                _ => Permit::refuse(),
            }
        });
        Access { needs_token: true, ..local }
    }

    pub(super) async fn decide(&self, request: &HttpRequest) -> Verdict {
        (self.decide)(request.clone()).await.0
    }
}

/// Only some proxies say so. The token keeps out the visitors of the others.
fn is_forwarded(request: &HttpRequest) -> bool {
    let is_a_proxys = |name: &str| {
        name.starts_with("x-forwarded-") || ["forwarded", "via", "x-real-ip"].contains(&name)
    };
    request.headers().keys().any(|it| is_a_proxys(it.as_str()))
}

impl fmt::Debug for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Access").finish_non_exhaustive()
    }
}

/// What one request may do.
///
/// ```
/// # actix::System::new().block_on(async {
/// # use actix_chime::{TimerActor, dashboard::*};
/// # use actix_web::{App, HttpMessage, HttpRequest, HttpResponse, test};
/// # let timers = TimerActor::builder().start()?;
/// struct Login(String);
///
/// let access = Access::by(async |request: HttpRequest| match request.extensions().get::<Login>() {
///     Some(Login(who)) => Permit::look(who),
///     None => Permit::refuse_with(HttpResponse::Unauthorized().finish()),
/// });
/// let dashboard = Dashboard::builder(&timers, access).start()?;
/// let app = test::init_service(App::new().service(dashboard.at("/chime"))).await;
///
/// let request = || test::TestRequest::get().uri("/chime/").to_request();
/// let (stranger, viewer) = (request(), request());
/// viewer.extensions_mut().insert(Login("ada".into()));
/// assert_eq!(test::call_service(&app, stranger).await.status(), 401);
/// assert_eq!(test::call_service(&app, viewer).await.status(), 200);
/// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
/// ```
#[derive(Debug)]
#[must_use]
pub struct Permit(Verdict);

#[derive(Debug)]
pub(super) enum Verdict {
    Admitted { who: String, may_act: bool },
    Refused(Option<HttpResponse>),
}

impl Permit {
    /// It may see every page, and change nothing.
    pub fn look(who: impl Into<String>) -> Self {
        Permit(Verdict::Admitted { who: who.into(), may_act: false })
    }

    /// It may see every page and take every action, which is logged with `who`.
    pub fn act(who: impl Into<String>) -> Self {
        Permit(Verdict::Admitted { who: who.into(), may_act: true })
    }

    /// It gets 403 Forbidden.
    pub fn refuse() -> Self {
        Permit(Verdict::Refused(None))
    }

    /// It gets this response, such as a redirect to your login page.
    pub fn refuse_with(response: HttpResponse) -> Self {
        Permit(Verdict::Refused(Some(response)))
    }
}
