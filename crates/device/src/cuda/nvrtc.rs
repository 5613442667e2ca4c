//! NVRTC, loaded by path. cudarc's bindings look only on the loader's path, and only for one major version.

use super::driver::version_name;
use super::locate;
use crate::{Error, Kernel, Result};
use libloading::Library;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, OnceLock};
use std::{collections::BTreeMap, ptr};

type Program = *mut c_void;
type Strings = *const *const c_char;
type GetSize = unsafe extern "C" fn(Program, *mut usize) -> c_int;
type GetBytes = unsafe extern "C" fn(Program, *mut u8) -> c_int;

const INVALID_OPTION: c_int = 5;
const COMPILATION_FAILED: c_int = 6;

pub struct Nvrtc {
    pub path: PathBuf,
    pub version: (c_int, c_int),
    arches: Vec<u32>,
    create: unsafe extern "C" fn(*mut Program, *const c_char, *const c_char, c_int, Strings, Strings) -> c_int,
    destroy: unsafe extern "C" fn(*mut Program) -> c_int,
    add_name: unsafe extern "C" fn(Program, *const c_char) -> c_int,
    compile: unsafe extern "C" fn(Program, c_int, Strings) -> c_int,
    lowered_name: unsafe extern "C" fn(Program, *const c_char, *mut *const c_char) -> c_int,
    log: (GetSize, GetBytes),
    cubin: (GetSize, GetBytes),
    _libraries: (Library, Vec<Library>),
}

pub struct Compilation {
    pub cubin: Vec<u8>,
    /// The kernel's mangled name.
    pub symbol: String,
    pub log: String,
}

