//! A warp's registers, as rows of one word for each lane.

use super::{Mask, WARP};

pub type Row = [u32; WARP];

const LANE_BITS: Row = {
    let (mut bits, mut lane) = ([0; WARP], 0);
    while lane < WARP {
        bits[lane] = 1 << lane;
        lane += 1;
    }
    bits
};

/// The rows of a value's low and high words.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Reg {
    pub low: u32,
    pub high: u32,
}

impl Reg {
    pub const ZERO: Self = Self { low: 0, high: 0 };
    /// Takes what nothing will read.
    pub const SINK: Self = Self { low: 1, high: 1 };
    pub const CARRY: Self = Self::source(2);
    /// Where the running routine's local memory starts.
    pub const FRAME: Self = Self::source(3);
    pub const FIXED_ROWS: usize = 4;

    pub const fn source(low: u32) -> Self {
        Self { low, high: Self::ZERO.high }
    }

    pub const fn target(low: u32) -> Self {
        Self { low, high: Self::SINK.high }
    }
}

/// A type in which lanes compute. The bits above a narrow one are arbitrary in a register.
pub trait Lane: Copy {
    const WIDE: bool = size_of::<Self>() == 8;
    fn from_words(low: u32, high: u32) -> Self;
    fn words(self) -> (u32, u32);
}

macro_rules! integer_lanes {
    ($($type:ty)*) => {$(
        impl Lane for $type {
            #[inline(always)]
            fn from_words(low: u32, high: u32) -> Self {
                if Self::WIDE { (u64::from(high) << 32 | u64::from(low)) as Self } else { low as Self }
            }

            #[inline(always)]
            fn words(self) -> (u32, u32) {
                (self as u32, (self as u64 >> 32) as u32)
            }
        }
    )*};
}
integer_lanes!(u32 i32 u64 i64);

impl Lane for f32 {
    #[inline(always)]
    fn from_words(low: u32, _: u32) -> Self {
        Self::from_bits(low)
    }

    /// A GPU's arithmetic gives one NaN.
    #[inline(always)]
    fn words(self) -> (u32, u32) {
        (if self.is_nan() { 0x7fff_ffff } else { self.to_bits() }, 0)
    }
}

#[derive(Clone, Copy, Hash)]
#[repr(align(64))]
struct AlignedRow(Row);

#[derive(Default, Hash)]
pub struct Registers(Vec<AlignedRow>);

impl Registers {
    pub fn reset(&mut self, rows: usize) {
        self.0.clear();
        self.0.resize(rows, AlignedRow([0; WARP]));
    }

    #[inline(always)]
    pub fn row(&self, row: u32) -> &Row {
        &self.0[row as usize].0
    }

    #[inline(always)]
    pub fn row_mut(&mut self, row: u32) -> &mut Row {
        &mut self.0[row as usize].0
    }

    #[inline(always)]
    pub fn set_row(&mut self, row: u32, mask: Mask, values: &Row) {
        let row = self.row_mut(row);
        if mask == Mask::MAX { *row = *values } else { blend(row, mask, values) }
    }

    #[inline(always)]
    pub fn read<T: Lane>(&self, reg: Reg) -> [T; WARP] {
        let (low, high) = (self.row(reg.low), self.row(if T::WIDE { reg.high } else { reg.low }));
        each(|lane| T::from_words(low[lane], high[lane]))
    }

    #[inline(always)]
    pub fn write<T: Lane>(&mut self, reg: Reg, mask: Mask, values: &[T; WARP]) {
        self.set_row(reg.low, mask, &each(|lane| values[lane].words().0));
        if T::WIDE {
            self.set_row(reg.high, mask, &each(|lane| values[lane].words().1));
        }
    }

    #[inline(always)]
    pub fn get(&self, reg: Reg, lane: usize) -> u64 {
        u64::from_words(self.row(reg.low)[lane], self.row(reg.high)[lane])
    }

