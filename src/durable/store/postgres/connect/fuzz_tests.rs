//! Damaged connection strings. They are only parsed, and the only files read are the test's own.

#[path = "../../../../../tests/fuzz/harness/mod.rs"]
mod harness;

use std::{fs, time::Duration};

use harness::{Grammar, fuzz};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::{
    config::PostgresConfig,
    conninfo::{find_password, read},
    settings::interpret,
};
use crate::durable::error::StoreError;

#[rustfmt::skip]
const CONNECTIONS: Grammar = Grammar(&[
    ("location", "<url>|<url>|\"<url>\"\r\n|<pairs>|<pairs> <pair>"),
    ("url", "<scheme>://<user><hosts>/app|<scheme>://<user><hosts>/a%20b?<pair>&<pair>|\
        <scheme>://?host=<host>&password=hunter2&<pair>"),
    ("scheme", "postgres|postgresql|jdbc:postgresql|PostgreSQL+asyncpg"),
    ("user", "|ann@|ann:hunter2@|ann:a%40/hunter2@"),
    ("hosts", "<host>|<host>:<1-65535>|[::1]:<1-65535>,<host>"),
    ("host", "db.invalid|a.invalid|%2Frun%2Fdb"),
    ("pairs", "host=<host> <pair> password=hunter2|host = <host>,<host> port=1,2 password='a \\' hunter2' <pair>"),
    ("pair", "sslmode=<mode>|ssl=<mode>|ssl=true|sslaccept=strict|requiressl=<0-1>|sslrootcert=system|\
        <count>=<0-99>|<count>=<0-4294967295>|user=bob|dbname=app|options=-cx|hostaddr=::1|service=jobs|\
        load_balance_hosts=random|pgbouncer=true|channel_binding=require|sslnegotiation=direct|\
        target_session_attrs=primary|ssl_min_protocol_version=TLSv1.3|application_name=a@b|schema=public"),
    ("mode", "disable|prefer|require|verify-ca|verify-full|no-verify"),
    ("count", "connect_timeout|keepalives|keepalives_idle|keepalives_interval|keepalives_count|tcp_user_timeout"),
]);

#[test]
fn connection_strings() {
    let home = tempfile::tempdir().unwrap();
    fs::write(home.path().join(".pg_service.conf"), "[jobs]\nhost=db.invalid\nuser=ann").unwrap();
    fs::write(home.path().join(".pgpass"), "*:*:app:ann:a\\:b").unwrap();
    let environment = |name: &str| {
        matches!(name, "HOME" | "PGSYSCONFDIR").then(|| home.path().to_str().unwrap().to_owned())
    };
    fuzz(CONNECTIONS, "location", 1000, |text| {
        // The same damage serves for a password file.
        assert!(find_password(text, ["*"; 4]).is_none_or(|it| it.len() <= text.len()));
        let mut given = match read(&PostgresConfig::from_url(text), &environment) {
            Ok(given) => given,
            Err(error) => {
                assert!(
                    matches!(&error, StoreError::Setting(why) if !why.contains("hunter2")),
                    "{error}"
                );
                return false;
            }
        };
        let encode = |text| utf8_percent_encode(text, NON_ALPHANUMERIC);
        let pairs = given
            .parameters
            .iter()
            .map(|(key, value)| format!("{}={}&", encode(key), encode(value)));
        let again = PostgresConfig::from_url(format!("postgres://?{}", String::from_iter(pairs)));
        let again = read(&again, &environment);
        assert_eq!(again.map(|it| it.parameters).as_ref(), Ok(&given.parameters));

        given.parameters.remove("passfile");
        let has_password = given.parameters.contains_key("password");
        match interpret(given, Duration::from_secs(10)) {
            Ok(settings) => {
                assert!(!settings.hosts.is_empty() && !settings.connect_timeout.is_zero())
            }
            Err(error) => {
                assert!(!(has_password && error.to_string().contains("hunter2")), "{error}");
                return false;
            }
        }
        true
    });
}
