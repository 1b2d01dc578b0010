//! Reads events from the output of the user's own client.
//!
//! An event is a JSON object after `drainproof: `, anywhere in a line, or a line that fits one of the
//! scenario's patterns. Both come down to an event's name and some fields.

use std::time::Duration;

use regex::Regex;
use serde_json::{Map, Value};

use super::{Error, Factory, Figure};
use crate::history::{FigureName, MatchId, Place, PlayerId};
use crate::scenario::{Client, ClientEvent};
use crate::text::clip;

const PREFIX: &str = "drainproof: ";
/// Of a player's label, a pod's name and an address, in bytes.
const LONGEST_NAME: usize = 256;
const LONGEST_SPAN: Duration = Duration::from_secs(24 * 3600);

#[derive(Debug, PartialEq)]
pub struct Report {
    /// The client's own label for one of its players.
    pub player: Option<String>,
    pub news: News,
}

#[derive(Debug, PartialEq)]
pub enum News {
    Queued,
    Assigned(MatchId, Place),
    Started(MatchId, Place),
    Rejoined(Place),
    Result {
        id: Option<MatchId>,
        aborted: bool,
        /// Whether the player keeps its connection for another match.
        stay: bool,
    },
    Failed(String),
    Heard,
    Rtt(Duration),
    Figure(Figure),
}

pub struct EventReader {
    patterns: Vec<(ClientEvent, Regex)>,
}

impl EventReader {
    pub fn new(client: &Client) -> Result<Self, Error> {
        let compile = |(event, text): (&ClientEvent, &String)| Ok((*event, Regex::new(text)?));
        let patterns: Result<_, regex::Error> = client.patterns.iter().map(compile).collect();
        let patterns = patterns.map_err(|why| Error(why.to_string()))?;
        Ok(Self { patterns })
    }

    /// Patterns that between them fit every line that may hold an event.
    pub fn filter(&self) -> Vec<String> {
        let patterns = self.patterns.iter().map(|(_, it)| it.as_str());
        patterns.chain([PREFIX]).map(String::from).collect()
    }

    /// The line's event, if it has one. A misspelt event is an error, since it may have been a loss.
    pub fn read(&self, line: &str) -> Result<Option<Report>, String> {
        let report = match printed(line) {
            Some(fields) => Some(fields.event().and_then(|event| fields.report(event))),
            None => (self.matched(line)).map(|(event, fields)| fields.report(event)),
        };
        report.transpose()
    }

    fn matched(&self, line: &str) -> Option<(ClientEvent, Fields)> {
        self.patterns.iter().find_map(|(event, pattern)| {
            let found = pattern.captures(line)?;
            let field = |name: &str| Some((name.into(), found.name(name)?.as_str().into()));
            let mut fields: Map<_, _> = pattern
                .capture_names()
                .flatten()
                .filter_map(field)
                .collect();
            fields.entry("why").or_insert_with(|| line.trim().into());
            Some((*event, Fields(fields)))
        })
    }
}

/// The object after the prefix. A logger may add more after it.
fn printed(line: &str) -> Option<Fields> {
    line.match_indices(PREFIX).find_map(|(at, _)| {
        let rest = serde_json::Deserializer::from_str(&line[at + PREFIX.len()..]);
        rest.into_iter().next()?.ok().map(Fields)
    })
}

struct Fields(Map<String, Value>);

impl Fields {
    /// Engines differ in whether they write a whole number as `7` or as `7.0`.
    fn text(&self, name: &str) -> Option<String> {
        match self.0.get(name)? {
            Value::Null => None,
            Value::String(text) => Some(text.clone()).filter(|text| !text.is_empty()),
            Value::Number(number) => Some(number.to_string().trim_end_matches(".0").into()),
            other => Some(other.to_string()),
        }
    }

    fn required(&self, name: &str) -> Result<String, String> {
        let text = self.text(name);
        text.ok_or_else(|| format!("this event needs `{name}`"))
    }

    fn name(&self, name: &str) -> Result<Option<String>, String> {
        match self.text(name) {
            Some(text) if text.len() > LONGEST_NAME => {
                Err(format!("`{name}` may have {LONGEST_NAME} bytes at most"))
            }
            text => Ok(text),
        }
    }

    fn flag(&self, name: &str) -> Result<bool, String> {
        match self.required(name)?.to_lowercase().as_str() {
            "true" | "1" => Ok(true),
            "false" | "0" => Ok(false),
            _ => Err(format!("`{name}` must be true or false")),
        }
    }

    fn span(&self) -> Result<Duration, String> {
        let (text, per_second) = match (self.text("seconds"), self.text("ms")) {
            (Some(seconds), _) => (seconds, 1.0),
            (None, Some(ms)) => (ms, 1e3),
            (None, None) => return Err("this event needs `seconds` or `ms`".into()),
        };
        let seconds = text.parse().map(|number: f64| number / per_second).ok();
        let span = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        let span = span.filter(|span| *span <= LONGEST_SPAN);
        span.ok_or_else(|| "its time must be a number, from 0 to a day".into())
    }

    fn place(&self) -> Result<Place, String> {
        Ok(Place {
            pod: self.name("pod")?.map(|name| name.as_str().into()),
            address: self.name("address")?.map(Into::into),
        })
    }

    fn event(&self) -> Result<ClientEvent, String> {
        let name = clip(&self.required("event")?, 40);
        ClientEvent::named(&name).map_err(|why| format!("this is no event: {why}"))
    }

