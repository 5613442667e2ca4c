//! cuBLASLt, loaded by path as NVRTC is. The numbers and types are those of cublasLt.h.

use super::driver::{check, output};
use super::locate;
use crate::{Error, Matmul, Result};
use cudarc::driver::sys::{self, CUresult};
use libloading::Library;
use std::collections::HashSet;
use std::ffi::{c_int, c_void};
use std::path::{Path, PathBuf};
use std::{env, ops::Range, ptr, sync::OnceLock};

type Handle = *mut c_void;
type Destroy = unsafe extern "C" fn(Handle) -> c_int;
type SetAttribute = unsafe extern "C" fn(Handle, c_int, *const c_void, usize) -> c_int;

const VARIABLE: &str = "LAB_CUBLASLT";
/// These cards have faster tensor instructions than `mma.sync`. On the others, the library has only what the GEMM has.
const GAINING_ARCHES: Range<u32> = 90..120;

const F32: c_int = 0;
const F16: c_int = 2;
const COMPUTE_F32: c_int = 68;
const TRANSPOSE_A: c_int = 3;
const BATCH_COUNT: c_int = 5;
const BATCH_STRIDE: c_int = 6;
const MAX_WORKSPACE: c_int = 1;
const REDUCTION_SCHEMES: c_int = 3;
const MIN_ALIGNMENTS: [c_int; 4] = [5, 6, 7, 8];
/// The other schemes add the parts of a split product in the output's type.
const REDUCE_IN_F32: u32 = 2;
const WORKSPACE_BYTES: usize = 4 << 20;
/// Of the square product that the library is first asked about.
const PROBE_SIZE: u32 = 1024;

/// `cublasLtMatmulHeuristicResult_t`, which begins with its algorithm.
type Choice = [u64; 12];

pub struct CublasLt {
    pub path: PathBuf,
    create: unsafe extern "C" fn(*mut Handle) -> c_int,
    destroy: Destroy,
    operation: (unsafe extern "C" fn(*mut Handle, c_int, c_int) -> c_int, SetAttribute, Destroy),
    layout: (unsafe extern "C" fn(*mut Handle, c_int, u64, u64, i64) -> c_int, SetAttribute, Destroy),
    preference: (unsafe extern "C" fn(*mut Handle) -> c_int, SetAttribute, Destroy),
    #[rustfmt::skip]
    choose: unsafe extern "C" fn(
        Handle, Handle, Handle, Handle, Handle, Handle, Handle, c_int, *mut Choice, *mut c_int,
    ) -> c_int,
    #[rustfmt::skip]
    multiply: unsafe extern "C" fn(
        Handle, Handle, *const f32, u64, Handle, u64, Handle, *const f32, u64, Handle, u64, Handle,
        *const Choice, u64, usize, sys::CUstream,
    ) -> c_int,
    _library: Library,
}

