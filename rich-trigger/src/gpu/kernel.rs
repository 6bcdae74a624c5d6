//! An algorithm and a map, loaded on a GPU.

use std::ffi::CString;
use std::path::Path;

use anyhow::{Context as _, Result};
use clop::cuda::Handle;

use super::context::Context;
use super::{Nvrtc, source};
use crate::find::Algorithm;
use crate::map::TubeMap;

pub struct Kernel {
    pub(super) context: Context,
    module: Handle,
    pub(super) function: Handle,
    /// The device address of the table of tube positions, indexed by hit id.
    pub(super) map: u64,
}

impl Kernel {
    /// Loads the kernel from saved `ptx`, or else compiles it for this GPU.
    pub fn load(gpu: u32, ptx: Option<&Path>, algorithm: Algorithm, map: &TubeMap) -> Result<Self> {
        let context = Context::open(gpu)?;
        let (module, function) = (Handle::NULL, Handle::NULL);
        let mut this = Self { context, module, function, map: 0 };
        let loaded = this.image(ptx).and_then(|image| this.upload(&image, algorithm, map));
        loaded.with_context(|| format!("cannot load the kernels on GPU {gpu}"))?;
        Ok(this)
    }

    pub fn gpu(&self) -> clop::Gpu {
        self.context.gpu()
    }

    fn image(&self, ptx: Option<&Path>) -> Result<Vec<u8>> {
        match ptx {
            Some(path) => source::read_ptx(path),
            None => Nvrtc::load(self.context.cuda_version()?)?
                .image(&source::cuda(), self.context.architecture()?),
        }
    }

    fn upload(&mut self, image: &[u8], algorithm: Algorithm, map: &TubeMap) -> Result<()> {
        let name = CString::new(algorithm.name())?;
        let tubes = map.positions().iter().map(|tube| tube.map_or([f32::NAN; 2], |t| [t.x, t.y]));
        let tubes: Vec<_> = tubes.collect();
        let (context, bytes) = (&self.context, size_of_val(tubes.as_slice()));
        // SAFETY: the image is a whole cubin or ends in a zero, and both sides of the copy have
        // that many bytes.
        context.within(|driver| unsafe {
            driver.cuModuleLoadData(&mut self.module, image.as_ptr().cast())?;
            driver.cuModuleGetFunction(&mut self.function, self.module, name.as_ptr())?;
            driver.cuMemAlloc_v2(&mut self.map, bytes)?;
            driver.cuMemcpyHtoD_v2(self.map, tubes.as_ptr().cast(), bytes)?;
            // That copy may return before it has arrived, and the workers' streams do not wait.
            driver.cuCtxSynchronize()
        })
    }
}

impl Drop for Kernel {
    fn drop(&mut self) {
        // SAFETY: every stream borrows the kernel, so all have ended.
        let _ = self.context.within(|driver| unsafe {
            if self.map != 0 {
                let _ = driver.cuMemFree_v2(self.map);
            }
            if !self.module.0.is_null() {
                driver.cuModuleUnload(self.module)?;
            }
            Ok(())
        });
    }
}
