//! The client's side of TLS, from the files that the settings name.

use std::{borrow::Cow, fmt::Display, fs, path::PathBuf, sync::Arc};

use rustls::{
    AlertDescription, CertificateError, ClientConfig, Error, PeerIncompatible,
    SupportedProtocolVersion,
    crypto::{self, CryptoProvider},
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::{CertifiedKey, SingleCertAndKey},
};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::verify::{Check, Trust, Verifier};
use crate::durable::{error::StoreError, store::postgres::fault::tls_error};

const OTHER_PROVIDER: &str = "ring has no P-521, Ed448 or SHA-1; for P-521, install rustls's \
                              aws-lc-rs provider as the process's default";

pub(super) enum Pem {
    File(PathBuf),
    Given(Arc<[u8]>),
}

pub(super) struct Tls {
    pub(super) check: Check,
    /// `None` for the system's.
    pub(super) roots: Option<Pem>,
    pub(super) revoked: Option<Pem>,
    /// The client's certificate and key.
    pub(super) identity: Option<[Pem; 2]>,
    pub(super) versions: Vec<&'static SupportedProtocolVersion>,
    /// Whether the handshake names the host (SNI).
    pub(super) sends_name: bool,
}

fn unusable<E: Display>(what: &'static str) -> impl Fn(E) -> StoreError {
    move |cause| StoreError::setting(format!("cannot use {what}: {cause}"))
}

impl Pem {
    fn bytes(&self, what: &'static str) -> Result<Cow<'_, [u8]>, StoreError> {
        match self {
            Pem::File(path) => fs::read(path).map(Cow::Owned).map_err(unusable(what)),
            Pem::Given(bytes) => Ok(Cow::Borrowed(bytes)),
        }
    }

    fn items<T: PemObject>(&self, what: &'static str) -> Result<Vec<T>, StoreError> {
        let bytes = self.bytes(what)?;
        let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        T::pem_slice_iter(text).collect::<Result<_, _>>().map_err(unusable(what))
    }
}

impl Tls {
    /// Reads the files.
    pub(super) fn connector(&self) -> Result<MakeRustlsConnect, StoreError> {
        // ring has no post-quantum key exchange, so a provider that the application installs wins.
        #[allow(deprecated)]
        let ring = || Arc::new(crypto::ring::default_provider());
        let provider = CryptoProvider::get_default().cloned().unwrap_or_else(ring);
        let trust = (self.check != Check::Nothing).then(|| self.trust(&provider)).transpose()?;
        let verifier = Verifier { trust, algorithms: provider.signature_verification_algorithms };
        let identity = self.identity.as_ref().map(|it| certified_key(it, &provider)).transpose()?;
        let builder = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&self.versions)
            .map_err(unusable("TLS"))?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match identity {
            Some(key) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(key))),
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        config.enable_sni = self.sends_name;
        Ok(MakeRustlsConnect::new(config))
    }

    fn trust(&self, provider: &Arc<CryptoProvider>) -> Result<Trust, StoreError> {
        let roots = match &self.roots {
            Some(roots) => roots.items("sslrootcert")?,
            None => rustls_native_certs::load_native_certs().certs,
        };
        let what = "the revocation list (sslcrl, or ~/.postgresql/root.crl)";
        let revoked = self.revoked.as_ref().map(|it| it.items(what)).transpose()?;
        if revoked.as_ref().is_some_and(Vec::is_empty) {
            return Err(unusable(what)("it has no list in PEM"));
        }
        Trust::new(self.check, roots, revoked.unwrap_or_default(), provider).map_err(|cause| {
            match cause {
                rustls::client::VerifierBuilderError::NoRootAnchors => {
                    StoreError::setting("found no root certificate: set sslrootcert")
                }
                cause => unusable(what)(format!(
                    "{cause}; it must have version 2, which `openssl ca` writes if it has a crlnumber"
                )),
            }
        })
    }
}

fn certified_key(
    [chain, key]: &[Pem; 2],
    provider: &CryptoProvider,
) -> Result<CertifiedKey, StoreError> {
    let chain: Vec<CertificateDer<'_>> = chain.items("sslcert")?;
    if chain.is_empty() {
        return Err(unusable("sslcert")("it has no certificate in PEM"));
    }
    // libpq and JDBC also take a key in DER.
    let key = match key.items("sslkey")?.into_iter().next() {
        Some(key) => key,
        None => PrivateKeyDer::try_from(key.bytes("sslkey")?.into_owned())
            .map_err(|_| unusable("sslkey")("it has no key, or one that is encrypted"))?,
    };
    let key = provider.key_provider.load_private_key(key);
    let key = key.map_err(|cause| unusable("sslkey")(format!("{cause} ({OTHER_PROVIDER})")))?;
    let certified = CertifiedKey::new(chain, key);
    match certified.keys_match() {
        Err(Error::InconsistentKeys(rustls::InconsistentKeys::KeyMismatch)) => {
            Err(unusable("sslkey")("it is not the key of sslcert"))
        }
        // rustls cannot compare a version 1 certificate. The server will.
        _ => Ok(certified),
    }
}

/// What to add to the message of a handshake that may have failed for the kind of a key. A server
/// says only that it failed.
pub(super) fn advice(error: &tokio_postgres::Error) -> Option<String> {
    use CertificateError::*;

    let cause = tls_error(error)?;
    let is_about_keys = matches!(
        cause,
        Error::AlertReceived(AlertDescription::HandshakeFailure)
            | Error::PeerIncompatible(PeerIncompatible::NoSignatureSchemesInCommon)
            | Error::InvalidCertificate(
                UnsupportedSignatureAlgorithmContext { .. }
                    | UnsupportedSignatureAlgorithmForPublicKeyContext { .. }
            )
    );
    is_about_keys.then(|| {
        format!("; the server may use a key or signature that we cannot check ({OTHER_PROVIDER})")
    })
}
