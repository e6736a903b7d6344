//! Certificates as OpenSSL makes them, beside `psql`.

use crate::{
    beside_psql::{Home, named},
    server::PASSWORD,
};

const FULL: &str = "sslmode=verify-full&sslrootcert=root.crt";
const AUTHORITY: &str = "basicConstraints = critical, CA:TRUE";

fn with_root() -> Home {
    let home = Home::new();
    home.self_signed("root", "root", "");
    home
}

#[test]
fn a_self_signed_certificate_is_its_own_root() {
    let home = Home::new();
    home.self_signed("root", "db.test", "");
    home.self_signed("twin", "db.test", "");
    let server = home.serve(&["root"], "", &[]);
    home.both_connect(&named(&server, "db.test", FULL));
    home.both_connect(&named(&server, "other.test", "sslmode=require&sslrootcert=root.crt"));
    home.both_refuse(&named(&server, "other.test", FULL), "not valid for name \"other.test\"");
    home.both_refuse(&named(&server, "db.test", &FULL.replace("root.", "twin.")), "certificate");
}

#[test]
fn a_chain_without_extensions_is_verified() {
    let home = with_root();
    home.self_signed("twin", "root", "");
    home.issue("middle", "middle", "root", AUTHORITY);
    home.issue("leaf", "db.test", "middle", "");
    for version in ["TLSv1.2", "TLSv1.3"] {
        let server = home.serve(
            &["leaf", "middle"],
            &format!("ssl_max_protocol_version = '{version}'"),
            &[],
        );
        home.both_connect(&named(&server, "DB.test", FULL));
        home.both_refuse(&named(&server, "other.test", FULL), "not valid for name");
        home.both_refuse(
            &named(&server, "db.test", &FULL.replace("root.", "twin.")),
            "certificate",
        );
    }
}

#[test]
fn only_a_sound_chain_vouches_for_a_common_name() {
    let home = with_root();
    home.issue("last", "last", "root", &format!("{AUTHORITY}, pathlen:0"));
    let limited = format!("{AUTHORITY}\nnameConstraints = permitted;DNS:example.test");
    for (issuer, middle, leaf) in [
        ("root", "", ""),
        ("root", "basicConstraints = CA:FALSE", ""),
        ("root", &format!("{AUTHORITY}\nkeyUsage = digitalSignature"), ""),
        ("root", &format!("{AUTHORITY}\nextendedKeyUsage = clientAuth"), ""),
        ("last", AUTHORITY, ""),
        ("root", &limited, ""),
        ("root", &limited, "basicConstraints = CA:FALSE"),
    ] {
        home.issue("middle", "middle", issuer, middle);
        home.issue("leaf", "db.test", "middle", leaf);
        let server = home.serve(&["leaf", "middle", "last"], "", &[]);
        home.both_refuse(&named(&server, "db.test", FULL), "certificate");
    }
    home.issue("leaf", "db.test", "root", "");
    home.openssl("x509 -req -in request -days -1 -CA root.crt -CAkey root.key -out leaf.crt");
    home.both_refuse(&named(&home.serve(&["leaf"], "", &[]), "db.test", FULL), "xpired");
}

#[test]
fn the_common_name_counts_unless_there_is_an_alternative_of_its_kind() {
    let home = with_root();
    for (common_name, extensions, right, wrong) in [
        ("*.db.test", "basicConstraints = CA:FALSE", "a.db.test", "a.b.db.test"),
        ("db.test", "subjectAltName = IP:127.0.0.1", "db.test", "127.0.0.2"),
        ("db.test", "subjectAltName = DNS:other.test", "other.test", "db.test"),
        ("127.0.0.1", "subjectAltName = DNS:db.test", "127.0.0.1", "127.0.0.2"),
    ] {
        home.issue("leaf", common_name, "root", extensions);
        let server = home.serve(&["leaf"], "", &[]);
        home.both_connect(&named(&server, right, FULL));
        home.both_refuse(&named(&server, wrong, FULL), "not valid for name");
    }
}

#[test]
fn a_key_that_cannot_be_checked_is_named() {
    let home = Home::new();
    home.self_signed("root", "db.test", "-newkey ec -pkeyopt ec_paramgen_curve:P-521");
    let server = home.serve(&["root"], "", &[]);
    home.only_psql_connects(&named(&server, "db.test", "sslmode=prefer"), "P-521");
    home.issue("leaf", "db.test", "root", "subjectAltName = DNS:db.test");
    home.only_psql_connects(&named(&home.serve(&["leaf"], "", &[]), "db.test", FULL), "P-521");
}

