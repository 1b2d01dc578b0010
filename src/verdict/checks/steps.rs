//! What each step covered, and whether it proves anything.

use std::time::Duration;

use crate::history::{StepKind, Time};
use crate::verdict::evidence::{BLUR, ContainerId, Evidence, Step, TracedMatch};
use crate::verdict::{StepReport, Verdict, counted, secs};

/// With pods unknown, this many matches expected on the stopped pods make it unlikely (1 in 20)
/// that there was none.
const LIKELY: f64 = 3.0;

/// How the pods that were stopped in one step drained.
#[derive(Default)]
pub struct Drains {
    pub pods: u64,
    pub exposed: f64,
    young: bool,
    young_share: f64,
    longest: Option<Duration>,
    margin_s: Option<f64>,
    /// The servers that a platform left running with exposed matches, and the most that one had to play.
    spared: (u64, Duration),
    /// Where servers are marked as surplus: how many were, with a match live.
    marked: Option<u64>,
}

impl Drains {
    pub fn of(evidence: &Evidence, containers: impl Iterator<Item = ContainerId>) -> Self {
        let half = evidence.lengths.typical().unwrap_or(evidence.plan.length) / 2;
        let mut all = Self::default();
        for id in containers {
            let (container, load) = (&evidence.timeline.pods.containers[id], &evidence.loads[id]);
            let Some(stop) = container.stop else { continue };
            all.pods += 1;
            all.exposed += load.exposed as f64 + load.exposed_share.0;
            all.young_share += load.exposed_share.1;
            all.young |= load.youngest.is_some_and(|age| age <= half);
            let unknown = container.ended.filter(|_| load.exposed_share.0 > 0.0);
            if let Some(emptied) = load.emptied.or(unknown).filter(|_| !container.killed) {
                all.young |= load.exposed > 0 && emptied.since(stop.at) >= half;
                all.longest = all.longest.max(Some(emptied.since(stop.at)));
                let margin = stop.deadline().since(emptied).as_secs_f64();
                all.margin_s = Some(all.margin_s.map_or(margin, |least| least.min(margin)));
            }
        }
        all
    }

    /// Adds the matches that a step exposed on servers which the platform spared.
    fn with_spared(mut self, evidence: &Evidence, step: usize) -> Self {
        let half = evidence.lengths.typical().unwrap_or(evidence.plan.length) / 2;
        let is_rollout = evidence.timeline.steps[step].kind == StepKind::Rollout;
        for spared in evidence
            .loads
            .iter()
            .filter_map(|load| load.spared.get(&Some(step)))
        {
            self.exposed += spared.matches as f64;
            // A rollout marks whichever servers are slow to empty, so one that marked none was lucky.
            let tested = spared.longest_marked.filter(|_| is_rollout);
            self.young |= tested.unwrap_or(spared.longest) >= half;
            self.spared = (self.spared.0 + 1, self.spared.1.max(spared.longest));
            if let Some(played) = spared.longest_marked {
                *self.marked.get_or_insert(0) += u64::from(!played.is_zero());
            }
        }
        self
    }

    pub fn describe(&self) -> String {
        let exposed = counted(self.exposed.round() as u64, "match");
        if let (servers @ 1.., longest) = self.spared {
            let (servers, longest) = (counted(servers, "allocated server"), secs(longest));
            let marked = (self.marked).map(|marked| format!("; {marked} marked as surplus"));
            let marked = marked.unwrap_or_default();
            return format!(
                "{exposed} exposed on {servers}, with up to {longest} still to play{marked}"
            );
        }
        let about = if self.young_share > 0.0 { "about " } else { "" };
        let mut text = format!("{about}{exposed} exposed on {}", counted(self.pods, "pod"));
        if let Some((longest, margin)) = self.longest.zip(self.margin_s) {
            let longest = secs(longest);
            text += &format!("; longest drain {longest}, with {margin:.1} s of grace to spare");
        }
        text
    }
}

/// The step to which a loss belongs: the one that stopped its pod, or else the one that it fell in.
fn step_of(evidence: &Evidence, traced: &TracedMatch) -> Option<usize> {
    let stop = traced
        .container
        .and_then(|id| evidence.timeline.pods.containers[id].stop);
    let at = traced.game.over();
    let told = stop.map(|stop| stop.at).filter(|told| *told <= at + BLUR);
    evidence.timeline.step_at(told.unwrap_or(at))
}

