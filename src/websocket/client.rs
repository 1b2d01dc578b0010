//! The client's half of the upgrade. tungstenite's own would hide the frames that follow it.

use http::header::{SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_PROTOCOL};
use http::{HeaderMap, HeaderValue, StatusCode};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio_tungstenite::tungstenite::Error;
use tokio_tungstenite::tungstenite::error::{ProtocolError, SubProtocolError};
use tokio_tungstenite::tungstenite::handshake::client::{Request, Response, generate_request};
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use tokio_tungstenite::tungstenite::handshake::machine::TryParse;
use tokio_tungstenite::tungstenite::protocol::Role;

use super::WebSocket;

/// The longest answer to an upgrade, in bytes.
const LONGEST_HEAD: usize = 64 << 10;

/// Upgrades `stream`, and gives the socket with the headers of the server's answer.
pub async fn connect<S: AsyncRead + AsyncWrite + Unpin>(
    request: Request,
    mut stream: S,
    longest: usize,
) -> Result<(WebSocket<S>, HeaderMap), Error> {
    let offered = request.headers().get(SEC_WEBSOCKET_PROTOCOL).cloned();
    let (mut bytes, key) = generate_request(request)?;
    stream.write_all(&bytes).await?;
    stream.flush().await?;
    bytes.clear();
    let (head, response) = loop {
        bytes.reserve(512);
        if stream.read_buf(&mut bytes).await? == 0 {
            return Err(ProtocolError::HandshakeIncomplete.into());
        } else if let Some(parsed) = Response::try_parse(&bytes)? {
            break parsed;
        } else if bytes.len() > LONGEST_HEAD {
            return Err(Error::AttackAttempt);
        }
    };
    if response.status() != StatusCode::SWITCHING_PROTOCOLS {
        return Err(Error::Http(response.into()));
    }
    let headers = response.into_parts().0.headers;
    let accept = derive_accept_key(key.as_bytes());
    if headers
        .get(SEC_WEBSOCKET_ACCEPT)
        .is_none_or(|sent| *sent != accept)
    {
        return Err(ProtocolError::SecWebSocketAcceptKeyMismatch.into());
    }
    agree(offered.as_ref(), headers.get(SEC_WEBSOCKET_PROTOCOL))
        .map_err(ProtocolError::SecWebSocketSubProtocolError)?;
    let socket = WebSocket::new(stream, Role::Client, longest, &bytes[head..]);
    Ok((socket, headers))
}

fn agree(
    offered: Option<&HeaderValue>,
    chosen: Option<&HeaderValue>,
) -> Result<(), SubProtocolError> {
    let names = offered
        .iter()
        .flat_map(|all| all.as_bytes().split(|byte| *byte == b','));
    match chosen {
        None if offered.is_some() => Err(SubProtocolError::NoSubProtocol),
        Some(chosen)
            if names
                .into_iter()
                .all(|name| name.trim_ascii() != chosen.as_bytes()) =>
        {
            Err(SubProtocolError::InvalidSubProtocol)
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use tokio_tungstenite::tungstenite::Message;
    use tokio_tungstenite::tungstenite::client::IntoClientRequest;

    use super::*;

    /// What comes of offering two subprotocols to a server that answers with these lines and a frame.
    async fn first_message(status: u16, accepts: bool, extra: &str) -> Result<Message, Error> {
        let mut request = "ws://game.test/".into_client_request().unwrap();
        (request.headers_mut()).insert(SEC_WEBSOCKET_PROTOCOL, "v1, v2".parse().unwrap());
        let key = request.headers()["sec-websocket-key"].as_bytes();
        let accept = derive_accept_key(if accepts { key } else { b"another" });
        let head = format!("HTTP/1.1 {status} X\r\nSec-WebSocket-Accept: {accept}\r\n{extra}\r\n");
        let answer = [head.as_bytes(), b"\x81\x02hi"].concat();
        let stream = tokio::io::join(answer.as_slice(), tokio::io::sink());
        connect(request, stream, 99).await?.0.next().await
    }

    #[tokio::test]
    async fn a_frame_that_comes_with_the_upgrade_is_kept_and_a_wrong_upgrade_is_refused() {
        let v2 = "Sec-WebSocket-Protocol: v2\r\n";
        assert_eq!(
            first_message(101, true, v2).await.unwrap(),
            Message::text("hi")
        );
        let endless = format!("Padding: {}", "x".repeat(4 * LONGEST_HEAD));
        for (status, accepts, extra, words) in [
            (401, true, v2, "401"),
            (101, false, v2, "Key mismatch"),
            (101, true, "", "no subprotocol"),
            (
                101,
                true,
                "Sec-WebSocket-Protocol: v3\r\n",
                "invalid subprotocol",
            ),
            (101, true, &endless, "Attack"),
        ] {
            let error = first_message(status, accepts, extra).await.unwrap_err();
            assert!(error.to_string().contains(words), "{error}");
        }
    }
}
