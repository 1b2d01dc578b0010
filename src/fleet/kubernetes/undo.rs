//! Makes a run's changes, and puts them back.
//!
//! Before each change, how to undo it is stored in an annotation of the workload. So a run that is
//! killed at any point leaves all that `drainproof undo` needs.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::join_all;
use k8s_openapi::api::core::v1::Node;
use kube::api::{Api, ApiResource, DeleteParams, DynamicObject, ListParams, Patch, PatchParams};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio::time::sleep;

use super::api::{Failure, retry_briefly};
use super::change::{self, Change, Field, MANAGER, Object};
use super::patch::difference;
use super::workload::Workload;

const ANNOTATION: &str = "drainproof/undo";
const STORED_AT: [&str; 3] = ["metadata", "annotations", ANNOTATION];
/// A controller's answer to one of our writes often comes between the next read and write.
const CONFLICT_PAUSE: Duration = Duration::from_millis(50);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}", .0.join("; "))]
    NotPutBack(Vec<String>),
    #[error(
        "cannot read the annotation {ANNOTATION}: {0}. Use the version of drainproof that wrote it"
    )]
    Unreadable(#[from] serde_json::Error),
}

/// What is stored.
#[derive(Serialize, Deserialize)]
struct Record {
    /// Tells one run from another.
    began: jiff::Timestamp,
    changes: Vec<Change>,
    /// How many Thundernetes builds the run has made.
    builds: usize,
}

/// A value to give a field.
pub struct Edit {
    field: Field,
    value: Value,
    stays: bool,
}

impl Edit {
    pub fn new(field: Field, value: impl Into<Value>) -> Self {
        Self {
            field,
            value: value.into(),
            stays: false,
        }
    }

    /// Whether the value is to outlast the run.
    pub fn stays(self, stays: bool) -> Self {
        Self { stays, ..self }
    }
}

pub struct Undo {
    workload: Workload,
    record: Mutex<Record>,
}

/// Whether a run, killed or still going, has changes to put back.
pub fn is_pending(workload: &DynamicObject) -> bool {
    stored(&json!(workload)).is_some()
}

/// The record that a run has left on a workload.
///
/// A Deployment's controller copies it to the ReplicaSet, from which `kubectl rollout undo` brings
/// it back long after that run has ended. It then has an owner, which ours never has.
fn stored(workload: &Value) -> Option<serde_json::Result<Record>> {
    let text = change::get(workload, &STORED_AT).as_str()?;
    let is_ours = change::owners(workload, &STORED_AT).is_empty();
    is_ours.then(|| serde_json::from_str(text))
}

impl Record {
    fn is_empty(&self) -> bool {
        self.changes.is_empty() && self.builds == 0
    }

    fn is_displaced_in(&self, workload: &Value) -> bool {
        matches!(stored(workload), Some(Ok(other)) if other.began != self.began)
    }
}

impl Undo {
    pub fn new(workload: Workload) -> Self {
        let record = Mutex::new(Record {
            began: jiff::Timestamp::now(),
            changes: Vec::new(),
            builds: 0,
        });
        Self { workload, record }
    }

    /// Takes over the record that an interrupted run left on the workload, if there is one.
    pub fn adopt(&mut self, workload: &DynamicObject) -> Result<(), Error> {
        if let Some(record) = stored(&json!(workload)) {
            *self.record.get_mut() = record?;
        }
        Ok(())
    }

    /// Stores the undo of the edits and then makes them. It is safe to repeat.
    pub async fn set(&self, object: &Object, edits: &[Edit]) -> Result<(), Failure> {
        self.expect(object, edits).await?;
        let edit = |found: &mut Value| {
            for edit in edits {
                change::put(found, &edit.field.path(self.workload.kind), &edit.value);
            }
        };
        self.update(object, edit).await?;
        self.update(object, change::disown).await?;
        let mut record = self.record.lock().await;
        for change in record.changes.iter_mut().filter(|it| it.object == *object) {
            if let Some(edit) = edits.iter().find(|edit| edit.field == change.field) {
                change.ours = vec![edit.value.clone()];
            }
        }
        self.store(&record).await
    }

    /// Stores the undo of edits that are about to be made, by us or by a controller that we prompt.
    pub async fn expect(&self, object: &Object, edits: &[Edit]) -> Result<(), Failure> {
        let mut record = self.record.lock().await;
        let (found, kind) = (self.read(object).await?, self.workload.kind);
        for edit in edits {
            let is_earlier = |it: &mut Change| it.object == *object && it.field == edit.field;
            let earlier = record.changes.extract_if(.., is_earlier).last();
            let path = edit.field.path(kind);
            let mut change =
                (earlier.filter(|it| it.is_in_force(kind, &found))).unwrap_or(Change {
                    object: object.clone(),
                    field: edit.field.clone(),
                    was: change::get(&found, &path).clone(),
                    ours: Vec::new(),
                    stays: edit.stays,
                    owners: change::owners(&found, &path),
                });
            change.ours.push(edit.value.clone());
            record.changes.push(change);
        }
        self.store(&record).await
    }

    /// Stores that the run's `nth` build, counting from 1, is about to be made.
    pub async fn expect_build(&self, nth: usize) -> Result<(), Failure> {
        let mut record = self.record.lock().await;
        record.builds = nth;
        self.store(&record).await
    }

    /// Stores the record again, as a deploy may have replaced the workload's annotations.
    pub async fn store_again(&self) -> Result<(), Failure> {
        let record = self.record.lock().await;
        if record.is_empty() {
            return Ok(());
        }
        match self.store(&record).await {
            Err(why) if why.is_not_found() => Ok(()),
            stored => stored,
        }
    }

