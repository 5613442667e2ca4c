//! The parsers of the lab's own files, each with its samples.

use std::collections::BTreeMap;
use std::hint::black_box;

use exl3_mutants::auto::{self, Schemata};
use exl3_mutants::{
    AutoTarget, DOUBLING, Depth, FileChange, InnerPath, Manifest, Mutant, Patched, Tripwire, changed_files,
};
use exl3_record::{Run, merge};
use exl3_reports::Report;
use exl3_simulator::fuzz::{IMAGE_SAMPLES, PTX_SAMPLE, ptx_of, translates};

use super::{Parser, checkpoints, shown};

const KERNEL: &str = "// A {kernel}.\n__global__ void scale(float* out) {\n    float v = out[0];\n    out[0] = v;\n}\n\
    template <int N> void other() {\n    puts(\"}\");\n}";
const DIFF: &str = "diff --git a/k.cu b/k.cu\n--- a/k.cu\n+++ b/k.cu\n@@ -3,3 +3,3 @@ scale\n     float v = out[0];\n\
    -    out[0] = v;\n+    out[0] = (1 + {eps}) * v;\n }\n@@ -8 +8,2 @@\n-}\n\\ No newline at end of file\n+}\n+\n";
const MANIFEST: &str = r#"
build = "make"
env = { DIR = "{scratch}/ext" }
[gates.scale]
run = ["./test", "./other"]
metric = 'max = (\S+)'
tolerance = 1e-2
timeout = 120
mutants = ["double", "patched"]
auto = [{ file = "k.cu", functions = ["scale"] }]
[mutants.double]
file = "k.cu"
within = "scale"
find = "out[0]"
replace = "(1 + {eps}) * out[0]"
count = 2
[mutants.patched]
patch = "k.diff"
"#;

pub fn all() -> Vec<Parser> {
    let mut all = checkpoints::all();
    all.extend([manifest(), diff(), patcher(), operators(), waivers(), record(), tripwires()]);
    all.extend([of_text("ptx", &[PTX_SAMPLE], translates), fat_binaries()]);
    all
}

fn of_text(name: &'static str, samples: &[&str], accepts: impl Fn(&str) -> bool + Send + Sync + 'static) -> Parser {
    let samples = samples.iter().map(|&sample| sample.into()).collect();
    Parser { name, samples, accepts: Box::new(move |bytes| accepts(&String::from_utf8_lossy(bytes))) }
}

fn fat_binaries() -> Parser {
    let accepts = Box::new(|image: &[u8]| ptx_of(image).is_some());
    Parser { name: "fat binary", samples: IMAGE_SAMPLES.map(Vec::from).into(), accepts }
}

fn applies(mutant: &Mutant, kernel: &str) -> bool {
    let patched = mutant.apply(&BTreeMap::from([("k.cu".to_owned(), kernel.to_owned())]), DOUBLING);
    shown(patched.map(|patched| (patched.diff(), patched.files.iter().map(|file| file.lines()).collect::<Vec<_>>())))
}

fn parse_manifest(bytes: &[u8]) -> Result<Manifest, exl3_mutants::ManifestError> {
    Manifest::parse("lab.toml", bytes, &|_: &InnerPath| Ok(DIFF.into()))
}

/// The mutants of an accepted manifest are also applied.
fn manifest() -> Parser {
    let samples =
        [MANIFEST, include_str!("../../../examples/cmake/lab.toml"), include_str!("../../../lab/tests/traps/lab.toml")];
    let apply_all = |manifest: Manifest| manifest.mutants.iter().filter(|mutant| applies(mutant, KERNEL)).count();
    let accepts = move |bytes: &[u8]| shown(parse_manifest(bytes).map(apply_all));
    Parser { name: "manifest", samples: samples.map(Vec::from).into(), accepts: Box::new(accepts) }
}

fn diff() -> Parser {
    of_text("diff", &[DIFF, &DIFF.replace("a/k.cu", "\"a/k\\056cu\"")], |text| {
        shown(Mutant::from_diff("patch", text.as_bytes(), "/project".as_ref()).map(|mutant| applies(&mutant, KERNEL)));
        shown(
            changed_files(text.as_bytes(), "/project".as_ref())
                .map(|files| files.iter().filter_map(|it| it.undone(KERNEL.as_bytes())).count()),
        )
    })
}

/// Damaged source, in which `within` must find a function and a diff its place.
fn patcher() -> Parser {
    let mutants = parse_manifest(MANIFEST.as_bytes()).expect("the sample is valid").mutants;
    of_text("patcher", &[KERNEL], move |text| mutants.iter().filter(|mutant| applies(mutant, text)).count() > 0)
}

/// Damaged source, of which automatic mutants are made, applied and put behind switches.
fn operators() -> Parser {
    let samples =
        [KERNEL, include_str!("../../../engine/kernels/remember.cu"), include_str!("../../../engine/kernels/rope.cuh")];
    let target = AutoTarget::whole(InnerPath::new("k.cu").expect("the name is valid"));
    of_text("operators", &samples, move |text| {
        let source = BTreeMap::from([("k.cu".to_owned(), text.to_owned())]);
        shown(exl3_mutants::probes(&target, text.as_bytes()));
        auto::generate(&source, &target).is_ok_and(|(mutants, _)| {
            black_box(mutants.iter().filter(|it| it.mutant.apply(&source, DOUBLING).is_ok()).count());
            shown(Schemata::new(&source, &mutants, &auto::Runtime::CpuDevice))
        })
    })
}

fn waivers() -> Parser {
    let sample =
        "[[waiver]]\nmutant = \"a\"\nreason = \"why\"\n\n[[waiver]]\nmutant = 'a'\ngate = 'b'\nreason = 'so'\n";
    let accepts = |bytes: &[u8]| shown(Manifest::default().add_waivers("waivers.toml", bytes));
    Parser { name: "waivers", samples: vec![sample.into()], accepts: Box::new(accepts) }
}

/// An accepted record is also merged, compared and rendered.
fn record() -> Parser {
    let sample = include_str!("../../record/tests/record/version-1.json");
    let earlier = Run::from_json(sample).expect("the sample is valid");
    of_text("record", &[sample], move |text| {
        shown(Run::from_json(text).map(|run| {
            shown(merge(vec![("a".into(), run.clone()), ("b".into(), earlier.clone())]));
            let report = Report::new(run).compared_with(earlier.clone());
            black_box([report.html(), report.junit(), report.markdown(), report.terminal(true)]);
        }))
    })
}

/// A file before and after a change, parted by a form feed, and taken as each language in turn.
fn tripwires() -> Parser {
    let samples = [
        format!("{KERNEL}\x0c#if A\n{}\n#endif", KERNEL.replace("= v", "= a ? v : 0")),
        "def f(): x=1\x0cdef f(): x=2".into(),
    ];
    of_text("tripwires", &samples.each_ref().map(String::as_str), |text| {
        let Some((before, after)) = text.split_once('\x0c') else { return false };
        ["k.cu", "k.py", "k.rs", "k.sh"].iter().flat_map(|name| InnerPath::new(name)).all(|file| {
            let patched = Patched { files: vec![FileChange { file, before: before.into(), after: after.into() }] };
            black_box(Tripwire::new(&patched, Depth::Line, "/marks".as_ref(), None)).is_some()
        })
    })
}
