//! Builds one kernel into a shared library with the host's C++ compiler.

use super::abi::{STACK_BYTES, STACK_STAGGER};
use crate::{Error, Kernel, Result, Source, cache};
use std::{collections::BTreeMap, env, fs, process::Command, sync::OnceLock};

const SHIM: &str = concat!(
    include_str!("shim/switch.h"),
    include_str!("shim/runtime.h"),
    include_str!("shim/half.h"),
    include_str!("shim/builtins.h")
);
const SANITIZERS: &str = include_str!("shim/sanitizers.h");
/// Reports leave out frames in this file.
pub const MAIN_FILE: &str = "cpu-device.cpp";

/// `-O2` takes twice as long to compile, for code that is a fifth faster.
const FLAGS: &str = "-std=c++17 -O1 -w -pipe -shared -fPIC -nostdlib -fvisibility=hidden -fno-exceptions -fno-rtti \
    -fno-threadsafe-statics -fno-stack-protector -fno-asynchronous-unwind-tables -fno-strict-aliasing \
    -fno-math-errno -ffp-contract=off -ffunction-sections -fdata-sections -Wl,--gc-sections";
const CHECK_FLAGS: &str = "-DCPU_CHECKS=1 -g1 -fno-sanitize-recover=all -fno-delete-null-pointer-checks \
    -fsanitize=thread,alignment,shift-exponent,signed-integer-overflow,integer-divide-by-zero,float-cast-overflow,return";
/// `bounds` lets a struct be stored just past an array, and `object-size` does not. Loop-invariant motion would read
/// memory that the source reads only under a condition.
const GCC_CHECK_FLAGS: &str =
    "-fsanitize=bounds-strict,object-size -fno-tree-loop-im --param=tsan-instrument-func-entry-exit=0";
/// These passes are slow, and gain little in code that stops at every access.
const GCC_SKIPPED_PASSES: &str = "-fno-tree-dominator-opts -fno-tree-ch -fno-ivopts -fno-move-loop-invariants \
    -fno-if-conversion -fno-if-conversion2 -fno-dse -fno-forward-propagate -fno-cprop-registers -fno-shrink-wrap";
const CLANG_CHECK_FLAGS: &str = "-fsanitize=array-bounds -fno-sanitize-thread-func-entry-exit \
    -mllvm -tsan-instrument-read-before-write -Wl,--wrap=memcpy,--wrap=memmove,--wrap=memset";
/// Keeps the compiler from registers and branch targets that the fiber switch knows nothing of.
const SWITCH_FLAGS: &str =
    if cfg!(target_arch = "x86_64") { "-fcf-protection=none -mno-avx512f" } else { "-mbranch-protection=none" };

pub struct Compiler {
    /// The program, and any arguments that `CXX` gave it.
    command: Vec<String>,
    version: String,
}

impl Compiler {
    pub fn find() -> Result<&'static Self> {
        static FOUND: OnceLock<Result<Compiler>> = OnceLock::new();
        let found = FOUND.get_or_init(|| match env::var("CXX").ok().filter(|command| !command.trim().is_empty()) {
            Some(command) => {
                Self::probe(&command).ok_or_else(|| Error::NoDevice(format!("CXX is {command:?}, which does not run")))
            }
            None => ["g++", "c++", "clang++"].into_iter().find_map(Self::probe).ok_or_else(|| {
                Error::NoDevice("the cpu device needs a C++ compiler: install g++ 11 or later, or set CXX".into())
            }),
        });
        found.as_ref().map_err(Error::clone)
    }

    fn probe(command: &str) -> Option<Self> {
        let mut command: Vec<_> = command.split_whitespace().map(String::from).collect();
        if command[0].contains('/') {
            // It will run in another folder.
            command[0] = std::path::absolute(&command[0]).ok()?.to_str()?.into();
        }
        let output = Command::new(&command[0]).args(&command[1..]).arg("--version").output().ok()?;
        let version = String::from_utf8_lossy(&output.stdout).lines().next()?.to_owned();
        output.status.success().then_some(Self { command, version })
    }

    pub fn describe(&self) -> String {
        format!("{}: {}", self.command.join(" "), self.version)
    }

    pub fn compile(&self, source: &Source, kernel: &Kernel, checks: bool) -> Result<cache::Entry> {
        let mut files = source.unit(kernel)?;
        let main = main_file(kernel, checks);
        files.insert(MAIN_FILE, &main);
        let flags = self.flags(checks);
        let key = cache::key([env::consts::ARCH, &self.describe(), &flags], &files);
        cache::fetch(key, || Ok((self.build(kernel, &files, &flags)?, String::new())))
    }

    fn flags(&self, checks: bool) -> String {
        let mode = match (checks, self.version.contains("clang")) {
            (false, _) => "-DCPU_CHECKS=0".to_owned(),
            (true, false) => format!("{CHECK_FLAGS} {GCC_CHECK_FLAGS} {GCC_SKIPPED_PASSES}"),
            (true, true) => format!("{CHECK_FLAGS} {CLANG_CHECK_FLAGS}"),
        };
        let vector = if exl3_checker::mma::has_avx2() { "-mavx2 -mfma -mf16c" } else { "" };
        format!(
            "{FLAGS} {mode} {SWITCH_FLAGS} {vector} -DCPU_STACK_BYTES={STACK_BYTES} -DCPU_STACK_STAGGER={STACK_STAGGER}"
        )
    }

    fn build(&self, kernel: &Kernel, files: &BTreeMap<&str, &str>, flags: &str) -> Result<Vec<u8>> {
        let scratch = cache::scratch()?;
        for (name, text) in files {
            let path = scratch.path().join(name);
            fs::write(&path, text).map_err(|error| Error::io(&path, error))?;
        }
        let output = Command::new(&self.command[0])
            .args(&self.command[1..])
            .args(flags.split_whitespace())
            .args([MAIN_FILE, "-o", "kernel.so", "-lm", "-lgcc"])
            .current_dir(scratch.path())
            .env("TMPDIR", scratch.path())
            .output()
            .map_err(|error| Error::io(self.command[0].as_ref(), error))?;
        if !output.status.success() {
            return Err(Error::Compile { kernel: kernel.clone(), log: String::from_utf8_lossy(&output.stderr).into() });
        }
        let library = scratch.path().join("kernel.so");
        fs::read(&library).map_err(|error| Error::io(&library, error))
    }
}

/// The shim, the kernel's file, and the functions that `Module` looks up.
fn main_file(Kernel { file, name }: &Kernel, checks: bool) -> String {
    let sanitizers = if checks { SANITIZERS } else { "" };
    format!(
        r#"{SHIM}{sanitizers}
#include "{file}"
#define CPU_EXPORT extern "C" __attribute__((visibility("default")))
typedef decltype(cpu::params_of(&{name})) CpuParams;
static thread_local char cpu_anchor;
CPU_EXPORT __attribute__((flatten)) void cpu_entry() {{
    {name}(*(const CpuParams*)cpu::params());
    cpu::meet(cpu::EXIT);
    __builtin_trap();
}}
CPU_EXPORT CPU_UNSANITIZED void cpu_switch(cpu::Context* from, const cpu::Context* to) {{ cpu::switch_context(from, to); }}
CPU_EXPORT size_t cpu_param_bytes() {{ return sizeof(CpuParams); }}
CPU_EXPORT void* cpu_anchor_address() {{ return &cpu_anchor; }}
"#
    )
}
