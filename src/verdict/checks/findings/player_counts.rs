//! A platform's count of a server's players was wrong, or stale.

use std::time::Duration;

use super::{and_others, finding};
use crate::history::Time;
use crate::verdict::evidence::{ContainerRun, PlatformState, PodLoad, Presence};
use crate::verdict::{Finding, FindingKind, counted};

const SECOND: Duration = Duration::from_secs(1);

enum Drift {
    /// The platform's own doing: it never writes a count of zero.
    Stale(u64),
    Wrong(String),
}

/// Sets the platform's word against the players', at each second of a server's life.
fn drift(container: &ContainerRun, load: &PodLoad, last: Time) -> Option<Drift> {
    let PlatformState {
        reports, granted, ..
    } = &container.platform;
    let seconds = std::iter::successors(Some(reports.first()?.0), |at| Some(*at + SECOND));
    let mut stale = None;
    for at in seconds.take_while(|at| *at < container.end().min(last)) {
        let (since, count, ids) = &reports[reports.partition_point(|(made, ..)| *made <= at) - 1];
        let seats = |span: fn(&Presence) -> (Time, Time)| -> u64 {
            let within = |presence: &&Presence| (span(presence).0..span(presence).1).contains(&at);
            load.presences
                .iter()
                .filter(within)
                .map(|presence| presence.seats)
                .sum()
        };
        let (least, most) = (
            seats(|presence| presence.surely),
            seats(|presence| presence.perhaps),
        );
        let was_true_once = load
            .presences
            .iter()
            .any(|presence| *since <= presence.perhaps.1 && *count <= presence.seats);
        let stranger =
            (granted.as_ref()).and_then(|(_, named)| ids.iter().find(|id| !named.contains(id)));
        if most == 0 && *count > 0 && was_true_once {
            stale = Some(Drift::Stale(*count));
        } else if !(least..=most).contains(count) {
            let (shown, real) = (counted(*count, "player"), (*count).clamp(least, most));
            return Some(Drift::Wrong(format!(
                "{shown} where {real} of ours were connected"
            )));
        } else if let Some(id) = stranger {
            return Some(Drift::Wrong(format!(
                "the player {id:?}, who was not allocated to it"
            )));
        }
    }
    stale
}

pub fn check(servers: &[(&ContainerRun, &PodLoad)], last: Time) -> Vec<Finding> {
    let (mut wrong, mut stale) = (Vec::new(), Vec::new());
    for &(container, load) in servers {
        match drift(container, load, last) {
            Some(Drift::Wrong(shown)) => wrong.push((container, shown)),
            Some(Drift::Stale(count)) => stale.push((container, count)),
            None => {}
        }
    }
    let wrong = wrong.first().map(|(container, shown)| {
        let what = format!(
            "{} reported players wrongly, such as {shown}",
            and_others(container, wrong.len())
        );
        let fix =
            "give the GSDK the connected players, by their allocated ids, at every join and leave";
        finding(FindingKind::PlayerDrift, what, fix)
    });
    let stale = stale.first().map(|(container, count)| {
        let what = format!(
            "{} had emptied, and the GameServerDetail still showed {}",
            and_others(container, stale.len()),
            counted(*count, "player")
        );
        let fix = "this is Thundernetes, which never writes a count of zero, and not the server: scale on the \
                   gauge thundernetes_connected_players instead";
        finding(FindingKind::StalePlayers, what, fix)
    });
    wrong.into_iter().chain(stale).collect()
}
