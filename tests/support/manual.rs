//! Running the manual's commands as they are written.

use std::{path::Path, process::Command};

use super::binary;

/// The blocks of shell under a heading of a page, up to the next heading.
#[track_caller]
pub fn scripts<'a>(page: &'a str, heading: &str) -> Vec<&'a str> {
    let section = page.split_once(&format!("# {heading}\n")).expect(heading).1;
    let blocks = section
        .split("\n#")
        .next()
        .unwrap()
        .split("```sh\n")
        .skip(1);
    blocks
        .map(|block| block.split_once("```").unwrap().0)
        .collect()
}

/// Bash, in `folder`, with our binary, kubectl and Helm on its path.
pub fn shell(folder: &Path, script: &str) -> Command {
    let tools = ["KUBEBUILDER_ASSETS", "HELM_BIN", "PATH"]
        .into_iter()
        .filter_map(|name| std::env::var(name).ok());
    let path = Vec::from_iter(
        [binary().parent().unwrap().display().to_string()]
            .into_iter()
            .chain(tools),
    );
    let mut command = Command::new("bash");
    command
        .args(["-euo", "pipefail", "-c", script])
        .current_dir(folder)
        .env("HOME", folder)
        .env("PATH", path.join(":"));
    command
}
