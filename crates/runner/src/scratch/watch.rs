//! Which files a command opens.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use anyhow::Result;
use inotify::{EventMask, Inotify, WatchMask};

/// It is kept for a whole run, since closing one is slow.
pub(crate) struct Watcher(Option<Inotify>);

impl Watcher {
    pub fn new() -> Self {
        Self(Inotify::init().ok())
    }

    /// Does the work, and gives those of the files and folders under `root` that were opened meanwhile. Whatever the
    /// system cannot watch counts as opened.
    pub fn during<T>(
        &mut self,
        root: &Path,
        paths: &[PathBuf],
        work: impl FnOnce() -> Result<T>,
    ) -> Result<(T, BTreeSet<PathBuf>)> {
        let Some(inotify) = self.0.as_mut().filter(|_| !paths.is_empty()) else {
            return Ok((work()?, paths.iter().cloned().collect()));
        };
        let (mut opened, mut watches) = (BTreeSet::new(), HashMap::<_, Vec<_>>::new());
        for path in paths {
            // A folder's watch also fires for the files in it, so it cannot end at its first event.
            let once = if root.join(path).is_dir() { WatchMask::empty() } else { WatchMask::ONESHOT };
            match inotify.watches().add(root.join(path), WatchMask::OPEN | once) {
                Ok(watch) => watches.entry(watch).or_default().push(path),
                Err(_) => drop(opened.insert(path.clone())),
            }
        }
        let result = work();
        let mut buffer = [0; 16 << 10];
        while let Ok(events) = inotify.read_events(&mut buffer) {
            for event in events {
                if event.mask.contains(EventMask::Q_OVERFLOW) {
                    opened.extend(paths.iter().cloned());
                } else if event.mask.contains(EventMask::OPEN) && event.name.is_none() {
                    opened.extend(watches.get(&event.wd).into_iter().flatten().copied().cloned());
                }
            }
        }
        for watch in watches.into_keys() {
            // One that has fired is gone already.
            let _ = inotify.watches().remove(watch);
        }
        while inotify.read_events(&mut buffer).is_ok() {}
        Ok((result?, opened))
    }
}
