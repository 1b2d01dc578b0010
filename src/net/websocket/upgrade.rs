//! The client's half of the upgrade. tungstenite's own would hide the frames that follow it.

use http::header::{
    CONNECTION, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_EXTENSIONS, SEC_WEBSOCKET_PROTOCOL, UPGRADE,
};
use http::{HeaderMap, HeaderName, StatusCode, Uri};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::handshake::client::{Response, generate_request};
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use tokio_tungstenite::tungstenite::handshake::machine::TryParse;

use super::deflate::Inflater;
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
    let mut request = uri.into_client_request().map_err(Failure::dial)?;
    request.headers_mut().extend(headers.clone());
    let (mut bytes, key) = generate_request(request).map_err(Failure::protocol)?;
    stream.write_all(&bytes).await?;
    stream.flush().await?;
    bytes.clear();
    let mut parsed = 0;
    let answer = loop {
        match Response::try_parse(&bytes[parsed..]).map_err(Failure::protocol)? {
            Some((length, response)) => {
                parsed += length;
                match response.status() {
                    StatusCode::SWITCHING_PROTOCOLS => break response.into_parts().0.headers,
                    // Such as 103 Early Hints. The real answer follows.
                    status if status.is_informational() => {}
                    status => return Err(Failure::Theirs(Disconnect::Rejected(status.as_u16()))),
                }
            }
            None if bytes.len() > LONGEST_HEAD => {
                return Err(Failure::protocol("an endless answer to the upgrade"));
            }
            None => {
                bytes.reserve(512);
                if stream.read_buf(&mut bytes).await? == 0 {
                    return Err(Failure::Theirs(Disconnect::Fin));
                }
                // The parser refuses HTTP/1.0, which would hide the status of a refusal.
                if bytes.starts_with(b"HTTP/1.0") {
                    bytes[7] = b'1';
                }
            }
        }
    };
    check(&headers, &key, &answer).map_err(Failure::protocol)?;
    let mut socket = WebSocket::new(stream, Role::Client, longest, &bytes[parsed..]);
    for extension in items(&answer, SEC_WEBSOCKET_EXTENSIONS) {
        let agreed = Inflater::agreed(extension).filter(|_| socket.inflater.is_none());
        let unknown = || Failure::protocol("the server chose an extension that we do not speak");
        socket.inflater = Some(agreed.ok_or_else(unknown)?.into());
    }
    Ok((socket, answer))
}

/// Refuses the headers of a 101 if a browser would (RFC 6455, section 4.1).
fn check(request: &HeaderMap, key: &str, answer: &HeaderMap) -> Result<(), &'static str> {
    let lists = |name, word: &[u8]| items(answer, name).any(|item| item.eq_ignore_ascii_case(word));
    let offers = |name| items(request, name).next().is_some();
    let chooses = |name| items(answer, name).next().is_some();
    let is_offered = |chosen| items(request, SEC_WEBSOCKET_PROTOCOL).any(|name| name == chosen);
    let accept = derive_accept_key(key.as_bytes());
    if !lists(UPGRADE, b"websocket") || !lists(CONNECTION, b"upgrade") {
        Err("the 101 lacks `Upgrade: websocket` or `Connection: Upgrade`")
    } else if !items(answer, SEC_WEBSOCKET_ACCEPT).eq([accept.as_bytes()]) {
        Err("the 101 has a wrong Sec-WebSocket-Accept, or none")
    } else if chooses(SEC_WEBSOCKET_EXTENSIONS) && !offers(SEC_WEBSOCKET_EXTENSIONS) {
        Err("the server chose an extension that was not offered")
    } else if offers(SEC_WEBSOCKET_PROTOCOL) && !chooses(SEC_WEBSOCKET_PROTOCOL) {
        Err("the server chose none of the subprotocols offered")
    } else if !items(answer, SEC_WEBSOCKET_PROTOCOL).all(is_offered) {
        Err("the server chose a subprotocol that was not offered")
    } else if items(answer, SEC_WEBSOCKET_PROTOCOL).count() > 1 {
        Err("the server chose several subprotocols")
    } else {
        Ok(())
    }
}

/// The items of a header that is a list, on one line or several.
fn items(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &[u8]> {
    let lines = headers.get_all(name).into_iter();
    let items = lines.flat_map(|line| line.as_bytes().split(|byte| *byte == b','));
    items
        .map(<[u8]>::trim_ascii)
        .filter(|item| !item.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::net::{Frame, Received};

    /// The key and its answer are the example in RFC 6455.
    const SOUND: &str = "HTTP/1.1 101 X\r\nUpgrade: WebSocket\r\nConnection: keep-alive, upgrade\r\n\
        Sec-WebSocket-Accept: s3pPLMBiTxaQ9kYGzzhZRbK+xOo=\r\nSec-WebSocket-Protocol: v2\r\n\r\n";

    /// What comes of offering two subprotocols to a server that answers with `head` and a frame.
    async fn first_message(head: &str) -> Result<Received, Failure> {
        let mut headers = HeaderMap::new();
        headers.insert(SEC_WEBSOCKET_PROTOCOL, "v1, v2".parse().unwrap());
        headers.insert(
            "sec-websocket-key",
            "dGhlIHNhbXBsZSBub25jZQ==".parse().unwrap(),
        );
        let answer = [head.as_bytes(), b"\x81\x02hi"].concat();
        let stream = tokio::io::join(answer.as_slice(), tokio::io::sink());
        let uri = Uri::from_static("ws://game.test/");
        connect(uri, headers, stream, 99).await?.0.next().await
    }

    #[tokio::test]
    async fn early_hints_are_passed_over_and_a_frame_that_comes_with_the_upgrade_is_kept() {
        let hints = "HTTP/1.1 103 Early Hints\r\nLink: </a.js>\r\n\r\n";
        for count in [0, 1, 30] {
            let first = first_message(&(hints.repeat(count) + SOUND)).await;
            assert_eq!(first, Ok(Received::Frame(Frame::Text("hi".into()))));
        }
    }

    #[tokio::test]
    async fn an_upgrade_that_a_browser_would_refuse_is_refused() {
        let endless = "HTTP/1.1 100 X\r\n\r\n".repeat(LONGEST_HEAD);
        for (sound, wrong, words) in [
            ("101", "401", "HTTP 401"),
            ("1.1 101", "1.0 404", "HTTP 404"),
            ("Upgrade: WebSocket\r\n", "", "lacks `Upgrade"),
            (", upgrade", "", "lacks `Upgrade"),
            ("s3p", "x3p", "wrong Sec-WebSocket-Accept"),
            (
                "v2",
                "v2\r\nSec-WebSocket-Extensions: permessage-deflate",
                "an extension",
            ),
            (
                "Sec-WebSocket-Protocol: v2\r\n",
                "",
                "none of the subprotocols",
            ),
            ("v2", "v3", "not offered"),
            ("v2", "v1, v2", "several"),
            ("HTTP/1.1", &endless, "endless"),
        ] {
            let error = first_message(&SOUND.replace(sound, wrong))
                .await
                .unwrap_err();
            assert!(error.to_string().contains(words), "{error}");
        }
    }
}
