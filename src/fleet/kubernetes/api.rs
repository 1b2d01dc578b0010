//! The connection to the API server of the cluster that the user named, and of no other.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use kube::config::{KubeConfigOptions, Kubeconfig, NamedContext};
use kube::{Client, Config};
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

use super::client;
use crate::fleet::{Error, root_cause};
use crate::scenario;

/// Longer than an admission webhook may take by default.
const REQUEST_DEADLINE: Duration = Duration::from_secs(15);
/// Ends a connection that went dead without a reset. Watches and workers speak far more often.
const READ_DEADLINE: Duration = Duration::from_secs(30);
/// How long an API server that is away may hold up the start or the end of a run.
const RETRY_DEADLINE: Duration = Duration::from_secs(20);
pub const RETRY_PAUSE: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct Connection {
    pub client: Client,
    pub url: String,
    /// None for the in-cluster identity.
    context: Option<NamedContext>,
}

impl Connection {
    pub async fn open(section: &scenario::Kubernetes) -> Result<Self, Error> {
        let (config, context) = if section.in_cluster {
            let config = Config::incluster()
                .map_err(|error| format!("`in_cluster` works only inside a pod: {error}"))?;
            (config, None)
        } else {
            let (config, context) = from_kubeconfig(section.context.as_deref()).await?;
            (config, Some(context))
        };
        Self::with(config, context)
    }

    pub fn with(mut config: Config, context: Option<NamedContext>) -> Result<Self, Error> {
        config.read_timeout = Some(READ_DEADLINE);
        let url = config.cluster_url.to_string();
        let url = url.trim_end_matches('/').to_owned();
        let client = client::new(config)
            .map_err(|error| format!("cannot make a client for {url}: {error}"))?;
        Ok(Self {
            client,
            url,
            context,
        })
    }

    /// How the cluster was named, for people.
    pub fn name(&self) -> String {
        match &self.context {
            Some(context) => format!("context {}", context.name),
            None => "this pod's cluster".to_owned(),
        }
    }

    pub fn place(&self, namespace: &str) -> String {
        format!("namespace {namespace} of {} ({})", self.name(), self.url)
    }

    /// The key and value of `fleet.kubernetes` that name this cluster.
    pub fn setting(&self) -> String {
        match &self.context {
            Some(context) => format!("context={}", context.name),
            None => "in_cluster=true".to_owned(),
        }
    }

    /// The variables that aim a user's kubectl or helm at this cluster and `namespace`.
    ///
    /// The first file in `KUBECONFIG` wins, so a small one that holds no credentials, written to
    /// `folder`, is enough to replace the current context.
    pub fn kubeconfig_env(
        &self,
        namespace: &str,
        folder: &Path,
    ) -> Result<Vec<(String, String)>, Error> {
        let Some(named) = &self.context else {
            return Ok(Vec::new());
        };
        let mut context = named.context.clone().unwrap_or_default();
        context.namespace = Some(namespace.to_owned());
        let text = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": named.name,
            "contexts": [{"name": named.name, "context": context}],
        });
        let file = folder.join("context.kubeconfig");
        std::fs::write(&file, text.to_string())
            .map_err(|error| format!("cannot write {}: {error}", file.display()))?;
        let theirs = (std::env::var_os("KUBECONFIG").filter(|list| !list.is_empty()))
            .or_else(|| Some(OsString::from(std::env::home_dir()?.join(".kube/config"))))
            .unwrap_or_default();
        // The command runs in the scenario's folder, where a relative path would miss.
        let files = ([file].into_iter().chain(std::env::split_paths(&theirs)))
            .filter_map(|file| std::path::absolute(file).ok())
            .collect::<Vec<PathBuf>>();
        let list = std::env::join_paths(files)?.to_string_lossy().into_owned();
        Ok(vec![("KUBECONFIG".to_owned(), list)])
    }
}

