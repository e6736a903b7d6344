//! Opening connections, and keeping a few.
//!
//! For each connection `conninfo` gathers the parameters again and `settings` gives them meaning, so
//! a password or a certificate can be replaced under a running process. `tls` reads the certificates,
//! and `verify` checks the server's.

mod chain;
mod config;
mod conninfo;
#[cfg(test)]
mod fuzz_tests;
mod host_name;
mod pooler;
mod settings;
#[cfg(test)]
mod tests;
mod tls;
mod verify;

use std::{env, future::poll_fn, net::IpAddr, sync::Arc, time::Duration};

use deadpool::managed::{self, Metrics, RecycleError, RecycleResult};
use futures::{StreamExt, stream::FuturesUnordered};
use parking_lot::Mutex;
use tokio::{
    net::lookup_host,
    sync::{Notify, mpsc::UnboundedSender},
    time::timeout,
};
use tokio_postgres::{AsyncMessage, Config, Notification, config::SslMode, error::SqlState};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{fault::classify, session::Session};
use crate::durable::error::{DatabaseError, StoreError};
pub use config::PostgresConfig;
use pooler::is_direct;
use settings::{ConnectSettings, HostSettings};
use verify::Check;

/// How long one address of a host is tried alone, at most.
const HEAD_START: Duration = Duration::from_secs(1);

type Notices = Option<UnboundedSender<Notification>>;

pub(super) struct Connector {
    config: PostgresConfig,
    call_timeout: Duration,
    /// What was checked at the start. A file that goes missing must not lower it.
    least_check: Check,
    is_behind_pooler: bool,
    last: Mutex<LastConnection>,
    /// Notified when a call takes a connection.
    pub(super) used: Notify,
}

/// The host and the address that last worked are tried first.
struct LastConnection {
    host: Option<(String, u16)>,
    address: Option<IpAddr>,
    tls: MakeRustlsConnect,
}

/// What the settings and their files say at one time.
struct Loaded {
    settings: ConnectSettings,
    tls: MakeRustlsConnect,
}

impl Loaded {
    fn read(config: &PostgresConfig, call_timeout: Duration) -> Result<Loaded, StoreError> {
        // A service may have no `HOME`. libpq then asks the system, as `home_dir` does.
        let environment = |name: &str| match name {
            "HOME" => env::home_dir()?.into_os_string().into_string().ok(),
            _ => env::var(name).ok(),
        };
        let settings = settings::interpret(conninfo::read(config, &environment)?, call_timeout)?;
        Ok(Loaded { tls: settings.tls.connector()?, settings })
    }
}

impl Connector {
    /// Refuses settings that cannot work.
    pub(super) fn new(config: PostgresConfig, call_timeout: Duration) -> Result<Self, StoreError> {
        let Loaded { settings, tls } = Loaded::read(&config, call_timeout)?;
        Ok(Connector {
            config,
            call_timeout,
            least_check: settings.tls.check,
            is_behind_pooler: settings.is_behind_pooler,
            last: Mutex::new(LastConnection { host: None, address: None, tls }),
            used: Notify::new(),
        })
    }

    pub(super) fn is_behind_pooler(&self) -> bool {
        self.is_behind_pooler
    }

    /// Connects to the first host that answers in time and takes writes.
    pub(super) async fn connect(&self, notices: Notices) -> Result<Session, StoreError> {
        let loaded = self.load().await.map_err(StoreError::unavailable)?;
        let ConnectSettings { hosts, connect_timeout, .. } = &loaded.settings;
        let (last, mut causes) = (self.last.lock().host.clone(), Vec::new());
        let first =
            hosts.iter().position(|it| last == Some((it.name.clone(), it.port))).unwrap_or(0);
        for index in (first..hosts.len()).chain(0..first) {
            let connecting = self.connect_to_host(&hosts[index], &loaded, &notices);
            let cause = match timeout(*connect_timeout, connecting).await {
                Ok(Ok((session, address))) => {
                    let host = Some((hosts[index].name.clone(), hosts[index].port));
                    *self.last.lock() = LastConnection { host, address, tls: loaded.tls.clone() };
                    return Ok(session);
                }
                Ok(Err(cause)) => cause,
                Err(_) => StoreError::late(*connect_timeout),
            };
            causes.push((
                if hosts.len() > 1 { format!("host {}: ", index + 1) } else { String::new() },
                cause,
            ));
        }
        Err(all_failed(causes))
    }

    /// The settings worked at the start, so a mistake now is an outage, such as a file that is half
    /// replaced.
    async fn load(&self) -> Result<Loaded, String> {
        let (config, call_timeout) = (self.config.clone(), self.call_timeout);
        let loaded = tokio::task::spawn_blocking(move || Loaded::read(&config, call_timeout)).await;
        match loaded.map_err(|it| it.to_string())?.map_err(|it| it.to_string())? {
            loaded if loaded.settings.tls.check >= self.least_check => Ok(loaded),
            _ => {
                Err("the server would be verified less than at the start: is sslrootcert gone?"
                    .into())
            }
        }
    }

