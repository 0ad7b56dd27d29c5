//! `resume`: shows what a held database has lost, keeps the dependents of the lost objects, and ends the hold.
//!
//! It runs with the user's rights, since it edits dependents of every kind. Any step can be run again.

use std::{
    collections::{BTreeSet, HashSet},
    io::Write,
    time::Duration,
};

use serde_json::Value;
use tokio::time::{Instant, sleep, timeout};

use super::{
    dependents::{self, Dependent, Resource, TemporaryOwner},
    lease::{Decision, HeldResource, HoldNotice, Lease},
};
use crate::{
    base::error::ServerError,
    cluster::untyped::{
        Cluster, Failure, Result,
        json::{self, text},
    },
};

const TEMPORARY_OWNER: &str = "kube-delegate:resuming";
/// How long the server may take to act on a decision.
const SERVER_PATIENCE: Duration = Duration::from_secs(60);
/// kube would go on retrying a 503 for minutes.
const DISCOVERY_TIMEOUT: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(250);

#[derive(clap::Args, Clone, Debug)]
pub(crate) struct ResumeOptions {
    /// Resume only the server of this API group [default: every server that is held]
    #[arg(id = "resume-group", value_name = "GROUP")]
    group: Option<String>,

    /// Show what was lost, and change nothing
    #[arg(id = "resume-dry-run", long = "dry-run")]
    dry_run: bool,

    /// Let the garbage collector delete the dependents that have no owner, instead of keeping them
    #[arg(id = "resume-delete-dependents", long = "delete-dependents")]
    delete_dependents: bool,

    /// Where etcd has objects of an adopted resource too, discard those and serve the database's
    #[arg(id = "resume-keep-database", long = "keep-database")]
    keep_database: bool,

    /// Do not look for dependents in this API group, which is unavailable; may be repeated
    #[arg(id = "resume-skip-group", long = "skip-group", value_name = "GROUP")]
    skip_groups: Vec<String>,
}

/// A server that is held.
struct Held {
    lease: Lease,
    notice: HoldNotice,
}

/// Which owners can still be found.
struct Census<'a> {
    held: Vec<&'a HeldResource>,
    /// The group and kind of each resource that could be listed.
    listed: BTreeSet<(&'a str, &'a str)>,
    uids: HashSet<Box<str>>,
}

pub(crate) async fn resume(
    client: kube::Client,
    options: &ResumeOptions,
) -> Result<(), ServerError> {
    let cluster = Cluster::new(client).ignoring_holds();
    run(&cluster, options)
        .await
        .map_err(|failure| ServerError::new(format!("cannot resume: {failure}")))
}

async fn run(cluster: &Cluster, options: &ResumeOptions) -> Result<()> {
    let mut servers = find_held(cluster, options.group.as_deref()).await?;
    if servers.is_empty() {
        print("No server is held.");
        // An earlier run was interrupted.
        if let Some(temporary) = TemporaryOwner::find(cluster, TEMPORARY_OWNER)
            .await?
            .filter(|_| !options.dry_run)
        {
            if !find_held(cluster, None).await?.is_empty() {
                return Ok(());
            }
            dependents::wait_for_operators(None).await;
            temporary.remove(cluster).await?;
        }
        return Ok(());
    }
    servers.iter().for_each(Held::report);
    for server in servers
        .iter_mut()
        .filter(|server| server.notice.is_also_in_etcd)
    {
        if options.dry_run {
            print(
                "Its objects cannot be read while etcd serves the resource. --keep-database discards etcd's.",
            );
            return Ok(());
        }
        if !options.keep_database {
            return Err(Failure::new(
                "pass --keep-database to discard the objects in etcd",
            ));
        }
        server.decide(cluster, Decision::KeepDatabase).await?;
    }

    let temporary = keep_dependents(cluster, &mut servers, options).await?;
    if options.dry_run {
        return Ok(());
    }
    for server in &mut servers {
        server.decide(cluster, Decision::Resume).await?;
    }
    print("The hold has ended.");
    if let Some(temporary) = temporary {
        dependents::wait_for_operators(servers.iter().map(|server| server.notice.since).min())
            .await;
        temporary
            .remove(cluster)
            .await
            .map_err(|failure| Failure::new(format!("{failure}; run `resume` again")))?;
    }
    Ok(())
}

