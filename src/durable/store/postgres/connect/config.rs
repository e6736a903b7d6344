//! Where a PostgreSQL store is, as an application gives it.

use std::{
    collections::BTreeMap,
    fmt,
    panic::{AssertUnwindSafe, RefUnwindSafe, UnwindSafe},
    sync::Arc,
};

use futures::{FutureExt, TryFutureExt, future::BoxFuture};

type PasswordCallback = dyn Fn(&str) -> BoxFuture<'static, Result<String, String>> + Send + Sync;

/// How to connect to PostgreSQL, for [`Store::postgres_with`](crate::durable::Store::postgres_with).
///
/// It holds libpq's parameters, whose values need no escaping here. libpq's environment variables
/// and files fill in the rest. A mistake is reported by
/// [`start`](crate::durable::JobsBuilder::start). Its `Debug` form shows no value.
///
/// # Examples
///
/// ```
/// use actix_chime::durable::{PostgresConfig, Store};
///
/// let config = PostgresConfig::new()
///     .host("db.example.com")
///     .port(6432)
///     .user("mailer")
///     .password("p@ss/word")
///     .dbname("shop")
///     .parameter("sslmode", "verify-full");
/// assert!(!format!("{config:?}").contains("p@ss"));
/// let store = Store::postgres_with(config);
/// ```
#[derive(Clone, Default)]
#[must_use = "pass it to `Store::postgres_with`"]
pub struct PostgresConfig {
    pub(super) url: Option<String>,
    pub(super) parameters: Vec<(String, String)>,
    /// What stands in for a file, by the parameter that would name it.
    pub(super) contents: BTreeMap<&'static str, Arc<[u8]>>,
    password: Option<Arc<PasswordCallback>>,
}

// A panic in the callback is caught where it is called.
impl UnwindSafe for PostgresConfig {}
impl RefUnwindSafe for PostgresConfig {}

impl PostgresConfig {
    /// Sets nothing yet. The [type's example](Self#examples) goes on from here.
    pub fn new() -> Self {
        PostgresConfig::default()
    }

    /// Begins with all that [`Store::postgres`](crate::durable::Store::postgres) takes. What is set
    /// afterwards wins. [`password_with`](Self::password_with) has an example.
    pub fn from_url(url: impl Into<String>) -> Self {
        PostgresConfig { url: Some(url.into()), ..PostgresConfig::default() }
    }

    /// A host's name or address, or the folder of a socket. Several have commas between them.
    pub fn host(self, host: impl Into<String>) -> Self {
        self.parameter("host", host)
    }

    /// The port of every host.
    pub fn port(self, port: u16) -> Self {
        self.parameter("port", port.to_string())
    }

    /// The role to connect as.
    pub fn user(self, user: impl Into<String>) -> Self {
        self.parameter("user", user)
    }

    /// The database.
    pub fn dbname(self, dbname: impl Into<String>) -> Self {
        self.parameter("dbname", dbname)
    }

    /// A password that does not change.
    pub fn password(self, password: impl Into<String>) -> Self {
        PostgresConfig { password: None, ..self.parameter("password", password) }
    }

    /// Any parameter that a connection string may have, such as `sslmode`.
    pub fn parameter(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.parameters.push((key.into(), value.into()));
        self
    }

    /// Asks `callback` for the password of each new connection, for a token that expires or a
    /// secret that is rotated. It is given the host's name.
    ///
    /// The future runs on the store's own tokio runtime, within the time to connect. If it fails or
    /// panics, the calls that needed the connection get
    /// [`Unavailable`](crate::durable::StoreError::Unavailable) with its error, and it is asked again
    /// for the next one.
    ///
    /// # Examples
    ///
    /// ```
    /// use actix_chime::{TimerActor, durable::{Jobs, PostgresConfig, Store}};
    ///
    /// async fn token(host: String) -> Result<String, String> {
    ///     Err(format!("no token for {host}"))
    /// }
    ///
    /// # #[actix::main]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let config = PostgresConfig::from_url("postgres://mailer@127.0.0.1/shop")
    ///     .password_with(|host| token(host.to_owned()));
    /// let timers = TimerActor::builder().start()?;
    /// let started = Jobs::builder(&timers, Store::postgres_with(config)).start().await;
    /// assert!(started.unwrap_err().to_string().contains("no token for 127.0.0.1"));
    /// # Ok(())
    /// # }
    /// ```
    pub fn password_with<F, E>(self, callback: impl Fn(&str) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<String, E>> + Send + 'static,
        E: fmt::Display,
    {
        let callback = move |host: &str| callback(host).map_err(|cause| cause.to_string()).boxed();
        PostgresConfig { password: Some(Arc::new(callback)), ..self }
    }

    /// The authorities to trust, as PEM, in place of the file `sslrootcert`. Unless an `sslmode` is
    /// given too, it is `verify-full`.
    ///
    /// # Examples
    ///
    /// ```
    /// use actix_chime::{TimerActor, durable::{Jobs, PostgresConfig, Store}};
    ///
    /// # #[actix::main]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let config = PostgresConfig::new().host("127.0.0.1").root_certificates("no certificate");
    /// let timers = TimerActor::builder().start()?;
    /// let started = Jobs::builder(&timers, Store::postgres_with(config)).start().await;
    /// assert!(started.unwrap_err().to_string().contains("found no root certificate"));
    /// # Ok(())
    /// # }
    /// ```
    pub fn root_certificates(mut self, pem: impl AsRef<[u8]>) -> Self {
        self.contents.insert("sslrootcert", pem.as_ref().into());
        self
    }

    /// A client certificate and its key, as PEM, in place of the files `sslcert` and `sslkey`. It is
    /// checked at `start`, as [`root_certificates`](Self::root_certificates) are.
    ///
    /// ```
    /// # use actix_chime::{TimerActor, durable::*};
    /// # actix::System::new().block_on(async {
    /// # let timers = TimerActor::builder().start().unwrap();
    /// let config = PostgresConfig::from_url("postgres://app@127.0.0.1/shop?sslmode=require");
    /// let store = Store::postgres_with(config.client_certificate("not PEM", "not PEM"));
    /// let started = Jobs::builder(&timers, store).start().await;
    /// assert!(matches!(started, Err(StoreError::Setting(_))));
    /// # });
    /// ```
    pub fn client_certificate(mut self, chain: impl AsRef<[u8]>, key: impl AsRef<[u8]>) -> Self {
        self.contents.extend([("sslcert", chain.as_ref().into()), ("sslkey", key.as_ref().into())]);
        self
    }

    /// The callback's answer, if there is a callback.
    pub(super) async fn ask_password(&self, host: &str) -> Result<Option<String>, String> {
        let Some(callback) = &self.password else { return Ok(None) };
        match AssertUnwindSafe(async { callback(host).await }).catch_unwind().await {
            Ok(Ok(password)) => Ok(Some(password)),
            Ok(Err(cause)) => Err(format!("the password callback failed: {cause}")),
            Err(_) => Err("the password callback panicked".into()),
        }
    }
}

impl fmt::Debug for PostgresConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PostgresConfig").finish_non_exhaustive()
    }
}