impl CublasLt {
    /// The one that `LAB_CUBLASLT` names. Without that, an installed one of this major version, if the card gains by it.
    /// It is never unloaded.
    pub fn choose(arch: u32, major: c_int) -> Result<Option<&'static Self>> {
        static LOADED: OnceLock<Option<CublasLt>> = OnceLock::new();
        let first = |search: &dyn Fn() -> Vec<PathBuf>| {
            LOADED.get_or_init(|| search().iter().find_map(|it| Self::load(it).ok())).as_ref()
        };
        if env::var_os(VARIABLE).is_some_and(|value| value == "off") {
            return Ok(None);
        }
        let Some(path) = locate::variable(VARIABLE) else {
            let name = format!("libcublasLt.so.{major}");
            return Ok(GAINING_ARCHES.contains(&arch).then(|| first(&|| locate::installed(&name, &[&name]))).flatten());
        };
        let missing = || format!("{VARIABLE} is {}, where there is no libcublasLt.so that loads", path.display());
        first(&|| locate::libraries_at(&path, "libcublasLt.so")).map(Some).ok_or_else(|| Error::NoDevice(missing()))
    }

    /// One that was only found may fail to start, and is then done without.
    pub fn is_named() -> bool {
        locate::variable(VARIABLE).is_some()
    }

    fn load(path: &Path) -> Result<Self, libloading::Error> {
        // SAFETY: this is NVIDIA's library, and the types are those of its header.
        unsafe {
            let library = Library::new(path)?;
            macro_rules! functions {
                ($($name:literal),+) => { ($(*library.get(concat!("cublasLt", $name))?),+) };
            }
            Ok(Self {
                path: path.to_owned(),
                create: functions!("Create"),
                destroy: functions!("Destroy"),
                operation: functions!("MatmulDescCreate", "MatmulDescSetAttribute", "MatmulDescDestroy"),
                layout: functions!("MatrixLayoutCreate", "MatrixLayoutSetAttribute", "MatrixLayoutDestroy"),
                preference: functions!(
                    "MatmulPreferenceCreate",
                    "MatmulPreferenceSetAttribute",
                    "MatmulPreferenceDestroy"
                ),
                choose: functions!("MatmulAlgoGetHeuristic"),
                multiply: functions!("Matmul"),
                _library: library,
            })
        }
    }
}

fn succeeded(status: c_int) -> Result<(), CUresult> {
    if status == 0 { Ok(()) } else { Err(CUresult::CUDA_ERROR_NOT_SUPPORTED) }
}

/// One of the library's objects.
struct Owned(Handle, Destroy);

impl Owned {
    fn new(create: impl FnOnce(*mut Handle) -> c_int, destroy: Destroy) -> Result<Self, CUresult> {
        let mut handle = ptr::null_mut();
        succeeded(create(&mut handle)).map(|()| Self(handle, destroy))
    }

    /// # Safety
    ///
    /// `setter` must be that of this kind of object.
    unsafe fn with<T>(self, setter: SetAttribute, attribute: c_int, value: T) -> Result<Self, CUresult> {
        // SAFETY: the library checks the value's size, and copies it.
        succeeded(unsafe { setter(self.0, attribute, (&raw const value).cast(), size_of::<T>()) }).map(|()| self)
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: it was made by the matching function, and queued work does not refer to it.
        unsafe { self.1(self.0) };
    }
}

/// The library at work on one stream. All of its methods need the context to be current, as does dropping it.
pub struct Multiplier {
    pub library: &'static CublasLt,
    handle: Owned,
    workspace: u64,
    /// Each output's address, and its pitch, width and height as `poison_new_output` filled them.
    poisoned: HashSet<(u64, [usize; 3])>,
}

/// The library's matrices are column-major, so it is asked for `outputᵀ = weights · inputᵀ`.
struct Prepared {
    operation: Owned,
    weights: Owned,
    input: Owned,
    output: Owned,
    choice: Choice,
}

impl Multiplier {
    /// Fails if the library has no kernel for this card.
    pub fn new(library: &'static CublasLt) -> Result<Self, CUresult> {
        // SAFETY: each only writes its handle.
        let (handle, workspace) = unsafe {
            let handle = Owned::new(|handle| (library.create)(handle), library.destroy)?;
            (handle, output(|address| sys::cuMemAlloc_v2(address, WORKSPACE_BYTES))?)
        };
        let multiplier = Self { library, handle, workspace, poisoned: HashSet::new() };
        multiplier.prepare(&Matmul {
            rows: PROBE_SIZE,
            inputs: PROBE_SIZE,
            outputs: PROBE_SIZE,
            batch: 1,
            input_pitch: PROBE_SIZE,
            weight_pitch: PROBE_SIZE,
            output_pitch: PROBE_SIZE,
            ..bytemuck::Zeroable::zeroed()
        })?;
        Ok(multiplier)
    }

