//! A real worker behind a link that keeps breaking.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use tokio::io::{AsyncReadExt, copy, duplex, split};
use tokio::net::{TcpListener, TcpStream};

use super::worker::Worker;
use super::{Demand, Phase, Remote, Rules, Stream, Swarm};
use crate::history::{Clock, Event, Record, Recorder, Time};

/// Each connection carries this much from the worker, and is then cut in the middle of a line.
const CUT_AFTER: u64 = 1500;

#[tokio::test]
async fn a_link_that_keeps_breaking_loses_and_repeats_nothing_and_corrects_the_clock() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(Worker::new(None).serve(Some(listener), Duration::MAX));
    let dials = Arc::new(Mutex::new(0));
    let counter = dials.clone();
    let dial = move || {
        let mut dials = counter.lock().unwrap();
        *dials += 1;
        let limit = if *dials <= 3 { CUT_AFTER } else { u64::MAX };
        let (ours, relay) = duplex(1 << 16);
        tokio::spawn(async move {
            let (from, mut to) = TcpStream::connect(address).await.unwrap().into_split();
            let ((mut orders, mut records), mut from) = (split(relay), from.take(limit));
            tokio::select! {
                _ = copy(&mut from, &mut records) => {}
                _ = copy(&mut orders, &mut to) => {}
            }
        });
        std::future::ready(Ok(Box::new(ours) as Box<dyn Stream>)).boxed()
    };

    let an_hour = Time(3_600_000_000);
    let clock = Clock::anchored(Instant::now(), an_hour);
    let records = Arc::new(Mutex::new(Vec::<Record>::new()));
    let sink = records.clone();
    let recorder = Recorder::new(clock, move |record| sink.lock().unwrap().push(record));
    let scenario = crate::scenario::parse("load: {players: 3}", "link", ".".as_ref(), &[]).unwrap();
    let rules = Rules::new(&scenario, crate::bot::Spec::new(&scenario).unwrap());
    let (name, dial) = ("far".into(), Box::new(dial));
    let demand = Demand { rules, players: 3 };
    let swarm = Swarm::start(&demand, vec![Remote { name, dial }], recorder)
        .await
        .unwrap();
    // With no endpoint, each player is refused again and again.
    swarm.set_load(3.0, Duration::ZERO);
    while *dials.lock().unwrap() <= 3 {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    swarm.enter(Phase::WindingDown);
    swarm.ended().await;

    let mut records = records.lock().unwrap();
    records.retain(|record| record.shard.is_some());
    assert_eq!(records.last().unwrap().event, Event::ShardEnded);
    assert!(records.is_sorted_by_key(|record| record.at) && records[0].at > an_hour);
    let ends = |event: fn(&Event) -> bool| records.iter().filter(move |r| event(&r.event));
    assert_eq!(
        ends(|event| matches!(event, Event::Outage { .. })).count(),
        3
    );
    // Every moment that a player lived is in some sample, once. They were all out of play throughout.
    let (mut lived, mut out) = (0, 0);
    for record in records.iter() {
        match &record.event {
            Event::Sample(sample) => lived += sample.player_us,
            Event::Outage { from, .. } => out += record.at.0 - from.0,
            _ => {}
        }
    }
    assert!(out <= lived, "{out} of {lived}");
    let marks: Vec<_> = ends(|event| *event == Event::Mark).map(|r| r.at).collect();
    assert!(marks.is_sorted_by(|a, b| a < b));
}
