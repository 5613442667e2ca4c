use std::collections::BTreeSet;
use std::fmt::Write;
use std::fs;
use std::process::Command;

use exl3_mutants::auto::{self, Automatic, Runtime, Schemata, Unreadable};
use exl3_mutants::{AutoTarget, DOUBLING, DeviceKind, InnerPath};

use crate::source;

const EVERY_OPERATOR: &str = include_str!("every_operator.cu");

fn generate(text: &str, functions: &[&str]) -> Result<(Vec<Automatic>, Vec<Unreadable>), String> {
    let functions = functions.iter().map(|&name| name.to_owned()).collect();
    auto::generate(
        &source(&[("k.cu", text)]),
        &AutoTarget { functions, ..AutoTarget::whole(InnerPath::new("k.cu").unwrap()) },
    )
}

fn names(text: &str) -> Vec<String> {
    generate(text, &[]).unwrap().0.into_iter().map(|it| it.mutant.name).collect()
}

#[test]
fn every_operator_finds_a_site_and_every_name_is_its_own() {
    let (mutants, unreadable) = generate(EVERY_OPERATOR, &[]).unwrap();
    let operators: BTreeSet<_> = mutants.iter().filter_map(|it| it.mutant.operator.as_deref()).collect();
    let expected = "arithmetic bitwise cap comparison constant delete-store drop-barrier drop-guard \
                    drop-template-argument drop-wait index late-wait logical loop-bound narrow-float narrow-index \
                    narrow-integer narrow-sum pin-template-argument plain-atomic scale-store shuffle-offset \
                    signed-product swap-template-arguments";
    assert_eq!(operators, expected.split(' ').collect());
    assert_eq!(BTreeSet::from_iter(names(EVERY_OPERATOR)).len(), mutants.len());
    assert_eq!(unreadable, []);
}

