use jiff::Timestamp;
use serde_json::{Value, from_value, json};

use super::*;

const BEGAN_S: i64 = 1_800_000_000;

fn stamp(second: i64) -> String {
    Timestamp::from_second(BEGAN_S + second)
        .unwrap()
        .to_string()
}

fn at(seconds: f64) -> Time {
    Time((seconds * 1e6) as u64)
}

/// A pod that has been ready since before the run.
fn running() -> Value {
    json!({
        "metadata": {"name": "a", "uid": "1", "creationTimestamp": stamp(-60)},
        "spec": {"nodeName": "n", "terminationGracePeriodSeconds": 20, "containers": [{
            "name": "game", "lifecycle": {"preStop": {"exec": {"command": ["drain"]}}}}]},
        "status": {
            "phase": "Running",
            "conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": stamp(-50)}],
            "containerStatuses": [{"name": "game", "containerID": "c1", "imageID": "game@sha256:abc",
                                   "state": {"running": {"startedAt": stamp(-55)}}}],
        },
    })
}

fn deleted(mut pod: Value, second: i64, grace: i64) -> Value {
    pod["metadata"]["deletionTimestamp"] = json!(stamp(second + grace));
    pod["metadata"]["deletionGracePeriodSeconds"] = json!(grace);
    pod
}

fn end(id: &str, second: i64, code: i32, reason: &str) -> Value {
    json!({"terminated": {"containerID": id, "exitCode": code, "reason": reason,
                          "startedAt": stamp(-55), "finishedAt": stamp(second)}})
}

fn exited(mut pod: Value, second: i64, code: i32) -> Value {
    pod["status"]["phase"] = json!("Failed");
    pod["status"]["containerStatuses"][0]["state"] = end("c1", second, code, "Error");
    pod
}

struct Watch(Tracker);

impl Watch {
    /// Has seen `running` already.
    fn new() -> Self {
        let clock = ClusterClock::new(Time::ZERO, Timestamp::from_second(BEGAN_S).unwrap());
        let mut watch = Self(Tracker::new("game", clock));
        watch.show(running(), 0.1);
        assert_eq!(
            watch.said(),
            [
                "0 Created",
                "0 Version(\"abc\")",
                "0 Running",
                "0 Ready(true)"
            ]
        );
        watch
    }

    fn show(&mut self, pod: Value, now: f64) {
        self.0
            .handle_pod(&from_value(pod).unwrap(), "r".into(), at(now));
    }

    fn tell(&mut self, reason: &str, message: &str, now: f64) {
        let event = json!({
            "metadata": {"uid": reason}, "type": "Warning", "reason": reason, "message": message,
            "lastTimestamp": stamp(now as i64),
            "involvedObject": {"uid": "1", "fieldPath": "spec.containers{game}"},
        });
        self.0.handle_event(&from_value(event).unwrap(), at(now));
    }

    fn said(&mut self) -> Vec<String> {
        let brief = |change| match change {
            PodEvent::Created { .. } => "Created".to_owned(),
            PodEvent::Running { .. } => "Running".to_owned(),
            PodEvent::Stopping { grace, by } => format!("{by:?} {grace:?}"),
            PodEvent::HookEnded { error: Some(_) } => "HookFailed".to_owned(),
            PodEvent::Exited(exit) => format!("Exited {:?} {:?}", exit.code, exit.reason),
            other => format!("{other:?}"),
        };
        (self.0.take_observations().into_iter())
            .map(|it| format!("{} {}", it.at.seconds(), brief(it.change)))
            .collect()
    }
}

