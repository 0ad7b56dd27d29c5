use std::{
    any::Any,
    fmt,
    sync::{Arc, OnceLock},
};

use futures::{Stream, StreamExt, TryStreamExt, future::ready, stream::BoxStream};
use kube::core::ObjectList;

use crate::base::error::Result;

pub(crate) type Items<T> = BoxStream<'static, Result<T>>;

/// The answer to a list. If it has a resourceVersion it is lazy: each object is produced as the
/// reply is written, on one of tokio's threads, so its iterator must not block. For objects that have to
/// be waited for, use [`from_stream`](Self::from_stream). A `Vec` of structs is encoded at once, since JSON
/// takes far less memory than they do.
///
/// ```
/// use kube_delegate::List;
///
/// # #[tokio::main] async fn main() -> kube_delegate::Result<()> {
/// let list = List::new(1..=4).with_resource_version("12").filter(|n| n % 2 == 0);
/// assert_eq!(list.try_collect().await?, [2, 4]);
/// # Ok(()) }
/// ```
#[must_use]
pub struct List<T> {
    pub(crate) items: Items<T>,
    pub(crate) meta: ListMeta,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct ListMeta {
    pub resource_version: Option<String>,
    pub continue_token: Option<String>,
    /// The items run to the end of a snapshot, in key order, and the Store resumes from a
    /// [`ContinueToken`](super::ContinueToken). The Delegate cuts the pages, after its own filtering.
    pub resumable: bool,
    /// How many items there are, if that is known without producing them.
    pub len: Option<u64>,
    /// The items are in no useful order, so the Delegate sorts them.
    pub unordered: bool,
    /// The items are in a `Vec`, so producing them only frees memory.
    pub is_in_memory: bool,
    /// The Store left objects out after it had cut the page, so its token may name one of them.
    pub is_filtered: bool,
    /// Filled with the last key that the list has passed, if it ends early for want of time.
    pub stopped_after: Option<Arc<OnceLock<Arc<str>>>>,
}

impl<T: Send + 'static> List<T> {
    /// These objects, in this order.
    pub fn new(items: impl IntoIterator<Item = T, IntoIter: Send + 'static>) -> Self {
        let items = items.into_iter();
        let is_in_memory = (&items as &dyn Any).is::<std::vec::IntoIter<T>>();
        Self {
            meta: ListMeta {
                is_in_memory,
                ..ListMeta::default()
            },
            ..Self::from_results(items.map(Ok))
        }
    }

    /// As [`new`](Self::new), for objects that may fail to be produced. The first error fails the
    /// request, or breaks off the reply if that has begun, so no client takes a part for the whole.
    ///
    /// ```
    /// use kube_delegate::{Encoded, List};
    ///
    /// # #[tokio::main] async fn main() {
    /// let rows = vec![r#"{"metadata": {"name": "a"}}"#, "damaged"];
    /// assert!(List::from_results(rows.into_iter().map(Encoded::from_json)).try_collect().await.is_err());
    /// # }
    /// ```
    pub fn from_results(
        items: impl IntoIterator<Item = Result<T>, IntoIter: Send + 'static>,
    ) -> Self {
        Self::from_stream(futures::stream::iter(items))
    }

    /// As [`from_results`](Self::from_results), for objects that arrive over time, such as the rows of a query.
    ///
    /// With a [version](Self::with_resource_version), the stream is read only as fast as the client
    /// reads, and is dropped if the client goes. Without one, it is read to its end first.
    ///
    /// ```
    /// use futures::{FutureExt, StreamExt, stream};
    /// use kube_delegate::List;
    ///
    /// # #[tokio::main] async fn main() -> kube_delegate::Result<()> {
    /// let rows = stream::iter(1..=3).then(|row| async move { Ok(row) });
    /// let list = List::from_stream(rows).with_resource_version("12");
    /// assert_eq!(list.try_collect().await?, [1, 2, 3]);
    /// # Ok(()) }
    /// ```
    pub fn from_stream(items: impl Stream<Item = Result<T>> + Send + 'static) -> Self {
        Self {
            items: items.boxed(),
            meta: ListMeta::default(),
        }
    }

