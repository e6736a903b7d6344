//! What connection parameters mean. One that cannot be honoured is refused by name.

use std::{
    fs,
    path::{Path, PathBuf},
    str::FromStr,
    time::Duration,
};

use rustls::{SupportedProtocolVersion, version};
use tokio_postgres::{
    Config,
    config::{ChannelBinding, SslMode, SslNegotiation},
};

use super::{
    conninfo::{Given, find_password},
    tls::{Pem, Tls},
    verify::Check,
};
use crate::durable::error::StoreError;

/// How long a connection may be silent before TCP asks whether its peer is still there.
const KEEPALIVE: u64 = 30;

/// Where libpq looks for a socket, as Debian and Red Hat build it and by its own default.
const SOCKET_FOLDERS: [&str; 2] = ["/var/run/postgresql", "/tmp"];

/// What ORMs, other drivers and hosting providers add, and what libpq has that changes nothing here.
const IGNORED: &str = "schema currentschema search_path connection_limit connection_timeout pool_timeout \
    pool socket_timeout statement_cache_size statement-cache-capacity prepared_statements \
    preparethreshold pool_max_conns pool_min_conns pool_max_conn_lifetime pool_max_conn_idle_time \
    pool_health_check_period pool_mode default_query_exec_mode supa workaround uselibpqcompat \
    serverversion charset encoding timezone client_encoding sslcompression krbsrvname gsslib \
    gssdelegation max_protocol_version";

pub(super) struct ConnectSettings {
    /// In the order in which to try them.
    pub(super) hosts: Vec<HostSettings>,
    /// For each host, from the first packet to the first answer.
    pub(super) connect_timeout: Duration,
    pub(super) tls: Tls,
    pub(super) is_behind_pooler: bool,
}

pub(super) struct HostSettings {
    /// A name, an address or the folder of a socket.
    pub(super) name: String,
    pub(super) port: u16,
    /// Whether `name` has to be looked up.
    pub(super) needs_address: bool,
    pub(super) config: Config,
}

impl Given {
    fn take(&mut self, key: &str) -> Option<String> {
        self.parameters.remove(key)
    }

    fn number<T: FromStr>(&mut self, key: &str) -> Result<Option<T>, StoreError> {
        self.take(key).map(|text| parse(key, &text)).transpose()
    }

