//! How the simulator tells its caller what it found, apart from the program's own output and exit code.

use exl3_checker::concurrent::Site;
use std::collections::{HashMap, HashSet};
use std::io::{self, Write};
use std::{fs, path::Path, rc::Rc};

/// Names a file to which every simulated program appends its lines. Without it they go to standard error.
pub const REPORT_VARIABLE: &str = "LAB_EXEC_REPORT";
/// The exit code of a program that uses what cannot be run.
pub const UNSUPPORTED_EXIT: u8 = 77;
const UNSUPPORTED: &str = "unsupported";
const MAX_FINDINGS: usize = 20;

/// The lines of a report file. Each starts with its kind and a colon.
#[derive(Debug, Default)]
pub struct Report {
    /// `race:`, `fault:` and `uninit:`.
    pub findings: Vec<String>,
    /// If there is one, a program did not run to its end.
    pub unsupported: Vec<String>,
}

impl Report {
    /// The first CUDA call makes the file, so `None` means that there was none.
    pub fn read(path: &Path) -> io::Result<Option<Self>> {
        let text = match fs::read_to_string(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            text => text?,
        };
        let (unsupported, findings) = text.lines().map(String::from).partition(|line| line.starts_with(UNSUPPORTED));
        Ok(Some(Self { findings, unsupported }))
    }

    /// Tells a simulation around this one what did not run, since a test runner between them may hide exit code 77.
    pub(crate) fn pass_on(&self) {
        self.unsupported.iter().for_each(|line| _ = append(&format!("{line}\n")));
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub(crate) enum Kind {
    Race,
    Fault,
    Uninit,
}

/// Writes the report, and numbers the places that findings name.
pub(crate) struct Reporter {
    seen: HashSet<(Kind, [Site; 2])>,
    places: Vec<Rc<str>>,
    sites: HashMap<Rc<str>, Site>,
}

impl Reporter {
    pub fn new() -> Self {
        append("");
        Self { seen: HashSet::new(), places: vec!["an unknown line".into(); 2], sites: HashMap::new() }
    }

    pub fn site(&mut self, place: &str) -> Site {
        if let Some(&site) = self.sites.get(place) {
            return site;
        }
        let Ok(site) = Site::try_from(self.places.len()) else { return 0 };
        self.places.push(place.into());
        self.sites.insert(place.into(), site);
        site
    }

    pub fn place(&self, site: Site) -> Rc<str> {
        self.places[usize::from(site)].clone()
    }

    /// Whether a finding between these sites is still to be told.
    pub fn is_new(&mut self, kind: Kind, [a, b]: [Site; 2]) -> bool {
        self.seen.len() < MAX_FINDINGS && self.seen.insert((kind, [a.min(b), a.max(b)]))
    }

    pub fn finding(&self, kind: Kind, place: &str, what: &str) {
        write(&format!("{kind:?}").to_lowercase(), &format!("{place}: {what}"));
    }
}

pub(crate) fn unsupported(what: &str) {
    write(UNSUPPORTED, what);
}

fn write(kind: &str, text: &str) {
    let line = format!("{kind}: {}\n", text.replace(char::is_control, " "));
    if !append(&line) {
        let _ = io::stderr().write_all(line.as_bytes());
    }
}

fn append(text: &str) -> bool {
    let write_to = |path| fs::File::options().create(true).append(true).open(path)?.write_all(text.as_bytes());
    std::env::var_os(REPORT_VARIABLE).is_some_and(|path| write_to(path).is_ok())
}
