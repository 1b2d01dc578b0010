//! The `fleet.local` section.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::check::{Invalid, require};
use super::hook::{BAD_HEADER, Hook, Probe};
use super::service::is_variable;
use super::{Action, Disruption, Pods, Service, Span, Step, Text};
use crate::protocol::Fault;

const NO_PROGRAM: &str = "give the program and its arguments";
const OWN_PORT: &str = "PORT cannot be set: each pod is given a free port of its own";
const REFERENCE_ONLY: &str =
    "`fault` and `capacity` are only for the reference server, and `command` replaces it";

/// What the pods speak on `PORT`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Protocol {
    #[default]
    Ws,
    Tcp,
    Udp,
}

impl Protocol {
    pub fn url(self, address: impl std::fmt::Display) -> String {
        let scheme = match self {
            Self::Ws => "ws",
            Self::Tcp => "tcp",
            Self::Udp => "udp",
        };
        format!("{scheme}://{address}")
    }
}

/// Child processes, treated as a kubelet and a Deployment treat pods.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Local {
    /// The pods that are running when the players arrive.
    pub replicas: u32,
    /// As `terminationGracePeriodSeconds`.
    pub grace: Span,
    /// The server to run. It gets `PORT`. By default, the reference server.
    pub command: Option<Vec<Text>>,
    /// The scheme of the URL that players get. `PORT` is kept for both TCP and UDP in any case.
    pub protocol: Protocol,
    /// Variables for the server, its hook and its probes.
    pub env: BTreeMap<String, Text>,
    /// More ports for each pod, by the names of their variables. They are consecutive, in this
    /// order, and follow `PORT` unless it is listed too.
    pub ports: Vec<String>,
    /// Programs that the pods need. They start in this order.
    pub services: Vec<Service>,
    /// Breaks the reference server on purpose.
    pub fault: Option<Fault>,
    /// The players that each reference server admits.
    pub capacity: Option<u32>,
    /// As `lifecycle.preStop`: runs before SIGTERM, out of the same grace period.
    pub pre_stop: Option<Hook>,
    /// As `readinessProbe`. By default, a GET of `/ready`; under `tcp` and `udp`, an open port will do.
    pub readiness: Probe,
    /// As `livenessProbe`. There is none unless one is given; its default path is `/healthz`.
    pub liveness: Option<Probe>,
    /// How long a new pod is pending before its process starts, as for an image pull.
    pub startup_delay: Span,
    /// How long a change of readiness, or a deletion, takes to reach the Service.
    pub routing_lag: Span,
    /// As `maxSurge`.
    pub max_surge: Pods,
    /// As `maxUnavailable`.
    pub max_unavailable: Pods,
    /// As the `Recreate` strategy: every old pod is gone before a new one starts.
    pub recreate: bool,
    /// As `minReadySeconds`.
    pub min_ready: Span,
    /// Files with the workload's manifest, which gives the defaults for the keys here, and with an
    /// autoscaler's, which then decides the replicas.
    pub manifests: Vec<String>,
    /// The name of the workload that holds matches, where the manifests have several.
    pub workload: Option<String>,
}

impl Default for Local {
    fn default() -> Self {
        Self {
            replicas: 2,
            grace: Span::seconds(30),
            command: None,
            protocol: Protocol::Ws,
            env: BTreeMap::new(),
            ports: Vec::new(),
            services: Vec::new(),
            fault: None,
            capacity: None,
            pre_stop: None,
            readiness: Probe::default(),
            liveness: None,
            startup_delay: Span::default(),
            // On a real cluster, new connections reached a deleted pod for this long.
            routing_lag: Span(Duration::from_millis(1100)),
            max_surge: Pods::Percent(25),
            max_unavailable: Pods::Percent(25),
            recreate: false,
            min_ready: Span::default(),
            manifests: Vec::new(),
            workload: None,
        }
    }
}

