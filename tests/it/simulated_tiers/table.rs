//! Truth against verdict and cause, and the figures that the targets bound.

use std::collections::BTreeMap;
use std::fmt;

use serde_json::Value;

use super::tier::Tier;
use super::truth::{Account, Truth, is_right};

/// What a report says, as far as it is scored.
pub struct Answer {
    pub verdict: String,
    pub reason: String,
    /// The first cause of a failure, and its fix.
    pub cause: String,
    pub fix: String,
    pub warnings: Vec<String>,
}

impl Answer {
    /// Reads the fields of `report.json`.
    pub fn of(report: &Value) -> Self {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let all = |key: &str| report[key].as_array().into_iter().flatten();
        let loss = all("losses").map(|loss| (&loss["cause"], &loss["fix"]));
        let failing = all("findings").filter(|finding| finding["fails"] == true);
        let finding = failing.map(|finding| (&finding["kind"], &finding["fix"]));
        let failed = all("proof").filter(|claim| claim["status"] == "failed");
        let claim = failed.map(|claim| (&claim["claim"], &claim["detail"]));
        let first = loss.chain(finding).chain(claim).next();
        let (cause, fix) = first.unwrap_or((&Value::Null, &Value::Null));
        let warnings = all("findings").filter(|finding| finding["fails"] == false);
        Self {
            verdict: text(&report["verdict"]),
            reason: text(&report["reasons"][0]),
            cause: text(cause),
            fix: text(fix),
            warnings: warnings.map(|finding| text(&finding["kind"])).collect(),
        }
    }
}

#[derive(Clone, Copy, Default)]
pub struct Row {
    pub pass: u64,
    pub fail: u64,
    pub inconclusive: u64,
    /// Failures whose first cause was right.
    pub right: u64,
    pub warned: u64,
}

impl Row {
    pub fn runs(&self) -> u64 {
        self.pass + self.fail + self.inconclusive
    }
}

#[derive(Default)]
pub struct Table {
    rows: BTreeMap<Truth, Row>,
    /// The first causes named in each row.
    causes: BTreeMap<Truth, BTreeMap<String, u64>>,
    /// A line for each answer that was not the ideal one, by seed.
    pub misses: BTreeMap<u64, String>,
}

impl Table {
    pub fn add(&mut self, tier: &Tier, account: &Account, answer: &Answer) {
        let truth = Truth::of(tier, account);
        let row = self.rows.entry(truth).or_default();
        let is_named = |fault| is_right(fault, account, &answer.cause, &answer.fix);
        row.warned += u64::from(!answer.warnings.is_empty());
        let miss = match answer.verdict.as_str() {
            "pass" => {
                row.pass += 1;
                matches!(truth, Truth::Unsound(_)).then_some("false pass")
            }
            "fail" => {
                row.fail += 1;
                row.right += u64::from(tier.fault.is_some_and(is_named));
                let causes = self.causes.entry(truth).or_default();
                *causes.entry(answer.cause.clone()).or_default() += 1;
                match tier.fault {
                    None => Some("false fail"),
                    Some(fault) => (!is_named(fault)).then_some("wrong cause"),
                }
            }
            _ => {
                row.inconclusive += 1;
                (truth == Truth::FairlyTested).then_some("undecided")
            }
        };
        if let Some(miss) = miss {
            let line = format!("{miss}: {truth:?}: [{}] {}", answer.cause, answer.reason);
            self.misses.insert(tier.seed, line);
        }
    }

    /// The sum of the rows that `counts`.
    pub fn sum(&self, counts: impl Fn(Truth) -> bool) -> Row {
        let rows = self.rows.iter().filter(|(truth, _)| counts(**truth));
        rows.fold(Row::default(), |sum, (_, row)| Row {
            pass: sum.pass + row.pass,
            fail: sum.fail + row.fail,
            inconclusive: sum.inconclusive + row.inconclusive,
            right: sum.right + row.right,
            warned: sum.warned + row.warned,
        })
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "| Truth | Pass | Fail | Inconclusive | Warned | First cause right | First causes |"
        )?;
        writeln!(f, "|---|---|---|---|---|---|---|")?;
        for (truth, row) in &self.rows {
            let name = match truth {
                Truth::FairlyTested => "Sound, fairly tested".into(),
                Truth::NotFairlyTested(why) => format!("Sound, but {why}"),
                Truth::Unsound(fault) => format!("{fault:?}"),
                Truth::NoTrace(why) => format!("No trace: {why}"),
            };
            let causes = self.causes.get(truth).into_iter().flatten();
            let causes: Vec<_> = causes.map(|(cause, n)| format!("{n} {cause}")).collect();
            writeln!(
                f,
                "| {name} | {} | {} | {} | {} | {} | {} |",
                row.pass,
                row.fail,
                row.inconclusive,
                row.warned,
                row.right,
                causes.join(", ")
            )?;
        }
        Ok(())
    }
}
