use std::time::Duration;

use exl3_mutants::{DeviceKind, Hazard, Manifest, SourceFiles, catalogue};

use crate::{parse, source};

const EVERY_KEY: &str = r#"
root = ".."
setup = "cmake -B build"
build = "ninja"
build_timeout = 90
artifacts = ["build/test"]
env = { A = "1", B = "{scratch}/ext" }
exclude = ["models/"]
waivers = "waivers.toml"

[gates.moe]
about = "experts"
run = ["one", "two"]
metric = 'max \|diff\| = (\S+)'
tolerance = 1
timeout = 0.5
expect = "ok"
skip_if = "skipped"
fail_if = "FAILED"
control = true
mutants = ["double", "several"]
floor = "scale"
auto = [{ file = "src/moe.cu", functions = ["fused_moe"] }]

[gates.attention]
run = "three"
build = "make"
artifacts = []
env = { A = "2" }

[mutants.double]
file = "./src/moe.cu"
find = """
a
b"""
replace = "c"
within = "fused_moe"
count = 18
class = "scale"
about = "twice"
only_on = "cuda"
faults = true

[mutants.several]
file = "src/moe.cu"
edits = [{ find = "a", replace = "b" }, { file = "other.cu", append = "c" }]
harmless = true

[mutants.scale]
patch = "scale.diff"
hangs = true
unlaunched = true
"#;

const BESIDE: &[(&str, &str)] = &[
    ("scale.diff", "--- a/x\n+++ b/x\n@@ -1 +1 @@\n-v\n+v * (1 + {eps})\n"),
    ("waivers.toml", "[[waiver]]\nmutant = \"double\"\ngate = \"moe\"\nreason = \"cancels\"\n"),
];

#[test]
fn every_key_is_read_and_gates_override_the_project() {
    let manifest = parse(EVERY_KEY, BESIDE).unwrap();
    let [moe, attention] = &manifest.gates[..] else { panic!("two gates") };
    assert_eq!((moe.run.len(), moe.build[0].as_str(), moe.artifacts.len()), (2, "ninja", 1));
    assert_eq!((moe.tolerance, moe.timeout, moe.control), (Some(1.0), Some(Duration::from_millis(500)), true));
    assert_eq!((attention.build[0].as_str(), attention.artifacts.len()), ("make", 0));
    assert_eq!((attention.env["A"].as_str(), attention.env["B"].as_str()), ("2", "{scratch}/ext"));
    let double = manifest.mutant("double").unwrap();
    assert_eq!((double.only_on, double.hazard), (Some(DeviceKind::Cuda), Some(Hazard::Faults)));
    assert!(matches!(&double.change, exl3_mutants::Change::Edits(edits) if edits[0].file.as_str() == "src/moe.cu"));
    assert_eq!(manifest.floor_mutant(moe).unwrap().name, "scale");
    assert_eq!(manifest.waiver("moe", "double").unwrap().place, "waivers.toml:2");
    assert!(manifest.waiver("attention", "double").is_none());
}

#[test]
fn files_saved_on_windows_read_the_same() {
    let plain = parse(EVERY_KEY, BESIDE).unwrap();
    let windows = format!("\u{feff}{}", EVERY_KEY.replace('\n', "\r\n"));
    let wide: Vec<_> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [windows.as_bytes(), &wide] {
        let read = Manifest::parse("lab.toml", bytes, &|path| source(BESIDE).read(path)).unwrap();
        assert_eq!(format!("{read:?}"), format!("{plain:?}"));
    }
}