#[test]
fn the_first_grace_is_kept_and_the_exit_is_dated_by_the_kubelet() {
    let mut watch = Watch::new();
    watch.show(deleted(running(), 10, 3), 10.25);
    watch.show(deleted(running(), 10, 3), 11.0);
    watch.show(exited(deleted(running(), 10, 3), 15, 137), 16.5);
    watch.show(exited(deleted(running(), 10, 0), 15, 137), 16.75);
    watch.0.handle_deleted("1", at(17.0));
    assert_eq!(
        watch.said(),
        [
            "10.25 Deletion 3s",
            "10.25 HookStarted",
            "15.5 Exited Some(137) None",
            "17 Gone"
        ]
    );
}

#[test]
fn a_drain_seen_only_when_it_is_over_keeps_its_order_and_its_grace() {
    let mut watch = Watch::new();
    watch.show(exited(deleted(running(), 10, 0), 10, 0), 40.0);
    assert_eq!(
        watch.said(),
        [
            "10.5 Deletion 20s",
            "10.5 HookStarted",
            "10.5 Exited Some(0) None"
        ]
    );
}

#[test]
fn a_forced_delete_has_no_exit_code() {
    let mut watch = Watch::new();
    watch.show(deleted(running(), 10, 0), 10.5);
    watch.0.handle_deleted("1", at(10.5));
    let said = watch.said();
    assert_eq!(said[0], "10.5 Deletion 0ns");
    assert_eq!(said[2..], ["10.5 Exited None None", "10.5 Gone"]);
}

#[test]
fn an_eviction_and_a_kill_are_told_from_a_delete() {
    let mut watch = Watch::new();
    let mut pod = deleted(running(), 10, 20);
    pod["status"]["conditions"]
        .as_array_mut()
        .unwrap()
        .push(json!({"type": "DisruptionTarget", "status": "True"}));
    watch.show(pod, 10.5);
    assert_eq!(watch.said()[0], "10.5 Eviction 20s");

    let mut watch = Watch::new();
    watch.0.mark_for_kill("1");
    watch.show(deleted(running(), 10, 1), 10.5);
    assert_eq!(watch.said(), ["10.5 Kill 1s", "10.5 Signalled"]);
}

#[test]
fn a_kill_in_place_gives_no_notice_and_is_not_held_against_the_next_stop() {
    let mut watch = Watch::new();
    watch.0.mark_for_kill("1");
    let mut pod = running();
    pod["status"]["containerStatuses"][0] = json!({
        "name": "game", "containerID": "c2", "lastState": end("c1", 7, 137, "Error"),
        "state": {"running": {"startedAt": stamp(7)}}});
    watch.show(pod.clone(), 9.0);
    assert_eq!(
        watch.said(),
        ["7.5 Kill 0ns", "7.5 Exited Some(137) None", "7.5 Running"]
    );
    watch.show(deleted(pod, 10, 20), 10.5);
    assert_eq!(watch.said()[0], "10.5 Deletion 20s");
}

#[test]
fn a_stop_tells_of_a_wrapper_and_of_a_hook_that_only_sleeps() {
    let mut watch = Watch::new();
    let mut pod = deleted(running(), 10, 20);
    pod["spec"]["containers"][0] = json!({"name": "game", "command": ["sh", "-c"],
        "args": ["migrate && serve"], "lifecycle": {"preStop": {"sleep": {"seconds": 4}}}});
    watch.show(pod, 10.5);
    assert_eq!(
        watch.said()[1..],
        [
            "10.5 Wrapper(\"sh\")",
            "10.5 HookStarted",
            "10.5 HookSleeps { span: 4s }"
        ]
    );
}

#[test]
fn a_restart_is_an_exit_and_a_new_life_said_once() {
    let mut watch = Watch::new();
    let mut pod = running();
    pod["status"]["containerStatuses"][0] = json!({
        "name": "game", "containerID": "c2", "lastState": end("c1", 7, 137, "OOMKilled"),
        "state": {"running": {"startedAt": stamp(7)}}});
    watch.show(pod.clone(), 9.0);
    watch.show(pod, 12.0);
    assert_eq!(
        watch.said(),
        ["7.5 Exited Some(137) Some(\"OOMKilled\")", "7.5 Running"]
    );
}

