use super::*;
use crate::history::Metric;

const BASE: &str = "load:\n  players: 30\n";

fn read(text: &str, sets: &[&str]) -> Result<Scenario, String> {
    let environment = |name: &str| match name {
        "TOKEN" => Some("hunter2: #\"x".to_owned()),
        "PIN" => Some("004711".to_owned()),
        _ => None,
    };
    let sets: Vec<String> = sets.iter().map(|&set| set.to_owned()).collect();
    load::parse_in(
        &environment,
        text,
        "dir/game.yaml",
        &Default::default(),
        &sets,
    )
    .map_err(|error| error.to_string())
}

fn labels(scenario: &Scenario) -> Vec<String> {
    (scenario.steps.iter().map(|step| step.action.to_string())).collect()
}

#[test]
fn load_alone_gives_a_local_fleet_and_a_url_gives_none() {
    let scenario = read(BASE, &[]).unwrap();
    assert_eq!(scenario.name, "game");
    assert!(matches!(scenario.fleet, Some(Fleet::Local(_))));
    assert!(
        read(BASE, &["bot.url=ws://127.0.0.1:1/#x"])
            .unwrap()
            .fleet
            .is_none()
    );
}

#[test]
fn steps_and_expectations_are_read() {
    let text = "steps:\n- hold: 5s\n- rollout\n- rollout: {env: {V: 1.10}}\n  wait: no\n  timeout: 2m\n\
        - scale: 2\n- kill\n- load: {to: 6k, over: 3s}\n- load: 3,000\n- exec: make deploy\n\
        expect: {rtt_p99: 0.1s, uptime: 99.9%, lost_matches: 2}";
    let scenario = read(&format!("{BASE}{text}"), &[]).unwrap();
    assert_eq!(
        labels(&scenario).join(", "),
        "hold 5s, rollout, rollout, scale to 2, kill 1, load 6000, load 3000, exec make"
    );
    let step = &scenario.steps[2];
    assert_eq!((step.wait, step.timeout), (false, Some(Span::seconds(120))));
    assert!(
        matches!(&step.action, Action::Disrupt(Disruption::Rollout(r)) if r.env["V"].0 == "1.10")
    );
    let bounds = &scenario.expect.bounds;
    assert_eq!((bounds[0].limit, bounds[1].metric), (100.0, Metric::Uptime));
    assert_eq!(scenario.expect.lost_matches, 2);
}

#[test]
fn errors_give_the_file_the_line_and_the_way_out() {
    for (text, expected) in [
        (
            "  ramps: 5s",
            ":3: load: unknown key `ramps`; did you mean `ramp`?",
        ),
        ("  ramp: 5", ":3: load.ramp: `5` needs a unit"),
        ("  ramp:\n\nname: x", ":3: load.ramp: expected a duration"),
        ("  players: 9", ":3: `players` is given twice"),
        (
            "  arrivals: 2",
            ":3: load.arrivals: give `players` or `arrivals`, not both",
        ),
        (
            "Steps: []",
            ":3: unknown key `Steps`; did you mean `steps`?",
        ),
        (
            "steps:\n- rolout",
            ":4: steps.0: unknown step `rolout`; did you mean `rollout`?",
        ),
        (
            "steps:\n- hold: 1s\n  scale: 2",
            ":5: steps.0: a step does one thing",
        ),
        (
            "steps:\n- scale: -1",
            ":4: steps.0.scale: `-1` cannot be negative",
        ),
        ("steps:\n- drain_node", ":4: steps.0: only a cluster"),
        (
            "bot: {url: 'ws://x'}\nsteps: [rollout]",
            ":4: steps.0: this step acts on pods",
        ),
        (
            "expect:\n  rtt_99: 1s",
            ":4: expect: unknown key `rtt_99`; did you mean `rtt_p99`?",
        ),
        ("steps: rollout", ":3: steps: expected a list"),
        (
            "expect: [uptime]",
            ":3: expect: expected `key: value` pairs",
        ),
        ("text: a", ":3: unknown key `text`"),
        ("match: {seats: 40}", ":2: load.players: too few"),
        ("fleet: {local: {fault: crash}}", "did you mean `crashes`?"),
        (
            "name: ${NOPE}",
            ":3: name: the environment variable NOPE is not set",
        ),
        ("bot:\n\tinput_hz: 1", "indent with spaces"),
        ("---\nload: {}", ":4: a second document"),
    ] {
        let error = read(&format!("{BASE}{text}"), &[]).unwrap_err();
        assert!(
            error.starts_with("dir/game.yaml:") && error.contains(expected),
            "{error}"
        );
    }
}

#[test]
fn overrides_add_replace_and_remove() {
    let text = format!("{BASE}steps: [rollout, {{scale: 2}}, kill]");
    let sets = [
        "fleet.local.grace=2s",
        "steps[1].scale=3",
        "steps.0.wait=false",
        "steps.2=null",
        "steps.2={hold: 1s}",
    ];
    let scenario = read(&text, &sets).unwrap();
    assert_eq!(labels(&scenario), ["rollout", "scale to 3", "hold 1s"]);
    assert!(!scenario.steps[0].wait);
    assert!(scenario.text.contains("grace: 2s"));
    assert_eq!(read(&scenario.text, &[]).unwrap().text, scenario.text);
    let error = read(BASE, &["load.player=5"]).unwrap_err();
    assert!(
        error.starts_with("--set load.player: ") && error.contains("`players`"),
        "{error}"
    );
}

#[test]
fn the_environment_stays_text_and_stays_secret() {
    let text = "bot:\n  vars:\n    a: Bearer ${TOKEN}\n    b: ${PIN}\n    c: $${PORT} ${NOPE:-x}";
    let scenario = read(&format!("{BASE}{text}"), &[]).unwrap();
    assert_eq!(scenario.bot.vars["a"], "Bearer hunter2: #\"x");
    assert_eq!(scenario.bot.vars["b"], "004711");
    assert_eq!(scenario.bot.vars["c"], "${PORT} x");
    assert!(scenario.text.contains("${PIN}") && !scenario.text.contains("hunter2"));
    assert_eq!(scenario.secrets.scrub("pin 004711"), "pin [secret]");
    let error = read(BASE, &["load.ramp=${TOKEN}"]).unwrap_err();
    assert!(
        error.contains("[secret]") && !error.contains("hunter2"),
        "{error}"
    );
}

#[test]
fn input_past_a_limit_is_refused() {
    let mut bomb = "a0: &a0 [x, x, x, x, x, x, x, x]\n".to_owned();
    for level in 1..20 {
        let alias = format!("*a{}, ", level - 1).repeat(8);
        bomb += &format!("a{level}: &a{level} [{alias}]\n");
    }
    for text in [
        bomb,
        "[".repeat(100) + &"]".repeat(100),
        "#".repeat(2 << 20),
    ] {
        let error = read(&text, &[]).unwrap_err();
        assert!(error.contains("limit"), "{error}");
    }
}

#[test]
fn every_built_in_scenario_loads() {
    assert!(built_in().contains(&"smoke"));
    for name in built_in() {
        if let Err(error) = load(name, &[]) {
            assert!(
                error.to_string().contains("environment variable"),
                "{error}"
            );
        }
    }
    let error = load("smok", &[]).unwrap_err().to_string();
    assert!(error.contains("did you mean `smoke`?"), "{error}");
}
