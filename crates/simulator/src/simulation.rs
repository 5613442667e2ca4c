//! The environment in which a command's CUDA programs are built for the simulator, and run in it.

use crate::gpu::{GPUS, Gpu};
use crate::report::{REPORT_VARIABLE, Report};
use crate::stand_in;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::{env, io, os::unix::process::CommandExt, sync::mpsc, thread, time::Duration};

pub(crate) const BINARY_VARIABLE: &str = "LAB_EXEC_BINARY";
/// Names a folder. A library from outside it that has its own CUDA runtime, such as torch, is shown no driver in place of
/// being stopped, so that it runs on the host as it would without the simulator.
pub const PROJECT_VARIABLE: &str = "LAB_EXEC_PROJECT";
const SETTINGS_VARIABLE: &str = "LAB_EXEC_SETTINGS";
/// The shared runtime can be stood in for. Line numbers also keep the PTX in a build that asks for machine code alone.
const NVCC_FLAGS: &str = "-cudart shared -lineinfo";

#[derive(Clone, Copy, Debug)]
pub struct Simulation {
    pub gpu: &'static Gpu,
    /// Whether to look for races, overruns and unwritten reads.
    pub checks: bool,
    /// Orders blocks and warps.
    pub seed: u64,
}

impl Default for Simulation {
    fn default() -> Self {
        Self { gpu: &GPUS[0], checks: true, seed: 0 }
    }
}

impl Simulation {
    /// The variables to add to the `current` ones. The first call on a machine builds the stand-ins into `cache`, in a few
    /// seconds. `lab` is the binary that answers `exec --serve ADDRESS` by calling [`serve`](crate::serve).
    pub fn environment(
        &self,
        cache: &Path,
        lab: &Path,
        current: impl Fn(&str) -> Option<OsString>,
    ) -> io::Result<Vec<(OsString, OsString)>> {
        let folder = stand_in::folder(&std::path::absolute(cache)?)?;
        let first_in = |name: &str| {
            let others = current(name).filter(|list| !list.is_empty());
            let folders = std::iter::once(folder.clone()).chain(others.iter().flat_map(env::split_paths));
            Ok::<_, io::Error>((name.into(), env::join_paths(folders).map_err(io::Error::other)?))
        };
        let mut flags = current("NVCC_APPEND_FLAGS").unwrap_or_default();
        flags.extend([OsStr::new(" "), OsStr::new(NVCC_FLAGS)]);
        Ok(vec![
            first_in("LD_LIBRARY_PATH")?,
            first_in("COMPILER_PATH")?,
            ("NVCC_APPEND_FLAGS".into(), flags),
            // The engine would find NVIDIA's library by its path, and that has a runtime of its own.
            ("LAB_CUBLASLT".into(), "off".into()),
            (BINARY_VARIABLE.into(), lab.into()),
            (SETTINGS_VARIABLE.into(), format!("{} {} {}", self.gpu.key, self.checks, self.seed).into()),
        ])
    }

    /// Runs a command to its end, and copies each line of the report to standard error as it comes.
    pub fn run(&self, command: &mut Command, cache: &Path, lab: &Path) -> io::Result<(ExitStatus, Report)> {
        let mut report = tempfile::NamedTempFile::with_prefix("lab-exec-")?;
        command.envs(self.environment(cache, lab, |name| env::var_os(name))?).env(REPORT_VARIABLE, report.path());
        // SAFETY: `prctl` is a plain system call. It ends the command if this process is killed.
        unsafe { command.pre_exec(|| Ok(_ = libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGTERM))) };
        let program = command.get_program().display().to_string();
        let mut child =
            command.spawn().map_err(|error| io::Error::new(error.kind(), format!("cannot run {program}: {error}")))?;
        let (sender, ended) = mpsc::channel();
        thread::spawn(move || sender.send(child.wait()));
        loop {
            let status = ended.recv_timeout(Duration::from_millis(100));
            // A closed pipe is the reader's choice.
            let _ = io::copy(&mut report, &mut io::stderr());
            if let Ok(status) = status {
                let report = Report::read(report.path())?.unwrap_or_default();
                report.pass_on();
                return Ok((status?, report));
            }
        }
    }

    pub(crate) fn from_environment() -> Option<Self> {
        let settings = env::var(SETTINGS_VARIABLE).ok()?;
        let mut words = settings.split(' ');
        Some(Self {
            gpu: Gpu::named(words.next()?)?,
            checks: words.next()?.parse().ok()?,
            seed: words.next()?.parse().ok()?,
        })
    }
}

/// Whether a build could find nvcc: on `PATH`, through the usual variables, or in `/usr/local/cuda`.
pub fn nvcc_is_installed() -> bool {
    let roots = ["CUDA_HOME", "CUDA_PATH", "CUDAToolkit_ROOT"].into_iter().filter_map(env::var_os).map(PathBuf::from);
    let path = env::var_os("PATH").unwrap_or_default();
    let mut folders =
        env::split_paths(&path).chain(roots.chain(["/usr/local/cuda".into()]).map(|root| root.join("bin")));
    env::var_os("CUDACXX").is_some_and(|compiler| !compiler.is_empty())
        || folders.any(|folder| folder.join("nvcc").is_file())
}
