//! What the server talks to, in miniature: a worker whose actor is a counter, and a volume driver
//! whose volumes are folders. Both listen on loopback only.

mod protocol;
#[path = "../rpc/serve.rs"]
mod rpc;

use std::{
    fs,
    net::Ipv4Addr,
    path::{Path, PathBuf},
    sync::Arc,
};

use clap::Parser;
use parking_lot::Mutex;
use serde_json::{Value, json};

use self::{
    protocol::{Checkpoint, Restore, VolumeRequest},
    rpc::{Result, Service},
};

/// A stand-in for the actors example.
#[derive(Parser)]
struct Flags {
    /// The port to listen on
    #[arg(long)]
    port: u16,
    /// Where snapshots or volumes are kept. All workers must share one folder
    #[arg(long)]
    dir: PathBuf,
    /// Be the volume driver of this name, instead of a worker
    #[arg(long, value_name = "NAME")]
    driver: Option<String>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let Flags { port, dir, driver } = Flags::parse();
    fs::create_dir_all(&dir)?;
    let (dir, listener) = (
        dir.canonicalize()?,
        tokio::net::TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?,
    );
    println!("listening on {}", listener.local_addr()?);
    match driver {
        Some(name) => rpc::serve(listener, Arc::new(Driver { name, dir })).await,
        None => {
            rpc::serve(
                listener,
                Arc::new(Worker {
                    dir,
                    guest: Mutex::default(),
                }),
            )
            .await
        }
    }
}

struct Worker {
    dir: PathBuf,
    guest: Mutex<Option<Guest>>,
}

struct Guest {
    actor: String,
    counter: u64,
    volume: Option<String>,
}

impl Service for Worker {
    async fn answer(&self, path: &str, body: &[u8]) -> Result<Value> {
        let mut guest = self.guest.lock();
        match path {
            "/restore" => {
                let Restore {
                    actor,
                    location,
                    volume,
                } = serde_json::from_slice(body)?;
                match &*guest {
                    Some(guest) if guest.actor == actor => {}
                    Some(_) => return Err("another actor is running here".into()),
                    None => {
                        let counter = match location {
                            Some(location) => {
                                fs::read_to_string(entry(&self.dir, &location)?)?.parse()?
                            }
                            None => 0,
                        };
                        *guest = Some(Guest {
                            actor,
                            counter,
                            volume,
                        });
                    }
                }
                Ok(Value::Null)
            }
            "/checkpoint" => {
                let Checkpoint { actor, snapshot } = serde_json::from_slice(body)?;
                let file = entry(&self.dir, &snapshot)?;
                if let Some(running) = guest.as_ref().filter(|guest| guest.actor == actor) {
                    fs::write(&file, running.counter.to_string())?;
                    *guest = None;
                }
                if file.exists() {
                    Ok(json!(snapshot))
                } else {
                    Err("that actor is not running here".into())
                }
            }
            "/increment" => {
                let guest = guest.as_mut().ok_or("no actor is running here")?;
                guest.counter += 1;
                Ok(json!({"counter": guest.counter, "volume": guest.volume}))
            }
            _ => Err("no such method".into()),
        }
    }
}

struct Driver {
    name: String,
    dir: PathBuf,
}

impl Service for Driver {
    async fn answer(&self, path: &str, body: &[u8]) -> Result<Value> {
        println!("{path}");
        let folder = || {
            entry(
                &self.dir,
                &serde_json::from_slice::<VolumeRequest>(body)?.volume,
            )
        };
        match path {
            "/name" => Ok(json!(self.name)),
            "/create" => {
                fs::create_dir_all(folder()?)?;
                Ok(json!(folder()?.to_string_lossy()))
            }
            "/delete" => {
                if folder()?.exists() {
                    fs::remove_dir_all(folder()?)?;
                }
                Ok(Value::Null)
            }
            _ => Err("no such method".into()),
        }
    }
}

/// Snapshots and volumes are named by UUIDs, so no name leads out of `dir`.
fn entry(dir: &Path, name: &str) -> Result<PathBuf> {
    Ok(dir.join(name.parse::<uuid::Uuid>()?.to_string()))
}
