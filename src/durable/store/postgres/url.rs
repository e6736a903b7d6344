//! Reading a connection URL. No error here quotes it, because any part may be a password.

use std::{error::Error as _, path::PathBuf, time::Duration};

use percent_encoding::percent_decode_str;
use tokio_postgres::{Config, config::SslMode};

use super::tls::{Check, Tls};
use crate::durable::StoreError;

/// How long a connection may be silent before TCP asks whether its peer is still there.
const KEEPALIVE: Duration = Duration::from_secs(30);

/// Takes out the TLS parameters, which the driver does not know, and leaves the rest to it.
pub(super) fn parse(url: &str, timeout: Duration) -> Result<(Config, Tls), StoreError> {
    let (place, query) = split(url)?;
    let (mut tls, mut mode, mut others) = (Tls::default(), None, Vec::new());
    for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
        let (name, value) = parameter.split_once('=').unwrap_or((parameter, ""));
        let decoded = percent_decode_str(value).decode_utf8_lossy();
        match name.to_ascii_lowercase().as_str() {
            "sslmode" => mode = Some(decoded.trim().to_ascii_lowercase()),
            "sslrootcert" => tls.roots = Some(PathBuf::from(&*decoded)),
            "sslcert" => tls.certificate = Some(PathBuf::from(&*decoded)),
            "sslkey" => tls.key = Some(PathBuf::from(&*decoded)),
            name => others.push(format!("{name}={value}")),
        }
    }
    let parsed = format!("postgres://{place}?{}", others.join("&")).parse::<Config>();
    let mut config = parsed.map_err(|error| {
        // The driver names the parameter at fault, which may be the tail of such a password.
        let quotable = !others.iter().any(|parameter| parameter.starts_with("password="));
        match error.source().filter(|_| quotable) {
            Some(cause) => StoreError::setting(format!("the URL is not valid: {cause}")),
            None => StoreError::setting("the URL is not valid"),
        }
    })?;
    if config.get_hosts().is_empty() && config.get_hostaddrs().is_empty() {
        return Err(StoreError::setting("the URL names no host"));
    }
    config.ssl_mode(choose_mode(mode.as_deref(), &mut tls)?);
    if config.get_application_name().is_none() {
        config.application_name("actix-chime");
    }
    if config.get_connect_timeout().is_none() {
        // Half, so that a second host in the URL is tried in time.
        config.connect_timeout(timeout / 2);
    }
    if config.get_keepalives_idle() == Config::new().get_keepalives_idle() {
        config.keepalives_idle(KEEPALIVE);
    }
    Ok((config, tls))
}

/// Returns what lies between the scheme and the query, and the query.
fn split(url: &str) -> Result<(&str, &str), StoreError> {
    let ours =
        |scheme: &str| ["postgres", "postgresql"].iter().any(|it| scheme.eq_ignore_ascii_case(it));
    let Some((_, rest)) = url.trim().split_once("://").filter(|(scheme, _)| ours(scheme)) else {
        return Err(StoreError::setting("the URL does not begin with postgres://"));
    };
    // A stray `@` would move part of a password into a name that the server's errors repeat.
    let (credentials, host) = rest.split_once('@').unwrap_or(("", rest));
    let in_query = credentials.split_once('?').is_some_and(|(_, tail)| tail.contains('='));
    if host.contains('@') || in_query {
        return Err(StoreError::setting("write @ as %40 and ? as %3F inside the URL's values"));
    }
    let query = host.split_once('?').map_or("", |(_, query)| query);
    let place = &rest[..rest.len() - query.len()];
    Ok((place.strip_suffix('?').unwrap_or(place), query))
}

/// The modes mean what they do in libpq, where naming the roots also turns checking on.
fn choose_mode(mode: Option<&str>, tls: &mut Tls) -> Result<SslMode, StoreError> {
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
        None | Some("prefer" | "allow") => (SslMode::Prefer, unasked),
        Some("disable") => (SslMode::Disable, Check::Nothing),
        Some(_) => {
            return Err(StoreError::setting(
                "sslmode is one of disable, allow, prefer, require, verify-ca and verify-full",
            ));
        }
    };
    tls.check = check;
    Ok(mode)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(url: &str) -> Result<(Config, Tls), StoreError> {
        parse(url, Duration::from_secs(10))
    }

    #[test]
    fn case_and_spaces_change_nothing() {
        let (clean, _) = read("postgres://ann:pw@db:6543/app?sslmode=verify-full").unwrap();
        let (typed, tls) =
            read(" PostgreSQL://ann:pw@db:6543/app?SSLMode=Verify-Full&\r\n").unwrap();
        assert_eq!((typed, tls.check), (clean, Check::IssuerAndHost));
    }

    #[test]
    fn a_password_may_hold_reserved_characters() {
        let (config, _) = read("postgres://ann:a/b?c%40d@db/app?sslrootcert=%2Fca.pem").unwrap();
        assert_eq!(config.get_password(), Some(&b"a/b?c@d"[..]));
        assert_eq!(config.get_dbname(), Some("app"));
    }

    #[test]
    fn a_bad_url_is_refused_without_its_password() {
        for url in [
            "mysql://ann:hunter2@db/app",
            "postgres://ann:x@hunter2@db/app",
            "postgres://ann:hunter2@db:port/app",
            "postgres://ann:hunter2/app",
            "postgres://ann:hunter2@/app",
            "postgres://ann:hunter2@db/app?sslmode=hunter2",
            "postgres://ann:hunter2@db/app?sslmode=verify-ca",
            "postgres://ann:hunter2@db/app?sslmode=require&sslrootcert=system",
            "postgres://db/app?password=x&hunter2=y",
            "postgres://db/app?password=hunter2@x",
        ] {
            let Err(StoreError::Setting(text)) = read(url) else { panic!("{url} was accepted") };
            assert!(!text.contains("hunter2"), "{text}");
        }
    }
}
