//! The tier's log: one JSON object a line, on standard output.

use std::io::Write;
use std::net::SocketAddr;

use jiff::Timestamp;
use serde::Serialize;

#[derive(Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub(super) enum Entry<'a> {
    /// Always the first line. `capacity` is in players.
    Listening {
        address: SocketAddr,
        capacity: u32,
    },
    Registered {
        pod: &'a str,
    },
    Unregistered {
        pod: &'a str,
        reason: &'a str,
    },
    Draining {
        matches: u32,
    },
    Drained,
    MatchReserved {
        r#match: &'a str,
        seats: u16,
    },
    MatchStarted {
        r#match: &'a str,
    },
    /// The results are about to be written. A process killed after this line may have written any number of them.
    MatchEnding {
        r#match: &'a str,
    },
    /// The race ran its length, and every seat's result was written.
    MatchFinished {
        r#match: &'a str,
    },
    MatchAborted {
        r#match: &'a str,
        reason: &'a str,
    },
}

impl Entry<'_> {
    /// Writes the line at once, so that it survives a SIGKILL. A log that nobody reads does not stop the game.
    pub fn log(self) {
        #[derive(Serialize)]
        struct Line<'a> {
            time: Timestamp,
            #[serde(flatten)]
            entry: Entry<'a>,
        }
        let line = Line {
            time: Timestamp::now(),
            entry: self,
        };
        let mut line = serde_json::to_vec(&line).expect("an entry is plain data");
        line.push(b'\n');
        let _ = std::io::stdout().write_all(&line);
    }
}
