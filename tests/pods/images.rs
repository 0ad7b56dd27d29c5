//! Container images, made with Buildah and no registry.

use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
    path::Path,
    process::Command,
};

use crate::support::{Output, Scratch, binary, scratch};

/// BusyBox, asleep. Its `/lib` leads into `/usr`, so a pod that mounts the machine's `/usr` can run Debian's programs.
pub(crate) const BUSYBOX: &str = "localhost/busybox:test";
/// What the `Containerfile` builds.
pub(crate) const SERVER: &str = "localhost/kube-delegate:test";

const RUST: &str = concat!(
    "docker.io/library/rust:",
    env!("CARGO_PKG_RUST_VERSION"),
    "-bookworm"
);
const DISTROLESS: &str = "gcr.io/distroless/cc-debian12:nonroot";
/// Of the libraries in that image, those that a Rust program uses. One that needs another fails here as it would there.
const DISTROLESS_LIBRARIES: [&str; 4] = ["ld-linux", "libc.so", "libm.so", "libgcc_s.so"];

/// A release build takes too long to make twice. This checks what cargo is given, and supplies the binary under test.
const CARGO: &str = r#"#!/bin/sh -eux
[ "$*" = "build --release --locked --bin kube-delegate" ]
busybox ls Cargo.toml Cargo.lock src/main.rs
[ ! -e target ]
busybox mkdir -p target/release
busybox cp /kube-delegate target/release/
"#;

pub(crate) struct Images {
    storage: Scratch,
}

impl Images {
    pub(crate) fn build() -> Self {
        let images = Self { storage: scratch() };

        images.build_files(BUSYBOX, r#"CMD ["/bin/busybox", "sleep", "inf"]"#, |root| {
            add_busybox(root);
            symlink("usr/lib", root.join("lib")).unwrap();
            symlink("usr/lib64", root.join("lib64")).unwrap();
        });
        images.build_files(RUST, "ENV PATH=/bin", |root| {
            add_busybox(root);
            fs::write(root.join("bin/cargo"), CARGO).unwrap();
            fs::set_permissions(root.join("bin/cargo"), fs::Permissions::from_mode(0o755)).unwrap();
            Output::of(
                Command::new("strip")
                    .arg(binary())
                    .arg("-o")
                    .arg(root.join("kube-delegate")),
            )
            .ok();
        });
        images.build_files(DISTROLESS, "USER 65532", |root| {
            let linked = Output::of(Command::new("ldd").arg(binary())).ok();
            let paths = linked
                .split_whitespace()
                .filter(|word| word.starts_with('/'));
            for path in
                paths.filter(|path| DISTROLESS_LIBRARIES.iter().any(|name| path.contains(name)))
            {
                let copy = root.join(&path[1..]);
                fs::create_dir_all(copy.parent().unwrap()).unwrap();
                fs::copy(path, copy).unwrap();
            }
        });

        images.build_folder(SERVER, Path::new(env!("CARGO_MANIFEST_DIR")));
        images
    }

    /// Gives containerd the images that pods use.
    pub(crate) fn load(&self) {
        for name in [BUSYBOX, SERVER] {
            let archive = scratch().join("image.tar");
            let destination = format!("docker-archive:{}:{name}", archive.display());
            Output::of(self.buildah().args(["push", name, &destination])).ok();
            Output::of(
                Command::new("ctr")
                    .args(["--namespace=k8s.io", "images", "import"])
                    .arg(archive),
            )
            .ok();
        }
    }

    fn build_files(&self, name: &str, instruction: &str, fill: impl FnOnce(&Path)) {
        let folder = scratch();
        fs::create_dir(folder.join("root")).unwrap();
        fill(&folder.join("root"));
        folder.write(
            "Containerfile",
            format!("FROM scratch\nCOPY root /\n{instruction}\n"),
        );
        self.build_folder(name, folder.path());
    }

    fn build_folder(&self, name: &str, folder: &Path) {
        Output::of(
            self.buildah()
                .args(["build", "--pull-never", "--isolation=chroot", "--tag", name])
                .arg(folder),
        )
        .ok();
    }

    fn buildah(&self) -> Command {
        let mut command = Command::new("buildah");
        command.arg("--storage-driver=vfs");
        command
            .arg("--root")
            .arg(self.storage.join("root"))
            .arg("--runroot")
            .arg(self.storage.join("run"));
        command
    }
}

fn add_busybox(root: &Path) {
    fs::create_dir(root.join("bin")).unwrap();
    fs::copy("/bin/busybox", root.join("bin/busybox")).unwrap();
    symlink("busybox", root.join("bin/sh")).unwrap();
}
