//! A lone pod's CPU and memory, for a ceiling, where the cluster has a metrics API.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use kube::api::{ApiResource, GroupVersionKind};
use serde_json::Value;
use tokio::sync::watch;
use tokio::time::sleep;

use super::api::once;
use super::view::View;
use super::workload::Workload;
use crate::history::{Event, PodEvent, Recorder};
use crate::manifest::Quantity;

/// metrics-server takes a reading every 15 s at best.
const PAUSE: Duration = Duration::from_secs(3);

/// Records each new reading, for as long as the future is polled.
pub async fn record(workload: &Workload, view: &watch::Sender<View>, recorder: &Recorder) {
    let kind = GroupVersionKind::gvk("metrics.k8s.io", "v1beta1", "PodMetrics");
    let api = workload.beside(&ApiResource::from_gvk_with_plural(&kind, "pods"));
    let mut last = None;
    loop {
        sleep(PAUSE).await;
        let pod = match &view.borrow().active()[..] {
            [only] if only.ready => only.name.clone(),
            _ => continue,
        };
        let metrics = match once(api.get(&pod)).await {
            Ok(metrics) => metrics,
            Err(why) if why.status == Some(403) => return,
            Err(_) => continue,
        };
        if let Some((middle, change)) = reading(&metrics.data)
            && last.replace(middle) != Some(middle)
        {
            let now = recorder.clock().now();
            let at = view.borrow().tracker.clock.date_reported(Some(middle), now);
            recorder.event_at(at, Event::Pod { pod, change });
        }
    }
}

/// The usage of all the pod's containers, and the middle of the time that it is the mean of.
fn reading(metrics: &Value) -> Option<(Timestamp, PodEvent)> {
    let end: Timestamp = metrics["timestamp"].as_str()?.parse().ok()?;
    let window: SignedDuration = metrics["window"].as_str()?.parse().ok()?;
    let total = |resource: &str| -> Option<f64> {
        let of = |container: &Value| {
            let text = container["usage"][resource].as_str()?.to_owned();
            Some(Quantity::try_from(text).ok()?.0 / 1e3)
        };
        metrics["containers"].as_array()?.iter().map(of).sum()
    };
    let usage = PodEvent::Usage {
        cpu_cores: total("cpu")?,
        memory_bytes: total("memory")? as u64,
    };
    Some((end.checked_sub(window / 2).ok()?, usage))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_reading_adds_up_the_containers_and_is_dated_in_its_window() {
        let metrics = json!({"timestamp": "2027-01-01T00:01:00Z", "window": "1m0.000s", "containers": [
            {"usage": {"cpu": "250000000n", "memory": "1024Ki"}},
            {"usage": {"cpu": "250m", "memory": "1Mi"}},
        ]});
        let usage = PodEvent::Usage {
            cpu_cores: 0.5,
            memory_bytes: 2 << 20,
        };
        assert_eq!(
            reading(&metrics),
            Some(("2027-01-01T00:00:30Z".parse().unwrap(), usage))
        );
    }
}
