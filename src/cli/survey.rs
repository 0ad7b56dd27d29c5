//! `survey`, and its table.

use std::io::Write;

use super::administrator::ClusterOptions;
use crate::{
    ServerError,
    adopt::survey::{Preview, Survey, survey},
    cluster,
    install::{parse_group, parse_namespace},
};

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Survey")]
pub(super) struct SurveyCommand {
    /// The API group whose adoption to preview [default: rank every CRD]
    #[arg(id = "survey-group", value_name = "GROUP", value_parser = parse_group)]
    group: Option<String>,
    /// The namespace that the server would be installed in
    #[arg(id = "survey-namespace", long = "namespace", value_name = "NAMESPACE", default_value = "kube-delegate", value_parser = parse_namespace)]
    namespace: String,
    /// A table, or json
    #[arg(id = "survey-output", short = 'o', long = "output", value_name = "FORMAT", default_value = "table", value_parser = ["table", "json"])]
    output: String,
    #[command(flatten)]
    cluster: ClusterOptions,
}

impl SurveyCommand {
    pub(super) async fn run(self) -> Result<(), ServerError> {
        let client = cluster::client(self.cluster.config().await?)?;
        let survey = survey(client, self.group.as_deref(), &self.namespace).await?;
        let text = match &*self.output {
            "json" => format!("{:#}\n", serde_json::json!(survey)),
            _ => sizes(&survey) + &survey.preview.as_ref().map(preview).unwrap_or_default(),
        };
        // A reader such as `head` may have had enough.
        let _ = std::io::stdout().write_all(text.as_bytes());
        Ok(())
    }
}

fn sizes(survey: &Survey) -> String {
    let mut resources = Vec::from_iter(survey.groups.iter().flat_map(|group| &group.resources));
    resources.sort_by_key(|it| std::cmp::Reverse((it.bytes, it.objects)));
    let resources = resources.into_iter().map(|it| match &it.error {
        Some(error) => [
            it.name.clone(),
            "?".into(),
            "?".into(),
            "?".into(),
            error.clone(),
        ],
        None => {
            let about = if it.estimated { "~" } else { "" };
            let place = if it.adopted { "adopted" } else { "etcd" };
            [
                it.name.clone(),
                it.objects.to_string(),
                about.to_owned() + &size(it.bytes),
                size(it.largest_bytes),
                place.into(),
            ]
        }
    });
    let groups = survey.groups.iter().map(|it| {
        let verdict = format!(
            "{}: {}",
            if it.worth_adopting { "yes" } else { "no" },
            it.reason
        );
        [
            it.name.clone(),
            it.objects.to_string(),
            size(it.bytes),
            verdict,
        ]
    });
    if survey.groups.is_empty() {
        return "The cluster has no CRDs.\n".into();
    }
    table(["CRD", "OBJECTS", "SIZE", "LARGEST", "KEPT IN"], resources)
        + "\n"
        + &table(["GROUP", "OBJECTS", "SIZE", "WORTH ADOPTING"], groups)
}

fn preview(preview: &Preview) -> String {
    let section = |heading: &str, lines: Vec<String>| match lines.is_empty() {
        true => format!("\n{heading}: nothing\n"),
        false => format!(
            "\n{heading}:\n  {}\n",
            Vec::from_iter(lines.iter().map(|it| printable(it))).join("\n  ")
        ),
    };
    [
        section(
            "What would be edited",
            preview
                .edits
                .iter()
                .map(|it| format!("{} {}", it.object, it.change))
                .collect(),
        ),
        section(
            "What the server's pods must reach",
            preview
                .webhooks
                .iter()
                .map(|it| format!("the webhook {} at {}", it.name, it.address))
                .collect(),
        ),
        section(
            "What the server must be granted, to get, list and watch",
            preview
                .params
                .iter()
                .map(|it| format!("{}, the params of the policy {}", it.name(), it.policy))
                .collect(),
        ),
        section("What would stop the move", preview.blockers.clone()),
        section("What would be lost", preview.losses.clone()),
    ]
    .concat()
}

fn table<const N: usize>(headings: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let rows = Vec::from_iter([headings.map(String::from)].into_iter().chain(rows));
    let widths: [usize; N] =
        std::array::from_fn(|n| rows.iter().map(|row| row[n].len()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells = row[..N - 1]
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell:width$}   "));
        printable(&(String::from_iter(cells) + &row[N - 1])) + "\n"
    };
    rows.iter().map(line).collect()
}

/// A webhook's message must not steer the terminal.
fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

fn size(bytes: usize) -> String {
    match bytes.max(1).ilog(1024).min(4) {
        0 => format!("{bytes}B"),
        power => format!(
            "{:.1}{}i",
            bytes as f64 / 1024f64.powi(power as i32),
            ["K", "M", "G", "T"][power as usize - 1]
        ),
    }
}
