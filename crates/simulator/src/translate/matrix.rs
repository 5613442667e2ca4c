//! `mma`, `wmma`, and the instructions that move 8 × 8 matrices.

use super::decoder::{Decoder, Result, Unsupported, require};
use super::fragment::{Element, Fragment, Product, Role, Shape};
use crate::machine::registers::{Reg, Row, each, vectorized};
use crate::machine::{Addresses, Core, Mask, Mode, Space, Step, Stop, WARP};
use crate::numbers::Format;
use crate::ptx::Type;

const F16: Element = Element::Float(Format::F16);

fn shape(name: &str) -> Option<Shape> {
    let (m, rest) = name.strip_prefix('m')?.split_once('n')?;
    let (n, k) = rest.split_once('k')?;
    let shape @ [m, n, k]: Shape = [m.parse().ok()?, n.parse().ok()?, k.parse().ok()?];
    (matches!(m, 8 | 16 | 32) && matches!(n, 8 | 16 | 32) && matches!(k, 4 | 8 | 16 | 32 | 64) && m.max(n) * k <= 1024)
        .then_some(shape)
}

#[inline(always)]
fn transposed(matrix: &Row) -> Row {
    let elements: &[[u16; 8]; 8] = bytemuck::cast_ref(matrix);
    each(|lane| u32::from(elements[lane % 4 * 2][lane / 4]) | u32::from(elements[lane % 4 * 2 + 1][lane / 4]) << 16)
}

impl Decoder<'_, '_> {
    pub fn matrix(&mut self) -> Result {
        require(self.flag("sync"))?;
        self.flag("aligned");
        let opcode = self.opcode;
        match opcode {
            "mma" => {
                require(self.choice(&["row", "col"]) == Some("row") && self.flag("col"))?;
                self.flag("kind::f8f6f4");
                self.product()
            }
            "wmma" if self.flag("mma") => {
                // Only loads and stores care how a matrix lies in memory.
                self.modifiers.retain(|name| !matches!(*name, "row" | "col"));
                self.product()
            }
            "wmma" => self.move_fragment(),
            _ => self.move_matrices(),
        }
    }

    fn aligned(&mut self, effect: impl Fn(&mut Core) -> std::result::Result<(), Stop> + 'static) {
        self.emit(Step::Aligned(Box::new(move |core, _| {
            vectorized(
                #[inline(always)]
                || effect(core),
            )
        })));
    }

    fn fragment(&mut self, role: Role, shape: Shape, element: Element, is_target: bool) -> Result<Fragment> {
        let ty = if element.bits() == 64 { Type::B64 } else { Type::B32 };
        let registers = if is_target { self.target_list()? } else { self.source_list(ty)? };
        let fragment = Fragment { role, shape, element, registers };
        require(fragment.is_whole()).map(|()| fragment)
    }

    fn product(&mut self) -> Result {
        let (shape, saturate, _) = (self.take(shape).ok_or(Unsupported)?, self.flag("satfinite"), self.flag("rn"));
        let [d, a, b, c] = match Vec::from_iter(std::iter::from_fn(|| self.take(Element::named)))[..] {
            [d, c] => [d, F16, F16, c],
            [d, a, b, c] => [d, a, b, c],
            _ => return Err(Unsupported),
        };
        require(!saturate || matches!(d, Element::Integer { .. }))?;
        let fragments = [
            self.fragment(Role::Sums, shape, d, true)?,
            self.fragment(Role::A, shape, a, false)?,
            self.fragment(Role::B, shape, b, false)?,
            self.fragment(Role::Sums, shape, c, false)?,
        ];
        let product = Product::new(fragments, saturate);
        self.aligned(
            #[inline(always)]
            move |core| {
                product.perform(&mut core.warp.registers);
                Ok(())
            },
        );
        Ok(())
    }

