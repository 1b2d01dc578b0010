//! Scripts that stay for another match, dial again, and invite their friends.

use super::*;

const ROUNDS: &str = "local ws = bot.connect('/'); ws:on('ping', 'pong')
    repeat
      bot.started(ws, (ws:expect 'start'))
      ws:on('turn', 'move')
      ws:expect 'result'
    until not bot.next_match()
    ws:send 'bye'";

impl Server {
    fn of(host: &Host, player: u64) -> (Self, String) {
        let bot = host.bot(PlayerId(player), "ws://a").unwrap();
        let now = Time::ZERO;
        let mut server = Self { bot, now };
        let did = server.feed(Input::Begin);
        (server, did)
    }

    fn again(&mut self, again: bool) -> String {
        self.feed(Input::NextMatch { again })
    }
}

#[test]
fn a_player_who_stays_keeps_its_socket_and_drops_what_belonged_to_the_match() {
    let mut server = Server::begin(ROUNDS).0;
    for round in 0..100 {
        assert_eq!(server.says("start1"), "Started 1");
        assert_eq!(server.says("turn"), "move");
        assert_eq!(server.says("start-of-the-same-match"), "");
        assert_eq!(server.says("result"), "NextMatch");
        assert_eq!(server.again(true), "", "{round}");
        assert_eq!(server.says("ping"), "pong");
    }
    server.says("start1");
    server.says("result");
    assert_eq!(server.says("start2"), "");
    assert_eq!(server.again(true), "Started 2");
    server.says("result");
    assert_eq!(server.again(false), "bye; Done");
}

#[test]
fn the_last_matchs_result_cannot_complete_the_next() {
    let mut server = Server::begin(ROUNDS).0;
    server.says("start1");
    server.says("result");
    server.again(true);
    server.says("result");
    assert!(server.says("start2").contains("drop it with ws:on"));
}

#[test]
fn a_script_must_go_home_when_it_is_told_to() {
    let mut server = Server::playing("ws:expect 'result'; bot.next_match(); bot.queued()");
    server.says("result");
    assert!(server.again(false).contains("Leave the loop"));
}

#[test]
fn a_result_may_come_in_the_snapshot_of_a_resume() {
    let script = "bot.try(function() ws:expect 'result' end); ws = bot.connect('/back')\n";
    let mut server = Server::playing(&format!(
        "{script}ws:expect 'over'; bot.rejoined(ws); bot.result()"
    ));
    server.resets();
    let snapshot = Input::Message(SocketId(1), Frame::Text("over".into()));
    assert!(server.feed(snapshot).ends_with(RESULT));
    let mut server = Server::playing(&format!("{script}bot.rejoined(ws); bot.result()"));
    assert!(server.resets().contains("has not waited for a message"));
}

#[test]
fn each_dial_goes_to_a_pod_in_service_but_an_upgrade_follows_its_request() {
    let host = host(
        "bot.http('POST', '/seat'); bot.connect('/play'); bot.connect('/chat'); bot.connect('ws://a/own')",
    )
    .unwrap();
    host.set_endpoints(Time::ZERO, &["ws://a".into(), "ws://b".into()]);
    let (mut server, did) = Server::of(&host, 1);
    assert!(did.starts_with("POST http://a/seat"), "{did}");
    host.set_endpoints(Time::ZERO, &["ws://b".into()]);
    let did = server.answers(200, "");
    let dialled: Vec<_> = did
        .split(' ')
        .filter(|word| word.starts_with("ws:"))
        .collect();
    assert_eq!(dialled, ["ws://a/play", "ws://b/chat", "ws://a/own"]);
}

#[test]
fn a_player_who_lost_its_socket_may_reach_any_pod() {
    let script = format!("{PLAYING}bot.try(function() ws:expect 'r' end); bot.connect(bot.url)");
    let host = host(&script).unwrap();
    host.set_endpoints(Time::ZERO, &["ws://a".into(), "ws://b".into()]);
    let redials = [0, 1]
        .map(|player| Server::of(&host, player).0.resets())
        .concat();
    assert!(
        redials.contains("ws://a/") && redials.contains("ws://b/"),
        "{redials}"
    );
}

#[test]
fn a_player_who_waits_for_a_new_pod_reaches_it() {
    let lose = "bot.try(function() ws:expect 'r' end)";
    let host = host(&format!("{PLAYING}{lose}; bot.sleep(2); bot.connect('/')")).unwrap();
    let mut players = [0, 1].map(|player| Server::of(&host, player).0);
    host.set_endpoints(Time::ZERO, &["ws://a".into(), "ws://b".into()]);
    assert_eq!(players.each_mut().map(Server::resets), ["", ""]);
    host.set_endpoints(Time(1), &["ws://b".into(), "ws://c".into()]);
    assert!(players.iter_mut().all(|it| it.at(2).contains("ws://c/")));
}

#[test]
fn a_guest_uses_each_invitation_for_one_match_and_only_while_its_host_is_there() {
    let host = host(
        "if bot.is_host then bot.invite { room = bot.id }; bot.sleep(60) end
         print(bot.invitation().room)
         if bot.now() == 1 then bot.started(bot.connect('/'), 'm') end",
    )
    .unwrap();
    host.0.context.parties.replace(Parties::new(3));
    let mut guest = Server::of(&host, 4).0;
    let _another_party = Server::of(&host, 0);
    assert_eq!(guest.at(0), "");
    let inviter = Server::of(&host, 3);
    assert!(guest.at(1).starts_with("3; connect"));
    assert_eq!(Server::of(&host, 4).1, "");
    assert_eq!(Server::of(&host, 5).1, "3; Done");
    assert_eq!(Server::of(&host, 5).1, "3; Done");
    drop(inviter);
    assert_eq!(Server::of(&host, 5).1, "");
}
