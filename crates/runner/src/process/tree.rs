//! A command and everything that it starts, which end together, even if the lab is killed.
//!
//! A process group is not enough: ninja gives each compiler a group of its own, and a daemon leaves the session too.
//! So a member is any process in the command's session, or with the command's unique mark in its environment.

use std::collections::HashSet;
use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::DirEntryExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant, SystemTime};

/// How the name of the marking variable starts.
pub(crate) const MARK_PREFIX: &str = "LAB_JOB_";

/// Waits for its input to close, which happens only if the lab dies, and then ends the processes marked `$1`.
const WATCHDOG: &str = r#"read -r group; read -r _
[ -z "$group" ] || kill -s KILL -- "-$group"
for pass in 1 2 3; do
  for file in $(grep -lsF "$1=" /proc/[0-9]*/environ); do file=${file#/proc/}; kill -s KILL "${file%/environ}"; done
done"#;

/// A process stuck in a driver cannot be killed, and must not stop the lab.
const DYING_TIME: Duration = Duration::from_secs(10);

pub(super) struct ProcessTree {
    leader: Child,
    watchdog: Child,
    mark: String,
    /// What ran before the command, and so need not be looked at.
    older: HashSet<(i32, u64)>,
}

/// Each one's id, and an inode that a later process of that id does not share.
fn processes() -> impl Iterator<Item = (i32, u64)> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| Some((entry.file_name().to_str()?.parse().ok()?, entry.ino())))
}

impl ProcessTree {
    pub fn spawn(mut command: Command) -> io::Result<Self> {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
        let mark = format!("{MARK_PREFIX}{}_{now}_{}", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed));
        let mut watchdog = Command::new("/bin/sh")
            .args(["-c", WATCHDOG, "lab-watchdog", &mark])
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        // SAFETY: both calls are safe between fork and exec.
        unsafe {
            command.pre_exec(|| {
                libc::setsid();
                // Mutants crash by design, and their core dumps would fill the disk.
                libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
                Ok(())
            });
        }
        let older = processes().collect();
        let leader = command.env(&mark, "1").spawn().inspect_err(|_| dismiss(&mut watchdog))?;
        let mut tree = Self { leader, watchdog, mark, older };
        if let Some(input) = &mut tree.watchdog.stdin {
            input.write_all(format!("{}\n", tree.leader.id()).as_bytes())?;
        }
        Ok(tree)
    }

    pub fn leader_status(&mut self) -> io::Result<Option<ExitStatus>> {
        self.leader.try_wait()
    }

    /// The ids of the living members.
    pub fn members(&self) -> Vec<i32> {
        processes()
            .filter(|process| !self.older.contains(process))
            .map(|(id, _)| id)
            .filter(|&id| self.includes(id))
            .collect()
    }

    fn includes(&self, id: i32) -> bool {
        let stat = fs::read(format!("/proc/{id}/stat")).unwrap_or_default();
        let stat = String::from_utf8_lossy(&stat);
        // After the name come the state, the parent, the group and the session.
        let fields: Vec<_> = stat.rsplit(')').next().unwrap_or_default().split_whitespace().take(4).collect();
        let [state, _, _, session] = fields[..] else { return false };
        let marked = || {
            let environment = fs::read(format!("/proc/{id}/environ")).unwrap_or_default();
            environment.split(|&byte| byte == 0).any(|entry| entry.strip_suffix(b"=1") == Some(self.mark.as_bytes()))
        };
        state != "Z" && (session.parse() == Ok(self.leader.id()) || marked())
    }
}

impl Drop for ProcessTree {
    fn drop(&mut self) {
        let start = Instant::now();
        let _ = self.leader.kill();
        while start.elapsed() < DYING_TIME {
            let members = self.members();
            if members.is_empty() && !matches!(self.leader.try_wait(), Ok(None)) {
                break;
            }
            for id in members {
                // SAFETY: sending a signal touches no memory.
                unsafe { libc::kill(id, libc::SIGKILL) };
            }
            std::thread::sleep(Duration::from_millis(2));
        }
        dismiss(&mut self.watchdog);
    }
}

fn dismiss(watchdog: &mut Child) {
    let _ = watchdog.kill();
    let _ = watchdog.wait();
}
