//! Loads, stores, fences and address spaces.

use super::decoder::{Decoder, Result, Unsupported, require};
use crate::machine::registers::{Reg, Registers, Row, each, vectorized};
use crate::machine::{Address, Core, Mask, Mode, Space, Stop, WARP, Words};
use crate::ptx::{Operand, Type};

/// What an access orders.
#[derive(Clone, Copy)]
pub struct Ordering {
    pub strong: bool,
    /// The fence before it: for the whole grid, or for the block.
    pub release: Option<bool>,
}

impl Decoder<'_, '_> {
    pub fn space(&mut self) -> Space {
        let named = self.take(|name| match name {
            "global" | "const" => Some(Space::Global),
            // Every cluster is one block.
            "shared" | "shared::cta" | "shared::cluster" => Some(Space::Shared),
            "local" => Some(Space::Local),
            "param" | "param::entry" | "param::func" => Some(Space::Param),
            _ => None,
        });
        named.unwrap_or(Space::Generic)
    }

    /// Whether the scope is the grid or more.
    pub fn scope_is_grid(&mut self) -> bool {
        !matches!(self.choice(&["cta", "cluster", "gpu", "gl", "sys"]), Some("cta" | "cluster"))
    }

    pub fn ordering(&mut self) -> Ordering {
        let semantics = self.choice(&["weak", "volatile", "relaxed", "acquire", "release", "acq_rel"]);
        // Code that is older than the memory model bypasses the cache for flags, and for the data behind them too.
        let uncached = self.choice(&["cg", "cv", "wt"]).is_some() && (self.opcode == "st" || self.decides());
        let (whole_grid, _) = (self.scope_is_grid(), self.flag("mmio"));
        let release = matches!(semantics, Some("release" | "acq_rel")).then_some(whole_grid);
        Ordering { strong: uncached || semantics.is_some_and(|semantics| semantics != "weak"), release }
    }

    /// Takes hints for the caches. Returns whether a policy is the last operand.
    pub fn cache_hints(&mut self) -> bool {
        let has_policy = self.modifiers.contains(&"L2::cache_hint");
        self.modifiers.retain(|name| {
            !matches!(*name, "ca" | "cs" | "lu" | "wb" | "nc") && !name.starts_with("L1::") && !name.starts_with("L2::")
        });
        has_policy
    }

    pub fn skip_policy(&mut self, has_policy: bool) -> Result {
        if has_policy { self.operand().map(drop) } else { Ok(()) }
    }

    /// The type of an element, and the bytes of them all. A 128-bit element counts as two.
    pub fn elements(&mut self) -> Result<(Type, u32)> {
        let count =
            self.take(|name| ["v2", "v4", "v8"].iter().position(|&known| known == name)).map_or(1, |log| 2 << log);
        let ty = self.take(Type::named).ok_or(Unsupported)?;
        require(ty.bits >= 8 && count * ty.bytes() <= 32)?;
        Ok((Type { bits: ty.bits.min(64), ..ty }, count * ty.bytes()))
    }

    pub fn data(&mut self, ty: Type, bytes: u32, is_target: bool) -> Result<Vec<Reg>> {
        let registers = match self.peek() {
            Some(whole) if self.width_of(whole) == Some(128) => {
                self.operand().and_then(|whole| self.halves_of(whole))?.to_vec()
            }
            Some(Operand::Sink) if is_target => {
                self.operand().map(|_| vec![Reg::SINK; (bytes / ty.bytes()) as usize])?
            }
            _ if is_target => self.target_list()?,
            _ => self.source_list(ty)?,
        };
        require(registers.len() as u32 * ty.bytes() == bytes).map(|()| registers)
    }

    pub fn load(&mut self) -> Result {
        let (space, ordering, has_policy, (ty, bytes)) =
            (self.space(), self.ordering(), self.cache_hints(), self.elements()?);
        let (targets, address) = (self.data(ty, bytes, true)?, self.address(space)?);
        self.skip_policy(has_policy)?;
        let offset = address.offset as usize;
        let params = self.translator.program.params.last().map_or(0, |last| last.end);
        if address.space == Space::Param && address.base == Reg::ZERO && offset.saturating_add(bytes as usize) <= params
        {
            self.effect(move |core, mask| {
                let mut value = [0u32; 8];
                bytemuck::bytes_of_mut(&mut value)[..bytes as usize]
                    .copy_from_slice(&core.run.launch.params[offset..][..bytes as usize]);
                vectorized(
                    #[inline(always)]
                    || unpack(&mut core.warp.registers, &targets, ty, mask, |word| [value[word]; WARP]),
                );
                Ok(())
            });
            return Ok(());
        }
        let mode = Mode { strong: ordering.strong || self.peeks(), ..Mode::plain(address.space, bytes) };
        let rows = targets.iter().flat_map(|target| {
            [Reg::target(target.low), Reg::target(target.high)].into_iter().take(ty.bits as usize / 32)
        });
        let widened = ty.bits == 32 && targets.iter().any(|target| target.high != Reg::SINK.high);
        match Vec::from_iter(rows.filter(|_| !widened))[..] {
            [a] => self.load_words(address, mode, [a]),
            [a, b] => self.load_words(address, mode, [a, b]),
            [a, b, c, d] => self.load_words(address, mode, [a, b, c, d]),
            _ => self.effect(move |core, mask| {
                vectorized(
                    #[inline(always)]
                    || {
                        let addresses = core.addresses(address);
                        let words = &mut [[0; WARP]; 8];
                        core.load(&addresses, mode, mask, words)?;
                        unpack(&mut core.warp.registers, &targets, ty, mask, |word| words[word]);
                        Ok(())
                    },
                )
            }),
        }
        Ok(())
    }

