//! Whether a certificate is for a host, as libpq decides it.
//!
//! The alternative names count, and so does the Common Name if none of them is of the host's kind: a
//! DNS name for a name, and an IP address for an address.

use std::net::IpAddr;

use rustls::{CertificateError, Error, pki_types::ServerName};
use x509_cert::{
    Certificate,
    der::oid::db::rfc4519::COMMON_NAME,
    ext::pkix::{SubjectAltName, name::GeneralName},
};

/// Nothing has held a Common Name to an authority's constraints, so with those no name counts here.
/// rustls has then tried the alternative ones.
pub(super) fn verify(
    certificate: &Certificate,
    host: &ServerName<'_>,
    is_constrained: bool,
) -> Result<(), Error> {
    let body = &certificate.tbs_certificate;
    let alternatives = body.get::<SubjectAltName>().map_err(|_| CertificateError::BadEncoding)?;
    let (mut names, mut addresses) = (Vec::new(), Vec::new());
    for alternative in alternatives.into_iter().flat_map(|(_, all)| all.0) {
        match alternative {
            GeneralName::DnsName(name) => names.push(name.to_string()),
            GeneralName::IpAddress(bytes) => addresses.push(address(bytes.as_bytes())),
            _ => {}
        }
    }
    let is_address = matches!(host, ServerName::IpAddress(_));
    if if is_address { addresses.is_empty() } else { names.is_empty() } {
        let mut parts = body.subject.0.iter().flat_map(|it| it.0.iter());
        let common = parts.find(|part| part.oid == COMMON_NAME);
        names.extend(common.map(|part| String::from_utf8_lossy(part.value.value()).into_owned()));
    }
    names.extend(addresses);

    let wanted = host.to_str();
    let is_for_host = |name: &String| {
        let domains = name.strip_prefix("*.").zip(wanted.split_once('.')).filter(|_| !is_address);
        name.eq_ignore_ascii_case(&wanted)
            || domains
                .is_some_and(|(own, (_, other))| !own.is_empty() && own.eq_ignore_ascii_case(other))
    };
    match (names.iter().any(is_for_host), is_constrained) {
        (true, false) => Ok(()),
        (true, true) => Err(Error::General(
            "the server's authority constrains names, so its certificate needs a subjectAltName for the host".into(),
        )),
        (false, _) => {
            Err(CertificateError::NotValidForNameContext { expected: host.to_owned(), presented: names }.into())
        }
    }
}

fn address(bytes: &[u8]) -> String {
    let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
    let address = v4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from));
    address.map(|it| it.to_string()).unwrap_or_default()
}
