//! The scratch copy: kept, current, private, and never a way back into the user's tree.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::process::Child;

use crate::sandbox::{Ran, Sandbox, all_ended, signal, wait_until};

/// A project whose test passes while `value` says "good". `top` and `gate` are further keys.
fn project(top: &str, gate: &str) -> Sandbox {
    let manifest = format!(
        "{top}\n[gates.g]\nmutants = ['m']\n{gate}\n[mutants.m]\nfile = 'value'\nfind = 'good'\nreplace = 'bad'"
    );
    Sandbox::with(&[("lab.toml", &manifest), ("value", "good\n")])
}

const CHECK: &str = "run = 'grep good value'";

/// Starts a run, and returns once its mutant is hanging.
fn hanging() -> (Sandbox, Child) {
    let run = "run = 'grep good value || test -e $SANDBOX/go || \
               { setsid sleep 60 & echo $! >$SANDBOX/ids; echo $$ >>$SANDBOX/ids; sleep 60; }; grep good value'";
    let sandbox = project("", run);
    let lab = sandbox.command("matrix -d project --scratch scratch").spawn().unwrap();
    wait_until(|| sandbox.read("ids").lines().count() == 2);
    (sandbox, lab)
}

#[test]
fn setup_runs_once_and_unchanged_files_keep_their_age() {
    let sandbox = project("setup = 'echo once >>$SANDBOX/setups; echo made >>other'", CHECK);
    sandbox.write("project/other", "");
    sandbox.on_project("matrix").is(0, "Copying the project");
    let ages = || {
        ["value", "other"].map(|name| sandbox.path("scratch/tree").join(name).metadata().unwrap().modified().unwrap())
    };
    let before = ages();
    assert_eq!(sandbox.on_project("gate g").is(0, "").stderr, "");
    assert_eq!(
        (ages(), sandbox.read("setups"), sandbox.read("scratch/tree/other")),
        (before, "once\n".into(), "made\n".into())
    );
}

#[test]
fn edits_new_files_and_deletions_reach_the_copy() {
    let sandbox = project("", CHECK);
    sandbox.write("project/old/file", "old");
    sandbox.write("project/turns/file", "folder");
    sandbox.on_project("matrix").is(0, "");
    fs::remove_dir_all(sandbox.path("project/old")).unwrap();
    fs::remove_dir_all(sandbox.path("project/turns")).unwrap();
    sandbox.write("project/turns", "file");
    sandbox.write("project/vendor/part/.git", "gitdir: ../../.git/modules/part");
    sandbox.write("project/vendor/part/file", "submodule");
    sandbox.write("project/value", "gone\n");
    sandbox.on_project("gate g").is(4, "");
    assert!(!sandbox.path("scratch/tree/old").exists() && !sandbox.path("scratch/tree/vendor/part/.git").exists());
    assert_eq!(
        [sandbox.read("scratch/tree/turns"), sandbox.read("scratch/tree/vendor/part/file")],
        ["file", "submodule"]
    );
}

#[test]
fn build_folders_and_excluded_files_are_left_out() {
    let sandbox = project("exclude = ['models/', '*.bin']", CHECK);
    for file in ["project/out/CMakeCache.txt", "elsewhere/CMakeCache.txt", "project/models/big", "project/a/b.bin"] {
        sandbox.write(file, "");
    }
    symlink("../elsewhere", sandbox.path("project/build")).unwrap();
    sandbox.on_project("matrix").is(0, "Left out out: a build folder that points back at the original tree");
    for absent in ["out", "build", "models", "a/b.bin"] {
        assert!(!sandbox.path("scratch/tree").join(absent).exists(), "{absent}");
    }
}

#[test]
fn links_into_the_tree_lead_into_the_copy() {
    let sandbox = project("", "run = 'echo written >roundabout/new; grep good value'");
    fs::rename(sandbox.path("project/value"), sandbox.path("project/real")).unwrap();
    symlink(sandbox.path("project/real"), sandbox.path("project/value")).unwrap();
    symlink("../project", sandbox.path("project/roundabout")).unwrap();
    symlink("loop", sandbox.path("project/loop")).unwrap();
    symlink(sandbox.path("project/nothing"), sandbox.path("project/new")).unwrap();
    let before = sandbox.snapshot("project");
    sandbox.on_project("matrix").is(0, "caught");
    assert_eq!(sandbox.snapshot("project"), before);
}

#[test]
fn a_patch_does_not_follow_a_link_out_of_the_copy() {
    let sandbox = project("", CHECK);
    fs::rename(sandbox.path("project/value"), sandbox.path("outside")).unwrap();
    symlink("../outside", sandbox.path("project/value")).unwrap();
    sandbox.on_project("matrix").is(5, "a symbolic link leads out of the project");
    assert_eq!(sandbox.read("outside"), "good\n");
}

#[test]
fn names_never_reach_the_shell() {
    let name = "a b;$(touch spliced)'.txt";
    let manifest = format!(
        "[gates.g]\nrun = 'grep good {{scratch}}/a*'\n[mutants.{name:?}]\nfile = {name:?}\nfind = 'good'\nreplace = 'x'"
    );
    let sandbox = Sandbox::with(&[("lab.toml", &manifest), (name, "good")]);
    Ran::from(sandbox.command("gate g -d project --mutate").args([name, "--scratch", name])).is(0, "caught");
    assert!(sandbox.snapshot("").keys().all(|path| !path.ends_with("spliced")));
}

