//! What stands for a database: a process that holds settings. For each line of new ones that it
//! reads, it writes a line with its process ID and all that it has.

use std::{collections::BTreeMap, process::Stdio};

use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    process::{self, Command},
};

use crate::rpc::Result;

pub(crate) type Settings = BTreeMap<String, String>;

/// The child's side. It ends when its parent does.
pub(crate) fn run() -> Result<()> {
    let mut settings = Settings::new();
    for line in std::io::stdin().lines() {
        settings.extend(serde_json::from_str::<Settings>(&line?)?);
        println!("{}", json!({"pid": std::process::id(), "settings": settings}));
    }
    Ok(())
}

/// The parent's side. Dropping it kills the process.
pub(crate) struct Child {
    pub container_id: String,
    pub started: Timestamp,
    process: process::Child,
}

impl Child {
    pub(crate) async fn spawn(settings: &Settings) -> Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        let process = command.arg("child").stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
        let container_id = format!("process://{}", process.id().unwrap_or_default());
        let mut child = Self { container_id, started: Timestamp::now(), process };
        child.update(settings).await.map(|_| child)
    }

    /// Gives the child's report.
    pub(crate) async fn update(&mut self, settings: &Settings) -> Result<Value> {
        let (input, output) = self.process.stdin.as_mut().zip(self.process.stdout.as_mut()).ok_or("it has no pipes")?;
        input.write_all(format!("{}\n", json!(settings)).as_bytes()).await?;
        let mut report = String::new();
        BufReader::new(output).read_line(&mut report).await?;
        Ok(serde_json::from_str(&report)?)
    }
}
