//! Launches, in each of the forms that the runtime and the driver have.

use super::work::Work;
use super::{Failure, INVALID_VALUE, Result, Server, unsupported};
use crate::machine::Launch;

const COOPERATIVE: u32 = 2;
const CLUSTER_SIZE: u32 = 4;
const STARTS_EARLY: u32 = 6;
/// Attributes that change what is ordered: programmatic events and completion events.
const EVENTS: [u32; 2] = [7, 12];
const ATTRIBUTE_BYTES: u64 = 72;

/// A launch as the program asks for it.
pub struct Request {
    pub kernel: u64,
    /// The grid's sizes, and then the block's.
    pub sizes: [u32; 6],
    pub dynamic_shared: u64,
    /// A pointer to each argument; or the driver's list that names one buffer of them all.
    pub arguments: u64,
    pub extra: u64,
    pub cooperative: bool,
}

impl Server {
    pub(super) fn launch_call(&mut self, name: &str, words: [u64; 24]) -> Result {
        let (mut cooperative, mut starts_early) = (name.contains("Cooperative"), false);
        let (request, stream) = match name {
            "cudaLaunchKernel" | "__cudaLaunchKernel" | "cudaLaunchCooperativeKernel" => {
                let [kernel, grid, depth, block, layers, arguments, dynamic_shared, stream, ..] = words;
                let sizes = [grid, grid >> 32, depth, block, block >> 32, layers].map(|size| size as u32);
                (Request { kernel, sizes, dynamic_shared, arguments, extra: 0, cooperative }, stream)
            }
            "cuLaunchKernel" | "cuLaunchCooperativeKernel" => {
                let [kernel, _, _, _, _, _, _, shared, stream, arguments, extra, ..] = words;
                let (sizes, dynamic_shared) =
                    (std::array::from_fn(|index| words[1 + index] as u32), u64::from(shared as u32));
                (
                    Request {
                        kernel,
                        sizes,
                        dynamic_shared,
                        arguments,
                        extra: if cooperative { 0 } else { extra },
                        cooperative,
                    },
                    stream,
                )
            }
            "cudaLaunchKernelExC" | "cuLaunchKernelEx" => {
                let [configuration, kernel, arguments, extra, ..] = words;
                let [x, y, z, shared, stream, attributes, count]: [u64; 7] = self.program.read(configuration);
                let (sizes, dynamic_shared) = (bytemuck::cast([x, y, z]), u64::from(shared as u32));
                let extra = if name == "cuLaunchKernelEx" { extra } else { 0 };
                [cooperative, starts_early] = self.read_attributes(attributes, count as u32)?;
                (Request { kernel, sizes, dynamic_shared, arguments, extra, cooperative }, stream)
            }
            _ => return Err(Failure::Unknown),
        };
        let launch = Launch { starts_early, ..self.prepare(request)? };
        self.submit(stream, Work::Kernel(launch))
    }

    /// Returns whether the launch is cooperative, and whether it starts early.
    fn read_attributes(&mut self, start: u64, count: u32) -> Result<[bool; 2]> {
        let [mut cooperative, mut starts_early] = [false; 2];
        for index in 0..u64::from(count) {
            match self.program.read::<[u32; 5]>(start + index * ATTRIBUTE_BYTES) {
                [COOPERATIVE, _, value, ..] => cooperative = value != 0,
                [STARTS_EARLY, _, value, ..] => starts_early = value != 0,
                [CLUSTER_SIZE, _, sizes @ ..] if sizes != [1; 3] => {
                    return unsupported("a launch in clusters of blocks");
                }
                [id, ..] if EVENTS.contains(&id) => return unsupported("a launch that records an event"),
                _ => {}
            }
        }
        Ok([cooperative, starts_early])
    }

    pub(super) fn prepare(&mut self, request: Request) -> Result<Launch> {
        let (program, [grid, block]) =
            (self.kernel(request.kernel)?, bytemuck::cast::<_, [[u32; 3]; 2]>(request.sizes));
        let within = request
            .sizes
            .iter()
            .zip([i32::MAX as u32, 65535, 65535, 1024, 1024, 64])
            .all(|(size, max)| (1..=max).contains(size));
        let threads = if within { block.iter().product::<u32>().into() } else { u64::MAX };
        if threads > 1024 {
            return Err(if self.call.version == 12 { Failure::Code(9) } else { INVALID_VALUE });
        } else if threads > program.max_threads
            || program.required_block.is_some_and(|required| required != block.map(u64::from))
            || request.dynamic_shared > self.shared_limit(request.kernel, &program)
        {
            return Err(INVALID_VALUE);
        }
        let mut params = vec![0; program.params.last().map_or(0, |last| last.end)];
        if request.arguments != 0 {
            for (pointer, param) in
                self.program.read_words(request.arguments, program.params.len()).into_iter().zip(&program.params)
            {
                self.program.read_into(pointer, &mut params[param.clone()]);
            }
        } else if !params.is_empty() {
            let [1, buffer, ..] =
                (if request.extra == 0 { [0; 4] } else { self.program.read::<[u64; 4]>(request.extra) })
            else {
                return Err(INVALID_VALUE);
            };
            self.program.read_into(buffer, &mut params);
        }
        let launch = Launch {
            kernel: request.kernel,
            program,
            grid,
            block,
            dynamic_shared: request.dynamic_shared as u32,
            params,
            cooperative: request.cooperative,
            starts_early: false,
        };
        if launch.cooperative && launch.blocks() > launch.capacity(self.device.gpu) {
            Err(Failure::Code(720))
        } else {
            Ok(launch)
        }
    }
}