    /// One of some words, in any letter case.
    fn word(&mut self, key: &str, words: &'static str) -> Result<Option<&'static str>, StoreError> {
        let Some(text) = self.take(key) else { return Ok(None) };
        let word = words.split(", ").find(|word| word.eq_ignore_ascii_case(text.trim()));
        word.map(Some).ok_or_else(|| StoreError::setting(format!("{key} must be one of: {words}")))
    }

    fn list(&mut self, key: &str) -> Vec<String> {
        self.take(key).iter().flat_map(|it| it.split(',')).map(|it| it.trim().to_owned()).collect()
    }

    /// A file that is named, or else libpq's own if it is there.
    fn file(&mut self, key: &str, default: &str) -> Option<PathBuf> {
        let default = self.home.as_ref().map(|home| home.join(default));
        self.take(key).map(PathBuf::from).or(default.filter(|path| path.exists()))
    }

    /// The same, unless the application has given the file's contents.
    fn pem(&mut self, key: &'static str, default: &str) -> Option<Pem> {
        let file = self.file(key, default).map(Pem::File);
        self.contents.remove(key).map(Pem::Given).or(file)
    }
}

fn parse<T: FromStr>(key: &str, text: &str) -> Result<T, StoreError> {
    text.trim().parse().map_err(|_| StoreError::setting(format!("the {key} is not valid")))
}

pub(super) fn interpret(
    mut given: Given,
    call_timeout: Duration,
) -> Result<ConnectSettings, StoreError> {
    let has_password = given.parameters.contains_key("password");
    let (mut config, tls) = (session(&mut given)?, tls(&mut given)?);
    config.ssl_mode(tls.0);
    let mut hosts = hosts(&mut given, &config)?;
    if given.word("load_balance_hosts", "disable, random")? == Some("random") {
        fastrand::shuffle(&mut hosts);
    }
    // Only a server that takes writes is ever used.
    given.word("target_session_attrs", "any, read-write, primary")?;
    given.word("gssencmode", "disable, prefer")?;
    given.word("min_protocol_version", "3.0")?;
    let is_behind_pooler =
        matches!(given.word("pgbouncer", "true, false, 1, 0")?, Some("true" | "1"));
    // By default each host has its share of a call's time, with some left for the call.
    let share = call_timeout / (hosts.len() as u32 + 1).max(2);
    let connect_timeout = given.number::<i32>("connect_timeout")?.filter(|&seconds| seconds > 0);
    let connect_timeout =
        connect_timeout.map_or(share, |seconds| Duration::from_secs(seconds as u64));
    let connect_timeout = if hosts.len() > 1 {
        connect_timeout.min(share)
    } else {
        connect_timeout.max(call_timeout / 2)
    };
    IGNORED.split_whitespace().for_each(|key| _ = given.take(key));
    match given.parameters.keys().next() {
        None => Ok(ConnectSettings { hosts, connect_timeout, tls: tls.1, is_behind_pooler }),
        // It may be the tail of a password that was not escaped.
        Some(key) if has_password && !is_like_a_key(key) => {
            Err(StoreError::setting("a connection parameter is not supported"))
        }
        Some(key) => {
            Err(StoreError::setting(format!("the connection parameter {key:?} is not supported")))
        }
    }
}

fn is_like_a_key(key: &str) -> bool {
    key.bytes().all(|byte| byte.is_ascii_lowercase() || b"_-".contains(&byte))
}

/// What is the same for every host.
fn session(given: &mut Given) -> Result<Config, StoreError> {
    let mut config = Config::new();
    given.take("user").map(|user| config.user(user));
    given.take("password").map(|password| config.password(password));
    given.take("dbname").map(|dbname| config.dbname(dbname));
    given.take("options").map(|options| config.options(options));
    let names = ["application_name", "applicationname", "fallback_application_name"]
        .map(|key| given.take(key));
    // A migration tells the connections of earlier releases by this name.
    let name = names.into_iter().flatten().next();
    config.application_name(
        name.as_deref().unwrap_or(concat!("actix-chime ", env!("CARGO_PKG_VERSION"))),
    );
    config.keepalives(given.number::<u32>("keepalives")? != Some(0));
    let mut positive = |key| Ok::<_, StoreError>(given.number::<u32>(key)?.filter(|&it| it > 0));
    config.keepalives_idle(Duration::from_secs(
        positive("keepalives_idle")?.map_or(KEEPALIVE, u64::from),
    ));
    positive("keepalives_interval")?
        .map(|it| config.keepalives_interval(Duration::from_secs(it.into())));
    positive("keepalives_count")?
        .or(positive("keepalives_retries")?)
        .map(|it| config.keepalives_retries(it));
    positive("tcp_user_timeout")?
        .map(|it| config.tcp_user_timeout(Duration::from_millis(it.into())));
    config.channel_binding(match given.word("channel_binding", "disable, prefer, require")? {
        Some("disable") => ChannelBinding::Disable,
        Some("require") => ChannelBinding::Require,
        _ => ChannelBinding::Prefer,
    });
    if given.word("sslnegotiation", "postgres, direct")? == Some("direct") {
        config.ssl_negotiation(SslNegotiation::Direct);
    }
    Ok(config)
}

/// The modes mean what they do in libpq, where having the roots also turns checking on.
fn tls(given: &mut Given) -> Result<(SslMode, Tls), StoreError> {
    let mode = given
        .word("sslmode", "disable, allow, prefer, require, verify-ca, verify-full, no-verify")?;
    let mut roots = given.pem("sslrootcert", ".postgresql/root.crt");
    let system_roots =
        roots.take_if(|it| matches!(it, Pem::File(path) if path == "system")).is_some();
    let unasked = if roots.is_some() { Check::Issuer } else { Check::Nothing };
    let (mode, check) = match mode {
        Some("verify-full") => (SslMode::Require, Check::IssuerAndHost),
        None if system_roots => (SslMode::Require, Check::IssuerAndHost),
        // Anyone can have a certificate from a public authority, so only the name proves anything.
        Some(_) if system_roots => {
            return Err(StoreError::setting("sslrootcert=system needs sslmode=verify-full"));
        }
        Some("verify-ca") if roots.is_none() => {
            return Err(StoreError::setting("sslmode=verify-ca needs sslrootcert"));
        }
        Some("verify-ca" | "require") => (SslMode::Require, unasked),
        Some("no-verify") => (SslMode::Require, Check::Nothing),
        Some("disable") => (SslMode::Disable, Check::Nothing),
        _ => (SslMode::Prefer, unasked),
    };

    let names_revoked = given.parameters.contains_key("sslcrl") && mode != SslMode::Disable;
    if names_revoked && check == Check::Nothing {
        return Err(StoreError::setting("sslcrl needs a mode that verifies, and sslrootcert"));
    }
    // As in libpq, the usual list belongs with a file of roots.
    let applies = names_revoked || check != Check::Nothing && roots.is_some();
    let revoked = given.pem("sslcrl", ".postgresql/root.crl").filter(|_| applies);
    let identity = identity(given)?.filter(|_| mode != SslMode::Disable);
    let sends_name = given.word("sslsni", "0, 1")? != Some("0");
    Ok((mode, Tls { check, roots, revoked, identity, versions: versions(given)?, sends_name }))
}

/// The client's certificate and key.
fn identity(given: &mut Given) -> Result<Option<[Pem; 2]>, StoreError> {
    let names_key = given.parameters.contains_key("sslkey");
    let certificate = given.pem("sslcert", ".postgresql/postgresql.crt");
    let key = given.pem("sslkey", ".postgresql/postgresql.key");
    match (given.word("sslcertmode", "disable, allow")?, certificate, key) {
        (Some("disable"), ..) => Ok(None),
        (_, Some(certificate), Some(key)) => Ok(Some([certificate, key])),
        (_, None, _) if !names_key => Ok(None),
        _ => Err(StoreError::setting("sslcert and sslkey go together")),
    }
}

/// rustls has nothing older than TLS 1.2.
fn versions(given: &mut Given) -> Result<Vec<&'static SupportedProtocolVersion>, StoreError> {
    let oldest = given.word("ssl_min_protocol_version", "TLSv1, TLSv1.1, TLSv1.2, TLSv1.3")?;
    match (oldest, given.word("ssl_max_protocol_version", "TLSv1.2, TLSv1.3")?) {
        (Some("TLSv1.3"), Some("TLSv1.2")) => {
            Err(StoreError::setting("ssl_min_protocol_version is above ssl_max_protocol_version"))
        }
        (Some("TLSv1.3"), _) => Ok(vec![&version::TLS13]),
        (_, Some("TLSv1.2")) => Ok(vec![&version::TLS12]),
        _ => Ok(rustls::DEFAULT_VERSIONS.to_vec()),
    }
}

