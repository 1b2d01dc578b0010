//! The sound session server: matches, tickets and the drain.

use super::*;

#[tokio::test]
async fn the_only_player_who_drives_wins_the_race() {
    let (matchmaker, mut pod) = tier(&[("POD_NAME", "session-0")]).await;
    let seats = matchmaker.formed(SHORT).await;
    let mut driver = Client::join(&seats[2]).await;
    driver
        .send(json!({"type": "input", "seq": 7, "throttle": 80}))
        .await;
    assert_eq!(driver.next().await, json!({"type": "ack", "seq": 7}));
    pod.gauge_reaches("game_session_connections", 1).await;
    pod.gauge_reaches("game_session_matches", 1).await;

    let others = started(&seats[..2]).await;
    let start = driver.next().await;
    assert_eq!(start["pod"], "session-0");
    assert_eq!(start["match"], seats[0]["match"]);
    let result = driver.next_but_states().await;
    assert_eq!(result["winner"], start["seat"]);
    let positions = result["positions"].as_array().unwrap().iter();
    let metres: u64 = positions.filter_map(Value::as_u64).sum();
    assert!(
        (15..=22).contains(&metres),
        "72 m/s for 70-100% of 0.3 s: {result}"
    );
    assert_eq!(driver.outcome().await, (false, 1000));
    assert_eq!(outcomes(others).await, [(true, 1000); 2]);
    assert_eq!(pod.logged("match_finished").await["match"], start["match"]);
    pod.gauge_reaches("game_session_connections", 0).await;
}

#[tokio::test]
async fn sigterm_withdraws_the_pod_and_waits_for_a_match_that_nobody_has_joined() {
    let (matchmaker, mut pod) = tier(&[("TICKET_TTL", "10m")]).await;
    assert_eq!(pod.status("/ready").await, 200);
    let seats = matchmaker.formed(SHORT).await;
    pod.signal(Signal::TERM);
    pod.gauge_reaches("game_session_draining", 1).await;
    assert_eq!(pod.status("/ready").await, 503);
    assert_eq!(pod.status("/healthz").await, 200);

    let mut late = matchmaker.queue(request(1, SHORT)).await;
    let _next = matchmaker.pod(&[("POD_NAME", "next")]).await;
    assert_eq!(late.next().await["pod"], "next");
    assert_eq!(outcomes(started(&seats).await).await, [(true, 1000); 3]);
    assert!(pod.exit().await.success());
}

#[tokio::test]
async fn the_hook_returns_once_the_pod_is_empty_and_leaves_it_running() {
    let (matchmaker, mut pod) = tier(&[("TICKET_TTL", "10m")]).await;
    let seats = matchmaker.formed(SHORT).await;
    let mut hook = pod.hook().spawn().unwrap();
    matchmaker.gauge_reaches("matchmaker_pods", 0).await;
    let clients = started(&seats).await;
    assert!(hook.try_wait().unwrap().is_none());
    assert_eq!(outcomes(clients).await, [(true, 1000); 3]);
    assert!(soon(hook.wait()).await.unwrap().success());
    assert_eq!(pod.status("/healthz").await, 200);
    pod.signal(Signal::TERM);
    assert!(pod.exit().await.success());
}

#[tokio::test]
async fn a_drain_that_a_proxy_relays_is_refused() {
    let (_matchmaker, pod) = tier(&[]).await;
    let relayed = "X-Forwarded-For: 192.0.2.1\r\n";
    assert_eq!(
        pod.http("POST /drain?stop_accepting=true", relayed).await.0,
        403
    );
    assert_eq!(pod.status("/drain?stop_accepting=true").await, 405);
    assert_eq!(pod.status("/ready").await, 200);
}

#[tokio::test]
async fn a_ticket_opens_its_seat_once() {
    let (matchmaker, _pod) = tier(&[("TICKET_TTL", "10m")]).await;
    let mut seats = matchmaker.formed(LONG).await;
    let mut clients = started(&seats).await;
    assert_eq!(Client::join(&seats[0]).await.next().await, 4001);
    seats[0]["ticket"] = json!("made-up");
    assert_eq!(Client::join(&seats[0]).await.next().await, 4001);
    clients[0].send(json!({"type": "input"})).await;
    assert_eq!(clients[0].next_but_states().await, 1008);
}

#[tokio::test]
async fn tickets_expire_and_give_their_seats_back() {
    let (matchmaker, mut pod) = tier(&[("TICKET_TTL", "200ms"), ("CAPACITY", "3")]).await;
    let seats = matchmaker.formed(SHORT).await;
    assert_eq!(
        pod.logged("match_aborted").await["match"],
        seats[0]["match"]
    );
    assert_eq!(Client::join(&seats[0]).await.next().await, 4001);
    assert_ne!(
        matchmaker.formed(SHORT).await[0]["match"],
        seats[0]["match"]
    );
}

#[tokio::test]
async fn a_client_that_never_reads_holds_up_nobody() {
    let (matchmaker, _pod) = tier(&[]).await;
    let mut clients = started(&matchmaker.formed(LONG).await).await;
    let mut deaf = clients.pop().unwrap();
    let MaybeTlsStream::Plain(stream) = deaf.0.get_ref() else {
        panic!("not plain TCP");
    };
    let buffers = socket2::SockRef::from(stream);
    buffers.set_send_buffer_size(4096).unwrap();
    buffers.set_recv_buffer_size(4096).unwrap();
    // The server stops reading once its own writes block, and so in the end ours block too.
    let input = json!({"type": "input", "seq": u64::MAX, "throttle": 1}).to_string();
    let input = Message::text(input);
    let patience = Duration::from_millis(300);
    let mut sent = 0;
    while let Ok(written) = tokio::time::timeout(patience, deaf.0.send(input.clone())).await {
        written.unwrap();
        sent += 1;
        assert!(sent < 2_000_000, "the server buffers without bound");
    }
    clients[0]
        .send(json!({"type": "input", "seq": 1, "throttle": 100}))
        .await;
    assert_eq!(clients[0].next_but_states().await["seq"], 1);
    let moving = |car: &Value| car.as_u64() > Some(100);
    while !clients[1].next().await["positions"]
        .as_array()
        .unwrap()
        .iter()
        .any(moving)
    {}
}

#[tokio::test]
async fn bad_settings_exit_2_and_say_what_to_do() {
    let matchmaker = Process::start("matchmaker", &[]).await;
    let url = format!("ws://{}", matchmaker.address);
    let taken = matchmaker.address.port().to_string();
    for (name, value, advice) in [
        ("PORT", &*taken, "--port"),
        ("HOST", "0.0.0.0", "POD_IP"),
        ("MATCHMAKER_URL", "matchmaker:7000", "ws://matchmaker:7000"),
        ("TICKET_TTL", "15", "such as 15s"),
        ("STATE_HZ", "0", "from 0.001"),
    ] {
        let mut serve = drainproof(&["serve"]);
        serve.env("PORT", "0").env("MATCHMAKER_URL", &url);
        let output = soon(serve.env(name, value).output()).await.unwrap();
        let error = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(2));
        assert!(error.contains(advice), "{error}");
    }
    let output = soon(matchmaker.hook().output()).await.unwrap();
    assert_eq!(output.status.code(), Some(2));
}
