use exl3_checkpoint::{Dtype, Exl3, Marker, Matrix, Scales, Tensor};
use exl3_fixtures as fixtures;
use exl3_oracle::{Precision, Rounding, exl3, fp8, linear};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::{assert_close, rows};

#[test]
fn all_27_layers_decode_as_exllamav3_does_bit_for_bit() {
    let file = fixtures::open("linear.safetensors");
    assert_eq!(file.exl3_layers().len(), 27);
    for name in file.exl3_layers() {
        let Matrix::Exl3(layer) = file.linear(name).unwrap().matrix else { panic!("{name} is not EXL3") };
        let bytes: Vec<u8> = exl3::inner(&layer).iter().flat_map(|v| v.to_le_bytes()).collect();
        assert_eq!(fixtures::digest(&bytes), fixtures::stored_digest("linear", &format!("{name}.inner")), "{name}");
    }
}

#[test]
fn all_27_products_are_within_fp16_rounding_of_exllamav3s() {
    let file = fixtures::open("linear.safetensors");
    let x = rows(&file, "x");
    for name in file.exl3_layers() {
        let y = linear::apply(&file.linear(name).unwrap(), &x, Rounding::EXACT);
        assert_close(name, &rows(&file, &format!("{name}.y")), &y, 1e-3);
        assert_close(name, &rows(&file, &format!("{name}.y_row0")), &y.select([0]), 1e-3);
    }
}

#[test]
fn codebooks_give_the_check_values() {
    let expected = [
        (None, [0x3A25, 0xBB5B, 0xC066, 0xB7F8, 0xB110]),
        (Some(Marker::Mcg), [0x3F60, 0x304E, 0x3E0F, 0xB915, 0x3ACD]),
        (Some(Marker::Mul1), [0xC2E8, 0x3921, 0xB89E, 0xBAF2, 0xB936]),
    ];
    for (marker, values) in expected {
        assert_eq!([0, 1, 0x1234, 0x8000, 0xFFFF].map(|window| exl3::codebook(marker, window).to_bits()), values);
    }
}

#[test]
fn the_check_tile_gives_the_check_values() {
    let expected = [
        (48, Marker::Mcg, [0x60C9, 0x064F, 0x3278, 0x0C19], [0x3885, 0xB7D8, 0x3F8F, 0xBD85]),
        (40, Marker::Mul1, [0x6984, 0x4C27, 0x309E, 0x1A61], [0xB764, 0x3A6E, 0xBEB1, 0x350F]),
    ];
    for (words, marker, windows, values) in expected {
        let tile: Vec<u8> = (1..=words).flat_map(|i: u16| i.wrapping_mul(40503).to_le_bytes()).collect();
        let trellis = Tensor::new("", Dtype::I16, [8, 8, words.into()], tile.repeat(64));
        let ring = &trellis.to_vec::<u32>()[..tile.len() / 4];
        assert_eq!([0, 1, 2, 255].map(|position| exl3::window(ring, position)), windows);
        let signs = Scales::PackedSigns(Tensor::new("", Dtype::I16, [8], vec![0; 16]));
        let inner = exl3::inner(&Exl3 { trellis, suh: signs.clone(), svh: signs, marker: Some(marker) });
        assert_eq!([(0, 0), (1, 0), (0, 1), (15, 15)].map(|(row, column)| inner[128 * row + column].to_bits()), values);
    }
}

#[test]
fn hadamard_is_the_matrix_of_popcount_signs() {
    for i in 0..128_usize {
        let mut row = [0.0; 128];
        row[i] = 128f64.sqrt();
        exl3::hadamard(&mut row);
        for (j, value) in row.iter().enumerate() {
            assert!((value - (-1f64).powi((i & j).count_ones() as i32)).abs() < 1e-15, "H[{i}][{j}]");
        }
    }
}

#[test]
fn fp8_has_its_landmarks() {
    assert_eq!([0x00, 0x01, 0x08, 0x38, 0xB9, 0x7E].map(fp8::e4m3), [0.0, 1.0 / 512.0, 1.0 / 64.0, 1.0, -1.125, 448.0]);
    assert_eq!([126, 127, 130].map(fp8::e8m0), [0.5, 1.0, 8.0]);
    assert!(fp8::e4m3(0x7F).is_nan() && fp8::e4m3(0xFF).is_nan() && fp8::e8m0(0xFF).is_nan());
}

#[test]
fn rounding_keeps_every_fp16_and_sends_ties_to_even() {
    let value = |bits: u16| half::f16::from_bits(bits).to_f64();
    for bits in 0..0x7BFF {
        let (low, high) = (value(bits), value(bits + 1));
        let tie = (low + high) / 2.0;
        let rounded = [low, tie.next_down(), tie, tie.next_up(), -high].map(|v| Rounding::FP16.value(v));
        assert_eq!(rounded, [low, low, if bits % 2 == 0 { low } else { high }, high, -high]);
    }
    let past = [65519.9, 65520.0, -1e300, f64::INFINITY].map(|v| Rounding::FP16.value(v));
    assert_eq!(past, [65504.0, f64::INFINITY, f64::NEG_INFINITY, f64::INFINITY]);
    assert!(Rounding::FP16.value(f64::NAN).is_nan());
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_window_is_the_sixteen_ring_bits_before_its_position(tile in (2..=16_usize).prop_flat_map(|halves| prop::collection::vec(any::<u32>(), 4 * halves))) {
        let ring = 32 * tile.len();
        let bit = |p: usize| (tile[p % ring / 32] >> (31 - p % 32) & 1) as u16;
        for t in 0..256 {
            let end = ring + (t + 1) * 2 * tile.len() / 16;
            prop_assert_eq!(exl3::window(&tile, t), (end - 16..end).fold(0, |window, p| window << 1 | bit(p)));
        }
    }
}

#[test]
fn rounding_to_bf16_and_f32_agrees_with_those_types() {
    for bits in (0x0080_0000..0x7F00_0000u32).step_by(0x1000).flat_map(|bits| [bits, bits + 1]) {
        let value = f32::from_bits(bits);
        assert_eq!(Precision::Bf16.value((-value).into()), -half::bf16::from_f32(value).to_f64());
        let tie = (f64::from(value) + f64::from(value.next_up())) / 2.0;
        for between in [tie.next_down(), tie, tie.next_up()] {
            assert_eq!(Precision::F32.value(between), f64::from(between as f32));
            assert_eq!(Precision::TruncatedF32.value(-between), f64::from(-value));
        }
    }
}
