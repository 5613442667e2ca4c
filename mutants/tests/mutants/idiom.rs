//! The ways in which real kernels store and clamp, in CUDA and in Triton, and the code that is not under test.

use exl3_mutants::{AutoTarget, DOUBLING, InnerPath, affected, auto};

use crate::source;

struct Made {
    /// The operator of each mutant, and its line once it is applied.
    changes: Vec<(String, String)>,
    left_alone: Vec<(usize, &'static str)>,
}

fn made(file: &str, text: &str, stores: &[&str]) -> Made {
    let (files, stores) = (source(&[(file, text)]), stores.iter().map(|&it| it.to_owned()).collect());
    let target = AutoTarget { stores, ..AutoTarget::whole(InnerPath::new(file).unwrap()) };
    let (mutants, skipped) = auto::generate(&files, &target).unwrap();
    let change = |it: &auto::Automatic| {
        let after = String::from_utf8(it.mutant.apply(&files, DOUBLING).unwrap().files.remove(0).after).unwrap();
        let line = after.rsplit("#line 1\n").next().unwrap().lines().nth(it.line - 1).unwrap();
        (it.mutant.operator.clone().unwrap(), line.trim().to_owned())
    };
    Made {
        changes: mutants.iter().map(change).collect(),
        left_alone: skipped.iter().map(|it| (it.line, it.why)).collect(),
    }
}

impl Made {
    fn by(&self, operator: &str) -> Vec<&str> {
        self.changes.iter().filter(|it| it.0 == operator).map(|it| it.1.as_str()).collect()
    }
}

#[test]
fn every_store_is_doubled_or_listed() {
    let text = "template <class T> __global__ void k(float* c, half2* h, T* out, Job* jobs, half4 v, float x) {
        *c++ = x;
        *h = sum;
        ((half4*) h)[t] = v;
        out[t] = static_cast<T>(x);
        atomicAdd(c + t, x);
        StoreAs(x, c + t);
        store_tile(c, x);
        jobs[t] = job;
        c[t] = 0.f;
        asm(\"st.global.f32 [%0], %1;\" :: \"l\"(c), \"f\"(x));
        jobs[t][0] += x;
    }";
    let made = made("k.cu", text, &["Store*"]);
    let doubled = [
        "*c++ = 2 * x;",
        "*h = lab::twice(sum);",
        "((half4*) h)[t] = lab::twice(v);",
        "out[t] = lab::twice(static_cast<T>(x));",
        "atomicAdd(c + t, lab::twice(x));",
        "StoreAs(lab::twice(x), c + t);",
        "jobs[t][0] += lab::twice(x);",
    ];
    assert_eq!(made.by("scale-store"), doubled);
    let reasons = [(8, "`stores`"), (9, "its type"), (10, "zero"), (11, "assembly")];
    assert_eq!(made.left_alone.len(), reasons.len());
    for ((line, why), (expected, word)) in made.left_alone.iter().zip(reasons) {
        assert!(*line == expected && why.contains(word), "{line}: {why}");
    }
}

#[test]
fn half_intrinsics_and_ternary_clamps_have_mutants() {
    let text = "void f(half2 a, half2 b, float x, float top) {
        a = __hmul2_rn(a, b);
        a = __hmin2(a, b);
        x = __low2float(a);
        x = (x > top) ? top : x;
        x = LIMIT > x ? x : LIMIT;
    }";
    let made = made("k.cu", text, &[]);
    assert_eq!(made.by("arithmetic"), ["a = __hadd2_rn(a, b);", "a = __hmax2(a, b);"]);
    assert_eq!(made.by("swap-halves"), ["x = __high2float(a);"]);
    let unclamped =
        ["a = (void(b), a);", "x = (void((x > top)), false) ? top : x;", "x = (void(LIMIT > x), true) ? x : LIMIT;"];
    assert_eq!(made.by("drop-guard"), unclamped);
    assert_eq!(made.by("comparison"), [""; 0]);
}

