//! Whether the load that the scenario asks for ever held seats.

use crate::verdict::Players;
use crate::verdict::evidence::Evidence;

/// How many of `asked` players must hold seats at once: `share` of them, in whole matches.
pub fn seats_needed(asked: u64, share: f64, seats: u32) -> u64 {
    let seats = u64::from(seats.max(1));
    (asked as f64 * share) as u64 / seats * seats
}

pub fn never_seated(evidence: &Evidence, players: Players) -> Option<String> {
    let (plan, taken) = (&evidence.plan, evidence.seats_taken);
    let needed = |asked| seats_needed(asked, plan.seated_share, plan.seats);
    // An arrival that is sent home from the queue leaves no event, but the samples counted it.
    let arrived = evidence.players_seen.max(players.peak);
    let (seated, of) = match players.asked {
        0 if taken < needed(arrived) => (taken, arrived),
        // A tier that is too small seats everyone in the end, once the arrivals have stopped.
        0 if players.peak_seated < needed(players.peak) => (players.peak_seated, players.peak),
        asked if players.peak_seated < needed(asked) => (players.peak_seated, asked),
        _ => return None,
    };
    Some(format!(
        "the asked load was never seated: {seated} of {of} players at most, and load.seated is {}%",
        plan.seated_share * 100.0
    ))
}
