//! Small projects whose true verdicts are known, run through leftovers, one-off failures, skips, stale builds and kills.
//!
//! `TRIALS=10000 cargo test --workspace --test cli ground_truth -- --nocapture` runs more of them.

use std::collections::BTreeMap;

use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::sandbox::Sandbox;

const QUICK_SHARE: u64 = 60;

/// Where a function lies, and what the test does with it.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Checked,
    Unchecked,
    /// Only a case that skips itself calls it.
    Skipped,
    /// It is checked, and lies in a file that a build copies without watching.
    InHeader,
    /// The test loads its file from the original tree.
    LoadedFromOriginal,
    /// Its mutant is a syntax error.
    Broken,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Build {
    None,
    Inside,
    /// Into a folder outside the copy, which the lab cannot restore.
    Outside,
}

#[derive(Debug)]
struct Project {
    build: Build,
    /// Each function, and which of two files holds it.
    functions: Vec<(Kind, usize)>,
    /// What the test does before its checks, and after one has failed.
    leftover: [&'static str; 2],
}

const LEFTOVERS: [[&str; 2]; 5] = [
    ["", ""],
    ["mkdir work || { rm -r work; exit 1; }", ""],
    ["[ $(cat golden) = same ] || { echo same >golden; exit 1; }", "echo other >golden"],
    ["[ ! -e failed ] || exit 0", ": >failed"],
    ["", "rm -f lib.sh golden"],
];

/// Each happens in the Nth command of a run, either at its start or once it has half done its work.
const MISHAPS: [&str; 7] = [
    "",
    "[ $n != $N ] || exit 1",
    "[ $n != $N ] || exit 77",
    "[ $n -lt $N ] || exit 1",
    "[ $n -lt $N ] || exit 77",
    "[ $n != $N ] || { kill -KILL $PPID; exit 1; }",
    "[ $n != $N ] || { kill -INT $PPID; exit 1; }",
];

impl Project {
    fn random(rng: &mut impl Rng) -> Self {
        use Kind::*;
        let kinds = [Checked, Checked, Checked, Unchecked, Unchecked, Skipped, InHeader, LoadedFromOriginal, Broken];
        Self {
            build: *[Build::None, Build::Inside, Build::Outside].choose(rng).unwrap(),
            functions: (0..rng.random_range(1..=3))
                .map(|_| (*kinds.choose(rng).unwrap(), rng.random_range(0..2)))
                .collect(),
            leftover: *LEFTOVERS.choose(rng).unwrap(),
        }
    }

    fn truth(&self, kind: Kind) -> &'static str {
        match kind {
            Kind::InHeader if self.build != Build::None => "not-built",
            Kind::Checked | Kind::InHeader => "caught",
            Kind::Unchecked => "missed",
            Kind::Skipped => "uncovered",
            Kind::LoadedFromOriginal => "not-built",
            Kind::Broken => "unviable",
        }
    }

