//! Gathering connection parameters as libpq does: from a URL or `key=value` pairs, then from a
//! service file, then from the environment.
//!
//! The driver's parser refuses many of libpq's keys, and does not say which were left out. No error
//! here quotes a value, because any part may be a password.

use std::{collections::BTreeMap, fs, path::PathBuf};

use percent_encoding::percent_decode_str;

use crate::durable::StoreError;

pub(super) type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

/// The keys that libpq also takes from a variable, which is mostly `PG` and the key in capitals.
const FROM_ENVIRONMENT: &str = "host hostaddr port user password passfile options sslmode sslcert sslkey \
    sslrootcert sslcrl sslcrldir sslnegotiation gssencmode requirepeer connect_timeout \
    dbname=PGDATABASE application_name=PGAPPNAME channel_binding=PGCHANNELBINDING \
    target_session_attrs=PGTARGETSESSIONATTRS load_balance_hosts=PGLOADBALANCEHOSTS \
    require_auth=PGREQUIREAUTH ssl_min_protocol_version=PGSSLMINPROTOCOLVERSION";

/// Parameters by their keys in lower case, and the folder of libpq's files.
#[derive(Default)]
pub(super) struct Given {
    pub(super) parameters: BTreeMap<String, String>,
    pub(super) home: Option<PathBuf>,
}

impl Given {
    /// An empty value is the same as none.
    fn set(&mut self, key: &str, value: &str) {
        let key = key.trim().to_ascii_lowercase();
        match value {
            "" => self.parameters.remove(&key),
            _ => self.parameters.insert(key, value.into()),
        };
    }

    fn fill(&mut self, key: &str, value: &str) {
        if !self.parameters.contains_key(key) {
            self.set(key, value);
        }
    }
}

pub(super) fn read(text: &str, environment: Environment<'_>) -> Result<Given, StoreError> {
    let mut given = Given { home: environment("HOME").map(PathBuf::from), ..Given::default() };
    let text = text.trim_start_matches('\u{feff}').trim();
    // As an environment file may leave them.
    let unquoted = |quote| text.strip_prefix(quote)?.strip_suffix(quote);
    let text = unquoted('"').or(unquoted('\'')).unwrap_or(text);
    match text.split_once("://").filter(|(scheme, _)| !scheme.contains('=')) {
        Some((scheme, rest)) if is_postgres(scheme) => read_url(rest, &mut given)?,
        None if text.contains('=') => read_pairs(text, &mut given)?,
        _ => {
            return Err(StoreError::setting(
                "the location is neither a postgres:// URL nor key=value pairs",
            ));
        }
    }
    read_aliases(&mut given)?;
    if let Some(service) = given.parameters.remove("service").or_else(|| environment("PGSERVICE")) {
        read_service(&service, environment, &mut given)?;
    }
    for entry in FROM_ENVIRONMENT.split_whitespace() {
        let usual = format!("PG{}", entry.to_ascii_uppercase());
        let (key, variable) = entry.split_once('=').unwrap_or((entry, &usual));
        environment(variable).inspect(|value| given.fill(key, value));
    }
    Ok(given)
}

/// JDBC puts a word before the scheme, and SQLAlchemy a driver after it.
fn is_postgres(scheme: &str) -> bool {
    let scheme = scheme.to_ascii_lowercase();
    matches!(scheme.trim_start_matches("jdbc:").split('+').next(), Some("postgres" | "postgresql"))
}

fn read_url(rest: &str, given: &mut Given) -> Result<(), StoreError> {
    let decode = |text: &str| match percent_decode_str(text).decode_utf8() {
        Ok(text) => Ok(text.into_owned()),
        Err(_) => Err(StoreError::setting("a %-escape in the URL is not UTF-8")),
    };
    // A stray `@` would move part of a password into a name that the server's errors repeat.
    let (credentials, rest) = rest.split_once('@').unwrap_or(("", rest));
    if rest.contains('@') || credentials.split_once('?').is_some_and(|(_, tail)| tail.contains('='))
    {
        return Err(StoreError::setting("write @ as %40 and ? as %3F inside the URL's values"));
    }
    let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
    let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (hosts, dbname) = place.split_once('/').unwrap_or((place, ""));
    let (hosts, ports): (Vec<_>, Vec<_>) = (hosts.split(','))
        .map(|host| match host.strip_prefix('[').and_then(|it| it.split_once(']')) {
            Some((address, port)) => (address, port.trim_start_matches(':')),
            None => host.split_once(':').unwrap_or((host, "")),
        })
        .unzip();
    let ports = if ports.concat().is_empty() { String::new() } else { ports.join(",") };
    for (key, value) in [
        ("user", user),
        ("password", password),
        ("host", &hosts.join(",")),
        ("port", &ports),
        ("dbname", dbname),
    ] {
        given.set(key, &decode(value)?);
    }
    for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
        let (key, value) = parameter
            .split_once('=')
            .ok_or_else(|| StoreError::setting("a parameter of the URL has no ="))?;
        given.set(&decode(key)?, &decode(value)?);
    }
    Ok(())
}