async fn from_kubeconfig(wanted: Option<&str>) -> Result<(Config, NamedContext), Error> {
    let file = Kubeconfig::read();
    let known = (file.iter().flat_map(|file| &file.contexts))
        .map(|context| context.name.as_str())
        .collect::<Vec<_>>();
    let known = match known.as_slice() {
        [] => "no kubeconfig with a context was found".to_owned(),
        names => format!("your kubeconfig has: {}", names.join(", ")),
    };
    let wanted = wanted.ok_or_else(|| {
        format!(
            "this run stops pods, so it never assumes the current context. Name one with \
             --set fleet.kubernetes.context=NAME ({known}), or set fleet.kubernetes.in_cluster \
             inside a pod"
        )
    })?;
    let file = file.map_err(|error| format!("cannot read your kubeconfig: {error}"))?;
    let context = (file.contexts.iter().find(|context| context.name == wanted))
        .ok_or_else(|| format!("there is no context {wanted:?}; {known}"))?
        .clone();
    let options = KubeConfigOptions {
        context: Some(wanted.to_owned()),
        ..Default::default()
    };
    let config = (Config::from_custom_kubeconfig(file, &options).await)
        .map_err(|error| format!("cannot use context {wanted}: {error}"))?;
    Ok((config, context))
}

/// Why a request came to nothing.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    /// None if the API server gave no answer.
    pub status: Option<u16>,
    message: String,
}

impl Failure {
    pub fn new(status: u16, message: String) -> Self {
        let status = Some(status);
        Self { status, message }
    }

    pub fn is_not_found(&self) -> bool {
        self.status == Some(404)
    }

    /// Whether the same request may succeed later.
    pub fn may_pass(&self) -> bool {
        matches!(self.status, None | Some(401 | 429 | 500..)) || is_quota_race(&self.message)
    }
}

/// Whether a refusal says only that a quota was being counted by another request at that moment.
pub fn is_quota_race(message: &str) -> bool {
    message.contains("Operation cannot be fulfilled on resourcequotas")
        || message.contains("status unknown for quota")
}

impl From<kube::Error> for Failure {
    fn from(error: kube::Error) -> Self {
        if let kube::Error::Api(status) = &error {
            let causes = status.details.iter().flat_map(|details| &details.causes);
            let message = causes
                .filter(|cause| !status.message.contains(&cause.message))
                .fold(status.message.clone(), |all, cause| {
                    format!("{all} {}", cause.message)
                });
            return Self::new(status.code, message);
        }
        Self {
            status: None,
            message: root_cause(&error),
        }
    }
}

/// Makes a request once, within a deadline.
pub async fn once<T, E: Into<Failure>>(
    request: impl Future<Output = Result<T, E>>,
) -> Result<T, Failure> {
    let late = |_| Failure {
        status: None,
        message: format!("no answer within {REQUEST_DEADLINE:?}"),
    };
    let result = timeout(REQUEST_DEADLINE, request).await.map_err(late)?;
    result.map_err(Into::into)
}

/// Repeats a request through failures that may pass, for as long as `goes_on` says.
pub async fn retry<T, E: Into<Failure>, F: Future<Output = Result<T, E>>>(
    request: impl Fn() -> F,
    goes_on: impl Fn(&Failure) -> bool,
) -> Result<T, Failure> {
    loop {
        match once(request()).await {
            Err(failure) if failure.may_pass() && goes_on(&failure) => sleep(RETRY_PAUSE).await,
            answer => return answer,
        }
    }
}

/// The same, for a request that has no step to give it a deadline.
pub async fn retry_briefly<T, E: Into<Failure>, F: Future<Output = Result<T, E>>>(
    request: impl Fn() -> F,
) -> Result<T, Failure> {
    let deadline = Instant::now() + RETRY_DEADLINE;
    retry(request, |_| Instant::now() < deadline).await
}

/// Counts as done a request about an object that has already gone, or been replaced.
pub fn unless_gone<T>(result: Result<T, Failure>) -> Result<(), Failure> {
    match result {
        Err(failure) if !matches!(failure.status, Some(404 | 409)) => Err(failure),
        _ => Ok(()),
    }
}
