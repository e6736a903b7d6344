//! TLS, with as much checking of the server as the URL asks for.

use std::{
    fmt::Display,
    path::{Path, PathBuf},
    sync::Arc,
};

use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
};
use tokio_postgres_rustls::MakeRustlsConnect;
use x509_cert::{
    Certificate, Version,
    der::{Decode, Encode},
    spki::SubjectPublicKeyInfoOwned,
};

use crate::durable::StoreError;

static ONLY_1_3: &[&rustls::SupportedProtocolVersion] = &[&rustls::version::TLS13];

/// What the server's certificate must prove.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub(super) enum Check {
    #[default]
    Nothing,
    Issuer,
    IssuerAndHost,
}

#[derive(Debug, Default)]
pub(super) struct Tls {
    pub(super) check: Check,
    /// `None` for the system's.
    pub(super) roots: Option<PathBuf>,
    pub(super) certificate: Option<PathBuf>,
    pub(super) key: Option<PathBuf>,
    pub(super) only_1_3: bool,
}

fn unusable<E: Display>(what: &'static str) -> impl Fn(E) -> StoreError {
    move |cause| StoreError::setting(format!("cannot use {what}: {cause}"))
}

fn certificates(
    path: &Path,
    what: &'static str,
) -> Result<Vec<CertificateDer<'static>>, StoreError> {
    CertificateDer::pem_file_iter(path).and_then(Iterator::collect).map_err(unusable(what))
}

impl Tls {
    pub(super) fn checks_server(&self) -> bool {
        self.check != Check::Nothing
    }

    pub(super) fn connector(&self) -> Result<MakeRustlsConnect, StoreError> {
        // ring has no post-quantum key exchange, so a provider that the application installs wins.
        #[allow(deprecated)]
        let ring = || Arc::new(crypto::ring::default_provider());
        let provider = CryptoProvider::get_default().cloned().unwrap_or_else(ring);
        let algorithms = provider.signature_verification_algorithms;
        let verifier = Verifier { check: self.check, roots: self.trusted()?, algorithms };
        let builder = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(if self.only_1_3 { ONLY_1_3 } else { rustls::DEFAULT_VERSIONS })
            .map_err(unusable("TLS"))?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match (&self.certificate, &self.key) {
            (None, None) => builder.with_no_client_auth(),
            (Some(certificate), Some(key)) => {
                let key = PrivateKeyDer::from_pem_file(key).map_err(unusable("sslkey"))?;
                let chain = certificates(certificate, "sslcert")?;
                builder.with_client_auth_cert(chain, key).map_err(unusable("sslcert"))?
            }
            _ => return Err(StoreError::setting("sslcert and sslkey go together")),
        };
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        Ok(MakeRustlsConnect::new(config))
    }

    fn trusted(&self) -> Result<RootCertStore, StoreError> {
        let mut roots = RootCertStore::empty();
        if self.check != Check::Nothing {
            roots.add_parsable_certificates(match &self.roots {
                Some(path) => certificates(path, "sslrootcert")?,
                None => rustls_native_certs::load_native_certs().certs,
            });
            if roots.is_empty() {
                return Err(StoreError::setting("found no root certificate: set sslrootcert"));
            }
        }
        Ok(roots)
    }
}

/// The key of an X.509 version 1 certificate, as `openssl x509 -req` makes them. rustls refuses to
/// read one even for that.
fn version_1_key(certificate: &CertificateDer<'_>) -> Option<SubjectPublicKeyInfoOwned> {
    let body = Certificate::from_der(certificate).ok()?.tbs_certificate;
    (body.version == Version::V1).then_some(body.subject_public_key_info)
}

/// rustls has a verifier for `verify-full` only. This one leaves out what weaker modes do.
#[derive(Debug)]
struct Verifier {
    check: Check,
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.check != Check::Nothing {
            if version_1_key(certificate).is_some() {
                return Err(Error::General("an X.509 version 1 certificate cannot be verified: issue it again with a subjectAltName".into()));
            }
            let parsed = ParsedCertificate::try_from(certificate)?;
            let algorithms = self.algorithms.all;
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                &self.roots,
                chain,
                now,
                algorithms,
            )?;
            if self.check == Check::IssuerAndHost {
                verify_server_name(&parsed, host)?;
            }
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