fn hosts(given: &mut Given, shared: &Config) -> Result<Vec<HostSettings>, StoreError> {
    let (hosts, addresses, ports) =
        (given.list("host"), given.list("hostaddr"), given.list("port"));
    let count = hosts.len().max(addresses.len()).max(1);
    if ports.len() > 1 && ports.len() != count
        || ![0, count].contains(&hosts.len())
        || ![0, count].contains(&addresses.len())
    {
        return Err(StoreError::setting(
            "the lists of hosts, addresses and ports differ in length",
        ));
    }
    let passwords = given.file("passfile", ".pgpass").filter(|_| shared.get_password().is_none());
    let passwords = passwords.and_then(|path| fs::read_to_string(path).ok()).unwrap_or_default();
    let host = |index: usize| {
        let at = |list: &'_ [String], index| {
            list.get(index).cloned().filter(|it: &String| !it.is_empty())
        };
        let port = at(&ports, index.min(ports.len().saturating_sub(1)))
            .map_or(Ok(5432), |it| parse("port", &it))?;
        let (mut config, address) = (shared.clone(), at(&addresses, index));
        let has_socket =
            |folder: &&str| Path::new(folder).join(format!(".s.PGSQL.{port}")).exists();
        let host = at(&hosts, index)
            .or(address.clone())
            .or_else(|| SOCKET_FOLDERS.into_iter().find(has_socket).map(Into::into));
        let host = host.ok_or_else(|| {
            StoreError::setting("no host is named, and no server has a socket in the usual places")
        })?;
        let needs_address = address.is_none() && !host.starts_with('/');
        if let Some(address) = address {
            config.hostaddr(parse("hostaddr", &address)?);
        } else if host.starts_with('/') {
            // As in libpq: a socket does not leave the machine, and the server offers no TLS on it.
            config.ssl_mode(SslMode::Disable).ssl_negotiation(SslNegotiation::Postgres);
        }
        let user = config
            .get_user()
            .map(String::from)
            .or_else(|| whoami::username().ok())
            .unwrap_or_default();
        let name = if SOCKET_FOLDERS.contains(&&*host) { "localhost" } else { &host };
        let password = find_password(
            &passwords,
            [name, &port.to_string(), config.get_dbname().unwrap_or(&user), &user],
        );
        password.map(|password| config.password(password));
        config.host(&host).port(port);
        Ok(HostSettings { name: host, port, needs_address, config })
    };
    (0..count).map(host).collect()
}