    fn load_words<const WORDS: usize>(&mut self, address: Address, mode: Mode, targets: [Reg; WORDS]) {
        let has_quick_path = address.space == Space::Shared && !mode.strong;
        self.access(
            #[inline(always)]
            move |core, mask| if has_quick_path { core.load_unchecked_shared(address, mask, targets) } else { None },
            #[inline(always)]
            move |core, mask| core.load_words(address, mode, mask, targets),
        );
    }

    /// The two paths are compiled apart, which keeps the quick one small. Both must be marked to be inlined.
    fn access(
        &mut self,
        quick: impl Fn(&mut Core, Mask) -> Option<()> + 'static,
        usual: impl Fn(&mut Core, Mask) -> std::result::Result<(), Stop> + 'static,
    ) {
        self.effect(move |core, mask| {
            let done = vectorized(
                #[inline(always)]
                || quick(core, mask),
            );
            match done {
                Some(()) => Ok(()),
                None => vectorized(
                    #[inline(always)]
                    || usual(core, mask),
                ),
            }
        });
    }

    pub fn store(&mut self) -> Result {
        let (space, ordering, has_policy, (ty, bytes)) =
            (self.space(), self.ordering(), self.cache_hints(), self.elements()?);
        let (address, sources) = (self.address(space)?, self.data(ty, bytes, false)?);
        self.skip_policy(has_policy)?;
        let mode = Mode { strong: ordering.strong || self.raises_flag(), ..Mode::plain(address.space, bytes) };
        let quick = (address.space == Space::Shared && ty.bits == 32 && bytes == 4).then_some(sources[0]);
        self.access(
            #[inline(always)]
            move |core, mask| core.store_unchecked_shared(address, mask, quick?),
            #[inline(always)]
            move |core, mask| {
                if let Some(whole_grid) = ordering.release {
                    core.fence(mask, whole_grid);
                }
                core.store(&core.addresses(address), mode, mask, &pack(&core.warp.registers, &sources, ty))
            },
        );
        Ok(())
    }

    pub fn fence(&mut self) -> Result {
        if self.modifiers.iter().any(|name| matches!(*name, "proxy" | "mbarrier_init")) && !self.has_more() {
            // There is one view of memory here.
            self.modifiers.clear();
            return Ok(());
        }
        let (acquires_only, whole_grid) =
            (self.choice(&["sc", "acq_rel", "acquire", "release"]) == Some("acquire"), self.scope_is_grid());
        if !acquires_only {
            self.effect(move |core, mask| {
                core.fence(mask, whole_grid);
                Ok(())
            });
        }
        Ok(())
    }

    pub fn convert_address(&mut self) -> Result {
        let is_constant = self.modifiers.contains(&"const");
        let (to_space, space) = (self.flag("to"), self.space());
        require(space != Space::Generic)?;
        if self.opcode == "isspacep" {
            // Constants lie in global memory here, and a kernel cannot tell them from it.
            return self
                .scalar(&[Type::B64], move |[address, ..]| u64::from(Space::of(address) == space && !is_constant));
        }
        require(self.ty()?.bits == 64)?;
        let by = if to_space { space.window().wrapping_neg() } else { space.window() };
        self.vector(&[Type::B64], move |address: u64, _: u32, _: u32| address.wrapping_add(by))
    }
}

/// Gives each target its element, extended to the register's width.
#[inline(always)]
pub fn unpack(registers: &mut Registers, targets: &[Reg], ty: Type, mask: Mask, word: impl Fn(usize) -> Row) {
    for (index, target) in targets.iter().enumerate() {
        let (at, mut low) = (index * ty.bits as usize, word(index * ty.bits as usize / 32));
        if ty.bits < 32 {
            let (spare, keep) = (32 - ty.bits, if ty.is_signed() { u32::MAX } else { (1 << ty.bits) - 1 });
            low = each(|lane| ((low[lane] >> (at % 32) << spare) as i32 >> spare) as u32 & keep);
        }
        registers.set_row(target.low, mask, &low);
        if ty.bits == 64 {
            registers.set_row(target.high, mask, &word(at / 32 + 1));
        } else if target.high != Reg::SINK.high {
            registers.set_row(
                target.high,
                mask,
                &each(|lane| if ty.is_signed() { (low[lane] as i32 >> 31) as u32 } else { 0 }),
            );
        }
    }
}

#[inline(always)]
pub fn pack(registers: &Registers, sources: &[Reg], ty: Type) -> Words {
    let mut words = [[0; WARP]; 8];
    for (index, source) in sources.iter().enumerate() {
        let (at, low, keep) =
            (index * ty.bits as usize, registers.row(source.low), u32::MAX >> 32u32.saturating_sub(ty.bits));
        words[at / 32] = each(|lane| words[at / 32][lane] | (low[lane] & keep) << (at % 32));
        if ty.bits == 64 {
            words[at / 32 + 1] = *registers.row(source.high);
        }
    }
    words
}