    /// Sets the version of the state that the list shows, from which a watch goes on.
    pub fn with_resource_version(mut self, version: impl Into<String>) -> Self {
        self.meta.resource_version = Some(version.into());
        self
    }

    /// Says that there are more pages. The token comes back in the next [`ListOptions`](crate::ListOptions).
    pub fn with_continue_token(mut self, token: impl Into<String>) -> Self {
        self.meta.continue_token = Some(token.into());
        self
    }

    /// The version of the state that the list shows.
    pub fn resource_version(&self) -> Option<&str> {
        self.meta.resource_version.as_deref()
    }

    /// The token for the next page, if [`with_continue_token`](Self::with_continue_token) gave one.
    pub fn continue_token(&self) -> Option<&str> {
        self.meta.continue_token.as_deref()
    }

    /// Keeps the objects that `keep` accepts. The version is unaffected.
    ///
    /// A continue token of the Store's may name an object that was left out. So a caller who
    /// [may not see everything](crate::Context::may_see_everything) is given the further pages in its place.
    pub fn filter(mut self, mut keep: impl FnMut(&T) -> bool + Send + 'static) -> Self {
        self.meta.is_filtered = true;
        self.try_filter(move |item| Ok(keep(item)))
    }

    pub(crate) fn try_filter(
        self,
        mut keep: impl FnMut(&T) -> Result<bool> + Send + 'static,
    ) -> Self {
        let kept = self
            .items
            .try_filter_map(move |item| ready(keep(&item).map(|kept| kept.then_some(item))));
        Self {
            items: kept.boxed(),
            meta: ListMeta {
                len: None,
                ..self.meta
            },
        }
    }

    /// Converts each object, which must keep its name.
    pub fn map<U: Send + 'static>(
        self,
        mut convert: impl FnMut(T) -> U + Send + 'static,
    ) -> List<U> {
        self.try_map(move |item| Ok(convert(item)))
    }

    /// As [`map`](Self::map), for a conversion that can fail.
    pub fn try_map<U: Send + 'static>(
        self,
        mut convert: impl FnMut(T) -> Result<U> + Send + 'static,
    ) -> List<U> {
        let meta = ListMeta {
            is_in_memory: false,
            ..self.meta
        };
        List {
            items: self.items.map(move |item| convert(item?)).boxed(),
            meta,
        }
    }

    /// Waits for every object.
    pub async fn try_collect(self) -> Result<Vec<T>> {
        self.items.try_collect().await
    }
}

/// Collects at once. The reply is sorted by namespace and name.
impl<T: Send + 'static> FromIterator<T> for List<T> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Vec::from_iter(items).into_list()
    }
}

impl<T> fmt::Debug for List<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("List")
            .field("resource_version", &self.meta.resource_version)
            .finish_non_exhaustive()
    }
}

/// What [`Store::list`](crate::Store::list) can return: a [`List`], a `Vec` or kube's `ObjectList`.
///
/// A `Vec` is sorted by namespace and name. An `ObjectList` keeps its order, version and continue
/// token. Implement this to return a list type of your own.
#[diagnostic::on_unimplemented(
    message = "`list` cannot return `{Self}`",
    note = "return `List<{T}>`, `Vec<{T}>` or `ObjectList<{T}>`"
)]
pub trait IntoList<T>: Send + 'static {
    /// The same objects as a [`List`].
    fn into_list(self) -> List<T>;
}

impl<T: 'static> IntoList<T> for List<T> {
    fn into_list(self) -> Self {
        self
    }
}

impl<T: Send + 'static> IntoList<T> for Vec<T> {
    fn into_list(self) -> List<T> {
        let mut list = List::new(self);
        list.meta.unordered = true;
        list
    }
}

impl<T: Clone + Send + 'static> IntoList<T> for ObjectList<T> {
    fn into_list(self) -> List<T> {
        let mut list = List::new(self.items);
        list.meta.resource_version = self
            .metadata
            .resource_version
            .filter(|version| !version.is_empty());
        list.meta.continue_token = self.metadata.continue_.filter(|token| !token.is_empty());
        list
    }
}