    fn report(&self, event: ClientEvent) -> Result<Report, String> {
        let id = || self.required("match").map(|id| MatchId(id.into()));
        let name = || FigureName::new(&self.required("name")?);
        let news = match event {
            ClientEvent::Queued => News::Queued,
            ClientEvent::Assigned => News::Assigned(id()?, self.place()?),
            ClientEvent::Started => News::Started(id()?, self.place()?),
            ClientEvent::Rejoined => News::Rejoined(self.place()?),
            ClientEvent::Result | ClientEvent::Aborted => News::Result {
                id: id().ok(),
                aborted: event == ClientEvent::Aborted,
                stay: self.text("stay").is_some() && self.flag("stay")?,
            },
            ClientEvent::Failed => {
                News::Failed(self.text("why").unwrap_or_else(|| "failed".into()))
            }
            ClientEvent::Heard => News::Heard,
            ClientEvent::Rtt => News::Rtt(self.span()?),
            ClientEvent::Measure => News::Figure(Figure::Measure(name()?, self.span()?)),
            ClientEvent::Check => News::Figure(Figure::Check(name()?, self.flag("ok")?)),
        };
        let player = self.name("player")?;
        Ok(Report { player, news })
    }
}

/// The factory of a run in which every player is a client.
pub(super) struct NoBots;

impl Factory for NoBots {
    fn bot(&self, _: PlayerId, _: &str) -> Result<Box<dyn super::Bot>, Error> {
        Err(Error("this run has only clients, and no bots".into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fuzz::{fuzz, owned};

    fn reader() -> EventReader {
        let patterns = [
            (ClientEvent::Failed, "LogNet: Error"),
            (ClientEvent::Aborted, "Match over.*abandoned"),
            (ClientEvent::Result, "Match over"),
            (ClientEvent::Started, r"(?<player>\w+) joined (?<match>\w+)"),
            (ClientEvent::Rtt, r"ping (?<ms>\S+)"),
        ];
        let patterns = patterns.map(|(event, text)| (event, Regex::new(text).unwrap()));
        EventReader {
            patterns: patterns.into(),
        }
    }

    fn news(line: &str) -> Option<News> {
        reader().read(line).unwrap().map(|report| report.news)
    }

    #[test]
    fn an_event_is_found_among_a_loggers_own_words() {
        let line =
            r#"[drainproof: x] drainproof: {"event":"started","match":7.0,"player":2} (a.gd:3)"#;
        let expected = Report {
            player: Some("2".into()),
            news: News::Started(MatchId("7".into()), Place::default()),
        };
        assert_eq!(reader().read(line).unwrap(), Some(expected));
        for line in ["Godot Engine v3", "drainproof: hello", "drainproof: [1]"] {
            assert_eq!(news(line), None);
        }
    }

    #[test]
    fn patterns_give_the_same_events_and_an_abort_outranks_a_result() {
        let printed = r#"drainproof: {"event":"started","match":"m1","player":"ann"}"#;
        let [printed, matched] = [printed, "ann joined m1"].map(|it| reader().read(it).unwrap());
        assert!(printed.is_some() && printed == matched);
        assert_eq!(news("ping 20"), Some(News::Rtt(Duration::from_millis(20))));
        let failure = "LogNet: Error: timed out";
        assert_eq!(news(failure), Some(News::Failed(failure.into())));
        let abort = news("Match over: abandoned");
        assert!(matches!(abort, Some(News::Result { aborted: true, .. })));
    }

    #[test]
    fn a_mistaken_event_says_what_it_lacks() {
        for (object, expected) in [
            (r#"{"event":"abort"}"#, "`aborted`"),
            (r#"{"type":"result"}"#, "needs `event`"),
            (r#"{"event":"started","match":""}"#, "needs `match`"),
            (r#"{"event":"check","name":"a","ok":"no"}"#, "true or false"),
            (r#"{"event":"measure","name":"a","ms":-1}"#, "from 0 to"),
        ] {
            let error = reader().read(&format!("{PREFIX}{object}")).unwrap_err();
            assert!(error.contains(expected), "{error}");
        }
    }

    #[test]
    fn fuzz_event_lines() {
        let samples = owned(&[
            r#"[info] drainproof: {"event":"started","match":"m1","pod":"p-0","player":12}"#,
            r#"drainproof: {"event":"assigned","match":41,"address":"10.0.0.1:7777"}"#,
            r#"drainproof: {"event":"result","match":"m1","stay":true}"#,
            r#"drainproof: {"event":"failed","why":"closed 1006"}"#,
            r#"drainproof: {"event":"measure","name":"load 1","seconds":0.25}"#,
            r#"drainproof: {"event":"check","name":"score","ok":1}"#,
            "bot7 joined m12",
            "ping 12.5",
        ]);
        let reader = reader();
        let filter = regex::RegexSet::new(reader.filter()).unwrap();
        fuzz(&samples, 5000, |line| match reader.read(line) {
            Ok(None) => {}
            Ok(Some(Report { news, .. })) => {
                assert!(filter.is_match(line));
                if let News::Rtt(span) | News::Figure(Figure::Measure(_, span)) = news {
                    assert!(span <= LONGEST_SPAN);
                }
            }
            Err(why) => assert!(why.len() < 500),
        });
    }
}