    #[inline(always)]
    pub fn set(&mut self, reg: Reg, lane: usize, value: u64) {
        self.row_mut(reg.high)[lane] = (value >> 32) as u32;
        self.row_mut(reg.low)[lane] = value as u32;
    }
}

/// As `array::from_fn`, in a form that is always inlined and so always vectorised.
#[inline(always)]
pub fn each<T: Copy>(value: impl Fn(usize) -> T) -> [T; WARP] {
    let mut values = [const { std::mem::MaybeUninit::<T>::uninit() }; WARP];
    for (lane, slot) in values.iter_mut().enumerate() {
        slot.write(value(lane));
    }
    // SAFETY: every element was just written, and the two arrays have one layout.
    unsafe { std::mem::transmute_copy(&values) }
}

#[inline(always)]
pub fn blend(row: &mut Row, mask: Mask, values: &Row) {
    *row = each(|lane| {
        let taken = u32::from(mask & LANE_BITS[lane] != 0).wrapping_neg();
        values[lane] & taken | row[lane] & !taken
    });
}

/// The lanes for which `test` holds.
#[inline(always)]
pub fn mask_of(test: impl Fn(usize) -> bool) -> Mask {
    any_bits(
        #[inline(always)]
        |lane| LANE_BITS[lane] & u32::from(test(lane)).wrapping_neg(),
    )
}

/// The bits that are set in any lane's value.
#[inline(always)]
pub fn any_bits(value: impl Fn(usize) -> u32) -> u32 {
    let mut bits = 0;
    for lane in 0..WARP {
        bits |= value(lane);
    }
    bits
}

/// Runs `work` compiled for the widest vectors that the processor has. It must be marked to be inlined.
#[inline(always)]
pub fn vectorized<T>(work: impl FnOnce() -> T) -> T {
    #[cfg(target_arch = "x86_64")]
    {
        #[target_feature(enable = "avx2,fma,f16c")]
        fn with_avx2<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        #[inline(never)]
        fn without<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        // SAFETY: the features were detected.
        if has_avx2() { unsafe { with_avx2(work) } } else { without(work) }
    }
    #[cfg(not(target_arch = "x86_64"))]
    work()
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn has_avx2() -> bool {
    static FOUND: std::sync::LazyLock<bool> = std::sync::LazyLock::new(exl3_checker::mma::has_avx2);
    *FOUND
}

/// Both halves of each word.
pub type Halves = [f32; 2 * WARP];

#[inline(always)]
pub fn widen_halves(row: &Row) -> Halves {
    let mut wide = [0.0; 2 * WARP];
    #[cfg(target_arch = "x86_64")]
    if has_avx2() {
        for (wide, narrow) in wide.as_chunks_mut::<8>().0.iter_mut().zip(row.as_chunks::<4>().0) {
            // SAFETY: the feature was detected.
            *wide = bytemuck::cast(unsafe { std::arch::x86_64::_mm256_cvtph_ps(bytemuck::cast(*narrow)) });
        }
        return wide;
    }
    half::slice::HalfFloatSliceExt::convert_to_f32_slice(bytemuck::cast_slice::<_, half::f16>(row), &mut wide);
    wide
}

/// Rounds to nearest.
#[inline(always)]
pub fn narrow_halves(wide: &Halves) -> Row {
    let (mut wide, mut row) = (*wide, [0; WARP]);
    wide.iter_mut().for_each(|value| *value = f32::from_bits(value.words().0));
    #[cfg(target_arch = "x86_64")]
    if has_avx2() {
        for (narrow, wide) in row.as_chunks_mut::<4>().0.iter_mut().zip(wide.as_chunks::<8>().0) {
            // SAFETY: the feature was detected.
            *narrow = bytemuck::cast(unsafe { std::arch::x86_64::_mm256_cvtps_ph::<0>(bytemuck::cast(*wide)) });
        }
        return row;
    }
    half::slice::HalfFloatSliceExt::convert_from_f32_slice(bytemuck::cast_slice_mut::<_, half::f16>(&mut row), &wide);
    row
}
