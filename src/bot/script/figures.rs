//! What a script times and checks: by its own calls, and unasked for each HTTP step.

use std::collections::HashSet;
use std::time::Duration;

use mlua::{Error, Result, Value};

use crate::bot::Figure;
use crate::history::FigureName;

fn name(call: &str, value: &Value) -> Result<FigureName> {
    let text = value.as_string().and_then(|text| text.to_str().ok());
    let text = text.ok_or_else(|| Error::runtime(format!("bot.{call} takes a name first")))?;
    FigureName::new(&text).map_err(Error::runtime)
}

pub fn measure(named: &Value, seconds: &Value) -> Result<Figure> {
    let name = name("measure", named)?;
    let seconds = seconds
        .as_f64()
        .or(seconds.as_i64().map(|whole| whole as f64));
    let span = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let bad = || Error::runtime("bot.measure takes a name, then a number of seconds, 0 or more");
    Ok(Figure::Measure(name, span.ok_or_else(bad)?))
}

/// It passes as a condition of Lua's does: on anything but nil and false.
pub fn check(named: &Value, outcome: &Value) -> Result<Figure> {
    if outcome.is_function() {
        return Err(Error::runtime(
            "bot.check takes true or false, not a function: call it",
        ));
    }
    let passed = !matches!(outcome, Value::Nil | Value::Boolean(false));
    Ok(Figure::Check(name("check", named)?, passed))
}

/// Names HTTP steps. A part of a path is kept only if the script spells it out, so that ids, room
/// codes and tokens neither multiply the names nor reach a report.
pub struct StepNames(HashSet<String>);

impl StepNames {
    pub fn new(source: &str) -> Self {
        let ends_part =
            |letter: char| !letter.is_ascii_alphanumeric() && !"-_.~:@".contains(letter);
        let parts = (source.split('/').skip(1)).filter_map(|rest| rest.split(ends_part).next());
        // A number after a slash is more often a division.
        let words = parts.filter(|part| part.parse::<f64>().is_err());
        Self(words.map(String::from).collect())
    }

    /// `target` is a path or a URL, as the script gave it.
    pub fn name(&self, method: &str, target: &str) -> Result<FigureName> {
        let target = target.split(['?', '#']).next().unwrap_or_default();
        let before_path = if target.starts_with('/') { 1 } else { 3 };
        let parts = target.split('/').skip(before_path);
        let parts = parts.map(|part| {
            if part.is_empty() || self.0.contains(part) {
                part
            } else {
                "*"
            }
        });
        let path = Vec::from_iter(parts).join("/");
        FigureName::clipped(&format!("{method} /{path}")).map_err(Error::runtime)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_is_named_by_what_the_script_spells_out() {
        let names = StepNames::new(r#"http("/v2/rooms/" .. code .. "/join?key=" .. key); x = y/7"#);
        for (target, name) in [
            ("/v2/rooms/ABCD/join?key=s3cret", "POST /v2/rooms/*/join"),
            ("/v2/rooms/7/", "POST /v2/rooms/*/"),
            ("https://ann:pw@game.test/v2/ann", "POST /v2/*"),
            ("http://game.test?to=/v2", "POST /"),
        ] {
            assert_eq!(names.name("POST", target).unwrap().as_str(), name);
        }
    }
}