impl Local {
    /// The most pods that a run starts. Each is at least two processes on this machine.
    pub const MAX_REPLICAS: u32 = 1000;
    /// The most that a forecast simulates at once.
    pub const MAX_SIMULATED: u32 = 20_000;

    /// The most pods that are asked for, at first or by a step.
    pub fn most_replicas(&self, steps: &[Step]) -> u32 {
        let scaled = steps.iter().filter_map(|step| match step.action {
            Action::Disrupt(Disruption::Scale(to)) => Some(to),
            _ => None,
        });
        scaled.fold(self.replicas, u32::max)
    }

    /// The variables of a pod's ports, from the lowest port up.
    pub fn port_names(&self) -> Vec<&str> {
        let mut names = Vec::from_iter(self.ports.iter().map(String::as_str));
        if !names.contains(&"PORT") {
            names.insert(0, "PORT");
        }
        names
    }

    fn check_ports_and_services(&self) -> Result<(), Invalid> {
        let mut taken = BTreeSet::from_iter(self.env.keys().cloned());
        let mut claim = |name: String, path: &str| {
            let message = format!("the variable {name} is taken; choose another name");
            require(taken.insert(name), path, message)
        };
        for (at, name) in self.ports.iter().enumerate() {
            let path = format!("fleet.local.ports.{at}");
            let message =
                "give the name of a variable, such as ADMIN_PORT: the fleet picks the number";
            require(is_variable(name), &path, message)?;
            claim(name.clone(), &path)?;
        }
        for (at, service) in self.services.iter().enumerate() {
            let path = format!("fleet.local.services.{at}");
            service.check(&path)?;
            claim(service.variable(), &format!("{path}.name"))?;
            let second = service.entry && self.services[..at].iter().any(|it| it.entry);
            require(!second, &path, "only one service can be the `entry`")?;
        }
        let hook = match &self.pre_stop {
            Some(Hook::HttpGet(get)) => get.port.as_ref(),
            _ => None,
        };
        let liveness = self.liveness.as_ref().and_then(|it| it.port.as_ref());
        for (key, port) in [
            ("readiness", self.readiness.port.as_ref()),
            ("liveness", liveness),
            ("pre_stop", hook),
        ] {
            let known = port.is_none_or(|name| self.port_names().contains(&name.as_str()));
            let message = "`port` must be one of the names in `fleet.local.ports`";
            require(known, &format!("fleet.local.{key}"), message)?;
        }
        Ok(())
    }

