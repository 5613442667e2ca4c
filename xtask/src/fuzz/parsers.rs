//! The parsers of the lab's own files and options, each with its samples.

use std::collections::BTreeMap;
use std::hint::black_box;

use exl3_mutants::auto::{self, Variants};
use exl3_mutants::{AutoTarget, DOUBLING, InnerPath, Manifest, Mutant, parse_diff};
use exl3_record::{Run, Shard, merge};
use exl3_reports::Report;
use exl3_runner::{DeviceChoice, parse_duration, parse_size};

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
    all.extend([manifest(), diff(), patcher(), operators(), waivers(), record(), prompt_ids(), options()]);
    all
}

fn of_text(name: &'static str, samples: &[&str], accepts: impl Fn(&str) -> bool + Sync + 'static) -> Parser {
    let samples = samples.iter().map(|&sample| sample.into()).collect();
    Parser { name, samples, accepts: Box::new(move |bytes| accepts(&String::from_utf8_lossy(bytes))) }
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
        shown(Mutant::from_diff("patch", text).map(|mutant| applies(&mutant, KERNEL)));
        shown(parse_diff(text).map(|files| files.iter().map(|file| file.paths()).collect::<Vec<_>>()))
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
    let target = AutoTarget { file: InnerPath::new("k.cu").expect("the name is valid"), functions: Vec::new() };
    of_text("operators", &samples, move |text| {
        let source = BTreeMap::from([("k.cu".to_owned(), text.to_owned())]);
        auto::generate(&source, &target).is_ok_and(|(mutants, _)| {
            black_box(mutants.iter().filter(|it| it.mutant.apply(&source, DOUBLING).is_ok()).count());
            shown(Variants::new(&source, &mutants))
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
    let sample = include_str!("../../../crates/record/tests/record/version-1.json");
    let earlier = Run::from_json(sample).expect("the sample is valid");
    of_text("record", &[sample], move |text| {
        shown(Run::from_json(text).map(|run| {
            shown(merge(vec![("a".into(), run.clone()), ("b".into(), earlier.clone())]));
            let report = Report::new(run).compared_with(earlier.clone());
            black_box([report.html(), report.junit(), report.markdown(), report.terminal(true)]);
        }))
    })
}

/// Our part is the decoding of the text, which prompt files share.
fn prompt_ids() -> Parser {
    let utf16 = "\u{FEFF}[0, 34]".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let accepts = |bytes: &[u8]| {
        exl3_checkpoint::decode_text(bytes).is_ok_and(|text| shown(serde_json::from_str::<Vec<u32>>(&text)))
    };
    Parser { name: "prompt-ids", samples: vec!["\u{FEFF}[0, 34]\r\n".into(), utf16], accepts: Box::new(accepts) }
}

fn options() -> Parser {
    of_text("options", &["1h30m", "90s", "8G", "cuda:1", "0/4"], |text| {
        let (device, shard) = (shown(text.parse::<DeviceChoice>()), shown(text.parse::<Shard>()));
        shown(parse_duration(text)) | shown(parse_size(text)) | device | shard
    })
}
