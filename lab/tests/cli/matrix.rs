//! Selecting, splitting, resuming and merging.

use crate::sandbox::{Ran, Sandbox};

/// Two gates over two files, one of which includes a header through another. Each mutant notes that it ran.
fn project(more: &str) -> Sandbox {
    let mut manifest = format!(
        "{more}\n[gates.a]\nrun = 'sh test_a.sh'\nmutants = ['a1', 'a2', 'a3']\n[gates.b]\nrun = 'sh test_b.sh'\nmutants = ['b1', 'b2']\n"
    );
    for name in ["a1", "a2", "a3", "b1", "b2"] {
        manifest += &format!("[mutants.{name}]\nfile = 'src/{}.sh'\nappend = 'fault={name}'\n", &name[..1]);
    }
    let test = |file: &str| {
        format!(
            ". src/{file}.sh; [ $fault ] || exit 0\necho $fault >>$SANDBOX/ran; [ $fault = a3 -a -e $SANDBOX/slow ] && sleep 60\nexit 1"
        )
    };
    Sandbox::with(&[
        ("lab.toml", &manifest),
        ("src/a.sh", "#include \"near.cuh\"\n"),
        ("src/near.cuh", "#include <shared/far.cuh>\n"),
        ("include/shared/far.cuh", ""),
        ("src/b.sh", ""),
        ("test_a.sh", &test("a")),
        ("test_b.sh", &test("b")),
    ])
}

#[test]
fn shards_are_even_and_merge_only_when_whole_and_of_one_source() {
    let sandbox = project("");
    for shard in 0..2 {
        sandbox.on_project(&format!("matrix --shard {shard}/2 -o project/s{shard}")).is(0, "");
        sandbox.write(&format!("project/shard{shard}.log"), "output that was sent to a file");
    }
    assert_eq!(sandbox.outcomes("project/s0"), ["a/a1 caught", "a/a3 caught", "b/b2 caught"]);
    assert_eq!(sandbox.outcomes("project/s1"), ["a/a2 caught", "b/b1 caught"]);
    sandbox.lab("report project/s0 project/s1 -o merged").is(0, "PASS");
    assert_eq!(sandbox.outcomes("merged").len(), 5);
    sandbox.lab("report project/s0").is(1, "shard 1/2 is missing");
    sandbox.lab("report project/s0 project/s1 project/s1").is(1, "repeated");
    sandbox.lab("report project/s0 project/s1 -o project/s0").is(1, "one of its inputs");
    sandbox.write("b.diff", "--- a/src/b.sh\n+++ b/src/b.sh\n@@ -0,0 +1 @@\n+new\n");
    sandbox.on_project("matrix --shard 1/2 --in-diff b.diff -o other").is(0, "");
    sandbox.lab("report project/s0 other").is(1, "shards of different selections");
    sandbox.write("project/src/b.sh", "# edited\n");
    sandbox.on_project("matrix --shard 1/2 -o project/s1").is(0, "");
    sandbox.lab("report project/s0 project/s1").is(1, "different source");
}