    /// Refuses what Kubernetes would refuse, and what would silently have no effect.
    pub(super) fn check(&self, steps: &[Step]) -> Result<(), Invalid> {
        let refuse = |wrong: bool, key: &str, message: &str| {
            require(!wrong, &format!("fleet.local.{key}"), message)
        };
        let zero = |pods| matches!(pods, Pods::Count(0) | Pods::Percent(0));
        let too_many = format!(
            "the local fleet runs {} pods at most, and a forecast {}",
            Self::MAX_REPLICAS,
            Self::MAX_SIMULATED
        );
        let own = self.command.is_some();
        refuse(self.replicas > Self::MAX_SIMULATED, "replicas", &too_many)?;
        refuse(
            self.command.as_ref().is_some_and(Vec::is_empty),
            "command",
            NO_PROGRAM,
        )?;
        refuse(own && self.fault.is_some(), "fault", REFERENCE_ONLY)?;
        refuse(own && self.capacity.is_some(), "capacity", REFERENCE_ONLY)?;
        refuse(
            !own && self.protocol != Protocol::Ws,
            "protocol",
            "the reference server speaks only `ws`; give your own server's `command`",
        )?;
        refuse(self.env.contains_key("PORT"), "env.PORT", OWN_PORT)?;
        self.check_ports_and_services()?;
        let stuck = zero(self.max_surge) && zero(self.max_unavailable) && !self.recreate;
        refuse(stuck, "max_unavailable", "may not be 0 when max_surge is 0")?;
        match &self.pre_stop {
            Some(Hook::Exec(command)) => refuse(command.is_empty(), "pre_stop", NO_PROGRAM)?,
            Some(Hook::Sleep(sleep)) => {
                let message = "the sleep is longer than `grace`, which Kubernetes refuses";
                refuse(*sleep > self.grace, "pre_stop", message)?;
            }
            Some(Hook::HttpGet(get)) => refuse(get.header_map().is_none(), "pre_stop", BAD_HEADER)?,
            None => {}
        }
        for (key, probe) in [
            ("readiness", Some(&self.readiness)),
            ("liveness", self.liveness.as_ref()),
        ] {
            if let Some(problem) = probe.and_then(Probe::problem) {
                refuse(true, key, problem)?;
            }
        }
        for (at, step) in steps.iter().enumerate() {
            let path = format!("steps.{at}");
            match &step.action {
                Action::Disrupt(Disruption::Scale(to)) => {
                    require(*to <= Self::MAX_SIMULATED, &path, &too_many)?;
                }
                Action::Disrupt(Disruption::Rollout(new)) => {
                    require(!new.env.contains_key("PORT"), &path, OWN_PORT)?;
                    let own = own || new.command.is_some();
                    require(!own || new.fault.is_none(), &path, REFERENCE_ONLY)?;
                }
                _ => {}
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use crate::scenario::parse;

    #[test]
    fn each_mistake_is_refused_with_its_reason() {
        let mistakes = [
            ("replicas: 20001", "[]", "1000 pods at most"),
            ("command: []", "[]", "give the program"),
            (
                "command: [node], fault: crashes",
                "[]",
                "only for the reference",
            ),
            (
                "command: [node], capacity: 3",
                "[]",
                "only for the reference",
            ),
            ("protocol: udp", "[]", "speaks only `ws`"),
            ("env: {PORT: 80}", "[]", "PORT cannot be set"),
            ("max_surge: 0, max_unavailable: 0%", "[]", "may not be 0"),
            ("pre_stop: {exec: []}", "[]", "give the program"),
            ("pre_stop: {sleep: 31s}", "[]", "longer than `grace`"),
            (
                "pre_stop: {http_get: {headers: {a b: 1}}}",
                "[]",
                "has a header",
            ),
            ("pre_stop: {http_get: {pth: /}}", "[]", "`path`"),
            ("readiness: {headers: {'a:': 1}}", "[]", "has a header"),
            ("readiness: {tcp: true, https: true}", "[]", "only one of"),
            ("readiness: {period: 0s}", "[]", "above 0"),
            ("readiness: {failures: 0}", "[]", "at least 1"),
            ("liveness: {tcp: true, path: /}", "[]", "only one of"),
            ("ports: [8080]", "[]", "the name of a variable"),
            ("ports: [A, A]", "[]", "A is taken"),
            ("readiness: {port: ADMIN}", "[]", "one of the names"),
            ("services: [{name: a/b, command: [x]}]", "[]", "a name is"),
            (
                "services: [{name: a, command: []}]",
                "[]",
                "give the program",
            ),
            (
                "env: {DB_PORT: 1}, services: [{name: db, command: [x]}]",
                "[]",
                "DB_PORT is taken",
            ),
            ("", "[run: []]", "needs a program"),
            ("", "[scale: 20001]", "1000 pods at most"),
            ("", "[rollout: {env: {PORT: 1}}]", "PORT cannot be set"),
            (
                "command: [node]",
                "[rollout: {fault: crashes}]",
                "only for the reference",
            ),
        ];
        for (local, steps, reason) in mistakes {
            let text =
                format!("load: {{players: 3}}\nfleet: {{local: {{{local}}}}}\nsteps: {steps}");
            let error = parse(&text, "s.yaml", ".".as_ref(), &[])
                .unwrap_err()
                .to_string();
            assert!(error.contains(reason), "{error}");
        }
    }
}
