//! A worker's own processor time, which leaves out its compilers and does not depend on how busy the machine is.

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