    fn write(&self) -> Sandbox {
        let mut files =
            BTreeMap::from(["k0.sh", "k1.sh", "header.sh", "installed.sh"].map(|name| (name, ":\n".to_owned())));
        let (mut mutants, mut calls) = (String::new(), String::new());
        for (index, &(kind, file)) in self.functions.iter().enumerate() {
            let file = match kind {
                Kind::InHeader => "header.sh",
                Kind::LoadedFromOriginal => "installed.sh",
                _ => ["k0.sh", "k1.sh"][file],
            };
            *files.get_mut(file).unwrap() += &format!("f{index}() {{\n  v{index}=1\n}}\n");
            let new = if kind == Kind::Broken { "(" } else { "2" };
            mutants +=
                &format!("[mutants.m{index}]\nfile = '{file}'\nfind = 'v{index}=1'\nreplace = 'v{index}={new}'\n");
            calls += &match kind {
                Kind::Unchecked => format!("f{index}\n"),
                Kind::Skipped => format!("[ -z \"$HAS_GPU\" ] || {{ f{index}; [ $v{index} = 1 ] || fail; }}\n"),
                _ => format!("f{index}; [ $v{index} = 1 ] || fail\n"),
            };
        }
        let library = if self.build == Build::Outside { "$SANDBOX/lib.sh" } else { "./lib.sh" };
        let load = if self.build == Build::None {
            ". ./k0.sh; . ./k1.sh; . ./header.sh".to_owned()
        } else {
            format!(". {library}")
        };
        let [before, after] = self.leftover;
        let test = format!(
            ". $SANDBOX/start; fail() {{ {after}\nexit 1; }}\n{load}; . $SANDBOX/project/installed.sh\n{before}\n. $SANDBOX/midway\n{calls}"
        );
        // As with make, a target is current if it is newer than its sources. Only outside the copy is it written whole.
        let half = if self.build == Build::Outside { "$SANDBOX/half" } else { library };
        let build = format!(
            ". $SANDBOX/start; [ {library} -nt k0.sh -a {library} -nt k1.sh ] && exit\n\
             cat k0.sh >{half}; . $SANDBOX/midway; cat k1.sh header.sh >>{half}; [ {half} = {library} ] || mv {half} {library}\n"
        );
        let names = Vec::from_iter((0..self.functions.len()).map(|index| format!("m{index}")));
        let key = if self.build == Build::None { "" } else { "build = '. ./build.sh'" };
        let manifest = format!("{key}\n[gates.g]\nrun = '. ./test.sh'\nmutants = {names:?}\n{mutants}");
        files.extend([("test.sh", test), ("build.sh", build), ("lab.toml", manifest), ("golden", "same\n".to_owned())]);
        Sandbox::with(&Vec::from_iter(files.iter().map(|(name, text)| (*name, text.as_str()))))
    }
}

/// Runs the matrix, and gives each mutant's outcome and whether the run passed.
fn run(sandbox: &Sandbox, mishap: &str, at: u32, is_midway: bool) -> (Vec<String>, bool) {
    let (start, midway) = if is_midway { ("", mishap) } else { (mishap, "") };
    sandbox.write("count", "0\n");
    sandbox
        .write("start", &format!("read n <$SANDBOX/count; n=$((n + 1)); echo $n >$SANDBOX/count; N={at}\n{start}\n"));
    sandbox.write("midway", &format!("{midway}\n"));
    let ended = sandbox.command("matrix --resume --device cpu -d project --scratch scratch").output().unwrap();
    assert!(matches!(ended.status.code(), None | Some(0 | 2 | 4 | 5)), "{ended:?}");
    let outcomes = sandbox.outcomes("lab.out").iter().map(|line| line.split_once(' ').unwrap().1.to_owned()).collect();
    (outcomes, sandbox.record("lab.out")["exit_code"] == 0)
}

#[test]
fn no_verdict_is_false_and_an_undisturbed_run_finds_them_all() {
    let trials = std::env::var("TRIALS").map_or(QUICK_SHARE, |trials| trials.parse().unwrap());
    let mut counts = BTreeMap::<String, usize>::new();
    for seed in 0..trials {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let project = Project::random(&mut rng);
        let (sandbox, truth) =
            (project.write(), Vec::from_iter(project.functions.iter().map(|it| project.truth(it.0))));
        let (mishap, at, is_midway) =
            (*MISHAPS.choose(&mut rng).unwrap(), rng.random_range(1..=4 + 3 * truth.len() as u32), rng.random());
        let (mut outcomes, has_passed) = run(&sandbox, mishap, at, is_midway);
        let story =
            format!("seed {seed}: {project:?}, {mishap:?} at {at}, midway {is_midway}: {outcomes:?} for {truth:?}");
        assert!(
            outcomes.iter().zip(&truth).all(|(outcome, truth)| outcome == truth || outcome == "not-run"),
            "{story}"
        );
        assert!(!has_passed || outcomes.iter().all(|outcome| outcome == "caught"), "{story}");
        outcomes.iter().for_each(|outcome| *counts.entry(outcome.clone()).or_default() += 1);
        if outcomes != truth && !mishap.is_empty() {
            outcomes = run(&sandbox, "", 0, false).0;
        }
        assert_eq!(outcomes, truth, "{story}");
    }
    println!("no false verdict in {trials} trials, whose first runs gave {counts:?}");
    assert_eq!(counts.len(), 6, "{counts:?}");
}
