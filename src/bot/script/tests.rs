//! Scripts against a server that the test plays by hand.

mod sessions;

use std::time::Duration;

use super::*;
use crate::bot::{Action, Figure, Input, Kind, SocketId};
use crate::history::{Disconnect, Time};
use crate::net::Frame;
use crate::scenario::{Users, built_in_bot};

const PROTO: &str = "syntax = 'proto3'; package game;
    enum Phase { LOBBY = 0; OVER = 1; }
    message Input { uint64 seq = 1; repeated float axes = 2; }
    message Envelope {
        oneof body { Input input = 1; Input ack = 2; }
        Phase phase = 3; bytes blob = 4; map<string, int32> scores = 5; string cid = 6;
    }";
/// Line 1 of most scripts here.
const PLAYING: &str = "local ws = bot.connect('/'); bot.started(ws, 'm')\n";

fn host(source: &str) -> Result<Host, Error> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("game.proto"), PROTO).unwrap();
    let mut compiler = protox::Compiler::new([folder.path()]).unwrap();
    let script = Arc::new(Script {
        name: "bots/t.lua".into(),
        source: source.into(),
        vars: [("token".into(), "tok".into())].into(),
        users: Some(Users {
            columns: vec!["name".into()],
            rows: vec![vec!["ann".into()], vec!["bo".into()]],
        }),
        proto: compiler
            .open_file("game.proto")
            .unwrap()
            .encode_file_descriptor_set(),
    });
    let spec = Spec {
        seats: 1,
        length: Duration::from_secs(10),
        input_hz: 5.0,
        kind: Kind::Script(script.clone()),
        client: None,
    };
    Host::new(&spec, &script)
}

/// Each method gives what the bot did in answer, as text. Every dial succeeds.
struct Server {
    bot: Box<dyn Bot>,
    now: Time,
}

impl Server {
    fn begin(source: &str) -> (Self, String) {
        let bot = host(source).unwrap().bot(PlayerId(7), "ws://game").unwrap();
        let mut server = Self {
            bot,
            now: Time::ZERO,
        };
        let did = server.feed(Input::Begin);
        (server, did)
    }

    fn playing(source: &str) -> Self {
        Self::begin(&format!("{PLAYING}{source}")).0
    }

    fn feed(&mut self, input: Input) -> String {
        let mut actions = Vec::new();
        if let Err(error) = self.bot.handle(self.now, input, &mut actions) {
            return format!("error {error}");
        }
        let told = actions.into_iter().filter_map(|action| {
            Some(match action {
                Action::Connect(id, dial) => {
                    let then = self.feed(Input::Opened(id, Box::default()));
                    format!("connect {} {:?}; {then}", dial.url, dial.headers)
                }
                Action::Request(r) => format!(
                    "{} {} {:?} {:?}",
                    r.method(),
                    r.uri(),
                    r.headers(),
                    r.body()
                ),
                Action::Send(_, Frame::Binary(bytes)) => {
                    format!("binary {}", bytes.escape_ascii())
                }
                Action::Send(_, Frame::Text(text)) | Action::Print(text) => text,
                Action::WakeAt(_) | Action::Figure(Figure::Request(..)) => return None,
                Action::Started { id, .. } => format!("Started {}", id.0),
                Action::End(end) => format!("{end:?}"),
                other => format!("{other:?}"),
            })
        });
        told.collect::<Vec<_>>().join("; ")
    }

    fn says(&mut self, message: impl AsRef<[u8]>) -> String {
        let bytes = message.as_ref().to_vec();
        self.feed(Input::Message(SocketId(0), Frame::Binary(bytes)))
    }

    fn answers(&mut self, status: u16, body: &'static str) -> String {
        let response = http::Response::builder()
            .status(status)
            .header("set-cookie", "pod=a; Path=/");
        self.feed(Input::Response(Ok(response
            .body(body.into())
            .unwrap()
            .into())))
    }

    fn resets(&mut self) -> String {
        self.feed(Input::Closed(SocketId(0), Disconnect::Reset))
    }

