//! Opens a thread's connections, choosing the transport by the URL's scheme.

use std::cell::OnceCell;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::header::{AUTHORIZATION, HOST, SEC_WEBSOCKET_EXTENSIONS, USER_AGENT};
use http::{HeaderMap, HeaderValue, Request, Response, Uri};
use percent_encoding::percent_decode_str;
use rustls::pki_types::ServerName;
use smol_str::{SmolStr, format_smolstr};
use tokio_rustls::TlsConnector;

use super::connection::{Connection, Transport};
use super::connector::{Connector, Sources};
use super::framed::{Framed, Framing};
use super::stream::{Stream, Tcp};
use super::tls::{self, Tls, TlsError};
use super::{Failure, LONGEST_MESSAGE, request, websocket, within};

/// A connection that a bot asks for.
#[derive(Debug, Default)]
pub struct Dial {
    pub url: String,
    /// Sent with the upgrade. Subprotocols go in `Sec-WebSocket-Protocol`.
    pub headers: HeaderMap,
    /// The server's name for TLS, where that is not the URL's host.
    pub tls_name: Option<String>,
    /// How messages are told apart on `tcp://` and `tls://`.
    pub framing: Option<Framing>,
    /// Whether to offer permessage-deflate. None if the bot has not said.
    pub deflate: Option<bool>,
}

/// What a bot may put among the extensions of an HTTP request.
#[derive(Clone, Debug, Default)]
pub struct RequestOptions {
    /// As in [`Dial`].
    pub tls_name: Option<String>,
    /// How long the answer may take, in place of the swarm's own limit.
    pub timeout: Option<Duration>,
}

pub struct Dialler {
    connector: Connector,
    tls: Tls,
    tls_connector: OnceCell<Result<TlsConnector, TlsError>>,
}

impl Dialler {
    pub fn new(sources: Sources, tls: Tls) -> Self {
        Self {
            connector: Connector::new(sources),
            tls,
            tls_connector: OnceCell::new(),
        }
    }

    /// A connection, with the headers of the server's answer to the upgrade. Where a name has
    /// several addresses, the player's `group` chooses among them.
    pub async fn connect(
        &self,
        mut dial: Dial,
        group: u64,
    ) -> Result<(Connection, HeaderMap), Failure> {
        let uri: Uri = dial.url.parse().map_err(Failure::dial)?;
        let bare = |transport, address| Ok((Connection::new(transport, address), HeaderMap::new()));
        if uri.scheme_str() == Some("udp") {
            let address = address(&uri, None)?;
            let socket = self.connector.connect_udp(&address, group).await?;
            return bare(Transport::Udp(socket.into()), address);
        }
        add_default_headers(&mut dial.headers, &dial.url);
        let name = self.server_name(&uri, dial.tls_name.as_deref(), &mut dial.headers)?;
        let (stream, address) = self.open(&uri, name, group).await?;
        if let Some(framing) = dial.framing {
            return bare(Transport::Tcp(Framed::new(stream, framing)), address);
        }
        if dial.deflate == Some(true) {
            let offer = HeaderValue::from_static(websocket::DEFLATE_OFFER);
            dial.headers
                .entry(SEC_WEBSOCKET_EXTENSIONS)
                .or_insert(offer);
        }
        let upgrade = websocket::connect(uri, dial.headers, stream, LONGEST_MESSAGE);
        let (socket, headers) = upgrade.await?;
        Ok((
            Connection::new(Transport::WebSocket(socket), address),
            headers,
        ))
    }

    /// The answer to an HTTP request, whatever its status.
    ///
    /// Each has a connection of its own. Through a shared one, a load balancer would send every
    /// player to one pod, and go on doing so while that pod drains.
    pub async fn request(
        &self,
        mut request: Request<Bytes>,
        group: u64,
        connect_within: Duration,
    ) -> Result<Response<Bytes>, Failure> {
        let options: RequestOptions = request.extensions_mut().remove().unwrap_or_default();
        let uri = request.uri().clone();
        let name = self.server_name(&uri, options.tls_name.as_deref(), request.headers_mut())?;
        let opening = self.open(&uri, name, group);
        let (stream, _) = within(connect_within, "connecting", opening).await?;
        let url = request.uri().to_string();
        add_default_headers(request.headers_mut(), &url);
        request::send(request, stream).await
    }

