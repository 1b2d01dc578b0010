//! One set of cases, on both fleets: the same order of events, the same verdict, the same cause.

use drainproof::history::PodEvent;
use serde_json::json;

use super::{Tier, assert_cause, assert_proven, pod_spec, small_load};
use crate::harness::Run;

const HOOK: [&str; 4] = [
    "drainproof",
    "drain",
    "--stop-accepting",
    "--wait-for-empty",
];

struct Case {
    /// Where a pod is killed, well past the few seconds that a busy kubelet may take over it.
    length: &'static str,
    grace_s: u32,
    hook: &'static [&'static str],
    fault: Option<&'static str>,
    steps: &'static str,
    /// How the life of every pod that ends begins, from the moment when it is ready.
    story: &'static str,
    /// None for a pass.
    cause: Option<&'static str>,
}

const SOUND: Case = Case {
    length: "match.length=4s",
    grace_s: 30,
    hook: &[],
    fault: None,
    steps: "[scale: 1]",
    story: "Deletion unready exited:0 gone",
    cause: None,
};

impl Case {
    fn on_the_local_fleet(&self) {
        let local = json!({
            "replicas": 2,
            "grace": format!("{}s", self.grace_s),
            "pre_stop": (!self.hook.is_empty()).then(|| json!({"exec": self.hook})),
            "fault": self.fault,
        });
        self.check(
            &small_load(self.steps)
                .set(self.length)
                .set(&format!("fleet.local={local}"))
                .run(),
        );
    }

    fn on_a_cluster(&self, name: &str) {
        let tier = Tier::new(&name.replace('_', "-"), |tier| {
            let pod = pod_spec(tier);
            pod["terminationGracePeriodSeconds"] = json!(self.grace_s);
            let server = &mut pod["containers"][0];
            let hook = json!({"preStop": {"exec": {"command": self.hook}}});
            server["lifecycle"] = json!((!self.hook.is_empty()).then_some(hook));
            if let Some(fault) = self.fault {
                server["args"] = json!(["serve", "--fault", fault]);
            }
        });
        self.check(&tier.trial(self.steps).set(self.length).run());
        tier.assert_put_back(2);
    }

    fn check(&self, run: &Run) {
        match self.cause {
            Some(cause) => assert_cause(run, cause),
            None => assert_proven(run),
        }
        let report = run.report();
        let names =
            (report["pods"].as_array().unwrap().iter()).map(|pod| pod["name"].as_str().unwrap());
        let stories = names.map(|name| self.told(run.pod_events(name)));
        let ended = stories
            .filter(|story| story.contains("exited"))
            .collect::<Vec<_>>();
        assert!(!ended.is_empty(), "{run}");
        for story in ended {
            let expected = format!("created running ready {}", self.story);
            assert!(
                story.starts_with(&expected),
                "{story:?} is not {expected:?}, in {run}"
            );
        }
    }

    /// A pod's life, without what a cluster cannot see (the signal, a hook that ends well) and
    /// what depends on when a probe came.
    fn told(&self, events: Vec<PodEvent>) -> String {
        let words = events.into_iter().filter_map(|event| {
            Some(match event {
                PodEvent::Created { .. } => "created".into(),
                PodEvent::Running { .. } => "running".into(),
                PodEvent::Ready(true) => "ready".into(),
                PodEvent::Stopping { by, .. } => format!("{by:?}"),
                PodEvent::HookStarted => "hook".into(),
                PodEvent::HookEnded { error: Some(_) } => "hook-failed".into(),
                PodEvent::Asked { ready: false } if self.story.contains("unready") => {
                    "unready".into()
                }
                // abort() ends PID 1 with another signal than it ends other processes with.
                PodEvent::Exited(exit) => match exit.code? {
                    code @ (0 | 137) => format!("exited:{code}"),
                    _ => "exited:badly".into(),
                },
                PodEvent::Gone => "gone".into(),
                _ => return None,
            })
        });
        words.collect::<Vec<String>>().join(" ")
    }
}

macro_rules! on_both_fleets {
    ($($name:ident: $case:expr,)*) => {$(
        mod $name {
            use super::*;

            #[test]
            fn on_the_local_fleet() {
                $case.on_the_local_fleet();
            }

            #[test]
            #[ignore = "needs a cluster"]
            fn on_a_cluster() {
                $case.on_a_cluster(stringify!($name));
            }
        }
    )*};
}

on_both_fleets! {
    a_rollout_with_a_hook_passes: Case {
        hook: &HOOK,
        steps: "[rollout]",
        story: "Deletion hook unready exited:0 gone",
        ..SOUND
    },
    a_short_grace_fails: Case {
        length: "match.length=9s",
        grace_s: 2,
        story: "Deletion unready exited:137 gone",
        cause: Some("grace-too-short"),
        ..SOUND
    },
    leaving_on_sigterm_fails: Case {
        fault: Some("exits-early"),
        story: "Deletion exited:0 gone",
        cause: Some("exited-early"),
        ..SOUND
    },
    a_kill_is_a_crash: Case {
        length: "match.length=9s",
        // It would exit with 0 if it got any notice.
        fault: Some("exits-early"),
        steps: "[kill]",
        story: "Kill exited:137",
        cause: Some("crashed"),
        ..SOUND
    },
    a_crash_is_seen_without_a_step: Case {
        fault: Some("crashes"),
        steps: "[]",
        story: "exited:badly",
        cause: Some("crashed"),
        ..SOUND
    },
}
