use bytes::BytesMut;
use futures_util::FutureExt;
use proptest::prelude::*;
use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};

use super::*;

/// A frame on the wire. Its length takes `width` bytes of the header, or more if it needs them.
fn wire(first: u8, payload: &[u8], width: usize, masked: bool) -> Vec<u8> {
    let length = (payload.len() as u64).to_be_bytes();
    let (code, width) = match (payload.len(), width) {
        (0..126, 0) => (length[7], 0),
        (0..65_536, 0..=2) => (126, 2),
        _ => (127, 8),
    };
    let mask: &[u8] = if masked { &[1, 2, 4, 8] } else { &[] };
    let mut bytes = [
        &[first, code | u8::from(masked) << 7],
        &length[8 - width..],
        mask,
    ]
    .concat();
    bytes.extend(
        (0..)
            .zip(payload)
            .map(|(n, byte)| byte ^ mask.get(n % 4).unwrap_or(&0)),
    );
    bytes
}

/// Messages as their fragments: each one's length, its header's width, and whether a ping precedes.
fn messages() -> impl Strategy<Value = Vec<Vec<(usize, usize, bool)>>> {
    let length = prop_oneof![12 => 0..130usize, 2 => 130..5000usize, 1 => Just(35_000), 1 => 65_534..65_538usize];
    let fragment = (
        length,
        prop::sample::select(&[0, 0, 2, 8][..]),
        prop::bool::weighted(0.1),
    );
    prop::collection::vec(prop::collection::vec(fragment, 1..4), 1..6)
}

/// The bytes that a peer sends, and what they stand for. `mark` tells its payloads from others'.
fn encode(
    messages: &[Vec<(usize, usize, bool)>],
    mark: u8,
    masked: bool,
) -> (Vec<u8>, Vec<Received>) {
    let (mut bytes, mut meant) = (Vec::new(), Vec::new());
    for fragments in messages {
        let mut whole = Vec::new();
        for (n, &(length, width, ping)) in fragments.iter().enumerate() {
            if ping {
                bytes.extend(wire(0x89, &[mark], 0, masked));
                meant.push(Received::KeepAlive);
            }
            let payload: Vec<u8> = (0..length).map(|at| mark << 6 | (at % 61) as u8).collect();
            let first = u8::from(n + 1 == fragments.len()) << 7 | if n == 0 { 2 } else { 0 };
            bytes.extend(wire(first, &payload, width, masked));
            whole.extend(payload);
        }
        meant.push(Received::Frame(Frame::Binary(whole)));
    }
    (bytes, meant)
}

proptest! {
    #![proptest_config(crate::seeded(48))]

    #[test]
    fn sockets_read_in_turn_each_get_their_own_messages_however_those_are_split(
        talks in prop::collection::vec(messages(), 2..4),
        cuts in prop::collection::vec(prop_oneof![1..15usize, 1..3000usize], 1..20),
        serving: bool,
    ) {
        let role = if serving { Role::Server } else { Role::Client };
        let mut links: Vec<_> = (0..).zip(&talks).map(|(mark, talk)| {
            let (near, far) = duplex(1 << 20);
            let (bytes, meant) = encode(talk, mark, serving);
            (WebSocket::new(near, role, 1 << 20, &[]), far, BytesMut::from(&bytes[..]), meant, Vec::new())
        }).collect();
        let mut cuts = cuts.iter().cycle();
        while links.iter().any(|(_, _, bytes, ..)| !bytes.is_empty()) {
            for (socket, far, bytes, _, got) in &mut links {
                let piece = bytes.split_to(bytes.len().min(*cuts.next().unwrap()));
                far.write_all(&piece).now_or_never().unwrap().unwrap();
                got.extend(std::iter::from_fn(|| socket.next().now_or_never()).map(Result::unwrap));
            }
        }
        for (socket, mut far, _, meant, got) in links {
            let pong = far.read_u8().now_or_never().map(Result::unwrap);
            prop_assert_eq!(pong, meant.contains(&Received::KeepAlive).then_some(0x8a));
            prop_assert_eq!(got, meant);
            prop_assert_eq!(socket.io.input.capacity() + socket.io.output.capacity(), 0);
        }
    }
}

#[tokio::test]
async fn a_socket_ends_as_it_would_in_a_browser() {
    for (bytes, expected) in [
        (&b"\x88\x04\x03\xf6up"[..], "close 1014 \"up\""),
        (b"\x88\x00", "close 1005"),
        (b"\x81\x04hi", "TCP closed"),
        (b"\x88\x02\x03\xee", "invalid code 1006"),
        (b"\x88\x01\x03", "half a code"),
        (b"\x88\x03\x03\xe8\xff", "not UTF-8"),
        (b"\x81\x01\xff", "not UTF-8"),
        (b"\xc1\x00", "reserved bits"),
        (b"\x83\x00", "opcode"),
        (b"\x81\x80mask", "masked"),
        (b"\x09\x00", "control frame"),
        (b"\x89\x7e\x00\x7e", "control frame"),
        (b"\x80\x00", "out of order"),
        (b"\x01\x00\x81\x00", "out of order"),
        (b"\x82\x7f\xff\0\0\0\0\0\0\0", "negative"),
        (b"\x82\x05", "a message of over"),
        (b"\x02\x03abc\x80\x02", "a message of over"),
    ] {
        let stream = tokio::io::join(bytes, tokio::io::sink());
        let end = WebSocket::new(stream, Role::Client, 4, &[]).next().await;
        let end = end.unwrap_err().to_string();
        assert!(end.contains(expected), "{end}");
    }
}

#[tokio::test]
async fn writes_wait_for_a_slow_peer_up_to_a_limit() {
    let (near, far) = duplex(4096);
    let mut socket = WebSocket::new(near, Role::Client, 99, &[]);
    let mut peer = WebSocket::new(far, Role::Server, MOST_UNSENT, &[]);
    let frame = || Frame::Text("é".repeat(MOST_UNSENT / 3));
    let queued = [(); 3].map(|()| socket.queue(&frame()).is_ok());
    assert_eq!(queued, [true, true, false]);
    let read = async move { [peer.next().await, peer.next().await, peer.next().await] };
    let ((), [first, second, last]) = tokio::join!(socket.close(4000, "bye"), read);
    assert!([first, second] == [(); 2].map(|()| Ok(Received::Frame(frame()))));
    assert_eq!(last.unwrap_err().to_string(), "close 4000 \"bye\"");
}

#[tokio::test]
async fn a_compressed_message_may_come_in_fragments_and_beside_plain_ones() {
    let bytes = b"\x41\x03\xf2\x48\xcd\x89\x00\x80\x04\xc9\xc9\x07\x00\x81\x02hi\xc1\x05\xf2\x00\x11\x00\x00\xc9\x00";
    let mut socket = WebSocket::new(
        tokio::io::join(&bytes[..], Vec::new()),
        Role::Client,
        9,
        &[],
    );
    socket.inflater = Inflater::agreed(b"permessage-deflate").map(Box::new);
    assert_eq!(socket.next().await, Ok(Received::KeepAlive));
    for text in ["Hello", "hi", "Hello"] {
        assert_eq!(
            socket.next().await,
            Ok(Received::Frame(Frame::Text(text.into())))
        );
    }
    let end = socket.next().await.unwrap_err().to_string();
    assert!(end.contains("reserved bits"), "{end}");
    socket.send(&Frame::Text("hi".into())).await.unwrap();
    // The pong is not marked as compressed, and the message is.
    let sent = socket.stream().writer();
    assert_eq!([sent[0], sent[6]], [0x8a, 0xc1]);
}
