//! Opening connections, and keeping a few.

mod conninfo;
#[cfg(test)]
mod fuzz_tests;
mod pooler;
mod settings;
mod tls;

use std::{
    future::poll_fn,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use deadpool::managed::{self, Metrics, RecycleError, RecycleResult};
use tokio::sync::mpsc::UnboundedSender;
use tokio_postgres::{AsyncMessage, Config, Notification, config::SslMode, error::SqlState};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::session::{Session, describe};
use crate::durable::StoreError;
use pooler::is_direct;
use settings::ConnectSettings;

pub(super) struct Connector {
    settings: ConnectSettings,
    tls: MakeRustlsConnect,
    /// The host that last worked, which is tried first.
    preferred: AtomicUsize,
}

impl Connector {
    pub(super) fn new(text: &str, timeout: Duration) -> Result<Self, StoreError> {
        let given = conninfo::read(text, &|name| std::env::var(name).ok())?;
        let settings = settings::interpret(given, timeout)?;
        Ok(Connector { tls: settings.tls.connector()?, settings, preferred: 0.into() })
    }

    pub(super) fn is_behind_pooler(&self) -> bool {
        self.settings.is_behind_pooler
    }

    /// Connects to the first host that answers in time and takes writes.
    pub(super) async fn connect(
        &self,
        notices: Option<UnboundedSender<Notification>>,
    ) -> Result<Session, StoreError> {
        let ConnectSettings { hosts, connect_timeout, .. } = &self.settings;
        let (first, mut causes) = (self.preferred.load(Relaxed), Vec::new());
        for index in (first..hosts.len()).chain(0..first) {
            let connecting = self.connect_to(&hosts[index], notices.clone());
            let cause = match tokio::time::timeout(*connect_timeout, connecting).await {
                Ok(Ok(session)) => {
                    self.preferred.store(index, Relaxed);
                    return Ok(session);
                }
                Ok(Err(cause)) => cause,
                Err(_) => format!("no answer in {connect_timeout:?}"),
            };
            causes.push(if hosts.len() > 1 {
                format!("host {}: {cause}", index + 1)
            } else {
                cause
            });
        }
        Err(StoreError::Unavailable(causes.join("; ")))
    }

    async fn connect_to(
        &self,
        config: &Config,
        notices: Option<UnboundedSender<Notification>>,
    ) -> Result<Session, String> {
        let mut connected = config.connect(self.tls.clone()).await;
        // As in libpq, `prefer` goes on without TLS if the server's rules allow only that.
        if config.get_ssl_mode() == SslMode::Prefer
            && !self.settings.tls.checks_server()
            && connected
                .as_ref()
                .is_err_and(|it| it.code() == Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION))
        {
            let plain = config.clone().ssl_mode(SslMode::Disable).connect(self.tls.clone()).await;
            connected = plain.or(connected);
        }
        let (client, mut connection) = connected.map_err(|error| describe(&error))?;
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
            lacks: None,
            is_direct: false,
            prepared: None,
            prepares: false,
        };
        let survey = "SELECT current_setting('transaction_read_only'), pg_backend_pid()";
        match session.simple(survey).await.map_err(StoreError::from) {
            Ok(columns) if columns[0] == "off" => {
                let backend = columns[1].parse().unwrap_or_default();
                session.is_direct =
                    !self.is_behind_pooler() && is_direct(&session.client, backend).await;

                Ok(session)
            }
            Ok(_) => Err("the server is a standby, or the session is read-only".into()),
            Err(StoreError::Unavailable(cause)) => Err(cause),
            Err(error) => Err(error.to_string()),
        }
    }

    /// Stops what a session is doing, and waits for that. Closing its socket would not: a backend
    /// that waits for a lock or a standby stays until it next has something to say.
    pub(super) async fn interrupt(&self, session: &Session, patience: Duration) {
        let cancel = async {
            loop {
                session.client.cancel_token().cancel_query(self.tls.clone()).await.ok();
                tokio::time::sleep(Duration::from_millis(250)).await;
            }
        };
        tokio::select! {
            _ = session.simple("ROLLBACK") => {}
            _ = tokio::time::timeout(patience, cancel) => {}
        }
    }
}

pub(super) struct SessionManager(pub(super) Arc<Connector>);

impl managed::Manager for SessionManager {
    type Type = Session;
    type Error = StoreError;

    async fn create(&self) -> Result<Session, StoreError> {
        let mut session = self.0.connect(None).await?;
        if session.is_direct {
            session.settle().await?;
        }
        Ok(session)
    }

    async fn recycle(&self, session: &mut Session, _: &Metrics) -> RecycleResult<StoreError> {
        if session.client.is_closed() { Err(RecycleError::message("it is closed")) } else { Ok(()) }
    }
}
