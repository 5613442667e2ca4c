//! The program's modules, kernels and variables. Each is read from the program when it is first used.

use super::{Failure, INVALID_HANDLE, INVALID_VALUE, Result, Server, unsupported};
use crate::gpu::Gpu;
use crate::module::{Module, Symbol};
use crate::{fatbin, machine::Program};
use std::{collections::HashMap, rc::Rc};

const WRAPPER_MAGIC: u32 = 0x4662_43b1;
const NOT_FOUND: Failure = Failure::Code(500);
/// The attribute that lets a kernel have more dynamic shared memory.
const MAX_DYNAMIC_SHARED: u32 = 8;

#[derive(Default)]
pub struct Kernels {
    /// By the address of their fat binary's wrapper, or by the handle that the driver gave.
    modules: HashMap<u64, Module>,
    loaded: u64,
    /// By the address of their likes in the program, or by handle.
    kernels: HashMap<u64, Registered>,
    variables: HashMap<u64, Registered>,
    /// Where the program keeps the address of each managed variable.
    managed: Vec<(u64, Registered)>,
    /// By kernel. Each is translated once.
    translated: HashMap<u64, Rc<Program>>,
    shared_limits: HashMap<u64, u64>,
}

#[derive(Clone, Copy, PartialEq)]
struct Registered {
    module: u64,
    /// The address of its name.
    name: u64,
}

impl Server {
    pub(super) fn kernel_call(&mut self, name: &str, [a, b, c, d, ..]: [u64; 24]) -> Result {
        match name {
            // A library that was unloaded may have had this address.
            "__cudaRegisterFatBinary" => drop(self.kernels.modules.remove(&a)),
            "__cudaRegisterFunction" => {
                self.kernels.translated.remove(&b);
                self.kernels.kernels.insert(b, Registered { module: a, name: d });
            }
            "__cudaRegisterVar" => drop(self.kernels.variables.insert(b, Registered { module: a, name: d })),
            "__cudaRegisterManagedVar" => self.kernels.managed.push((b, Registered { module: a, name: d })),
            "__cudaInitModule" => self.value = self.load_registered(a).map(|()| Some(1))?,
            // There is one context, so a library is a module and its kernels are functions.
            "cuModuleLoadData"
            | "cuModuleLoadDataEx"
            | "cuModuleLoadFatBinary"
            | "cuModuleLoad"
            | "cuLibraryLoadData"
            | "cuLibraryLoadFromFile"
            | "cudaLibraryLoadData"
            | "cudaLibraryLoadFromFile" => {
                let images = match name.ends_with("Load") || name.ends_with("File") {
                    true => vec![std::fs::read(self.program.read_text(b)).map_err(|_| Failure::Code(301))?],
                    false => self.read_images(b)?,
                };
                let handle = self.new_handle();
                self.load(handle, &images)?;
                return self.give(a, handle);
            }
            "cuModuleUnload" | "cuLibraryUnload" | "cudaLibraryUnload" => {
                let Kernels { modules, kernels, translated, .. } = &mut self.kernels;
                modules.remove(&a).ok_or(INVALID_HANDLE)?;
                kernels.retain(|_, kernel| kernel.module != a);
                translated.retain(|handle, _| kernels.contains_key(handle));
            }
            "cuModuleGetFunction" | "cuLibraryGetKernel" | "cudaLibraryGetKernel" => {
                let name = self.program.read_text(c);
                let Some(Symbol::Function(_)) = self.module(b)?.find(&name) else { return Err(NOT_FOUND) };
                let kernel = Registered { module: b, name: self.lasting_text(&name) };
                let known =
                    self.kernels.kernels.iter().find_map(|(&handle, other)| (*other == kernel).then_some(handle));
                let handle = known.unwrap_or_else(|| self.new_handle());
                self.kernels.kernels.insert(handle, kernel);
                return self.give(a, handle);
            }
            "cuFuncGetName" | "cuKernelGetName" | "cudaFuncGetName" => {
                return self.give(a, self.kernels.kernels.get(&b).ok_or(INVALID_HANDLE)?.name);
            }
            "cuModuleGetGlobal" | "cuLibraryGetGlobal" | "cudaLibraryGetGlobal" => {
                let (address, bytes) = self.find_variable(Registered { module: c, name: d }).ok_or(NOT_FOUND)?;
                self.program.write(a, address);
                self.program.write(b, bytes);
            }
            "cudaGetFuncBySymbol" | "cudaGetKernel" | "cuKernelGetFunction" | "cuLibraryGetModule" => {
                return self.give(a, b);
            }
            "cudaGetSymbolAddress" => return self.variable(b).and_then(|(address, _)| self.give(a, address)),
            "cudaGetSymbolSize" => return self.variable(b).and_then(|(_, bytes)| self.give(a, bytes)),
            _ => return self.attribute_call(name, self.call.arguments),
        }
        Ok(())
    }

