//! Processor time, which does not depend on how busy the machine is.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

/// The signal that ends a worker at its limit.
pub(crate) const OUT_OF_TIME: i32 = libc::SIGPROF;

/// The seconds that this process has used.
pub fn processor_seconds() -> f64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: it writes only to `time`.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

/// Ends this process once it has used this many more seconds, unless it is called again first.
pub fn limit_processor_seconds(seconds: f64) {
    let limit = Duration::try_from_secs_f64(seconds).unwrap_or_default();
    let it_value = libc::timeval { tv_sec: limit.as_secs() as _, tv_usec: limit.subsec_micros().into() };
    let timer = libc::itimerval { it_interval: libc::timeval { tv_sec: 0, tv_usec: 0 }, it_value };
    // SAFETY: it only reads `timer`.
    unsafe { libc::setitimer(libc::ITIMER_PROF, &timer, std::ptr::null_mut()) };
}

/// The seconds that all the commands which have ended have used.
pub(crate) fn children_seconds() -> f64 {
    // SAFETY: zeros are a valid `rusage`, and the call writes only to that.
    let usage = unsafe {
        let mut usage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage);
        usage
    };
    [usage.ru_utime, usage.ru_stime].iter().map(|time| time.tv_sec as f64 + time.tv_usec as f64 / 1e6).sum()
}

/// Any process of the command that uses this many seconds gets `SIGXCPU`.
pub(crate) fn limit_command(command: &mut Command, seconds: f64) {
    let limit = libc::rlimit { rlim_cur: seconds.ceil() as _, rlim_max: (2.0 * seconds).ceil() as _ };
    // SAFETY: `setrlimit` is a plain system call. It fails only if a lower limit is in force already.
    unsafe { command.pre_exec(move || Ok(_ = libc::setrlimit(libc::RLIMIT_CPU, &limit))) };
}
