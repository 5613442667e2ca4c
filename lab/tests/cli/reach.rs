//! `lab reach`.

use crate::exec::CACHE;
use crate::sandbox::{Ran, Sandbox};

const LIBRARY: &str = "\
int both(void) { return 0; }
int tested(void) { return both(); }
int idle(void) { return 0; }
";
const SCRIPT: &str = "\
'''A docstring.'''
from __future__ import annotations
import sys
def served():
    '''Another.'''
class Model:
    @(lambda description: lambda it: it)(description='a kernel')
    def checked(self): return 1
served() if sys.argv[1] == 'serve' else Model().checked()
";
const MANIFEST: &str = "\
build = ['cc -Wall -Wextra -Werror -shared -fPIC src/k.c -o k.so', 'cc m.c ./k.so -o m']
[gates.g]
run = './m test'
[reach]
files = ['src/*']
production = './m'
";

fn project() -> Sandbox {
    let main = "int both(void), tested(void);\nint main(int n, char** w) { return n > 1 ? tested() : both(); }";
    Sandbox::with(&[("src/k.c", LIBRARY), ("m.c", main), ("lab.toml", MANIFEST)])
}

fn reached(ran: &Ran) -> Vec<String> {
    let line =
        |it: &serde_json::Value| format!("{} {}", it["name"].as_str().unwrap(), it["reached_by"].as_str().unwrap());
    ran.json()["functions"].as_array().unwrap().iter().map(line).collect()
}

#[test]
fn a_function_that_only_tests_run_fails_the_run_unless_it_is_allowed() {
    let sandbox = project();
    let ran = sandbox.on_project("reach --json");
    assert_eq!(reached(ran.is(2, "")), ["both production", "tested tests", "idle nothing"]);
    let tested = &ran.json()["functions"][1];
    assert_eq!((&tested["file"], &tested["line"], &tested["tests"][0]), (&"src/k.c".into(), &2.into(), &"g".into()));
    assert!(sandbox.read("lab.out/junit.xml").contains("tests-only"));
    sandbox.lab("report lab.out -o again").is(2, "Only tests run tested");

    sandbox.write("project/lab.toml", &format!("{MANIFEST}allow = [{{ function = 'tested', reason = 'an aid' }}]"));
    sandbox.on_project("reach").is(0, "allowed: an aid");
    sandbox.write("project/lab.toml", &format!("{MANIFEST}allow = [{{ function = 'tested', reason = ' ' }}]"));
    sandbox.on_project("reach").is(1, "needs a reason");
}

#[test]
fn a_function_that_has_become_tests_only_is_worse() {
    let sandbox = project();
    sandbox.on_project("reach -o later").is(2, "");
    sandbox.write("project/lab.toml", &MANIFEST.replace("production = './m'", "production = './m test'"));
    sandbox.on_project("reach -o earlier").is(0, "");
    sandbox.lab("report later --fail-on worse --against earlier").is(2, "newly tests-only");
    sandbox.lab("report later --fail-on worse --against later").is(0, "Nothing got worse");
}

#[test]
fn tests_that_load_no_marked_file_pass_nothing() {
    let sandbox = project();
    sandbox.write("project/lab.toml", &MANIFEST.replace("./m test", "true"));
    sandbox.on_project("reach").is(4, "loaded none of the marked files");
}

#[test]
fn production_that_fails_or_loads_no_marked_file_shows_nothing() {
    let sandbox = project();
    for (production, why) in [("./m; false", "exited with code 1"), ("true", "loaded none of the marked files")] {
        sandbox.write(
            "project/lab.toml",
            &MANIFEST.replace("production = './m'", &format!("production = '{production}'")),
        );
        sandbox.on_project("reach").is(4, why);
        assert_eq!(sandbox.record("lab.out")["functions"], serde_json::json!([]));
    }
    sandbox.write("project/lab.toml", "[gates.g]\nrun = 'true'");
    sandbox.on_project("reach").is(1, "needs a [reach] table");
}

#[test]
#[ignore = "needs python3"]
fn python_functions_are_marked_too() {
    let manifest = "[gates.g]\nrun = 'python3 m.py check'\n[reach]\nfiles = 'm.py'\nproduction = 'python3 m.py serve'";
    let sandbox = Sandbox::with(&[("m.py", SCRIPT), ("lab.toml", manifest)]);
    assert_eq!(reached(sandbox.on_project("reach --json").is(2, "")), ["served production", "checked tests"]);
    let original = "production = 'python3 $SANDBOX/project/m.py serve'";
    sandbox.write("project/lab.toml", &manifest.replace("production = 'python3 m.py serve'", original));
    sandbox.on_project("reach").is(4, "opens m.py in the project itself");
    sandbox.write("project/lab.toml", &manifest.replace("m.py serve", "m.py serve; cat $SANDBOX/project/m.py"));
    sandbox.on_project("reach").is(2, "Only tests run checked");
}

#[test]
#[ignore = "needs cmake, ninja and doctest; with nvcc its kernels are CUDA"]
fn the_example_has_a_forward_pass_and_a_kernel_that_only_tests_run() {
    let sandbox = Sandbox::with_example("reach");
    let ran = Ran::from(sandbox.command("reach --json -d project --scratch scratch").env("LAB_CACHE", CACHE));
    let expected = [
        "scale production",
        "activate production",
        "scale_and_activate tests",
        "forward production",
        "forward_fused tests",
        "is_finite tests",
        "dump_tensor nothing",
        "main production",
    ];
    assert_eq!(reached(ran.is(2, "")), expected);
}
