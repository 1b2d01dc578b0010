//! TLS as a player's client sets it up, and its failures in words that say what to do.

use std::io;

use rustls::client::Resumption;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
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

/// The text of the PEM files in `bot.tls`.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Tls {
    pub ca: Option<String>,
    /// A certificate chain and its key.
    pub identity: Option<(String, String)>,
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
        let certificates = |key, pem: &str| {
            let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect();
            let all = all.ok().filter(|all| !all.is_empty());
            all.ok_or_else(|| invalid(key, "the file holds no valid PEM certificate"))
        };
        if let Some(pem) = &self.ca {
            for authority in certificates("ca", pem)? {
                roots.add(authority).map_err(|why| invalid("ca", why))?;
            }
        }
        #[expect(deprecated, reason = "ring is the provider that kube uses")]
        let mut provider = rustls::crypto::ring::default_provider();
        // Browsers offer X25519 first. P-384 would cost both ends several times as much.
        (provider.kx_groups).sort_by_key(|group| group.name() != rustls::NamedGroup::X25519);
        let builder = ClientConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()
            .map_err(|why| invalid("ca", why))?
            .with_root_certificates(roots);
        let mut config = match &self.identity {
            None => builder.with_no_client_auth(),
            Some((chain, key)) => {
                let key = PrivateKeyDer::from_pem_slice(key.as_bytes())
                    .map_err(|_| invalid("key", "the file holds no unencrypted PEM private key"))?;
                let config = builder.with_client_auth_cert(certificates("cert", chain)?, key);
                config
                    .map_err(|why| invalid("key", format!("it does not go with `cert`: {why}")))?
            }
        };
        // Real players share no sessions, so the server must do a whole handshake for each.
        config.resumption = Resumption::disabled();
        Ok(config)
    }
}

/// What went wrong and what to do, if `error` is a failure of TLS.
pub fn explain(error: &io::Error) -> Option<String> {
    use rustls::{AlertDescription as Alert, CertificateError as Certificate, Error};
    let why = match error.get_ref()?.downcast_ref()? {
        Error::InvalidCertificate(Certificate::UnknownIssuer) => {
            "the server's certificate is from an unknown authority; name it in bot.tls.ca".into()
        }
        // These hold the time of day, and failures are counted by their text.
        Error::InvalidCertificate(Certificate::ExpiredContext { .. }) => {
            "the server's certificate has expired".into()
        }
        Error::InvalidCertificate(Certificate::NotValidYetContext { .. }) => {
            "the server's certificate is not valid yet".into()
        }
        Error::AlertReceived(Alert::CertificateRequired) => {
            "the server needs a client certificate; set bot.tls.cert and bot.tls.key".into()
        }
        Error::InvalidMessage(_) => {
            "the server does not speak it; is the URL meant to be ws://?".into()
        }
        other => other.to_string(),
    };
    Some(format!("TLS: {why}"))
}
