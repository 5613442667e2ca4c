//! Reads PTX text. A module's functions are only located at first, and a body is parsed when a kernel needs it.

mod body;
mod declaration;
mod lexer;
mod module;

use std::{collections::BTreeMap, ops::Range};

/// What could not be read, and why.
pub type Result<T> = std::result::Result<T, String>;

#[derive(Default)]
pub struct Module {
    text: String,
    /// 80 for `sm_80`.
    pub target: u32,
    pub variables: Vec<Variable>,
    /// Those with a body.
    pub functions: Vec<Function>,
    pub files: BTreeMap<u32, String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Space {
    Register,
    Param,
    Local,
    Shared,
    Const,
    Global,
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Linkage {
    Private,
    Visible,
    External,
}

#[derive(Clone, Debug)]
pub struct Variable {
    pub name: String,
    pub space: Space,
    pub linkage: Linkage,
    pub element: Type,
    pub bytes: u64,
    pub align: u64,
    pub managed: bool,
    /// One for each of the first elements. The rest are zero.
    pub initial: Vec<Initial>,
}

#[derive(Clone, Debug)]
pub enum Initial {
    Number(Number),
    /// An address, or the one byte of it that `mask` selects.
    Address {
        symbol: String,
        offset: i64,
        mask: u64,
    },
}

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Number {
    Integer(i64),
    /// The bits, so that a NaN keeps its payload.
    Single(u32),
    Double(f64),
}

impl Number {
    /// The number as an operand of type `ty`.
    pub fn bits(self, ty: Type) -> Result<u64> {
        Ok(match (self, ty.kind, ty.bits) {
            (Self::Integer(value), Kind::Predicate, _) => u64::from(value != 0),
            (Self::Integer(value), Kind::Bits | Kind::Signed | Kind::Unsigned, _) => value as u64,
            (Self::Integer(0), Kind::Float, _) => 0,
            (Self::Single(bits), Kind::Float | Kind::Bits, 32) => bits.into(),
            (Self::Single(bits), Kind::Float, 64) => f64::from(f32::from_bits(bits)).to_bits(),
            (Self::Double(value), Kind::Float, 32) => (value as f32).to_bits().into(),
            (Self::Double(value), Kind::Float | Kind::Bits, 64) => value.to_bits(),
            _ => return Err("a number does not suit its type".into()),
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Kind {
    Predicate,
    Bits,
    Unsigned,
    Signed,
    Float,
}

/// How a value is stored. Instructions that compute in a narrow float format read its name themselves.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Type {
    pub kind: Kind,
    pub bits: u32,
}

impl Type {
    pub const PREDICATE: Self = Self { kind: Kind::Predicate, bits: 1 };
    pub const B32: Self = Self { kind: Kind::Bits, bits: 32 };
    pub const B64: Self = Self { kind: Kind::Bits, bits: 64 };

    pub fn named(name: &str) -> Option<Self> {
        let (kind, bits) = match name {
            "pred" => return Some(Self::PREDICATE),
            "f16" | "bf16" => (Kind::Bits, "16"),
            "f16x2" | "bf16x2" => (Kind::Bits, "32"),
            "f32" | "f64" => (Kind::Float, &name[1..]),
            "b128" => return Some(Self { kind: Kind::Bits, bits: 128 }),
            _ => match name.split_at_checked(1)? {
                ("b", bits) => (Kind::Bits, bits),
                ("u", bits) => (Kind::Unsigned, bits),
                ("s", bits) => (Kind::Signed, bits),
                _ => return None,
            },
        };
        Some(Self { kind, bits: bits.parse().ok().filter(|bits| matches!(bits, 8 | 16 | 32 | 64))? })
    }

    pub fn bytes(self) -> u32 {
        self.bits.div_ceil(8)
    }

    pub fn is_signed(self) -> bool {
        self.kind == Kind::Signed
    }

    /// The low bits of `value`, extended by the type's sign.
    #[inline(always)]
    pub fn extend(self, value: u64) -> u64 {
        let spare = 64u32.saturating_sub(self.bits);
        if self.is_signed() { ((value << spare) as i64 >> spare) as u64 } else { value << spare >> spare }
    }

    #[inline(always)]
    pub fn integer(self, value: u64) -> i128 {
        if self.is_signed() { (self.extend(value) as i64).into() } else { self.extend(value).into() }
    }

    /// The nearest value that the type can hold.
    pub fn saturate(self, value: i128) -> u64 {
        let bits = self.bits.min(64) - u32::from(self.is_signed());
        value.clamp(if self.is_signed() { -1 << bits } else { 0 }, (1 << bits) - 1) as u64
    }
}

pub struct Function {
    pub name: String,
    pub is_kernel: bool,
    pub linkage: Linkage,
    pub results: Vec<Variable>,
    pub params: Vec<Variable>,
    /// From `__launch_bounds__`.
    pub max_threads: Option<u64>,
    pub required_block: Option<[u64; 3]>,
    pub needs_clusters: bool,
    body: Range<usize>,
}

#[derive(Default)]
pub struct Body {
    /// The width of each register.
    pub registers: Vec<u32>,
    /// The function's results, its parameters, and then what the body declares.
    pub variables: Vec<Variable>,
    pub instructions: Vec<Instruction>,
    pub locations: Vec<Location>,
}

/// A line of source, and the earlier location of the call that was inlined to reach it.
#[derive(Clone, Copy)]
pub struct Location {
    pub file: u32,
    pub line: u32,
    pub caller: Option<usize>,
}

#[derive(Clone)]
pub struct Instruction {
    pub guard: Option<Operand>,
    /// With its modifiers, as in `ld.global.u32`.
    pub name: String,
    pub operands: Vec<Operand>,
    pub location: Option<usize>,
}

impl Instruction {
    pub fn opcode(&self) -> &str {
        self.name.split('.').next().unwrap_or_default()
    }
}

#[derive(Clone, PartialEq, Debug)]
pub enum Operand {
    Register(usize),
    Variable(usize),
    /// The index of an instruction.
    Label(usize),
    /// A name from outside the function: a variable, a function or a special register.
    Symbol(String),
    Number(Number),
    Sink,
    Not(Box<Operand>),
    /// `[base + offset]`, or the same without brackets.
    Offset(Box<Operand>, i64),
    /// `{a, b}`, `(a, b)` or `a|b`.
    List(Vec<Operand>),
}

impl Operand {
    pub fn for_each_register(&self, visit: &mut impl FnMut(usize)) {
        match self {
            Self::Register(register) => visit(*register),
            Self::Not(inner) | Self::Offset(inner, _) => inner.for_each_register(visit),
            Self::List(items) => items.iter().for_each(|item| item.for_each_register(visit)),
            _ => {}
        }
    }
}
