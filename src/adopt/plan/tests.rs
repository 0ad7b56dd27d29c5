use serde_json::json;

use super::*;
use crate::adopt::{crd::FINALIZER, record::Entry};

const NAME: &str = "notes.shop.example.com";
const MINUTE: Duration = Duration::from_secs(60);

/// A group with one CRD and one version. The default has been adopted, and needs nothing.
#[derive(Clone, Copy)]
struct Case {
    phase: Option<Phase>,
    state: GroupState,
    is_routed: bool,
    is_sealed: bool,
    has_finalizer: bool,
    is_terminating: bool,
    drain_time_left: Option<Duration>,
    release: Option<&'static str>,
    is_release_silent: bool,
    database_fits_cluster: bool,
    kubernetes_version: &'static str,
}

const ADOPTED: Case = Case {
    phase: Some(Phase::Done),
    state: GroupState::Adopted,
    is_routed: true,
    is_sealed: true,
    has_finalizer: true,
    is_terminating: false,
    drain_time_left: None,
    release: None,
    is_release_silent: false,
    database_fits_cluster: true,
    kubernetes_version: "v1.34.3",
};
const IN_ETCD: Case = Case {
    phase: Some(Phase::Copying),
    is_routed: false,
    is_sealed: false,
    has_finalizer: false,
    ..ADOPTED
};
const DRAINING: Case = Case {
    phase: Some(Phase::Draining),
    drain_time_left: Some(MINUTE),
    ..ADOPTED
};
const FROZEN: Case = Case {
    state: GroupState::Frozen,
    release: Some("copying"),
    ..ADOPTED
};
const RELEASED: Case = Case {
    state: GroupState::Released,
    release: Some("done"),
    phase: Some(Phase::Done),
    ..IN_ETCD
};

impl Case {
    fn observed(self) -> Observed {
        let names = json!({"plural": "notes", "kind": "Note", "listKind": "NoteList"});
        let mut crd = json!({
            "metadata": {"name": NAME, "uid": "1"},
            "spec": {"names": names, "versions": [{"name": "v1", "served": true, "storage": true}]},
            "status": {"acceptedNames": names},
        });
        crd["metadata"]["finalizers"] =
            Vec::from_iter(self.has_finalizer.then_some(FINALIZER)).into();
        crd["metadata"]["deletionTimestamp"] =
            self.is_terminating.then_some("2030-01-01T00:00:00Z").into();
        if self.is_sealed {
            crd["status"]["acceptedNames"]["listKind"].take();
        }
        let crd = Crd::new(crd);

        let mut api_service = json!({"spec": {"group": "shop.example.com", "version": "v1"}});
        api_service["metadata"]["annotations"]["delegate.example.com/release"] =
            self.release.into();
        if self.is_routed {
            api_service["spec"]["service"] = json!({"namespace": "a", "name": "a"});
            api_service["metadata"]["annotations"]["delegate.example.com/store"] = "id".into();
        }

        let mut record = Record::default();
        (record.state, record.seal_confirmed_on) = (self.state, ADOPTED.kubernetes_version.into());
        let entry = self.phase.map(|phase| Entry {
            is_open: phase > Phase::Copying,
            ..Entry::new(&crd, phase)
        });
        record
            .resources
            .extend(entry.map(|entry| (NAME.into(), entry)));
        Observed {
            crds: vec![Arc::new(crd)],
            routes: Routes::among(&[api_service], "shop.example.com"),
            record,
            database_fits_cluster: self.database_fits_cluster,
            is_release_silent: self.is_release_silent,
            is_starting: false,
            drain_time_left: self
                .drain_time_left
                .map(|left| (NAME.into(), left))
                .into_iter()
                .collect(),
            kubernetes_version: self.kubernetes_version.into(),
        }
    }

    /// The steps of a pass in which nothing that is observed changes.
    fn steps(self, fails: impl Fn(&Step) -> bool) -> Vec<Step> {
        let (observed, mut pass, mut steps) = (self.observed(), Pass::default(), Vec::new());
        loop {
            let step = next_step(&observed, &pass);
            steps.push(step.clone());
            match step {
                Step::Rest(_) => return steps,
                step if fails(&step) => pass.failed.push(step),
                step => pass.succeeded.push(step),
            }
        }
    }
}

fn notes() -> Vec<String> {
    vec![NAME.into()]
}

fn route(drain_again: Vec<String>, take: &[&str]) -> Step {
    Step::Route {
        drain_again,
        take_versions: take.iter().map(|&it| it.into()).collect(),
        give_up_versions: Vec::new(),
    }
}

