//! Finds the CUDA driver and its GPUs. cudarc panics on a missing library or symbol, so both are probed first.

use crate::{Error, Info, Kind, Result};
use cudarc::driver::sys::{self, CUdevice, CUdevice_attribute as Attribute, CUresult};
use std::{ffi::CStr, mem::MaybeUninit, sync::OnceLock};

/// 12.0, as the driver counts. Every function that we call unconditionally is in it.
const OLDEST_DRIVER: i32 = 12000;
const OLDEST_ARCH: u32 = 80;
/// Where containers, Jetsons and WSL keep the driver, often unknown to the loader.
const FOLDERS: [&str; 4] = [
    "/usr/local/nvidia/lib64",
    "/usr/lib/aarch64-linux-gnu/nvidia",
    "/usr/lib/aarch64-linux-gnu/tegra",
    "/usr/lib/wsl/lib",
];

#[derive(Clone, Copy)]
pub struct Driver {
    /// 1000 × major + 10 × minor.
    pub version: i32,
    pub gpus: usize,
    pub has_param_info: bool,
}

impl Driver {
    pub fn find() -> Result<Self> {
        static FOUND: OnceLock<Result<Driver>> = OnceLock::new();
        FOUND.get_or_init(|| Self::load().map_err(|why| Error::NoDevice(format!("no GPU can be used: {why}")))).clone()
    }

    fn load() -> Result<Self, String> {
        if !is_installed() {
            return Err("NVIDIA's driver (libcuda.so.1) is not installed".into());
        }
        if let Some(stub) = stub_driver() {
            return Err(stub);
        }
        // SAFETY: the library is there, and these functions are in every version of it.
        unsafe {
            let version = output(|version| sys::cuDriverGetVersion(version)).map_err(describe)?;
            if version < OLDEST_DRIVER {
                return Err(format!("the driver is for CUDA {}, and 12.0 or later is needed", version_name(version)));
            }
            check(sys::cuInit(0)).map_err(describe)?;
            let gpus = output(|count| sys::cuDeviceGetCount(count)).map_err(describe)? as usize;
            Ok(Self {
                version,
                gpus,
                has_param_info: sys::culib().get::<unsafe extern "C" fn()>("cuFuncGetParamInfo").is_ok(),
            })
        }
    }

    pub fn gpu(&self, ordinal: usize) -> Result<(CUdevice, Info)> {
        if ordinal >= self.gpus {
            return Err(Error::NoDevice(format!("there is no cuda:{ordinal}: the driver sees {} GPUs", self.gpus)));
        }
        let (device, info) =
            query(ordinal).map_err(|code| Error::NoDevice(format!("cuda:{ordinal}: {}", describe(code))))?;
        match info.arch {
            Some(arch @ ..OLDEST_ARCH) => Err(Error::NoDevice(format!(
                "{} is sm_{arch}, and the kernels need sm_{OLDEST_ARCH} or later",
                info.name
            ))),
            _ => Ok((device, info)),
        }
    }
}

fn is_installed() -> bool {
    let paths = std::iter::once("libcuda.so.1".into()).chain(FOLDERS.map(|folder| format!("{folder}/libcuda.so.1")));
    // SAFETY: this is NVIDIA's driver.
    unsafe {
        // Left loaded, so that cudarc finds it by name wherever it lies.
        std::mem::forget(paths.into_iter().find_map(|path: String| libloading::Library::new(path).ok()));
        sys::is_culib_present()
    }
}

/// What to tell the user, if the loader finds the toolkit's link-time stub ahead of any real driver.
pub fn stub_driver() -> Option<String> {
    // SAFETY: the library is there, the function is in every version of it, and the loader keeps the file's name.
    unsafe {
        let function = is_installed()
            .then(|| sys::culib().get::<unsafe extern "C" fn(*mut i32) -> CUresult>("cuDriverGetVersion"))?
            .ok()?;
        (function(&mut 0) == CUresult::CUDA_ERROR_STUB_LIBRARY).then_some(())?;
        let mut found: libc::Dl_info = std::mem::zeroed();
        let is_known = libc::dladdr(*function as *const _, &mut found) != 0;
        let file = if is_known { CStr::from_ptr(found.dli_fname) } else { c"libcuda.so" }.to_string_lossy();
        Some(format!("{file} is the CUDA toolkit's stub, not the driver: take its folder off the library path"))
    }
}

fn query(ordinal: usize) -> Result<(CUdevice, Info), CUresult> {
    // SAFETY: the driver is initialised, and the name's buffer keeps its last NUL.
    unsafe {
        let device = output(|device| sys::cuDeviceGet(device, ordinal as i32))?;
        let attribute =
            |which| output(|value| sys::cuDeviceGetAttribute(value, which, device)).map(|value| value as usize);
        let mut name = [0; 256];
        check(sys::cuDeviceGetName(name.as_mut_ptr(), 255, device))?;
        let major = attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        let minor = attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        let info = Info {
            kind: Kind::Cuda,
            name: CStr::from_ptr(name.as_ptr()).to_string_lossy().into(),
            arch: Some((10 * major + minor) as u32),
            multiprocessors: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
            max_shared_bytes: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?,
            shares_host_memory: attribute(Attribute::CU_DEVICE_ATTRIBUTE_INTEGRATED)? != 0,
        };
        Ok((device, info))
    }
}

pub fn version_name(version: i32) -> String {
    format!("{}.{}", version / 1000, version % 1000 / 10)
}

pub fn check(code: CUresult) -> Result<(), CUresult> {
    if code == CUresult::CUDA_SUCCESS { Ok(()) } else { Err(code) }
}

/// The value that a driver call returns through its first argument.
///
/// # Safety
/// `call` must write the value whenever it succeeds.
pub unsafe fn output<T>(call: impl FnOnce(*mut T) -> CUresult) -> Result<T, CUresult> {
    let mut value = MaybeUninit::uninit();
    check(call(value.as_mut_ptr()))?;
    // SAFETY: the call succeeded.
    Ok(unsafe { value.assume_init() })
}

pub fn describe(code: CUresult) -> String {
    // SAFETY: the driver is loaded, since it returned the code, and its strings are static.
    let text = unsafe { output(|text| sys::cuGetErrorString(code, text)).map(|text| CStr::from_ptr(text)) };
    format!("{} (CUDA error {})", text.unwrap_or(c"unknown error").to_string_lossy(), code as u32)
}

/// Whether the code means that a kernel went wrong, after which the process cannot use the GPU again.
pub fn is_fault(code: CUresult) -> bool {
    // An illegal address; an assertion; and from a stack error, through misalignment, to a trap.
    matches!(code as u32, 700 | 710 | 714..=719)
}
