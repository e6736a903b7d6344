//! Gathering connection parameters as libpq does: from a URL or `key=value` pairs, then from a
//! service file, then from the environment.
//!
//! The driver's parser refuses many of libpq's keys, and does not say which were left out. No error
//! here quotes a value, because any part may be a password.

use std::{collections::BTreeMap, fs, path::PathBuf, sync::Arc};

use percent_encoding::percent_decode_str;

use super::config::PostgresConfig;
use crate::durable::error::StoreError;

pub(super) type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

/// The keys that libpq also takes from a variable, which is mostly `PG` and the key in capitals.
const FROM_ENVIRONMENT: &str = "host hostaddr port user password passfile options sslmode sslcert sslkey \
    sslrootcert sslcrl sslcrldir sslsni sslcertmode sslnegotiation gssencmode requirepeer connect_timeout \
    dbname=PGDATABASE application_name=PGAPPNAME channel_binding=PGCHANNELBINDING \
    target_session_attrs=PGTARGETSESSIONATTRS load_balance_hosts=PGLOADBALANCEHOSTS \
    require_auth=PGREQUIREAUTH ssl_min_protocol_version=PGSSLMINPROTOCOLVERSION \
    ssl_max_protocol_version=PGSSLMAXPROTOCOLVERSION min_protocol_version=PGMINPROTOCOLVERSION";

