//! The `fleet.local` section.

use std::collections::BTreeMap;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Pods, Span, Text};
use crate::protocol::Fault;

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
    /// Variables for the server, its hook and its probes.
    pub env: BTreeMap<String, Text>,
    /// Breaks the reference server on purpose.
    pub fault: Option<Fault>,
    /// The players that each reference server admits.
    pub capacity: Option<u32>,
    /// As `lifecycle.preStop`: runs before SIGTERM, out of the same grace period.
    pub pre_stop: Option<Hook>,
    /// As `readinessProbe`. By default, a GET of `/ready`.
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
}

impl Default for Local {
    fn default() -> Self {
        Self {
            replicas: 2,
            grace: Span::seconds(30),
            command: None,
            env: BTreeMap::new(),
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
        }
    }
}

/// What runs before SIGTERM.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Hook {
    /// A command, run with the pod's variables. It fails unless it exits with 0.
    Exec(Vec<Text>),
    /// A path to GET. As in Kubernetes, any status counts as success.
    HttpGet(String),
    /// A wait.
    Sleep(Span),
}

/// A periodic check of a pod. Give at most one of `path`, `tcp` and `exec`.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Probe {
    /// A path to GET. A status from 200 to 399 is a success.
    pub path: Option<String>,
    /// Whether it is enough that the port accepts a connection.
    pub tcp: bool,
    /// A command that succeeds by exiting with 0.
    pub exec: Option<Vec<Text>>,
    /// As `initialDelaySeconds`.
    pub initial_delay: Span,
    /// As `periodSeconds`.
    pub period: Span,
    /// As `timeoutSeconds`.
    pub timeout: Span,
    /// As `failureThreshold`.
    pub failures: u32,
    /// As `successThreshold`.
    pub successes: u32,
}

impl Default for Probe {
    fn default() -> Self {
        Self {
            path: None,
            tcp: false,
            exec: None,
            initial_delay: Span::default(),
            // The least that Kubernetes allows. It makes a rollout stop old pods soonest.
            period: Span::seconds(1),
            timeout: Span::seconds(1),
            failures: 3,
            successes: 1,
        }
    }
}

impl Local {
    /// The most pods that may be asked for. Each is at least two processes on this machine.
    pub const MAX_REPLICAS: u32 = 1000;

    /// Refuses what Kubernetes would refuse, and what would silently have no effect.
    /// The message begins with the key at fault.
    pub fn check(&self) -> Result<(), String> {
        let refuse = |text: &str| Err(format!("fleet.local.{text}"));
        let zero = |pods| matches!(pods, Pods::Count(0) | Pods::Percent(0));
        if self.replicas > Self::MAX_REPLICAS {
            return refuse(&format!("replicas may be {} at most", Self::MAX_REPLICAS));
        }
        if self.command.as_ref().is_some_and(Vec::is_empty) {
            return refuse("command is empty: give the program and its arguments");
        }
        if self.command.is_some() && self.fault.is_some() {
            return refuse("fault breaks only the reference server: remove it, or `command`");
        }
        if self.command.is_some() && self.capacity.is_some() {
            return refuse("capacity is only for the reference server: remove it, or `command`");
        }
        if self.env.contains_key("PORT") {
            return refuse("env must not set PORT: each pod is given a free port of its own");
        }
        if zero(self.max_surge) && zero(self.max_unavailable) && !self.recreate {
            return refuse("max_unavailable may not be 0 when max_surge is 0");
        }
        match &self.pre_stop {
            Some(Hook::Exec(command)) if command.is_empty() => {
                return refuse("pre_stop.exec is empty: give the program and its arguments");
            }
            Some(Hook::Sleep(sleep)) if *sleep > self.grace => {
                return refuse("pre_stop.sleep is longer than `grace`, which Kubernetes refuses");
            }
            _ => {}
        }
        let probes = [
            ("readiness", Some(&self.readiness)),
            ("liveness", self.liveness.as_ref()),
        ];
        for (key, probe) in probes {
            if let Some(problem) = probe.and_then(Probe::problem) {
                return refuse(&format!("{key} {problem}"));
            }
        }
        Ok(())
    }
}

impl Probe {
    fn problem(&self) -> Option<&'static str> {
        let kinds = [self.path.is_some(), self.tcp, self.exec.is_some()];
        if kinds.into_iter().filter(|&given| given).count() > 1 {
            Some("takes only one of `path`, `tcp` and `exec`")
        } else if self.exec.as_ref().is_some_and(Vec::is_empty) {
            Some("has an empty `exec`: give the program and its arguments")
        } else if self.period.0.is_zero() || self.timeout.0.is_zero() {
            Some("needs a `period` and a `timeout` above 0")
        } else if self.failures == 0 || self.successes == 0 {
            Some("needs `failures` and `successes` of at least 1")
        } else {
            None
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_mistake_is_named_by_its_key() {
        assert_eq!(Local::default().check(), Ok(()));
        type Mistake = fn(&mut Local);
        let mistakes: [(&str, Mistake); 10] = [
            ("replicas", |l| l.replicas = 1001),
            ("command", |l| l.command = Some(vec![])),
            ("fault", |l| {
                l.command = Some(vec![Text("node".into())]);
                l.fault = Some(Fault::Crashes);
            }),
            ("capacity", |l| {
                l.command = Some(vec![Text("node".into())]);
                l.capacity = Some(3);
            }),
            ("env", |l| {
                l.env.insert("PORT".into(), Text("80".into()));
            }),
            ("max_unavailable", |l| {
                (l.max_surge, l.max_unavailable) = (Pods::Count(0), Pods::Percent(0));
            }),
            ("pre_stop.exec", |l| l.pre_stop = Some(Hook::Exec(vec![]))),
            ("pre_stop.sleep", |l| {
                l.pre_stop = Some(Hook::Sleep(Span::seconds(31)));
            }),
            ("readiness", |l| l.readiness.period = Span::default()),
            ("liveness", |l| {
                let probe = l.liveness.insert(Probe::default());
                (probe.tcp, probe.path) = (true, Some("/".into()));
            }),
        ];
        for (key, mistake) in mistakes {
            let mut local = Local::default();
            mistake(&mut local);
            let message = local.check().unwrap_err();
            assert!(
                message.starts_with(&format!("fleet.local.{key} ")),
                "{message}"
            );
        }
    }
}
