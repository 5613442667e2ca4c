use exl3_mutants::{DOUBLING, InnerPath, Mutant, changed_files};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::{parse, source};

fn mutant(file: &str, keys: &str) -> Mutant {
    parse(&format!("[mutants.m]\nfile = '{file}'\n{keys}"), &[]).unwrap().mutants.remove(0)
}

fn from_diff(diff: &str) -> Result<Mutant, String> {
    Mutant::from_diff("m", diff.as_bytes(), "/home/engine/kernels".as_ref())
}

fn applied(mutant: &Mutant, file: &str, text: &str) -> Result<String, String> {
    let mut patched = mutant.apply(&source(&[(file, text)]), DOUBLING).map_err(|stale| stale.0)?;
    Ok(String::from_utf8(patched.files.remove(0).after).unwrap())
}

fn edit(file: &str, text: &str, keys: &str) -> Result<String, String> {
    applied(&mutant(file, keys), file, text)
}

#[test]
fn text_must_match_as_often_as_the_mutant_says() {
    assert_eq!(edit("k.cu", "a\na\n", "find = 'a'\nreplace = '$0'\ncount = 2").unwrap(), "$0\n$0\n");
    assert!(edit("k.cu", "a\na\n", "find = 'a'\nreplace = 'b'").unwrap_err().contains("2 matches (line 1, 2)"));
    assert_eq!(edit("k.cu", "x", "find = 'a'\nreplace = 'b'").unwrap_err(), "k.cu: `a` does not occur");
    assert!(edit("k.cu", "a  = b", "find = 'a = b'\nreplace = ''").unwrap_err().contains("other white space"));
    assert!(edit("k.cu", "a", "find = 'a'\nreplace = 'a'").unwrap_err().contains("as it was"));
}

#[test]
fn within_finds_definitions_and_passes_over_calls_comments_and_strings() {
    let keys = "within = 'f'\nfind = 'X'\nreplace = 'Y'";
    for (file, text) in [
        ("k.cu", "void f(int);\n// f() { X }\nvoid g() { if (f(1)) { X; } }\nvoid f(int a) { puts(\"}\"); '}'; @ }\nX"),
        ("k.cu", "template <> __global__ void __launch_bounds__(32)\nf<2>\n(int a) noexcept\n{ {} @ } void ff() { X }"),
        ("k.cu", "#define f(a) \\\n  @\nX"),
        ("k.cu", "struct f { @ }; void g() { f<<<1, 2>>>(3); { X } }"),
        ("k.rs", "fn g() { if f(1) { X } }\nfn f<'a>(a: &'a u8) -> Result<[u8; 2], ()> { @ }"),
        (
            "k.py",
            "X\nclass A:\n    def f(\n        self,\n    ):\n        '''\ndoc'''\n\n# note\n        @\n    def g(self): X",
        ),
    ] {
        assert_eq!(edit(file, &text.replace('@', "X"), keys), Ok(text.replace('@', "Y")));
    }
    assert!(edit("k.cu", "void g() { f(X); }", keys).unwrap_err().contains("no definition of `f`"));
}

#[test]
fn edits_apply_in_order_and_eps_is_a_float_literal() {
    let scale =
        mutant("k.cu", "edits = [{ find = 'a', replace = 'b' }, { find = 'b', replace = '{eps}f' }, { append = 'z' }]");
    let patched = scale.apply(&source(&[("k.cu", "a")]), 0.00125).unwrap();
    assert_eq!(patched.files[0].after, b"1.250000e-3f\nz");
}