async fn find_held(cluster: &Cluster, group: Option<&str>) -> Result<Vec<Held>> {
    let is_wanted = |notice: &HoldNotice| {
        group.is_none_or(|group| notice.resources.iter().any(|it| it.group == group))
    };
    let held = |lease: Lease| {
        Some(Held {
            notice: lease.hold.clone().filter(is_wanted)?,
            lease,
        })
    };
    Ok(Lease::all(cluster)
        .await?
        .into_iter()
        .filter_map(held)
        .collect())
}

/// Names the dependents that have no owner. Gives the temporary owner that keeps them, if there is one.
async fn keep_dependents(
    cluster: &Cluster,
    servers: &mut [Held],
    options: &ResumeOptions,
) -> Result<Option<TemporaryOwner>> {
    let unreachable = unreachable_groups(cluster, servers, options).await?;
    let resources = dependents::discover(cluster, |group| unreachable.contains(group)).await?;
    for server in servers
        .iter_mut()
        .filter(|server| server.notice.is_from_another_cluster && !options.delete_dependents)
    {
        server.orphan_unread(&resources);
    }
    let mut census = Census::new(servers, &resources);
    let mut orphans = census.take(cluster, &resources).await?;
    orphans.retain(|orphan| census.missing_owners(orphan).next().is_some());

    print(&format!(
        "{} dependents have an owner that is gone, or cannot be found.",
        orphans.len()
    ));
    for orphan in &orphans {
        let owners = census
            .missing_owners(orphan)
            .map(|it| format!("{} {}", text(&it["kind"]), text(&it["name"])));
        let owners = owners.collect::<Vec<_>>().join(", ");
        print(&format!(
            "  {} {}, owned by {owners}",
            orphan.resource.kind,
            json::key(&orphan.object)
        ));
    }
    if options.dry_run {
        return Ok(None);
    }
    let earlier = TemporaryOwner::find(cluster, TEMPORARY_OWNER).await?;
    if options.delete_dependents || orphans.is_empty() {
        return Ok(earlier);
    }
    print("They are kept, and lose their references to the owners that are gone.");
    let temporary = TemporaryOwner::make(cluster, TEMPORARY_OWNER).await?;
    dependents::edit_all(cluster, &orphans, "", &|object| temporary.attach(object)).await?;
    // Operators that still remember the lost objects may have made more.
    let attach = |object: &mut Value| {
        if json::owners(object)
            .iter()
            .any(|owner| census.is_held(owner) && census.lacks(owner))
        {
            temporary.attach(object);
        }
    };
    dependents::change_everywhere(cluster, &resources, &attach).await?;
    Ok(Some(temporary))
}

/// The groups whose objects cannot be read: their server is down, or their requests go to another than the held one.
async fn unreachable_groups(
    cluster: &Cluster,
    servers: &[Held],
    options: &ResumeOptions,
) -> Result<BTreeSet<String>> {
    let mut unreachable = BTreeSet::from_iter(options.skip_groups.iter().cloned());
    for api_service in cluster
        .list("/apis/apiregistration.k8s.io/v1/apiservices")
        .await?
    {
        let (group, version) = (
            text(&api_service["spec"]["group"]),
            text(&api_service["spec"]["version"]),
        );
        let holder = servers.iter().find(|server| {
            server
                .notice
                .resources
                .iter()
                .any(|held| held.group == group)
        });
        let service = json::service_of(&api_service);
        let is_held = holder.is_some()
            || servers
                .iter()
                .any(|it| service.as_ref() == Some(&it.notice.service));
        let is_readable = match (holder, &service) {
            _ if unreachable.contains(group) => continue,
            // In a rebuilt cluster, etcd shows an adopted group as empty until the hold has ended.
            (_, None) => !holder.is_some_and(|server| server.notice.is_from_another_cluster),
            (Some(server), Some(service)) if server.notice.service != *service => false,
            _ => {
                matches!(
                    timeout(
                        DISCOVERY_TIMEOUT,
                        cluster.get(&format!("/apis/{group}/{version}"))
                    )
                    .await,
                    Ok(Ok(_))
                )
            }
        };
        if is_readable {
            continue;
        }
        if is_held {
            print(&format!(
                "{group} cannot be read now, so all of its dependents are in question."
            ));
        } else if options.dry_run || options.delete_dependents {
            print(&format!(
                "{group} is unavailable, so the dependents in it are not shown."
            ));
        } else {
            return Err(Failure::new(format!(
                "{group} is unavailable, and may hold dependents; repair it, or pass --skip-group {group}"
            )));
        }
        unreachable.insert(group.into());
    }
    Ok(unreachable)
}

