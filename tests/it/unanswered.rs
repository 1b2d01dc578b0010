//! Inputs that get no answer, and seats that hear nothing.

use std::time::Duration;

use drainproof::history::{Event, Sample, SeatEnd};
use futures_util::SinkExt;
use serde_json::json;
use tokio::time::{sleep, timeout};
use tokio_tungstenite::tungstenite::Message;

use crate::harness::{Run, side_by_side};
use crate::mock::{Mock, Seat};

const SECOND: Duration = Duration::from_secs(1);

/// Drops each input for this long, and sends a state in its place.
async fn ignore(seat: &mut Seat, length: Duration) {
    let states = async {
        while seat.input().await.is_some() {
            seat.send(json!({"type": "state", "tick": 1, "positions": []}))
                .await;
        }
    };
    let _ = timeout(length, states).await;
}

fn total(run: &Run, count: fn(&Sample) -> u64) -> u64 {
    let counts = run.history().into_iter().map(|record| match record.event {
        Event::Sample(sample) => count(&sample),
        _ => 0,
    });
    counts.sum()
}

fn limited(mock: &Mock) -> Run {
    let trial = mock.trial(3).set("match.length=9s");
    trial.set("expect.rtt_p99=900ms").run()
}

#[test]
fn inputs_ignored_in_a_countdown_are_no_rtt() {
    let mock = Mock::game(|mut seat: Seat| async move {
        ignore(&mut seat, SECOND).await;
        seat.play(3 * SECOND).await?;
        seat.finish().await
    });
    let run = limited(&mock);
    run.loses_nothing();
    assert!(total(&run, |sample| sample.inputs_ignored) > 0);
    assert_eq!(total(&run, |sample| sample.inputs_unanswered), 0);
}

#[test]
fn a_deaf_or_frozen_server_meets_no_latency_limit() {
    let deaf = Mock::game(|mut seat: Seat| async move {
        seat.play(SECOND).await?;
        ignore(&mut seat, 3 * SECOND).await;
        seat.finish().await
    });
    let deaf_for_a_while = Mock::game(|mut seat: Seat| async move {
        seat.play(SECOND).await?;
        ignore(&mut seat, SECOND).await;
        seat.sound().await
    });
    let frozen_until_the_result = Mock::game(|mut seat: Seat| async move {
        seat.play(4 * SECOND).await?;
        sleep(2 * SECOND).await;
        seat.finish().await
    });
    side_by_side(
        [&deaf, &deaf_for_a_while, &frozen_until_the_result],
        |mock| {
            let run = limited(mock);
            assert!(total(&run, |sample| sample.inputs_unanswered) > 0, "{run}");
            assert_eq!(total(&run, |sample| sample.inputs_ignored), 0);
            assert_ne!(run.says("unanswered").code, Some(0), "{run}");
        },
    );
}

#[test]
fn a_seat_that_hears_only_a_gateways_pings_is_dated_from_its_last_message() {
    let mock = Mock::game(|mut seat: Seat| async move {
        seat.play(SECOND).await?;
        loop {
            seat.socket.send(Message::Ping("?".into())).await.ok()?;
            sleep(SECOND / 4).await;
        }
    });
    let run = mock.trial(3).set("match.length=2s").run();
    let (mut last_heard, mut outages) = (Vec::new(), Vec::new());
    for record in run.exits(1).history() {
        match record.event {
            Event::SeatEnded { end, heard, .. } => {
                assert_eq!(end, SeatEnd::Overdue);
                assert!(heard + 2 * SECOND < record.at);
                last_heard.push(heard);
            }
            Event::Outage { from, .. } => outages.push(from),
            _ => {}
        }
    }
    last_heard.sort();
    outages.sort();
    assert_eq!((last_heard.len(), last_heard), (3, outages));
}