pub fn reports(
    evidence: &Evidence,
    lost: &[TracedMatch],
    unknown: &[TracedMatch],
    too_many: bool,
) -> Vec<StepReport> {
    let timeline = &evidence.timeline;
    let mut stopped = vec![Vec::new(); timeline.steps.len()];
    for (id, container) in timeline.pods.containers.iter().enumerate() {
        let Some(stop) = container.stop else { continue };
        let likeliest = timeline.step_at(stop.at);
        for (index, step) in timeline.steps.iter().enumerate() {
            // Of steps that remove pods at the same time, nothing says which one stopped this pod.
            let under_way = (step.started..=step.end()).contains(&stop.at);
            if likeliest == Some(index) || (under_way && step.kind.removes_pods()) {
                stopped[index].push(id);
            }
        }
    }
    let [losses, unknowns] = [lost, unknown].map(|cases| {
        let mut counts = vec![0; timeline.steps.len()];
        for traced in cases {
            if let Some(step) = step_of(evidence, traced) {
                counts[step] += traced.game.count;
            }
        }
        counts
    });
    let report = |(index, step): (usize, &Step)| {
        let drains =
            Drains::of(evidence, stopped[index].iter().copied()).with_spared(evidence, index);
        let (verdict, detail) = outcome(
            evidence,
            index,
            &drains,
            (losses[index], unknowns[index], too_many),
        );
        let (before, after) = evidence.measures.around(index);
        StepReport {
            label: step.label.clone(),
            kind: step.kind,
            started_s: step.started.seconds(),
            ended_s: step.ended.map(Time::seconds),
            verdict,
            detail,
            pods_stopped: drains.pods,
            exposed: drains.exposed.round() as u64,
            lost: losses[index],
            longest_drain_s: drains.longest.map(|longest| longest.as_secs_f64()),
            grace_margin_s: drains.margin_s,
            rtt_before_ms: before.rtt,
            rtt_during_ms: evidence.measures.during[index].rtt,
            rtt_after_ms: after.rtt,
        }
    };
    timeline.steps.iter().enumerate().map(report).collect()
}

fn outcome(
    evidence: &Evidence,
    index: usize,
    drains: &Drains,
    (lost, unknown, too_many): (u64, u64, bool),
) -> (Verdict, String) {
    let step = &evidence.timeline.steps[index];
    let mut covered = match drains.pods + drains.spared.0 {
        0 => "no pod was stopped".to_owned(),
        _ => drains.describe(),
    };
    if lost > 0 {
        let exposed = drains.exposed.round();
        covered = format!("{} lost; {exposed} exposed", counted(lost, "match"));
    }
    let every_pod = drains.pods >= evidence.timeline.pods.serving(step.started) as u64;
    let likely = if every_pod { f64::MIN_POSITIVE } else { LIKELY };
    let tested = drains.young || drains.young_share >= likely || lost > 0;
    let doubt = match (&step.unfinished, step.ended) {
        _ if lost > 0 && too_many => return (Verdict::Fail, covered),
        _ if evidence.no_new_match(index) => {
            return (Verdict::Fail, "no new match completed after it".into());
        }
        (Some(waiting), _) => format!("it never finished: {waiting}"),
        (_, None) => "the run ended before it did".into(),
        _ if unknown > 0 => format!("{} unknown; {covered}", counted(unknown, "match")),
        _ if !step.kind.removes_pods() || tested => return (Verdict::Pass, covered),
        _ if evidence.timeline.pods.containers.is_empty() => {
            "it lost no match, but with no `fleet` nothing shows that it stopped a server".into()
        }
        _ if drains.pods + drains.spared.0 == 0 => {
            "it stopped no pod, so no drain was tested".into()
        }
        _ if drains.marked.is_some() && step.kind == StepKind::Rollout => format!(
            "no server was marked as surplus with half of a match still to play, so nothing shows how \
             one takes that news ({covered}); play longer matches"
        ),
        _ => format!(
            "it exposed no match with half of a match still to play ({covered}); \
             add players, so that every pod has young matches"
        ),
    };
    (Verdict::Inconclusive, doubt)
}