    fn at(&mut self, seconds: u64) -> String {
        self.now = Time(seconds * 1_000_000);
        self.feed(Input::Woke)
    }

    fn input(&mut self, seq: u64) -> String {
        self.feed(Input::InputDue { seq })
    }
}

const RESULT: &str = "Result { aborted: false }";

#[test]
fn the_json_bot_plays_a_match() {
    let (mut server, did) = Server::begin(built_in_bot("json").unwrap());
    let headers = r#"{"authorization": "Bearer tok", "sec-websocket-protocol": "race.v1"}"#;
    let join = r#"{"player":"bot-7","type":"join"}"#;
    assert_eq!(
        did,
        format!("connect ws://game/play {headers}; {join}; Queued")
    );
    assert_eq!(
        server.bot.waiting().unwrap(),
        r#"json({type = "start"}) at t.lua:15"#
    );
    assert_eq!(
        server.says(r#"{"type":"start","match":12}"#),
        "Started 12; Pace { acknowledged: true }"
    );
    assert_eq!(server.input(3), r#"{"seq":3,"type":"input"}"#);
    assert_eq!(server.says(r#"{"type":"chat","seq":3}"#), "");
    assert_eq!(server.says(r#"{"type":"ack","seq":3}"#), "Acked { seq: 3 }");
    assert_eq!(server.says(r#"{"type":"result"}"#), RESULT);
}

#[test]
fn no_script_completes_a_match_without_a_word_from_the_server() {
    let unheard = "error t.lua:2: bot.result() reports a result that the server sent";
    let mut server = Server::playing("ws:hold(10); bot.result()");
    assert!(server.at(10).starts_with(unheard));

    let mut server =
        Server::playing("ws:expect 'a'; bot.try(function() ws:expect 'r' end); bot.result()");
    server.says("a");
    assert!(server.resets().starts_with(unheard));

    let mut server = Server::playing("ws:on('', function() end); bot.sleep(1); bot.result()");
    server.says("chatter");
    assert!(server.at(1).starts_with(unheard));

    let mut server = Server::playing("ws:every(1, bot.result); ws:expect 'a'; ws:expect 'b'");
    server.says("a");
    assert!(server.at(1).starts_with(unheard));

    let mut server = Server::playing("bot.result(ws:expect 'r' == 'eal')");
    assert!(server.says("rubbish").contains("call bot.aborted()"));
}

#[test]
fn a_script_that_stops_short_has_no_result() {
    assert_eq!(Server::playing("ws:expect 'r'").says("r"), "Done");
    assert_eq!(
        Server::playing("ws:expect 'r'; bot.result()").resets(),
        "Failed(Reset)"
    );
    assert_eq!(
        Server::playing("ws:hold(9); bot.result()").resets(),
        "Failed(Reset)"
    );
    for ending in ["", "bot.fail(why)"] {
        let source = format!("local _, why = bot.try(function() ws:expect 'r' end) {ending}");
        assert_eq!(Server::playing(&source).resets(), "Failed(Reset)");
    }
    let mut server = Server::playing("ws:on('x', bot.aborted); ws:expect ''; bot.result()");
    assert_eq!(server.says("x"), "Result { aborted: true }");
    let mut server = Server::playing("ws:expect('r', 2)");
    assert_eq!(server.at(1), "");
    assert_eq!(
        server.at(2),
        r#"Failed(TimedOut("the message expected at t.lua:2"))"#
    );
}

#[test]
fn a_wait_finds_what_came_before_it_even_after_the_socket_ended() {
    let mut server = Server::playing(
        "bot.sleep(1); ws:on('ping', print); print((ws:expect 'b')); print((ws:expect 'a')); bot.result()",
    );
    for _ in 0..1000 {
        server.says("state");
    }
    for message in ["a1", "ping!", "b2", "a3"] {
        assert_eq!(server.says(message), "");
    }
    assert_eq!(server.resets(), "");
    assert_eq!(server.at(1), format!("! ping!; 2; 1; {RESULT}"));
}

#[test]
fn heartbeats_go_on_whatever_the_script_waits_for() {
    let mut server = Server::playing(
        "ws:on('2', '3'); ws:every(30, {NULL, 'beat', {}, list()}); bot.http('GET', '/')",
    );
    assert_eq!(server.says("2"), "3");
    assert_eq!(server.at(29), "");
    assert_eq!(server.at(30), r#"[null,"beat",{},[]]"#);
    server.resets();
    assert_eq!(server.at(60), "");
}

#[test]
fn inputs_move_to_the_socket_that_a_script_rejoins_on() {
    let mut server = Server::playing(
        "ws:pace { send = 'in' .. SEQ, ack = 'ok' .. SEQ }
         print(bot.try(function() ws:expect 'r' end))
         ws = bot.connect('/back'); bot.rejoined(ws); ws:expect 'r'",
    );
    let back = "false 1006, TCP reset; connect ws://game/back {}; Rejoined { socket: SocketId(1), pod: None }";
    assert_eq!(server.resets(), back);
    assert_eq!(server.input(4), "in4");
    assert_eq!(
        server.feed(Input::Message(SocketId(1), Frame::Text("ok4".into()))),
        "Acked { seq: 4 }"
    );
}

#[test]
fn acknowledgements_may_be_cumulative_or_computed() {
    let mut server = Server::playing(
        "ws:pace { send = {n = SEQ_TEXT}, ack = {last = SEQ}, cumulative = true }; ws:hold(9)",
    );
    assert_eq!(server.input(4), r#"{"n":"4"}"#);
    assert_eq!(server.says(r#"{"last":0}"#), "");
    assert_eq!(server.says(r#"{"last":2}"#), "Acked { seq: 2 }");
    assert_eq!(
        server.says(r#"{"last":9000000000}"#),
        "Acked { seq: 3 }; Acked { seq: 4 }"
    );
    assert_eq!(server.says(r#"{"last":"1"}"#), "");

    let mut server = Server::playing(
        "ws:pace {
           send = function(seq) return base64.encode(json.encode { seq }) end,
           ack = function(raw) return (json.decode(base64.decode(raw) or '') or {})[1] end,
         }; ws:hold(9)",
    );
    assert_eq!(server.input(5), "WzVd");
    assert_eq!(server.says("WzVd"), "Acked { seq: 5 }");
    assert_eq!(server.says("?"), "");
}

#[test]
fn http_steps_carry_credentials_and_cookies_and_judge_the_status() {
    let source = "local reply = bot.http('post', '/login', { basic = {bot.user.name, 'pw'}, body = {n = 4 / 2} })
        while not bot.http('GET', '/t', { query = {id = reply.json.id}, any_status = true }).json do bot.sleep(1) end
        bot.connect('/' .. urlencode('a b'), { headers = { Cookie = 'own=1' } })";
    let (mut server, did) = Server::begin(source);
    let headers = r#"{"authorization": "Basic Ym86cHc=", "content-type": "application/json"}"#;
    assert_eq!(
        did,
        format!(r#"POST http://game/login {headers} b"{{\"n\":2}}""#)
    );
    let poll = r#"GET http://game/t?id=a%26b {"cookie": "pod=a"} b"""#;
    assert_eq!(server.answers(200, r#"{"id":"a&b"}"#), poll);
    assert_eq!(server.answers(404, "not yet"), "");
    assert_eq!(server.at(1), poll);
    assert_eq!(
        server.answers(200, "{}"),
        r#"connect ws://game/a%20b {"cookie": "own=1; pod=a"}; Done"#
    );
    assert_eq!(
        Server::begin(source).0.answers(401, ""),
        "Failed(Rejected(401))"
    );
}

#[test]
fn protobuf_is_written_matched_and_read() {
    let mut server = Server::playing(
        "local Envelope = protobuf 'Envelope'
         ws:pace { send = Envelope { cid = SEQ, input = { seq = SEQ } }, ack = Envelope { ack = { seq = SEQ } } }
         ws:expect(Envelope { phase = 'LOBBY', blob = '\\xff' })
         local over = ws:expect(Envelope { phase = 'OVER' })
         print(over.scores.a, over.input, #over.blob, Envelope.decode(Envelope.encode { input = { axes = {1, 0.5} } }).input)",
    );
    assert_eq!(server.input(3), r"binary \n\x02\x08\x032\x013");
    assert_eq!(server.says(b"\x12\x02\x08\x03"), "Acked { seq: 3 }");
    assert_eq!(server.says(b"\x22\x01\xff"), "");
    assert!(
        server
            .bot
            .describe(b"\x18\x01")
            .contains(r#"phase = "OVER""#)
    );
    let read = "9 nil 0 json({axes = {1, 0.5}, seq = 0}); Done";
    assert_eq!(server.says(b"\x18\x01\x2a\x05\x0a\x01a\x10\x09"), read);
}

#[test]
fn records_in_one_message_are_taken_one_by_one() {
    let (mut server, did) = Server::begin(
        "local ws = bot.connect('/', { records = '\\x1e' }); ws:send { version = 1 }
         ws:on({ type = 6 }, { type = 6 }); ws:expect {}; bot.started(ws, ws:expect { type = 1 }.id); ws:hold(1)",
    );
    assert!(did.ends_with("{\"version\":1}\x1e"));
    let did = server.says("{}\x1e{\"type\":6}\x1e{\"type\":1,\"id\":\"m\"}\x1e");
    assert_eq!(did, "{\"type\":6}\x1e; Started m");
}

#[test]
fn a_fault_in_a_script_names_its_line() {
    assert!(
        host("\n\nlocal = 1")
            .err()
            .unwrap()
            .0
            .starts_with("t.lua:3: ")
    );
    assert!(host("\x1bLua").err().unwrap().0.contains("binary chunk"));
    for (line, expected) in [
        ("local a = bot.vars.none.x", "attempt to index a nil value"),
        ("error({})", "table"),
        (
            "bot.try(function() local _ = 1 + {} end)",
            "attempt to perform arithmetic",
        ),
        ("score = 1", "cannot set the global score"),
        ("bot.reslut()", "there is no bot.reslut"),
        ("ws.send('a')", "a socket is needed"),
        ("ws:recv()", "a socket has no 'recv'"),
        (
            "bot.connect(nil)",
            "argument 1: nil where a string is needed",
        ),
        (
            "bot.connect('/', { header = {} })",
            "there is no option 'header'",
        ),
        (
            "bot.connect('/', { protocols = 'v1' })",
            "string where a list is needed",
        ),
        (
            "bot.connect('/', { bearer = 'a\\r\\nb' })",
            "bearer holds a line break",
        ),
        ("bot.started(ws, 'again')", "out of order"),
        ("bot.assigned(nil)", "an id is a number or a string"),
        ("ws:send { seq = SEQ }", "belongs in ws:pace"),
        ("ws:send('\\xff')", "write binary(...)"),
        ("ws:send('a' .. json(1) .. nil)", "can be joined"),
        ("ws:on('a', { b = ANY })", "cannot be sent"),
        (
            "ws:pace { send = { seq = SEQ }, ack = {} }",
            "must both hold SEQ",
        ),
        (
            "ws:expect(protobuf 'Input' { sqe = 1 })",
            "Input has no field \"sqe\"",
        ),
        (
            "ws:send(protobuf 'Input' { seq = -1 })",
            "Input.seq: -1 is not a uint64",
        ),
        ("protobuf 'game.Inptu'", "the nearest is 'game.Input'"),
        ("ws:close(); ws:expect 'a'", "has closed this socket"),
        ("bot.sleep(-1)", "a number of seconds"),
        ("io.open('x')", "there is no 'io'"),
        ("os.execute('x')", "there is no 'os'"),
        ("require 'x'", "there is no 'require'"),
        ("load('x')", "there is no 'load'"),
        ("dofile('x')", "there is no 'dofile'"),
        ("setmetatable({}, { __gc = print })", "cannot use __gc"),
    ] {
        let (_, did) = Server::begin(&format!("{PLAYING}{line}"));
        assert!(
            did.contains("error t.lua:2: ") && did.contains(expected),
            "{line}: {did}"
        );
    }
    let mut server = Server::playing("ws:on('a', function()\nbot.sleep(1)\nend)\nws:hold(1)");
    assert!(server.says("a").starts_with("error t.lua:3: sleep() waits"));
}

#[test]
fn a_script_that_runs_away_is_cut_off() {
    for (line, expected) in [
        (
            "while true do bot.try(function() ('').rep('', 1e18) end) end",
            "endless loop",
        ),
        (
            "local t = {}; for n = 1, 1e9 do t[n] = ('x'):rep(1000):rep(1000) end",
            "out of memory",
        ),
        (
            "local s = ('x'):rep(999); while true do ws:send(s) end",
            "without waiting",
        ),
        (
            "local function f() bot.try(f) end; f()",
            "nested too deeply",
        ),
        ("local t = {}; t.t = t; ws:send(t)", "holds itself"),
        (
            "local t = ('x'):rep(9999); for _ = 1, 60 do t = { t, t } end; ws:send(t)",
            "over 16 MiB",
        ),
        ("while true do ws:on 'a' end", "more than 64 handlers"),
    ] {
        let (_, did) = Server::begin(&format!("{PLAYING}{line}"));
        assert!(
            did.contains("error t.lua:2: ") && did.contains(expected),
            "{line}: {did}"
        );
    }
}

#[test]
fn a_handler_that_runs_away_is_cut_off_even_after_others_have_run() {
    let handlers = "ws:on('a', function() print('ran') end)\n\
                    ws:on('b', function() while true do end end)\nws:hold(1)";
    let mut server = Server::playing(handlers);
    assert_eq!([server.says("a"), server.says("a")], ["ran", "ran"]);
    let did = server.says("b");
    assert!(
        did.starts_with("error t.lua:3: ") && did.contains("endless loop"),
        "{did}"
    );
}

#[test]
fn after_one_players_error_no_other_player_runs() {
    let host = host("if bot.id == 0 then error('first') end print('ran')").unwrap();
    for player in [0, 1] {
        let (bot, now) = (host.bot(PlayerId(player), "ws://game").unwrap(), Time::ZERO);
        assert_eq!(
            Server { bot, now }.feed(Input::Begin),
            "error t.lua:1: first"
        );
    }
}

#[test]
fn players_leave_no_memory_behind() {
    let host = host(built_in_bot("echo").unwrap()).unwrap();
    let used_after = |matches| {
        for _ in 0..matches {
            let bot = host.bot(PlayerId(0), "ws://game").unwrap();
            let did = Server {
                bot,
                now: Time::ZERO,
            }
            .feed(Input::Begin);
            assert!(did.ends_with("Pace { acknowledged: true }"), "{did}");
        }
        let lua = &host.0.sandbox.lua;
        (0..2).for_each(|_| lua.gc_collect().unwrap());
        lua.used_memory()
    };
    assert!(used_after(50) + 4096 > used_after(2000));
}

#[test]
fn the_editor_types_and_the_api_have_the_same_names() {
    let types = built_in_bot("types/drainproof").unwrap();
    let functions = types
        .lines()
        .filter_map(|line| line.strip_prefix("function ")?.split('(').next());
    let globals = types.lines().filter_map(|line| line.strip_suffix(" = nil"));
    let names: Vec<_> = functions
        .chain(globals)
        .map(|name| name.replace("Socket:", "ws."))
        .collect();
    let (_, did) = Server::begin(&format!("{PLAYING}print(#{{ {} }})", names.join(", ")));
    assert!(did.ends_with(&format!("{}; Done", names.len())), "{did}");
    let prelude = include_str!("prelude.lua")
        .lines()
        .filter(|line| line.contains("host."));
    let offered = prelude.filter_map(|line| line.strip_prefix("  ")?.split_once(" = "));
    for (name, _) in offered.filter(|(name, _)| !name.starts_with(' ') && *name != "print") {
        assert!(
            types.contains(&format!("{name}(")) || types.contains(&format!("\n{name} =")),
            "{name}"
        );
    }
}

#[test]
fn a_script_times_and_checks_what_it_likes() {
    let did = Server::begin("bot.measure('move', 0); print(bot.check('a', 0), bot.check('b'))").1;
    let figures =
        r#"Figure(Measure("move", 0ns)); Figure(Check("a", true)); Figure(Check("b", false))"#;
    assert_eq!(did, format!("{figures}; 0 nil; Done"));
    for (call, words) in [
        ("bot.measure('move', -1)", "0 or more"),
        ("bot.measure('move', 0/0)", "0 or more"),
        ("bot.measure(0.5, 'move')", "a name first"),
        ("bot.check(true)", "a name first"),
        ("bot.check('a', print)", "not a function"),
        ("bot.check('a\\n', true)", "cannot name"),
    ] {
        let did = Server::begin(call).1;
        assert!(did.contains("t.lua:1") && did.contains(words), "{did}");
    }
}

#[test]
fn a_paced_send_may_skip_its_turn() {
    let mut server = Server::playing(
        "local mine; ws:on('go', function() mine = true end)
         ws:pace { send = function(seq) return mine and 'move ' .. seq end }; ws:expect 'end'",
    );
    assert_eq!(server.input(1), "SkipInput");
    server.says("go");
    assert_eq!(server.input(1), "move 1");
}

/// The digests are of FIPS 180-2 and RFC 4231, and the packed bytes are from `gzip -n`.
#[test]
fn hashes_signatures_and_gzip_agree_with_other_programs() {
    for (expression, value) in [
        (
            "hex.encode(sha256 'abc')",
            "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad",
        ),
        (
            "hex.encode(hmac_sha256('Jefe', 'what do ya want for nothing?'))",
            "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843",
        ),
        ("base64.encode_url(hex.decode 'FB ff')", "-_8"),
        (
            "gzip.decode(hex.decode '1f8b0800000000000003cbc80400ac2a93d802000000')",
            "hi",
        ),
        ("gzip.decode(gzip.encode 'hi')", "hi"),
        (
            "gzip.decode 'hi', hex.decode 'abc', hex.decode 'zz'",
            "nil nil nil",
        ),
        (
            "math.type(unix_time()), unix_time() > 1.7e9",
            "integer true",
        ),
    ] {
        let did = Server::begin(&format!("print({expression})")).1;
        assert_eq!(did, format!("{value}; Done"));
    }
}

fn redirects(server: &mut Server, status: u16, to: &str) -> String {
    let response = http::Response::builder()
        .status(status)
        .header("location", to);
    let response = response
        .header("set-cookie", "pod=a; Path=/")
        .body("".into());
    server.feed(Input::Response(Ok(response.unwrap().into())))
}

#[test]
fn a_redirect_is_followed_and_credentials_stay_with_their_server() {
    let login = "print(bot.http('POST', '/a/login', { bearer = 't', headers = { key = 'k' }, body = {} }).body)";
    let (mut server, _) = Server::begin(login);
    let did = redirects(&mut server, 307, "next#part");
    assert!(
        did.starts_with("POST http://game/a/next {") && did.ends_with(r#"b"{}""#),
        "{did}"
    );
    assert!(did.contains("Bearer t") && did.contains("pod=a"), "{did}");
    assert_eq!(
        redirects(&mut server, 302, "http://other/"),
        r#"GET http://other/ {} b"""#
    );
    assert_eq!(server.answers(200, "in"), "in; Done");

    let (mut server, _) = Server::begin(login);
    let did = Vec::from_iter((0..11).map(|_| redirects(&mut server, 308, "/a/login")));
    assert!(
        did[9].starts_with("POST") && did[10].contains("more than 10 redirects"),
        "{did:?}"
    );
    let (mut server, _) = Server::begin(login);
    assert!(redirects(&mut server, 302, "file:///etc").contains("no HTTP URL"));
    let (mut server, _) =
        Server::begin("print(bot.http('GET', '/', { any_status = true }).headers.location)");
    assert_eq!(redirects(&mut server, 302, "/pod-1"), "/pod-1; Done");
}
