//! What a program learns of its one device, and the driver's one context.

use super::{Failure, Result, Server, unsupported};
use crate::gpu::Gpu;

const INVALID_DEVICE: Failure = Failure::Code(101);
pub const CONTEXT: u64 = 0x100;
const DRIVER_VERSION: i32 = 13000;
const UUID: [u8; 16] = *b"simulated device";
/// The size of `cudaDeviceProp` in CUDA 12 and 13.
const PROPERTIES_BYTES: [usize; 2] = [1032, 1008];
/// The bytes of a thread's stack, of the buffer for `printf`, and of the heap, until a program sets them.
const LIMITS: [u64; 3] = [1 << 10, 1 << 20, 8 << 20];
const ABSENT: usize = 0;
/// Those up to it that are not listed are of things that the simulated card lacks, such as textures, and are zero.
const LAST_ATTRIBUTE: u32 = 147;

/// Each attribute's number and value, and where `cudaDeviceProp` has it in CUDA 12 and 13. A field of eight bytes gets
/// the value in its low half.
fn attributes(gpu: &Gpu) -> [(u32, u64, [usize; 2]); 56] {
    [
        (1, 1024, [320, 320]),                            // threads per block
        (2, 1024, [324, 324]),                            // block x
        (3, 1024, [328, 328]),                            // block y
        (4, 64, [332, 332]),                              // block z
        (5, i32::MAX as u64, [336, 336]),                 // grid x
        (6, 65535, [340, 340]),                           // grid y
        (7, 65535, [344, 344]),                           // grid z
        (8, Gpu::DEFAULT_SHARED, [296, 296]),             // shared memory per block
        (9, 65536, [352, 352]),                           // constant memory
        (10, 32, [308, 308]),                             // warp size
        (11, i32::MAX as u64, [312, 312]),                // pitch
        (12, 65536, [304, 304]),                          // registers per block
        (13, 1_000_000, [348, ABSENT]),                   // clock, in kHz
        (14, 512, [368, 368]),                            // texture alignment
        (15, 1, [384, ABSENT]),                           // copies overlap kernels
        (16, gpu.multiprocessors, [388, 384]),            // multiprocessors
        (17, 0, [392, ABSENT]),                           // kernels time out
        (18, gpu.integrated.into(), [396, 388]),          // integrated
        (19, 1, [400, 392]),                              // maps host memory
        (20, 0, [404, ABSENT]),                           // compute mode
        (31, 1, [576, 560]),                              // concurrent kernels
        (32, 0, [580, 564]),                              // ECC
        (33, 1, [584, 568]),                              // PCI bus
        (34, 0, [588, 572]),                              // PCI device
        (35, 0, [596, 580]),                              // TCC driver
        (36, 1_000_000, [608, ABSENT]),                   // memory clock, in kHz
        (37, 256, [612, 592]),                            // memory bus width
        (38, 32 << 20, [616, 596]),                       // L2 cache
        (39, gpu.threads_per_multiprocessor, [624, 604]), // threads per multiprocessor
        (40, 1, [600, 584]),                              // copy engines
        (41, 1, [604, 588]),                              // unified addressing
        (50, 0, [592, 576]),                              // PCI domain
        (51, 32, [376, 376]),                             // texture pitch alignment
        (75, (gpu.arch / 10).into(), [360, 360]),         // major
        (76, (gpu.arch % 10).into(), [364, 364]),         // minor
        (78, 1, [628, 608]),                              // stream priorities
        (79, 1, [632, 612]),                              // global L1 cache
        (80, 1, [636, 616]),                              // local L1 cache
        (81, gpu.shared_per_multiprocessor, [640, 624]),  // shared memory per multiprocessor
        (82, 65536, [648, 632]),                          // registers per multiprocessor
        (83, 1, [652, 636]),                              // managed memory
        (84, 0, [656, 640]),                              // several GPUs on a board
        (86, 0, [664, 648]),                              // native host atomics
        (88, 0, [672, 652]),                              // pageable memory access
        (89, 1, [676, 656]),                              // concurrent managed access
        (90, 1, [680, 660]),                              // preemption
        (91, 1, [684, 664]),                              // host pointers for registered memory
        (95, 1, [688, 668]),                              // cooperative launch
        (97, gpu.max_shared(), [696, 672]),               // shared memory per block, on request
        (99, 1, [728, 704]),                              // host registration
        (102, 0, [ABSENT, ABSENT]),                       // virtual memory management
        (106, gpu.blocks_per_multiprocessor, [712, 688]), // blocks per multiprocessor
        (108, 0, [620, 600]),                             // persisting L2 cache
        (111, Gpu::RESERVED_SHARED, [720, 696]),          // reserved shared memory
        (115, 1, [744, 720]),                             // memory pools
        (120, 0, [772, 748]),                             // cluster launch
    ]
}

