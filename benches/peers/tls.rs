//! Ends TLS in front of the server, with a certificate that `openssl` makes for the occasion.

use std::error::Error;
use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::net::{TcpSocket, TcpStream};
use tokio::runtime::{Builder, Runtime};
use tokio_rustls::TlsAcceptor;

/// The certificate, which is its own authority.
pub const CERTIFICATE: &str = "server.pem";
const KEY: &str = "server.key";

/// Relays until it is dropped, on the core of the thread that started it.
pub struct Proxy {
    pub address: SocketAddr,
    _runtime: Runtime,
}

impl Proxy {
    pub fn start(server: SocketAddr, folder: &Path) -> Result<Self, Box<dyn Error + Send + Sync>> {
        let request = format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=bench \
             -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1 \
             -keyout {KEY} -out {CERTIFICATE}"
        );
        (Command::new("openssl").args(request.split(' ')))
            .current_dir(folder)
            .output()?;
        let provider = CryptoProvider::get_default().ok_or("no cryptography is installed")?;
        // Left to itself, rustls would insist on P-384, which common proxies do not.
        let mut provider = CryptoProvider::clone(provider);
        (provider.kx_groups).retain(|group| group.name() == rustls::NamedGroup::X25519);
        let config = rustls::ServerConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(
                vec![CertificateDer::from_pem_file(folder.join(CERTIFICATE))?],
                PrivateKeyDer::from_pem_file(folder.join(KEY))?,
            )?;
        let acceptor = TlsAcceptor::from(Arc::new(config));
        let runtime = (Builder::new_multi_thread().worker_threads(1).enable_io()).build()?;
        let socket = TcpSocket::new_v4()?;
        socket.set_nodelay(true)?;
        socket.bind(([127, 0, 0, 1], 0).into())?;
        let address = socket.local_addr()?;
        let listener = runtime.block_on(async { socket.listen(u16::MAX.into()) })?;
        runtime.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(relay(acceptor.clone(), client, server));
            }
        });
        Ok(Self {
            address,
            _runtime: runtime,
        })
    }
}

async fn relay(acceptor: TlsAcceptor, client: TcpStream, server: SocketAddr) -> io::Result<()> {
    let mut client = acceptor.accept(client).await?;
    let mut server = TcpStream::connect(server).await?;
    server.set_nodelay(true)?;
    (tokio::io::copy_bidirectional(&mut client, &mut server).await).map(drop)
}
