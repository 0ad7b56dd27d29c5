//! What stands for a database: a process that holds settings. For each line of new ones that it
//! reads, it writes a line with its process ID and all that it has.

use std::{
    collections::BTreeMap,
    io::{BufRead, BufReader, Write},
    process::{self, Command, Stdio},
};

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::rpc::Result;

pub(crate) type Settings = BTreeMap<String, String>;

/// The child's side. It ends when its parent does.
pub(crate) fn run() -> Result<()> {
    let mut settings = Settings::new();
    for line in std::io::stdin().lines() {
        settings.extend(serde_json::from_str::<Settings>(&line?)?);
        println!(
            "{}",
            json!({"pid": std::process::id(), "settings": settings})
        );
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
    pub(crate) fn spawn(settings: &Settings) -> Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        let process = command
            .arg("child")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let container_id = format!("process://{}", process.id());
        let mut child = Self {
            container_id,
            started: Timestamp::now(),
            process,
        };
        child.update(settings).map(|_| child)
    }

    /// Gives the child's report. It answers at once, so blocking for it does no harm.
    pub(crate) fn update(&mut self, settings: &Settings) -> Result<Value> {
        let (input, output) = self
            .process
            .stdin
            .as_mut()
            .zip(self.process.stdout.as_mut())
            .ok_or("it has no pipes")?;
        input.write_all(format!("{}\n", json!(settings)).as_bytes())?;
        let mut report = String::new();
        BufReader::new(output).read_line(&mut report)?;
        Ok(serde_json::from_str(&report)?)
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        // It may have ended by itself.
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}
