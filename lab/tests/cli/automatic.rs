use serde_json::Value;

use crate::sandbox::{Ran, Sandbox};

const KERNEL: &str = "\
int sum(int a, int b) { return a + b; }
int rest(int a, int b) { return a - b; }
int spare(int a, int b) { return a | b; }
int gpu(int a, int b) {
#ifdef __CUDA_ARCH__
    return a * b;
#endif
    return (void)b, a;
}
template <int N> int never() { return -N; }
int main(int, char** words) { return *words[1] == 's' ? sum(5, 2) != 7 : rest(5, 2) != 3; }
";

const MANIFEST: &str = "\
build = 'c++ -Wall -Wextra -Werror k.cpp -o test'
artifacts = ['test']
waivers = 'waivers.toml'
[gates.sum]
run = './test s'
auto = [{ file = 'k.cpp', functions = ['sum', 'rest', 'spare', 'gpu', 'never'] }]
[gates.rest]
run = './test r'
auto = [{ file = 'k.cpp', functions = ['sum', 'rest'] }]
";

fn mutants(record: &Value) -> Vec<&Value> {
    record["gates"].as_array().unwrap().iter().flat_map(|gate| gate["mutants"].as_array().unwrap()).collect()
}

#[test]
fn a_projects_automatic_mutant_is_caught_if_any_gate_catches_it_and_may_be_waived_by_name() {
    let sandbox = Sandbox::with(&[("k.cpp", KERNEL), ("lab.toml", MANIFEST), ("waivers.toml", "")]);
    sandbox.on_project("matrix --auto").is(2, "uncovered");
    let shorten = |line: &String| format!("{} {}", line.rsplit_once(':').unwrap().0, line.rsplit(' ').next().unwrap());
    let expected = [
        "sum/k.cpp:sum:arithmetic caught",
        "sum/k.cpp:spare:bitwise uncovered",
        "sum/k.cpp:gpu:arithmetic not-run",
        "sum/k.cpp:never:arithmetic uncovered",
        "rest/k.cpp:rest:arithmetic caught",
    ];
    assert_eq!(Vec::from_iter(sandbox.outcomes("lab.out").iter().map(shorten)), expected);

    let listed = sandbox.lab("list --auto --json -d project").json();
    let spare = listed["automatic"][2]["name"].as_str().unwrap();
    sandbox.write("project/waivers.toml", &format!("[[waiver]]\nmutant = '{spare}'\nreason = 'nothing calls it'"));
    sandbox.on_project(&format!("gate sum --mutate {spare}")).is(0, "waived");
    let code = listed["automatic"][2]["fingerprint"].as_str().unwrap();
    sandbox.write("project/waivers.toml", &format!("{}\ncode = '{code}'", sandbox.read("project/waivers.toml")));
    sandbox.on_project(&format!("gate sum --mutate {spare}")).is(0, "waived");
    sandbox.write("project/k.cpp", &KERNEL.replace("{ return a | b;", "{ a++; return a | b;"));
    sandbox.on_project(&format!("gate sum --mutate {spare}")).is(2, "waivers.toml:2 has lapsed");
    sandbox.write("project/k.cpp", &KERNEL.replace("a | b", "b | a"));
    sandbox.lab("list -d project").is(5, "matches no mutant of any gate; it may now be `k.cpp:spare:bitwise:");
}

#[test]
fn mutants_behind_switches_have_the_outcomes_of_their_own_builds_and_can_be_resumed() {
    let sandbox = Sandbox::with(&[]);
    let words = "gate sampler --mutate auto --sample 10 --device cpu --json";
    let first = sandbox.lab(words);
    assert!(!first.stderr.contains("warning"), "{first:?}");
    let record = first.json();
    let mut alone = "gate sampler --device cpu --json -o alone".to_owned();
    for (index, mutant) in mutants(&record).iter().enumerate() {
        sandbox.write(&format!("{index}.diff"), mutant["diff"].as_str().unwrap());
        alone += &format!(" --patch {index}.diff");
    }
    // A patch that changes no launched kernel is not built, and no waiver names it.
    let outcomes = |record: &Value| Vec::from_iter(mutants(record).iter().map(|it| it["outcome"] == "caught"));
    assert_eq!(outcomes(&sandbox.lab(&alone).json()), outcomes(&record));
    assert!(outcomes(&record).contains(&true) && outcomes(&record).contains(&false));
    let resumed = sandbox.lab(&format!("{words} --resume"));
    // One that only a GPU compiles has no result here.
    let results = mutants(&record).iter().filter(|it| it["left_out"].is_null()).count();
    assert_eq!(
        resumed.is(first.exit, &format!("{results} of {results} results still hold")).json()["score"],
        record["score"]
    );
}

#[test]
fn the_host_faults_still_match_the_engine() {
    let sandbox = Sandbox::with(&[]);
    let repository = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
    Ran::from(sandbox.command("list -d mutants/host").current_dir(repository)).is(0, "recompute-prefix");
}
