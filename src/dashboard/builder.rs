//! Starting a dashboard, and mounting it.

use std::{fmt, io, sync::Arc};

use actix_web::{HttpRequest, Scope, web};
use tokio::sync::oneshot;

#[cfg(any(feature = "sqlite", feature = "postgres"))]
use super::survey::Surveyor;
use super::{access::Access, routes, sampler, state::DashboardState, token::Token};
#[cfg(any(feature = "sqlite", feature = "postgres"))]
use crate::durable::Jobs;
use crate::{actor::Timers, pool::Pool};

/// The pages, and the thread that gathers their counts and charts. The [module](super) has an
/// example.
///
/// Start one for the process, outside the closure of `HttpServer::new`. Cloning is cheap, and the
/// thread ends with the last clone and the last service.
#[derive(Clone)]
pub struct Dashboard {
    state: Arc<DashboardState>,
    _sampler: Arc<oneshot::Sender<()>>,
}

impl Dashboard {
    /// Prepares a dashboard of these timers, for those whom `access` admits.
    pub fn builder(timers: &Timers, access: Access) -> DashboardBuilder {
        DashboardBuilder(DashboardState {
            timers: timers.clone(),
            access,
            token: None,
            pools: Vec::new(),
            trend: Default::default(),
            trial_turn: Arc::default(),
            #[cfg(any(feature = "sqlite", feature = "postgres"))]
            store: None,
            #[cfg(any(feature = "sqlite", feature = "postgres"))]
            shows_payloads: true,
            #[cfg(any(feature = "sqlite", feature = "postgres"))]
            confirmations: Default::default(),
        })
    }

    /// The service, which takes everything under `path`. It can be wrapped in middleware or nested
    /// in a scope, since the pages link to each other by relative URLs.
    pub fn at(&self, path: &str) -> Scope {
        let dashboard = self.clone();
        let serve = move |request: HttpRequest, body: web::Payload| {
            let dashboard = dashboard.clone();
            async move { routes::serve(&dashboard.state, request, body).await }
        };
        web::scope(path.trim_end_matches('/')).default_service(web::to(serve))
    }

    /// The link that opens the page at `url`: print it for whoever runs the process. With
    /// [`Access::loopback`] it has the token, and otherwise it is `url` itself.
    ///
    /// ```
    /// # actix::System::new().block_on(async {
    /// # use actix_chime::{TimerActor, dashboard::*};
    /// # let timers = TimerActor::builder().start()?;
    /// let dashboard = Dashboard::builder(&timers, Access::loopback()).start()?;
    /// let link = dashboard.link("http://127.0.0.1:8080/chime/");
    /// assert!(link.starts_with("http://127.0.0.1:8080/chime/?token="));
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    pub fn link(&self, url: &str) -> String {
        self.state.token.map_or_else(|| url.into(), |token| token.add_to(url))
    }
}

/// Says what a [`Dashboard`] shows.
///
/// ```
/// # #[cfg(feature = "sqlite")]
/// # actix::System::new().block_on(async {
/// # use std::time::Duration;
/// # use actix_chime::{dashboard::*, durable::*, *};
/// # use actix_web::{App, test};
/// # const MAIL: JobName<()> = JobName::new("mail");
/// # let timers = TimerActor::builder().start()?;
/// # let jobs = Jobs::builder(&timers, Store::memory()).start().await?;
/// # let access = Access::by(async |_| Permit::look("test"));
/// let pool = Pool::builder().start_tasks(&timers, "chores").await?;
/// let dashboard = Dashboard::builder(&timers, access).pool(&pool).jobs(&jobs).hide_payloads();
/// let app = test::init_service(App::new().service(dashboard.start()?.at("/chime"))).await;
/// let page = async |uri: &str| -> serde_json::Value {
///     test::call_and_read_body_json(&app, test::TestRequest::get().uri(uri).to_request()).await
/// };
///
/// jobs.schedule(MAIL, "a", Schedule::after(Duration::from_secs(60)), &()).await?;
/// let job = page("/chime/job?name=mail&key=a&format=json").await;
/// assert!(job["state"] == "scheduled" && job["payload"].is_null());
/// assert_eq!(page("/chime/process?format=json").await["pools"][0]["name"], "chores");
/// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
/// ```
#[must_use = "call `start`"]
pub struct DashboardBuilder(DashboardState);

impl DashboardBuilder {
    /// Shows this pool too.
    pub fn pool<T: Clone + Send + 'static, V: Send + 'static>(mut self, pool: &Pool<T, V>) -> Self {
        let (name, pool) = (pool.topic().name().to_owned(), pool.clone());
        self.0.pools.push((name, Box::new(move || pool.stats())));
        self
    }

    /// Shows all the jobs in this store, whichever process runs them, and offers actions on them.
    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    pub fn jobs(mut self, jobs: &Jobs) -> Self {
        self.0.store = Some(Surveyor::new(jobs.clone()));
        self
    }

    /// Leaves payloads, results, checkpoints and the values of steps and signals out of the pages and their JSON.
    /// Keys and errors are still shown.
    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    pub fn hide_payloads(mut self) -> Self {
        self.0.shows_payloads = false;
        self
    }

    /// Starts gathering.
    ///
    /// # Errors
    ///
    /// The system refused a thread, or random numbers.
    pub fn start(mut self) -> io::Result<Dashboard> {
        self.0.token = self.0.access.needs_token.then(Token::of_process).transpose()?;
        let state = Arc::new(self.0);
        Ok(Dashboard { _sampler: Arc::new(sampler::start(state.clone())?), state })
    }
}

impl fmt::Debug for Dashboard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Dashboard").finish_non_exhaustive()
    }
}

impl fmt::Debug for DashboardBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DashboardBuilder").finish_non_exhaustive()
    }
}