/// Parameters by their keys in lower case, and the folder of libpq's files.
#[derive(Default)]
pub(super) struct Given {
    pub(super) parameters: BTreeMap<String, String>,
    /// What stands in for a file, by the parameter that would name it.
    pub(super) contents: BTreeMap<&'static str, Arc<[u8]>>,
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

pub(super) fn read(
    config: &PostgresConfig,
    environment: Variables<'_>,
) -> Result<Given, StoreError> {
    let (home, contents) = (environment("HOME").map(PathBuf::from), config.contents.clone());
    let mut given = Given { home, contents, ..Given::default() };
    let is_jdbc = config.url.as_ref().map_or(Ok(false), |text| read_text(text, &mut given))?;
    config.parameters.iter().for_each(|(key, value)| given.set(key, value));
    read_aliases(&mut given, is_jdbc)?;
    if given.contents.contains_key("sslrootcert") {
        given.fill("sslmode", "verify-full");
    }
    if let Some(service) = given.parameters.remove("service").or_else(|| environment("PGSERVICE")) {
        read_service(&service, environment, &mut given)?;
    }
    for entry in FROM_ENVIRONMENT.split_whitespace() {
        let usual = format!("PG{}", entry.to_ascii_uppercase());
        let (key, variable) = entry.split_once('=').unwrap_or((entry, &usual));
        environment(variable).inspect(|value| given.fill(key, value));
    }
    if environment("PGREQUIRESSL").is_some_and(|it| it.starts_with('1')) {
        given.fill("sslmode", "require");
    }
    Ok(given)
}

/// Returns whether it is a URL for the JDBC driver.
fn read_text(text: &str, given: &mut Given) -> Result<bool, StoreError> {
    let text = text.trim_start_matches('\u{feff}').trim();
    // As an environment file may leave them.
    let unquoted = |quote| text.strip_prefix(quote)?.strip_suffix(quote);
    let text = unquoted('"').or(unquoted('\'')).unwrap_or(text);
    match text.split_once("://").filter(|(scheme, _)| !scheme.contains('=')) {
        Some((scheme, rest)) if is_postgres(scheme) => {
            let is_jdbc = scheme.to_ascii_lowercase().starts_with("jdbc:");
            read_url(rest, is_jdbc, given).map(|()| is_jdbc)
        }
        None if text.contains('=') => read_pairs(text, given).map(|()| false),
        _ => Err(StoreError::setting(
            "the location is neither a postgres:// URL nor key=value pairs",
        )),
    }
}

/// JDBC puts a word before the scheme, and SQLAlchemy a driver after it.
fn is_postgres(scheme: &str) -> bool {
    let scheme = scheme.to_ascii_lowercase();
    matches!(scheme.trim_start_matches("jdbc:").split('+').next(), Some("postgres" | "postgresql"))
}

/// Splits the user and password off a URL without its scheme.
///
/// For libpq they end at an `@` before the first `/`, so a later `@` is part of a value. Other drivers
/// let a password hold a `/`, which we take where libpq's reading would make no sense.
fn split_credentials(url: &str) -> Result<(&str, &str), StoreError> {
    let Some((before, after)) = url.split_once('@') else { return Ok(("", url)) };
    let has_host = |text: &str| {
        let hosts = text.split(['/', '?']).next().unwrap_or(text).split(',');
        let mut ports = hosts.filter_map(|it| it.rsplit(']').next()?.split_once(':'));
        ports.all(|(_, port)| port.bytes().all(|byte| byte.is_ascii_digit()))
    };
    let is_in_query = before.split_once('?').is_some_and(|(_, query)| query.contains('='));
    if before.contains('/') && has_host(before) && (is_in_query || !after.contains('/')) {
        return Ok(("", url));
    }
    // A stray `@` would move part of a password into a name that the server's errors repeat.
    let (place, _) = after.split_once('?').unwrap_or((after, ""));
    let stray =
        place.split_once('@').filter(|(name, rest)| !name.contains('/') || rest.contains('/'));
    if stray.is_some() || is_in_query && has_host(before) {
        return Err(StoreError::setting("write @ as %40 and ? as %3F inside the URL's values"));
    }
    Ok((before, after))
}

fn read_url(rest: &str, is_jdbc: bool, given: &mut Given) -> Result<(), StoreError> {
    let decode = |text: &str| match percent_decode_str(text).decode_utf8() {
        Ok(text) => Ok(text.into_owned()),
        Err(_) => Err(StoreError::setting("a %-escape in the URL is not UTF-8")),
    };
    let (credentials, rest) = split_credentials(rest)?;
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
        // To that driver, `ssl` needs no value.
        let is_bare_ssl = is_jdbc && parameter.trim_end_matches('=').eq_ignore_ascii_case("ssl");
        let (key, value) = if is_bare_ssl { "ssl=true" } else { parameter }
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
fn read_aliases(given: &mut Given, is_jdbc: bool) -> Result<(), StoreError> {
    for key in ["ssl", "requiressl", "sslaccept"] {
        let Some(value) = given.parameters.remove(key) else { continue };
        let value = value.trim().to_ascii_lowercase();
        let asked = match (key, &*value) {
            ("sslaccept", "strict") => "verify-full",
            ("sslaccept", "accept_invalid_certs") | ("requiressl", "0") => continue,
            ("ssl", "true" | "1") if is_jdbc => "verify-full",
            ("ssl" | "requiressl", "true" | "1") => "require",
            ("ssl" | "requiressl", "false" | "0") => "disable",
            ("ssl", mode) => mode,
            _ => return Err(StoreError::setting(format!("{key} has a value that is not known"))),
        };
        let mode = given.parameters.get("sslmode").map(|mode| mode.trim().to_ascii_lowercase());
        let may_be_plain = |mode| matches!(mode, "disable" | "allow" | "prefer");
        let is_weaker = |mode| match (key, mode) {
            ("sslaccept", mode) => matches!(mode, "disable" | "no-verify"),
            // Beside `ssl=true`, a mode says how much to verify.
            _ if matches!(&*value, "true" | "1") => may_be_plain(mode),
            _ => !may_be_plain(asked) && mode != asked && mode != "verify-full",
        };
        match mode.as_deref() {
            Some(mode) if is_weaker(mode) => {
                return Err(StoreError::setting(format!("sslmode is weaker than {key} asks for")));
            }
            Some("allow" | "prefer" | "require" | "verify-ca") if key == "sslaccept" => {
                given.set("sslmode", asked);
            }
            _ => given.fill("sslmode", asked),
        }
    }
    Ok(())
}

fn read_service(
    service: &str,
    environment: Variables<'_>,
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