#[test]
fn text_tests_and_their_reference_are_left_alone_but_only_beside_a_test() {
    let code = "__global__ void k(int a) { g(-a); printf(\"%d\", a + 1); }
        std::string name(int n) { return \"k\" + std::to_string(n + 1); }
        int softmax_cpu(int a) { return ~a; }\n";
    let tests = "TEST(K, Works) { g(1); }\nTEST_CASE(\"k\") { g(2); }\nint main() { return g(3); }";
    let operators = |text: &str| Vec::from_iter(made("k.cu", text, &[]).changes.into_iter().map(|it| it.0));
    assert_eq!(operators(code), ["arithmetic", "bitwise"]);
    assert_eq!(operators(&format!("{code}{tests}")), ["arithmetic"]);
}

#[test]
fn triton_kernels_get_mutants_of_their_stores_masks_and_products() {
    let text = "import triton.language as T
@triton.jit
def k(p, q, n, B: T.constexpr):
    '''Adds 1 + 2.'''
    i = T.arange(0, B)
    x = T.load(p, mask=m, other=z)
    s = T.dot(x, x, s)
    T.store(q, s.to(T.float16), i < n)
def test_k():
    k(1 + 2)
";
    let made = made("k.py", text, &[]);
    assert_eq!(made.by("scale-store"), ["T.store(q, 2 * s.to(T.float16), i < n)"]);
    assert_eq!(made.by("delete-store"), ["pass"]);
    let unmasked = ["x = T.load(p, mask=m | ~m, other=z)", "T.store(q, s.to(T.float16), (i < n) | ~(i < n))"];
    assert_eq!(made.by("drop-guard"), unmasked);
    assert_eq!(made.by("arithmetic"), ["s = (2 * T.dot(x, x, s))", "s = T.dot(x, x, None)"]);
    assert_eq!(made.by("narrow-sum"), ["s = T.dot(x, x, s).to(T.float16).to(T.float32)"]);
    assert_eq!(made.by("constant"), [""; 0]);
}

#[test]
fn a_python_mutant_keeps_the_grouping_of_its_expression() {
    let made = made("k.py", "def f(a, b, c):\n    return a - b * c if a and not b else min(a, c)\n", &[]);
    let tail = |line: &str| line.trim_start_matches("return ").to_owned();
    let arithmetic = [
        "a + (b * c) if a and not b else min(a, c)",
        "a - (b + c) if a and not b else min(a, c)",
        "a - b * c if a and not b else max(a, c)",
    ];
    assert_eq!(Vec::from_iter(made.by("arithmetic").into_iter().map(tail)), arithmetic);
    assert_eq!(made.by("logical").len(), 2);
}

#[test]
fn a_change_in_python_bears_on_its_function_with_its_decorators() {
    let (file, text) = (InnerPath::new("k.py").unwrap(), b"N = 1\n@jit\ndef f():\n    return N\ndef g(): pass\n");
    assert_eq!(affected(&file, text, text, &[4..=4]).unwrap().lines, [2..=4]);
    assert!(affected(&file, &[b"import os\n", &text[..]].concat(), text, &[1..=1]).is_none());
}

#[test]
fn stores_that_take_no_value_to_double_are_listed() {
    for store in ["o = v", "n[0]++", "atomicMax(n, w)", "w = atomicSub(n, w)", "std::fill(n, n, w)"] {
        let made = made("k.cu", &format!("void k(int* n, float& o, float v, int w) {{\n{store};\n}}"), &[]);
        assert!(matches!(made.left_alone[..], [(2, why)] if why.starts_with("a store")), "{store}");
    }
    assert_eq!(made("k.py", "def k(p, v):\n    tl.atomic_max(p, v)\n", &[]).left_alone[0].0, 2);
}

#[test]
fn a_product_of_unknown_type_is_doubled_as_a_half2_can_be() {
    let made = made("k.cu", "__global__ void k(Params p) {\np.out[i] = p.a[i] * p.b[i];\n}", &[]);
    assert_eq!(made.by("scale-store"), ["p.out[i] = lab::twice(p.a[i] * p.b[i]);"]);
}

#[test]
fn an_if_that_splits_a_block_keeps_only_its_own_lines_for_the_gpu() {
    let text = "namespace engine { void split(int* o, int n) {\n#if __CUDA_ARCH__ >= 800\nif (n > 8) {\n#else\nif (n > 4) {\n#endif\n}\n}\n\
        void next(int* o) { *o = 1; }\n}\n";
    let target = AutoTarget::whole(InnerPath::new("k.cu").unwrap());
    let (mutants, _) = auto::generate(&source(&[("k.cu", text)]), &target).unwrap();
    assert!(mutants.iter().any(|it| it.line == 9));
    assert!(mutants.iter().all(|it| it.mutant.only_on.is_some() == (it.line == 3)));
}

#[test]
fn every_kernel_gets_the_probes_that_change_it_or_is_listed() {
    let faults = |text: &[u8]| {
        let probed = exl3_mutants::probes(&AutoTarget::whole(InnerPath::new("k.cu").unwrap()), text).unwrap();
        let of_kernel =
            |it: &exl3_mutants::Probed| Vec::from_iter(it.mutants.iter().map(|it| &it.name[13..])).join(" ");
        Vec::from_iter(probed.iter().map(of_kernel))
    };
    let heads: [&[u8]; 5] = [
        b"__global__ void __cluster_dims__(2, (1), 1)",
        b"__global__ void __maxnreg__(32)",
        b"#define ENTRY __global__\nENTRY void",
        b"MY_KERNEL void",
        b"__global__ void declared(int*);\n// Andr\xe9\n__global__ void",
    ];
    for head in heads {
        assert_eq!(faults(&[head, b" k(float* o) { o[0] = o[1]; }"].concat()), ["double nan skip"]);
    }
    assert_eq!(faults(b"__global__ void k(float* o, bool* b) { o[0] = 0.f; b[0] = o[1] > 0; }"), ["nan skip"]);
    assert_eq!(faults(b"__global__ void k(float* o) ) ( { "), [""]);
}
