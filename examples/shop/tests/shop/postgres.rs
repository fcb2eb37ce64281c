//! A real PostgreSQL server on a loopback port of its own.

use std::env;
use std::fs::{self, File};
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use rustix::process::{Pid, Signal, geteuid, kill_process};
use seawall_tests::{ReservedAddress, eventually};
use sqlx::{Connection, PgConnection};
use tempfile::TempDir;

use crate::PATIENCE;

/// PostgreSQL refuses to run as root, which then runs it as this user, `nobody`.
const NOBODY: u32 = 65_534;

pub(crate) struct Postgres {
    process: Child,
    address: ReservedAddress,
    _directory: TempDir,
}

impl Postgres {
    pub(crate) async fn start() -> Self {
        let directory = TempDir::with_prefix("seawall-postgres-").unwrap();
        if geteuid().is_root() {
            chown(directory.path(), Some(NOBODY), Some(NOBODY)).unwrap();
        }
        let initdb = program("initdb", directory.path())
            .args([
                "--username=shop",
                "--auth=trust",
                "--no-sync",
                "--no-locale",
                "--encoding=UTF8",
            ])
            .output()
            .expect("initdb runs: set POSTGRES_BIN to its directory, or use `cargo xtask test`");
        assert!(initdb.status.success(), "{}", String::from_utf8_lossy(&initdb.stderr));

        let (address, log) = (ReservedAddress::new(), directory.path().join("log"));
        let process = program("postgres", directory.path())
            .args(["-h", "127.0.0.1", "-p", &address.port().to_string()])
            .args(["-c", "fsync=off", "-c", "unix_socket_directories="])
            .stderr(File::create(&log).unwrap())
            .spawn()
            .expect("postgres runs");
        let mut server = Self { process, address, _directory: directory };

        eventually("PostgreSQL answers", PATIENCE, async || {
            let exit = server.process.try_wait().unwrap();
            assert!(exit.is_none(), "{}", fs::read_to_string(&log).unwrap());
            PgConnection::connect(&server.url()).await.is_ok()
        })
        .await;
        server
    }

    pub(crate) fn url(&self) -> String {
        format!("postgres://shop@{}/postgres", self.address.address())
    }

    /// Unlike SIGKILL, SIGQUIT also ends the server's own children.
    pub(crate) fn kill(&mut self) {
        if let Ok(None) = self.process.try_wait() {
            kill_process(Pid::from_child(&self.process), Signal::QUIT).unwrap();
            self.process.wait().unwrap();
        }
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.kill();
    }
}

/// A program in `POSTGRES_BIN`, or else on the `PATH`, with its data under `directory`.
fn program(name: &str, directory: &Path) -> Command {
    let bin = PathBuf::from(env::var_os("POSTGRES_BIN").unwrap_or_default());
    let mut command = Command::new(bin.join(name));
    command.current_dir(directory).arg("-D").arg(directory.join("data")).env("LC_ALL", "C");
    if geteuid().is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command
}