#[test]
fn a_hook_fails_whichever_watch_speaks_first_but_not_by_being_killed() {
    let mut watch = Watch::new();
    watch.tell("FailedPreStopHook", "PreStopHook failed", 10.25);
    watch.show(deleted(running(), 10, 20), 10.5);
    assert_eq!(
        watch.said(),
        ["10.5 Deletion 20s", "10.5 HookStarted", "10.5 HookFailed"]
    );

    for (when, expected) in [(10.75, "10.75 HookFailed"), (15.5, "15.5 Note")] {
        let mut watch = Watch::new();
        watch.show(deleted(running(), 10, 3), 10.5);
        watch.tell("FailedPreStopHook", "PreStopHook failed", when);
        assert!(watch.said()[2].starts_with(expected), "{expected}");
    }
}

#[test]
fn a_failed_liveness_probe_stops_the_container_once() {
    let mut watch = Watch::new();
    for _ in 0..2 {
        watch.tell(
            "Killing",
            "Container game failed liveness probe, will be restarted",
            5.5,
        );
    }
    assert_eq!(watch.said(), ["5.5 Liveness 20s", "5.5 HookStarted"]);
}

#[test]
fn a_list_after_an_expired_watch_finds_the_pods_that_went_meanwhile() {
    let mut watch = Watch::new();
    watch.0.handle_list_began();
    watch.show(running(), 30.0);
    assert!(!watch.0.handle_list_ended(at(30.0)));
    assert!(watch.said().is_empty());

    watch.0.handle_list_began();
    assert!(watch.0.handle_list_ended(at(60.0)));
    assert_eq!(watch.said(), ["60 Gone"]);
}

#[test]
fn a_pod_is_gone_before_its_namesake_is_created() {
    let mut watch = Watch::new();
    watch.0.handle_list_began();
    let next = json!({"metadata": {"name": "a", "uid": "2", "creationTimestamp": stamp(20)},
                      "spec": {"nodeName": "n", "containers": []}});
    watch.show(next, 30.0);
    assert!(watch.0.handle_list_ended(at(30.0)));
    assert_eq!(watch.said(), ["21 Gone", "21 Created"]);
}

#[test]
fn a_second_delete_that_shortens_the_grace_is_said_once() {
    let mut watch = Watch::new();
    watch.show(deleted(running(), 10, 20), 10.5);
    watch.show(deleted(running(), 10, 2), 12.0);
    watch.show(deleted(running(), 10, 2), 13.0);
    assert_eq!(watch.said()[2..], ["12 Deletion 2s"]);
}

#[test]
fn a_container_that_is_replaced_in_place_is_a_stop_and_then_a_new_pod() {
    let mut watch = Watch::new();
    let mut pod = running();
    pod["spec"]["containers"][0]["image"] = json!("game:2");
    watch.show(pod.clone(), 10.0);
    let status = &mut pod["status"]["containerStatuses"][0];
    status["lastState"] = end("c1", 14, 0, "Completed");
    status["state"] = json!({"running": {"startedAt": stamp(15)}});
    status["containerID"] = json!("c2");
    watch.show(pod, 16.0);
    let seen = watch.0.take_observations();
    let changes = Vec::from_iter(seen.iter().map(|it| &it.change));
    assert!(
        matches!(
            changes[..],
            [
                PodEvent::Stopping {
                    by: StoppedBy::Replacement,
                    ..
                },
                PodEvent::HookStarted,
                PodEvent::Exited(_),
                PodEvent::Created { .. },
                PodEvent::Version(_),
                PodEvent::Running { .. },
                PodEvent::Ready(true),
            ]
        ),
        "{changes:?}"
    );
    assert_eq!(seen[0].at, at(10.0));
    assert_ne!(seen[0].revision, seen[3].revision);
    assert!(watch.0.get("1").unwrap().is_active());
}
