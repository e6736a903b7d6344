//! Checking the server's certificate as far as the mode asks, by libpq's rules.
//!
//! rustls follows the rules of the web. The certificates of PostgreSQL's manual break three of them:
//! one is its own authority, the others have version 1, and all name their host in the Common Name.

use std::sync::Arc;

use rustls::{
    CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        VerifierBuilderError, WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, CertificateRevocationListDer, ServerName, UnixTime},
};
use x509_cert::{
    Certificate, Version,
    der::{Decode, Encode},
    spki::SubjectPublicKeyInfoOwned,
};

use super::{chain, host_name};

/// What the server's certificate must prove, from least to most.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Check {
    Nothing,
    Issuer,
    IssuerAndHost,
}

#[derive(Debug)]
pub(super) struct Verifier {
    /// `None` if nothing is checked.
    pub(super) trust: Option<Trust>,
    pub(super) algorithms: WebPkiSupportedAlgorithms,
}

#[derive(Debug)]
pub(super) struct Trust {
    check: Check,
    roots: Vec<CertificateDer<'static>>,
    has_revocations: bool,
    web: Arc<WebPkiServerVerifier>,
}

impl Trust {
    /// As in libpq, with any list each issuer in a chain needs one that has not expired.
    pub(super) fn new(
        check: Check,
        roots: Vec<CertificateDer<'static>>,
        revoked: Vec<CertificateRevocationListDer<'static>>,
        provider: &Arc<CryptoProvider>,
    ) -> Result<Trust, VerifierBuilderError> {
        let (mut store, has_revocations) = (RootCertStore::empty(), !revoked.is_empty());
        store.add_parsable_certificates(roots.iter().cloned());
        let web = WebPkiServerVerifier::builder_with_provider(store.into(), provider.clone());
        let web = web.with_crls(revoked).enforce_revocation_expiration().build()?;
        Ok(Trust { check, roots, has_revocations, web })
    }

    fn verify(
        &self,
        der: &CertificateDer<'_>,
        presented: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        now: UnixTime,
        algorithms: WebPkiSupportedAlgorithms,
    ) -> Result<(), Error> {
        let parsed = Certificate::from_der(der).ok();
        let is_own_root = |it: &Certificate| {
            it.tbs_certificate.issuer == it.tbs_certificate.subject && self.roots.contains(der)
        };
        let is_version_1 = |it: &Certificate| it.tbs_certificate.version == Version::V1;
        match &parsed {
            Some(it) if self.has_revocations && (is_own_root(it) || is_version_1(it)) => {
                return Err(Error::General(
                    "a revocation list (sslcrl, or ~/.postgresql/root.crl) cannot be applied to a \
                     server certificate that is self-signed or has version 1"
                        .into(),
                ));
            }
            Some(it) if is_own_root(it) => chain::check_dates(it, now)?,
            Some(it) if is_version_1(it) => {
                chain::verify(it, &parse_all(presented), &parse_all(&self.roots), now, algorithms)?;
            }
            // It looks at the name last, so with this error the chain is sound.
            _ => match self.web.verify_server_cert(der, presented, host, &[], now) {
                Err(Error::InvalidCertificate(
                    CertificateError::NotValidForName
                    | CertificateError::NotValidForNameContext { .. },
                )) => {}
                other => return other.map(drop),
            },
        }
        if self.check == Check::Issuer {
            return Ok(());
        }
        let parsed = parsed.ok_or(CertificateError::NotValidForName)?;
        host_name::verify(&parsed, host, self.may_constrain_names(&parsed, presented))
    }

    /// Whether an authority that may be in the chain limits the names that it vouches for. One that
    /// cannot be read counts as such.
    fn may_constrain_names(&self, leaf: &Certificate, presented: &[CertificateDer<'_>]) -> bool {
        let chain = parse_all(presented);
        let is_issuer =
            |root: &Certificate| chain.iter().chain([leaf]).any(|it| chain::names(it, root));
        let mut roots = parse_all(&self.roots);
        roots.retain(is_issuer);
        roots.is_empty()
            || chain.len() < presented.len()
            || roots.iter().chain(&chain).any(chain::constrains_names)
    }
}

fn parse_all(certificates: &[CertificateDer<'_>]) -> Vec<Certificate> {
    certificates.iter().filter_map(|der| Certificate::from_der(der).ok()).collect()
}

/// The key of an X.509 version 1 certificate. rustls refuses to read one even for that.
fn version_1_key(certificate: &CertificateDer<'_>) -> Option<SubjectPublicKeyInfoOwned> {
    let body = Certificate::from_der(certificate).ok()?.tbs_certificate;
    (body.version == Version::V1).then_some(body.subject_public_key_info)
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        presented: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if let Some(trust) = &self.trust {
            trust.verify(certificate, presented, host, now, self.algorithms)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let Some(key) = version_1_key(certificate) else {
            return crypto::verify_tls12_signature(
                message,
                certificate,
                signature,
                &self.algorithms,
            );
        };
        let (key, mapping) = (key.subject_public_key.raw_bytes(), self.algorithms.mapping.iter());
        let mut algorithms = mapping.filter(|it| it.0 == signature.scheme).flat_map(|it| it.1);
        let is_valid =
            algorithms.any(|it| it.verify_signature(key, message, signature.signature()).is_ok());
        is_valid
            .then(HandshakeSignatureValid::assertion)
            .ok_or(CertificateError::BadSignature.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match version_1_key(certificate).and_then(|key| key.to_der().ok()) {
            Some(key) => crypto::verify_tls13_signature_with_raw_key(
                message,
                &key.into(),
                signature,
                &self.algorithms,
            ),
            None => {
                crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
            }
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
