//! The `bot.tls` section.

use schemars::JsonSchema;
use serde::Deserialize;

use super::check::Invalid;
use crate::net::TlsError;

/// PEM files, and the name in the server's certificate.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TlsFiles {
    /// Certificate authorities to trust as well as the system's.
    pub ca: Option<String>,
    /// A client certificate, followed by its chain.
    pub cert: Option<String>,
    /// The client certificate's private key.
    pub key: Option<String>,
    /// The name that servers must prove, and are sent as `Host`, where they are dialled by another.
    pub name: Option<String>,
}

impl From<TlsError> for Invalid {
    fn from(error: TlsError) -> Self {
        Self {
            path: format!("bot.tls.{}", error.file),
            message: error.why,
        }
    }
}
