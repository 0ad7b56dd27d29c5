//! A program written against the first release, which uses all of its API, flags and routes.
//!
//! **Never edit a file in this folder.** It stands for the programs of users, which we cannot edit either. If it stops
//! compiling or passing, mend the library. `.ci/run` checks the folder's checksum.
//!
//! Given a command such as `dev`, it is a server. Otherwise it runs the checks, some of which start it as one. It
//! shares no code with the other tests, since those do change.

#![allow(warnings, clippy::all, reason = "this cannot be edited to please a later lint")]

mod command_line;
mod notes;
mod program;
mod routes;
mod signatures;
mod stores;
mod values;

use kube_delegate::BoxError;

type Checked = Result<(), BoxError>;

const COMMANDS: [&str; 6] = ["serve", "dev", "manifests", "import", "export", "--version"];

#[tokio::main]
async fn main() -> Checked {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    if arguments.first().is_some_and(|first| COMMANDS.contains(&first.as_str())) {
        return Ok(program::run().await?);
    }

    // To a test runner this is one test, called `released`.
    let has = |flag: &str| arguments.iter().any(|argument| argument == flag);
    let filter = arguments.first().filter(|first| !first.starts_with('-'));
    if has("--ignored") || filter.is_some_and(|filter| !"released".contains(filter.as_str())) {
        return Ok(());
    }
    if has("--list") {
        println!("released: test");
        return Ok(());
    }

    values::check().await?;
    stores::check().await?;
    command_line::check().await?;
    println!("test released ... ok");
    Ok(())
}