    fn attribute_call(&mut self, name: &str, words @ [a, b, c, d, e, f, ..]: [u64; 24]) -> Result {
        match name {
            "cudaKernelSetAttributeForDevice" => self.attribute_call("cudaFuncSetAttribute", words),
            "cuKernelSetAttribute" => {
                let mut words = words;
                words[..3].rotate_right(1);
                self.attribute_call("cuFuncSetAttribute", words)
            }
            "cudaFuncSetAttribute" | "cuFuncSetAttribute" if b as u32 == MAX_DYNAMIC_SHARED => {
                let bytes = u64::from(c as u32);
                if self.kernel(a)?.shared.declared + bytes > self.device.gpu.max_shared() {
                    return Err(INVALID_VALUE);
                }
                self.kernels.shared_limits.insert(a, bytes);
                Ok(())
            }
            // Carve-outs and the like; a launch in clusters is refused when it is made.
            "cudaFuncSetAttribute" | "cuFuncSetAttribute" if matches!(b as u32, 9 | 14 | 15) => Ok(()),
            "cudaFuncSetCacheConfig" | "cuFuncSetCacheConfig" | "cudaFuncSetSharedMemConfig" => Ok(()),
            "cudaFuncGetAttributes" => {
                let [threads, shared, constant, local, registers, ptx, binary, cached, dynamic, carveout] =
                    self.attributes(b)?;
                let mut fields = [0; 36];
                fields[..13].copy_from_slice(&[
                    shared, 0, constant, 0, local, 0, threads, registers, ptx, binary, cached, dynamic, carveout,
                ]);
                self.give(a, fields)
            }
            "cuFuncGetAttribute" | "cuKernelGetAttribute" => {
                let value = self.attributes(c)?.get(b as u32 as usize).copied();
                self.give(a, value.unwrap_or(0))
            }
            "cuFuncGetParamInfo" | "cuKernelGetParamInfo" | "cudaFuncGetParamInfo" => {
                let param = self.kernel(a)?.params.get(b as usize).cloned().ok_or(INVALID_VALUE)?;
                self.program.write(c, param.start);
                self.program.write(d, param.len());
                Ok(())
            }
            _ if name.contains("OccupancyMaxActiveBlocksPerMultiprocessor") => {
                let (kernel, threads) = (self.kernel(b)?, u64::from(c as u32));
                let fits = threads <= kernel.max_threads && d <= self.shared_limit(b, &kernel);
                self.give(
                    a,
                    if fits { self.device.gpu.occupancy(threads, kernel.shared.declared + d) as i32 } else { 0 },
                )
            }
            // With no function that gives the shared memory for a size.
            "cuOccupancyMaxPotentialBlockSize" if d == 0 => {
                let (kernel, gpu) = (self.kernel(c)?, self.device.gpu);
                let limit = kernel.max_threads.min(if f as u32 == 0 { u64::MAX } else { (f as u32).into() });
                let blocks = |threads| gpu.occupancy(threads, kernel.shared.declared + e);
                let sizes = (32..limit).step_by(32).chain([limit]);
                let best = sizes.max_by_key(|&threads| threads * blocks(threads)).unwrap_or(limit);
                self.program.write(a, (blocks(best) * gpu.multiprocessors) as u32);
                self.give(b, best as u32)
            }
            _ => Err(Failure::Unknown),
        }
    }

    /// In the driver's order. PTX does not fix the registers, so their number is one that limits nothing.
    fn attributes(&mut self, handle: u64) -> Result<[i32; 10]> {
        let kernel = self.kernel(handle)?;
        let target = self.module(self.kernels.kernels[&handle].module)?.files.iter().map(|file| file.target).max();
        let (shared, local, limit) =
            (kernel.shared.declared, kernel.routines[0].frame, self.shared_limit(handle, &kernel));
        let (ptx, binary) = (target.unwrap_or(0) as i32, self.device.gpu.arch as i32);
        Ok([kernel.max_threads as i32, shared as i32, 0, local as i32, 32, ptx, binary, 0, limit as i32, -1])
    }

    pub(super) fn shared_limit(&self, handle: u64, kernel: &Program) -> u64 {
        self.kernels
            .shared_limits
            .get(&handle)
            .copied()
            .unwrap_or(Gpu::DEFAULT_SHARED.saturating_sub(kernel.shared.declared))
    }

    pub(super) fn kernel(&mut self, handle: u64) -> Result<Rc<Program>> {
        if let Some(program) = self.kernels.translated.get(&handle) {
            return Ok(program.clone());
        }
        let Registered { module, name } = *self.kernels.kernels.get(&handle).ok_or(Failure::Code(98))?;
        self.load_registered(module)?;
        let (name, module) = (self.program.read_text(name), self.kernels.modules.get(&module).ok_or(INVALID_HANDLE)?);
        let program = Rc::new(module.translate(&name, &mut self.device).or_else(unsupported)?);
        self.kernels.translated.insert(handle, program.clone());
        Ok(program)
    }

    /// The address and size of a variable, from its like in the program.
    pub(super) fn variable(&mut self, symbol: u64) -> Result<(u64, u64)> {
        if let Some(index) = self.device.memory.starting_at(symbol) {
            return Ok((symbol, self.device.memory.allocations[index].len));
        }
        let registered = *self.kernels.variables.get(&symbol).ok_or(Failure::Code(13))?;
        self.load_registered(registered.module)?;
        self.find_variable(registered).ok_or(Failure::Code(13))
    }

