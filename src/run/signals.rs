//! Ctrl-C, SIGTERM and SIGHUP end the run in good order. A second Ctrl-C or SIGTERM ends it at once.

use std::io;

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// The exit code of a run that proves nothing.
const INCONCLUSIVE: i32 = 3;

/// A token that the first signal cancels.
pub fn interruption() -> io::Result<CancellationToken> {
    let token = CancellationToken::new();
    // `nohup` asks for the run to outlive its terminal.
    if !is_ignored(libc::SIGHUP) {
        let (mut hangup, token) = (signal(SignalKind::hangup())?, token.clone());
        // One hangup may come twice, from the shell and from the kernel, so a second means no more.
        tokio::spawn(async move {
            hangup.recv().await;
            token.cancel();
        });
    }
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let first = token.clone();
    tokio::spawn(async move {
        for _ in 0..2 {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
            first.cancel();
        }
        // Workers and pods end by themselves when this process does.
        std::process::exit(INCONCLUSIVE);
    });
    Ok(token)
}

fn is_ignored(signal: libc::c_int) -> bool {
    // SAFETY: zeros are a valid `sigaction`, and with no new action the call only writes to it.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}
