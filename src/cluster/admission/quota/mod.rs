//! ResourceQuota, on counts of objects:
//! <https://github.com/kubernetes/kubernetes/blob/master/staging/src/k8s.io/apiserver/pkg/admission/plugin/resourcequota/controller.go>.
//!
//! A create is let through only once it has been added to `status.used`, by a write that names the quota's
//! resourceVersion. So replicas cannot together exceed a quota. The cluster's quota controller lowers the count again.

mod count;

use std::{
    collections::{HashMap, hash_map::Entry},
    sync::Arc,
    time::Duration,
};

use backon::{BackoffBuilder, ExponentialBuilder};
use k8s_openapi::api::core::v1::ResourceQuota;
use kube::{
    Api, ResourceExt,
    api::{ApiResource, DynamicObject, ListParams, PatchParams},
};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use self::count::{Count, Remaining};
use super::{
    mirror::{Mirror, Target, with_prefix},
    request::Request,
};
use crate::{
    api::admission::Operation,
    base::error::{Error, Result, chain},
};

/// How long one batch of creates may wait for the cluster, as in Go.
const TIMEOUT: Duration = Duration::from_secs(10);

/// The pauses after another replica, or the controller, has written a quota first.
const AFTER_CONFLICT: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(2))
    .with_max_delay(Duration::from_millis(50))
    .with_jitter()
    .without_max_times();

pub(super) struct Quotas {
    /// The `count/…` names in each quota. They only say when to ask the cluster, so a lag cannot let too many through.
    counted: Mirror<Vec<String>>,
    ledger: Arc<Ledger>,
}

/// A namespace, and a name such as `count/widgets.example.com`.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Account {
    namespace: String,
    counted: String,
}

struct Ledger {
    client: kube::Client,
    /// An account is here while a task is settling its claims.
    waiting: Mutex<HashMap<Account, Vec<Claim>>>,
}

/// One create.
struct Claim {
    is_dry_run: bool,
    verdict: oneshot::Sender<Result<(), Refusal>>,
}

#[derive(Clone)]
enum Refusal {
    /// By a quota.
    Forbidden(String),
    /// The cluster does not let the server read or write the quotas.
    MissingRight(String),
    /// The quotas could not be read or written for another reason.
    Failed(String),
}

impl Quotas {
    pub(super) fn follow(client: &kube::Client, alternative: String) -> Self {
        let target = Target::new(ApiResource::erase::<ResourceQuota>(&()), alternative);
        let digest = |quota: DynamicObject| {
            let limits = ["spec", "status"]
                .into_iter()
                .filter_map(|part| quota.data[part]["hard"].as_object());
            let names = limits.flat_map(|limits| limits.keys());
            Some(
                names
                    .filter(|name| name.starts_with("count/"))
                    .cloned()
                    .collect(),
            )
        };
        let ledger = Ledger {
            client: client.clone(),
            waiting: Mutex::default(),
        };
        Self {
            counted: Mirror::follow(client, target, digest, || {}),
            ledger: Arc::new(ledger),
        }
    }

    pub(super) fn health(&self) -> Result<(), String> {
        self.counted.try_read(|_| ())
    }

    /// Whether what is in memory shows that no quota applies.
    pub(super) fn is_known_to_admit(&self, request: Request<'_>) -> bool {
        let Some(Account { namespace, counted }) = Account::of(request) else {
            return true;
        };
        let prefix = format!("{namespace}/");
        self.counted
            .read(|quotas| with_prefix(quotas, &prefix).any(|names| names.contains(&counted)))
            == Some(false)
    }

