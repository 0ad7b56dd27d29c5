//! Authorization by SubjectAccessReview.

use std::{sync::Arc, time::Duration};

use k8s_openapi::{
    api::authorization::v1::{
        FieldSelectorAttributes, LabelSelectorAttributes, NonResourceAttributes,
        ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec,
    },
    apimachinery::pkg::apis::meta::v1::{FieldSelectorRequirement, LabelSelectorRequirement},
};
use kube::Api;

use super::{
    AuthorizationOptions,
    reviews::{Reviews, submit},
};
use crate::{
    api::auth::{Attributes, Authorizer, Decision, User},
    base::error::{Error, Result, ServerError},
    semantics::selector::{FieldSelector, LabelOperator, LabelSelector},
};

/// Callers choose most of a question. A larger one loses its selectors, and is not remembered if that is too little.
const MAX_QUESTION_BYTES: usize = 10_000;

/// Asks the cluster.
pub(crate) struct DelegatedAuthorizer {
    api: Api<SubjectAccessReview>,
    reviews: Arc<Reviews<(User, Attributes), Decision>>,
    allowed_ttl: Duration,
    denied_ttl: Duration,
}

impl DelegatedAuthorizer {
    pub(crate) fn new(client: kube::Client, options: &AuthorizationOptions) -> Self {
        Self {
            api: Api::all(client),
            reviews: Reviews::new(),
            allowed_ttl: options.authorization_webhook_cache_authorized_ttl,
            denied_ttl: options.authorization_webhook_cache_unauthorized_ttl,
        }
    }

    /// Fails if the cluster refuses to answer this server's questions, so that start-up can say so.
    pub(crate) async fn check_rights(&self) -> Result<(), ServerError> {
        let review = review(
            &User::anonymous(),
            &Attributes::non_resource("get", "/healthz"),
        );
        match tokio::time::timeout(
            Duration::from_secs(10),
            self.api.create(&Default::default(), &review),
        )
        .await
        {
            Ok(Err(kube::Error::Api(status))) if status.code == 403 => {
                Err(ServerError::new(format!(
                    "cannot ask who may call: {}; bind the ClusterRole system:auth-delegator to this server's user",
                    status.message
                )))
            }
            _ => Ok(()),
        }
    }

    fn ask(
        &self,
        user: &User,
        attributes: &Attributes,
    ) -> impl Future<Output = Result<Decision>> + use<> {
        let mut attributes = attributes.clone();
        if size(&attributes) > MAX_QUESTION_BYTES {
            // This asks for more, never for less.
            (attributes.label_selector, attributes.field_selector) = Default::default();
        }
        let (api, review) = (self.api.clone(), review(user, &attributes));
        let small = size(&attributes) <= MAX_QUESTION_BYTES;
        let (allowed_ttl, denied_ttl) = if small {
            (self.allowed_ttl, self.denied_ttl)
        } else {
            Default::default()
        };
        let question = (user.clone(), attributes);
        let review = async move {
            let status = submit(&api, &review)
                .await?
                .status
                .ok_or("the answer has no status")?;
            Ok(if status.allowed && status.denied != Some(true) {
                (
                    Decision::allow_because(status.reason.unwrap_or_default()),
                    allowed_ttl,
                )
            } else {
                (
                    Decision::deny(status.reason.unwrap_or_default()),
                    denied_ttl,
                )
            })
        };
        self.reviews.ask(question, review, |error| {
            Error::internal_shown("the cluster could not be asked whether the request is allowed")
                .with_source(error)
        })
    }
}

impl Authorizer for DelegatedAuthorizer {
    async fn authorize(&self, user: &User, attributes: &Attributes) -> Result<Decision> {
        match self.reviews.remembered((user, attributes), |known| {
            known.0 == *user && known.1 == *attributes
        }) {
            Some(decision) => Ok(decision),
            None => self.ask(user, attributes).await,
        }
    }
}

/// Roughly the memory that it holds.
fn size(attributes: &Attributes) -> usize {
    let Attributes {
        verb,
        group,
        version,
        resource,
        subresource,
        namespace,
        name,
        path,
        ..
    } = attributes;
    let parts = [
        verb,
        group,
        version,
        resource,
        subresource,
        namespace,
        name,
        path,
    ]
    .map(|part| part.as_str());
    let labels = attributes
        .label_selector
        .requirements()
        .iter()
        .flat_map(|r| r.values.iter().chain([&r.key]));
    let fields = attributes
        .field_selector
        .requirements()
        .iter()
        .flat_map(|r| [r.field(), r.value()]);
    parts
        .into_iter()
        .chain(labels.map(String::as_str))
        .chain(fields)
        .map(|text| text.len() + size_of::<String>())
        .sum()
}

fn review(user: &User, attributes: &Attributes) -> SubjectAccessReview {
    let text = |text: &str| (!text.is_empty()).then(|| text.to_owned());
    let mut spec = SubjectAccessReviewSpec {
        user: text(&user.name),
        uid: text(&user.uid),
        groups: Some(user.groups.clone()),
        extra: Some(user.extra.clone()),
        ..Default::default()
    };
    let verb = text(attributes.verb());
    match attributes.path() {
        Some(path) => {
            spec.non_resource_attributes = Some(NonResourceAttributes {
                path: text(path),
                verb,
            })
        }
        None => {
            spec.resource_attributes = Some(ResourceAttributes {
                verb,
                group: text(attributes.group()),
                version: text(attributes.version()),
                resource: text(attributes.resource()),
                subresource: text(attributes.subresource()),
                namespace: text(attributes.namespace()),
                name: text(attributes.name()),
                label_selector: labels(attributes.label_selector()),
                field_selector: fields(attributes.field_selector()),
            });
        }
    }
    SubjectAccessReview {
        spec,
        ..Default::default()
    }
}

fn labels(selector: &LabelSelector) -> Option<LabelSelectorAttributes> {
    let requirements = selector.requirements().iter().filter_map(|requirement| {
        let operator = match requirement.operator {
            LabelOperator::In => "In",
            LabelOperator::NotIn => "NotIn",
            LabelOperator::Exists => "Exists",
            LabelOperator::DoesNotExist => "DoesNotExist",
            // A review cannot express these. Leaving them out asks for more, never for less.
            LabelOperator::GreaterThan(_) | LabelOperator::LessThan(_) => return None,
        };
        let values = Some(requirement.values.clone());
        Some(LabelSelectorRequirement {
            key: requirement.key.clone(),
            operator: operator.into(),
            values,
        })
    });
    let requirements: Vec<_> = requirements.collect();
    (!requirements.is_empty()).then_some(LabelSelectorAttributes {
        requirements: Some(requirements),
        raw_selector: None,
    })
}

fn fields(selector: &FieldSelector) -> Option<FieldSelectorAttributes> {
    let requirements = selector
        .requirements()
        .iter()
        .filter(|r| !r.field().is_empty())
        .map(|requirement| FieldSelectorRequirement {
            key: requirement.field().into(),
            operator: if requirement.is_negated() {
                "NotIn"
            } else {
                "In"
            }
            .into(),
            values: Some(vec![requirement.value().into()]),
        });
    let requirements: Vec<_> = requirements.collect();
    (!requirements.is_empty()).then_some(FieldSelectorAttributes {
        requirements: Some(requirements),
        raw_selector: None,
    })
}