/// One program holds each mutant in a namespace of its own, and the source with every variant.
#[test]
fn mutants_compile_with_warnings_as_errors_and_each_variant_computes_what_its_mutant_does() {
    let (files, (mutants, _)) = (source(&[("k.cu", EVERY_OPERATOR)]), generate(EVERY_OPERATOR, &[]).unwrap());
    let (Schemata { source, switches }, folder) =
        (Schemata::new(&files, &mutants, &Runtime::CpuDevice).unwrap(), tempfile::tempdir().unwrap());
    source.files.iter().for_each(|change| fs::write(folder.path().join(&change.file), &change.after).unwrap());
    let mut program = format!("{}\nnamespace real {{\n{EVERY_OPERATOR}}}\n", include_str!("automatic_host.h"));
    let mut main = r#"printf("%u %u\n", digest_of(real::launch, 0), digest_of(launch, 0));"#.to_owned();
    for (index, (automatic, variant)) in mutants.iter().zip(&switches).enumerate() {
        let text = String::from_utf8(automatic.mutant.apply(&files, DOUBLING).unwrap().files.remove(0).after).unwrap();
        let (prelude, text) = text.split_once("#line 1\n").unwrap_or(("", &text));
        writeln!(program, "{prelude}namespace m{index} {{\n{text}}}").unwrap();
        if let Some(id) = variant.filter(|it| it.has_switch).map(|it| it.id) {
            let digests = format!("digest_of(m{index}::launch, 0), digest_of(launch, {id})");
            writeln!(main, r#"printf("%u %u {}\n", {digests});"#, automatic.mutant.name).unwrap();
        }
    }
    let run = |program: &str, words: &str| {
        let output = Command::new(program).args(words.split_whitespace()).current_dir(&folder).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    };
    fs::write(folder.path().join("mutants.cpp"), program).unwrap();
    run("c++", "-std=c++17 -Wall -Wextra -Werror -Wno-unknown-pragmas -c mutants.cpp");
    let main = format!("#include \"mutants.cpp\"\n#include \"k.cu\"\nint main() {{ {main} }}");
    fs::write(folder.path().join("main.cpp"), main).unwrap();
    run("c++", "-std=c++17 -w main.cpp -o main");
    let printed = run(folder.path().join("main").to_str().unwrap(), "");
    let lines: Vec<Vec<_>> = printed.lines().map(|line| line.split(' ').collect()).collect();
    lines.iter().for_each(|line| assert_eq!(line[0], line[1], "{line:?}"));
    let changed = lines.iter().filter(|line| line[0] != lines[0][0]).count();
    assert!(changed * 10 > mutants.len() * 8, "only {changed} of {} change the result", mutants.len());
}

#[test]
fn names_survive_edits_elsewhere_in_the_file() {
    let edited = EVERY_OPERATOR
        .replace("constexpr int PITCH", "int added(int n) { return n + 1; }\n\nconstexpr int PITCH")
        .replace("    const int lane", "    for (int j = 0; j < 3; j++) count[j] = 1;\n    const int lane")
        .replace("threadIdx.x % 8 + ", "threadIdx.x%8 // why\r\n + ");
    let after = names(&edited);
    assert_eq!(Vec::from_iter(names(EVERY_OPERATOR).iter().filter(|name| !after.contains(name))), [""; 0]);
}

#[test]
fn macros_and_what_the_parser_cannot_read_are_reported_and_the_rest_is_mutated() {
    let text = "#define TWICE(x) \\\n  (x + x)\nint f(int a) {\n  a = a @ ) 7;\n  return a;\n}\nint g(int b) { return b - 1; }\n";
    let (mutants, unreadable) = generate(text, &[]).unwrap();
    assert_eq!(Vec::from_iter(unreadable.iter().map(|it| (it.line, it.end_line))), [(1, 2), (4, 4)]);
    assert_eq!(Vec::from_iter(mutants.iter().map(|it| it.line)), [7, 7]);
}

#[test]
fn branches_on_the_architecture_belong_to_one_device() {
    let text = "int f(int a) {\n#ifndef __CUDA_ARCH__\n  return -a;\n#elif __CUDA_ARCH__ >= 900\n  return ~a;\n#endif\n  return !a;\n}";
    let devices = generate(text, &[]).unwrap().0.into_iter().map(|it| (it.host_only, it.mutant.only_on));
    assert_eq!(Vec::from_iter(devices), [(true, None), (false, Some(DeviceKind::Cuda)), (false, None)]);
}

#[test]
fn functions_narrow_the_sites_and_an_unknown_one_is_an_error() {
    let (mutants, _) = generate(EVERY_OPERATOR, &["affine"]).unwrap();
    assert_eq!(Vec::from_iter(mutants.iter().map(|it| it.line)), [4, 4]);
    assert!(generate(EVERY_OPERATOR, &["afine"]).unwrap_err().contains("affine"));
}

#[test]
fn a_sample_follows_from_the_seed_and_a_larger_one_starts_with_it() {
    let sample = |count, seed| {
        let mut names = names(EVERY_OPERATOR);
        auto::sample(&mut names, count, seed, String::as_str);
        names
    };
    assert_eq!(sample(5, 1), sample(20, 1)[..5]);
    assert_ne!(sample(5, 1), sample(5, 2));
}

/// What the mutants of one operator do.
fn changes(operator: &str, text: &str) -> Vec<String> {
    let mutants = generate(text, &[]).unwrap().0.into_iter().map(|it| it.mutant);
    mutants.filter(|it| it.operator.as_deref() == Some(operator)).filter_map(|it| it.about).collect()
}

#[test]
fn a_name_says_how_large_a_value_gets() {
    let text = "void f(Args a, int* expert_ids) {
        int tokenId = a.next(), local_row = a.next(), lane_idx = a.next(), idx = threadIdx.x * 2, x = a.next();
        g(a.position + 1, (a.position + 1) % 4, a.rows, a.rows[x], a.rows_per_block * 2);
        for (int row = 0; row < a.num_rows; row++) expert_ids[row] = x;
        for (int i = 0; i < MAX_ROWS; i++) g(i);
    }";
    let cuts = [
        "`a.next()` is cut to 16 bits",
        "`a.position` is cut to 16 bits",
        "`a.num_rows` is cut to 8 bits",
        "`x` is cut to 8 bits",
    ];
    assert_eq!(changes("narrow-index", text), cuts);
    let caps =
        ["`a.num_rows` becomes `(a.num_rows < 1024 ? a.num_rows : 1024)`", "`row` becomes `(row < 1023 ? row : 1023)`"];
    assert_eq!(changes("cap", text), caps);
}

