//! What connection parameters mean. One that cannot be honoured is refused by name.

use std::{
    fs,
    path::{Path, PathBuf},
    str::FromStr,
    time::Duration,
};

use tokio_postgres::{
    Config,
    config::{ChannelBinding, SslMode, SslNegotiation},
};

use super::{
    conninfo::{Given, find_password},
    tls::{Check, Tls},
};
use crate::durable::StoreError;

/// How long a connection may be silent before TCP asks whether its peer is still there.
const KEEPALIVE: u64 = 30;

/// Where libpq looks for a socket, as Debian and Red Hat build it and by its own default.
const SOCKET_FOLDERS: [&str; 2] = ["/var/run/postgresql", "/tmp"];

/// What ORMs, other drivers and hosting providers add, and what libpq has that changes nothing here.
const IGNORED: &str = "schema currentschema search_path connection_limit connection_timeout pool_timeout \
    pool socket_timeout statement_cache_size statement-cache-capacity prepared_statements \
    preparethreshold pool_max_conns pool_min_conns pool_max_conn_lifetime pool_max_conn_idle_time \
    pool_health_check_period pool_mode default_query_exec_mode supa workaround uselibpqcompat \
    serverversion charset encoding timezone client_encoding sslcompression sslsni krbsrvname gsslib \
    gssdelegation ssl_max_protocol_version min_protocol_version max_protocol_version";

pub(super) struct ConnectSettings {
    /// One for each host, in the order in which to try them.
    pub(super) hosts: Vec<Config>,
    /// For each host, from the first packet to the first answer.
    pub(super) connect_timeout: Duration,
    pub(super) tls: Tls,
    pub(super) is_behind_pooler: bool,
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
    // Builds of format 1 are known by having the name alone.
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
    let mut tls = Tls {
        check: Check::Nothing,
        roots: given.file("sslrootcert", ".postgresql/root.crt"),
        certificate: given.file("sslcert", ".postgresql/postgresql.crt"),
        key: given.file("sslkey", ".postgresql/postgresql.key"),
        only_1_3: given.word("ssl_min_protocol_version", "TLSv1, TLSv1.1, TLSv1.2, TLSv1.3")?
            == Some("TLSv1.3"),
    };
    let system_roots = tls.roots.take_if(|roots| roots.as_os_str() == "system").is_some();
    let unasked = if tls.roots.is_some() { Check::Issuer } else { Check::Nothing };
    let (mode, check) = match mode {
        Some("verify-full") => (SslMode::Require, Check::IssuerAndHost),
        None if system_roots => (SslMode::Require, Check::IssuerAndHost),
        // Anyone can have a certificate from a public authority, so only the name proves anything.
        Some(_) if system_roots => {
            return Err(StoreError::setting("sslrootcert=system needs sslmode=verify-full"));
        }
        Some("verify-ca") if tls.roots.is_none() => {
            return Err(StoreError::setting("sslmode=verify-ca needs sslrootcert"));
        }
        Some("verify-ca" | "require") => (SslMode::Require, unasked),
        Some("no-verify") => (SslMode::Require, Check::Nothing),
        Some("disable") => (SslMode::Disable, Check::Nothing),
        _ => (SslMode::Prefer, unasked),
    };
    Ok((mode, Tls { check, ..tls }))
}

fn hosts(given: &mut Given, shared: &Config) -> Result<Vec<Config>, StoreError> {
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
        if let Some(address) = address {
            config.hostaddr(parse("hostaddr", &address)?);
        } else if host.starts_with('/') {
            // As in libpq: a socket does not leave the machine, and the server offers no TLS on it.
            config.ssl_mode(SslMode::Disable).ssl_negotiation(SslNegotiation::Postgres);
        }
        let user = config
            .get_user()
            .map(String::from)
            .or_else(|| std::env::var("USER").ok())
            .unwrap_or_default();
        let name = if SOCKET_FOLDERS.contains(&&*host) { "localhost" } else { &host };
        let password = find_password(
            &passwords,
            [name, &port.to_string(), config.get_dbname().unwrap_or(&user), &user],
        );
        password.map(|password| config.password(password));
        config.host(host).port(port);
        Ok(config)
    };
    (0..count).map(host).collect()
}

#[cfg(test)]
mod tests {
    use super::{super::conninfo::read, *};

    fn settings(text: &str, variables: &[(&str, &str)]) -> Result<ConnectSettings, StoreError> {
        let environment =
            |name: &str| variables.iter().find(|it| it.0 == name).map(|it| it.1.to_owned());
        interpret(read(text, &environment)?, Duration::from_secs(10))
    }

    fn hosts(text: &str, variables: &[(&str, &str)]) -> Vec<Config> {
        settings(text, variables).unwrap().hosts
    }

