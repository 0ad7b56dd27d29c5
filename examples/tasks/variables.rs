//! `${…}` in a job's template.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::PodSpec;
use kube::ResourceExt;

use crate::api::{Index, Task, TaskJob};

/// What is left of these is erased. Anything else, such as `${HOME}`, is for the container's shell.
const RESERVED: [&str; 4] = ["job.", "task.", "jobconfig.", "option."];
/// A long value that is used many times could otherwise fill the server's memory.
const MAX_INSERTED_BYTES: usize = 1 << 20;

/// The substitutions, the job's variables and the task's. A value may use those of the later layers.
pub(crate) struct Variables([BTreeMap<String, String>; 3]);

impl Variables {
    pub(crate) fn new(job: &TaskJob, task: &Task) -> Self {
        let namespace = job.namespace().unwrap_or_default();
        let of_job = BTreeMap::from([
            ("job.name".into(), job.name_any()),
            ("job.namespace".into(), namespace.clone()),
            ("job.uid".into(), job.uid().unwrap_or_default()),
        ]);
        let mut of_task = BTreeMap::from([
            ("task.name".into(), task.spec.name()),
            ("task.namespace".into(), namespace),
            ("task.retry_index".into(), task.spec.retry.to_string()),
        ]);
        of_task.extend(match task.spec.index.clone() {
            Index::Num(number) => vec![("task.index_num".into(), number.to_string())],
            Index::Key(key) => vec![("task.index_key".into(), key)],
            Index::Matrix(cell) => cell
                .into_iter()
                .map(|(axis, at)| (format!("task.index_matrix.{axis}"), at))
                .collect(),
        });
        Self([job.spec.substitutions.clone(), of_job, of_task])
    }

    /// `None` if the result would be too large.
    pub(crate) fn expand_in(&self, spec: &mut PodSpec) -> Option<()> {
        let mut budget = MAX_INSERTED_BYTES;
        let is_reserved = |name: &str| RESERVED.iter().any(|prefix| name.starts_with(prefix));
        for container in spec
            .containers
            .iter_mut()
            .chain(spec.init_containers.iter_mut().flatten())
        {
            let words = container
                .command
                .iter_mut()
                .chain(&mut container.args)
                .flatten();
            let values = container
                .env
                .iter_mut()
                .flatten()
                .filter_map(|variable| variable.value.as_mut());
            for text in container.image.iter_mut().chain(words).chain(values) {
                for layer in &self.0 {
                    *text = replace(text, &mut budget, |name| {
                        layer.get(name).map(String::as_str)
                    })?;
                }
                *text = replace(text, &mut budget, |name| is_reserved(name).then_some(""))?;
            }
        }
        Some(())
    }
}

fn replace<'a>(
    text: &str,
    budget: &mut usize,
    value_of: impl Fn(&str) -> Option<&'a str>,
) -> Option<String> {
    let mut pieces = text.split("${");
    let mut result = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        match piece
            .split_once('}')
            .and_then(|(name, rest)| Some((value_of(name)?, rest)))
        {
            Some((value, rest)) => {
                *budget = budget.checked_sub(value.len())?;
                result.extend([value, rest]);
            }
            None => result.extend(["${", piece]),
        }
    }
    Some(result)
}
