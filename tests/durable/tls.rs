//! `sslmode` and its companions, against servers with and without TLS.

use actix_chime::{
    Schedule, TimerActor,
    durable::{Jobs, Store, StoreError},
};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use x509_cert::{
    Certificate, Version,
    der::{Decode, EncodePem, pem::LineEnding},
};

use crate::{
    child::Child,
    place::{Kind, Place, QUICK},
    server::{PASSWORD, Server},
    world::*,
};

fn authority(name: &str) -> CertifiedIssuer<'static, KeyPair> {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

/// A certificate for `name` and its key, as PEM.
fn certify(name: &str, authority: &CertifiedIssuer<'_, KeyPair>) -> (String, String) {
    let (mut params, key) =
        (CertificateParams::new([name.into()]).unwrap(), KeyPair::generate().unwrap());
    params.distinguished_name.push(DnType::CommonName, name);
    (params.signed_by(&key, authority).unwrap().pem(), key.serialize_pem())
}

async fn store_one(url: &str) -> Result<(), StoreError> {
    let timers = TimerActor::builder().start().unwrap();
    let jobs = Jobs::builder(&timers, Store::postgres(url)).start().await?;
    jobs.schedule(WORK, "key", Schedule::after(secs(60)), &note("")).await.map(drop)
}

#[actix::test]
async fn each_sslmode_checks_what_it_says() {
    let (ours, theirs) = (authority("ours"), authority("theirs"));
    let (server, client) = (certify("localhost", &ours), certify("chime", &ours));
    // Only the database that makes the others can be reached without TLS.
    let rules = "host postgres all 127.0.0.1/32 scram-sha-256
                 hostssl db0 all 127.0.0.1/32 scram-sha-256
                 hostssl db1 all 127.0.0.1/32 cert";
    let root = ours.pem();
    let files = [
        ("server.crt", &*server.0),
        ("server.key", &server.1),
        ("ca", &root),
        ("pg_hba.conf", rules),
    ];
    let server = Server::start(&format!("{QUICK}\nssl = on\nssl_ca_file = 'ca'"), &files);
    let folder = tempfile::tempdir().unwrap();
    let file = |name: &str, text: &str| {
        std::fs::write(folder.path().join(name), text).unwrap();
        folder.path().join(name).display().to_string()
    };
    let (ours, theirs) = (file("ours", &root), file("theirs", &theirs.pem()));

    let by_address = server.database().await;
    let by_name = by_address.replace("127.0.0.1", "localhost");
    let by_certificate = server.database().await.replace(&format!(":{PASSWORD}"), "");
    let identity = format!("sslcert={}&sslkey={}", file("crt", &client.0), file("key", &client.1));
    for url in [
        by_address.clone(),
        format!("{by_address}?sslmode=require&channel_binding=require"),
        format!("{by_address}?sslmode=verify-ca&sslrootcert={ours}"),
        format!("{by_name}?hostaddr=127.0.0.1&sslmode=verify-full&sslrootcert={ours}"),
        format!("{by_certificate}?sslmode=require&{identity}"),
    ] {
        assert_eq!(store_one(&url).await, Ok(()), "{url}");
    }
    for (url, reason) in [
        (format!("{by_address}?sslmode=disable"), "pg_hba.conf"),
        (format!("{by_address}?sslmode=require&sslrootcert={theirs}"), "UnknownIssuer"),
        (format!("{by_address}?sslmode=verify-ca&sslrootcert={theirs}"), "UnknownIssuer"),
        (format!("{by_address}?sslmode=verify-full&sslrootcert={ours}"), "not valid for name"),
        (format!("{by_address}?sslmode=verify-full&sslrootcert={ours}.gone"), "sslrootcert"),
        (format!("{by_certificate}?sslmode=require"), "client certificate"),
    ] {
        let error = store_one(&url).await.unwrap_err().to_string();
        assert!(error.contains(reason), "{url}: {error}");
    }
    // The system's roots, if it has any, do not include ours.
    store_one(&format!("{by_name}?hostaddr=127.0.0.1&sslmode=verify-full")).await.unwrap_err();
}

#[actix::test]
async fn only_prefer_falls_back_to_plain_text() {
    let url = Place::new(Kind::Postgres).await.location;
    assert_eq!(store_one(&format!("{url}?sslmode=prefer")).await, Ok(()));
    let error = store_one(&format!("{url}?sslmode=require")).await.unwrap_err();
    assert!(error.to_string().contains("does not support TLS"), "{error}");
}

#[actix::test]
async fn a_version_1_certificate_serves_unverified_and_needs_its_issuer_to_be_verified() {
    let (key, params) = (KeyPair::generate().unwrap(), CertificateParams::default());
    let mut certificate = Certificate::from_der(params.self_signed(&key).unwrap().der()).unwrap();
    (certificate.tbs_certificate.version, certificate.tbs_certificate.extensions) =
        (Version::V1, None);
    let (certificate, key) = (certificate.to_pem(LineEnding::LF).unwrap(), key.serialize_pem());
    let roots = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&roots, authority("ours").pem()).unwrap();
    for version in ["TLSv1.2", "TLSv1.3"] {
        let settings = format!("{QUICK}\nssl = on\nssl_max_protocol_version = '{version}'");
        let server =
            Server::start(&settings, &[("server.crt", &certificate), ("server.key", &key)]);
        let url = server.database().await;
        assert_eq!(store_one(&url).await, Ok(()), "{version}");
        let newest =
            store_one(&format!("{url}?sslmode=require&ssl_min_protocol_version=TLSv1.3")).await;
        assert_eq!(newest.is_ok(), version == "TLSv1.3");
        let verified = format!("{url}?sslmode=verify-ca&sslrootcert={}", roots.path().display());
        assert!(store_one(&verified).await.unwrap_err().to_string().contains("UnknownIssuer"));
    }
}

#[actix::test]
async fn the_environment_can_ask_for_tls() {
    let mut command = std::process::Command::new(std::env::current_exe().unwrap());
    command.env("PGSSLMODE", "require");
    let mut child = Child::of(command, "reminders", &Place::new(Kind::Postgres).await.location);
    assert!(!child.wait().await);
    assert!(child.said("error: ").concat().contains("does not support TLS"));
}
