//! Runs in which a worker or the API server goes away.

use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use super::*;

#[test]
#[ignore = "needs a cluster"]
fn a_killed_worker_leaves_its_matches_unknown_and_blames_no_server() {
    let tier = Tier::new("lost-worker", |_| ());
    let mut run = tier.trial("[hold: 8s]").spawn();
    run.wait_for_event(|event| matches!(event, Event::RampEnded));
    tier.kubectl(&format!("delete --wait=false {}", tier.workers()[0]));
    let run = run.finish();
    let report = run.exits(3).says("its pod was deleted").report();
    assert_eq!(report["matches"]["lost"], 0);
    assert!(report["matches"]["unknown"].as_u64() > Some(0), "{run}");
    tier.assert_put_back(2);
}

/// A TCP relay to the API server, which drops every connection while it is cut.
struct Relay {
    kubeconfig: String,
    cut: watch::Sender<bool>,
    _runtime: tokio::runtime::Runtime,
}

impl Relay {
    fn start() -> Self {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let mut server = String::new();
        let kubeconfig = Tier::kubeconfig(|config| {
            let cluster = &mut config["clusters"][0]["cluster"];
            server = cluster["server"].as_str().unwrap().replace("https://", "");
            cluster["server"] = json!(format!("https://{}", listener.local_addr().unwrap()));
            cluster["tls-server-name"] = json!("kubernetes");
        });
        let (cut, is_cut) = watch::channel(false);
        runtime.spawn(async move {
            while let Ok((mut near, _)) = listener.accept().await {
                let (server, mut is_cut) = (server.clone(), is_cut.clone());
                tokio::spawn(async move {
                    let relay = async {
                        let mut far = TcpStream::connect(server).await?;
                        tokio::io::copy_bidirectional(&mut near, &mut far).await
                    };
                    tokio::select! {
                        biased;
                        _ = is_cut.wait_for(|cut| *cut) => {}
                        _ = relay => {}
                    }
                });
            }
        });
        Self {
            kubeconfig,
            cut,
            _runtime: runtime,
        }
    }
}

#[test]
#[ignore = "needs a cluster"]
fn a_rollout_that_ends_while_the_api_server_is_away_is_caught_up_with() {
    let (tier, relay) = (Tier::new("outage", |_| ()), Relay::start());
    let mut run = with_kubeconfig(tier.trial("[rollout, hold: 3s]"), &relay.kubeconfig).spawn();
    run.wait_for_event(is_stopping);
    relay.cut.send_replace(true);
    tier.kubectl("rollout status deployment/session-tier --timeout=120s");
    wait_for("the old pods to go", || {
        std::thread::sleep(Duration::from_millis(500));
        (tier
            .kubectl("get pods -l app=session-tier -o name")
            .lines()
            .count()
            == 2)
            .then_some(())
    });
    relay.cut.send_replace(false);

    let run = run.finish();
    assert_proven(&run);
    let history = run.history();
    assert!(
        history
            .iter()
            .any(|record| matches!(record.event, Event::FleetUnseen { .. }))
    );
    let report = run.report();
    let pods = report["pods"].as_array().unwrap().iter();
    assert_eq!(pods.filter(|pod| pod["exit_code"] == 0).count(), 2, "{run}");
    tier.assert_put_back(2);
}