#[test]
fn mistakes_name_the_file_the_line_and_the_cure() {
    let gate = "[gates.g]\nrun = 'x'\n";
    let mutant = "[mutants.double]\nfile = 'a'\nfind = 'a'\nreplace = 'b'\n";
    for (text, expected) in [
        ("\nbiuld = 'x'".to_owned(), "lab.toml:2: unknown key `biuld`; did you mean `build`?"),
        (format!("{gate}tolerence = 1"), "lab.toml:3: unknown key `tolerence`; did you mean `tolerance`?"),
        (format!("{mutant}whithin = 'f'"), "lab.toml:5: unknown key `whithin`; did you mean `within`?"),
        (format!("{mutant}only_on = 'cdua'"), "lab.toml:5: unknown value `cdua`; did you mean `cuda`?"),
        (
            "build =\u{a0}'x'".to_owned(),
            "lab.toml:1: missing opening quote, expected `'` (the line has a no-break space",
        ),
        ("[gate.g]".to_owned(), "lab.toml:1: unknown key `gate`; did you mean `gates`?"),
        (
            format!("{gate}mutants = ['doubel']\n{mutant}"),
            "lab.toml:3: unknown mutant `doubel`; did you mean `double`?",
        ),
        (format!("{gate}floor = 'double'\n{mutant}"), "lab.toml:3: the floor mutant `double` holds no {eps}"),
        (format!("{gate}metric = 'error'"), "lab.toml:1: gate `g`: `metric` needs a group"),
        (format!("{gate}expect = '('"), "lab.toml:3: not a regular expression"),
        (format!("{gate}timeout = -1"), "lab.toml:3: a time limit is"),
        (format!("{gate}tolerance = nan"), "lab.toml:3: `tolerance` must be"),
        (format!("{gate}artifacts = ['/bin/sh']"), "lab.toml:3: the path `/bin/sh` leaves the project"),
        ("\n[gates.g]".to_owned(), "lab.toml:2: gate `g`: it needs `run`"),
        (mutant.replace("file = 'a'", "file = 'a/../../b'"), "lab.toml:2: the path `a/../../b` leaves the project"),
        (mutant.replace("replace = 'b'", ""), "lab.toml:1: mutant `double`: `find` and `replace` go together"),
        (format!("{mutant}patch = 'p'"), "lab.toml:1: mutant `double`: it needs exactly one of"),
        (format!("{mutant}arch = 'sm_90'"), "lab.toml:1: mutant `double`: `arch` is a name such as"),
        (format!("{mutant}only_on = 'cuda'\narch = 'sm_90a'"), "lab.toml:1: mutant `double`: `arch` is a name such as"),
        (format!("{mutant}count = 0"), "lab.toml:1: mutant `double`: `count` must be"),
        (mutant.replace("double", "all"), "lab.toml:1: mutant `all`: choose another name"),
        ("[mutants.m]\npatch = 'gone.diff'".to_owned(), "lab.toml:1: mutant `m`: cannot read gone.diff"),
    ] {
        let message = parse(&text, &[]).unwrap_err().to_string();
        assert!(message.starts_with(expected), "{text}\n{message}");
    }
}

#[test]
fn a_waiver_needs_a_reason() {
    let error = parse("waivers = 'w'", &[("w", "[[waiver]]\nmutant = 'm'\nreason = ' '")]).unwrap_err();
    assert_eq!(error.to_string(), "w:2: the waiver of `m` needs a reason");
}

#[test]
fn parts_of_a_catalogue_extend_a_gate_but_share_no_mutant() {
    let part = |name: &str| format!("[gates.g]\nmutants = ['{name}']\n[mutants.{name}]\nfile = 'k'\nappend = 'x'");
    let merge = |first: &str, second: &str| {
        let parts = [("a.toml".to_owned(), first.as_bytes()), ("b.toml".to_owned(), second.as_bytes())];
        Manifest::merge(&parts, &|path| source(&[]).read(path))
    };
    assert_eq!(merge(&part("z"), &part("y")).unwrap().gate("g").unwrap().mutants, ["z", "y"]);
    let error = merge(&part("z"), &part("z")).unwrap_err();
    assert_eq!(error.to_string(), "b.toml:3: mutant `z`: another file defines it too");
}

#[test]
fn every_mutant_of_the_catalogue_says_what_it_imitates() {
    for mutant in catalogue().unwrap().mutants {
        assert!(mutant.about.is_some(), "{} has no `about`", mutant.name);
    }
}
