//! Field selectors whose meaning is given in code.

use crate::{
    api::{store::List, watch::Watch},
    base::{
        error::Result,
        object::{Encoded, Object},
    },
    semantics::selector::FieldSelector,
};

type Test = Box<dyn Fn(&Encoded) -> Result<bool> + Send + Sync>;
type Parse = Box<dyn Fn(String) -> Result<Test> + Send + Sync>;

#[derive(Default)]
pub(super) struct Fields(Vec<(String, Parse)>);

/// One request's tests, each with the answer that selects an object.
pub(super) struct Selection(Vec<(Test, bool)>);

impl Fields {
    pub(super) fn add<T: Object, F: Fn(&T) -> bool + Send + Sync + 'static>(
        &mut self,
        field: &str,
        parse: impl Fn(String) -> Result<F> + Send + Sync + 'static,
    ) {
        let erase = |test: F| -> Test { Box::new(move |object| Ok(test(&object.decode()?))) };
        self.0
            .push((field.into(), Box::new(move |value| parse(value).map(erase))));
    }

    pub(super) fn names(&self) -> Vec<String> {
        self.0.iter().map(|(name, _)| name.clone()).collect()
    }

    /// Requirements on other fields are left to the Delegate.
    pub(super) fn select(&self, selector: &FieldSelector) -> Result<Selection> {
        let tests = selector.requirements().iter().filter_map(|requirement| {
            let (_, parse) = self
                .0
                .iter()
                .find(|(name, _)| name == requirement.field())?;
            Some(parse(requirement.value().into()).map(|test| (test, !requirement.is_negated())))
        });
        tests.collect::<Result<_>>().map(Selection)
    }
}

impl Selection {
    pub(super) fn list(self, list: List<Encoded>) -> List<Encoded> {
        if self.0.is_empty() {
            list
        } else {
            list.try_filter(move |object| self.selects(object))
        }
    }

    /// `watch` must say what each updated object was before.
    pub(super) fn watch(self, watch: Watch<Encoded>) -> Watch<Encoded> {
        if self.0.is_empty() {
            watch
        } else {
            watch.narrowed(move |object| self.selects(object))
        }
    }

    fn selects(&self, object: &Encoded) -> Result<bool> {
        for (test, wanted) in &self.0 {
            if test(object)? != *wanted {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
