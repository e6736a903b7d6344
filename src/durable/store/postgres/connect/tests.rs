//! What connection strings, variables and files come to.

use std::{fs, time::Duration};

use tokio_postgres::{Config, config::SslMode};

use super::{
    config::PostgresConfig,
    conninfo::read,
    settings::{ConnectSettings, interpret},
    verify::Check,
};
use crate::durable::error::StoreError;

fn settings(text: &str, variables: &[(&str, &str)]) -> Result<ConnectSettings, StoreError> {
    let environment =
        |name: &str| variables.iter().find(|it| it.0 == name).map(|it| it.1.to_owned());
    interpret(read(&PostgresConfig::from_url(text), &environment)?, Duration::from_secs(10))
}

fn hosts(text: &str, variables: &[(&str, &str)]) -> Vec<Config> {
    settings(text, variables).unwrap().hosts.into_iter().map(|it| it.config).collect()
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
            .map(|it| (it.hosts[0].config.get_ssl_mode(), it.tls.check))
    };
    assert_eq!(check("host=db", "verify-full"), Ok((SslMode::Require, Check::IssuerAndHost)));
    assert_eq!(check("host=db ssl=true", "disable"), Ok((SslMode::Require, Check::Nothing)));
    assert_eq!(
        check("host=db sslmode=require sslaccept=strict", "disable"),
        check("host=db", "verify-full")
    );
    assert_eq!(check("host=/run/db", "require"), Ok((SslMode::Disable, Check::Nothing)));
    assert!(check("host=db", "verify").is_err());
    for text in [
        "jdbc:postgresql://db/app?ssl=true",
        "jdbc:postgresql://db/app?ssl",
        "jdbc:postgresql://db/app?ssl=&user=ann",
        "host=db sslmode=prefer sslaccept=strict",
        "host=db ssl=true sslaccept=strict",
    ] {
        assert_eq!(check(text, "disable"), check("host=db", "verify-full"), "{text}");
    }
    let asked = check("jdbc:postgresql://db/app?ssl=true&sslmode=require", "disable");
    assert_eq!(asked, Ok((SslMode::Require, Check::Nothing)));
}

#[test]
fn several_hosts_each_get_their_port() {
    let both = [hosts("host=a port=1", &[]), hosts("host=::1", &[])].concat();
    for text in ["postgres://a:1,[::1]", "postgres://?host=a,::1&port=1,5432", "host=a,::1 port=1,"]
    {
        assert_eq!(hosts(text, &[]), both, "{text}");
    }
}

#[test]
fn the_service_and_password_files_are_read() {
    let home = tempfile::tempdir().unwrap();
    let services = "[other]\nhost=x\n\n[jobs]\r\n# host=y\r\nhost = db\r\nuser=ann\r\nport=1\r\n[last]\ndbname=z";
    fs::write(home.path().join(".pg_service.conf"), services).unwrap();
    fs::write(home.path().join(".pgpass"), "db:1:*:ann:wrong\r\n*:2:ann:ann:a\\:b\r\n*:*:*:*:last")
        .unwrap();
    let found =
        hosts("service=jobs port=2", &[("HOME", home.path().to_str().unwrap()), ("PGHOST", "x")]);
    assert_eq!(found, hosts("host=db port=2 user=ann password=a:b", &[]));
}

#[test]
fn a_password_may_hold_reserved_characters() {
    let config = hosts("postgres://ann:a/b?c%40d@db/app?sslrootcert=%2Fca.pem", &[]).remove(0);
    assert_eq!((config.get_password(), config.get_dbname()), (Some(&b"a/b?c@d"[..]), Some("app")));
}

#[test]
fn an_at_sign_after_the_host_is_part_of_a_value() {
    for (url, pairs) in [
        ("postgres://db/app?application_name=a@b", "dbname=app application_name=a@b"),
        ("postgres://db:1/?user=a@b&password=c/@d", "port=1 user=a@b password=c/@d"),
        ("postgres://ann:p@db/app?options=a@b/c", "dbname=app user=ann password=p options=a@b/c"),
        ("postgres://db:1/a@b", "port=1 dbname=a@b"),
        ("postgres://ann@db/a@b", "user=ann dbname=a@b"),
        ("postgres://ann:a?b=c@db/app", "dbname=app user=ann password=a?b=c"),
        ("postgres://ann:12/b@db/app", "dbname=app user=ann password=12/b"),
    ] {
        assert_eq!(hosts(url, &[]), hosts(&format!("host=db {pairs}"), &[]), "{url}");
    }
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
        ("postgres://db?password=hunter2@x", "%40"),
        ("postgres://ann:x@y/hunter2@db/app", "%40"),
        ("host=db ssl=true sslmode=prefer", "weaker than ssl"),
        ("host=db ssl=verify-full sslmode=require", "weaker than ssl"),
        ("host=db requiressl=1 sslmode=disable", "weaker than requiressl"),
        ("host=db sslaccept=strict sslmode=no-verify", "weaker than sslaccept"),
        ("host=db ssl_max_protocol_version=TLSv1.1", "ssl_max_protocol_version"),
        ("host=db ssl_min_protocol_version=TLSv1.3 ssl_max_protocol_version=TLSv1.2", "above"),
        ("host=db min_protocol_version=3.2", "min_protocol_version"),
        ("host=db sslcertmode=require", "sslcertmode"),
        ("host=db sslpassword=hunter2", "sslpassword"),
        ("host=db require_auth=scram-sha-256", "require_auth"),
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
