//! Every deliberate defect of the session server. Without a fault, each of these methods does nothing: to copy the
//! server, delete this file and the calls to it.

use std::future::pending;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, setrlimit};
use tokio_util::sync::CancellationToken;

use super::Ending;
use crate::protocol::{Fault, close};

/// How long after its first match starts a server with `crashes` lives.
const TIME_TO_CRASH: Duration = Duration::from_secs(2);

pub(super) struct Faults {
    fault: Option<Fault>,
    sigterm: CancellationToken,
    drain: CancellationToken,
}

impl Faults {
    pub fn new(fault: Option<Fault>) -> Self {
        Self {
            fault,
            sigterm: CancellationToken::new(),
            drain: CancellationToken::new(),
        }
    }

    pub async fn on_sigterm(&self) {
        match self.fault {
            Some(Fault::IgnoresSigterm) => pending().await,
            // The runtime has no other thread. SIGSTOP would not do, since PID 1 cannot stop itself.
            Some(Fault::Freezes) => loop {
                std::thread::park();
            },
            _ => self.sigterm.cancel(),
        }
    }

    pub fn on_drain(&self) {
        self.drain.cancel();
    }

    pub async fn before_exit(&self) {
        if self.fault == Some(Fault::NeverExits) {
            pending().await
        }
    }

    pub fn accepts_while_draining(&self) -> bool {
        self.fault == Some(Fault::KeepsAccepting)
    }

    /// Whether it offers a rematch, whatever its settings and its state.
    pub fn always_offers_rematch(&self) -> bool {
        matches!(
            self.fault,
            Some(Fault::KeepsRematching | Fault::HoldsIdlePlayers)
        )
    }

    pub async fn before_rematch(&self) {
        if self.fault == Some(Fault::HoldsIdlePlayers) && self.drain.is_cancelled() {
            pending().await
        }
    }

    /// Resolves when a match that has no socket yet is to be forgotten.
    pub async fn forgets_reservation(&self) {
        match self.fault {
            Some(Fault::ForgetsReservations) => self.drain.cancelled().await,
            _ => pending().await,
        }
    }

    pub async fn before_start(&self) {
        match self.fault {
            Some(Fault::NeverStarts) => pending().await,
            Some(Fault::Crashes) => drop(tokio::spawn(crash())),
            _ => {}
        }
    }

    /// Resolves when a match is to be ended before its time.
    pub async fn interruption(&self) -> Ending {
        let ending = match self.fault {
            Some(Fault::ForceEnds) => Ending::CutShort,
            Some(Fault::ExitsEarly) => Ending::Aborted(close::GOING_AWAY, "shutting down"),
            _ => pending().await,
        };
        self.sigterm.cancelled().await;
        ending
    }

    pub fn drops_result(&self, seat: u16) -> bool {
        self.fault == Some(Fault::DropsResults) && seat == 0 && self.drain.is_cancelled()
    }
}

async fn crash() {
    tokio::time::sleep(TIME_TO_CRASH).await;
    let no_core_dump = Rlimit {
        current: Some(0),
        maximum: Some(0),
    };
    let _ = setrlimit(Resource::Core, no_core_dump);
    std::process::abort()
}