    fn find_variable(&mut self, Registered { module, name }: Registered) -> Option<(u64, u64)> {
        let name = self.program.read_text(name);
        let Symbol::Global { address, bytes } = self.kernels.modules.get(&module)?.find(&name)? else { return None };
        Some((address, bytes))
    }

    fn module(&self, handle: u64) -> Result<&Module> {
        self.kernels.modules.get(&handle).ok_or(INVALID_HANDLE)
    }

    /// So that variables start afresh.
    pub(super) fn forget_modules(&mut self) {
        self.kernels.modules.clear();
        self.kernels.translated.clear();
        self.kernels.shared_limits.clear();
    }

    fn load_registered(&mut self, wrapper: u64) -> Result {
        if self.kernels.modules.contains_key(&wrapper) {
            return Ok(());
        }
        let images = self.read_images(wrapper)?;
        self.load(wrapper, &images)?;
        for (pointer, variable) in
            self.kernels.managed.clone().into_iter().filter(|(_, variable)| variable.module == wrapper)
        {
            let found = self.find_variable(variable);
            self.program.write(pointer, found.map_or(0, |(address, _)| address));
        }
        Ok(())
    }

    fn load(&mut self, handle: u64, images: &[Vec<u8>]) -> Result {
        let texts = images.iter().filter_map(|image| fatbin::ptx(image, self.device.gpu.arch).transpose());
        let texts = texts.collect::<std::result::Result<_, _>>().or_else(unsupported)?;
        self.kernels.loaded += 1;
        let module = Module::load(self.kernels.loaded, texts, &mut self.device).or_else(unsupported)?;
        self.kernels.modules.insert(handle, module);
        Ok(())
    }

    /// One image; or, after separate compilation, those that were linked into it.
    fn read_images(&mut self, address: u64) -> Result<Vec<Vec<u8>>> {
        if self.program.read::<u32>(address) != WRAPPER_MAGIC {
            return Ok(vec![self.read_image(address)?]);
        }
        let [head, image, parts]: [u64; 3] = self.program.read(address);
        if head >> 32 == 2 {
            let starts = (parts..).step_by(8).map(|pointer| self.program.read::<u64>(pointer));
            let starts = Vec::from_iter(starts.take_while(|&start| start != 0));
            let parts = starts.into_iter().map(|start| self.read_image(start)).collect::<Result<Vec<_>>>()?;
            // Under link-time optimisation, only the whole has PTX.
            if parts.iter().all(|part| fatbin::ptx(part, self.device.gpu.arch).is_ok()) {
                return Ok(parts);
            }
        }
        Ok(vec![self.read_image(image)?])
    }

    fn read_image(&mut self, start: u64) -> Result<Vec<u8>> {
        match fatbin::length(|bytes| self.program.read_bytes(start, bytes)).or_else(unsupported)? {
            Some(length) => Ok(self.program.read_bytes(start, length)),
            None => Ok(self.program.read_text(start).into_bytes()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Simulation, memory::HOST_VISIBLE_BYTES};
    use std::io::Write;
    use std::os::{fd::AsRawFd, unix::net::UnixStream};

    #[test]
    fn a_kernel_is_translated_once_and_only_if_it_is_launched() {
        const MODULE: u64 = 1;
        let (socket, mut program) = UnixStream::pair().unwrap();
        let pinned = tempfile::tempfile().unwrap();
        pinned.set_len(HOST_VISIBLE_BYTES).unwrap();
        // The program's side: a first call, and then each name that it is asked for.
        program.write_all(&[0; 288]).unwrap();
        for name in "baaaaaa".bytes() {
            program.write_all(&[&1usize.to_ne_bytes()[..], &[name]].concat()).unwrap();
        }
        let mut server = Server::new(Simulation::default(), 1 << 40, socket, pinned.as_raw_fd()).unwrap();
        let ptx = b".version 8.0 .target sm_80 .address_size 64 .entry a() { ret; } .entry b() { ret; }";
        assert!(server.load(MODULE, &[ptx.to_vec()]).is_ok());
        let call = |server: &mut Server, name, words: &[u64]| {
            assert!(server.answer(name, std::array::from_fn(|at| words.get(at).copied().unwrap_or(0))).is_ok());
        };
        call(&mut server, "cuModuleGetFunction", &[8, MODULE]);
        assert!(server.kernels.translated.is_empty());

        let [first, second] = [(); 2].map(|()| {
            call(&mut server, "cuModuleGetFunction", &[8, MODULE]);
            let newest = server.last_handle;
            call(&mut server, "cuLaunchKernel", &[newest, 1, 1, 1, 32, 1, 1]);
            Vec::from_iter(server.kernels.translated.values().cloned())
        });
        assert_eq!(Vec::from_iter(second.iter().map(|kernel| &kernel.name)), ["a"]);
        assert!(Rc::ptr_eq(&first[0], &second[0]));
    }
}