#[test]
fn only_sums_of_floats_are_kept_in_fp16() {
    let text = "void f(float x, float* p, int n) {
        float sum = 0, top = 0, sums[4];
        sum = fmaf(x, x, sum); top = fmaxf(top, x); top = x + 1; n += 1; p += n; mma(sums, x);
    }";
    assert_eq!(
        changes("narrow-sum", text),
        ["`sum = fmaf(x, x, sum)` keeps its sum in fp16", "`mma(sums, x)` keeps its sum in fp16"]
    );
}

#[test]
fn a_wait_moves_below_the_first_statement_that_touches_memory() {
    let text =
        "void f(int* p) { await_inputs(); int i = g(); int& r = p[0]; __syncthreads(); int x = p[i]; p[1] = x; }";
    let late = generate(text, &[]).unwrap().0.into_iter().find(|it| it.mutant.name.contains("late-wait")).unwrap();
    let after = late.mutant.apply(&source(&[("k.cu", text)]), DOUBLING).unwrap().files.remove(0).after;
    assert!(String::from_utf8(after).unwrap().ends_with("int x = p[i];\nawait_inputs(); p[1] = x; }"));
    assert_eq!(changes("late-wait", "int f(int* p) { wait(); return p[0]; }"), [""; 0]);
}

#[test]
fn a_clamp_gets_no_mutant_of_its_tie() {
    let text = "int f(int x, int top) { return (x > top ? top : x < -top ? -top : x) + (x > top ? 0 : x); }";
    assert_eq!(changes("comparison", text), ["`x > top` becomes `x >= top`"]);
}

#[test]
fn a_fingerprint_follows_the_function_what_it_names_and_what_names_it() {
    let text = "constexpr int K = 2;\nint f(int a) { int b = a * K; return b - 1; }\nint g() { return f(3); }\nint h() { return 4; }";
    let of_f = |old: &str, new: &str| generate(&text.replace(old, new), &["f"]).unwrap().0.remove(0).fingerprint;
    let original = of_f("", "");
    for (old, new) in [("b - 1", "b - 2"), ("K = 2", "K = 3"), ("f(3)", "f(4)")] {
        assert_ne!(of_f(old, new), original, "{old}");
    }
    for (old, new) in [("return 4", "return 5"), ("a * K;", "a*K; // why\n")] {
        assert_eq!(of_f(old, new), original, "{old}");
    }
}

#[test]
fn a_prefetch_has_no_mutants_unless_it_is_really_a_load() {
    let lines = |text: &str| {
        let (mutants, skipped) = generate(text, &[]).unwrap();
        (BTreeSet::from_iter(mutants.iter().map(|it| it.line)), Vec::from_iter(skipped.iter().map(|it| it.line)))
    };
    let caller = "\nvoid f(int* p, int n) {\n  if (n > 2) prefetch(p + 1);\n  p[n] = 1;\n}";
    assert_eq!(
        lines(&format!("void prefetch(int* p) {{ __builtin_prefetch(p + 4); }}{caller}")),
        ([4].into(), vec![1, 3])
    );
    assert_eq!(lines(&format!("void prefetch(int* p) {{ staged[0] = p[4]; }}{caller}")), ([1, 3, 4].into(), vec![]));
}