#[test]
fn in_diff_keeps_what_a_change_touches_through_headers_and_tests() {
    let sandbox = project("");
    let selected = |file: &str, exit: i32| {
        sandbox.write("change.diff", &format!("--- a/{file}\n+++ b/{file}\n@@ -0,0 +1 @@\n+new\n"));
        sandbox
            .on_project("matrix --in-diff change.diff")
            .is(exit, if file == "README.md" { "nothing to test" } else { "" });
        sandbox.outcomes("lab.out").iter().map(|outcome| &outcome[2..4]).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(selected("src/b.sh", 0), "b1 b2");
    assert_eq!(selected("above/include/shared/far.cuh", 0), "a1 a2 a3");
    assert_eq!(selected("test_b.sh", 0), "b1 b2");
    assert_eq!(selected("lab.toml", 0), "a1 a2 a3 b1 b2");
    assert_eq!(selected("conftest.py", 0), "a1 a2 a3 b1 b2");
    assert_eq!(selected("README.md", 0), "");
}

#[test]
fn in_diff_sees_a_test_that_no_command_names_and_a_change_that_shows_no_lines() {
    let sandbox = project("[gates.finder]\nrun = 'for t in *_a.*; do sh $t || exit; done'\nmutants = ['a1']");
    for diff in [
        "--- a/test_a.sh\n+++ b/test_a.sh\n@@ -1 +1 @@\n-exit 1\n+exit 0\n",
        "diff --git a/golden.bin b/golden.bin\nindex 1111111..2222222 100644\nBinary files a/golden.bin and b/golden.bin differ\n",
        "diff --git a/test_a.sh b/test_a.sh\nold mode 100755\nnew mode 100644\n",
        "diff --git a/test_c.sh b/c.sh\nsimilarity index 100%\nrename from test_c.sh\nrename to c.sh\n",
        "Only in a: test_c.sh\n",
        "Submodule vendor 1111111..2222222:\n",
    ] {
        sandbox.write("change.diff", diff);
        sandbox.on_project("matrix --in-diff change.diff").is(0, "");
        assert!(sandbox.outcomes("lab.out").contains(&"finder/a1 caught".to_owned()), "{diff}");
    }
}

#[test]
fn resume_runs_what_max_time_left_and_whatever_a_change_bears_on() {
    let sandbox = project("");
    let ran = |words: &str, exit: i32| {
        sandbox.write("ran", "");
        sandbox.on_project(words).is(exit, "");
        let mut ran: Vec<_> = sandbox.read("ran").lines().map(|name| format!("{name} ")).collect();
        ran.dedup();
        ran.concat()
    };
    sandbox.write("slow", "");
    assert_eq!(ran("matrix --max-time 4s", 5), "a1 a2 a3 ");
    assert_eq!(sandbox.record("lab.out")["state"], "stopped");
    std::fs::remove_file(sandbox.path("slow")).unwrap();
    assert_eq!(ran("matrix --resume", 0), "a3 b1 b2 ");
    assert_eq!(ran("matrix --resume", 0), "");
    assert!(sandbox.outcomes("lab.out").iter().all(|outcome| outcome.ends_with("caught")));
    assert_eq!(ran("matrix --resume --seed 1", 0), "a1 a2 a3 b1 b2 ");
    sandbox.write("project/include/shared/far.cuh", "edited");
    assert_eq!(ran("matrix --resume --seed 1", 0), "a1 a2 a3 ");
    sandbox.write("project/test_b.sh", &(sandbox.read("project/test_b.sh") + "\n"));
    assert_eq!(ran("matrix --resume --seed 1", 0), "b1 b2 ");
}

#[test]
fn a_gate_with_no_mutant_fails_the_matrix_and_a_blind_control_does_not() {
    project("[gates.bare]\nrun = 'true'").on_project("matrix").is(2, "no mutant");
    let sandbox = project("[gates.blind]\nrun = '. src/a.sh'\ncontrol = true\nmutants = ['a1']");
    sandbox.on_project("matrix").is(0, "missed");
    sandbox.on_project("gate blind --mutate all").is(2, "missed");
}

#[test]
fn a_waiver_excuses_one_mutant_and_must_match_one() {
    let sandbox = project("waivers = 'waivers.toml'\n[gates.blind]\nrun = '. src/a.sh'\nmutants = ['a1']");
    sandbox.write("project/waivers.toml", "[[waiver]]\nmutant = 'a1'\nreason = 'it cancels'");
    sandbox.on_project("gate blind --mutate all").is(0, "it cancels");
    sandbox.on_project("gate blind --mutate a2").is(2, "missed");
    sandbox.write("project/waivers.toml", "[[waiver]]\nmutant = 'a2'\ngate = 'blind'\nreason = 'it cancels'");
    sandbox
        .on_project("gate a --mutate all")
        .is(0, "waivers.toml:2: the waiver of `a2` matches no mutant of gate `blind`");
    sandbox.lab("list -d project").is(5, "STALE: waivers.toml:2");
}

#[test]
fn a_mutant_for_the_other_device_is_listed_as_left_out() {
    let gate = "[gates.c]\nrun = 'sh test_b.sh'\nmutants = ['b1', 'wide']";
    let sandbox = project(&format!("{gate}\n[mutants.wide]\nfile = 'src/b.sh'\nappend = 'x'\nonly_on = 'cuda'"));
    sandbox.on_project("matrix").is(0, "left out here: only a GPU can expose it");
    sandbox.on_project("gate c --mutate wide").is(1, "no selected mutant can run on this device");
}

#[test]
fn the_wrong_card_or_none_fails_the_job() {
    let sandbox = project("");
    sandbox.on_project("matrix --require-arch sm_110").is(1, "--require-arch sm_110: the device is cpu");
    sandbox.on_project("matrix --device cuda").is(1, "--device cuda");
    sandbox.on_project(&format!("matrix --require-arch {}", std::env::consts::ARCH)).is(0, "");
}

#[test]
fn compare_shows_a_mutant_newly_missed() {
    let sandbox = project("");
    sandbox.on_project("matrix -o earlier").is(0, "");
    sandbox.write("project/test_b.sh", ". src/b.sh");
    sandbox.on_project("matrix").is(2, "");
    sandbox.lab("report lab.out --compare earlier").is(2, "Worse since the earlier run");
}

#[test]
fn on_github_a_miss_is_annotated_and_standard_output_stays_json() {
    let sandbox = project("[gates.blind]\nrun = '. src/a.sh'\nmutants = ['a1']");
    let mut command = sandbox.command("gate blind --mutate all -d project --json");
    command.env("GITHUB_ACTIONS", "true").env("GITHUB_WORKSPACE", sandbox.path(""));
    let ran = Ran::from(command.env("GITHUB_STEP_SUMMARY", sandbox.path("summary")));
    assert_eq!(ran.is(2, "::error file=project/src/a.sh,line=").json(), sandbox.record("lab.out"));
    assert!(sandbox.read("summary").contains("missed"));
}