#[test]
fn caches_move_into_the_copy_and_a_dead_torch_lock_is_cleared() {
    let run = "run = 'cd $TORCH_EXTENSIONS_DIR/ext && test ! -e lock && touch lock && echo $PWD $PYTHONPATH $OWN >$SANDBOX/seen'";
    let sandbox = project("setup = 'mkdir -p $TORCH_EXTENSIONS_DIR/ext'\nenv = { OWN = '{scratch}/x' }", run);
    let mut command = sandbox.command("gate g -d project --scratch scratch");
    command.env("TORCH_EXTENSIONS_DIR", sandbox.path("shared")).env("PYTHONPATH", sandbox.path("project"));
    Ran::from(&mut command).is(0, "");
    let copy = sandbox.path("scratch/tree").canonicalize().unwrap();
    assert_eq!(
        sandbox.read("seen").split_whitespace().filter(|path| path.starts_with(copy.to_str().unwrap())).count(),
        3
    );
}

#[test]
fn a_build_has_a_time_limit() {
    let sandbox = project("build = 'grep good value || sleep 60'\nbuild_timeout = 1", CHECK);
    sandbox.on_project("matrix").is(5, "he build ran past its time limit");
}

#[test]
fn a_failed_setup_or_build_is_a_baseline_that_did_not_run() {
    project("setup = 'echo no cmake; exit 3'", CHECK)
        .on_project("matrix")
        .is(4, "`setup` exited with code 3")
        .is(4, "no cmake");
    project("build = 'false'", CHECK).on_project("matrix").is(4, "does not build");
    project("build = 'true'\nartifacts = 'gone'", CHECK).on_project("matrix").is(4, "artifact gone is missing");
}

#[test]
fn after_a_kill_nothing_strays_the_record_opens_and_the_next_run_is_clean() {
    let (sandbox, mut lab) = hanging();
    sandbox.on_project("matrix -o other").is(1, "another run is using the scratch folder");
    sandbox.lab("clean --scratch scratch").is(1, "a run is using");
    lab.kill().unwrap();
    lab.wait().unwrap();
    wait_until(|| all_ended(&sandbox.read("ids")));
    assert_eq!([sandbox.read("project/value"), sandbox.read("scratch/tree/value")], ["good\n", "bad\n"]);
    assert_ne!(sandbox.lab("report lab.out -o again").exit, 0);
    assert_eq!(sandbox.record("again")["state"], "running");
    sandbox.write("go", "");
    sandbox.on_project("matrix").is(0, "caught");
}

#[test]
fn ctrl_c_stops_cleanly() {
    let (sandbox, mut lab) = hanging();
    signal("INT", &lab);
    assert_eq!(lab.wait().unwrap().code(), Some(5));
    assert!(all_ended(&sandbox.read("ids")));
    assert_eq!(sandbox.read("scratch/tree/value"), "good\n");
    assert_eq!(
        (&sandbox.record("lab.out")["state"], sandbox.outcomes("lab.out")),
        (&"stopped".into(), vec!["g/m not-run".into()])
    );
}

#[test]
fn free_space_is_checked_before_copying() {
    let sandbox = project("", CHECK);
    for part in 0..64 {
        File::create(sandbox.path(&format!("project/sparse{part}"))).unwrap().set_len(1 << 40).unwrap();
    }
    sandbox.on_project("matrix").is(1, "not enough free space");
    assert!(!sandbox.path("scratch/tree").exists());
}

#[test]
fn only_a_folder_of_the_labs_is_used_or_removed() {
    let sandbox = project("", CHECK);
    sandbox.write("mine/file", "precious");
    sandbox.lab("matrix -d project --scratch mine").is(1, "not the lab's");
    sandbox.lab("clean --scratch mine").is(1, "nothing was removed");
    sandbox.lab("matrix -d project --scratch project/inside").is(1, "overlaps the project");
    sandbox.on_project("matrix").is(0, "");
    sandbox.write("second/lab.toml", &sandbox.read("project/lab.toml"));
    sandbox.lab("matrix -d second --scratch scratch").is(1, "is the scratch folder of");
    sandbox.lab("clean --scratch scratch").is(0, "Removed");
    assert!(!sandbox.path("scratch").exists() && sandbox.read("mine/file") == "precious");
}

#[test]
fn clean_removes_the_default_scratch_copy() {
    let sandbox = project("", CHECK);
    Ran::from(sandbox.command("matrix").current_dir(sandbox.path("project"))).is(0, "caught");
    sandbox.lab("clean").is(0, "Nothing to remove");
    sandbox.lab("clean -d project").is(0, "Removed");
    assert_eq!(sandbox.snapshot("cache/scratch").len(), 1);
}

#[test]
fn root_lets_the_manifest_lie_in_a_folder_of_the_project() {
    let sandbox = project("root = '..'", CHECK);
    sandbox.write("project/faults/lab.toml", &sandbox.read("project/lab.toml"));
    sandbox.lab("matrix -d project/faults").is(0, "caught");
}
