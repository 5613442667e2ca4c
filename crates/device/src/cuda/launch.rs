//! Loads kernels and launches them, one by one or as graphs.

use super::driver::{check, output};
use super::{Cuda, Resources};
use crate::backend::{Call, Loaded};
use crate::{Kernel, Matmul};
use cudarc::driver::sys::{self, CUevent, CUfunction_attribute as Attribute, CUgraphExec, CUresult};
use std::{ffi::CString, ptr, time::Duration};

/// From this driver on, stream capture keeps dependent launches.
const DEPENDENT_GRAPHS_SINCE: i32 = 12030;
/// Makes a captured event a node of the graph, and not merely an edge.
const EVENT_RECORD_EXTERNAL: u32 = 1;

pub struct Module {
    pub handle: sys::CUmodule,
    function: sys::CUfunction,
    dynamic_shared_limit: u32,
}

/// All of these need the context to be current.
impl Cuda {
    pub(super) fn load_module(&mut self, kernel: &Kernel, compiled: &Resources) -> Result<Loaded, CUresult> {
        let symbol = CString::new(compiled.symbol.as_str()).unwrap_or_default();
        // The driver reads the ELF headers in place.
        let cubin: Vec<u64> = bytemuck::pod_collect_to_vec(&compiled.cubin);
        // SAFETY: the image is a whole cubin, and `cuFuncGetParamInfo` is called only where it exists.
        unsafe {
            let handle = output(|module| sys::cuModuleLoadData(module, cubin.as_ptr().cast()))?;
            let function = output(|function| sys::cuModuleGetFunction(function, handle, symbol.as_ptr()))?;
            let attribute = |which| output(|value| sys::cuFuncGetAttribute(value, which, function));
            let dynamic_shared_limit = attribute(Attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)? as u32;
            self.modules.push(Module { handle, function, dynamic_shared_limit });
            let param_bytes = || output(|bytes| sys::cuFuncGetParamInfo(function, 0, &mut 0, bytes)).ok();
            Ok(Loaded {
                kernel: kernel.clone(),
                module: self.modules.len() - 1,
                code_hash: compiled.code_hash,
                param_bytes: self.driver.has_param_info.then(param_bytes).flatten(),
                static_shared_bytes: attribute(Attribute::CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)? as usize,
            })
        }
    }

    pub(super) fn allow_shared(&mut self, call: &Call) -> Result<(), CUresult> {
        let (module, bytes) = (&mut self.modules[call.code.module], call.launch.shared_bytes);
        if bytes > module.dynamic_shared_limit {
            let limit = Attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
            // SAFETY: the function's module is loaded.
            check(unsafe { sys::cuFuncSetAttribute(module.function, limit, bytes as i32) })?;
            module.dynamic_shared_limit = bytes;
        }
        Ok(())
    }

    /// A `dependent` launch may start before the kernel ahead of it has finished.
    pub(super) fn enqueue(&self, call: &Call, dependent: bool) -> Result<(), CUresult> {
        if let Some(matmul) = Matmul::of(call)
            && let Some(multiplier) = &self.multiplier
        {
            return multiplier.enqueue(&matmul, self.stream);
        }
        // SAFETY: zeros are a valid attribute, and the driver copies the parameters before it returns.
        unsafe {
            let mut attribute: sys::CUlaunchAttribute = std::mem::zeroed();
            attribute.id = sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
            attribute.value.programmaticStreamSerializationAllowed = 1;
            let config = sys::CUlaunchConfig {
                gridDimX: call.launch.grid[0],
                gridDimY: call.launch.grid[1],
                gridDimZ: call.launch.grid[2],
                blockDimX: call.launch.block,
                blockDimY: 1,
                blockDimZ: 1,
                sharedMemBytes: call.launch.shared_bytes,
                hStream: self.stream,
                attrs: &mut attribute,
                numAttrs: (dependent && call.may_overlap()).into(),
            };
            let mut params = [call.params.as_ptr().cast_mut().cast()];
            let function = self.modules[call.code.module].function;
            check(sys::cuLaunchKernelEx(&config, function, params.as_mut_ptr(), ptr::null_mut()))
        }
    }

