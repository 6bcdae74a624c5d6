//! NVIDIA's run-time compiler.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr;

use anyhow::{Context, Result, bail, ensure};

/// The major versions that are looked for. The older suits more GPUs and more drivers.
const VERSIONS: [c_int; 2] = [12, 13];

type Program = *mut c_void;

clop::__bind_library! {
    Nvrtc, anyhow::Error;
    nvrtcGetNumSupportedArchs(count: *mut c_int);
    nvrtcGetSupportedArchs(architectures: *mut c_int);
    nvrtcCreateProgram(
        program: *mut Program, source: *const c_char, name: *const c_char,
        header_count: c_int, headers: *const *const c_char, header_names: *const *const c_char
    );
    nvrtcCompileProgram(program: Program, count: c_int, options: *const *const c_char);
    nvrtcGetProgramLogSize(program: Program, size: *mut usize);
    nvrtcGetProgramLog(program: Program, log: *mut u8);
    nvrtcGetPTXSize(program: Program, size: *mut usize);
    nvrtcGetPTX(program: Program, ptx: *mut u8);
    nvrtcGetCUBINSize(program: Program, size: *mut usize);
    nvrtcGetCUBIN(program: Program, cubin: *mut u8);
    nvrtcDestroyProgram(program: *mut Program);
}

/// What is read back from a program: the calls for its size and for its bytes. A text ends in a zero.
type Output = (Getter<usize>, Getter<u8>);
type Getter<T> = unsafe fn(&Nvrtc, Program, *mut T) -> Result<()>;
const LOG: Output = (Nvrtc::nvrtcGetProgramLogSize, Nvrtc::nvrtcGetProgramLog);
const PTX: Output = (Nvrtc::nvrtcGetPTXSize, Nvrtc::nvrtcGetPTX);
const CUBIN: Output = (Nvrtc::nvrtcGetCUBINSize, Nvrtc::nvrtcGetCUBIN);

impl Nvrtc {
    /// Loads a major version up to `newest`, since a driver runs nothing from a later NVRTC.
    pub fn load(newest: c_int) -> Result<Self> {
        let oldest = VERSIONS[0];
        ensure!(
            newest >= oldest,
            "the driver is for CUDA {newest}\nhelp: update it to one for CUDA {oldest} or later"
        );
        let mut causes = Vec::new();
        for version in VERSIONS.into_iter().filter(|&version| version <= newest) {
            // SAFETY: the signatures are those of nvrtc.h.
            match unsafe { Self::bind(&format!("libnvrtc.so.{version}")) } {
                Ok(nvrtc) => return Ok(nvrtc),
                Err(error) => causes.push(anyhow::Error::new(error).root_cause().to_string()),
            }
        }
        bail!(
            "cannot load NVRTC: {}\n\
             help: `pip install nvidia-cuda-nvrtc-cu12`, and put its nvidia/cuda_nvrtc/lib in \
             LD_LIBRARY_PATH; or give --ptx what `rich-trigger kernels` prints elsewhere",
            causes.join("; ")
        )
    }

    /// Compiles `source` to an image that the driver can load on a GPU of this architecture.
    ///
    /// That is machine code if possible, since a driver refuses PTX from any later minor version.
    /// A GPU that NVRTC does not know has a newer driver, and gets PTX.
    pub fn image(&self, source: &str, architecture: c_int) -> Result<Vec<u8>> {
        match self.architectures()?.into_iter().filter(|&known| known <= architecture).max() {
            Some(known) if known == architecture => {
                self.compile(source, &format!("sm_{known}"), CUBIN)
            }
            Some(older) => self.compile(source, &format!("compute_{older}"), PTX),
            None => bail!(
                "this NVRTC is too new for the GPU, an sm_{architecture}\n\
                 help: NVRTC 12 goes back to sm_50"
            ),
        }
    }

    /// PTX for every GPU that this NVRTC knows, and all later ones.
    pub fn ptx(&self, source: &str) -> Result<String> {
        let oldest = self.architectures()?.into_iter().min().context("NVRTC knows no GPU")?;
        Ok(text(&self.compile(source, &format!("compute_{oldest}"), PTX)?))
    }

    fn architectures(&self) -> Result<Vec<c_int>> {
        let mut count = 0;
        // SAFETY: the first call says how many the second stores.
        unsafe {
            self.nvrtcGetNumSupportedArchs(&mut count)?;
            let mut known = vec![0; count.try_into()?];
            self.nvrtcGetSupportedArchs(known.as_mut_ptr())?;
            Ok(known)
        }
    }

    fn compile(&self, source: &str, target: &str, output: Output) -> Result<Vec<u8>> {
        let source = CString::new(source)?;
        let option = CString::new(format!("--gpu-architecture={target}"))?;
        // Fused multiply-adds are off, since they round once where the CPU's code rounds twice.
        let options = [c"--std=c++17", c"--fmad=false", &option].map(CStr::as_ptr);
        let (mut program, name, none) = (ptr::null_mut(), c"kernels.cu".as_ptr(), ptr::null());
        // SAFETY: the strings outlive the program, which is used only until it is destroyed.
        unsafe {
            self.nvrtcCreateProgram(&mut program, source.as_ptr(), name, 0, none, none)?;
            let count = options.len() as c_int;
            let compiled = self.nvrtcCompileProgram(program, count, options.as_ptr());
            let log = self.read(program, LOG).unwrap_or_default();
            let image = compiled.and_then(|()| self.read(program, output));
            let _ = self.nvrtcDestroyProgram(&mut program);
            image.or_else(|error| bail!("cannot compile for {target}: {error}\n{}", text(&log)))
        }
    }

    /// # Safety
    /// `program` must be live.
    unsafe fn read(&self, program: Program, (measure, get): Output) -> Result<Vec<u8>> {
        let mut size = 0;
        // SAFETY: the first call says how many bytes the second stores.
        unsafe {
            measure(self, program, &mut size)?;
            let mut bytes = vec![0; size];
            get(self, program, bytes.as_mut_ptr())?;
            Ok(bytes)
        }
    }

    fn check(&self, symbol: &str, code: c_int) -> Result<()> {
        ensure!(code == 0, "{symbol} answered nvrtcResult {code}");
        Ok(())
    }
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).trim_end_matches('\0').to_owned()
}
