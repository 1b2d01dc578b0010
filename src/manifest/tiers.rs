//! Which of a set of workloads hold matches. The user's word comes first, and the rest is a guess.

use super::Document;
use super::workload::is_infrastructure;

/// An annotation that says, as `"true"` or `"false"`, whether a workload is a session tier.
pub const HOLDS_MATCHES: &str = "drainproof/holds-matches";

/// How the name of a game server ends, how that of a service beside one does, and what says nothing.
const GAMES: &str = "game games gameserver session sessions match matches room rooms tier";
const HELPERS: &str = "account accounts admin allocator api auth backoffice client controller dashboard \
    director discovery docs evaluator frontend gateway leaderboard login manager matchfunction mmf \
    operator portal profile shop site ui web website www";
const FILLERS: &str = "app deploy deployment prod server service staging svc";

/// How likely a workload is to hold matches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Odds {
    Never,
    Helper,
    Unknown,
    Game,
    Certain,
}

fn odds(workload: &Document) -> Odds {
    let is_in = |list: &str, word: &str| list.split(' ').any(|listed| listed == word);
    let is_number = |word: &str| word.trim_start_matches('v').parse::<u32>().is_ok();
    let mut words = workload.name().split_terminator(['-', '.']);
    let last = words.rfind(|word| !is_in(FILLERS, word) && !is_number(word));
    let containers = workload.pod().map_or(Vec::new(), |pod| pod.containers);
    let mut images = containers.iter().map(|it| it.image.as_deref());
    let kind = workload.kind_name();
    let is_job = kind == "Job" || workload.pod_path.contains(".job");
    let is_helper = |word: &str| is_in(HELPERS, word) || word.ends_with("scaler");
    match workload.annotation("metadata", HOLDS_MATCHES) {
        Some("false") => Odds::Never,
        Some(_) => Odds::Certain,
        None if kind == "Fleet" || kind.starts_with("GameServer") => Odds::Certain,
        None if workload.annotation("metadata", "helm.sh/hook").is_some() => Odds::Never,
        None if !containers.is_empty() && images.all(is_infrastructure) => Odds::Never,
        None if workload.name().contains("matchmak") || kind == "CronJob" => Odds::Never,
        None if last.is_some_and(|word| is_in(GAMES, word)) => Odds::Game,
        None if is_job || last.is_some_and(is_helper) => Odds::Helper,
        None => Odds::Unknown,
    }
}

/// The session tiers of one set of manifests.
pub struct Tiers<'a> {
    names: &'a [String],
    least: Odds,
}

impl<'a> Tiers<'a> {
    /// `names` are those that the user gave. With none, a workload is judged against the others.
    pub fn of(documents: &[Document], names: &'a [String]) -> Self {
        let workloads = documents.iter().filter(|document| document.is_workload());
        let mut candidates: Vec<_> = workloads.map(odds).collect();
        candidates.retain(|&odds| odds > Odds::Never);
        let least = match candidates[..] {
            [only] => only,
            _ if candidates.contains(&Odds::Certain) => Odds::Game,
            _ => Odds::Unknown,
        };
        Self { names, least }
    }

    pub fn contains(&self, document: &Document) -> bool {
        document.is_workload()
            && match self.names {
                [] => odds(document) >= self.least,
                names => names.iter().any(|name| document.is_named(name)),
            }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::manifest::documents;

    #[test]
    fn a_workload_is_judged_against_those_beside_it() {
        for (given, expected) in [
            ("Rollout/web", "web"),
            ("Rollout/web-racer Rollout/game-web-server-v2", "web-racer"),
            ("Rollout/game Rollout/battle Job/migrate", "game battle"),
            (
                "GameServerSet/a Rollout/chat Rollout/game-server",
                "a game-server",
            ),
            ("Rollout/web Rollout/api Rollout/matchmaker", ""),
        ] {
            let objects = given.split(' ').map(|title| {
                let (kind, name) = title.split_once('/').unwrap();
                format!("---\n{{kind: {kind}, metadata: {{name: {name}}}, spec: {{containers: [{{}}]}}}}\n")
            });
            let all = documents("a.yaml", &objects.collect::<String>()).unwrap();
            let tiers = Tiers::of(&all, &[]);
            let found = all.iter().filter(|it| tiers.contains(it));
            assert_eq!(
                Vec::from_iter(found.map(Document::name)).join(" "),
                expected
            );
        }
    }
}