    /// Charges a create to the quotas that count it. A dry run is only checked.
    pub(super) async fn admit(&self, request: Request<'_>) -> Result<()> {
        let Some(account) = Account::of(request).filter(|_| !self.is_known_to_admit(request))
        else {
            return Ok(());
        };
        let (verdict, answer) = oneshot::channel();
        let claim = Claim {
            is_dry_run: request.review.ctx.is_dry_run(),
            verdict,
        };
        match self.ledger.waiting.lock().entry(account) {
            Entry::Occupied(queue) => queue.into_mut().push(claim),
            Entry::Vacant(place) => {
                tokio::spawn(self.ledger.clone().settle_all(place.key().clone()));
                place.insert(vec![claim]);
            }
        }
        answer.await.map_err(Error::internal)?.map_err(|refusal| match refusal {
            Refusal::Forbidden(why) => request.forbidden(why),
            Refusal::MissingRight(why) => Error::internal_shown(
                "resource quota evaluation failed: grant the server list on resourcequotas and patch on \
                 resourcequotas/status in a ClusterRole",
            )
            .with_source(why),
            Refusal::Failed(why) => Error::internal_shown("resource quota evaluation failed").with_source(why),
        })
    }
}

impl Account {
    /// `None` unless the request adds an object to a namespace.
    fn of(request: Request<'_>) -> Option<Self> {
        let asked = request.attributes();
        let adds_object =
            request.review.operation == Operation::Create && asked.subresource().is_empty();
        Some(Self {
            namespace: request.namespace().filter(|_| adds_object)?.to_owned(),
            counted: format!("count/{}.{}", asked.resource(), asked.group()),
        })
    }
}

impl Ledger {
    /// The claims that arrive during one write share the next, so they neither conflict nor wait one by one.
    async fn settle_all(self: Arc<Self>, account: Account) {
        while let Some(claims) = self.next_batch(&account) {
            let wanted = claims.iter().filter(|claim| !claim.is_dry_run).count();
            let outcome = tokio::time::timeout(TIMEOUT, self.charge(&account, wanted)).await;
            let mut remaining = match outcome {
                Ok(Ok(remaining)) => remaining,
                Ok(Err(kube::Error::Api(status))) if status.code == 403 => {
                    Remaining::none(Refusal::MissingRight(status.message))
                }
                Ok(Err(error)) => Remaining::none(Refusal::Failed(chain(&error))),
                Err(_) => Remaining::none(Refusal::Failed(
                    "the cluster did not take the new count in time".into(),
                )),
            };
            for Claim {
                is_dry_run,
                verdict,
            } in claims
            {
                verdict.send(remaining.take(is_dry_run)).ok();
            }
        }
    }

    fn next_batch(&self, account: &Account) -> Option<Vec<Claim>> {
        let mut waiting = self.waiting.lock();
        let mut claims = std::mem::take(waiting.get_mut(account)?);
        claims.retain(|claim| !claim.verdict.is_closed());
        if claims.is_empty() {
            waiting.remove(account);
            return None;
        }
        Some(claims)
    }

    /// Adds as many as fit, up to `wanted`, to each quota. Returns the room that there was before.
    async fn charge(&self, account: &Account, wanted: usize) -> kube::Result<Remaining> {
        let resource = ApiResource::erase::<ResourceQuota>(&());
        let api = Api::<DynamicObject>::namespaced_with(
            self.client.clone(),
            &account.namespace,
            &resource,
        );
        let mut remaining = Remaining::unlimited();
        let mut charged = Vec::new();
        'read: for pause in AFTER_CONFLICT.build() {
            let listed = api.list(&ListParams::default()).await?;
            let uncharged = listed
                .iter()
                .filter(|quota| !charged.contains(&quota.name_any()));
            let counts: Vec<_> = uncharged
                .filter_map(|quota| Count::of(quota, &account.counted))
                .collect();
            remaining = counts
                .iter()
                .map(Count::remaining)
                .fold(remaining, Remaining::least);
            let added = wanted.min(remaining.objects);
            for count in counts.iter().filter(|_| added > 0) {
                let name = count.quota.name_any();
                match api
                    .patch_status(&name, &PatchParams::default(), &count.raise(added))
                    .await
                {
                    Ok(_) => charged.push(name),
                    Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => {
                        tokio::time::sleep(pause).await;
                        continue 'read;
                    }
                    Err(error) => return Err(error),
                }
            }
            break;
        }
        Ok(remaining)
    }
}