    #[test]
    fn every_way_to_write_one_connection_gives_the_same() {
        let clean = hosts("postgres://ann:p%20w@db:6543/app?sslmode=require", &[]);
        for text in [
            " PostgreSQL://ann:p%20w@db:6543/app?SSLMode=Require&\r\n",
            "\u{feff}\"postgresql+asyncpg://ann:p w@db:6543/app?ssl=require\"",
            "jdbc:postgresql://db:6543/app?user=ann&password=p%20w&ssl=true",
            "postgres://ann:p%20w@other:1/app?host=db&port=6543&sslmode=require&schema=public&connection_limit=5",
            "host=db port = 6543\tdbname=app\r\nUser=ann password='p w' sslmode=require",
            r"host=db port=6543 dbname=app user=ann password=p\ w ssl=1 target_session_attrs=primary",
        ] {
            assert_eq!(hosts(text, &[]), clean, "{text}");
        }
        let variables = [
            ("PGHOST", "db"),
            ("PGPORT", "6543"),
            ("PGDATABASE", "app"),
            ("PGUSER", "bob"),
            ("PGPASSWORD", "p w"),
            ("PGSSLMODE", "require"),
        ];
        assert_eq!(hosts("postgres://ann@", &variables), clean);
    }

    #[test]
    fn the_environment_fills_in_a_mode_and_never_weakens_one() {
        let check = |text, mode| {
            settings(text, &[("PGSSLMODE", mode)])
                .map(|it| (it.hosts[0].get_ssl_mode(), it.tls.check))
        };
        assert_eq!(check("host=db", "verify-full"), Ok((SslMode::Require, Check::IssuerAndHost)));
        assert_eq!(check("host=db ssl=true", "disable"), Ok((SslMode::Require, Check::Nothing)));
        assert_eq!(
            check("host=db sslmode=require sslaccept=strict", "disable"),
            check("host=db", "verify-full")
        );
        assert_eq!(check("host=/run/db", "require"), Ok((SslMode::Disable, Check::Nothing)));
        assert!(check("host=db", "verify").is_err());
    }

    #[test]
    fn several_hosts_each_get_their_port() {
        let both = [hosts("host=a port=1", &[]), hosts("host=::1", &[])].concat();
        for text in
            ["postgres://a:1,[::1]", "postgres://?host=a,::1&port=1,5432", "host=a,::1 port=1,"]
        {
            assert_eq!(hosts(text, &[]), both, "{text}");
        }
    }

    #[test]
    fn the_service_and_password_files_are_read() {
        let home = tempfile::tempdir().unwrap();
        let services = "[other]\nhost=x\n\n[jobs]\r\n# host=y\r\nhost = db\r\nuser=ann\r\nport=1\r\n[last]\ndbname=z";
        fs::write(home.path().join(".pg_service.conf"), services).unwrap();
        fs::write(
            home.path().join(".pgpass"),
            "db:1:*:ann:wrong\r\n*:2:ann:ann:a\\:b\r\n*:*:*:*:last",
        )
        .unwrap();
        let found = hosts(
            "service=jobs port=2",
            &[("HOME", home.path().to_str().unwrap()), ("PGHOST", "x")],
        );
        assert_eq!(found, hosts("host=db port=2 user=ann password=a:b", &[]));
    }

    #[test]
    fn a_password_may_hold_reserved_characters() {
        let config = hosts("postgres://ann:a/b?c%40d@db/app?sslrootcert=%2Fca.pem", &[]).remove(0);
        assert_eq!(
            (config.get_password(), config.get_dbname()),
            (Some(&b"a/b?c@d"[..]), Some("app"))
        );
    }

    #[test]
    fn a_refusal_names_its_cause_and_not_the_password() {
        for (text, cause) in [
            ("", "neither"),
            ("mysql://ann:hunter2@db/app", "neither"),
            ("postgres://ann:x@hunter2@db/app", "%40"),
            ("postgres://ann:hunter2@db:port/app", "port"),
            ("postgres://ann:hunter2/app", "port"),
            ("postgres://ann:hunter2@:1/app", "no host"),
            ("postgres://ann:hunter2@db/app?sslmode=hunter2", "sslmode"),
            ("postgres://ann:hunter2@db/app?sslmode=verify-ca", "sslrootcert"),
            ("postgres://ann:hunter2@db/app?sslmode=require&sslrootcert=system", "verify-full"),
            ("postgres://ann:hunter2@db/app?sslcrl=revoked.pem", "sslcrl"),
            ("postgres://db/app?password=x&hunter2=y", "not supported"),
            ("postgres://db/app?password=hunter2@x", "%40"),
            ("Host=db;Username=ann;Password=hunter2", "semicolons"),
            ("host=db password=my hunter2", "quotes"),
            ("host=db password='hunter2", "not closed"),
            ("host=a,b port=1,2,3", "length"),
            ("host=db target_session_attrs=standby", "primary"),
            ("host=db gssencmode=require", "gssencmode"),
            ("service=hunter2", "service"),
        ] {
            let Err(StoreError::Setting(why)) = settings(text, &[]) else {
                panic!("{text} was accepted")
            };
            assert!(why.contains(cause) && !why.contains("hunter2"), "{text}: {why}");
        }
    }
}
