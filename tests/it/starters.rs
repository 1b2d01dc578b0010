//! The starters against recordings of the frameworks that CI does not build. The format is in
//! `tests/targets/README.md`.

use std::sync::Arc;

use futures_util::{SinkExt, StreamExt};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::connections::head;
use crate::harness::{Run, Trial, repository, side_by_side};
use crate::mock::Mock;

/// Says what the server said, each time that the bot has said what it did then.
async fn replay(mut stream: TcpStream, lines: Arc<Vec<String>>) -> Option<()> {
    let mut method = [0];
    stream.peek(&mut method).await.ok()?;
    if method == *b"P" {
        let request = head(&mut stream).await?;
        let answers = lines.iter().filter_map(|line| line.split_once(" = "));
        let mut answers = answers.filter(|(asked, _)| request.starts_with(&format!("{asked} ")));
        let body = answers.next()?.1;
        let answer = format!(
            "HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{body}",
            body.len()
        );
        stream.write_all(answer.as_bytes()).await.ok()?;
        return stream.read_to_end(&mut Vec::new()).await.ok().map(drop);
    }
    let mut socket = tokio_tungstenite::accept_async(stream).await.ok()?;
    for line in lines.iter().map(|line| line.replace('␞', "\x1e")) {
        if let Some(said) = line.strip_prefix("< ") {
            socket.send(said.into()).await.ok()?;
        } else if let Some(heard) = line.strip_prefix("> ") {
            while socket.next().await?.ok()?.to_text().ok()? != heard {}
        }
    }
    socket.close(None).await.ok()?;
    while socket.next().await?.is_ok() {}
    None
}

/// `ending` takes the place of the result, which is the recording's last line.
fn probe(bot: &str, ending: Option<&str>) -> Run {
    let file = repository(&format!("tests/targets/recordings/{bot}.txt"));
    let text = std::fs::read_to_string(file).unwrap();
    let mut lines = Vec::from_iter(text.lines().map(String::from));
    if let Some(ending) = ending {
        *lines.last_mut().unwrap() = ending.into();
    }
    let lines = Arc::new(lines);
    let server = Mock::tcp(move |stream| replay(stream, lines.clone()));
    let url = server.url.trim_end_matches("/queue");
    let scenario = format!(
        "load: {{players: 1}}\nmatch: {{seats: 1}}\n\
         bot: {{script: {bot}, url: '{url}', input_hz: 4, vars: {{rpc: find_match_js}}}}"
    );
    Trial::subcommand("probe", &scenario).run()
}

#[test]
fn each_starter_completes_a_recorded_match() {
    side_by_side(["nakama", "signalr", "phoenix"], |bot| {
        let run = probe(bot, None);
        run.exits(0).says("Completed");
        if bot != "nakama" {
            run.says("median RTT");
        }
    });
}

#[test]
fn each_starter_loses_a_match_that_ends_in_any_other_way() {
    let cases = [
        ("nakama", r#"< {"match_data":{"op_code":"6"}}"#, "close"),
        (
            "signalr",
            r#"< {"type":7,"allowReconnect":true}␞"#,
            "closed by the hub",
        ),
        (
            "signalr",
            r#"< {"type":7,"error":"Server timeout"}␞"#,
            "Server timeout",
        ),
        ("phoenix", r#"< [null,null,"lobby","result",{}]"#, "close"),
    ];
    side_by_side(cases, |(bot, ending, expected)| {
        probe(bot, Some(ending))
            .exits(1)
            .says("* lost")
            .says(expected);
    });
}

#[test]
fn no_starter_is_longer_than_60_lines() {
    let starters = std::fs::read_dir(repository("bots")).unwrap();
    let starters = starters.map(|entry| entry.unwrap().path());
    let example = repository("tests/targets/boardgameio/bot.lua");
    for path in starters.chain([example]).filter(|path| path.is_file()) {
        let lines = std::fs::read_to_string(&path).unwrap().lines().count();
        assert!(lines <= 60, "{} has {lines} lines", path.display());
    }
}

#[test]
fn a_socketio_result_may_ask_for_an_answer_or_carry_bytes_and_a_kick_is_none() {
    let cases: [(&str, &[&str], i32); 5] = [
        ("", &[r#"< 420["result",{}]"#], 0),
        (
            "",
            &[r#"< 451-["result",{"_placeholder":true,"num":0}]"#],
            0,
        ),
        (
            "",
            &[r#"< 4242["ready?"]"#, "> 4342[]", r#"< 42["result"]"#],
            0,
        ),
        (
            "/g,",
            &[r#"< 451-/g,7["map"]"#, "> 43/g,7[]", r#"< 42/g,["result"]"#],
            0,
        ),
        ("", &["< 41", r#"< 42["result"]"#], 1),
    ];
    side_by_side(cases, |(ns, ending, code)| {
        let opening = format!(
            "< 0{{}}\n> 40{ns}{{}}\n< 40{ns}{{}}\n> 42{ns}[\"queue\"]\n< 42{ns}[\"start\",{{\"match\":1}}]"
        );
        let lines = opening.lines().chain(ending.iter().copied());
        let lines = Arc::new(Vec::from_iter(lines.map(String::from)));
        let server = Mock::tcp(move |stream| replay(stream, lines.clone()));
        let scenario = format!(
            "load: {{players: 1}}\nmatch: {{seats: 1}}\n\
             bot: {{script: socketio, url: '{}', vars: {{namespace: '/{}'}}}}",
            server.url,
            ns.trim_matches(['/', ','])
        );
        Trial::subcommand("probe", &scenario).run().exits(code);
    });
}
