//! How a warp holds the matrices of a product, and the product itself.
//!
//! One register across the warp is a tile of 8 rows, with each row in four lanes. `mma` documents that layout, and
//! `wmma`, which documents none, has an H200's here.

use crate::machine::registers::{Reg, Registers, Row, each, narrow_halves, widen_halves};
use crate::machine::{Mask, WARP};
use crate::numbers::Format;
use exl3_checker::{mma, warp::Exchange};

#[derive(Clone, Copy, PartialEq)]
pub enum Element {
    Float(Format),
    Integer { bits: u32, signed: bool },
}

impl Element {
    pub fn named(name: &str) -> Option<Self> {
        match name {
            "s32" | "s8" | "u8" | "s4" | "u4" => {
                Some(Self::Integer { bits: name[1..].parse().ok()?, signed: name.starts_with('s') })
            }
            _ => Format::named(name).filter(|format| format.bits() >= 8).map(Self::Float),
        }
    }

    pub fn bits(self) -> u32 {
        match self {
            Self::Float(format) => format.bits().next_power_of_two(),
            Self::Integer { bits, .. } => bits,
        }
    }

    fn value(self, bits: u64) -> f64 {
        match self {
            Self::Float(Format::TF32) => Format::TF32.decode(bits >> 13),
            Self::Float(format) => format.decode(bits),
            Self::Integer { bits: width, signed: true } => ((bits << (64 - width)) as i64 >> (64 - width)) as f64,
            Self::Integer { bits: width, signed: false } => (bits & ((1 << width) - 1)) as f64,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    A,
    B,
    Sums,
}

/// Rows of A, columns of B, and the depth of the sums.
pub type Shape = [usize; 3];

pub struct Fragment {
    pub role: Role,
    pub shape: Shape,
    pub element: Element,
    pub registers: Vec<Reg>,
}

impl Fragment {
    /// Elements in one lane's register.
    pub fn packed(&self) -> usize {
        (32 / self.element.bits()).max(1) as usize
    }

    /// A GPU does a wide product as the transpose of a tall one.
    pub fn is_transposed(&self) -> bool {
        self.role == Role::B || self.role == Role::Sums && self.shape[1] == 32
    }

    /// Its rows and columns, as it is held.
    pub fn size(&self) -> (usize, usize) {
        let [m, n, k] = self.shape;
        match self.role {
            Role::A => (m, k),
            Role::B => (n, k),
            Role::Sums if self.is_transposed() => (n, m),
            Role::Sums => (m, n),
        }
    }

    /// The registers that hold all of it. Any more repeat them.
    pub fn distinct(&self) -> usize {
        self.size().0 * self.size().1 / (WARP * self.packed())
    }

    pub fn is_whole(&self) -> bool {
        let width = if self.role == Role::Sums { 8 } else { 4 * self.packed() };
        self.size().1.is_multiple_of(width)
            && self.registers.len() >= self.distinct()
            && (self.role != Role::Sums || self.packed() <= 2)
    }

    /// The row and column of the first element in a lane's register. The others follow in that row.
    #[inline(always)]
    pub fn position(&self, register: usize, lane: usize) -> (usize, usize) {
        let ((rows, columns), packed, register) = (self.size(), self.packed(), register % self.distinct());
        let (tile_row, tile_column, run, within) = match self.role {
            Role::A | Role::B if rows == 32 => {
                let for_16_rows = self.distinct() / 2;
                (register / for_16_rows * 2 + register % 2, register % for_16_rows / 2, packed, 0)
            }
            Role::A => (register % (rows / 8), register / (rows / 8), packed, 0),
            Role::B => (register / (columns / (4 * packed)), register % (columns / (4 * packed)), packed, 0),
            Role::Sums => {
                (register * packed / 2 % (rows / 8), register * packed / 2 / (rows / 8), 2, register * packed % 2)
            }
        };
        (8 * tile_row + lane / 4, (4 * tile_column + lane % 4) * run + within)
    }

    /// Where each element of each lane of each register lies, in a row-major matrix. Only B stays transposed.
    fn offsets(&self) -> Vec<u16> {
        let (rows, columns) = self.size();
        let (down, across) = if self.role == Role::Sums && self.is_transposed() { (1, rows) } else { (columns, 1) };
        let first = (0..self.distinct()).flat_map(|register| (0..WARP).map(move |lane| self.position(register, lane)));
        first
            .flat_map(|(row, column)| {
                (0..self.packed()).map(move |index| (row * down + (column + index) * across) as u16)
            })
            .collect()
    }
}

/// `d = a × b + c`. A GPU keeps fewer bits of the sum, and PTX does not say how many.
pub struct Product {
    fragments: [Fragment; 4],
    offsets: [Vec<u16>; 4],
    /// The values of a and b's elements, if they have few enough.
    tables: [Vec<f64>; 2],
    saturate: bool,
}

impl Product {
    /// Takes d, a, b and c.
    pub fn new(fragments: [Fragment; 4], saturate: bool) -> Self {
        let table =
            |element: Element| (0..if element.bits() <= 8 { 256 } else { 0 }).map(|bits| element.value(bits)).collect();
        let (offsets, tables) =
            (fragments.each_ref().map(Fragment::offsets), [1, 2].map(|index| table(fragments[index].element)));
        Self { fragments, offsets, tables, saturate }
    }

    #[inline(always)]
    pub fn perform(&self, registers: &mut Registers) {
        let [d, a, b, c] = &self.fragments;
        if d.shape == [16, 8, 16]
            && [a.element, b.element] == [Element::Float(Format::F16); 2]
            && c.element == d.element
        {
            return self.multiply_halves(registers);
        }
        let ([m, n, k], mut matrices) = (d.shape, [[0.0; 1024]; 3]);
        for (index, matrix) in matrices.iter_mut().enumerate() {
            self.read(registers, index + 1, matrix);
        }
        let [a, b, sums] = &mut matrices;
        for (a, sums) in a.chunks(k).zip(sums.chunks_mut(n)).take(m) {
            for (b, sum) in b.chunks(k).zip(sums) {
                *sum = a.iter().zip(b).fold(*sum, |sum, (a, b)| a.mul_add(*b, sum));
            }
        }
        let mut offsets = self.offsets[0].iter();
        for (&register, lane) in d.registers.iter().flat_map(|register| (0..WARP).map(move |lane| (register, lane))) {
            let elements =
                offsets.by_ref().take(d.packed()).map(|&offset| match (d.element, sums[usize::from(offset)]) {
                    (Element::Float(format), sum) => format.encode(sum, crate::numbers::Rounding::Nearest),
                    (_, sum) if self.saturate => sum as i32 as u64,
                    (_, sum) => sum as i64 as u64,
                });
            registers.set(
                register,
                lane,
                elements.enumerate().fold(0, |bits, (index, element)| bits | element << (16 * index)),
            );
        }
    }

    #[inline(always)]
    fn read(&self, registers: &Registers, index: usize, matrix: &mut [f64; 1024]) {
        let (fragment, table) = (&self.fragments[index], self.tables.get(index - 1).map_or(&[][..], Vec::as_slice));
        let (packed, bits) = (fragment.packed(), fragment.element.bits() as usize);
        for (&register, offsets) in fragment.registers.iter().zip(self.offsets[index].chunks(WARP * packed)) {
            for (lane, offsets) in offsets.chunks(packed).enumerate() {
                for (at, &offset) in offsets.iter().enumerate() {
                    let raw = registers.get(register, lane) >> (at * bits);
                    matrix[usize::from(offset)] = match fragment.element {
                        Element::Float(Format::BF16) => f32::from_bits((raw as u32) << 16).into(),
                        element => table.get(raw as usize % 256).copied().unwrap_or_else(|| element.value(raw)),
                    };
                }
            }
        }
    }

    /// The commonest shape, by the cpu device's own arithmetic.
    #[inline(always)]
    fn multiply_halves(&self, registers: &mut Registers) {
        let [d, a, b, c] = self.fragments.each_ref().map(|fragment| fragment.registers.as_slice());
        let mut exchange = Exchange::default();
        for (input, register) in exchange.input.iter_mut().zip(a[..4].iter().chain(b)) {
            *input = *registers.row(register.low);
        }
        let narrow = self.fragments[0].packed() == 2;
        let tiles: &mut [[f32; 2 * WARP]; 2] = bytemuck::cast_mut(&mut exchange.sums);
        for (index, tile) in tiles.iter_mut().enumerate() {
            *tile = if narrow {
                widen_halves(registers.row(c[index].low))
            } else {
                let (even, odd): (&Row, &Row) = (registers.row(c[2 * index].low), registers.row(c[2 * index + 1].low));
                bytemuck::cast(each(|lane| [even[lane], odd[lane]]))
            };
        }
        mma::multiply(&mut exchange);
        for (index, tile) in bytemuck::cast_ref::<_, [[f32; 2 * WARP]; 2]>(&exchange.sums).iter().enumerate() {
            if narrow {
                registers.set_row(d[index].low, Mask::MAX, &narrow_halves(tile));
            } else {
                registers.write(d[2 * index], Mask::MAX, &each(|lane| tile[2 * lane]));
                registers.write(d[2 * index + 1], Mask::MAX, &each(|lane| tile[2 * lane + 1]));
            }
        }
    }
}
