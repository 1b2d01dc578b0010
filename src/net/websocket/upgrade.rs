//! The client's half of the upgrade. tungstenite's own would hide the frames that follow it.

use http::header::{SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_PROTOCOL};
use http::{HeaderMap, HeaderValue, StatusCode, Uri};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::handshake::client::{Response, generate_request};
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use tokio_tungstenite::tungstenite::handshake::machine::TryParse;

use super::{Role, WebSocket};
use crate::history::Disconnect;
use crate::net::Failure;

/// The longest answer to an upgrade, in bytes.
const LONGEST_HEAD: usize = 64 << 10;

/// Upgrades `stream`, and gives the socket with the headers of the server's answer.
pub async fn connect<S: AsyncRead + AsyncWrite + Unpin>(
    uri: Uri,
    headers: HeaderMap,
    mut stream: S,
    longest: usize,
) -> Result<(WebSocket<S>, HeaderMap), Failure> {
    let offered = headers.get(SEC_WEBSOCKET_PROTOCOL).cloned();
    let mut request = uri.into_client_request().map_err(Failure::dial)?;
    request.headers_mut().extend(headers);
    let (mut bytes, key) = generate_request(request).map_err(Failure::protocol)?;
    stream.write_all(&bytes).await?;
    stream.flush().await?;
    bytes.clear();
    let (head, response) = loop {
        bytes.reserve(512);
        if stream.read_buf(&mut bytes).await? == 0 {
            return Err(Failure::Theirs(Disconnect::Fin));
        } else if let Some(parsed) = Response::try_parse(&bytes).map_err(Failure::protocol)? {
            break parsed;
        } else if bytes.len() > LONGEST_HEAD {
            return Err(Failure::protocol("an endless answer to the upgrade"));
        }
    };
    if response.status() != StatusCode::SWITCHING_PROTOCOLS {
        return Err(Failure::Theirs(Disconnect::Rejected(
            response.status().as_u16(),
        )));
    }
    let headers = response.into_parts().0.headers;
    check(&headers, &key, offered.as_ref()).map_err(Failure::protocol)?;
    let socket = WebSocket::new(stream, Role::Client, longest, &bytes[head..]);
    Ok((socket, headers))
}

/// Checks the headers of a 101 against the request's key and the subprotocols that it `offered`.
fn check(answer: &HeaderMap, key: &str, offered: Option<&HeaderValue>) -> Result<(), &'static str> {
    let accept = derive_accept_key(key.as_bytes());
    if answer
        .get(SEC_WEBSOCKET_ACCEPT)
        .is_none_or(|sent| *sent != accept)
    {
        return Err("the answer to the upgrade has a wrong Sec-WebSocket-Accept, or none");
    }
    match answer.get(SEC_WEBSOCKET_PROTOCOL) {
        None if offered.is_some() => Err("the server chose none of the subprotocols offered"),
        Some(chosen)
            if !offered
                .into_iter()
                .flat_map(items)
                .any(|name| name == chosen.as_bytes()) =>
        {
            Err("the server chose a subprotocol that was not offered")
        }
        _ => Ok(()),
    }
}

fn items(list: &HeaderValue) -> impl Iterator<Item = &[u8]> {
    let items = list.as_bytes().split(|byte| *byte == b',');
    items.map(<[u8]>::trim_ascii)
}

#[cfg(test)]
mod tests {
    use tokio_tungstenite::tungstenite::Message;

    use super::*;

    /// What comes of offering two subprotocols to a server that answers with these lines and a frame.
    async fn first_message(status: u16, accepts: bool, extra: &str) -> Result<Message, Failure> {
        let key = b"dGhlIHNhbXBsZSBub25jZQ==";
        let mut headers = HeaderMap::new();
        headers.insert(SEC_WEBSOCKET_PROTOCOL, "v1, v2".parse().unwrap());
        headers.insert("sec-websocket-key", key[..].try_into().unwrap());
        let accept = derive_accept_key(if accepts { key } else { b"another" });
        let head = format!("HTTP/1.1 {status} X\r\nSec-WebSocket-Accept: {accept}\r\n{extra}\r\n");
        let answer = [head.as_bytes(), b"\x81\x02hi"].concat();
        let stream = tokio::io::join(answer.as_slice(), tokio::io::sink());
        let uri = Uri::from_static("ws://game.test/");
        Ok(connect(uri, headers, stream, 99).await?.0.next().await?)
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
            (101, false, v2, "wrong Sec-WebSocket-Accept"),
            (101, true, "", "none of the subprotocols"),
            (101, true, "Sec-WebSocket-Protocol: v3\r\n", "not offered"),
            (101, true, &endless, "endless"),
        ] {
            let error = first_message(status, accepts, extra).await.unwrap_err();
            assert!(error.to_string().contains(words), "{error}");
        }
    }
}
