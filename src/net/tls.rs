//! TLS as a player's client sets it up, and its failures in words that say what to do.

use std::io;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{Resumption, verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{
    CryptoProvider, WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{
    AlertDescription, CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore,
    SignatureScheme,
};
use serde::{Deserialize, Serialize};

#[derive(Debug, thiserror::Error)]
#[error("{why}")]
pub struct TlsError {
    /// `ca`, `cert` or `key`.
    pub file: &'static str,
    pub why: String,
}

fn invalid(file: &'static str, why: impl ToString) -> TlsError {
    let why = why.to_string();
    TlsError { file, why }
}

/// `bot.tls`, with the text of its PEM files.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Tls {
    pub ca: Option<String>,
    /// A certificate chain and its key.
    pub identity: Option<(String, String)>,
    /// The name that servers must prove, in place of each URL's host.
    pub name: Option<String>,
}

pub fn check_tls_name(name: &str) -> Result<(), &'static str> {
    let checked = ServerName::try_from(name).map(drop);
    checked
        .map_err(|_| "a TLS name is a host name with no scheme or port, such as game.example.com")
}

/// It holds a private key, so it shows nothing.
impl std::fmt::Debug for Tls {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Tls").finish_non_exhaustive()
    }
}

impl Tls {
    /// What players dial with. It reads the system's roots, which takes some milliseconds.
    pub fn client_config(&self) -> Result<ClientConfig, TlsError> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        self.trusting(roots)
    }

    pub fn trusting(&self, mut roots: RootCertStore) -> Result<ClientConfig, TlsError> {
        let named = self.ca.as_ref().map(|pem| certificates("ca", pem));
        let named = named.transpose()?.unwrap_or_default();
        for authority in &named {
            roots
                .add(authority.clone())
                .map_err(|why| invalid("ca", why))?;
        }
        #[expect(deprecated, reason = "ring is the provider that kube uses")]
        let mut provider = rustls::crypto::ring::default_provider();
        // Browsers offer X25519 first. P-384 would cost both ends several times as much.
        provider
            .kx_groups
            .sort_by_key(|group| group.name() != rustls::NamedGroup::X25519);
        let provider = Arc::new(provider);
        let algorithms = provider.signature_verification_algorithms;
        let builder = ClientConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()
            .map_err(|why| invalid("ca", why))?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(Verifier {
                roots,
                named,
                algorithms,
            }));
        let mut config = match &self.identity {
            None => builder.with_no_client_auth(),
            Some((chain, key)) => {
                let identity = SingleCertAndKey::from(identity(chain, key, &provider)?);
                builder.with_client_cert_resolver(Arc::new(identity))
            }
        };
        // Real players share no sessions, so the server must do a whole handshake for each.
        config.resumption = Resumption::disabled();
        Ok(config)
    }
}

fn certificates(file: &'static str, pem: &str) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect();
    let all = all.ok().filter(|all| !all.is_empty());
    all.ok_or_else(|| invalid(file, "the file holds no valid PEM certificate"))
}

fn identity(chain: &str, key: &str, provider: &CryptoProvider) -> Result<CertifiedKey, TlsError> {
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes())
        .map_err(|_| invalid("key", "the file holds no unencrypted PEM private key"))?;
    let key = provider.key_provider.load_private_key(key);
    let key = key.map_err(|why| invalid("key", why))?;
    let chain = certificates("cert", chain)?;
    // rustls' own check cannot read the version 1 certificates that OpenSSL made before 3.2.
    if key
        .public_key()
        .is_some_and(|public| !holds(&chain[0], &public))
    {
        return Err(invalid(
            "key",
            "it does not go with the first certificate in `cert`",
        ));
    }
    Ok(CertifiedKey::new(chain, key))
}

fn holds(der: &[u8], part: &[u8]) -> bool {
    der.windows(part.len()).any(|window| window == part)
}

/// Verifies as rustls does, and like curl also trusts a server's own certificate if `bot.tls.ca`
/// holds that very one. Its dates and its host name are still checked.
#[derive(Debug)]
struct Verifier {
    roots: RootCertStore,
    /// The certificates in `bot.tls.ca`.
    named: Vec<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        der: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let certificate = ParsedCertificate::try_from(der)?;
        let is_named = self.named.iter().any(|named| named == der);
        let algorithms = self.algorithms.all;
        match verify_server_cert_signed_by_trust_anchor(
            &certificate,
            &self.roots,
            chain,
            now,
            algorithms,
        ) {
            // The dates are checked before the issuer is looked for.
            Err(error) if is_named && lacks_issuer(&error) => {}
            other => other?,
        }
        if !(is_named && has_only_common_name(der, host)) {
            verify_server_name(&certificate, host)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, der, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, der, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

/// `openssl req -x509` marks its certificate as an authority, which webpki refuses of a server.
fn lacks_issuer(error: &Error) -> bool {
    match error {
        Error::InvalidCertificate(CertificateError::UnknownIssuer) => true,
        Error::InvalidCertificate(CertificateError::Other(other)) => {
            other.0.downcast_ref() == Some(&webpki::Error::CaUsedAsEndEntity)
        }
        _ => false,
    }
}

/// Whether the certificate names `host` as `-subj /CN=host` does, and lists no other host names.
fn has_only_common_name(der: &CertificateDer<'_>, host: &ServerName<'_>) -> bool {
    /// In DER: the common name's object id, and the tags of UTF8String and PrintableString.
    const COMMON_NAME: [u8; 5] = [6, 3, 85, 4, 3];
    const STRINGS: [u8; 2] = [12, 19];
    let host = host.to_str();
    let field = |tag| [&COMMON_NAME[..], &[tag, host.len() as u8], host.as_bytes()].concat();
    webpki::EndEntityCert::try_from(der).is_ok_and(|certificate| {
        certificate.valid_dns_names().next().is_none()
            && STRINGS
                .iter()
                .any(|tag| holds(certificate.subject(), &field(*tag)))
    })
}

/// What went wrong and what to do, if `error` is a failure of TLS.
pub fn explain(error: &io::Error) -> Option<String> {
    let why = match error.get_ref()?.downcast_ref()? {
        error if lacks_issuer(error) => {
            "the server's certificate is from an unknown authority; name it in bot.tls.ca".into()
        }
        // These hold the time of day, and failures are counted by their text.
        Error::InvalidCertificate(
            CertificateError::Expired | CertificateError::ExpiredContext { .. },
        ) => "the server's certificate has expired".into(),
        Error::InvalidCertificate(CertificateError::NotValidYetContext { .. }) => {
            "the server's certificate is not valid yet".into()
        }
        Error::AlertReceived(AlertDescription::CertificateRequired) => {
            "the server needs a client certificate; set bot.tls.cert and bot.tls.key".into()
        }
        Error::InvalidMessage(_) => {
            "the server does not speak it; is the URL meant to be ws://?".into()
        }
        other => other.to_string(),
    };
    Some(format!("TLS: {why}"))
}