impl Nvrtc {
    /// The first that knows the architecture, and whose code a driver of this version can load.
    pub fn choose(arch: u32, driver: Option<i32>) -> Result<&'static Self> {
        // A driver takes code from every toolkit up to its own major version.
        let suits = |it: &&Self| it.arches.contains(&arch) && driver.is_none_or(|driver| it.version.0 <= driver / 1000);
        Self::installed().find(suits).ok_or_else(|| {
            let why_not = |it: &Self| match it.arches.contains(&arch) {
                true => format!("{} is newer than the driver", it.describe()),
                false => format!("{} does not know sm_{arch}", it.describe()),
            };
            let unsuitable: Vec<_> = Self::installed().map(why_not).collect();
            if unsuitable.is_empty() {
                return Self::not_found();
            }
            let wanted = driver.map_or("a later one".into(), |driver| format!("NVRTC {}", version_name(driver)));
            Error::NoDevice(format!("no NVRTC suits: {}. Install {wanted}, or set LAB_NVRTC", unsuitable.join("; ")))
        })
    }

    /// The best one, for no card in particular.
    pub fn first() -> Result<&'static Self> {
        Self::installed().next().ok_or_else(Self::not_found)
    }

    /// Each is loaded only once those before it have been passed over.
    fn installed() -> impl Iterator<Item = &'static Self> {
        static CANDIDATES: LazyLock<Vec<(PathBuf, OnceLock<Option<Nvrtc>>)>> =
            LazyLock::new(|| locate::candidates().into_iter().map(|path| (path, OnceLock::new())).collect());
        CANDIDATES.iter().filter_map(|(path, loaded)| loaded.get_or_init(|| Self::load(path).ok()).as_ref())
    }

    fn not_found() -> Error {
        Error::NoDevice(match locate::chosen() {
            Some(path) => format!("LAB_NVRTC is {}, where there is no libnvrtc.so that loads", path.display()),
            None => "NVRTC was not found: install the CUDA toolkit or `pip install nvidia-cuda-nvrtc`, \
                     or set LAB_NVRTC to libnvrtc.so or its folder"
                .into(),
        })
    }

    fn load(path: &Path) -> Result<Self, libloading::Error> {
        // SAFETY: this is NVIDIA's library, and the types are those of nvrtc.h.
        unsafe {
            let library = Library::new(path)?;
            let builtins = locate::builtins_beside(path).iter().filter_map(|path| Library::new(path).ok()).collect();
            let mut version = (0, 0);
            let get_version = library.get::<unsafe extern "C" fn(*mut c_int, *mut c_int) -> c_int>("nvrtcVersion")?;
            get_version(&mut version.0, &mut version.1);
            let mut count = 0;
            library.get::<unsafe extern "C" fn(*mut c_int) -> c_int>("nvrtcGetNumSupportedArchs")?(&mut count);
            let mut arches = vec![0; count.max(0) as usize];
            library.get::<unsafe extern "C" fn(*mut u32) -> c_int>("nvrtcGetSupportedArchs")?(arches.as_mut_ptr());
            Ok(Self {
                path: path.into(),
                version,
                arches,
                create: *library.get("nvrtcCreateProgram")?,
                destroy: *library.get("nvrtcDestroyProgram")?,
                add_name: *library.get("nvrtcAddNameExpression")?,
                compile: *library.get("nvrtcCompileProgram")?,
                lowered_name: *library.get("nvrtcGetLoweredName")?,
                log: (*library.get("nvrtcGetProgramLogSize")?, *library.get("nvrtcGetProgramLog")?),
                cubin: (*library.get("nvrtcGetCUBINSize")?, *library.get("nvrtcGetCUBIN")?),
                _libraries: (library, builtins),
            })
        }
    }

    pub fn describe(&self) -> String {
        format!("{}.{} at {}", self.version.0, self.version.1, self.path.display())
    }

    pub fn compile(&self, kernel: &Kernel, files: &BTreeMap<&str, &str>, flags: &[String]) -> Result<Compilation> {
        let c_string = |text: &str| CString::new(text).map_err(|_| Error::Invalid(format!("{kernel} holds a NUL")));
        let c_strings = |texts: Vec<&str>| texts.into_iter().map(c_string).collect::<Result<Vec<_>>>();
        let pointers = |strings: &[CString]| strings.iter().map(|string| string.as_ptr()).collect::<Vec<_>>();
        let (names, texts) = files.iter().filter(|(name, _)| **name != kernel.file).unzip();
        let (names, texts) = (c_strings(names)?, c_strings(texts)?);
        let flags = c_strings(flags.iter().map(String::as_str).collect())?;
        let (file, text, name) = (c_string(kernel.file)?, c_string(files[kernel.file])?, c_string(&kernel.name)?);
        let (name_list, text_list, flag_list) = (pointers(&names), pointers(&texts), pointers(&flags));
        let (mut program, mut symbol) = (ptr::null_mut(), ptr::null());
        // SAFETY: every string outlives the program, from which all results are copied before it is destroyed.
        unsafe {
            let count = names.len() as c_int;
            let code = (self.create)(
                &mut program,
                text.as_ptr(),
                file.as_ptr(),
                count,
                text_list.as_ptr(),
                name_list.as_ptr(),
            );
            if code != 0 {
                return Err(Error::System(format!("NVRTC could not start on {kernel} (error {code})")));
            }
            let fetch = |(get_size, get_bytes): (GetSize, GetBytes)| {
                let mut size = 0;
                get_size(program, &mut size);
                let mut bytes = vec![0; size];
                if size > 0 {
                    get_bytes(program, bytes.as_mut_ptr());
                }
                bytes
            };
            (self.add_name)(program, name.as_ptr());
            let code = (self.compile)(program, flags.len() as c_int, flag_list.as_ptr());
            let log = String::from_utf8_lossy(&fetch(self.log)).trim_end_matches(['\0', '\n']).to_owned();
            let result = match code {
                0 if (self.lowered_name)(program, name.as_ptr(), &mut symbol) == 0 => Ok(Compilation {
                    cubin: fetch(self.cubin),
                    symbol: CStr::from_ptr(symbol).to_string_lossy().into(),
                    log,
                }),
                0 | COMPILATION_FAILED => Err(Error::Compile { kernel: kernel.clone(), log }),
                INVALID_OPTION => {
                    Err(Error::NoDevice(format!("NVRTC {} refuses {:?}: {log}", self.describe(), flags[0])))
                }
                _ => Err(Error::System(format!("NVRTC {} failed (error {code}): {log}", self.describe()))),
            };
            (self.destroy)(&mut program);
            result
        }
    }
}