    fn prepare(&self, matmul: &Matmul) -> Result<Prepared, CUresult> {
        let (library, &Matmul { rows, inputs, outputs, .. }) = (self.library, matmul);
        // SAFETY: every object is live, and goes with its own functions.
        unsafe {
            let (create, set, destroy) = library.operation;
            let operation = Owned::new(|it| create(it, COMPUTE_F32, F32), destroy)?.with(set, TRANSPOSE_A, 1i32)?;

            let (create, set, destroy) = library.layout;
            let layout = |kind, width: u32, height: u32, pitch: u32, stride: i64| {
                let layout = Owned::new(|it| create(it, kind, width.into(), height.into(), pitch.into()), destroy)?;
                layout.with(set, BATCH_COUNT, matmul.batch)?.with(set, BATCH_STRIDE, stride)
            };
            let member_weights = i64::from(outputs) * i64::from(matmul.weight_pitch);
            let weights = layout(F16, inputs, outputs, matmul.weight_pitch, member_weights)?;
            let input = layout(F16, inputs, rows, matmul.input_pitch, inputs.into())?;
            let kind = if matmul.output_is_half == 1 { F16 } else { F32 };
            let output = layout(kind, outputs, rows, matmul.output_pitch, outputs.into())?;

            let (create, set, destroy) = library.preference;
            let mut preference = Owned::new(|it| create(it), destroy)?.with(set, MAX_WORKSPACE, WORKSPACE_BYTES)?;
            preference = preference.with(set, REDUCTION_SCHEMES, REDUCE_IN_F32)?;
            for matrix in MIN_ALIGNMENTS {
                preference = preference.with(set, matrix, 2 * Matmul::ALIGNMENT as u32)?;
            }

            let (mut choice, mut found) = (Choice::default(), 0);
            let (handle, a, b, d) = (self.handle.0, weights.0, input.0, output.0);
            succeeded((library.choose)(handle, operation.0, a, b, d, d, preference.0, 1, &mut choice, &mut found))?;
            succeeded(1 - found).map(|()| Prepared { operation, weights, input, output, choice })
        }
    }

    /// initcheck 2025.3 does not see the library's stores, so each place gets NaN before its first product. Doing so
    /// before each would write every output twice.
    pub fn poison_new_output(&mut self, matmul: &Matmul, stream: sys::CUstream) -> Result<(), CUresult> {
        let element = if matmul.output_is_half == 1 { 2 } else { 4 };
        let [pitch, width] = [matmul.output_pitch, matmul.batch * matmul.outputs].map(|it| element * it as usize);
        let (address, height) = (matmul.output.address(), matmul.rows as usize);
        if !self.poisoned.insert((address, [pitch, width, height])) {
            return Ok(());
        }
        // SAFETY: these are the bytes that the product is about to write.
        check(unsafe { sys::cuMemsetD2D8Async(address, pitch, u8::MAX, width, height, stream) })
    }

    /// Once a buffer is freed, a new one may have its addresses.
    pub fn forget_outputs(&mut self) {
        self.poisoned.clear();
    }

    pub fn enqueue(&self, matmul: &Matmul, stream: sys::CUstream) -> Result<(), CUresult> {
        let Prepared { operation, weights, input, output, choice } = self.prepare(matmul)?;
        let [a, b, d] = [matmul.weights.address(), matmul.input.address(), matmul.output.address()];
        // SAFETY: the addresses are trusted, as a kernel's are. With a factor of zero, the old output is not read.
        #[rustfmt::skip]
        let status = unsafe {
            (self.library.multiply)(
                self.handle.0, operation.0, &matmul.scale, a, weights.0, b, input.0, &0.0, d, output.0, d, output.0,
                &choice, self.workspace, WORKSPACE_BYTES, stream,
            )
        };
        // After a kernel's fault the library fails too, and only the driver says why.
        // SAFETY: it takes no arguments.
        succeeded(status).or_else(|refusal| check(unsafe { sys::cuCtxSynchronize() }).and(Err(refusal)))
    }
}

impl Drop for Multiplier {
    fn drop(&mut self) {
        // SAFETY: the stream is idle.
        unsafe { sys::cuMemFree_v2(self.workspace) };
    }
}
