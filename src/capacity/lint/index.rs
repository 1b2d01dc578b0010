//! Which autoscaler manages which workload, so that no document is set against every other.

use std::collections::HashMap;

use crate::manifest::Document;

/// A kind and a name.
type Target<'a> = (&'a str, &'a str);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Namespace<'a> {
    Any,
    /// None if it is left out.
    Written(Option<&'a str>),
}

/// Each map keeps the first document that has its key.
#[derive(Default)]
pub struct Index<'a> {
    /// By file, and again under none.
    workloads: HashMap<(Option<&'a str>, Namespace<'a>, Target<'a>), &'a Document>,
    /// By file and namespace.
    autoscalers: HashMap<(&'a str, &'a str, Target<'a>), &'a Document>,
}

impl<'a> Index<'a> {
    pub fn of(documents: &'a [Document]) -> Self {
        let mut index = Self::default();
        for document in documents {
            if document.is_workload() {
                let target = (document.kind_name(), document.name());
                let written = Namespace::Written(document.text("metadata.namespace"));
                for file in [Some(&*document.file), None] {
                    for namespace in [written, Namespace::Any] {
                        let key = (file, namespace, target);
                        index.workloads.entry(key).or_insert(document);
                    }
                }
            } else if let Some(target) = document.target().filter(|_| document.kind.is_autoscaler())
            {
                let key = (&*document.file, document.namespace(), target);
                index.autoscalers.entry(key).or_insert(document);
            }
        }
        index
    }

    /// The workload that `autoscaler` [scales](Document::scales); in its own file, if one is there.
    pub fn workload(&self, autoscaler: &'a Document) -> Option<&'a Document> {
        let target = autoscaler.target()?;
        let namespaces = match autoscaler.text("metadata.namespace") {
            None => [Namespace::Any; 2],
            own => [own, None].map(Namespace::Written),
        };
        let mut keys = [Some(&*autoscaler.file), None]
            .into_iter()
            .flat_map(|file| namespaces.map(|namespace| (file, namespace, target)));
        keys.find_map(|key| self.workloads.get(&key).copied())
    }

    /// An earlier autoscaler of the same workload in the same file. Other files may be overlays of
    /// which only one is ever applied.
    pub fn rival(&self, autoscaler: &'a Document) -> Option<&'a Document> {
        let key = (
            &*autoscaler.file,
            autoscaler.namespace(),
            autoscaler.target()?,
        );
        let first = *self.autoscalers.get(&key)?;
        (first.title() != autoscaler.title()).then_some(first)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::manifest::documents;

    fn document((file, namespace, name, scales): (u8, u8, u8, bool)) -> Document {
        let namespace = ["null", "eu", "us"][usize::from(namespace)];
        let kind = match scales {
            true => "apiVersion: keda.sh/v1alpha1, kind: ScaledObject",
            false => "apiVersion: apps/v1, kind: Deployment",
        };
        let text = format!(
            "{{{kind}, metadata: {{name: g{name}, namespace: {namespace}}}, spec: {{scaleTargetRef: {{name: g{name}}}}}}}"
        );
        documents(&file.to_string(), &text).unwrap().remove(0)
    }

    proptest! {
        #![proptest_config(crate::seeded(64))]

        #[test]
        fn it_finds_what_a_search_of_every_document_does(
            all in prop::collection::vec((0..2u8, 0..3u8, 0..2u8, any::<bool>()).prop_map(document), 0..12),
        ) {
            let index = Index::of(&all);
            for autoscaler in all.iter().filter(|document| document.kind.is_autoscaler()) {
                let is_near = |workload: &Document| workload.file == autoscaler.file;
                let nearest = all.iter().filter(|workload| autoscaler.scales(workload)).map(is_near).max();
                let found = index.workload(autoscaler);
                prop_assert_eq!(found.map(is_near), nearest);
                prop_assert!(found.is_none_or(|workload| autoscaler.scales(workload)));
            }
        }
    }
}
