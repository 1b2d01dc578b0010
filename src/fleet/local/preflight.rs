//! What is checked and shown before anything is started on this machine.

use crate::capacity::scaling::autoscaler::Autoscaler;
use crate::fleet::Error;
use crate::manifest::workload::command_line;
use crate::scenario::{Action, Disruption, Hook, Local, Scenario};

/// Refuses a scenario that only a forecast can play.
pub fn check(scenario: &Scenario, local: &Local) -> Result<(), Error> {
    if local.most_replicas(&scenario.steps) > Local::MAX_REPLICAS {
        return Err(format!(
            "the local fleet runs {} pods at most; lower `fleet.local.replicas` and any `scale` step, or use `forecast`",
            Local::MAX_REPLICAS
        ).into());
    }
    if !scenario.manifests.refused.is_empty() {
        let refused = scenario.manifests.refused.iter().map(ToString::to_string);
        let refused = refused.collect::<Vec<_>>().join("\n");
        return Err(scenario.secrets.scrub(&refused).into());
    }
    Autoscaler::new(scenario, jiff::Timestamp::now())?;
    Ok(())
}

/// The reference bot and the reference server both need the matchmaker, whoever they meet.
pub(super) fn needs_matchmaker(scenario: &Scenario, local: &Local) -> bool {
    local.command.is_none() || scenario.has_reference_bots()
}

/// What a run on this machine would do, a line for each step and each command that it would start.
pub fn describe(scenario: &Scenario, local: Option<&Local>) -> Vec<String> {
    let mut lines = Vec::new();
    if let Some(local) = local {
        for service in &local.services {
            let (name, probe) = (&service.name, service.readiness.as_ref());
            let command = command_line(&service.command);
            lines.push(format!("start the service {name}: {command}"));
            for (role, command) in [
                ("readiness probe", probe.and_then(|it| it.exec.as_ref())),
                ("setup", service.setup.as_ref()),
                ("on_change", service.on_change.as_ref()),
            ] {
                lines.extend(command.map(|it| format!("run its {role}: {}", command_line(it))));
            }
        }
        if needs_matchmaker(scenario, local) {
            lines.push("start the reference matchmaker: drainproof matchmaker".into());
        }
        let server = local.command.as_deref().map(command_line);
        let server = server.unwrap_or_else(|| "drainproof serve".into());
        lines.push(format!(
            "start {} server process(es): {server}",
            local.replicas
        ));
        let hook = match &local.pre_stop {
            Some(hook @ Hook::Exec(command)) if hook.sleep().is_none() => Some(command),
            _ => None,
        };
        let liveness = local
            .liveness
            .as_ref()
            .and_then(|probe| probe.exec.as_ref());
        for (role, command) in [
            ("readiness probe", local.readiness.exec.as_ref()),
            ("liveness probe", liveness),
            ("preStop hook", hook),
        ] {
            let line =
                |command: &Vec<_>| format!("run each one's {role}: {}", command_line(command));
            lines.extend(command.map(line));
        }
    }
    let against = local.map_or("a server that is already running", |_| "them");
    lines.push(format!("play against {against}: drainproof worker"));
    lines.extend(describe_client(scenario));
    lines.extend(scenario.steps.iter().map(|it| describe_step(&it.action)));
    lines
}

pub fn describe_client(scenario: &Scenario) -> Option<String> {
    let command = command_line(scenario.bot.command.as_ref()?);
    Some(format!("start the players' client: {command}"))
}

/// A step, with the whole of any command that it starts.
pub fn describe_step(action: &Action) -> String {
    match action {
        Action::Run(command) => format!("run: {}", command_line(command)),
        Action::Disrupt(Disruption::Exec(command)) => format!("exec: {}", command_line(command)),
        Action::Disrupt(Disruption::Rollout(new)) if let Some(command) = &new.command => {
            format!("rollout to: {}", command_line(command))
        }
        action => action.to_string(),
    }
}
