//! The `bot.tls` section.

use rustls::client::Resumption;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::check::Invalid;

/// PEM files.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TlsFiles {
    /// Certificate authorities to trust as well as the system's.
    pub ca: Option<String>,
    /// A client certificate, followed by its chain.
    pub cert: Option<String>,
    /// The client certificate's private key.
    pub key: Option<String>,
}

/// The text of [`TlsFiles`].
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Tls {
    pub(super) ca: Option<String>,
    /// A certificate chain and its key.
    pub(super) identity: Option<(String, String)>,
}

/// It holds a private key, so it shows nothing.
impl std::fmt::Debug for Tls {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Tls").finish_non_exhaustive()
    }
}

impl Tls {
    /// What players dial with. It reads the system's roots, which takes some milliseconds.
    pub fn client_config(&self) -> Result<ClientConfig, String> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        self.trusting(roots).map_err(|invalid| invalid.message)
    }

    pub(super) fn trusting(&self, mut roots: RootCertStore) -> Result<ClientConfig, Invalid> {
        let invalid = |key: &str, why: &dyn std::fmt::Display| Invalid {
            path: format!("bot.tls.{key}"),
            message: why.to_string(),
        };
        let certificates = |key, pem: &str| {
            let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect();
            let all = all.ok().filter(|all| !all.is_empty());
            all.ok_or_else(|| invalid(key, &"the file holds no valid PEM certificate"))
        };
        if let Some(pem) = &self.ca {
            for authority in certificates("ca", pem)? {
                roots.add(authority).map_err(|why| invalid("ca", &why))?;
            }
        }
        #[expect(deprecated, reason = "ring is the provider that kube uses")]
        let mut provider = rustls::crypto::ring::default_provider();
        // Browsers offer X25519 first. P-384 would cost both ends several times as much.
        (provider.kx_groups).sort_by_key(|group| group.name() != rustls::NamedGroup::X25519);
        let builder = ClientConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()
            .map_err(|why| invalid("ca", &why))?
            .with_root_certificates(roots);
        let mut config = match &self.identity {
            None => builder.with_no_client_auth(),
            Some((chain, key)) => {
                let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).map_err(|_| {
                    invalid("key", &"the file holds no unencrypted PEM private key")
                })?;
                let config = builder.with_client_auth_cert(certificates("cert", chain)?, key);
                config
                    .map_err(|why| invalid("key", &format!("it does not go with `cert`: {why}")))?
            }
        };
        // Real players share no sessions, so the server must do a whole handshake for each.
        config.resumption = Resumption::disabled();
        Ok(config)
    }
}
