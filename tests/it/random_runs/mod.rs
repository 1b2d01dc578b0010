//! The simulator's variety of tiers, played by the real program against real processes.
//!
//! `server.py` has each tier's habits and fault, and logs what it did. The truth is defined as in
//! `simulated_tiers::truth`.
//!
//! ```sh
//! cargo test --release --test it random_runs -- --ignored --nocapture
//! FIRST_SEED=17 RUNS=1 KEEP=1 cargo test --test it random_runs -- --ignored --nocapture
//! ```

mod proxy;

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::Mutex;

use serde_json::Value;

use crate::harness::Trial;
use crate::simulated_tiers::table::{Answer, Table};
use crate::simulated_tiers::tier::{Fault, Hook, Leaves, Readiness, Tier};
use crate::simulated_tiers::truth::{Account, Forced, Truth};
use crate::simulated_tiers::{for_each_seed, setting};

const SERVER: &str = "python3 -IS server.py";

fn start_script(tier: &Tier) -> String {
    match (tier.fault, tier.wrapped) {
        (Some(Fault::Wrapper), _) => format!("{SERVER}\necho stopped"),
        (_, true) => format!("{SERVER} &\ntrap 'kill $!' TERM\nwait\nwait"),
        (_, false) => format!("exec {SERVER}"),
    }
}

fn scenario(tier: &Tier, proxy_url: Option<&str>) -> String {
    let hook = match tier.hook {
        Hook::None => "null".into(),
        Hook::Sleep { span, plain: true } => format!("{{sleep: {span:.3}s}}"),
        Hook::Sleep { span, .. } => {
            format!("{{exec: [sh, -c, 'rm -f $REGISTRY/$PORT; sleep {span:.3}']}}")
        }
        Hook::Waits { .. } => "{http_get: /drain}".into(),
        Hook::Fails => "{exec: [sh, -c, 'exit 1']}".into(),
    };
    let readiness = match tier.readiness {
        Readiness::Unseen => "{tcp: true}",
        _ => "{path: /ready}",
    };
    let vars = if tier.assigns { "{assigns: 1}" } else { "{}" };
    let url = proxy_url.map_or(String::new(), |url| format!(", url: '{url}'"));
    format!(
        "{}bot: {{script: bot.lua, input_hz: 2, vars: {vars}{url}}}\n\
         fleet:\n  local: {{command: [sh, start.sh], replicas: {}, max_surge: {}, max_unavailable: 0, \
         grace: {:.3}s, routing_lag: {}s, pre_stop: {hook}, readiness: {readiness}}}\n",
        tier.scenario(),
        tier.replicas,
        tier.surge,
        tier.grace,
        tier.routing_lag,
    )
}

/// Reads the servers' own log.
fn account(folder: &Path) -> Account {
    let mut account = Account::default();
    let mut last_finish = BTreeMap::new();
    let mut idle_before_sigterm = Vec::new();
    let (mut began, mut finished) = (0, 0);
    for line in fs::read_to_string(folder.join("truth.jsonl"))
        .unwrap()
        .lines()
    {
        let entry: Value = serde_json::from_str(line).unwrap();
        let number = |key: &str| entry[key].as_f64().unwrap();
        let name = entry["pod"].as_str().unwrap();
        let pod = name.trim_start_matches("session-").parse().unwrap();
        match entry["event"].as_str().unwrap() {
            "began" => began += 1,
            "finished" => {
                finished += 1;
                last_finish.insert(pod, number("at"));
            }
            "forced" => account.forced.push(Forced {
                pod,
                played: number("played"),
                natural: number("natural"),
            }),
            "sigterm" => {
                idle_before_sigterm.extend(last_finish.get(&pod).map(|at| number("at") - at))
            }
            "struck" => account.struck = true,
            _ => {}
        }
    }
    account.harmed = began - finished;
    account.timed_like_a_drain = idle_before_sigterm.iter().all(|idle| *idle <= 2.5);
    account
}

fn play(tier: &Tier) -> (Account, Answer) {
    let registry = tempfile::tempdir().unwrap();
    let proxy = tier.proxy.then(|| proxy::start(tier, registry.path()));
    let url = proxy
        .as_ref()
        .map(|proxy| proxy.url.trim_end_matches("/queue"));
    let run = Trial::yaml(&scenario(tier, url))
        .write("tier.json", serde_json::to_string(tier).unwrap())
        .write("server.py", include_str!("server.py"))
        .write("bot.lua", include_str!("bot.lua"))
        .write("start.sh", start_script(tier))
        .with(|command| command.env("REGISTRY", registry.path()))
        .run();
    assert_ne!(run.code, Some(2), "{run}");
    let account = account(run.folder());
    assert!(
        tier.fault.is_some() || account.harmed == 0,
        "a sound tier lost a match in {run}"
    );
    let answer = Answer::of(&run.report());
    if setting("KEEP", 0) == 1 {
        println!("kept {}", run.folder().display());
        std::mem::forget(run);
    }
    (account, answer)
}

#[test]
#[ignore = "needs ten minutes, and Python"]
fn verdicts_on_real_processes_agree_with_the_servers_own_logs() {
    let table = Mutex::new(Table::default());
    let warnings = Mutex::new((0, 0));
    for_each_seed(
        setting("RUNS", 200),
        setting("AT_ONCE", 8) as usize,
        |seed| {
            let tier = Tier::real(seed);
            let (account, answer) = play(&tier);
            let Answer { verdict, cause, .. } = &answer;
            println!(
                "{seed}: {:?}: {verdict} {cause} {:?}",
                tier.fault, answer.warnings
            );
            // A server that never exits has earned its warning.
            if tier.fault.is_none() && tier.leaves != Leaves::Never {
                let (warned, sound) = &mut *warnings.lock().unwrap();
                *warned += u64::from(!answer.warnings.is_empty());
                *sound += 1;
            }
            table.lock().unwrap().add(&tier, &account, &answer);
        },
    );
    let (table, (warned, sound)) = (table.into_inner().unwrap(), warnings.into_inner().unwrap());
    for (seed, miss) in &table.misses {
        println!("FIRST_SEED={seed} {miss}");
    }
    let all = table.sum(|_| true);
    let (decided, runs) = (all.pass + all.fail, all.runs());
    println!("\nOn real processes:\n\n{table}");
    println!("{decided} of {runs} were decided, and {warned} of {sound} sound runs had a warning");
    assert_eq!(
        table.sum(|truth| matches!(truth, Truth::Unsound(_))).pass,
        0,
        "false passes"
    );
    assert_eq!(table.sum(Truth::is_sound).fail, 0, "false fails");
    assert!(decided * 100 >= runs * 95, "too few were decided");
    assert!(warned * 20 <= sound, "too many warnings");
}