    /// An address that is slow to answer may be dead, or a server that is waking up. So the next one
    /// is tried beside it, and not in its place.
    async fn connect_to_host(
        &self,
        host: &HostSettings,
        loaded: &Loaded,
        notices: &Notices,
    ) -> Result<(Session, Option<IpAddr>), StoreError> {
        let mut config = host.config.clone();
        self.config
            .ask_password(&host.name)
            .await
            .map_err(StoreError::unavailable)?
            .map(|password| config.password(password));
        let addresses = self.addresses(host).await.map_err(StoreError::unavailable)?;
        let head_start =
            HEAD_START.min(loaded.settings.connect_timeout / addresses.len().max(1) as u32);

        let (mut waiting, mut trying) = (addresses.into_iter(), FuturesUnordered::new());
        let mut causes = Vec::<StoreError>::new();
        loop {
            trying.extend(
                waiting.next().map(|address| {
                    let mut config = config.clone();
                    address.map(|address| config.hostaddr(address));
                    async move {
                        Ok((self.connect_to(&config, loaded, notices.clone()).await?, address))
                    }
                }),
            );
            match timeout(head_start, trying.next()).await {
                Ok(Some(Ok(connected))) => return Ok(connected),
                Ok(Some(Err(cause))) if !causes.contains(&cause) => causes.push(cause),
                Ok(None) => {
                    return Err(all_failed(
                        causes.into_iter().map(|it| (String::new(), it)).collect(),
                    ));
                }
                Ok(Some(Err(_))) | Err(_) => {}
            }
        }
    }

    /// `None` stands for the socket or the address that the host's settings have.
    async fn addresses(&self, host: &HostSettings) -> Result<Vec<Option<IpAddr>>, String> {
        if !host.needs_address {
            return Ok(vec![None]);
        }
        let found = lookup_host((&*host.name, host.port)).await;
        let found = found.map_err(|cause| format!("error connecting to server: {cause}"))?;
        let (mut addresses, last) =
            (Vec::from_iter(found.map(|it| Some(it.ip()))), self.last.lock().address);
        addresses.sort_by_key(|&address| address != last);
        addresses.dedup();
        Ok(addresses)
    }

    async fn connect_to(
        &self,
        config: &Config,
        loaded: &Loaded,
        notices: Notices,
    ) -> Result<Session, StoreError> {
        let mut connected = config.connect(loaded.tls.clone()).await;
        // As in libpq, `prefer` goes on without TLS if the server's rules allow only that.
        if config.get_ssl_mode() == SslMode::Prefer
            && loaded.settings.tls.check == Check::Nothing
            && connected
                .as_ref()
                .is_err_and(|it| it.code() == Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION))
        {
            let plain = config.clone().ssl_mode(SslMode::Disable).connect(loaded.tls.clone()).await;
            connected = plain.or(connected);
        }
        let (client, mut connection) = connected.map_err(|error| {
            let advice = tls::advice(&error).unwrap_or_default();
            classify(error, &advice)
        })?;
        let connection = tokio::spawn(async move {
            while let Some(Ok(message)) = poll_fn(|cx| connection.poll_message(cx)).await {
                if let (AsyncMessage::Notification(notice), Some(notices)) = (message, &notices) {
                    notices.send(notice).ok();
                }
            }
        });
        let mut session = Session {
            client,
            connection,
            is_direct: false,
            prepared: None,
            prepares: false,
            manual_time: None,
        };
        let survey = "SELECT current_setting('transaction_read_only'), pg_backend_pid()";
        let columns = session.simple(survey).await?;
        if columns[0] != "off" {
            return Err(StoreError::unavailable(
                "the server is a standby, or the session is read-only",
            ));
        }
        let backend = columns[1].parse().unwrap_or_default();
        session.is_direct = !self.is_behind_pooler() && is_direct(&session.client, backend).await;
        Ok(session)
    }

    /// Stops what a session is doing, and waits for that. Closing its socket would not: a backend
    /// that waits for a lock or a standby stays until it next has something to say.
    pub(super) async fn interrupt(&self, session: &Session, patience: Duration) {
        let tls = self.last.lock().tls.clone();
        let cancel = async {
            loop {
                session.client.cancel_token().cancel_query(tls.clone()).await.ok();
                tokio::time::sleep(Duration::from_millis(250)).await;
            }
        };
        tokio::select! {
            _ = session.simple("ROLLBACK") => {}
            _ = timeout(patience, cancel) => {}
        }
    }
}

/// One error for all the hosts or addresses that were tried, each with its label. It is a refusal only if
/// they all refused, and has the last one's source.
fn all_failed(causes: Vec<(String, StoreError)>) -> StoreError {
    let is_refusal = causes.iter().all(|(_, it)| matches!(it, StoreError::Rejected(_)));
    let (mut texts, mut last) = (Vec::new(), DatabaseError::from(""));
    for (label, cause) in causes {
        last = match cause {
            StoreError::Unavailable(cause) | StoreError::Rejected(cause) => cause,
            other => other.to_string().into(),
        };
        texts.push(format!("{label}{last}"));
    }
    last.text = texts.join("; ");
    if is_refusal { StoreError::Rejected(last) } else { StoreError::Unavailable(last) }
}

pub(super) struct SessionManager(pub(super) Arc<Connector>);

impl managed::Manager for SessionManager {
    type Type = Session;
    type Error = StoreError;

    async fn create(&self) -> Result<Session, StoreError> {
        self.0.used.notify_one();
        let mut session = self.0.connect(None).await?;
        if session.is_direct {
            session.settle().await?;
        }
        Ok(session)
    }

    async fn recycle(&self, session: &mut Session, _: &Metrics) -> RecycleResult<StoreError> {
        self.0.used.notify_one();
        if session.client.is_closed() { Err(RecycleError::message("it is closed")) } else { Ok(()) }
    }
}
