//! Each fault of the session server does what its name says.

use std::os::unix::process::ExitStatusExt;

use super::*;

/// A pod with this fault that was sent SIGTERM during a match that has far to go.
async fn stopped_mid_match(fault: &str) -> (Process, Process, Vec<Client>) {
    let (matchmaker, pod) = tier(&[("FAULT", fault)]).await;
    let clients = started(&matchmaker.formed(LONG).await).await;
    pod.signal(Signal::TERM);
    (matchmaker, pod, clients)
}

#[tokio::test]
async fn crashes() {
    let (matchmaker, mut pod) = tier(&[("FAULT", "crashes")]).await;
    let clients = started(&matchmaker.formed(LONG).await).await;
    assert_eq!(outcomes(clients).await, [(false, 1006); 3]);
    assert_eq!(pod.exit().await.signal(), Some(libc::SIGABRT));
}

#[tokio::test]
async fn force_ends_and_exits_early() {
    for (fault, outcome) in [("force-ends", (true, 1000)), ("exits-early", (false, 1001))] {
        let (_matchmaker, mut pod, clients) = stopped_mid_match(fault).await;
        assert_eq!(outcomes(clients).await, [outcome; 3]);
        pod.logged("match_aborted").await;
        assert!(pod.exit().await.success());
    }
}

#[tokio::test]
async fn drops_results() {
    let (matchmaker, mut pod) = tier(&[("FAULT", "drops-results")]).await;
    let seats = matchmaker.formed(SHORT).await;
    pod.signal(Signal::TERM);
    pod.logged("draining").await;
    let mut outcomes = outcomes(started(&seats).await).await;
    outcomes.sort();
    assert_eq!(outcomes, [(false, 1000), (true, 1000), (true, 1000)]);
    pod.logged("match_aborted").await;
}

#[tokio::test]
async fn freezes_and_the_matchmaker_gives_up_on_it() {
    let (mut matchmaker, mut pod, _clients) = stopped_mid_match("freezes").await;
    assert_eq!(
        matchmaker.logged("unregistered").await["reason"],
        "it went silent"
    );
    assert!(pod.child.try_wait().unwrap().is_none());
}

#[tokio::test]
async fn ignores_sigterm_and_keeps_accepting() {
    for (fault, ready) in [("ignores-sigterm", 200), ("keeps-accepting", 503)] {
        let (matchmaker, pod, _clients) = stopped_mid_match(fault).await;
        let late = started(&matchmaker.formed(SHORT).await).await;
        assert_eq!(outcomes(late).await, [(true, 1000); 3]);
        assert_eq!(pod.status("/ready").await, ready);
    }
}

#[tokio::test]
async fn forgets_reservations() {
    let env = [("FAULT", "forgets-reservations"), ("TICKET_TTL", "10m")];
    let (matchmaker, mut pod) = tier(&env).await;
    let seats = matchmaker.formed(SHORT).await;
    pod.signal(Signal::TERM);
    assert!(pod.exit().await.success());
    assert_eq!(
        pod.logged("match_aborted").await["match"],
        seats[0]["match"]
    );
}

#[tokio::test]
async fn never_exits() {
    let (_matchmaker, mut pod) = tier(&[("FAULT", "never-exits")]).await;
    pod.signal(Signal::TERM);
    pod.logged("drained").await;
    assert_eq!(pod.status("/healthz").await, 200);
}

#[tokio::test]
async fn never_starts() {
    let (matchmaker, mut pod) = tier(&[("FAULT", "never-starts"), ("TICKET_TTL", "2s")]).await;
    let seats = matchmaker.formed(SHORT).await;
    let clients = join_all(seats.iter().map(Client::join)).await;
    assert!(outcomes(clients).await.iter().all(|&(result, _)| !result));
    pod.logged("match_aborted").await;
    assert!(
        pod.log
            .borrow()
            .iter()
            .all(|line| line["event"] != "match_started")
    );
}
