//! `lab cases` and `lab judge`. The diagnoses of every known fault are tested in `examples/numpy`.

use std::fs;

use exl3_checkpoint::{Checkpoint, Dtype, Linear, Matrix, Tensor, write_safetensors};
use exl3_oracle::{Rounding, Rows, linear};
use serde_json::Value;

use crate::sandbox::Sandbox;

/// Of 8 rows and 384 outputs.
const CASE: &str = "tile-8-part-2";

fn list(sandbox: &Sandbox) -> Value {
    serde_json::from_str(&sandbox.read("cases/cases.json")).unwrap()
}

fn names(sandbox: &Sandbox) -> Vec<String> {
    list(sandbox)["cases"].as_array().unwrap().iter().map(|case| case["name"].as_str().unwrap().to_owned()).collect()
}

fn inputs(sandbox: &Sandbox, case: &str) -> Checkpoint {
    Checkpoint::from_bytes(case, fs::read(sandbox.path(&format!("cases/{case}.safetensors"))).unwrap()).unwrap()
}

fn right(layer: Linear, x: &Rows) -> Rows {
    linear::apply(&layer, x, Rounding::FP16)
}

fn answer(sandbox: &Sandbox, case: &str, dtype: Dtype, subject: impl Fn(Linear, &Rows) -> Rows) {
    let inputs = inputs(sandbox, case);
    let y = subject(inputs.linear("w").unwrap(), &Rows::from_tensor(&inputs.tensor("x").unwrap()));
    let y = Tensor::from_f32("y", dtype, [y.count(), y.width()], &y.to_f32());
    fs::create_dir_all(sandbox.path("outputs")).unwrap();
    write_safetensors(sandbox.path(&format!("outputs/{case}.safetensors")), &[y]).unwrap();
}

/// Two cases of `exl3-linear`, of which the one that is not `CASE` has its right answer.
fn two_cases(options: &str) -> Sandbox {
    let sandbox = Sandbox::with(&[]);
    sandbox.lab(&format!("cases exl3-linear -o cases --max-rows 8 {options}")).is(0, "Wrote");
    let mut list = list(&sandbox);
    list["cases"].as_array_mut().unwrap().retain(|case| case["name"] == CASE || case["name"] == "resident-bias");
    sandbox.write("cases/cases.json", &list.to_string());
    answer(&sandbox, "resident-bias", Dtype::F16, right);
    sandbox
}

fn detail(sandbox: &Sandbox) -> String {
    let record = sandbox.record("lab.out");
    let cases = record["gates"][0]["baseline"]["cases"].as_array().unwrap();
    cases.iter().find(|case| case["name"] == CASE).unwrap()["detail"].as_str().unwrap().to_owned()
}

#[test]
fn only_a_whole_and_right_output_is_green() {
    let sandbox = two_cases("");
    let is_refused = |says: &str| {
        sandbox.lab("judge cases outputs").is(4, "");
        assert!(detail(&sandbox).contains(says), "{}", detail(&sandbox));
    };
    is_refused("no output");
    sandbox.write(&format!("outputs/{CASE}.safetensors"), "not tensors");
    is_refused("cannot be read");
    fs::copy(sandbox.path(&format!("cases/{CASE}.safetensors")), sandbox.path(&format!("outputs/{CASE}.safetensors")))
        .unwrap();
    is_refused("no tensor `y`");
    answer(&sandbox, CASE, Dtype::F32, |layer, x| right(layer, x).select(0..7));
    is_refused("should be [8, 384]");
    answer(&sandbox, CASE, Dtype::F32, |layer, x| {
        right(layer, x).map_rows(|row, y| {
            if row == 2 {
                y[5] = f64::NAN
            }
        })
    });
    is_refused("row 2 of 8, and in column 5");
    answer(&sandbox, CASE, Dtype::F32, right);
    sandbox.lab("judge cases outputs").is(0, "2 cases");
    sandbox.lab("judge cases nowhere").is(4, "");
    sandbox.lab("judge cases cases").is(1, "a folder of their own");
}

#[test]
fn declined_cases_are_counted_and_cannot_all_be() {
    let sandbox = two_cases("");
    sandbox.write(&format!("outputs/{CASE}.skip"), " \n");
    sandbox.lab("judge cases outputs").is(4, "");
    sandbox.write(&format!("outputs/{CASE}.skip"), "too many\r\nrows\n");
    sandbox.lab("judge cases outputs").is(0, "1 of 2 cases were declined: too many rows");
    sandbox.write("outputs/resident-bias.skip", "no bias");
    fs::remove_file(sandbox.path("outputs/resident-bias.safetensors")).unwrap();
    sandbox.lab("judge cases outputs").is(4, "2 of 2 cases were declined");
}

#[test]
fn a_red_case_names_its_fault_or_its_place() {
    let sandbox = two_cases("");
    let says = |says: &str, subject: &dyn Fn(Linear, &Rows) -> Rows| {
        answer(&sandbox, CASE, Dtype::F32, subject);
        sandbox.lab("judge cases outputs").is(4, says);
    };
    says("another codebook, 3inst", &|mut layer, x| {
        if let Matrix::Exl3(stored) = &mut layer.matrix {
            stored.marker = None;
        }
        right(layer, x)
    });
    says("whole output", &|layer, x| right(layer, x).map_rows(|_, y| y.iter_mut().for_each(|y| *y *= 1.5)));
    assert!(detail(&sandbox).contains("a factor of 1.5000"));
    says("128-column block 1 of 3", &|layer, x| right(layer, x).map_rows(|_, y| y[128..256].reverse()));
    says("rows 6-7 of 8 (the tail)", &|layer, x| {
        right(layer, x).map_rows(|row, y| {
            if row > 5 {
                y.fill(0.0)
            }
        })
    });
    says("the last 16 columns (the tail)", &|layer, x| right(layer, x).map_rows(|_, y| y[368..].fill(9.0)));
}

