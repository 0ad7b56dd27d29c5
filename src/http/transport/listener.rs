//! The listening socket, and the files that its connections take.

use std::{
    io::{self, ErrorKind},
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
};

use socket2::{Domain, Socket, Type};
use tokio::net::TcpListener;

/// The kernel lowers it to `net.core.somaxconn`, which is what Go asks for.
const BACKLOG: i32 = 65_535;
/// Left for the database, the cluster and webhooks, however many clients come.
const RESERVED_FILES: u64 = 256;

/// As in Go, `0.0.0.0` and `::` both mean every address of every family that the host has.
pub(crate) fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    listen_with(address, bind)
}

fn listen_with<T>(
    address: SocketAddr,
    bind: impl Fn(SocketAddr) -> io::Result<T>,
) -> io::Result<T> {
    if !address.ip().is_unspecified() {
        return bind(address);
    }
    match bind((Ipv6Addr::UNSPECIFIED, address.port()).into()) {
        // A kernel without IPv6 refuses the socket. A port that is taken must not pass for that.
        Err(error) if error.kind() != ErrorKind::AddrInUse => {
            bind((Ipv4Addr::UNSPECIFIED, address.port()).into())
        }
        bound => bound,
    }
}

fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    // So that a restart need not wait for the old connections to be forgotten.
    #[cfg(unix)]
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    TcpListener::from_std(socket.into())
}

/// Raises the soft limit on open files to the hard one, as Go does, and tells how many connections fit in it.
pub(crate) fn make_room_for_connections() -> usize {
    let files = raise_open_files_limit().unwrap_or(u64::MAX);
    usize::try_from(files - RESERVED_FILES.min(files / 4)).unwrap_or(usize::MAX)
}

#[cfg(target_os = "linux")]
fn raise_open_files_limit() -> Option<u64> {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

    let maximum = getrlimit(Resource::Nofile).maximum;
    if let Err(error) = setrlimit(
        Resource::Nofile,
        Rlimit {
            current: maximum,
            maximum,
        },
    ) {
        tracing::warn!(%error, "cannot raise the limit on open files");
    }
    getrlimit(Resource::Nofile).current
}

#[cfg(not(target_os = "linux"))]
fn raise_open_files_limit() -> Option<u64> {
    None
}

#[cfg(test)]
mod tests {
    use std::{net::TcpStream, process::Command};

    use super::*;

    #[test]
    fn a_kernel_without_ipv6_gets_ipv4() {
        let failing = |kind: ErrorKind| {
            move |at: SocketAddr| {
                if at.is_ipv6() {
                    Err(kind.into())
                } else {
                    Ok(at)
                }
            }
        };
        let listen =
            |address: &str, kind| listen_with(address.parse().unwrap(), failing(kind)).ok();
        for any in ["0.0.0.0:443", "[::]:443"] {
            assert_eq!(
                listen(any, ErrorKind::Unsupported),
                "0.0.0.0:443".parse().ok()
            );
            assert_eq!(listen(any, ErrorKind::AddrInUse), None);
        }
        assert_eq!(listen("[::1]:443", ErrorKind::Unsupported), None);
    }

    /// It runs itself again in a network namespace, where it may listen everywhere and change the host's settings.
    #[tokio::test]
    #[ignore = "needs user namespaces; use tests/run"]
    async fn the_default_address_takes_every_family_that_the_host_has() {
        const INSIDE: &str = "KUBE_DELEGATE_TEST_IN_NAMESPACE";
        if std::env::var_os(INSIDE).is_none() {
            let script = r#"PATH=$PATH:/usr/sbin ip link set lo up && exec "$0" --ignored the_default_address_takes"#;
            let mut command = Command::new("unshare");
            command
                .args(["--map-root-user", "--net", "sh", "-c", script])
                .arg(std::env::current_exe().unwrap());
            let output = command.env(INSIDE, "1").output().unwrap();
            assert!(
                String::from_utf8_lossy(&output.stdout).contains(" 1 passed"),
                "{output:?}"
            );
            return;
        }
        let reachable = || {
            let listener = listen("0.0.0.0:0".parse().unwrap()).unwrap();
            let port = listener.local_addr().unwrap().port();
            ["127.0.0.1", "::1"].map(|host| TcpStream::connect((host, port)).is_ok())
        };
        assert_eq!(reachable(), [true, true]);
        std::fs::write("/proc/sys/net/ipv6/bindv6only", "1").unwrap();
        assert_eq!(reachable(), [true, true]);
        std::fs::write("/proc/sys/net/ipv6/conf/all/disable_ipv6", "1").unwrap();
        assert_eq!(reachable(), [true, false]);
    }
}
