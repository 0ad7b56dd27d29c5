use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::LazyLock,
};

/// Holds every scratch folder of this test binary, and is removed when the binary ends.
pub(super) static ROOT: LazyLock<PathBuf> = LazyLock::new(|| {
    let root = tempfile::Builder::new()
        .prefix("kube-delegate-test-")
        .tempdir()
        .unwrap()
        .keep();
    // PostgreSQL may run as another user.
    fs::set_permissions(&root, fs::Permissions::from_mode(0o711)).unwrap();
    root
});

/// A folder that lasts as long as the test binary.
#[derive(Clone, Debug)]
pub struct Scratch(PathBuf);

/// A new, empty folder.
pub fn scratch() -> Scratch {
    super::process::start_reaper();
    let path = ROOT.join(super::unique("scratch"));
    fs::create_dir(&path).unwrap();
    Scratch(path)
}

impl Scratch {
    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn join(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    /// Creates or replaces a file in one step, and gives its path.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let (draft, path) = (self.join(&super::unique(".draft")), self.join(name));
        fs::write(&draft, contents).unwrap();
        fs::rename(draft, &path).unwrap();
        path
    }
}
