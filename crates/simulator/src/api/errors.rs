//! CUDA's errors, in the words that programs and their tests expect.

use super::{Failure, Result, Server};

const ERRORS: [(u32, &str, &str); 31] = [
    (0, "cudaSuccess", "no error"),
    (1, "cudaErrorInvalidValue", "invalid argument"),
    (2, "cudaErrorMemoryAllocation", "out of memory"),
    (9, "cudaErrorInvalidConfiguration", "invalid configuration argument"),
    (12, "cudaErrorInvalidPitchValue", "invalid pitch argument"),
    (13, "cudaErrorInvalidSymbol", "invalid device symbol"),
    (21, "cudaErrorInvalidMemcpyDirection", "invalid copy direction for memcpy"),
    (98, "cudaErrorInvalidDeviceFunction", "invalid device function"),
    (100, "cudaErrorNoDevice", "no CUDA-capable device is detected"),
    (101, "cudaErrorInvalidDevice", "invalid device ordinal"),
    (301, "cudaErrorFileNotFound", "file not found"),
    (400, "cudaErrorInvalidResourceHandle", "invalid resource handle"),
    (401, "cudaErrorIllegalState", "the operation cannot be performed in the present state"),
    (500, "cudaErrorSymbolNotFound", "named symbol not found"),
    (600, "cudaErrorNotReady", "device not ready"),
    (700, "cudaErrorIllegalAddress", "an illegal memory access was encountered"),
    (702, "cudaErrorLaunchTimeout", "the launch timed out and was terminated"),
    (710, "cudaErrorAssert", "device-side assert triggered"),
    (712, "cudaErrorHostMemoryAlreadyRegistered", "part or all of the requested memory range is already mapped"),
    (713, "cudaErrorHostMemoryNotRegistered", "pointer does not correspond to a registered memory region"),
    (716, "cudaErrorMisalignedAddress", "misaligned address"),
    (719, "cudaErrorLaunchFailure", "unspecified launch failure"),
    (720, "cudaErrorCooperativeLaunchTooLarge", "too many blocks in cooperative launch"),
    (900, "cudaErrorStreamCaptureUnsupported", "operation not permitted when stream is capturing"),
    (901, "cudaErrorStreamCaptureInvalidated", "operation failed due to a previous error during capture"),
    (903, "cudaErrorStreamCaptureUnmatched", "capture was not ended in the same stream as it began"),
    (904, "cudaErrorStreamCaptureUnjoined", "capturing stream has unjoined work"),
    (905, "cudaErrorStreamCaptureIsolation", "dependency created on uncaptured work in another stream"),
    (
        906,
        "cudaErrorStreamCaptureImplicit",
        "operation would make the legacy stream depend on a capturing blocking stream",
    ),
    (907, "cudaErrorCapturedEvent", "operation not permitted on an event last recorded in a capturing stream"),
    (910, "cudaErrorGraphExecUpdateFailure", "the graph update was not performed"),
];

/// The driver's name for an error is the runtime's in capitals, but for a few.
fn drivers_name(code: u32, runtimes: &str) -> String {
    let name = match code {
        2 => "cudaErrorOutOfMemory",
        400 => "cudaErrorInvalidHandle",
        500 => "cudaErrorNotFound",
        719 => "cudaErrorLaunchFailed",
        _ => runtimes,
    };
    let letters = name.chars().flat_map(|letter| letter.is_uppercase().then_some('_').into_iter().chain([letter]));
    String::from_iter(letters).to_uppercase()
}

impl Server {
    pub(super) fn error_call(&mut self, name: &str, [code, result, ..]: [u64; 24]) -> Result {
        match name {
            "cudaGetLastError" | "cudaPeekAtLastError" => {
                self.value = self.lasting_error.or(self.last_errors.get(&self.call.thread).copied()).map(u64::from);
                if name == "cudaGetLastError" {
                    self.last_errors.remove(&self.call.thread);
                }
                Ok(())
            }
            "cudaGetErrorName" | "cudaGetErrorString" | "cuGetErrorName" | "cuGetErrorString" => {
                let error = ERRORS.iter().find(|error| error.0 == code as u32);
                let text = error
                    .map_or("unrecognized error code", |error| if name.ends_with("Name") { error.1 } else { error.2 });
                let text = if name == "cuGetErrorName" { drivers_name(code as u32, text) } else { text.into() };
                let address = self.lasting_text(&text);
                self.value = name.starts_with("cuda").then_some(address);
                if self.value.is_some() { Ok(()) } else { self.give(result, address) }
            }
            "cuGetProcAddress" | "cuGetExportTable" => super::unsupported(format!(
                "{name}, which NVIDIA's own runtime calls. Build the program under `lab exec`, from a clean folder (in a \
                 lab.toml, `exclude` what an earlier build left). Put nothing in front of LD_LIBRARY_PATH after that, as \
                 `nvcc -run` does. Libraries with a runtime of their own, such as torch, cuDNN and cuRAND's host API, cannot \
                 run"
            )),
            _ => Err(Failure::Unknown),
        }
    }
}
