//! Ctrl-C and SIGTERM: the first ends the run in good order, and the second ends it at once.

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// The exit code of a run that proves nothing.
const INCONCLUSIVE: i32 = 3;

/// A token that the first signal cancels.
pub fn interruption() -> std::io::Result<CancellationToken> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let token = CancellationToken::new();
    let first = token.clone();
    tokio::spawn(async move {
        loop {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
            if first.is_cancelled() {
                // Workers and pods end by themselves when this process does.
                std::process::exit(INCONCLUSIVE);
            }
            first.cancel();
        }
    });
    Ok(token)
}
