//! The lab overwrites and deletes only what it made, and results outlive other commands.

use std::fs;
use std::os::unix::fs::{FileTypeExt, symlink};
use std::process::Command;

use crate::evidence::project;
use crate::sandbox::Sandbox;

/// Each run of the test notes the values that it saw.
fn noting(build: &str) -> Sandbox {
    let keys = format!("{build}\n[gates.g]\nrun = '. src/k.sh; echo $A$B >>$SANDBOX/ran; [ $A = 1 ]'");
    project(&keys, "src/k.sh", &[["a", "A=1", "A=2"], ["b", "B=1", "B=2"]], &[("src/k.sh", "A=1\nB=1\n")])
}

#[test]
fn a_file_that_is_not_a_report_is_never_replaced() {
    let sandbox = noting("");
    sandbox.on_project("matrix").is(2, "");
    for name in ["index.html", "summary.md", "junit.xml", "run.json"] {
        sandbox.write(&format!("{name}.d/{name}"), "mine");
        let before = sandbox.snapshot(&format!("{name}.d"));
        sandbox.on_project(&format!("matrix -o {name}.d")).is(1, "is not a report of this lab's");
        sandbox.lab(&format!("report lab.out -o {name}.d")).is(1, "is not a report of this lab's");
        assert_eq!(sandbox.snapshot(&format!("{name}.d")), before);
    }
    let own = ["lab.out/log/g/a.log", "lab.out/red/g/mine.safetensors", "lab.out/diff/g/mine.diff"];
    own.iter().for_each(|file| sandbox.write(file, "mine"));
    sandbox.on_project("matrix").is(2, "");
    assert_eq!(own.map(|file| sandbox.read(file)), ["mine"; 3]);
}

#[test]
fn a_report_is_written_through_a_link_or_a_pipe() {
    let sandbox = noting("");
    sandbox.write("elsewhere/page", "");
    fs::create_dir(sandbox.path("lab.out")).unwrap();
    symlink("../elsewhere/page", sandbox.path("lab.out/index.html")).unwrap();
    let pipe = sandbox.path("lab.out/summary.md");
    Command::new("mkfifo").arg(&pipe).status().unwrap();
    let reader = std::thread::spawn(|| fs::read_to_string(pipe).unwrap());
    sandbox.on_project("matrix").is(2, "");
    assert!(reader.join().unwrap().contains("blind") && sandbox.read("elsewhere/page").contains("<title>"));
    let kind = |name| sandbox.path(name).symlink_metadata().unwrap().file_type();
    assert!(kind("lab.out/index.html").is_symlink() && kind("lab.out/summary.md").is_fifo());
}

#[test]
fn a_source_folder_stays_source_whatever_reports_lie_in_it() {
    let sandbox = noting("");
    for resumed in [0, 2] {
        sandbox.on_project("matrix --resume -o project/src").is(2, &format!("{resumed} of 2 results still hold"));
    }
    fs::remove_file(sandbox.path("project/src/lab-journal.jsonl")).unwrap();
    sandbox.on_project("matrix").is(2, "");
    assert!(sandbox.path("scratch/tree/src/run.json").exists());
}

#[test]
fn clean_leaves_what_the_user_put_in_the_scratch_folder() {
    let sandbox = noting("");
    sandbox.on_project("matrix").is(2, "");
    sandbox.write("scratch/models/weights", "mine");
    sandbox.lab("clean --scratch scratch").is(0, "Removed");
    assert_eq!(sandbox.snapshot("scratch").into_values().collect::<Vec<_>>().concat(), b"mine");
}

#[test]
fn nothing_is_built_behind_a_link_unless_link_names_it() {
    let sandbox = noting("build = 'cat src/k.sh >build/k.sh; cat src/k.sh >out; cat data/weights'\nlink = 'data'");
    for (target, link) in [("disk/k.sh", "build"), ("file", "out"), ("big/weights", "data")] {
        sandbox.write(&format!("outside/{target}"), "mine");
        symlink(sandbox.path("outside").join(target.split('/').next().unwrap()), sandbox.path("project").join(link))
            .unwrap();
    }
    symlink("..", sandbox.path("outside/disk/above")).unwrap();
    let before = sandbox.snapshot("outside");
    sandbox.on_project("matrix").is(2, "caught");
    assert_eq!(sandbox.snapshot("outside"), before);
    assert!(sandbox.path("scratch/tree/data").is_symlink());
    sandbox.write("outside/big/weights", "other weights");
    sandbox.on_project("matrix --resume").is(2, "0 of 2 results");
}

#[test]
fn results_outlive_a_refused_command_the_repeat_command_and_another_report() {
    let sandbox = noting("");
    let printed = sandbox.on_project("matrix").stdout;
    let (manifest, before) = (sandbox.read("project/lab.toml"), sandbox.snapshot("lab.out"));
    sandbox.write("project/lab.toml", &format!("exclude = 'data{{'\n{manifest}"));
    sandbox.on_project("matrix").is(1, "bad pattern");
    assert_eq!(sandbox.snapshot("lab.out"), before);
    sandbox.write("project/lab.toml", &manifest);
    sandbox.lab(printed.lines().find_map(|line| line.split_once("repeat with: lab ")).unwrap().1).is(2, "");
    sandbox.on_project("gate g -o other").is(0, "");
    sandbox.lab("report other").is(0, "");
    sandbox.write("ran", "");
    sandbox.on_project("matrix --resume").is(2, "2 of 2 results");
    assert_eq!(
        (sandbox.read("ran"), sandbox.outcomes("lab.out")),
        (String::new(), vec!["g/a caught".into(), "g/b missed".into()])
    );
}