#[test]
fn the_tolerance_follows_the_declared_activations() {
    for (options, exit) in [("--activations bf16", 0), ("", 4), ("--activations f32", 4)] {
        let sandbox = two_cases(options);
        answer(&sandbox, CASE, Dtype::Bf16, right);
        sandbox.lab("judge cases outputs").is(exit, "");
        assert_eq!(detail(&sandbox).contains("within the rounding of --activations bf16"), exit == 4);
    }
}

#[test]
fn options_narrow_the_cases_and_layers_are_plain() {
    let sandbox = Sandbox::with(&[]);
    sandbox.lab("cases exl3-linear -o cases --bits 2.5 --bits 4 --codebook mul1 --max-rows 4").is(0, "too large");
    assert!(names(&sandbox).len() > 20);
    for name in names(&sandbox) {
        let inputs = inputs(&sandbox, &name);
        let tensors: Vec<_> = inputs.names().into_iter().filter(|&name| name != "w.bias").collect();
        assert_eq!(tensors, ["w.mul1", "w.suh", "w.svh", "w.trellis", "x"]);
        let (trellis, x) = (inputs.tensor("w.trellis").unwrap(), inputs.tensor("x").unwrap());
        assert!([40, 64].contains(&trellis.shape()[2]) && x.shape()[0] <= 4 && x.shape()[1] == 16 * trellis.shape()[0]);
    }
    for (words, says) in [
        ("logits", "those are exl3-linear"),
        ("exl3-linear --bits 9", "no rate"),
        ("exl3-linear --bits 2.5 --codebook mcg", "needs the mul1 codebook"),
        ("rope --checkpoint .", "takes no weights"),
        ("rope --max-rows 0", "no case"),
    ] {
        sandbox.lab(&format!("cases {words} -o other")).is(1, says);
    }
}

#[test]
fn cases_replace_only_the_labs_own_files_and_a_changed_one_is_refused() {
    let sandbox = Sandbox::with(&[]);
    sandbox.write("cases/notes.safetensors", "mine");
    sandbox.lab("cases rope -o cases").is(0, "Wrote");
    let first = sandbox.snapshot("cases");
    sandbox.lab("cases rope -o cases --seed 1").is(0, "Wrote");
    assert_ne!(sandbox.snapshot("cases"), first);
    sandbox.lab("cases router -o cases").is(0, "Wrote");
    sandbox.lab("cases rope -o cases").is(0, "Wrote");
    assert_eq!(sandbox.snapshot("cases"), first);

    sandbox.write("cases/queries-plain.safetensors", "mine");
    sandbox.write("other/cases.json", "{\"cases\": []}");
    let before = [sandbox.snapshot("cases"), sandbox.snapshot("other")];
    sandbox.lab("cases rope -o cases").is(1, "would overwrite queries-plain.safetensors");
    sandbox.lab("cases rope -o other").is(1, "would be overwritten");
    sandbox.lab("judge cases outputs").is(1, "has changed");
    assert_eq!([sandbox.snapshot("cases"), sandbox.snapshot("other")], before);
}

#[test]
fn every_gates_cases_can_be_read_back() {
    for gate in exl3_gates::outside::open_gates() {
        let sandbox = Sandbox::with(&[]);
        sandbox.lab(&format!("cases {} -o cases --max-rows 9", gate.name)).is(0, "Wrote");
        assert_eq!(list(&sandbox)["gate"], gate.name);
        sandbox.lab("judge cases outputs").is(4, "no output");
    }
}

#[test]
fn a_checkpoints_routed_experts_are_written_though_its_shared_one_has_another_rate() {
    let (sandbox, tiny) = (Sandbox::with(&[]), exl3_fixtures::path("tiny"));
    let words = format!("cases moe-fused -o cases --max-rows 6 --checkpoint {} --bits", tiny.display());
    sandbox.lab(&format!("{words} 3")).is(0, "Wrote");
    let real = inputs(&sandbox, "layers-0-ffn");
    assert!(real.linear("experts.0.w1").is_ok() && real.linear("shared_experts.w1").is_err());
    sandbox.lab(&format!("{words} 2")).is(1, "every case of the checkpoint's weights");
}

#[test]
fn the_verdict_says_how_many_cases_were_left_out_and_the_list_may_have_a_byte_order_mark() {
    let sandbox = two_cases("");
    answer(&sandbox, CASE, Dtype::F16, right);
    sandbox.write("cases/cases.json", &format!("\u{FEFF}{}", sandbox.read("cases/cases.json")));
    sandbox.lab("judge cases outputs").is(0, "agrees with the oracle in 2 of");
    assert!(sandbox.read("lab.out/summary.md").contains("more cases: too large"));
}

#[test]
fn a_mutant_that_leaves_a_case_with_no_output_is_caught() {
    let sandbox = two_cases("");
    answer(&sandbox, CASE, Dtype::F16, right);
    let adapter =
        "for f in $1/*.safetensors; do f=${f##*/}; cp $SANDBOX/outputs/$f $2 || echo no >$2/${f%.*}.skip; done\n";
    sandbox.write("project/adapter.sh", adapter);
    let manifest = "[gates.g]\noracle = { gate = 'exl3-linear', max_rows = 8 }\nrun = 'sh adapter.sh {cases} {outputs}'\n\
        mutants = ['m']\n[mutants.m]\nfile = 'adapter.sh'\nappend = 'rm $2/resident-bias.safetensors'";
    sandbox.write("project/lab.toml", manifest);
    sandbox.on_project("matrix").is(0, "it gave no output");
}