#[test]
fn a_crlf_source_matches_and_stays_crlf() {
    assert_eq!(
        edit("k.cu", "a\r\nb\r\nc\r\n", r#"edits = [{ find = "a\nb", replace = "x\ny" }]"#).unwrap(),
        "x\r\ny\r\nc\r\n"
    );
    let diff = from_diff("--- a/k\n+++ b/k\n@@ -1,2 +1,2 @@\n a\n-b\n+c\n").unwrap();
    assert_eq!(applied(&diff, "k", "a\r\nb\r\n").unwrap(), "a\r\nc\r\n");
}

#[test]
fn a_hunk_that_moved_applies_only_where_it_is_unambiguous() {
    let diff = from_diff("--- k.orig\t2026-01-01\n+++ k\t2026-01-01\n@@ -1,2 +1,2 @@\n a\n-b\n+c\n").unwrap();
    assert_eq!(applied(&diff, "k", "new\na\nb\n").unwrap(), "new\na\nc\n");
    assert!(applied(&diff, "k", "new\na\nb\na\nb\n").unwrap_err().contains("several places"));
    assert!(applied(&diff, "k", "a\nz\n").unwrap_err().contains("hunk 1 (line 1) does not match"));
}

#[test]
fn diffs_that_leave_the_tree_create_files_or_miscount_are_refused() {
    for (diff, expected) in [
        ("--- a/../k\n+++ b/../k\n@@ -1 +1 @@\n-a\n+b\n", "leaves the project"),
        ("--- /tmp/k\n+++ /tmp/k\n@@ -1 +1 @@\n-a\n+b\n", "leaves the project"),
        ("--- /dev/null\n+++ b/k\n@@ -0,0 +1 @@\n+b\n", "creates"),
        ("--- a/k\n+++ b/k\n@@ -1 +1 @@\n-a\n+b\n+c\n", "as many lines"),
        ("--- a/k\n+++ b/k\n@@ -1,2 +1,2 @@\n-a\n+b\n", "hunk"),
        ("hello", "not a unified diff"),
        ("", "changes no text"),
    ] {
        assert!(from_diff(diff).unwrap_err().contains(expected), "{diff}");
    }
}

#[test]
fn names_that_git_quotes_are_read() {
    let diff = b"--- \"a/k\\303\\251 1.cu\"\n+++ \"b/k\\303\\251 1.cu\"\n@@ -1 +1 @@\n-a\n+b\n";
    assert_eq!(changed_files(diff, "".as_ref()).unwrap()[0].paths[0].as_str(), "ké 1.cu");
}

#[test]
fn a_diff_goes_to_the_file_that_it_was_made_from() {
    let files = source(&[("src/k", "a\n"), ("src/k.new", "a\nb\n"), ("src/k.orig", "a\n"), ("k", "a\n")]);
    for (old, new) in [
        ("src/k", "src/k.new"),
        ("src/k.orig", "src/k"),
        ("src/k", "/tmp/k"),
        ("../elsewhere/k", "src/k"),
        ("a/src/k", "b/src/k"),
        ("before/src/k", "after/src/k"),
        ("a/engine/kernels/src/k", "b/engine/kernels/src/k"),
        ("/home/engine/kernels/src/k", "/tmp/k"),
    ] {
        let mutant =
            from_diff(&format!("--- {old}\t2026-01-01\n+++ {new}\t2026-01-01\n@@ -1 +1,2 @@\n a\n+b\n")).unwrap();
        assert_eq!(mutant.apply(&files, DOUBLING).unwrap().files[0].file.as_str(), "src/k", "{old} {new}");
    }
    let elsewhere = from_diff("--- a/other/k\n+++ b/other/k\n@@ -1 +1 @@\n-a\n+b\n").unwrap();
    assert!(elsewhere.apply(&files, DOUBLING).unwrap_err().0.contains("other/k: no such file"));
}

#[test]
fn a_diff_reads_the_same_coloured_and_in_utf16() {
    let plain = "diff --git a/k b/k\nindex 1..2 100644\n--- a/k\n+++ b/k\n@@ -1 +1 @@\n-a\n+b\n";
    let coloured: String = plain.lines().map(|line| format!("\x1b[1;31m{line}\x1b[m\n")).collect();
    let wide = |text: &str| {
        format!("\u{feff}{}", text.replace('\n', "\r\n")).encode_utf16().flat_map(u16::to_le_bytes).collect()
    };
    for saved in [wide(plain), wide(&coloured), coloured.into_bytes()] {
        assert_eq!(Mutant::from_diff("m", &saved, "".as_ref()), from_diff(plain));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_mutants_diff_reproduces_it(before in "[ab+@ \n-]{0,60}x[ab\n]{0,60}", new in "[ab+\n-]{0,9}", crlf: bool) {
        let before = if crlf { before.replace('\n', "\r\n") } else { before };
        let files = source(&[("k", &before)]);
        let patched = mutant("k", &format!("find = 'x'\nreplace = {new:?}")).apply(&files, DOUBLING).unwrap();
        let again = from_diff(&patched.diff()).unwrap().apply(&files, DOUBLING).unwrap();
        prop_assert_eq!(again, patched);
    }

    #[test]
    fn an_accepted_path_only_descends(text in r"(\.\.|\.|/|a|b){1,8}") {
        if let Ok(path) = InnerPath::new(&text) {
            let path: &std::path::Path = path.as_ref();
            prop_assert!(path.components().all(|part| matches!(part, std::path::Component::Normal(_))));
        }
    }

    #[test]
    fn a_diff_that_applies_adds_no_more_lines_than_it_holds(
        hunk in "@@ -[0-3](,[0-2])? \\+[0-3](,[0-2])? @@\n([ +é-][ab]\n){0,3}"
    ) {
        let diff = from_diff(&format!("--- a/k\n+++ b/k\n{hunk}"));
        if let Ok(text) = diff.and_then(|diff| applied(&diff, "k", "a\nb\n")) {
            let body: String = hunk.lines().skip(1).take_while(|line| !line.starts_with('é')).collect();
            prop_assert!(text.lines().count() <= 2 + body.matches('+').count());
        }
    }

    #[test]
    fn within_changes_nothing_before_the_name(text in "[fX(){}<>;\"'/* \n]{0,40}", file in "k\\.(cu|rs|py)") {
        if let Ok(edited) = edit(&file, &text, "within = 'f'\nfind = 'X'\nreplace = 'Y'") {
            prop_assert!(edited.find('f') < edited.find('Y'));
        }
    }
}