    /// The name that a TLS server must prove. One that is given apart from the address goes in
    /// `Host` too, as if it had resolved to that address.
    fn server_name<'a>(
        &'a self,
        uri: &'a Uri,
        given: Option<&'a str>,
        headers: &mut HeaderMap,
    ) -> Result<&'a str, Failure> {
        let is_secure = matches!(uri.scheme_str(), Some("wss" | "https" | "tls"));
        let Some(name) = given.or(self.tls.name.as_deref()).filter(|_| is_secure) else {
            return Ok(uri.host().unwrap_or_default());
        };
        let host = uri
            .port()
            .map_or(name.into(), |port| format!("{name}:{port}"));
        headers
            .entry(HOST)
            .or_insert(host.try_into().map_err(Failure::dial)?);
        Ok(name)
    }

    /// A stream to the server that `uri` names, and the `host:port` that was dialled.
    async fn open(&self, uri: &Uri, name: &str, group: u64) -> Result<(Stream, SmolStr), Failure> {
        let (secure, port) = match uri.scheme_str() {
            Some("ws" | "http") => (false, Some(80)),
            Some("wss" | "https") => (true, Some(443)),
            Some("tcp") => (false, None),
            Some("tls") => (true, None),
            _ => return Err(Failure::dial("the URL must begin with ws:// or wss://")),
        };
        let address = address(uri, port)?;
        let tcp = Tcp::from(self.connector.connect(&address, group).await?);
        if !secure {
            return Ok((Stream::Left(tcp), address));
        }
        // Boxed, since a handshake's state is several times the size of a plain dial's.
        Ok((Box::pin(self.handshake(name, tcp)).await?, address))
    }

    async fn handshake(&self, host: &str, tcp: Tcp) -> Result<Stream, Failure> {
        let connector = || Ok(Arc::new(self.tls.client_config()?).into());
        let connector = self.tls_connector.get_or_init(connector);
        let connector = connector.as_ref().map_err(Failure::dial)?;
        let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned());
        match connector.connect(name.map_err(Failure::dial)?, tcp).await {
            Ok(stream) => Ok(Stream::Right(Box::new(stream))),
            Err(error) => Err(Failure::dial(
                tls::explain(&error).unwrap_or_else(|| format!("TLS: {}", error.kind())),
            )),
        }
    }
}

/// `host:port`.
fn address(uri: &Uri, default_port: Option<u16>) -> Result<SmolStr, Failure> {
    let port = uri.port_u16().or(default_port);
    let port = port.ok_or_else(|| Failure::dial("the URL has no port"))?;
    Ok(format_smolstr!("{}:{port}", uri.host().unwrap_or_default()))
}

fn add_default_headers(headers: &mut HeaderMap, url: &str) {
    // Many firewalls in front of game servers turn away a request that names no client.
    let name = HeaderValue::from_static(concat!("drainproof/", env!("CARGO_PKG_VERSION")));
    headers.entry(USER_AGENT).or_insert(name);
    if let Some(credentials) = url_credentials(url) {
        let basic = format!("Basic {credentials}").try_into();
        headers
            .entry(AUTHORIZATION)
            .or_insert(basic.expect("base64 fits in a header"));
    }
}

/// A URL's `user:password@`, as basic authentication sends it.
pub fn url_credentials(url: &str) -> Option<String> {
    let authority = url.split_once("://")?.1.split(['/', '?', '#']).next()?;
    let (written, _) = authority.rsplit_once('@')?;
    let (user, password) = written.split_once(':').unwrap_or((written, ""));
    let pair = Vec::from_iter(percent_decode_str(&format!("{user}:{password}")));
    Some(BASE64_STANDARD.encode(pair))
}
