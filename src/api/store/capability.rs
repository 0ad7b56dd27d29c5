/// A guarantee that a [`Store`](crate::Store) gives, beyond what every Store must.
///
/// All but [`KeepsOldSchemas`](Self::KeepsOldSchemas) let the Delegate skip work that it otherwise does to be
/// safe. The built-in storage has them all.
/// Declare them in [`Store::capabilities`](crate::Store::capabilities), and
/// [`testing::check_store`](crate::testing::check_store) tests that they hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Capability {
    /// `create` refuses a name that is taken, and `update` and `delete` refuse another uid or
    /// resourceVersion, each in one step with the write.
    ///
    /// A create then costs no `get` and takes no lock, and an apply that loses a race to create is tried again.
    Atomic,
    /// A write whose future is dropped happens wholly or not at all.
    ///
    /// It then runs in the request's own task, and is dropped if the client goes. Otherwise each
    /// write is given a task, so that it runs to its end.
    CancelSafe,
    /// Objects and lists carry resourceVersions that are increasing decimals. `list` honours the
    /// version that it is asked for, and `watch` goes on from any version or says that it has expired.
    ///
    /// A watch then resumes with no list, and a get that names a version is at least that new.
    Versioned,
    /// When `delete` returns, the object is gone.
    ///
    /// What it returns is then not read for a `deletionTimestamp`.
    DeletesAtOnce,
    /// Objects come back as they were written, perhaps under an earlier schema or version.
    ///
    /// They are then pruned and defaulted as they are read, as a CRD's are. That is done once for
    /// an [`Encoded`](crate::Encoded) that the Store keeps, and on every read for any other type. Their
    /// `managedFields` are kept too, so the fields of an object with none belong to `before-first-apply`.
    KeepsOldSchemas,
}
