//! The chain of a server certificate with X.509 version 1, as `openssl x509 -req` made them before
//! OpenSSL 3.2. rustls reads none.
//!
//! This is the part of RFC 5280's section 6.1 that plain authorities need. An authority with any
//! other condition, such as a constraint on names, issues nothing here.

use rustls::{CertificateError, Error, crypto::WebPkiSupportedAlgorithms, pki_types::UnixTime};
use x509_cert::{
    Certificate, Version,
    der::{
        Encode,
        oid::{AssociatedOid, db::rfc5280::ID_KP_SERVER_AUTH},
    },
    ext::pkix::{BasicConstraints, ExtendedKeyUsage, KeyUsage, NameConstraints},
    spki::AlgorithmIdentifierOwned,
};

/// As many authorities between a certificate and its root as rustls allows.
const MOST_INTERMEDIATES: usize = 6;

pub(super) fn verify(
    leaf: &Certificate,
    presented: &[Certificate],
    roots: &[Certificate],
    now: UnixTime,
    algorithms: WebPkiSupportedAlgorithms,
) -> Result<(), Error> {
    check_dates(leaf, now)?;
    let mut current = leaf;
    for below in 0..=MOST_INTERMEDIATES {
        let has_issued = |issuer: &Certificate| {
            names(current, issuer)
                && check_dates(issuer, now).is_ok()
                && has_signed(issuer, current, algorithms)
        };
        // A root of version 1 cannot say that it is an authority, and is one by being listed.
        let is_old = |root: &Certificate| root.tbs_certificate.version == Version::V1;
        if roots.iter().any(|root| (is_old(root) || may_issue(root, below)) && has_issued(root)) {
            return Ok(());
        }
        match presented.iter().find(|it| may_issue(it, below) && has_issued(it)) {
            Some(issuer) => current = issuer,
            None => break,
        }
    }
    Err(CertificateError::UnknownIssuer.into())
}

pub(super) fn check_dates(certificate: &Certificate, now: UnixTime) -> Result<(), Error> {
    let validity = certificate.tbs_certificate.validity;
    match now.as_secs() {
        now if now < validity.not_before.to_unix_duration().as_secs() => {
            Err(CertificateError::NotValidYet.into())
        }
        now if now > validity.not_after.to_unix_duration().as_secs() => {
            Err(CertificateError::Expired.into())
        }
        _ => Ok(()),
    }
}

/// Whether `certificate` names `issuer` as its issuer.
pub(super) fn names(certificate: &Certificate, issuer: &Certificate) -> bool {
    certificate.tbs_certificate.issuer == issuer.tbs_certificate.subject
}

pub(super) fn constrains_names(authority: &Certificate) -> bool {
    let mut extensions = authority.tbs_certificate.extensions.iter().flatten();
    extensions.any(|it| it.extn_id == NameConstraints::OID)
}

/// Whether it is an authority for servers, that may have `below` others under it.
fn may_issue(authority: &Certificate, below: usize) -> bool {
    let body = &authority.tbs_certificate;
    let (Ok(Some((_, basic))), Ok(usage), Ok(purposes)) =
        (body.get::<BasicConstraints>(), body.get::<KeyUsage>(), body.get::<ExtendedKeyUsage>())
    else {
        return false;
    };
    let understood = [BasicConstraints::OID, KeyUsage::OID, ExtendedKeyUsage::OID];
    basic.ca
        && basic.path_len_constraint.is_none_or(|most| below <= usize::from(most))
        && usage.is_none_or(|(_, usage)| usage.key_cert_sign())
        && purposes.is_none_or(|(_, purposes)| purposes.0.contains(&ID_KP_SERVER_AUTH))
        && body
            .extensions
            .iter()
            .flatten()
            .all(|it| !it.critical || understood.contains(&it.extn_id))
        && !constrains_names(authority)
}

fn has_signed(
    issuer: &Certificate,
    signed: &Certificate,
    algorithms: WebPkiSupportedAlgorithms,
) -> bool {
    let key = &issuer.tbs_certificate.subject_public_key_info;
    let (Ok(message), Some(key_kind), Some(signature_kind)) = (
        signed.tbs_certificate.to_der(),
        identifier(&key.algorithm),
        identifier(&signed.tbs_certificate.signature),
    ) else {
        return false;
    };
    let (key, signature) = (key.subject_public_key.raw_bytes(), signed.signature.raw_bytes());
    algorithms.all.iter().any(|it| {
        it.public_key_alg_id()[..] == key_kind[..]
            && it.signature_alg_id()[..] == signature_kind[..]
            && it.verify_signature(key, &message, signature).is_ok()
    })
}

/// As rustls holds one: in DER, without the sequence around it.
fn identifier(algorithm: &AlgorithmIdentifierOwned) -> Option<Vec<u8>> {
    Some([algorithm.oid.to_der().ok()?, algorithm.parameters.to_der().ok()?].concat())
}