/// One test for each row: what is observed, which steps fail, and the steps that are taken.
macro_rules! table {
    ($($name:ident: $case:expr, $(fails $failing:pat,)? [$($step:expr),*];)*) => {$(
        #[test]
        fn $name() {
            use Step::*;
            assert_eq!($case.steps(|_step| false $(|| matches!(_step, $failing))?), [$($step),*]);
        }
    )*};
}

table! {
    a_new_crd_is_enrolled_before_anything_is_routed: Case { phase: None, ..IN_ETCD }, [Enrol, Rest(Duration::ZERO)];
    a_crd_in_etcd_is_checked_and_switched:
        IN_ETCD, [route(vec![], &[]), CheckSwitch(notes()), Switch(notes()), Rest(SELDOM)];
    a_failed_check_leaves_it_in_etcd:
        IN_ETCD, fails CheckSwitch(_), [route(vec![], &[]), CheckSwitch(notes()), Rest(SELDOM)];
    a_drain_is_waited_out: DRAINING, [route(vec![], &["v1"]), ApplyPolicies, Rest(MINUTE)];
    etcd_is_emptied_after_the_drain:
        Case { drain_time_left: Some(Duration::ZERO), ..DRAINING },
        [route(vec![], &["v1"]), ApplyPolicies, EmptyEtcd(notes()), Rest(SOON)];
    etcd_is_not_emptied_while_the_seal_fails:
        Case { phase: Some(Phase::Cleaning), is_sealed: false, ..ADOPTED }, fails Seal(_),
        [route(vec![], &["v1"]), Seal(notes()), ApplyPolicies, Rest(SOON)];
    an_adopted_group_is_only_kept_as_it_is: ADOPTED, [route(vec![], &["v1"]), ApplyPolicies, Rest(SELDOM)];
    a_lost_finalizer_is_put_back_first:
        Case { has_finalizer: false, ..ADOPTED }, [Open, route(vec![], &["v1"]), ApplyPolicies, Rest(SELDOM)];
    a_group_that_clients_could_reach_in_etcd_is_drained_again:
        Case { is_routed: false, is_sealed: false, ..ADOPTED },
        [route(notes(), &["v1"]), Seal(notes()), ApplyPolicies, Rest(SELDOM)];
    nothing_is_sealed_until_it_is_routed:
        Case { is_routed: false, is_sealed: false, ..ADOPTED }, fails Route { .. }, [route(notes(), &["v1"]), Rest(SOON)];
    the_seal_is_confirmed_on_a_new_kubernetes:
        Case { kubernetes_version: "v1.35.0", ..ADOPTED },
        [route(vec![], &["v1"]), ApplyPolicies, ConfirmSeal(NAME.into()), Rest(SELDOM)];
    a_deleted_crd_takes_its_objects_along:
        Case { is_terminating: true, ..ADOPTED },
        [route(vec![], &["v1"]), ApplyPolicies, DeleteObjects(notes()), Rest(SOON)];
    a_deleted_crd_is_looked_after_while_it_is_sealed:
        Case { is_terminating: true, has_finalizer: false, ..ADOPTED },
        [Open, route(vec![], &["v1"]), ApplyPolicies, DeleteObjects(notes()), Rest(SOON)];
    nothing_is_done_with_a_database_that_does_not_fit:
        Case { database_fits_cluster: false, drain_time_left: Some(Duration::ZERO), ..DRAINING }, [DoubtDatabase, Rest(SOON)];

    a_release_freezes_an_adopted_group:
        Case { release: Some("copying"), ..ADOPTED }, [route(vec![], &["v1"]), ApplyPolicies, Freeze, Rest(SOON)];
    a_release_waits_for_the_drain:
        Case { release: Some("copying"), ..DRAINING }, [route(vec![], &["v1"]), ApplyPolicies, Rest(SOON)];
    a_release_waits_for_the_seal:
        Case { release: Some("copying"), is_sealed: false, ..ADOPTED }, fails Seal(_),
        [route(vec![], &["v1"]), Seal(notes()), ApplyPolicies, Rest(SOON)];
    a_running_release_is_left_alone: FROZEN, [Rest(SOON)];
    a_silent_release_is_withdrawn: Case { is_release_silent: true, ..FROZEN }, [WithdrawRelease, Rest(SOON)];
    a_withdrawn_release_is_taken_back: Case { release: None, ..FROZEN }, [TakeBack, Rest(SOON)];
    a_release_that_is_done_is_noted: Case { release: Some("done"), ..FROZEN }, [NoteReleased, Rest(SOON)];
    a_release_that_is_killed_at_the_end_is_finished:
        Case { has_finalizer: true, is_release_silent: true, ..RELEASED }, [FinishRelease, Rest(SOON)];
    a_released_group_stays_in_etcd: RELEASED, [StayOut, Rest(SELDOM)];
}
