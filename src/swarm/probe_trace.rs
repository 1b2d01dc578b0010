//! Describes, for `probe`, all that passes between a bot and the server.

use crate::bot::{Action, Bot, End, Figure, Input, SocketId};
use crate::history::Trace;
use crate::net::Frame;
use crate::text::millis;

/// A player's first socket needs no number.
fn on(socket: SocketId, text: String) -> String {
    match socket.0 {
        0 => text,
        number => format!("(socket {}) {text}", number + 1),
    }
}

fn payload(bot: &dyn Bot, bytes: &[u8]) -> String {
    str::from_utf8(bytes).map_or_else(|_| bot.describe(bytes), String::from)
}

fn frame(bot: &dyn Bot, socket: SocketId, frame: &Frame) -> String {
    let text = match frame {
        Frame::Binary(bytes) => bot.describe(bytes),
        Frame::Text(text) => text.clone(),
    };
    on(socket, text)
}

pub fn input(bot: &dyn Bot, input: &Input) -> Vec<Trace> {
    let bytes = match input {
        Input::Message(_, frame) => Some(Trace::of_bytes(frame.bytes())),
        _ => None,
    };
    input_in_words(bot, input)
        .into_iter()
        .chain(bytes)
        .collect()
}

pub fn action(bot: &dyn Bot, action: &Action) -> Vec<Trace> {
    let bytes = match action {
        Action::Send(_, frame) => Some(Trace::of_bytes(frame.bytes())),
        _ => None,
    };
    action_in_words(bot, action)
        .into_iter()
        .chain(bytes)
        .collect()
}

fn input_in_words(bot: &dyn Bot, input: &Input) -> Option<Trace> {
    Some(match input {
        Input::Opened(socket, headers) if headers.is_empty() => {
            Trace::Note(on(*socket, "open".into()))
        }
        Input::Opened(socket, _) => Trace::Received(on(*socket, "101 Switching Protocols".into())),
        Input::Message(socket, message) => Trace::Received(frame(bot, *socket, message)),
        Input::Response(Ok(response)) => Trace::Received(format!(
            "{} {}",
            response.status(),
            payload(bot, response.body())
        )),
        Input::Closed(socket, why) => Trace::Note(on(*socket, why.to_string())),
        Input::Response(Err(why)) => Trace::Note(why.to_string()),
        Input::NextMatch { .. } => Trace::Note("a probe plays one match, so goes home".into()),
        Input::Begin | Input::Woke | Input::InputDue { .. } | Input::Leave => return None,
    })
}

fn action_in_words(bot: &dyn Bot, action: &Action) -> Option<Trace> {
    Some(match action {
        Action::Connect(socket, dial) => Trace::Sent(on(*socket, format!("connect {}", dial.url))),
        Action::Request(request) => {
            let body = payload(bot, request.body());
            Trace::Sent(format!("{} {} {body}", request.method(), request.uri()))
        }
        Action::Send(socket, message) => Trace::Sent(frame(bot, *socket, message)),
        Action::Ping(socket, _) => Trace::Sent(on(*socket, "ping".into())),
        Action::Close(socket) => Trace::Sent(on(*socket, "close".into())),
        Action::Queued => Trace::Note("queued".into()),
        Action::Figure(Figure::Measure(name, span)) => Trace::Note(format!(
            "measure {name}: {}",
            millis(span.as_secs_f64() * 1e3)
        )),
        Action::Figure(Figure::Check(name, true)) => Trace::Note(format!("check {name} passed")),
        Action::Figure(Figure::Check(name, false)) => Trace::Note(format!("check {name} FAILED")),
        Action::Print(line) => Trace::Note(format!("print: {line}")),
        Action::End(End::Failed(_) | End::Done) => Trace::Stalled(bot.waiting()?),
        _ => return None,
    })
}
