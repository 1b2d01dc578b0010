//! The matchmaker: queues, placement, and pods that come and go.

use super::*;

#[tokio::test]
async fn a_full_pod_stays_ready_and_players_wait_for_room() {
    let (matchmaker, pod) = tier(&[("CAPACITY", "3")]).await;
    let clients = started(&matchmaker.formed(LONG).await).await;
    let mut waiting = matchmaker.queue(request(1, SHORT)).await;
    let mut leaving = matchmaker.queue(request(1, SHORT)).await;
    assert_eq!(pod.status("/ready").await, 200);
    leaving.send(json!({"type": "cancel"})).await;
    assert_eq!(leaving.next().await["type"], "cancelled");
    matchmaker
        .gauge_reaches("matchmaker_queued_players", 1)
        .await;
    drop(clients);
    assert_eq!(waiting.next().await["type"], "assigned");
}

#[tokio::test]
async fn matches_outlive_the_matchmaker_and_pods_register_with_the_next() {
    let (mut matchmaker, mut pod) = tier(&[("TICKET_TTL", "10m")]).await;
    let seats = matchmaker.formed(SHORT).await;
    let mut waiting = matchmaker.queue(request(2, SHORT)).await;
    // Holds the port, so that no other test takes it between the two matchmakers.
    let hold = tokio::net::TcpSocket::new_v4().unwrap();
    hold.set_reuseaddr(true).unwrap();
    matchmaker.signal(Signal::TERM);
    assert_eq!(waiting.next().await["type"], "refused");
    soon(async {
        while hold.bind(matchmaker.address).is_err() {
            tokio::task::yield_now().await;
        }
    })
    .await;
    drop(waiting);
    assert!(matchmaker.exit().await.success());
    pod.logged("unregistered").await;
    assert_eq!(pod.status("/ready").await, 503);
    assert_eq!(outcomes(started(&seats).await).await, [(true, 1000); 3]);

    let port = matchmaker.address.port().to_string();
    let matchmaker = Process::start("matchmaker", &[("PORT", &port)]).await;
    assert_eq!(matchmaker.formed(SHORT).await[0]["type"], "assigned");
    assert_eq!(pod.status("/ready").await, 200);
}

#[tokio::test]
async fn a_match_offered_to_a_pod_that_dies_goes_to_another() {
    let (matchmaker, frozen) = tier(&[]).await;
    frozen.signal(Signal::STOP);
    let mut player = matchmaker.queue(request(1, SHORT)).await;
    let _other = matchmaker.pod(&[("POD_NAME", "other")]).await;
    frozen.signal(Signal::KILL);
    assert_eq!(player.next().await["pod"], "other");
}

#[tokio::test]
async fn a_party_meets_on_a_pod_of_its_region() {
    let (matchmaker, _local) = tier(&[]).await;
    let _eu = matchmaker
        .pod(&[("POD_NAME", "eu-0"), ("REGION", "eu")])
        .await;
    let mut solo = request(2, SHORT);
    solo["region"] = json!("eu");
    let mut friend = solo.clone();
    friend["party"] = json!({"id": "friends", "size": 2});
    let mut first = matchmaker.queue(friend.clone()).await;
    let _stranger = matchmaker.queue(solo).await;
    let mut second = matchmaker.queue(friend).await;
    let (first, second) = (first.next().await, second.next().await);
    assert_eq!(first["pod"], "eu-0");
    assert_eq!(first["match"], second["match"]);
}

#[tokio::test]
async fn a_bad_request_is_refused_with_its_reason() {
    let matchmaker = Process::start("matchmaker", &[]).await;
    let mut crowd = request(3, SHORT);
    crowd["party"] = json!({"id": "crowd", "size": 4});
    for (request, reason) in [
        (crowd, "a party must have from 1 to 3 players"),
        (request(0, SHORT), "from 1 to 1000 seats"),
        (json!({"type": "queue"}), "missing field `player`"),
    ] {
        let answer = matchmaker.ask(request).await.next().await;
        assert!(
            answer["reason"].as_str().unwrap().contains(reason),
            "{answer}"
        );
    }
}