impl<'a> Census<'a> {
    fn new(servers: &'a [Held], resources: &'a [Resource]) -> Self {
        let listed = resources.iter().filter(|resource| resource.is_collected);
        Self {
            held: servers
                .iter()
                .flat_map(|server| &server.notice.resources)
                .collect(),
            listed: listed
                .map(|resource| (resource.group.as_str(), resource.kind.as_str()))
                .collect(),
            uids: HashSet::new(),
        }
    }

    /// Notes every uid in the cluster. Gives the held objects that have owners, and the objects that held ones own.
    async fn take<'r>(
        &mut self,
        cluster: &Cluster,
        resources: &'r [Resource],
    ) -> Result<Vec<Dependent<'r>>> {
        let select = |resource: &Resource, object: &Value| {
            self.uids.insert(json::uid(object).into());
            let is_held = self.has(&resource.group, &resource.kind);
            json::owners(object)
                .iter()
                .any(|owner| is_held || self.is_held(owner))
        };
        dependents::search(cluster, resources, select).await
    }

    fn missing_owners<'d>(&self, dependent: &'d Dependent<'_>) -> impl Iterator<Item = &'d Value> {
        let is_held = self.has(&dependent.resource.group, &dependent.resource.kind);
        json::owners(&dependent.object).iter().filter(move |owner| {
            let was_listed = self
                .listed
                .contains(&(json::group_of(owner), text(&owner["kind"])));
            self.lacks(owner) && (self.is_held(owner) || (is_held && was_listed))
        })
    }

    fn lacks(&self, owner: &Value) -> bool {
        !self.uids.contains(text(&owner["uid"]))
    }

    fn is_held(&self, owner: &Value) -> bool {
        self.has(json::group_of(owner), text(&owner["kind"]))
    }

    fn has(&self, group: &str, kind: &str) -> bool {
        self.held
            .iter()
            .any(|held| held.group == group && held.kind == kind)
    }
}

impl Held {
    fn report(&self) {
        let HoldNotice {
            service,
            since,
            reason,
            found,
            ..
        } = &self.notice;
        print(&format!(
            "The server {service} has been held since {since:.0}: {reason}."
        ));
        for (resource, now) in &found.objects {
            let before = self
                .lease
                .mark
                .as_ref()
                .and_then(|marked| marked.objects.get(resource));
            let before = before
                .map(|count| format!(", and had {count}"))
                .unwrap_or_default();
            print(&format!(
                "  {resource}: the database has {now} objects{before}"
            ));
        }
    }

    /// Has the server keep the objects that could not be read from here.
    fn orphan_unread(&mut self, read: &[Resource]) {
        let notice = &mut self.notice;
        let is_read = |held: &HeldResource| {
            read.iter()
                .any(|it| it.group == held.group && it.kind == held.kind)
        };
        notice.to_orphan = notice
            .resources
            .iter()
            .filter(|held| !is_read(held))
            .map(HeldResource::name)
            .collect();
        for name in &notice.to_orphan {
            print(&format!(
                "The objects of {name} are kept, and lose their owners outside the database."
            ));
        }
    }

    /// Tells the server, and waits until it has acted.
    async fn decide(&mut self, cluster: &Cluster, decision: Decision) -> Result<()> {
        let deadline = Instant::now() + SERVER_PATIENCE;
        while Instant::now() < deadline {
            let mut lease = self.lease.read_again(cluster).await?;
            let Some(notice) = &mut lease.hold else {
                return Ok(());
            };
            if decision == Decision::KeepDatabase && !notice.is_also_in_etcd {
                self.notice = notice.clone();
                return Ok(());
            }
            if (&notice.found.database, &notice.reason)
                != (&self.notice.found.database, &self.notice.reason)
            {
                return Err(Failure::new(format!(
                    "the database of {} has changed; run it again",
                    notice.service
                )));
            }
            notice.to_orphan.clone_from(&self.notice.to_orphan);
            if notice.decision.replace(decision) != Some(decision) {
                lease.write(cluster).await?;
            }
            sleep(POLL).await;
        }
        Err(Failure::new(format!(
            "the server has not acted on the decision in the Lease {}; start it, and run `resume` again",
            self.lease.name()
        )))
    }
}

/// A closed standard output is no reason to stop halfway.
fn print(line: &str) {
    let _ = writeln!(std::io::stdout(), "{line}");
}