    /// With `events`, one is recorded before the first call and after each, and the calls do not overlap.
    pub(super) fn instantiate(&mut self, calls: &[Call], events: &[CUevent]) -> Result<CUgraphExec, CUresult> {
        calls.iter().try_for_each(|call| self.allow_shared(call))?;
        let dependent = self.dependent_launch && events.is_empty() && self.driver.version >= DEPENDENT_GRAPHS_SINCE;
        // SAFETY: the capture is always ended, and only this thread uses the stream meanwhile.
        unsafe {
            let record = |index: usize| match events.get(index) {
                Some(&event) => check(sys::cuEventRecordWithFlags(event, self.stream, EVENT_RECORD_EXTERNAL)),
                None => Ok(()),
            };
            let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
            check(sys::cuStreamBeginCapture_v2(self.stream, mode))?;
            let captured = record(0).and_then(|()| {
                calls.iter().enumerate().try_for_each(|(index, call)| {
                    self.enqueue(call, dependent && calls[..index].last().is_some_and(Call::may_overlap))?;
                    record(index + 1)
                })
            });
            let graph = output(|graph| sys::cuStreamEndCapture(self.stream, graph));
            let executable = (captured.and(graph))
                .and_then(|graph| output(|executable| sys::cuGraphInstantiateWithFlags(executable, graph, 0)));
            if let Ok(graph) = graph {
                sys::cuGraphDestroy(graph);
            }
            let executable = executable?;
            // Otherwise the first replay pays for it.
            check(sys::cuGraphUpload(executable, self.stream))?;
            Ok(executable)
        }
    }

    pub(super) fn run_timed(&mut self, calls: &[Call]) -> Result<Vec<Duration>, CUresult> {
        let events = (0..=calls.len()).map(|_| new_event()).collect::<Result<Vec<_>, _>>()?;
        // SAFETY: the graph and the events are ours, and are destroyed after the stream has drained.
        unsafe {
            let times = self.instantiate(calls, &events).and_then(|graph| {
                let ran =
                    check(sys::cuGraphLaunch(graph, self.stream)).and(check(sys::cuStreamSynchronize(self.stream)));
                sys::cuGraphExecDestroy(graph);
                ran?;
                events.windows(2).map(|pair| between(pair[0], pair[1])).collect()
            });
            for event in events {
                sys::cuEventDestroy_v2(event);
            }
            times
        }
    }

    pub(super) fn record_event(&self) -> Result<CUevent, CUresult> {
        let event = new_event()?;
        // SAFETY: both handles are live.
        check(unsafe { sys::cuEventRecord(event, self.stream) })?;
        Ok(event)
    }

    /// Waits for the stream, and destroys `start`.
    pub(super) fn time_since(&self, start: CUevent) -> Result<Duration, CUresult> {
        let end = self.record_event()?;
        // SAFETY: both events are live, and are not used again.
        unsafe {
            let time = check(sys::cuEventSynchronize(end)).and_then(|()| between(start, end));
            sys::cuEventDestroy_v2(start);
            sys::cuEventDestroy_v2(end);
            time
        }
    }
}

fn new_event() -> Result<CUevent, CUresult> {
    // SAFETY: it only writes the handle.
    unsafe { output(|event| sys::cuEventCreate(event, 0)) }
}

fn between(start: CUevent, end: CUevent) -> Result<Duration, CUresult> {
    // SAFETY: both events are live.
    let milliseconds = unsafe { output(|time| sys::cuEventElapsedTime(time, start, end)) }?;
    Ok(Duration::from_secs_f64(f64::from(milliseconds.max(0.0)) / 1e3))
}