fn read_pairs(mut text: &str, given: &mut Given) -> Result<(), StoreError> {
    while !text.is_empty() {
        let pair = text.split_once('=').filter(|(key, _)| key.split_whitespace().count() == 1);
        let (key, rest) = pair.ok_or_else(|| {
            StoreError::setting("expected key=value: put a value with spaces in single quotes")
        })?;
        let (mut chars, mut value) = (rest.trim_start().chars(), String::new());
        let is_quoted = chars.as_str().starts_with('\'') && chars.next().is_some();
        loop {
            match chars.next() {
                Some('\\') => value.extend(chars.next()),
                Some('\'') if is_quoted => break,
                Some(c) if is_quoted || !c.is_whitespace() => value.push(c),
                None if is_quoted => return Err(StoreError::setting("a quote is not closed")),
                _ => break,
            }
        }
        if !key.eq_ignore_ascii_case("password")
            && value.split_once(';').is_some_and(|(_, tail)| tail.contains('='))
        {
            return Err(StoreError::setting(
                "separate key=value pairs with spaces, not semicolons",
            ));
        }
        given.set(key, &value);
        text = chars.as_str().trim_start();
    }
    Ok(())
}

/// Other drivers' ways to ask for TLS. Each counts as a mode that was given.
fn read_aliases(given: &mut Given) -> Result<(), StoreError> {
    for key in ["sslaccept", "ssl", "requiressl"] {
        let Some(value) = given.parameters.remove(key) else { continue };
        match (key, value.trim().to_ascii_lowercase().as_str()) {
            ("sslaccept", "strict") => {
                given
                    .parameters
                    .extract_if(.., |key, mode| key == "sslmode" && mode == "require")
                    .for_each(drop);
                given.fill("sslmode", "verify-full");
            }
            ("sslaccept", "accept_invalid_certs") | ("requiressl", "0") => {}
            (_, "true" | "1") => given.fill("sslmode", "require"),
            (_, "false" | "0") => given.fill("sslmode", "disable"),
            ("ssl", mode) => given.fill("sslmode", mode),
            _ => return Err(StoreError::setting(format!("{key} has a value that is not known"))),
        }
    }
    Ok(())
}

fn read_service(
    service: &str,
    environment: Environment<'_>,
    given: &mut Given,
) -> Result<(), StoreError> {
    let own = environment("PGSERVICEFILE")
        .map(PathBuf::from)
        .or_else(|| Some(given.home.as_ref()?.join(".pg_service.conf")));
    let shared = environment("PGSYSCONFDIR").unwrap_or("/etc/postgresql-common".into());
    for file in own.into_iter().chain([PathBuf::from(shared).join("pg_service.conf")]) {
        let text = fs::read_to_string(file).unwrap_or_default();
        let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
        let mut section = lines.skip_while(|line| *line != format!("[{service}]"));
        if section.next().is_some() {
            let lines = section
                .take_while(|line| !line.starts_with('['))
                .filter(|line| !line.starts_with('#'));
            for (key, value) in lines.filter_map(|line| line.split_once('=')) {
                given.fill(&key.trim().to_ascii_lowercase(), value.trim());
            }
            return Ok(());
        }
    }
    Err(StoreError::setting("no service file defines that service"))
}

/// The password of the first line of a password file that matches the host, port, database and user.
pub(super) fn find_password(file: &str, wanted: [&str; 4]) -> Option<String> {
    file.trim_start_matches('\u{feff}').lines().filter(|line| !line.starts_with('#')).find_map(
        |line| {
            let (mut fields, mut chars) = (vec![String::new()], line.chars());
            while let Some(c) = chars.next() {
                match c {
                    ':' => fields.push(String::new()),
                    '\\' => fields.last_mut()?.push(chars.next().unwrap_or(c)),
                    _ => fields.last_mut()?.push(c),
                }
            }
            let matches =
                fields.iter().zip(wanted).all(|(field, wanted)| field == "*" || field == wanted);
            fields.into_iter().nth(4).filter(|_| matches)
        },
    )
}
