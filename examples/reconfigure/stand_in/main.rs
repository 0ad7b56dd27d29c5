//! A node in miniature. It takes the Pods that have `schedulerName: stand-in`, gives each a sidecar
//! on a loopback address of its own and a real child process, and writes their status.

mod child;
#[path = "../protocol.rs"]
mod protocol;
#[path = "../../rpc/serve.rs"]
mod rpc;
mod sidecar;

use std::{collections::HashMap, net::Ipv4Addr, path::PathBuf, pin::pin, sync::Arc};

use clap::Parser;
use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Client, Config, ResourceExt,
    config::Kubeconfig,
    runtime::{WatchStreamExt, watcher},
};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use self::{rpc::Result, sidecar::Sidecar};

/// A stand-in for the reconfigure example.
#[derive(Parser)]
enum Command {
    /// Run the Pods that have `schedulerName: stand-in`
    Node {
        /// The cluster
        #[arg(long, value_name = "FILE")]
        kubeconfig: PathBuf,
        /// The port of each sidecar
        #[arg(long, value_name = "PORT", default_value_t = 9901)]
        sidecar_port: u16,
    },
    #[command(hide = true)]
    Child,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let Command::Node {
        kubeconfig,
        sidecar_port,
    } = Command::parse()
    else {
        return child::run();
    };
    let config =
        Config::from_custom_kubeconfig(Kubeconfig::read_from(kubeconfig)?, &Default::default())
            .await?;
    let mut node = Node {
        client: config.try_into()?,
        sidecar_port,
        last_ip: Ipv4Addr::new(127, 0, 1, 1),
        pods: HashMap::new(),
    };
    let ours = watcher::Config::default().fields("spec.schedulerName=stand-in");
    let mut events = pin!(watcher(Api::<Pod>::all(node.client.clone()), ours).default_backoff());
    while let Some(event) = events.next().await {
        match event {
            Ok(watcher::Event::Apply(pod) | watcher::Event::InitApply(pod)) => {
                if let Err(error) = node.run(&pod).await {
                    eprintln!("{}: {error}", pod.name_any());
                }
            }
            Ok(watcher::Event::Delete(pod)) => drop(node.pods.remove(&pod.uid())),
            Ok(_) => {}
            Err(error) => eprintln!("{error}"),
        }
    }
    Ok(())
}

struct Node {
    client: Client,
    sidecar_port: u16,
    last_ip: Ipv4Addr,
    /// By uid.
    pods: HashMap<Option<String>, Running>,
}

struct Running {
    sidecar: Arc<Sidecar>,
    _serving: AbortOnDropHandle<Result<()>>,
}

impl Node {
    async fn run(&mut self, pod: &Pod) -> Result<()> {
        if !self.pods.contains_key(&pod.uid()) {
            let next = Ipv4Addr::from_bits(self.last_ip.to_bits() + 1);
            self.last_ip = Some(next)
                .filter(Ipv4Addr::is_loopback)
                .ok_or("no loopback address is left")?;
            let listener = TcpListener::bind((self.last_ip, self.sidecar_port)).await?;
            let sidecar = Arc::new(Sidecar::start(&self.client, pod, self.last_ip).await?);
            let _serving =
                AbortOnDropHandle::new(tokio::spawn(rpc::serve(listener, sidecar.clone())));
            self.pods.insert(pod.uid(), Running { sidecar, _serving });
        }
        self.pods[&pod.uid()].sidecar.write_status().await
    }
}
