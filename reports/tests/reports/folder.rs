use std::fs;
use std::path::Path;

use exl3_record::{Mutant, Run};
use exl3_reports::{Report, RunFolder, read_run};

use crate::examples::*;

fn files(folder: &Path) -> Vec<String> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        if entry.path().is_dir() {
            found.extend(files(&entry.path()).iter().map(|inner| format!("{name}/{inner}")));
        } else {
            found.push(name);
        }
    }
    found.sort();
    found
}

fn write(run: Run, folder: &Path) {
    RunFolder::claim(folder).unwrap().write(&Report::new(run)).unwrap();
}

#[test]
fn a_new_run_replaces_the_old_one_and_nothing_else() {
    let folder = tempfile::tempdir().unwrap();
    write(mixed(), folder.path());
    assert_eq!(read_run(folder.path()).unwrap().to_json(), mixed().to_json());
    fs::write(folder.path().join("log/mine.log"), "keep").unwrap();

    write(main_job(), folder.path());
    let expected = [
        "diff/moe-fused/double-intermediate.diff",
        "index.html",
        "junit.xml",
        "lab-journal.jsonl",
        "log/mine.log",
        "log/moe-fused/baseline.log",
        "log/moe-fused/double-intermediate.log",
        "run.json",
        "summary.md",
    ];
    assert_eq!(files(folder.path()), expected);
    assert_eq!(fs::read_to_string(folder.path().join(expected[0])).unwrap(), main_job().gates[0].mutants[0].diff);
}

#[test]
fn no_name_leaves_the_folder_or_takes_the_file_of_another() {
    let names = ["../../../up", "/root", "..", "", "a/b", "a:b", "A_B", "baseline", HOSTILE, &"é".repeat(500)];
    let mut run = main_job();
    run.gates[0].name = "../..".into();
    run.gates[0].mutants = names.map(Mutant::new).into();
    let outer = tempfile::tempdir().unwrap();
    write(run, &outer.path().join("a/b/out"));
    let logs: Vec<_> = files(outer.path()).into_iter().filter(|file| file.ends_with(".log")).collect();
    assert_eq!(logs.len(), names.len() + 1);
    assert!(logs.iter().all(|log| log.starts_with("a/b/out/log/_._../")), "{logs:?}");
}

#[test]
fn errors_name_the_file_and_the_cause() {
    let folder = tempfile::tempdir().unwrap();
    let record = folder.path().join("run.json");
    let error = || read_run(folder.path()).unwrap_err().to_string();
    assert!(error().starts_with(&format!("cannot read {}: No such file", record.display())));
    fs::write(&record, r#"{"schema": 9}"#).unwrap();
    assert!(error().starts_with(&format!("cannot open {}: it has schema 9", record.display())));
    assert!(RunFolder::claim(&record).err().unwrap().to_string().starts_with("cannot write"));
}