#[test]
fn a_revoked_server_is_refused() {
    let home = with_root();
    home.issue("leaf", "db.test", "root", "subjectAltName = DNS:db.test");
    let server = home.serve(&["leaf"], "", &[]);
    let settings = "[ca]\ndefault_ca = own\n[own]\ndatabase = issued\ndefault_md = sha256\n\
                    default_crl_days = 2\ncertificate = root.crt\nprivate_key = root.key\n";
    home.write("issued", "");
    home.write("number", "01");
    home.write("version_1", settings);
    home.write("version_2", &format!("{settings}crlnumber = number\n"));
    let list = |settings| {
        home.openssl(&format!("ca -config {settings} -gencrl -out .postgresql/root.crl"))
    };
    let url = named(&server, "db.test", FULL);

    list("version_2");
    home.both_connect(&url);
    home.openssl("ca -config version_2 -revoke leaf.crt");
    list("version_2");
    home.both_refuse(&url, "Revoked");
    home.both_refuse(&url.replace("verify-full", "require"), "Revoked");
    home.both_connect(&named(&server, "db.test", "sslmode=require"));
    list("version_1");
    home.both_refuse(&url, "root.crl");

    list("version_2");
    std::fs::rename(home.path(".postgresql/root.crl"), home.path("revoked")).unwrap();
    home.both_connect(&url);
    home.both_refuse(&format!("{url}&sslcrl=revoked"), "Revoked");
    home.only_psql_connects(&format!("{url}&sslcrl=misspelt"), "sslcrl");
    home.only_psql_connects(&named(&server, "db.test", "sslmode=require&sslcrl=revoked"), "sslcrl");
}

#[test]
fn a_process_does_not_stop_verifying_when_its_roots_go_missing() {
    let mut home = Home::new();
    home.self_signed("root", "db.test", "");
    home.write(".postgresql/root.crt", &home.read("root.crt"));
    let server = home.serve(&["root"], "", &[]);
    home.variables.push(("PROBE_LOSES", ".postgresql/root.crt".into()));
    home.refuses(&named(&server, "db.test", "sslmode=require"), "verified less than at the start");
}

#[test]
fn a_client_certificate_without_extensions_serves() {
    let home = with_root();
    home.issue("client", "chime", "root", "");
    home.openssl("pkcs8 -topk8 -nocrypt -in client.key -outform DER -out client.pk8");
    let files =
        [("ca", &*home.read("root.crt")), ("pg_hba.conf", "hostssl all all 127.0.0.1/32 cert")];
    let server = home.serve(&["root"], "ssl_ca_file = 'ca'", &files);
    let url = named(&server, "db.test", "sslcert=client.crt").replace(&format!(":{PASSWORD}"), "");
    home.both_connect(&format!("{url}&sslkey=client.key"));
    home.both_connect(&format!("{url}&sslkey=client.pk8"));
    home.refuses(&format!("{url}&sslkey=client.key&sslcertmode=disable"), "client certificate");
}

#[test]
fn ssl_true_verifies_all_in_a_jdbc_url() {
    let home = with_root();
    home.issue("leaf", "db.test", "root", "subjectAltName = DNS:db.test");
    let server = home.serve(&["leaf"], "", &[]);
    let jdbc = |host, more| named(&server, host, more).replace("postgres://", "jdbc:postgresql://");
    home.both_connect(&named(&server, "other.test", "ssl=true"));
    home.refuses(&jdbc("db.test", "ssl=true"), "certificate");
    home.refuses(&jdbc("other.test", "ssl=true&sslrootcert=root.crt"), "not valid for name");
    assert_eq!(home.connect(&jdbc("db.test", "ssl=true&sslrootcert=root.crt")), Ok(()));
}

#[test]
fn the_newest_version_of_tls_can_be_ruled_out() {
    let home = with_root();
    let server = home.serve(&["root"], "ssl_min_protocol_version = 'TLSv1.3'", &[]);
    let url = named(&server, "db.test", "sslmode=require");
    home.both_connect(&url);
    home.both_refuse(&format!("{url}&ssl_max_protocol_version=TLSv1.2"), "ProtocolVersion");
}