    /// `wmma.load` and `wmma.store`.
    fn move_fragment(&mut self) -> Result {
        let loads = self.choice(&["load", "store"]).ok_or(Unsupported)? == "load";
        let role = match self.choice(&["a", "b", "c", "d"]).ok_or(Unsupported)? {
            "a" => Role::A,
            "b" => Role::B,
            _ => Role::Sums,
        };
        let row_major = self.choice(&["row", "col"]).ok_or(Unsupported)? == "row";
        let (shape, space, element) =
            (self.take(shape).ok_or(Unsupported)?, self.space(), self.take(Element::named).ok_or(Unsupported)?);
        let (fragment, address) = match loads {
            true => (self.fragment(role, shape, element, true)?, self.address(space)?),
            false => {
                self.address(space).and_then(|address| Ok((self.fragment(role, shape, element, false)?, address)))?
            }
        };
        let along_rows = row_major != fragment.is_transposed();
        let dense = if along_rows { fragment.size().1 } else { fragment.size().0 };
        let stride = if self.has_more() { self.source(Type::B32)? } else { self.constant(dense as u64) };
        // Neighbours in a row move together.
        let together = if along_rows { fragment.packed() } else { 1 };
        let (bits, piece) = (u64::from(element.bits()), together as u32 * element.bits());
        require(piece >= 8)?;
        let mode = Mode::plain(address.space, piece / 8);
        self.aligned(move |core| {
            // Programs count on these to order the warp's other stores and loads, as they do on a GPU.
            core.note_meeting(Mask::MAX, true);
            let (starts, strides) = (core.addresses(address), *core.warp.registers.row(stride.low));
            for (index, &register) in fragment.registers.iter().enumerate() {
                let mut whole = if loads { [0; WARP] } else { core.warp.registers.read::<u64>(register) };
                let positions = each(|lane| fragment.position(index, lane));
                for part in 0..fragment.packed() / together {
                    let addresses = Addresses::new(|lane| {
                        let (row, column) = (positions[lane].0 as u64, (positions[lane].1 + part) as u64);
                        let (major, minor) = if along_rows { (row, column) } else { (column, row) };
                        starts.of(lane).wrapping_add((major * u64::from(strides[lane]) + minor) * bits / 8)
                    });
                    let shift = part as u32 * piece;
                    let mut words = [
                        each(|lane| if loads { 0 } else { (whole[lane] >> shift) as u32 }),
                        each(|lane| (whole[lane] >> 32) as u32),
                    ];
                    if loads {
                        core.load(&addresses, mode, Mask::MAX, &mut words)?;
                        whole = each(|lane| {
                            whole[lane] | (u64::from(words[1][lane]) << 32 | u64::from(words[0][lane])) << shift
                        });
                    } else {
                        core.store(&addresses, mode, Mask::MAX, &words)?;
                    }
                }
                if loads {
                    core.warp.registers.write(register, Mask::MAX, &whole);
                }
            }
            core.note_meeting(Mask::MAX, true);
            Ok(())
        });
        Ok(())
    }

    fn move_matrices(&mut self) -> Result {
        require(self.flag("m8n8") && self.flag("b16"))?;
        let transposes = self.flag("trans");
        if self.opcode == "movmatrix" {
            let (target, source) = (self.target()?, self.source(Type::B32)?);
            self.aligned(move |core| {
                let matrix = transposed(core.warp.registers.row(source.low));
                core.warp.registers.set_row(target.low, Mask::MAX, &matrix);
                Ok(())
            });
            return require(transposes);
        }
        let (count, space) = (
            self.take(|name| ["x1", "x2", "x4"].iter().position(|&known| known == name)).ok_or(Unsupported)?,
            self.space(),
        );
        let (registers, address): (Vec<Reg>, _) = match self.opcode {
            "ldmatrix" => (self.target_list()?, self.address(space)?),
            _ => self.address(space).and_then(|address| Ok((self.source_list(Type::B32)?, address)))?,
        };
        require(registers.len() == 1 << count)?;
        // Each of the first lanes names one row of 16 bytes.
        let (rows, mode) = (Mask::MAX >> (WARP - 8 * registers.len()), Mode::plain(address.space, 16));
        if self.opcode == "ldmatrix" {
            let is_shared = address.space == Space::Shared;
            self.aligned(
                #[inline(always)]
                move |core| {
                    let quick = if is_shared { core.load_unchecked_matrices(address, registers.len()) } else { None };
                    let matrices: [Row; 4] = if let Some(matrices) = quick {
                        matrices
                    } else {
                        let mut words = [[0; WARP]; 4];
                        core.load(&core.addresses(address), mode, rows, &mut words)?;
                        bytemuck::cast(each(|row| [words[0][row], words[1][row], words[2][row], words[3][row]]))
                    };
                    for (register, matrix) in registers.iter().zip(&matrices) {
                        core.warp.registers.set_row(
                            register.low,
                            Mask::MAX,
                            &if transposes { transposed(matrix) } else { *matrix },
                        );
                    }
                    Ok(())
                },
            );
        } else {
            self.aligned(move |core| {
                let mut words = [[0; WARP]; 4];
                for (index, register) in registers.iter().enumerate() {
                    let matrix = core.warp.registers.row(register.low);
                    let matrix = if transposes { transposed(matrix) } else { *matrix };
                    (0..WARP).for_each(|lane| words[lane % 4][8 * index + lane / 4] = matrix[lane]);
                }
                core.store(&core.addresses(address), mode, rows, &words)
            });
        }
        Ok(())
    }
}