impl Server {
    pub(super) fn device_call(&mut self, name: &str, [a, b, c, ..]: [u64; 24]) -> Result {
        let (gpu, first) =
            (self.device.gpu, |device: u64| if device as u32 == 0 { Ok(()) } else { Err(INVALID_DEVICE) });
        let title = format!("{} (simulated)\0", gpu.name);
        match name {
            "cudaGetDeviceCount" | "cuDeviceGetCount" => self.give(a, 1),
            "cudaGetDevice"
            | "cuCtxGetDevice"
            | "cudaGetDeviceFlags"
            | "cuCtxGetFlags"
            | "cudaDeviceGetCacheConfig"
            | "cudaChooseDevice"
            | "cudaDeviceCanAccessPeer" => self.give(a, 0),
            "cuDeviceGet" => first(b).and_then(|()| self.give(a, 0)),
            "cudaSetDevice" | "cudaInitDevice" => first(a),
            "cudaDriverGetVersion" | "cuDriverGetVersion" => self.give(a, DRIVER_VERSION),
            "cudaRuntimeGetVersion" => self.give(a, 1000 * self.call.version as i32),
            "cuDeviceGetName" | "cuDeviceGetPCIBusId" | "cudaDeviceGetPCIBusId" => {
                let text = if name.ends_with("Name") { &title } else { "0000:01:00.0\0" };
                let fitting = &text.as_bytes()[..text.len().min(b as u32 as usize).saturating_sub(1)];
                self.program.write_bytes(a, &[fitting, &[0]].concat());
                first(c)
            }
            "cuDeviceComputeCapability" => {
                self.program.write(a, gpu.arch / 10);
                first(c).and_then(|()| self.give(b, gpu.arch % 10))
            }
            "cuDevicePrimaryCtxGetState" => {
                self.program.write(b, 0);
                first(a).and_then(|()| self.give(c, 1))
            }
            "cuDeviceGetUuid" => self.give(a, UUID),
            "cuDeviceTotalMem" => self.give(a, gpu.memory),
            "cudaMemGetInfo" | "cuMemGetInfo" => {
                self.program.write(a, gpu.memory.saturating_sub(self.device.memory.used));
                self.program.write(b, gpu.memory);
                Ok(())
            }
            "cudaDeviceGetAttribute" | "cuDeviceGetAttribute" => {
                match attributes(gpu).iter().find(|row| row.0 == b as u32) {
                    Some(row) => first(c).and_then(|()| self.give(a, row.1 as i32)),
                    None if (1..=LAST_ATTRIBUTE).contains(&(b as u32)) => first(c).and_then(|()| self.give(a, 0)),
                    None => unsupported(format!("{name} of attribute {}", b as u32)),
                }
            }
            "cudaGetDeviceProperties" => {
                first(b)?;
                let version = usize::from(self.call.version >= 13);
                let mut properties = vec![0; PROPERTIES_BYTES[version]];
                let mut put = |at: usize, bytes: &[u8]| properties[at..at + bytes.len()].copy_from_slice(bytes);
                for (_, value, offsets) in attributes(gpu).into_iter().filter(|row| row.2[version] != ABSENT) {
                    put(offsets[version], &(value as u32).to_ne_bytes());
                }
                put(0, title.as_bytes());
                put(256, &UUID);
                put(288, &gpu.memory.to_ne_bytes());
                self.program.write_bytes(a, &properties);
                Ok(())
            }
            "cudaDeviceGetStreamPriorityRange" | "cuCtxGetStreamPriorityRange" => {
                self.program.write(a, 0);
                self.program.write(b, -5);
                Ok(())
            }
            "cuDevicePrimaryCtxRetain" | "cuCtxCreate" | "cuCtxGetCurrent" => self.give(a, CONTEXT),
            "cuCtxPopCurrent" => {
                self.program.write(a, CONTEXT);
                Ok(())
            }
            "cudaDeviceSetLimit" | "cuCtxSetLimit" => {
                self.limits.insert(a as u32, b);
                Ok(())
            }
            "cudaDeviceGetLimit" | "cuCtxGetLimit" => {
                match self.limits.get(&(b as u32)).or(LIMITS.get(b as u32 as usize)) {
                    Some(&limit) => self.give(a, limit),
                    None => unsupported(format!("{name} of limit {}", b as u32)),
                }
            }
            "cudaDeviceReset" => {
                self.wait_for_device()?;
                self.lasting_error = None;
                self.last_errors.clear();
                self.forget_modules();
                Ok(())
            }
            "cuInit"
            | "cuCtxSetCurrent"
            | "cuCtxPushCurrent"
            | "cuCtxDestroy"
            | "cuDevicePrimaryCtxRelease"
            | "cuDevicePrimaryCtxSetFlags"
            | "cudaSetDeviceFlags"
            | "cudaDeviceSetCacheConfig"
            | "cuCtxSetCacheConfig"
            | "cudaDeviceSetSharedMemConfig"
            | "cudaCtxResetPersistingL2Cache"
            | "cudaProfilerStart"
            | "cudaProfilerStop" => Ok(()),
            _ => Err(Failure::Unknown),
        }
    }
}