    /// Puts one object back before the end of the run.
    pub async fn revert(&self, object: &Object) -> Result<(), Failure> {
        let mut record = self.record.lock().await;
        self.put_back(object, &record).await?;
        record.changes.retain(|change| change.object != *object);
        self.store(&record).await
    }

    /// Puts everything back, and says what it did. The record is removed only if all went well.
    pub async fn revert_all(&self) -> Result<Vec<String>, Error> {
        let record = &*self.record.lock().await;
        if record.is_empty() {
            return Ok(Vec::new());
        }
        let objects = BTreeSet::from_iter(record.changes.iter().map(|change| &change.object));
        let objects = join_all(objects.into_iter().map(|object| async move {
            let result = retry_briefly(|| self.put_back(object, record)).await;
            (self.name(object), result)
        }));
        let builds = join_all((1..=record.builds).map(|nth| async move {
            let (name, how) = (self.workload.build_name(nth), DeleteParams::background());
            let result = retry_briefly(|| self.workload.api.delete(&name, &how)).await;
            let result = result.map(|_| vec!["deleted".to_owned()]);
            (format!("build {name}"), result)
        }));
        let (objects, builds) = tokio::join!(objects, builds);
        let (mut done, mut failed) = (Vec::new(), Vec::new());
        for (name, result) in objects.into_iter().chain(builds) {
            match result {
                Ok(lines) => done.extend(lines.iter().map(|line| format!("{name}: {line}"))),
                Err(why) if why.is_not_found() => {}
                Err(why) => failed.push(format!("{name}: {why}")),
            }
        }
        let forget = |workload: &mut Value| {
            if !record.is_displaced_in(workload) {
                change::put(workload, &STORED_AT, &Value::Null);
                change::disown(workload);
            }
        };
        if failed.is_empty() {
            match retry_briefly(|| self.update(&Object::Workload, forget)).await {
                Err(why) if !why.is_not_found() => failed.push(format!("{}: {why}", self.workload)),
                _ => return Ok(done),
            }
        }
        Err(Error::NotPutBack(failed))
    }

    /// As kubectl names it.
    pub fn name(&self, object: &Object) -> String {
        match object {
            Object::Workload => self.workload.to_string(),
            Object::Node(name) => format!("node/{name}"),
            Object::Autoscaler(kind, name) => format!("{kind}/{name}"),
        }
    }

    /// Restores the values in one patch, as they may be valid only together, and then the owners.
    async fn put_back(&self, object: &Object, record: &Record) -> Result<Vec<String>, Failure> {
        let changes = || record.changes.iter().filter(|it| it.object == *object);
        let kind = self.workload.kind;
        let restore = |found: &mut Value| {
            let mut done = Vec::new();
            for change in changes().filter(|change| !change.stays) {
                let (path, was) = (change.field.path(kind), &change.was);
                let (name, now) = (path.join("."), change::get(found, &path).clone());
                if now == *was {
                    continue;
                }
                if change.is_in_force(kind, found) {
                    change::put(found, &path, was);
                    done.push(format!("{name} is back from {now} to {was}"));
                } else {
                    done.push(format!("{name} stays {now}, which the run did not set"));
                }
            }
            done
        };
        let done = self.update(object, restore).await?;
        let hand_back = |found: &mut Value| {
            changes().for_each(|change| change.hand_back(kind, found));
            change::disown(found);
        };
        self.update(object, hand_back).await?;
        Ok(done)
    }

    async fn store(&self, record: &Record) -> Result<(), Failure> {
        let text = json!(json!(record).to_string());
        let store = |workload: &mut Value| {
            if record.is_displaced_in(workload) {
                let why = format!("another run has begun to change {}", self.workload);
                return Err(Failure::new(409, why));
            }
            change::put(workload, &STORED_AT, &text);
            Ok(())
        };
        self.update(&Object::Workload, store).await?
    }

    fn api<'a>(&'a self, object: &'a Object) -> (Api<DynamicObject>, &'a str) {
        let workload = &self.workload;
        match object {
            Object::Workload => (workload.api.clone(), &workload.name),
            Object::Autoscaler(kind, name) => (workload.beside(&kind.resource()), name),
            Object::Node(name) => {
                let nodes = ApiResource::erase::<Node>(&());
                (Api::all_with(workload.client.clone(), &nodes), name)
            }
        }
    }

    async fn read(&self, object: &Object) -> Result<Value, Failure> {
        let (api, name) = self.api(object);
        let Object::Autoscaler(..) = object else {
            return Ok(json!(api.get(name).await?));
        };
        // Finding an autoscaler takes `list`, so reading it asks for no other permission.
        let it = ListParams::default().fields(&format!("metadata.name={name}"));
        let found = api.list(&it).await?.items.pop().map(|it| json!(it));
        found.ok_or_else(|| Failure::new(404, "it has been deleted".to_owned()))
    }

    /// Reads, edits and writes an object, and begins again if someone else wrote it meanwhile.
    async fn update<T>(
        &self,
        object: &Object,
        edit: impl Fn(&mut Value) -> T,
    ) -> Result<T, Failure> {
        let (api, name) = self.api(object);
        let how = PatchParams {
            field_manager: Some(MANAGER.to_owned()),
            ..Default::default()
        };
        loop {
            let found = self.read(object).await?;
            let mut wanted = found.clone();
            let result = edit(&mut wanted);
            if wanted == found {
                return Ok(result);
            }
            let mut patch = difference(&found, &wanted);
            patch["metadata"]["resourceVersion"] = found["metadata"]["resourceVersion"].clone();
            match api.patch(name, &how, &Patch::Merge(patch)).await {
                Ok(_) => return Ok(result),
                Err(kube::Error::Api(status)) if status.code == 409 => sleep(CONFLICT_PAUSE).await,
                Err(error) => return Err(error.into()),
            }
        }
    }
}
